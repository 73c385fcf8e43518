//! A value on its way into a template.

use std::borrow::Cow;

use anyhow::Result;

use crate::capsule::{Capsule, json};

#[derive(Clone, Debug)]
pub enum Value<'a> {
    Json(Cow<'a, [u8]>),
    Text(Cow<'a, str>),
    /// A line of input, or the default of an `or:` filter. Where JSON is wanted, these bytes are
    /// used as JSON if they are valid, and otherwise as a string.
    Untyped(&'a [u8]),
}

const NOT_TEXT: &str = "is not valid UTF-8";

impl<'a> Value<'a> {
    #[inline]
    pub(super) fn of_line(line: &'a [u8], capsule: &Capsule) -> Self {
        if capsule.is_string(line) {
            Self::Json(line.trim_ascii().into())
        } else {
            Self::Untyped(line)
        }
    }

    pub fn text(&self) -> Result<Cow<'_, str>, &'static str> {
        match self {
            Self::Json(json) => json::text_of(json).ok_or(NOT_TEXT),
            Self::Text(text) => Ok(Cow::Borrowed(text)),
            Self::Untyped(bytes) => str::from_utf8(bytes)
                .map(Cow::Borrowed)
                .map_err(|_| NOT_TEXT),
        }
    }

    pub fn json(&self) -> Result<Cow<'_, [u8]>, &'static str> {
        let json = match self {
            Self::Json(json) => json,
            Self::Untyped(bytes) if json::validate(bytes).is_ok() => bytes.trim_ascii(),
            _ => return Ok(json::quote(self.text()?.as_bytes()).into()),
        };
        str::from_utf8(json)
            .map(|_| json.into())
            .map_err(|_| NOT_TEXT)
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Json(json) => **json == *b"\"\"",
            Self::Text(text) => text.is_empty(),
            Self::Untyped(bytes) => bytes.is_empty(),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Json(json) if **json == *json::NULL)
    }
}
