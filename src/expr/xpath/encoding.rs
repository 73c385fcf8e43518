//! Finds a body's character encoding, trying the sources in the order that RFC 7303 gives.

use std::borrow::Cow;
use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use regex::bytes::Regex;

static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)^<\?xml\s[^>]*?encoding\s*=\s*["']([\w.:-]+)"#)
        .expect("the pattern is a valid constant")
});

/// The body as text, by its byte order mark, the charset or its XML declaration, else as UTF-8.
/// Bytes that fit none of them become U+FFFD.
pub fn decode<'a>(body: &'a [u8], charset: Option<&str>) -> Cow<'a, str> {
    decode_exactly(body, charset).unwrap_or_else(|_| candidates(body, charset)[0].decode(body).0)
}

/// As [`decode`], but bytes that do not fit are an error.
pub fn decode_exactly<'a>(body: &'a [u8], charset: Option<&str>) -> Result<Cow<'a, str>, String> {
    let candidates = candidates(body, charset);
    // Servers often label every file as UTF-8. So if the body is not valid in the charset, the
    // encoding in its XML declaration is tried.
    let decoded = candidates.iter().find_map(|encoding| {
        let (text, _, malformed) = encoding.decode(body);
        (!malformed).then_some(text)
    });
    decoded.ok_or_else(|| format!("invalid XML: the body is not {} text", candidates[0].name()))
}

fn candidates(body: &[u8], charset: Option<&str>) -> [&'static Encoding; 2] {
    let declared = declared(body);
    let labelled = charset.and_then(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    [labelled.or(declared), declared.or(labelled)].map(|encoding| encoding.unwrap_or(UTF_8))
}

fn declared(body: &[u8]) -> Option<&'static Encoding> {
    match body {
        [b'<', 0, b'?', 0, ..] => Some(UTF_16LE),
        [0, b'<', 0, b'?', ..] => Some(UTF_16BE),
        // A declaration that can be read as ASCII is not in UTF-16, whatever it says.
        _ => Encoding::for_label_no_replacement(&DECLARATION.captures(body)?[1])
            .map(Encoding::output_encoding),
    }
}
