//! `-vv`: the headers of an attempt, with secrets masked.

use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};

use crate::fetch::Attempt;
use crate::secret::{MASK, Secrets, speaks_of_secret};

/// A line for each header of the request and of the response, marked as curl marks them. Each line
/// starts with a line break.
pub fn lines(attempt: &Attempt, secrets: &Secrets) -> String {
    let request = attempt.request;
    let mut text = String::new();
    for (name, value) in &request.headers {
        text += &format!("\n  > {name}: {}", masked(name, value, secrets));
    }
    if let Some(shown) = request.shown_authorization()
        && !request.headers.contains_key(AUTHORIZATION)
    {
        text += &format!("\n  > {AUTHORIZATION}: {shown}");
    }
    for (name, value) in attempt.response_headers.into_iter().flatten() {
        let shown = if attempt.is_login {
            MASK.to_owned()
        } else {
            masked(name, value, secrets)
        };
        text += &format!("\n  < {name}: {shown}");
    }
    text
}

/// A value is masked whole if its name suggests a secret, since a server's new cookie or token is
/// not among the known secrets. A header such as `x-ratelimit-remaining-tokens` has such a name but
/// holds no secret, so it is shown.
fn masked(name: &HeaderName, value: &HeaderValue, secrets: &Secrets) -> String {
    let is_harmless = name.as_str().contains("ratelimit");
    if speaks_of_secret(name.as_str()) && !is_harmless {
        return MASK.to_owned();
    }
    secrets.scrub(value)
}
