//! One hop, which is an HTTP request to one URL, with its authentication, TLS and proxy. The only
//! module that names ureq.
//!
//! Redirects, retries and cookies belong to the caller.

mod auth;
mod body;
mod context;
mod credentials;
mod decode;
mod error;
mod hop;
mod link;
mod net;
mod netrc;
mod payload;
mod proxy;
mod session;
mod settings;
mod tls;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::auth::{AWS_ALGORITHM, refusal_hint, refuses_secret};
#[cfg(feature = "fuzzing")]
pub use self::auth::{Challenge, parse_challenges};
pub use self::body::{EXCERPT, LARGE_BODY};
pub use self::credentials::{AwsLogin, Credentials, Login};
pub use self::error::{Cause, TransportError};
pub use self::hop::{Body, BodySink, Hop, HopResponse};
pub use self::netrc::Netrc;
pub use self::payload::{DiskFile, Payload, Piece};
pub use self::session::Session;
pub use self::settings::{ClientSettings, OAuth2};

use self::auth::Tokens;
use self::context::ClientContext;

/// A step's checked settings, and what its sessions share.
pub struct Client {
    context: Arc<ClientContext>,
    tokens: Arc<Tokens>,
}

impl Client {
    /// Checks the PEM files and the proxy URLs. Nothing is sent.
    ///
    /// The client shares its OAuth2 token with an `earlier` client that has the same OAuth2
    /// settings.
    pub fn new<'a>(
        settings: ClientSettings,
        mut earlier: impl Iterator<Item = &'a Client>,
    ) -> anyhow::Result<Client> {
        let twin = match settings.oauth2 {
            Some(_) => earlier.find(|other| other.context.settings.oauth2 == settings.oauth2),
            None => None,
        };
        let proxies =
            proxy::Proxies::new(settings.proxy.as_deref(), |name| std::env::var(name).ok())?;
        for secret in proxies.secrets() {
            settings.secrets.learn(&secret);
        }
        Ok(Client {
            context: Arc::new(ClientContext {
                tls: tls::Tls::new(&settings)?,
                proxies,
                settings,
            }),
            tokens: twin.map(|twin| twin.tokens.clone()).unwrap_or_default(),
        })
    }

    /// The time allowed for one attempt.
    pub fn timeout(&self) -> Option<Duration> {
        self.context.settings.timeout
    }

    /// Drops the OAuth2 token that a request sent at this time had, so that a new one is asked for.
    pub fn forget_token(&self, sent_at: Instant) {
        self.tokens.forget(sent_at);
    }

    /// A warning for the user, if the OAuth2 endpoint has replaced the refresh token since the last
    /// call, and the new token could not be saved.
    pub fn take_warning(&self) -> Option<String> {
        let oauth2 = self.context.settings.oauth2.as_ref()?;
        oauth2.refresh_token.as_ref()?.take_warning()
    }

    /// Whether some request could go through a proxy, which would hide the host's address from the
    /// check that it is public.
    pub fn uses_proxy(&self) -> bool {
        self.context.proxies.any()
    }

    /// Makes a set of connections, which only one worker may use at a time.
    pub fn session(&self) -> Session {
        Session::new(self.context.clone(), self.tokens.clone())
    }
}
