//! Reads a body as JSON, text or bytes.

use std::borrow::Cow;
use std::cell::OnceCell;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};

use super::answer::Response;
use super::facts::{media_type, parameter};
use crate::capsule::{Outline, Place, json};
use crate::expr::{Expr, PageCount, Variables, xpath};
use crate::failure::{Failure, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Auto,
    Json,
    Text,
    Bytes,
}

/// Media types, less any `x-`, that hold a JSON value on each line.
const JSON_LINES: [&str; 4] = ["ndjson", "jsonl", "jsonlines", "json-lines"];
/// Media subtypes that are text even when their type is not `text/*`.
const TEXT: [&str; 7] = [
    "yaml",
    "toml",
    "csv",
    "sql",
    "graphql",
    "www-form-urlencoded",
    "jwt",
];

/// A page whose body is decoded when it is first needed.
pub struct Content<'a> {
    pub page: &'a Response,
    /// The body of the page, or one item of the list in it.
    pub body: Bytes,
    format: Format,
    /// The record as JSON, for expressions that read `$record`.
    pub record: Option<&'a [u8]>,
    /// The values of `$page` and `$offset`.
    pub count: PageCount,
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
            body: page.body.clone(),
            format,
            record: None,
            count: PageCount::default(),
            decoded: OnceCell::new(),
            json: OnceCell::new(),
            outline: OnceCell::new(),
        }
    }

    /// Takes `json`, which is valid and compact, for the body of the page.
    pub fn of_json(page: &'a Response, json: Bytes) -> Self {
        Self {
            decoded: Ok(Decoded::Json(json.clone())).into(),
            body: json,
            ..Self::new(page, Format::Json)
        }
    }

    /// The body as a value in a record.
    pub fn json(&self) -> Result<&Bytes, Failure> {
        let decoded = self.decoded()?;
        Ok(self.json.get_or_init(|| match decoded {
            Decoded::Empty => Bytes::from_static(json::NULL),
            Decoded::Json(json) => json.clone(),
            Decoded::Text(text) => json::quote(text).into(),
            Decoded::Binary => json::quote(STANDARD.encode(&self.body)).into(),
        }))
    }

    /// The bytes that replace a record when the whole body is the output, and whether they are
    /// binary. With `raw`, a JSON string loses its quotes.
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
            Decoded::Binary => (self.body.clone(), true),
        })
    }

    pub fn variables(&self) -> Variables<'a> {
        Variables {
            metadata: None,
            record: self.record,
            page: self.count,
            response: Some((self.page.status, &self.page.headers)),
        }
    }

    fn scanned(&self) -> Result<(&[u8], &Outline), Failure> {
        let json = self.json()?;
        let outline = self.outline.get_or_init(|| Outline::of(json).ok());
        let too_deep = || Failure::new(Kind::Response, "the body is nested too deeply");
        Ok((json, outline.as_ref().ok_or_else(too_deep)?))
    }

    pub fn at(&self, expr: &Expr) -> Result<Option<Cow<'_, [u8]>>, Failure> {
        let (json, outline) = self.scanned()?;
        expr.read(json, outline, self.variables())
    }

    /// Whether `condition` holds for the body. This is false if there is no condition, or if the
    /// condition reads `$record` and the content has no record.
    pub fn passes(&self, condition: &Option<Expr>) -> Result<bool, Failure> {
        let can_tell = |condition: &&Expr| self.record.is_some() || !condition.reads_record();
        condition
            .as_ref()
            .filter(can_tell)
            .map_or(Ok(false), |condition| {
                let (json, outline) = self.scanned()?;
                condition.holds(json, outline, self.variables())
            })
    }

    /// Whether the body is there, and is not JSON.
    pub fn is_text_or_bytes(&self) -> Result<bool, Failure> {
        Ok(matches!(
            self.decoded()?,
            Decoded::Text(_) | Decoded::Binary
        ))
    }

    pub fn value_at(&self, place: &Place) -> Result<Option<&[u8]>, Failure> {
        let (json, outline) = self.scanned()?;
        Ok(place.read(json, outline))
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
        let subtype = media
            .and_then(|media| media.rsplit(['/', '+']).next())
            .unwrap_or_default();
        let subtype = subtype.trim_start_matches("x-");
        let is_text = is_xml
            || TEXT.contains(&subtype)
            || media.is_some_and(|media| media.starts_with("text/") || media.ends_with("script"));
        match self.format {
            _ if self.body.is_empty() => Ok(Decoded::Empty),
            Format::Bytes => Ok(Decoded::Binary),
            Format::Text => self.text(is_xml).map(Decoded::Text),
            Format::Auto if JSON_LINES.contains(&subtype) => self.json_lines(),
            Format::Json => compacted(self.json_text()?),
            Format::Auto if is_json => compacted(self.json_text()?),
            Format::Auto => {
                let structured = self
                    .json_text()
                    .ok()
                    .filter(|text| matches!(text.trim_ascii_start(), [b'{' | b'[', ..]));
                if let Some(json) = structured.and_then(|text| compacted(text).ok()) {
                    return Ok(json);
                }
                match self.text(is_xml) {
                    text if is_text => text.map(Decoded::Text),
                    Ok(text) if media.is_none() => Ok(Decoded::Text(text)),
                    _ => Ok(Decoded::Binary),
                }
            }
        }
    }

    /// The body as UTF-8, for parsing as JSON. A body that is valid UTF-8 is taken as that,
    /// whatever charset its header names. Servers often name a wrong default charset, while text in
    /// another encoding is seldom valid UTF-8 by chance.
    fn json_text(&self) -> Result<Bytes, Failure> {
        let body = &self.body;
        // UTF-16 of ASCII text is valid UTF-8 too, and has a NUL in its first character.
        let is_plain = !matches!(**body, [0, ..] | [_, 0, ..] | [0xef, 0xbb, 0xbf, ..]);
        if is_plain && str::from_utf8(body).is_ok() {
            Ok(body.clone())
        } else {
            self.text(false)
        }
    }

    fn json_lines(&self) -> Result<Decoded, Failure> {
        let text = self.json_text()?;
        let lines = text
            .split(|byte| *byte == b'\n')
            .filter(|line| !line.trim_ascii().is_empty());
        lines
            .clone()
            .try_for_each(|line| compacted(text.slice_ref(line)).map(drop))?;
        compacted(json::array(lines).into())
    }

    fn text(&self, is_xml: bool) -> Result<Bytes, Failure> {
        let body = &self.body;
        let charset = self.charset();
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
    Ok(Decoded::Json(match json::compact(&text) {
        Cow::Borrowed(_) => text,
        Cow::Owned(compact) => compact.into(),
    }))
}
