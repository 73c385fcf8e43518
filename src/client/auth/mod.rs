//! Sends a hop (one request to one URL) with its credentials. Some schemes need several requests
//! for that.

mod challenge;
mod digest;
mod ntlm;
mod oauth2;
mod sigv4;
mod token_endpoint;

use http::{HeaderMap, HeaderValue};

#[cfg(feature = "fuzzing")]
pub use self::challenge::{Challenge, parse_challenges};
pub use self::oauth2::Tokens;
pub use self::sigv4::AWS_ALGORITHM;

use super::credentials::{Credentials, authorization, basic_token};
use super::error::TransportError;
use super::hop::Hop;
use super::link::{Link, RawResponse};

/// What one link (a worker's connection to one origin) has learnt about presenting one set of
/// credentials.
pub(super) struct AuthState {
    pub credentials: Credentials,
    /// The Authorization header for Basic or Bearer, which is the same for every request.
    fixed: Option<HeaderValue>,
    nonce: Option<digest::Nonce>,
    /// Whether NTLM has logged in the open connection.
    logged_in: bool,
}

impl AuthState {
    pub fn new(credentials: &Credentials) -> AuthState {
        AuthState {
            credentials: credentials.clone(),
            fixed: None,
            nonce: None,
            logged_in: false,
        }
    }

    /// Whether the scheme logs in the connection itself. The server then takes any request on that
    /// connection as coming from this user.
    pub fn owns_connection(&self) -> bool {
        matches!(self.credentials, Credentials::Ntlm(_))
    }

    /// Sends the request as often as its scheme needs, and returns the last response unread.
    ///
    /// If this function were inlined, the variables of all the schemes would enlarge every worker's
    /// stack.
    #[inline(never)]
    pub fn exchange(
        &mut self,
        tokens: &Tokens,
        link: &mut Link,
        hop: &Hop,
    ) -> Result<RawResponse, TransportError> {
        let header = match &self.credentials {
            _ if self.fixed.is_some() => return link.exchange(hop, self.fixed.as_ref()),
            Credentials::Digest(login) => {
                return digest::exchange(link, hop, login, &mut self.nonce);
            }
            Credentials::Ntlm(login) => {
                return ntlm::exchange(link, hop, login, &mut self.logged_in);
            }
            Credentials::OAuth2 => return oauth2::exchange(tokens, link, hop),
            Credentials::Aws(login) => return sigv4::exchange(link, hop, login),
            Credentials::Basic(login) => {
                let token = basic_token(&login.user, &login.password);
                link.context.settings.secrets.learn(&token);
                authorization("Basic", &token)?
            }
            Credentials::Bearer(token) => authorization("Bearer", token)?,
        };
        link.exchange(hop, Some(self.fixed.insert(header)))
    }
}

/// Whether the server refused the request's secret. The secret may have expired, so renewing it may
/// help.
pub fn refuses_secret(
    status: u16,
    headers: &HeaderMap,
    body: &[u8],
    credentials: Option<&Credentials>,
) -> bool {
    status == 401
        || matches!(credentials, Some(Credentials::Aws(_)))
            && sigv4::says_expired(status, headers, body)
}

/// Advice for the user on which option to change after a 401 or a 407.
pub fn refusal_hint(
    status: u16,
    headers: &HeaderMap,
    credentials: Option<&Credentials>,
) -> Option<String> {
    if status == 407 {
        return Some(
            "the proxy wants a valid login: --proxy SCHEME://USER:PASSWORD@HOST:PORT".to_owned(),
        );
    }
    if status != 401 {
        return None;
    }
    let offered = challenge::offered(headers);
    let offers = |scheme: &str| offered.iter().any(|challenge| challenge.scheme == scheme);
    let wanted = ["ntlm", "digest", "basic"]
        .into_iter()
        .find(|scheme| offers(scheme));
    let used = match credentials {
        None => {
            return wanted.map(|scheme| {
                format!("the server wants a login: -u USER:PASSWORD --auth {scheme}")
            });
        }
        Some(Credentials::Bearer(_)) => {
            return Some("the token was refused; check --bearer".to_owned());
        }
        Some(Credentials::OAuth2) => {
            return Some("a new token was refused too; check --oauth2-scope".to_owned());
        }
        Some(Credentials::Aws(_)) => {
            return Some("the signature was refused; check --aws-sigv4 and its keys".to_owned());
        }
        Some(Credentials::Basic(_)) => "basic",
        Some(Credentials::Digest(_)) => "digest",
        Some(Credentials::Ntlm(_)) => "ntlm",
    };
    Some(match wanted {
        Some(scheme) if !offers(used) => {
            format!("the server does not offer {used} authentication; try --auth {scheme}")
        }
        None if offers("negotiate") => {
            "the server offers only Negotiate (Kerberos), which --auth does not have".to_owned()
        }
        _ => "the user or password was refused; check -u (--user), the URL or --netrc".to_owned(),
    })
}
