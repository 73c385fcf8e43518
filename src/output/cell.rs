//! Writes a JSON value as the cell of a table.

use std::borrow::Cow;

use crate::capsule::json;
use crate::input::Dialect;

/// The bytes that keep a value from being copied into its cell as it is.
static IS_SPECIAL: [bool; 256] = {
    let mut table = [false; 256];
    let mut at = 0;
    while at < table.len() {
        table[at] = matches!(at as u8, ..b' ' | b'"' | b'\\' | 0x80..);
        at += 1;
    }
    table
};

/// Writes a value, of which `null` is a missing one. Unless `is_raw`, text that would start a
/// formula gets a leading `'`.
#[inline]
pub fn write_value(value: Option<&[u8]>, dialect: Dialect, is_raw: bool, out: &mut Vec<u8>) {
    let Some(value) = value.filter(|value| *value != json::NULL) else {
        return dialect.write_cell(None, out);
    };
    // Most values are numbers or words, which need no decoding, guard or quotes.
    let inside = match value {
        [b'"', inside @ .., b'"'] if inside.first().is_none_or(u8::is_ascii_alphanumeric) => inside,
        _ => value,
    };
    let is_special = |byte: u8| IS_SPECIAL[usize::from(byte)] || byte == dialect.separator;
    if !inside.iter().copied().any(is_special) {
        return out.extend_from_slice(inside);
    }
    let mut text = cell_text(value);
    // An answer may hold half of a surrogate pair, and the table must stay UTF-8.
    if simdutf8::basic::from_utf8(&text).is_err() {
        text = Vec::from(&*String::from_utf8_lossy(&text)).into();
    }
    if value.starts_with(b"\"") && !is_raw && starts_formula(&text) {
        text = [b"'", &*text].concat().into();
    }
    dialect.write_cell(Some(&text), out);
}

/// A string's content, or any other value as JSON.
#[inline]
pub fn cell_text(value: &[u8]) -> Cow<'_, [u8]> {
    json::bytes_of(value).unwrap_or(Cow::Borrowed(value))
}

/// Whether a spreadsheet would run the text as a formula. A sign with only a number or a phone number
/// behind it does no harm, and so does not count.
pub fn starts_formula(text: &[u8]) -> bool {
    match text.trim_ascii_start() {
        _ if matches!(text, [b'\t' | b'\r', ..]) => true,
        [b'+' | b'-', rest @ ..] => !is_numeric(rest),
        // The second pattern is the full-width `=`, `@`, `+` and `-`, which start a formula in East Asian Excel.
        [b'=' | b'@', ..] | [0xEF, 0xBC, 0x9D | 0xA0 | 0x8B | 0x8D, ..] => true,
        _ => false,
    }
}

/// Whether the text is only digits and what stands between them, with perhaps an exponent.
fn is_numeric(text: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_digit() || b" ().,-".contains(byte);
    let (mantissa, rest) = text.split_at(text.iter().take_while(|byte| is_plain(byte)).count());
    match rest {
        [] => true,
        // With no digit right before it, `E5` would name a cell.
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => {
            mantissa.last().is_some_and(u8::is_ascii_digit)
                && !exponent.is_empty()
                && exponent.iter().all(u8::is_ascii_digit)
        }
        _ => false,
    }
}
