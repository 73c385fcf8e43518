//! Verifies a server's certificate. The checks are those of rustls, with two exceptions that curl
//! also makes: a trusted self-signed certificate, and a certificate that has only a common name.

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
    /// Whether the certificates came from `--cacert`, and not from the system.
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
    /// The trusted authorities, or `None` under `--insecure`, which accepts any certificate.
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
            // `openssl req -x509` marks a self-signed certificate as an authority, and webpki
            // refuses an authority as a server's certificate. It is accepted here if that very
            // certificate is trusted. webpki has checked the dates before it gives this error.
            Err(Error::InvalidCertificate(why)) if is_webpki(&why, "CaUsedAsEndEntity") => {
                if !trusted.certificates.contains(certificate) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
            }
            result => result?,
        }
        match verify_server_name(&parsed, name) {
            // rustls ignores the common name, but private authorities still issue certificates that
            // have no other name. Such a certificate is accepted only under `--cacert`.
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
            // Under `--insecure` the signature is not checked either, because an appliance's
            // certificate may be too old for rustls to parse.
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

/// Whether `error` wraps the webpki error called `name`. rustls has no variant for such an error,
/// so its debug text is searched.
pub fn is_webpki(error: &CertificateError, name: &str) -> bool {
    matches!(error, CertificateError::Other(other) if format!("{other:?}").contains(name))
}

fn has_common_name(certificate: &CertificateDer, host: &str) -> bool {
    // These bytes are the DER encoding of 2.5.4.3, the identifier of the common name.
    const COMMON_NAME: [u8; 5] = [6, 3, 85, 4, 3];
    // rustls exposes a certificate's subject only in a root store, so a temporary store is made.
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
