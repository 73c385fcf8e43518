//! Encodes a stored answer as bytes: the time at which it was stored, and then its pages. Each text
//! follows its length, and numbers are big-endian.

use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::response::Response;

/// A key in the cache file. It must be a hash, because the index uses only its first eight bytes.
pub type FileKey = [u8; 16];

#[derive(Clone, Debug, PartialEq)]
pub struct StoredAnswer {
    /// When the answer was stored. The file keeps this time to the millisecond.
    pub stored_at: SystemTime,
    /// The responses that make up the answer. There are none if a batch had no result for the
    /// request.
    pub pages: Vec<Response>,
}

pub fn encode(entry: &StoredAnswer) -> Vec<u8> {
    let size: usize = entry.pages.iter().map(|page| page.body.len() + 512).sum();
    let mut row = Vec::with_capacity(size);
    let age = entry.stored_at.duration_since(SystemTime::UNIX_EPOCH);
    row.put_u64(age.unwrap_or_default().as_millis() as u64);
    for page in &entry.pages {
        row.put_u16(page.status);
        put_text(&mut row, page.url.as_bytes());
        put_length(&mut row, page.headers.len());
        for (name, value) in &page.headers {
            put_text(&mut row, name.as_ref());
            put_text(&mut row, value.as_bytes());
        }
        put_text(&mut row, &page.body);
    }
    row
}

/// Returns `None` for a damaged row. The answer then counts as not stored, and is asked for again.
pub fn decode(mut row: Bytes) -> Option<StoredAnswer> {
    let age = Duration::from_millis(row.try_get_u64().ok()?);
    let mut pages = Vec::with_capacity(1);
    while !row.is_empty() {
        let status = row.try_get_u16().ok()?;
        let url = str::from_utf8(&text(&mut row)?).ok()?.to_owned();
        let count = length(&mut row)?;
        let mut headers = HeaderMap::try_with_capacity(count).ok()?;
        for _ in 0..count {
            let size = length(&mut row)?;
            let name = HeaderName::from_bytes(row.get(..size)?).ok()?;
            row.advance(size);
            let value = HeaderValue::from_maybe_shared(text(&mut row)?).ok()?;
            headers.try_append(name, value).ok()?;
        }
        let body = text(&mut row)?;
        pages.push(Response {
            status,
            url,
            headers,
            body,
        });
    }
    let stored_at = SystemTime::UNIX_EPOCH.checked_add(age)?;
    Some(StoredAnswer { stored_at, pages })
}

/// Writes a length below 255 as one byte, and any other length as the byte 255 and then eight
/// bytes.
fn put_length(row: &mut Vec<u8>, length: usize) {
    row.put_u8(length.min(255) as u8);
    if length >= 255 {
        row.put_u64(length as u64);
    }
}

fn length(row: &mut Bytes) -> Option<usize> {
    match row.try_get_u8().ok()? {
        255 => row.try_get_u64().ok()?.try_into().ok(),
        short => Some(short.into()),
    }
}

fn put_text(row: &mut Vec<u8>, text: &[u8]) {
    put_length(row, text.len());
    row.put_slice(text);
}

fn text(row: &mut Bytes) -> Option<Bytes> {
    let length = length(row)?;
    (length <= row.len()).then(|| row.split_to(length))
}
