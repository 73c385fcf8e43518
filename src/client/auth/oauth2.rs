//! OAuth2 client credentials (RFC 6749, section 4.4): one token for all workers.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use url::form_urlencoded;

use super::credentials::{authorization, basic_token};
use crate::client::body;
use crate::client::context::ClientContext;
use crate::client::error::{Cause, TransportError};
use crate::client::hop::{Body, BodySink, Hop};
use crate::client::link::{Link, RawResponse, is_challenge};
use crate::client::settings::OAuth2;
use crate::threads::lock;

/// An endpoint may lock a client out, so a refused secret is not offered again for this long.
const REFUSAL_STANDS: Duration = Duration::from_secs(60);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Clone)]
struct Token {
    header: HeaderValue,
    /// Tells tokens apart, since an endpoint may give the same text again.
    asked_at: Instant,
    good_for: Duration,
}

/// The endpoint's last answer, and when it came. Locked while the endpoint is asked.
#[derive(Default)]
pub struct Tokens(Mutex<Option<(Result<Token, TransportError>, Instant)>>);

pub fn exchange(
    context: &Arc<ClientContext>,
    tokens: &Tokens,
    link: &mut Link,
    hop: &Hop,
) -> Result<RawResponse, TransportError> {
    let token = current_token(context, tokens, None)?;
    let response = link.exchange(hop, Some(&token.header))?;
    if !is_challenge(&response) {
        return Ok(response);
    }
    body::discard(response);
    let token = current_token(context, tokens, Some(&token))?;
    link.exchange(hop, Some(&token.header))
}

/// The shared token. Only the first worker to find it old or refused asks for another.
fn current_token(
    context: &Arc<ClientContext>,
    tokens: &Tokens,
    refused: Option<&Token>,
) -> Result<Token, TransportError> {
    let wanted_at = Instant::now();
    let mut last = lock(&tokens.0);
    if let Some((answer, came_at)) = &*last {
        let stands = match answer {
            Ok(token) => {
                token.asked_at.elapsed() < token.good_for
                    && refused.is_none_or(|refused| refused.asked_at != token.asked_at)
            }
            Err(error) => error.kind == Cause::TokenRefused && came_at.elapsed() < REFUSAL_STANDS,
        };
        if stands || *came_at > wanted_at {
            return answer.clone();
        }
    }
    let answer = fetch(context);
    *last = Some((answer.clone(), Instant::now()));
    answer
}

fn fetch(context: &Arc<ClientContext>) -> Result<Token, TransportError> {
    let settings = &context.settings;
    let Some(oauth2) = &settings.oauth2 else {
        return Err(TransportError::unsent(
            Cause::TokenRefused,
            "OAuth2 needs --oauth2-token-url",
        ));
    };
    let asked_at = Instant::now();
    let (status, answer) = ask(context, oauth2).map_err(|error| {
        let kind = match error.kind {
            Cause::Timeout | Cause::Connection => Cause::Connect,
            kind => kind,
        };
        TransportError::unsent(kind, format!("--oauth2-token-url: {error}"))
    })?;
    let token = answer["access_token"]
        .as_str()
        .filter(|token| !token.is_empty());
    let Some(token) = token.filter(|_| (200..300).contains(&status)) else {
        return Err(no_token(oauth2, status, &answer));
    };
    (settings.on_secret)(token);
    Ok(Token {
        header: authorization("Bearer", token)?,
        asked_at,
        good_for: good_for(&answer["expires_in"]),
    })
}

/// The endpoint's status, and its body if that is JSON.
fn ask(context: &Arc<ClientContext>, oauth2: &OAuth2) -> Result<(u16, Value), TransportError> {
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("grant_type", "client_credentials");
    form.extend_pairs(oauth2.scope.iter().map(|scope| ("scope", scope)));
    let form = form.finish();
    let encode = |text| utf8_percent_encode(text, RESERVED).to_string();
    let login = basic_token(&encode(&oauth2.client_id), &encode(&oauth2.client_secret));
    (context.settings.on_secret)(&login);
    let headers = HeaderMap::from_iter([
        (ACCEPT, HeaderValue::from_static("application/json")),
        (
            CONTENT_TYPE,
            HeaderValue::from_static("application/x-www-form-urlencoded"),
        ),
    ]);
    let hop = Hop {
        method: &Method::POST,
        url: &oauth2.token_url,
        headers: &headers,
        body: Some(form.as_bytes()),
        credentials: None,
        make_room: &|_| {},
        may_send: &|| true,
        sink: &|_, _| BodySink::Memory { limit: 1 << 20 },
    };
    let mut link = Link::new(context, hop.url);
    let (head, body) = link
        .exchange(&hop, Some(&authorization("Basic", &login)?))?
        .into_parts();
    let status = head.status.as_u16();
    let answer = match body::read(
        &link,
        &head.headers,
        body,
        (hop.sink)(status, &head.headers),
        hop.make_room,
    )? {
        Body::Bytes(bytes) => serde_json::from_slice(&bytes).ok(),
        Body::File(_) => None,
    };
    Ok((status, answer.unwrap_or_default()))
}

fn no_token(oauth2: &OAuth2, status: u16, answer: &Value) -> TransportError {
    let words = ["error", "error_description"]
        .into_iter()
        .filter_map(|name| answer[name].as_str());
    let mut reason: String = words
        .flat_map(|text| [": ", text.lines().next().unwrap_or_default()])
        .collect();
    reason.retain(|character| !character.is_control());
    if !oauth2.client_secret.is_empty() {
        reason = reason.replace(&oauth2.client_secret, "***");
    }
    let (kind, hint) = match status {
        408 | 429 | 500.. => (Cause::Connect, ""),
        400 | 401 | 403 => (
            Cause::TokenRefused,
            "; check --oauth2-client and --oauth2-scope",
        ),
        407 => (Cause::ProxyRefused, "; check the login in --proxy"),
        _ => (Cause::TokenRefused, "; is that the token endpoint?"),
    };
    TransportError::unsent(
        kind,
        format!("--oauth2-token-url answered {status} with no access_token{reason}{hint}"),
    )
}

/// A token is renewed when a quarter of its life is left, or a minute if that is less.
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
