//! Turns text into JSON and back. JSON given to these functions is already validated.

use std::borrow::Cow;

use anyhow::Result;

use super::scan::{Member, Outline, Shape, next_special};
use crate::failure::{Failure, Kind};

/// An object with no more members than this gets no index by name, since going through them is
/// about as quick as hashing a name.
const FEW_MEMBERS: usize = 32;

/// A string's content, or any other value as it is written. `None` if that is not valid Unicode.
pub fn text_of(json: &[u8]) -> Option<Cow<'_, str>> {
    match json {
        [b'"', inner @ .., b'"'] if next_special(json, 1) > inner.len() => {
            str::from_utf8(inner).ok().map(Cow::Borrowed)
        }
        [b'"', ..] => serde_json::from_slice(json).ok().map(Cow::Owned),
        _ => str::from_utf8(json).ok().map(Cow::Borrowed),
    }
}

/// A string's content, even if it is not UTF-8. `None` for any other value.
pub fn bytes_of(json: &[u8]) -> Option<Cow<'_, [u8]>> {
    use serde::Deserializer;
    struct AsBytes;
    impl serde::de::Visitor<'_> for AsBytes {
        type Value = Vec<u8>;
        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a string")
        }
        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
            Ok(bytes.to_vec())
        }
    }
    let content = json.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    if !content.contains(&b'\\') {
        return Some(Cow::Borrowed(content));
    }
    let mut reader = serde_json::Deserializer::from_slice(json);
    reader.deserialize_bytes(AsBytes).ok().map(Cow::Owned)
}

/// As `text_of`, with the failure that a record gets for a value that is not valid Unicode.
pub fn text_in_record(json: &[u8]) -> Result<Cow<'_, str>, Failure> {
    text_of(json).ok_or_else(|| Failure::new(Kind::Input, "a value is not valid UTF-8"))
}

/// Writes `text` as it must stand between quotes. Bytes that are not UTF-8 pass through.
pub fn escape_into(text: &[u8], out: &mut Vec<u8>) {
    let mut from = 0;
    loop {
        let at = next_special(text, from);
        out.extend_from_slice(&text[from..at]);
        match text.get(at) {
            None => return,
            Some(b'\n') => out.extend_from_slice(b"\\n"),
            Some(b'\r') => out.extend_from_slice(b"\\r"),
            Some(b'\t') => out.extend_from_slice(b"\\t"),
            Some(&special @ (b'"' | b'\\')) => out.extend_from_slice(&[b'\\', special]),
            Some(control) => out.extend_from_slice(format!("\\u{control:04x}").as_bytes()),
        }
        from = at + 1;
    }
}

pub fn quote(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.as_ref().len() + 2);
    out.push(b'"');
    escape_into(text.as_ref(), &mut out);
    out.push(b'"');
    out
}

/// The JSON without the white space between its tokens.
pub fn compact(json: &[u8]) -> Cow<'_, [u8]> {
    let mut out = Vec::new();
    let mut kept_from = 0;
    let mut at = 0;
    while let Some(&byte) = json.get(at) {
        if byte == b'"' {
            at = next_special(json, at + 1);
            while json.get(at) == Some(&b'\\') {
                at = next_special(json, at + 2);
            }
        } else if byte.is_ascii_whitespace() {
            out.extend_from_slice(&json[kept_from..at]);
            kept_from = at + 1;
        }
        at += 1;
    }
    if kept_from == 0 {
        return Cow::Borrowed(json);
    }
    out.extend_from_slice(&json[kept_from..]);
    out.shrink_to_fit();
    Cow::Owned(out)
}

pub fn array(elements: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut out = Vec::new();
    write_array(elements, &mut out);
    out
}

pub fn write_array(elements: impl IntoIterator<Item = impl AsRef<[u8]>>, out: &mut Vec<u8>) {
    out.push(b'[');
    for (index, element) in elements.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        out.extend_from_slice(element.as_ref());
    }
    out.push(b']');
}

/// Whether the JSON string `quoted` spells `name`. The string is decoded only if it has an escape.
pub fn is_named(quoted: &[u8], name: &[u8]) -> bool {
    let written = &quoted[1..quoted.len() - 1];
    let same = std::iter::zip(written, name)
        .take_while(|(one, other)| one == other && **one != b'\\')
        .count();
    match written.get(same) {
        None => same == name.len(),
        Some(b'\\') => text_of(quoted).is_some_and(|text| text.as_bytes() == name),
        Some(_) => false,
    }
}

impl Outline {
    /// The index in `members` of the object's last member of this name. `text` is the text that was
    /// scanned.
    #[inline(always)]
    pub fn position_of(&self, text: &[u8], name: &[u8]) -> Option<usize> {
        if self.shape != Shape::Object {
            return None;
        }
        let members = &self.members[..];
        if members.len() > FEW_MEMBERS {
            let name_of = |member: &Member| bytes_of(&text[member.name()]).unwrap_or_default();
            if let Some(positions) = self.index.get(members.iter().map(name_of)) {
                return positions.get(name).copied();
            }
        }
        // A member is skipped if its first byte differs from the name's. A backslash could be an
        // escape for any byte, so such a member is compared in full.
        let first = name.first().copied().unwrap_or(b'"');
        let mut unseen = members;
        while let [earlier @ .., member] = unseen {
            if (member.initial == first || member.initial == b'\\')
                && is_named(&text[member.name()], name)
            {
                return Some(earlier.len());
            }
            unseen = earlier;
        }
        None
    }
}

pub fn is_truthy(json: &[u8]) -> bool {
    !matches!(json, b"false" | b"null")
}

/// Whether the text is a JSON number, or would be one without its leading zeros, as `007` is.
pub fn spells_number(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let zeros = digits
        .windows(2)
        .take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_digit());
    let number = &digits[zeros.count()..];
    number.first().is_some_and(u8::is_ascii_digit)
        && number.last().is_some_and(u8::is_ascii_digit)
        && super::scan::validate(number).is_ok()
}
