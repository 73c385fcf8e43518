//! Undoing a body's Content-Encoding, and telling a corrupt body from a cut-off one.

use std::io::{self, BufRead, BufReader, Read};

use brotli_decompressor::Decompressor;
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

use super::error::{Cause, TransportError};
use super::link::Link;

/// Hands the decoded body to `consume`. If `consume` or the connection fails with a wrapped
/// [`TransportError`], that error is returned. Any other error is blamed on the decoder.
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
        // Some servers wrongly put the charset in this header, so a charset's name is ignored.
        .filter(|name| encoding_rs::Encoding::for_label(name.as_bytes()).is_none())
        .collect();
    (!names.is_empty()).then(|| names.join(", "))
}

fn decode<T>(
    encoding: &str,
    mut encoded: impl BufRead + Send,
    consume: impl FnOnce(&mut (dyn Read + Send)) -> io::Result<T>,
) -> io::Result<T> {
    // Servers also give a Content-Encoding to an empty body, which a decoder would call cut off.
    if encoded.fill_buf()?.is_empty() {
        return consume(&mut io::empty());
    }
    match encoding {
        "gzip" | "x-gzip" => consume(&mut MultiGzDecoder::new(encoded)),
        "br" => consume(&mut Brotli(Decompressor::new(encoded, 4096))),
        // By the standard, deflate data starts with a zlib header, whose first byte has 8 in its
        // low four bits. Some servers leave that header out.
        "deflate" if encoded.fill_buf()?[0] & 0x0f == 8 => consume(&mut ZlibDecoder::new(encoded)),
        "deflate" => consume(&mut DeflateDecoder::new(encoded)),
        "zstd" => consume(&mut zstd::Decoder::with_buffer(encoded)?),
        _ => Err(io::Error::other(
            "only gzip, deflate, br and zstd are known",
        )),
    }
}

/// The body before decoding. Its errors wrap a [`TransportError`], which passes through the
/// decoders, so that a lost connection is not reported as corrupt data.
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

/// A Brotli decoder that reads on after the compressed stream has ended. ureq keeps a connection
/// for reuse only if the body was read to its end.
struct Brotli<R: Read>(Decompressor<R>);

impl<R: Read> Read for Brotli<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.0.read(buffer)?;
        // At the end of the stream, two more reads look for trailing data. The decoder reports data
        // in its own buffer only on a further read, and the inner reader has the rest.
        if size == 0
            && !buffer.is_empty()
            && self.0.read(buffer)? + self.0.get_mut().read(buffer)? > 0
        {
            return Err(io::Error::other("data follows its end"));
        }
        Ok(size)
    }
}
