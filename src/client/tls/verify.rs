//! Judging a server's certificate: rustls's checks, and two things that curl also accepts.

use std::sync::Arc;

use anyhow::anyhow;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// The certificates that are trusted.
#[derive(Debug)]
pub struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    /// They came from `--cacert`.
    private: bool,
}

impl Authorities {
    pub fn system(certificates: Vec<CertificateDer<'static>>) -> Authorities {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            certificates
                .iter()
                .map(|der| CertificateDer::from(der.as_ref())),
        );
        Authorities {
            certificates,
            roots,
            private: false,
        }
    }

    pub fn private(certificates: Vec<CertificateDer<'static>>) -> anyhow::Result<Authorities> {
        let mut roots = RootCertStore::empty();
        for (index, certificate) in certificates.iter().enumerate() {
            roots
                .add(certificate.clone())
                .map_err(|_| anyhow!("certificate {} in it is damaged", index + 1))?;
        }
        Ok(Authorities {
            certificates,
            roots,
            private: true,
        })
    }
}

#[derive(Debug)]
pub struct Verifier {
    /// `None` under `--insecure`.
    pub authorities: Option<Arc<Authorities>>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.authorities else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(certificate)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &trusted.roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // `openssl req -x509` marks a self-signed certificate as an authority. webpki objects
            // to that only after it has checked the dates.
            Err(Error::InvalidCertificate(why)) if is_webpki(&why, "CaUsedAsEndEntity") => {
                if !trusted.certificates.contains(certificate) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
            }
            result => result?,
        }
        match verify_server_name(&parsed, name) {
            // Private authorities still issue certificates whose only name is the common name.
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented,
                ..
            })) if trusted.private
                && presented.is_empty()
                && has_common_name(certificate, &name.to_str()) => {}
            result => result?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.authorities {
            Some(_) => verify_tls12_signature(message, certificate, signature, &self.algorithms),
            // An appliance's certificate may be too old for rustls even to parse.
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.authorities {
            Some(_) => verify_tls13_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Whether this is the named error of webpki's, for which rustls has no variant.
pub fn is_webpki(error: &CertificateError, name: &str) -> bool {
    matches!(error, CertificateError::Other(other) if format!("{other:?}").contains(name))
}

fn has_common_name(certificate: &CertificateDer, host: &str) -> bool {
    const COMMON_NAME: [u8; 5] = [6, 3, 85, 4, 3];
    // Only a root store hands out a certificate's subject.
    let mut parsed = RootCertStore::empty();
    if parsed.add(certificate.clone()).is_err() {
        return false;
    }
    // In DER the attribute's identifier is followed by a tag, a length and the text.
    parsed.roots[0].subject.windows(COMMON_NAME.len() + 2 + host.len()).any(|window| {
        matches!(
            window.strip_prefix(&COMMON_NAME),
            Some([_, length, text @ ..]) if usize::from(*length) == host.len() && text.eq_ignore_ascii_case(host.as_bytes())
        )
    })
}
