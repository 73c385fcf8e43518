//! Walking valid JSON text without building a tree. A value is its text, with no space around it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;

use serde::Deserializer;
use serde::de::Visitor;

use crate::capsule::{Outline, json};

/// An array's elements; nothing for any other value.
pub fn elements(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    json::elements(value).into_iter().flatten()
}

fn members_as_written(value: &[u8]) -> impl Iterator<Item = (Cow<'_, [u8]>, &[u8])> {
    let outline = value.starts_with(b"{").then(|| Outline::of_valid(value));
    let members = outline.into_iter().flat_map(|outline| outline.members);
    members.filter_map(|member| Some((string(&value[member.name()])?, &value[member.value()])))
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
