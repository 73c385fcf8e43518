//! Reading a response's body into its sink.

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

const EXCERPT: u64 = 64 << 10;
/// A Content-Length is believed this far before any of the body has come.
const RESERVE: u64 = 1 << 20;
/// From this size on, a body is large. It is read on a plain thread, in steps of this size, and there
/// must be room in memory for each step.
pub const LARGE_BODY: u64 = 256 << 10;
const COPY_BUFFER: usize = 256 << 10;

/// Reads the response's body into the sink that the hop chooses for it.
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
            // Whatever came before the trouble is still an excerpt.
            let _ = decoded(link, headers, body, |reader| {
                reader.take(EXCERPT).read_to_end(&mut bytes)
            });
            Ok(exact(bytes))
        }
        BodySink::Memory { limit } => {
            let length = body
                .content_length()
                .filter(|_| encoding(headers).is_none())
                .unwrap_or(0);
            if length > limit {
                return Err(too_large(limit));
            }
            let mut bytes = Vec::with_capacity(length.min(RESERVE) as usize);
            decoded(link, headers, body, |reader| {
                let mut reader = reader.take(limit.saturating_add(1));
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

/// Reads past a challenge's body, so that its connection can carry the answer.
pub fn discard(response: RawResponse) {
    let mut reader = response.into_body().into_reader().take(RESERVE);
    // Trouble costs only the connection.
    let _ = io::copy(&mut reader, &mut io::sink());
}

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
