//! What is the same for every HTTP request of a step.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use url::Url;

use crate::secret::{RefreshToken, Secret, Secrets};

/// What is the same for every HTTP request of a step.
pub struct ClientSettings {
    /// The time allowed for connecting, including the DNS query, the proxy and the TLS handshake.
    pub connect_timeout: Duration,
    /// The longest silence from the server.
    pub read_timeout: Duration,
    /// The time allowed for one request and its whole response.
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
    /// Reads from a token endpoint's status and headers how long to wait before asking it again.
    pub requested_pause: fn(u16, &HeaderMap) -> Option<Duration>,
    /// Whether the requests have side effects. The client then does not resend a request whose
    /// connection was lost, and does not send one on a connection that has been idle for more than
    /// a moment.
    pub side_effects: bool,
    /// The headers that the user has removed, which therefore get no default value.
    pub removed_headers: Vec<http::HeaderName>,
    /// The run's secrets. The client adds each secret that it receives or derives, such as a token,
    /// so that the secret is masked.
    pub secrets: &'static Secrets,
}

#[derive(Clone, PartialEq)]
pub struct OAuth2 {
    pub token_url: Url,
    /// The client's id and secret. A grant such as a JWT needs none.
    pub client: Option<[Secret; 2]>,
    pub refresh_token: Option<Arc<RefreshToken>>,
    pub scope: Option<String>,
    pub parameters: Vec<(String, Secret)>,
}

impl OAuth2 {
    pub(super) fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let values = self.parameters.iter().map(|(_, value)| value);
        let refresh_token = (self.refresh_token.as_ref()).and_then(|token| token.renewed_secret());
        values
            .chain(self.client.iter().flatten())
            .chain(refresh_token)
    }
}
