//! OAuth2 (RFC 6749): one access token for all workers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderValue;
use serde_json::Value;

use super::token_endpoint::TokenEndpoint;
use crate::client::body;
use crate::client::context::ClientContext;
use crate::client::credentials::authorization;
use crate::client::error::{Cause, TransportError};
use crate::client::hop::Hop;
use crate::client::link::{Link, RawResponse, is_challenge};
use crate::coroutine::{Mutex, run_blocking};

/// After the endpoint refuses the client, it is not asked again for this long. Repeated tries of a
/// wrong secret could get the client locked out. A renewal that did not help is also not repeated
/// for this long, unless a request that is known to succeed is refused.
const REFUSAL_STANDS: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Token {
    header: HeaderValue,
    /// When the token was asked for. This also tells two tokens apart, since an endpoint may give
    /// the same text again.
    asked_at: Instant,
    good_for: Duration,
}

/// The token that all workers share. The lock is held while the endpoint is asked, so that the
/// other workers wait for that token and do not ask too.
#[derive(Default)]
pub struct Tokens(Mutex<TokenState>);

#[derive(Default)]
struct TokenState {
    endpoint: TokenEndpoint,
    /// The endpoint's last answer, and the time at which it came.
    last: Option<(Result<Token, TransportError>, Instant)>,
    /// When the service last refused a request with a new token too.
    renewed_in_vain_at: Option<Instant>,
}

impl Tokens {
    /// Makes the next request ask for a new token, unless the token is newer than `sent_at`.
    pub fn forget(&self, sent_at: Instant) {
        let mut state = self.0.lock();
        state
            .last
            .take_if(|(answer, came_at)| answer.is_ok() && *came_at < sent_at);
    }
}

pub fn exchange(
    tokens: &Tokens,
    link: &mut Link,
    hop: &Hop,
) -> Result<RawResponse, TransportError> {
    let token = current_token(&link.context, tokens, None)?;
    let response = link.exchange(hop, Some(&token.header))?;
    if !is_challenge(&response) {
        return Ok(response);
    }
    // Some services refuse certain records whatever the token, and each would cost a new token.
    let in_vain_at = tokens.0.lock().renewed_in_vain_at;
    if in_vain_at.is_some_and(|at| at.elapsed() < REFUSAL_STANDS) {
        return Ok(response);
    }
    body::discard(response);
    let token = current_token(&link.context, tokens, Some(&token))?;
    let response = link.exchange(hop, Some(&token.header))?;
    if is_challenge(&response) {
        tokens.0.lock().renewed_in_vain_at = Some(Instant::now());
    }
    Ok(response)
}

/// Returns the shared token. `refused` is a token that the service has just refused. Only the first
/// worker that finds the token old or refused asks for a new one.
fn current_token(
    context: &Arc<ClientContext>,
    tokens: &Tokens,
    refused: Option<&Token>,
) -> Result<Token, TransportError> {
    let wanted_at = Instant::now();
    let mut state = tokens.0.lock();
    if let Some((answer, came_at)) = &state.last {
        let stands = match answer {
            Ok(token) => {
                token.asked_at.elapsed() < token.good_for
                    && refused.is_none_or(|refused| refused.asked_at != token.asked_at)
            }
            Err(error) => match error.kind {
                Cause::TokenDelayed(pause) if came_at.elapsed() < pause => {
                    let kind = Cause::TokenDelayed(pause.saturating_sub(came_at.elapsed()));
                    return Err(TransportError {
                        kind,
                        ..error.clone()
                    });
                }
                kind => kind == Cause::TokenRefused && came_at.elapsed() < REFUSAL_STANDS,
            },
        };
        // An answer that came while this worker waited for the lock is used even if it is an error.
        // Otherwise every waiting worker would ask in turn.
        if stands || *came_at > wanted_at {
            return answer.clone();
        }
    }
    let answer = fetch(context, &mut state.endpoint);
    state.last = Some((answer.clone(), Instant::now()));
    answer
}

fn fetch(
    context: &Arc<ClientContext>,
    endpoint: &mut TokenEndpoint,
) -> Result<Token, TransportError> {
    let settings = &context.settings;
    let oauth2 = settings
        .oauth2
        .as_ref()
        .expect("a step's OAuth2 credentials come from these settings");
    let asked_at = Instant::now();
    // The request runs on a thread that may block, because it may go through a SOCKS proxy, whose
    // socket blocks.
    let (token, expires_in) = run_blocking(|| endpoint.token(context, oauth2))?;
    settings.secrets.learn(&token);
    Ok(Token {
        header: authorization("Bearer", token)?,
        asked_at,
        good_for: good_for(&expires_in),
    })
}

/// How long a token is used: until a quarter of its life is left, or a minute if that is less. A
/// token whose life is unknown is used until it is refused.
fn good_for(expires_in: &Value) -> Duration {
    // Some endpoints send the number as a string.
    let seconds = expires_in
        .as_f64()
        .or_else(|| expires_in.as_str()?.parse().ok());
    match seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
        Some(life) if !life.is_zero() => life - (life / 4).min(Duration::from_secs(60)),
        _ => Duration::MAX,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_is_renewed_before_it_expires() {
        assert_eq!(good_for(&json!(3600)), Duration::from_secs(3540));
        assert_eq!(good_for(&json!("8")), Duration::from_secs(6));
        for unknown in [
            json!(null),
            json!(0),
            json!(-1),
            json!(1e300),
            json!("soon"),
        ] {
            assert_eq!(good_for(&unknown), Duration::MAX);
        }
    }
}
