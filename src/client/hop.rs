//! A hop: one request to one URL, and its response.

use std::path::Path;

use bytes::Bytes;
use http::{HeaderMap, Method};
use url::Url;

use super::credentials::Credentials;
use super::payload::Payload;

/// One request to one URL.
pub struct Hop<'a> {
    pub method: &'a Method,
    /// The URL, which must have no login and no fragment.
    pub url: &'a Url,
    /// An `Authorization` header here outranks `credentials`, as in curl.
    pub headers: &'a HeaderMap,
    pub body: Option<&'a Payload>,
    pub credentials: Option<&'a Credentials>,
    /// Chooses where the body goes. It is called when the status and the headers have arrived.
    pub sink: &'a (dyn Fn(u16, &HeaderMap) -> BodySink<'a> + Sync),
    /// Waits until there is room in memory for this many more bytes. It is called before each piece
    /// of a large body is read.
    pub make_room: &'a (dyn Fn(u64) + Sync),
    /// Says whether another request may be sent. It is called before each request, since
    /// authentication can make a hop take several.
    pub may_send: &'a (dyn Fn() -> bool + Sync),
}

/// Where a response's body goes.
#[derive(Clone, Copy, Debug)]
pub enum BodySink<'a> {
    /// The whole body goes into memory. It is an error if the decoded body is larger than `limit`.
    Memory { limit: u64 },
    /// Only the first 64 KiB go into memory, or as much of them as can be read.
    Excerpt,
    /// The whole body goes into a temporary file in `dir`.
    File { dir: &'a Path },
}

#[derive(Debug)]
pub struct HopResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Body,
    /// How many responses the origin sent for this hop, counting challenges to authenticate.
    pub exchanges: u32,
}

#[derive(Debug)]
pub enum Body {
    /// A body in memory, with no spare capacity allocated.
    Bytes(Bytes),
    File(tempfile::TempPath),
}
