//! Credentials, and the Authorization header that carries them.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

use super::error::{Cause, TransportError};

/// The bytes that must be percent-encoded: all but the unreserved characters of RFC 3986.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    Basic(Login),
    Digest(Login),
    Ntlm(Login),
    Bearer(String),
    /// A token from the endpoint in the client's settings.
    OAuth2,
    Aws(Box<AwsLogin>),
}

#[derive(Clone, PartialEq, Eq)]
pub struct AwsLogin {
    /// The access key's id as the user, and its secret as the password.
    pub key: Login,
    /// The token of temporary keys. It is empty for a key that does not expire.
    pub session_token: String,
    pub region: String,
    pub service: String,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    pub password: String,
}

pub fn basic_token(user: &str, password: &str) -> String {
    BASE64_STANDARD.encode(format!("{user}:{password}"))
}

pub fn authorization(scheme: &str, rest: impl AsRef<[u8]>) -> Result<HeaderValue, TransportError> {
    let mut value = HeaderValue::from_bytes(&[scheme.as_bytes(), b" ", rest.as_ref()].concat())
        .map_err(|_| {
            TransportError::unsent(
                Cause::Unsendable,
                format!("the {scheme} credentials hold a control character"),
            )
        })?;
    value.set_sensitive(true);
    Ok(value)
}

pub fn random<const N: usize>() -> Result<[u8; N], TransportError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| {
        TransportError::unsent(Cause::Unsendable, format!("no random numbers: {error}"))
    })?;
    Ok(bytes)
}
