//! TLS settings. The PEM files are checked at start, and a failed handshake is explained with the
//! flag that may help.

mod verify;

use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, anyhow, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, ClientConfig, ClientConnection};

use self::verify::{Authorities, Verifier};
use super::error::{Cause, TransportError, cause};
use super::settings::ClientSettings;
use crate::coroutine::{Mutex, run_blocking};

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is small and quick to build"
)]
static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

/// The system's certificate authorities. Reading them takes milliseconds, so they are not read
/// until the first TLS connection.
static SYSTEM: LazyLock<Arc<Authorities>> = LazyLock::new(|| {
    Arc::new(Authorities::system(
        rustls_native_certs::load_native_certs().certs,
    ))
});

pub struct Tls {
    insecure: bool,
    cacert: Option<Arc<Authorities>>,
    identity: Option<Arc<CertifiedKey>>,
    /// The settings for rustls. They are made for the first connection and not at start, since
    /// making them may read the system's authorities from disk.
    config: Mutex<Option<Arc<ClientConfig>>>,
}

impl Tls {
    pub fn new(settings: &ClientSettings) -> anyhow::Result<Tls> {
        let cacert = settings.cacert.as_deref().map(|path| {
            let authorities = certificates(path).and_then(Authorities::private);
            authorities.with_context(|| format!("--cacert {}", path.display()))
        });
        let identity = match &settings.cert {
            Some(cert) => Some(Arc::new(identity(cert, settings.cert_key.as_deref())?)),
            None => None,
        };
        Ok(Tls {
            insecure: settings.insecure,
            cacert: cacert.transpose()?.map(Arc::new),
            identity,
            config: Mutex::default(),
        })
    }

    /// Makes a TLS session for `host`. The caller performs the handshake.
    pub fn start(&self, host: &str) -> Result<Box<ClientConnection>, TransportError> {
        let name = ServerName::try_from(host.trim_end_matches('.').to_owned()).map_err(|_| {
            TransportError::unsent(Cause::Tls, "the host's name is not valid in TLS")
        })?;
        let configure = || Arc::new(run_blocking(|| self.configure()));
        let config = self.config.lock().get_or_insert_with(configure).clone();
        ClientConnection::new(config, name)
            .map(Box::new)
            .map_err(|error| explain(&error))
    }

    fn configure(&self) -> ClientConfig {
        let authorities =
            (!self.insecure).then(|| Arc::clone(self.cacert.as_ref().unwrap_or_else(|| &SYSTEM)));
        let verifier = Verifier {
            authorities,
            algorithms: PROVIDER.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(Arc::clone(&PROVIDER))
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            Some(identity) => builder
                .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(Arc::clone(identity)))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        config
    }
}

#[expect(clippy::disallowed_methods, reason = "it runs at start")]
fn read_pem(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes =
        std::fs::read(path).map_err(|error| anyhow!("cannot read it: {}", cause(&error)))?;
    Ok(encoding_rs::UTF_8
        .decode(&bytes)
        .0
        .into_owned()
        .into_bytes())
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    // The parser's error is dropped, because it quotes the file, which may hold a private key.
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&read_pem(path)?)
        .collect::<Result<_, _>>()
        .map_err(|_| anyhow!("its PEM is damaged"))?;
    ensure!(
        !certificates.is_empty(),
        "it holds no PEM certificate; openssl converts DER and PKCS#12 files"
    );
    Ok(certificates)
}

fn private_key(path: &Path) -> anyhow::Result<Arc<dyn rustls::sign::SigningKey>> {
    let pem = read_pem(path)?;
    let says = |words: &str| memchr::memmem::find(&pem, words.as_bytes()).is_some();
    ensure!(
        !says("BEGIN ENCRYPTED PRIVATE KEY") && !says("Proc-Type: 4,ENCRYPTED"),
        "the key is encrypted; `openssl pkey` removes the passphrase"
    );
    let key =
        PrivateKeyDer::from_pem_slice(&pem).map_err(|_| anyhow!("it holds no PEM private key"))?;
    PROVIDER.key_provider.load_private_key(key).map_err(|_| {
        anyhow!("the key is damaged, or is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519")
    })
}

fn identity(cert: &Path, key: Option<&Path>) -> anyhow::Result<CertifiedKey> {
    let cert_flag = format!("--cert {}", cert.display());
    let key_flag = match key {
        Some(key) => format!("--cert-key {}", key.display()),
        None => format!("{cert_flag}, with no --cert-key"),
    };
    let chain = certificates(cert).context(cert_flag.clone())?;
    let key = private_key(key.unwrap_or(cert)).context(key_flag.clone())?;
    // The key matches if its public half occurs in the certificate. rustls has its own check, but
    // that cannot read the version 1 certificates that `openssl x509 -req` makes and servers
    // accept.
    let matches = key
        .public_key()
        .is_some_and(|public| memchr::memmem::find(&chain[0], &public).is_some());
    ensure!(
        matches,
        "{key_flag}: the key does not match the first certificate in {cert_flag}"
    );
    Ok(CertifiedKey::new(chain, key))
}

/// Explains an error of the handshake if TLS caused it. Returns `None` for an error of the network.
pub fn refusal(error: &io::Error) -> Option<TransportError> {
    error.get_ref()?.downcast_ref().map(explain)
}

/// Explains an error after the handshake, if it means that the client's certificate was refused. In
/// TLS 1.3 the server checks that certificate after the client has finished its handshake.
pub fn late_refusal(error: &io::Error) -> Option<TransportError> {
    match error.get_ref()?.downcast_ref()? {
        error @ rustls::Error::AlertReceived(alert) if is_about_certificate(*alert) => {
            Some(explain(error))
        }
        _ => None,
    }
}

fn is_about_certificate(alert: AlertDescription) -> bool {
    use AlertDescription as Alert;
    matches!(
        alert,
        Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::CertificateRevoked
            | Alert::CertificateExpired
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::AccessDenied
            | Alert::DecryptError
    )
}

fn explain(error: &rustls::Error) -> TransportError {
    use rustls::Error;
    let message = match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "the server's certificate is not trusted; give its authority with --cacert, or skip the check with --insecure".to_owned()
        }
        Error::InvalidCertificate(why) if verify::is_webpki(why, "UnsupportedCertVersion") => {
            "the server's certificate is X.509 version 1; reissue it with a subjectAltName, or skip the check with --insecure".to_owned()
        }
        Error::InvalidCertificate(why) => {
            format!("the server's certificate is refused: {why}; --insecure skips the check")
        }
        Error::AlertReceived(AlertDescription::CertificateRequired) => {
            "the server wants a client certificate; give one with --cert and --cert-key".to_owned()
        }
        Error::AlertReceived(alert) if is_about_certificate(*alert) => {
            format!("the server refused the client certificate ({alert:?}); check --cert")
        }
        Error::AlertReceived(AlertDescription::HandshakeFailure) => {
            "the server refused the TLS handshake; it may want a client certificate (--cert), or have only outdated ciphers".to_owned()
        }
        Error::InvalidMessage(_) => "the server does not speak TLS on this port; try http://".to_owned(),
        other => format!("the TLS handshake failed: {other}"),
    };
    TransportError::unsent(Cause::Tls, message)
}
