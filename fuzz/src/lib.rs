//! What the targets share: plain, slow models to compare the real parsers with.

pub mod reading;

use enrich::fuzzing::{Capsule, Location};
use serde_json::value::RawValue;

pub const MAX_DEPTH: usize = 128;

pub fn capsule(record: impl AsRef<[u8]>) -> Capsule {
    let location = Location::new("stdin".into(), 1, 0);
    Capsule::new(location, record.as_ref().to_vec().into())
}

/// By `serde_json`, with no limit on depth or numbers, and any encoding inside strings.
pub fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_str::<&RawValue>(&String::from_utf8_lossy(bytes)).is_ok()
}

/// Each byte of valid JSON, and whether it belongs to a string.
fn marked(json: &[u8]) -> impl Iterator<Item = (u8, bool)> {
    let (mut quoted, mut escaped) = (false, false);
    json.iter().map(move |&byte| {
        quoted ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        (byte, quoted)
    })
}

pub fn compact(json: &[u8]) -> Vec<u8> {
    let kept = marked(json).filter(|(byte, quoted)| *quoted || !byte.is_ascii_whitespace());
    kept.map(|(byte, _)| byte).collect()
}

pub fn depth(json: &[u8]) -> usize {
    let (mut open, mut deepest) = (0, 0);
    for byte in marked(json) {
        match byte {
            (b'[' | b'{', false) => open += 1,
            (b']' | b'}', false) => open -= 1,
            _ => {}
        }
        deepest = deepest.max(open);
    }
    deepest
}

/// RFC 9110's token, made of what `text` offers.
pub fn token(text: &str) -> String {
    let allowed = |next: &char| next.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(*next);
    let token: String = text.chars().filter(allowed).collect();
    if token.is_empty() { "x".into() } else { token }
}

/// What of `text` may stand in a header.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "")
}

/// A parameter's value: quoted if it must be, or if `quote` asks for it.
pub fn parameter_value(text: &str, quote: bool) -> String {
    if quote || token(text) != text {
        format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
    } else {
        text.to_owned()
    }
}
