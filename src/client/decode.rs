//! Undoing a body's Content-Encoding, and telling a corrupt body from a cut-off one.

use std::io::{self, BufRead, BufReader, Read};

use brotli_decompressor::Decompressor;
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

use super::error::{Cause, TransportError};
use super::link::Link;

/// Hands the decoded body to `consume`, which may return a [`TransportError`] as its error.
pub fn decoded<T>(
    link: &Link,
    headers: &HeaderMap,
    body: ureq::Body,
    consume: impl FnOnce(&mut (dyn Read + Send)) -> io::Result<T>,
) -> Result<T, TransportError> {
    let mut encoded = Encoded {
        reader: body.into_reader(),
        link,
    };
    let encoding = encoding(headers);
    let result = match &encoding {
        None => consume(&mut encoded),
        Some(encoding) => decode(encoding, BufReader::new(encoded), consume),
    };
    result.map_err(|error| {
        error.downcast().unwrap_or_else(|error| {
            let encoding = encoding.unwrap_or_default();
            TransportError::sent(
                Cause::Unreadable,
                format!("cannot decode the response's Content-Encoding {encoding:?}: {error}"),
            )
        })
    })
}

/// The Content-Encoding, unless it leaves the body as it is.
pub fn encoding(headers: &HeaderMap) -> Option<String> {
    let names: Vec<String> = headers
        .get_all(CONTENT_ENCODING)
        .iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(|name| String::from_utf8_lossy(name).trim().to_lowercase())
        .filter(|name| {
            !matches!(
                name.as_str(),
                "" | "identity" | "none" | "binary" | "7bit" | "8bit"
            )
        })
        // Some servers take this header for the charset.
        .filter(|name| encoding_rs::Encoding::for_label(name.as_bytes()).is_none())
        .collect();
    (!names.is_empty()).then(|| names.join(", "))
}

fn decode<T>(
    encoding: &str,
    mut encoded: impl BufRead + Send,
    consume: impl FnOnce(&mut (dyn Read + Send)) -> io::Result<T>,
) -> io::Result<T> {
    // Servers label empty bodies too.
    if encoded.fill_buf()?.is_empty() {
        return consume(&mut io::empty());
    }
    match encoding {
        "gzip" | "x-gzip" => consume(&mut MultiGzDecoder::new(encoded)),
        "br" => consume(&mut Brotli(Decompressor::new(encoded, 4096))),
        // The standard puts a zlib header first, which says "deflate" in its low bits. Some leave it out.
        "deflate" if encoded.fill_buf()?[0] & 0x0f == 8 => consume(&mut ZlibDecoder::new(encoded)),
        "deflate" => consume(&mut DeflateDecoder::new(encoded)),
        "zstd" => consume(&mut zstd::Decoder::with_buffer(encoded)?),
        _ => Err(io::Error::other(
            "only gzip, deflate, br and zstd are known",
        )),
    }
}

/// The body as it comes. Its errors are transport errors, which the decoders pass on.
struct Encoded<'a> {
    reader: ureq::BodyReader<'static>,
    link: &'a Link,
}

impl Read for Encoded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader
            .read(buffer)
            .map_err(|error| self.link.error(error.into()).into())
    }
}

/// Reads on past the end of the stream, since only a body that was read to its end frees its
/// connection.
struct Brotli<R: Read>(Decompressor<R>);

impl<R: Read> Read for Brotli<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.0.read(buffer)?;
        // The decoder objects to what it has buffered past the end only when it is asked again.
        if size == 0
            && !buffer.is_empty()
            && self.0.read(buffer)? + self.0.get_mut().read(buffer)? > 0
        {
            return Err(io::Error::other("data follows its end"));
        }
        Ok(size)
    }
}
