//! One request to one URL, and its response.

use std::path::Path;

use bytes::Bytes;
use http::{HeaderMap, Method};
use url::Url;

use super::credentials::Credentials;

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
    pub sink: &'a (dyn Fn(u16, &HeaderMap) -> BodySink<'a> + Sync),
    /// Called before so many more bytes of a large body are read into memory. It may wait.
    pub make_room: &'a (dyn Fn(u64) + Sync),
    /// Asked before each request that the hop takes.
    pub may_send: &'a (dyn Fn() -> bool + Sync),
}

/// Where a response's body goes.
#[derive(Clone, Copy, Debug)]
pub enum BodySink<'a> {
    /// Whole, and no larger than `limit` once decoded.
    Memory { limit: u64 },
    /// As much of the first 64 KiB as can be read.
    Excerpt,
    /// Whole, in a temporary file in `dir`.
    File { dir: &'a Path },
}

#[derive(Debug)]
pub struct HopResponse {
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
