//! Reading a response's body into its sink: memory, a file, or an excerpt of its start.

use std::fs::Permissions;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bytes::Bytes;
use bytesize::ByteSize;
use http::HeaderMap;

use super::decode::{decoded, encoding};
use super::error::{Cause, TransportError, cause};
use super::hop::{Body, BodySink, Hop, HopResponse};
use super::link::{Link, RawResponse};
use crate::coroutine::run_blocking;
use crate::failure::Kind;

/// The most bytes that are read of a body that is wanted only as an excerpt.
pub const EXCERPT: u64 = 64 << 10;
/// The most bytes that are allocated for a body before it arrives, since a Content-Length may be
/// false. It is also the most that [`discard`] reads.
const RESERVE: u64 = 1 << 20;
/// A body of this size or more is read on another thread, so that it does not hold up the
/// coroutines that share this one. It is read in pieces of this size, and each piece first waits
/// for room in memory.
pub const LARGE_BODY: u64 = 256 << 10;
const COPY_BUFFER: usize = 256 << 10;

/// Reads the response's body into the sink that the request chooses for it.
pub fn receive(
    link: &Link,
    hop: &Hop,
    response: RawResponse,
) -> Result<HopResponse, TransportError> {
    let (head, body) = response.into_parts();
    let status = head.status.as_u16();
    let sink = (hop.sink)(status, &head.headers);
    Ok(HopResponse {
        status,
        body: read(link, &head.headers, body, sink, hop.make_room)?,
        headers: head.headers,
        exchanges: link.exchanges,
    })
}

fn read(
    link: &Link,
    headers: &HeaderMap,
    body: ureq::Body,
    sink: BodySink,
    make_room: &(dyn Fn(u64) + Sync),
) -> Result<Body, TransportError> {
    match sink {
        BodySink::Excerpt => {
            let mut bytes = Vec::new();
            // An error is ignored, because the bytes that came before it still serve as an excerpt.
            let _ = decoded(link, headers, body, |reader| {
                reader.take(EXCERPT).read_to_end(&mut bytes)
            });
            Ok(exact(bytes))
        }
        BodySink::Memory { limit } => {
            // The Content-Length of a compressed body does not tell its decoded size.
            let length = match encoding(headers) {
                None => body.content_length().unwrap_or(0),
                Some(_) => 0,
            };
            if length > limit {
                return Err(too_large(limit));
            }
            let mut bytes = Vec::with_capacity(length.min(RESERVE) as usize);
            decoded(link, headers, body, |reader| {
                let mut reader = reader.take(limit.saturating_add(1));
                // This reads one piece, and returns whether the piece was full, so that more may
                // follow.
                let mut read_step = || {
                    let size = reader.by_ref().take(LARGE_BODY).read_to_end(&mut bytes);
                    size.map(|size| size as u64 == LARGE_BODY)
                };
                if !read_step()? {
                    return Ok(());
                }
                run_blocking(|| {
                    loop {
                        make_room(LARGE_BODY);
                        if !read_step()? {
                            return Ok(());
                        }
                    }
                })
            })?;
            if bytes.len() as u64 > limit {
                return Err(too_large(limit));
            }
            Ok(exact(bytes))
        }
        BodySink::File { dir } => {
            run_blocking(|| decoded(link, headers, body, |reader| save(reader, dir)))
        }
    }
}

/// Reads and drops the body of a 401, so that the same connection can carry the request that
/// answers the challenge.
pub fn discard(response: RawResponse) {
    let mut reader = response.into_body().into_reader().take(RESERVE);
    // An error is ignored, since it only means that the connection cannot be used again.
    let _ = io::copy(&mut reader, &mut io::sink());
}

/// Frees the vector's spare capacity, which would otherwise stay allocated as long as the body
/// does.
fn exact(bytes: Vec<u8>) -> Body {
    Body::Bytes(Bytes::from(bytes.into_boxed_slice()))
}

#[expect(
    clippy::disallowed_methods,
    reason = "a coroutine calls it inside `run_blocking`"
)]
fn save(reader: &mut dyn Read, dir: &Path) -> io::Result<Body> {
    let disk = |error: io::Error| {
        let message = format!("cannot write in {}: {}", dir.display(), cause(&error));
        TransportError::sent(Cause::Disk(Kind::of_write(&error)), message)
    };
    let (mut file, path) = tempfile::Builder::new()
        .prefix(".enrich-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(dir)
        .map_err(disk)?
        .into_parts();
    let mut buffer = vec![0; COPY_BUFFER];
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(Body::File(path)),
            size => file.write_all(&buffer[..size]).map_err(disk)?,
        }
    }
}

fn too_large(limit: u64) -> TransportError {
    let limit = ByteSize(limit).display().iec();
    let message = format!("the response is larger than {limit} (--max-response)");
    TransportError::sent(Cause::TooLarge, message)
}
