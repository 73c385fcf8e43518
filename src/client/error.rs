//! Why a hop (one HTTP request) got no response.

use std::time::Duration;
use std::{fmt, io};

use crate::failure::Kind;

#[derive(Clone, Debug)]
pub struct TransportError {
    pub kind: Cause,
    /// Whether the server may have received the request.
    pub sent: bool,
    /// The cause in words, with the flag that may help. It holds no URL and no secret.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The name does not exist, and has never resolved in this run.
    UnknownHost,
    /// No connection was made, or the token endpoint failed for the moment. Another try may
    /// succeed.
    Connect,
    /// A certificate or the handshake was refused.
    Tls,
    Timeout,
    /// The connection was reset, the body was cut off, or the response is not HTTP.
    Connection,
    TooLarge,
    /// The headers are malformed or too many, or the body's Content-Encoding does not decode.
    Unreadable,
    /// The address is not public, and the step may reach only public ones, since its records choose
    /// the host.
    Blocked,
    /// The run may send no more requests.
    Denied,
    /// The proxy refused the login or the destination.
    ProxyRefused,
    /// The OAuth2 endpoint gave no token, and asking again will not help.
    TokenRefused,
    /// The OAuth2 endpoint wants no further request until this much time has passed.
    TokenDelayed(Duration),
    Disk(Kind),
    /// HTTP cannot carry the request, such as a URL over 64 KiB or a HEAD with a body.
    Unsendable,
}

impl TransportError {
    pub(super) fn unsent(kind: Cause, message: impl Into<String>) -> TransportError {
        TransportError {
            kind,
            sent: false,
            message: message.into(),
        }
    }

    pub(super) fn sent(kind: Cause, message: impl Into<String>) -> TransportError {
        TransportError {
            kind,
            sent: true,
            message: message.into(),
        }
    }

    /// Wraps the error so that it passes through ureq unchanged.
    pub(super) fn into_ureq(self) -> ureq::Error {
        ureq::Error::Other(Box::new(self))
    }

    /// The error that [`TransportError::into_ureq`] wrapped, or that the reader of a body gave.
    pub(super) fn inside(error: &ureq::Error) -> Option<TransportError> {
        match error {
            ureq::Error::Other(other) => other.downcast_ref().cloned(),
            ureq::Error::Io(error) => error.get_ref()?.downcast_ref().cloned(),
            _ => None,
        }
    }
}

impl fmt::Display for TransportError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for TransportError {}

impl From<TransportError> for io::Error {
    fn from(error: TransportError) -> io::Error {
        io::Error::other(error)
    }
}

/// An I/O error's text without the suffix "(os error N)".
pub(super) fn cause(error: &io::Error) -> String {
    let text = error.to_string();
    match text.split_once(" (os error") {
        Some((cause, _)) => cause.to_lowercase(),
        None => text,
    }
}
