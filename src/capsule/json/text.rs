//! Turns text into JSON and back. JSON given to these functions is already validated.

use std::borrow::Cow;

use super::scan::{Outline, Shape, next_special};

/// A string's content, or any other value as written. `None` unless it is valid Unicode.
pub fn text_of(json: &[u8]) -> Option<Cow<'_, str>> {
    match json {
        [b'"', inner @ .., b'"'] if next_special(json, 1) > inner.len() => {
            str::from_utf8(inner).ok().map(Cow::Borrowed)
        }
        [b'"', ..] => serde_json::from_slice(json).ok().map(Cow::Owned),
        _ => str::from_utf8(json).ok().map(Cow::Borrowed),
    }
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

/// The same tokens with no white space between them.
pub fn compact(json: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(json.len());
    let (mut kept_from, mut at) = (0, 0);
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
    out.extend_from_slice(&json[kept_from..]);
    out.shrink_to_fit();
    out
}

pub fn array(elements: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut out = vec![b'['];
    for element in elements {
        if out.len() > 1 {
            out.push(b',');
        }
        out.extend_from_slice(element.as_ref());
    }
    out.push(b']');
    out
}

/// The elements, if this is an array.
pub fn items(json: &[u8]) -> Option<Vec<&[u8]>> {
    let outline = Outline::of(json)
        .ok()
        .filter(|outline| outline.shape == Shape::Array)?;
    Some(
        outline
            .members
            .iter()
            .map(|element| &json[element.value()])
            .collect(),
    )
}
