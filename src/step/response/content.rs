//! Reads a body as JSON, text or bytes.

use std::borrow::Cow;
use std::cell::OnceCell;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};

use super::answer::Response;
use super::facts::{media_type, parameter};
use crate::capsule::{Outline, json};
use crate::expr::{Path, xpath};
use crate::failure::{Failure, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Auto,
    Json,
    Text,
    Bytes,
}

/// A page whose body is decoded when it is first needed.
pub struct Content<'a> {
    pub page: &'a Response,
    format: Format,
    decoded: OnceCell<Result<Decoded, Failure>>,
    json: OnceCell<Bytes>,
    outline: OnceCell<Option<Outline>>,
}

enum Decoded {
    Empty,
    Json(Bytes),
    Text(Bytes),
    Binary,
}

impl<'a> Content<'a> {
    pub fn new(page: &'a Response, format: Format) -> Self {
        Self {
            page,
            format,
            decoded: OnceCell::new(),
            json: OnceCell::new(),
            outline: OnceCell::new(),
        }
    }

    /// The body as a value in a record.
    pub fn json(&self) -> Result<&Bytes, Failure> {
        let decoded = self.decoded()?;
        Ok(self.json.get_or_init(|| match decoded {
            Decoded::Empty => Bytes::from_static(json::NULL),
            Decoded::Json(json) => json.clone(),
            Decoded::Text(text) => json::quote(text).into(),
            Decoded::Binary => json::quote(STANDARD.encode(&self.page.body)).into(),
        }))
    }

    /// The body in place of a record, and whether it is binary.
    pub fn replacement(&self, raw: bool) -> Result<(Bytes, bool), Failure> {
        Ok(match self.decoded()? {
            Decoded::Empty => (Bytes::new(), false),
            Decoded::Json(json) if raw => {
                let invalid = || Failure::new(Kind::Response, "the string is not valid Unicode");
                (
                    json::text_of(json).ok_or_else(invalid)?.into_owned().into(),
                    false,
                )
            }
            Decoded::Json(text) | Decoded::Text(text) => (text.clone(), false),
            Decoded::Binary => (self.page.body.clone(), true),
        })
    }

    pub fn at(&self, path: &Path) -> Result<Option<Cow<'_, [u8]>>, Failure> {
        let json = self.json()?;
        let outline = self.outline.get_or_init(|| Outline::of(json).ok());
        Ok(outline
            .as_ref()
            .and_then(|outline| path.read(json, outline)))
    }

    pub fn charset(&self) -> Option<String> {
        parameter(
            self.page
                .headers
                .get(http::header::CONTENT_TYPE)?
                .to_str()
                .ok()?,
            "charset",
        )
    }

    fn decoded(&self) -> Result<&Decoded, Failure> {
        self.decoded
            .get_or_init(|| self.decode())
            .as_ref()
            .map_err(Failure::clone)
    }

    fn decode(&self) -> Result<Decoded, Failure> {
        let media = media_type(&self.page.headers);
        let media = media.as_deref();
        let is_json =
            media.is_some_and(|media| media == "application/json" || media.ends_with("+json"));
        let is_xml = media.is_some_and(|media| media.ends_with("/xml") || media.ends_with("+xml"));
        let is_text = is_xml
            || media.is_some_and(|media| media.starts_with("text/") || media.ends_with("script"));
        match self.format {
            _ if self.page.body.is_empty() => Ok(Decoded::Empty),
            Format::Bytes => Ok(Decoded::Binary),
            Format::Text => self.text(is_xml).map(Decoded::Text),
            Format::Json => compacted(self.text(false)?),
            Format::Auto if is_json => compacted(self.text(false)?),
            Format::Auto => {
                let text = self.text(is_xml);
                let structured = text
                    .iter()
                    .find(|text| matches!(text.trim_ascii_start(), [b'{' | b'[', ..]));
                match (
                    structured.and_then(|text| compacted(text.clone()).ok()),
                    text,
                ) {
                    (Some(json), _) => Ok(json),
                    (None, text) if is_text => text.map(Decoded::Text),
                    (None, Ok(text)) if media.is_none() => Ok(Decoded::Text(text)),
                    (None, _) => Ok(Decoded::Binary),
                }
            }
        }
    }

    fn text(&self, is_xml: bool) -> Result<Bytes, Failure> {
        let (body, charset) = (&self.page.body, self.charset());
        let text = if is_xml {
            xpath::decode(body, charset.as_deref())
        } else {
            let labelled = charset.and_then(|label| Encoding::for_label(label.as_bytes()));
            let (text, encoding, malformed) = labelled.unwrap_or(UTF_8).decode(body);
            if malformed {
                let cause = format!("the body is not valid {}", encoding.name());
                return Err(Failure::new(Kind::Response, cause)
                    .with_hint("--response bytes takes it as it is"));
            }
            text
        };
        Ok(match text {
            Cow::Borrowed(text) => body.slice_ref(text.as_bytes()),
            Cow::Owned(text) => text.into(),
        })
    }
}

fn compacted(text: Bytes) -> Result<Decoded, Failure> {
    if let Err(error) = json::validate(&text) {
        let cause = format!("the body is invalid JSON at {}", error.describe(&text));
        return Err(
            Failure::new(Kind::Response, cause).with_hint("--response text takes it as a string")
        );
    }
    let compact = json::compact(&text);
    Ok(Decoded::Json(if compact.len() == text.len() {
        text
    } else {
        compact.into()
    }))
}
