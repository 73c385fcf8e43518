//! Walking valid JSON text without building a tree. A value is its text, with no space around it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;

use serde::Deserializer;
use serde::de::Visitor;

/// The length of the string that `text` starts with, quotes included.
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(offset) = text
        .get(at..)
        .and_then(|rest| memchr::memchr2(b'"', b'\\', rest))
    {
        at += offset + 1;
        if text[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    text.len()
}

/// The length of the value that `text` starts with.
fn value_length(text: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0usize);
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' if depth == 0 => return string_length(text),
            b'"' => at += string_length(&text[at..]) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return at + 1,
            b'}' | b']' if depth > 1 => depth -= 1,
            b'}' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' if depth == 0 => return at,
            _ => {}
        }
        at += 1;
    }
    at
}

/// What a container that starts with `open` holds: elements, or names and values by turns.
fn parts(value: &[u8], open: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = value.strip_prefix(&[open]).unwrap_or_default();
    std::iter::from_fn(move || {
        let start = rest
            .iter()
            .position(|byte| !matches!(byte, b',' | b':') && !byte.is_ascii_whitespace())?;
        let part;
        (part, rest) = rest[start..].split_at(value_length(&rest[start..]));
        (!part.is_empty()).then_some(part)
    })
}

/// An array's elements; nothing for any other value.
pub fn elements(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    parts(value, b'[')
}

fn members_as_written(value: &[u8]) -> impl Iterator<Item = (Cow<'_, [u8]>, &[u8])> {
    let mut parts = parts(value, b'{');
    std::iter::from_fn(move || Some((string(parts.next()?)?, parts.next()?)))
}

/// The value of an object's last member of that name.
pub fn member<'a>(value: &'a [u8], name: &str) -> Option<&'a [u8]> {
    members_as_written(value)
        .filter_map(|(written, value)| (*written == *name.as_bytes()).then_some(value))
        .last()
}

/// An object's members. Of duplicates, the last value stands in the first one's place, as in jq.
pub fn members(value: &[u8]) -> Vec<(Cow<'_, [u8]>, &[u8])> {
    let mut members = Vec::new();
    let mut places = HashMap::new();
    for (name, value) in members_as_written(value) {
        match places.entry(name.clone()) {
            Entry::Occupied(place) => members[*place.get()] = (name, value),
            Entry::Vacant(place) => {
                place.insert(members.len());
                members.push((name, value));
            }
        }
    }
    members
}

/// An array's elements or an object's values.
pub fn children(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    elements(value).chain(members(value).into_iter().map(|(_, value)| value))
}

/// A string's unescaped content, which need not be UTF-8; `None` for any other value.
pub fn string(value: &[u8]) -> Option<Cow<'_, [u8]>> {
    let content = value.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    if !content.contains(&b'\\') {
        return Some(Cow::Borrowed(content));
    }
    // Read as bytes, serde_json lets lone surrogates through.
    let mut reader = serde_json::Deserializer::from_slice(value);
    reader.deserialize_bytes(Unescaped).ok().map(Cow::Owned)
}

struct Unescaped;

impl Visitor<'_> for Unescaped {
    type Value = Vec<u8>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.to_vec())
    }
}
