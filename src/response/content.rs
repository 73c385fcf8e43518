//! Reads a body as JSON, text or bytes.

use std::borrow::Cow;
use std::cell::OnceCell;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};

use super::answer::Response;
use super::facts::{media_type, parameter};
use super::table;
use crate::capsule::{Outline, Place, json};
use crate::expr::xpath::Markup;
use crate::expr::{Expr, PageCount, Variables, xpath};
use crate::failure::{Failure, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Auto,
    Json,
    Csv,
    Tsv,
    Text,
    Bytes,
}

/// The media type of a batch's result that is one node of an XML or HTML document. It is stored in
/// the cache file, so it must not change.
pub const NODE_TYPE: &str = "application/x-node+xml";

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
    /// The rows of a body that is text, if it is labelled as a table.
    rows: OnceCell<Result<Option<Bytes>, Failure>>,
    /// The body is one node that `xpath:` has listed, and the page's headers do not describe it.
    is_node: bool,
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
            rows: OnceCell::new(),
            is_node: false,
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

    /// Takes an item of a list of nodes, which is the node's XML as a JSON string, for the body of the page.
    pub fn of_node(page: &'a Response, item: &[u8]) -> Self {
        Self {
            body: json::bytes_of(item).unwrap_or_default().into_owned().into(),
            is_node: true,
            ..Self::new(page, Format::Auto)
        }
    }

    /// The body as expressions and `--split` read it. This is [`Self::json`], except that a table is
    /// an array of objects.
    pub fn data(&self) -> Result<&Bytes, Failure> {
        self.rows()?.map_or_else(|| self.json(), Ok)
    }

    fn rows(&self) -> Result<Option<&Bytes>, Failure> {
        let (Decoded::Text(text), Format::Auto) = (self.decoded()?, self.format) else {
            return Ok(None);
        };
        let read = || match media_type(&self.page.headers).as_deref() {
            Some("text/csv" | "application/csv" | "text/x-csv") => {
                rows_of(text.clone(), false).map(Some)
            }
            Some("text/tab-separated-values" | "text/tsv") => rows_of(text.clone(), true).map(Some),
            _ => Ok(None),
        };
        let rows = self.rows.get_or_init(read).as_ref();
        rows.map(Option::as_ref).map_err(Failure::clone)
    }

    /// Parses the body as XML or HTML, and gives each expression's result as JSON.
    pub fn evaluate(&self, expressions: &[&xpath::XPath]) -> Result<Vec<Option<Vec<u8>>>, Failure> {
        if expressions.is_empty() || self.body.is_empty() {
            return Ok(Vec::new());
        }
        let charset = self.charset();
        let mut markup = Markup::xml(&self.body);
        if !self.is_node {
            markup.charset = charset.as_deref();
            markup.is_html = media_type(&self.page.headers).as_deref() == Some("text/html");
        }
        xpath::evaluate(markup, expressions).map_err(|cause| Failure::new(Kind::Response, cause))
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
        let json = self.data()?;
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

    /// Whether the body is there, and is neither JSON nor a table.
    pub fn is_text_or_bytes(&self) -> Result<bool, Failure> {
        let is_json = matches!(self.decoded()?, Decoded::Empty | Decoded::Json(_));
        Ok(!is_json && self.rows()?.is_none())
    }

    pub fn value_at(&self, place: &Place) -> Result<Option<&[u8]>, Failure> {
        let (json, outline) = self.scanned()?;
        Ok(place.read(json, outline))
    }

    fn charset(&self) -> Option<String> {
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
            _ if self.is_node || media == Some(NODE_TYPE) => {
                let written = xpath::written_node(&String::from_utf8_lossy(&self.body));
                Ok(Decoded::Json(json::quote(written).into()))
            }
            Format::Csv | Format::Tsv => {
                rows_of(self.text(false)?, self.format == Format::Tsv).map(Decoded::Json)
            }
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

fn rows_of(text: Bytes, is_tsv: bool) -> Result<Bytes, Failure> {
    table::rows(text, is_tsv).map_err(|error| {
        Failure::new(Kind::Response, format!("{error:#}"))
            .with_hint("--response text takes it as a string")
    })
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
