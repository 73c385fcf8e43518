//! Escapes a value for its position in a template, so that no value can change the structure of the
//! URL, header, body or file name around it.

use std::net::Ipv6Addr;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

use super::value::Value;
use crate::capsule::json;

const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
static IS_UNRESERVED: [bool; 256] = {
    let mut table = [false; 256];
    let mut at = 0;
    while at < table.len() {
        table[at] =
            (at as u8).is_ascii_alphanumeric() || matches!(at as u8, b'-' | b'.' | b'_' | b'~');
        at += 1;
    }
    table
};
const SEGMENT: &AsciiSet = &COMPONENT.remove(b':').remove(b'@');
const SEGMENTS: &AsciiSet = &SEGMENT.remove(b'/');
const COMPONENT_WITH_SLASHES: &AsciiSet = &COMPONENT.remove(b'/');
const ILLEGAL_IN_URL: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// What surrounds a placeholder, which decides how its value is escaped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// The very start of a URL.
    Url,
    Host,
    Port,
    /// A path that follows the host directly, and so must open with a slash.
    AfterHost {
        raw: bool,
    },
    Path,
    Segments,
    Query,
    /// One of several placeholders in a query parameter's value. Its value may be empty, unless the
    /// values of all of them are.
    QueryPart {
        is_last: bool,
    },
    QueryWithSlashes,
    Raw,
    Form,
    Header,
    JsonString,
    JsonValue,
    Xml,
    Cdata,
    Text,
    FileName,
    FilePath,
}

impl Position {
    pub(super) fn raw(self) -> Option<Self> {
        match self {
            Self::Url => Some(self),
            Self::AfterHost { .. } => Some(Self::AfterHost { raw: true }),
            Self::Path | Self::Query => Some(Self::Raw),
            _ => None,
        }
    }

    pub(super) fn with_slashes(self) -> Option<Self> {
        match self {
            Self::AfterHost { .. } => Some(self),
            Self::Path => Some(Self::Segments),
            Self::Query => Some(Self::QueryWithSlashes),
            Self::FileName => Some(Self::FilePath),
            _ => None,
        }
    }

    fn is_in_url(self) -> bool {
        use Position::*;
        matches!(
            self,
            Url | Host | Port | AfterHost { .. } | Path | Segments | Query | QueryWithSlashes | Raw
        )
    }

    /// Whether the value counts as present. In a URL or a file name, an empty value counts as
    /// missing.
    pub(super) fn takes(self, value: &Value) -> bool {
        !(value.is_empty() && (self.is_in_url() || matches!(self, Self::FileName | Self::FilePath)))
    }

    /// Whether `${batch}` is a comma-separated list here, rather than a JSON array.
    pub(super) fn takes_list(self) -> bool {
        self.is_in_url() || self == Self::Form
    }

    pub(super) fn sample(self) -> &'static [u8] {
        match self {
            Self::Url => b"http://host.invalid",
            Self::Port => b"1",
            Self::AfterHost { .. } => b"/x",
            Self::JsonValue => json::NULL,
            _ => b"x",
        }
    }

    /// Appends the escaped value. An error is the end of a sentence, such as "is not a port", that
    /// the caller starts with the placeholder.
    pub fn write(self, value: &Value, out: &mut Vec<u8>) -> Result<(), &'static str> {
        if self == Self::JsonValue {
            out.extend_from_slice(&value.json()?);
            return Ok(());
        }
        let text = &*value.text()?;
        match self {
            Self::AfterHost { .. } if !text.is_empty() && !text.starts_with('/') => {
                return Err("follows the host, so it must start with /");
            }
            Self::Port if !text.bytes().all(|byte| byte.is_ascii_digit()) => {
                return Err("is not a port");
            }
            Self::Header if text.chars().any(char::is_control) => {
                return Err("holds a control character, which a header cannot");
            }
            Self::Xml | Self::Cdata if !text.chars().all(is_xml_character) => {
                return Err("holds a control character, which XML cannot");
            }
            // A browser drops the white space around a URL too.
            Self::Url => percent_encode(text.trim_ascii(), ILLEGAL_IN_URL, out),
            Self::Raw | Self::AfterHost { raw: true } => percent_encode(text, ILLEGAL_IN_URL, out),
            Self::Segments | Self::AfterHost { raw: false } => percent_encode(text, SEGMENTS, out),
            Self::Path => percent_encode(text, SEGMENT, out),
            Self::Query | Self::QueryPart { .. } | Self::Form => {
                percent_encode(text, COMPONENT, out)
            }
            Self::QueryWithSlashes => percent_encode(text, COMPONENT_WITH_SLASHES, out),
            Self::Host => host(text, out)?,
            Self::JsonString => json::escape_into(text.as_bytes(), out),
            Self::Xml => xml(text, out),
            Self::Cdata => {
                // CDATA has no escapes, so the section is closed, the value is written as escaped
                // text, and the section is opened again.
                out.extend_from_slice(b"]]>");
                xml(text, out);
                out.extend_from_slice(b"<![CDATA[");
            }
            Self::FileName => file_name(text, out)?,
            Self::FilePath => {
                for (index, name) in text.trim_matches('/').split('/').enumerate() {
                    if index > 0 {
                        out.push(b'/');
                    }
                    file_name(name, out)?;
                }
            }
            Self::Port | Self::Header | Self::Text | Self::JsonValue => {
                out.extend_from_slice(text.as_bytes())
            }
        }
        Ok(())
    }
}

/// The text of a JSON value, if the value is present and a URL can hold that text as it stands.
#[inline(always)]
pub(super) fn unreserved_text(json: &[u8]) -> Option<&[u8]> {
    let text = match json {
        json::NULL | b"\"\"" => return None,
        [b'"', content @ .., b'"'] => content,
        _ => json,
    };
    let is_unreserved = text.iter().all(|byte| IS_UNRESERVED[usize::from(*byte)]);
    is_unreserved.then_some(text)
}

pub(super) fn component(text: &str) -> String {
    utf8_percent_encode(text, COMPONENT).to_string()
}

fn percent_encode(text: &str, encoded: &'static AsciiSet, out: &mut Vec<u8>) {
    utf8_percent_encode(text, encoded).for_each(|piece| out.extend_from_slice(piece.as_bytes()));
}

fn host(text: &str, out: &mut Vec<u8>) -> Result<(), &'static str> {
    let bare = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .unwrap_or(text);
    if let Ok(address) = bare.parse::<Ipv6Addr>() {
        out.extend_from_slice(format!("[{address}]").as_bytes());
    } else if text
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"-._".contains(&byte))
    {
        // Bytes outside ASCII may pass, because the URL parser later turns an international name
        // into punycode, or refuses it.
        out.extend_from_slice(text.as_bytes());
    } else {
        return Err("is not a host name or address");
    }
    Ok(())
}

fn is_xml_character(character: char) -> bool {
    matches!(character, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

fn xml(text: &str, out: &mut Vec<u8>) {
    for byte in text.bytes() {
        match byte {
            b'&' => out.extend_from_slice(b"&amp;"),
            b'<' => out.extend_from_slice(b"&lt;"),
            b'>' => out.extend_from_slice(b"&gt;"),
            b'"' => out.extend_from_slice(b"&quot;"),
            b'\'' => out.extend_from_slice(b"&apos;"),
            // In an attribute, an XML parser would turn a raw tab or line break into a space.
            b'\t' | b'\n' | b'\r' => out.extend_from_slice(format!("&#{byte};").as_bytes()),
            _ => out.push(byte),
        }
    }
}

/// Writes a value as one part of a file's path. Slashes, control characters and a name of only dots
/// are percent-encoded rather than dropped, so that a value cannot leave its folder and different
/// values get different names.
fn file_name(text: &str, out: &mut Vec<u8>) -> Result<(), &'static str> {
    if text.is_empty() {
        return Err("leaves a part of the file's path empty");
    }
    let only_dots = text.bytes().all(|byte| byte == b'.');
    for character in text.chars() {
        let mut buffer = [0; 4];
        let encoded = character.encode_utf8(&mut buffer);
        if only_dots || character.is_control() || matches!(character, '/' | '\\') {
            percent_encode(encoded, NON_ALPHANUMERIC, out);
        } else {
            out.extend_from_slice(encoded.as_bytes());
        }
    }
    Ok(())
}

#[test]
fn unreserved_text_is_what_escaping_would_write() {
    let mut values =
        Vec::from(["0", "-1.5", "1e+9", "true", "[]", "{}", r#""null""#].map(Vec::from));
    values.extend((0..=u8::MAX).map(|byte| json::quote([b'a', byte])));
    for json in &values {
        let Some(text) = unreserved_text(json) else {
            continue;
        };
        for position in [Position::Path, Position::Query] {
            let mut escaped = Vec::new();
            position
                .write(&Value::Json(json.into()), &mut escaped)
                .unwrap();
            assert_eq!(text, escaped);
        }
    }
    assert_eq!(unreserved_text(br#""10.0.0.1""#), Some(&b"10.0.0.1"[..]));
    assert_eq!(unreserved_text(json::NULL), None);
    assert_eq!(unreserved_text(br#""""#), None);
}
