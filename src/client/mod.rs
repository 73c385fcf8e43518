//! One HTTP hop, with its authentication, TLS and proxy. The only module that names ureq.
//!
//! Redirects, retries and cookies belong to the caller.

mod auth;
mod body;
mod decode;
mod fault;
mod link;
mod net;
mod netrc;
mod proxy;
mod session;
mod tls;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method};
use url::Url;

pub use auth::challenge::{Challenge, parse_challenges};
pub use auth::{Credentials, Login, OAuth2, refusal_hint};
pub use fault::{Fault, FaultKind};
pub use netrc::Netrc;
pub use session::Session;

/// What is the same for every hop of a step.
pub struct Settings {
    /// Covers the name lookup, the proxy and the TLS handshake too.
    pub connect_timeout: Duration,
    /// The longest silence from the server.
    pub read_timeout: Duration,
    /// One exchange as a whole.
    pub timeout: Option<Duration>,
    pub cacert: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub cert_key: Option<PathBuf>,
    pub insecure: bool,
    /// `None` takes the proxy from the environment, as curl does.
    pub proxy: Option<String>,
    /// Refuse to connect to addresses that are not public.
    pub public_only: bool,
    pub oauth2: Option<OAuth2>,
    /// Requests are never resent, nor put on a connection that has sat idle.
    pub side_effects: bool,
    /// Told of each secret that the client learns or derives, so that it can be masked.
    pub on_secret: Arc<dyn Fn(&str) + Send + Sync>,
}

/// A step's checked settings, and what its sessions share.
pub struct Client(Arc<Shared>);

struct Shared {
    settings: Settings,
    tls: tls::Tls,
    proxies: proxy::Proxies,
    tokens: Arc<auth::oauth2::Tokens>,
}

impl Client {
    /// Checks the PEM files and the proxy URLs. Nothing is sent.
    ///
    /// It shares its token with any `earlier` client that has the same OAuth2 settings.
    pub fn new(settings: Settings, earlier: &[&Client]) -> anyhow::Result<Client> {
        let twin = earlier
            .iter()
            .find(|other| other.0.settings.oauth2 == settings.oauth2);
        let proxies =
            proxy::Proxies::new(settings.proxy.as_deref(), |name| std::env::var(name).ok())?;
        for secret in proxies.secrets() {
            (settings.on_secret)(&secret);
        }
        Ok(Client(Arc::new(Shared {
            tls: tls::Tls::new(&settings)?,
            proxies,
            tokens: twin.map(|twin| twin.0.tokens.clone()).unwrap_or_default(),
            settings,
        })))
    }

    /// Whether some request could go through a proxy.
    pub fn uses_proxy(&self) -> bool {
        self.0.proxies.any()
    }

    /// Connections for one thread.
    pub fn session(&self) -> Session {
        Session::new(Arc::clone(&self.0))
    }
}

/// One request to one URL.
pub struct Hop<'a> {
    pub method: &'a Method,
    /// Has no user information and no fragment.
    pub url: &'a Url,
    /// An `Authorization` header here outranks `credentials`, as in curl.
    pub headers: &'a HeaderMap,
    pub body: Option<&'a [u8]>,
    pub credentials: Option<&'a Credentials>,
    /// Asked where the body goes, once the status and headers are in.
    pub sink: &'a dyn Fn(u16, &HeaderMap) -> Sink<'a>,
}

/// Where a response's body goes.
#[derive(Clone, Copy, Debug)]
pub enum Sink<'a> {
    /// Whole, and no larger than `limit` once decoded.
    Memory { limit: u64 },
    /// As much of the first 64 KiB as can be read.
    Excerpt,
    /// Whole, in a temporary file in `dir`.
    File { dir: &'a Path },
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Body,
    /// HTTP exchanges with the origin that this took.
    pub exchanges: u32,
}

#[derive(Debug)]
pub enum Body {
    /// Has no spare capacity.
    Bytes(Bytes),
    File(tempfile::TempPath),
}
