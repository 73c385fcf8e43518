//! The SOURCE of `--set`, `--select` and `--next`: a place in a response, or a fact about it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::HeaderName;

use super::content::Content;
use super::facts::{filename, media_type, next_link};
use crate::capsule::Path;
use crate::failure::{Failure, Kind};
use crate::json;
use crate::xpath::{self, XPath};

pub struct Source {
    pub written: String,
    place: Place,
    tried: AtomicBool,
    matched: AtomicBool,
}

enum Place {
    Body,
    Path(Path),
    XPath(Box<XPath>),
    Status,
    Header(HeaderName),
    Mime,
    Url,
    Filename,
    Link,
    SavedPath,
}

impl Source {
    pub fn parse(text: &str) -> Result<Self> {
        let place = match text {
            "@body" | "@this" | "." => Place::Body,
            "@status" => Place::Status,
            "@mime" => Place::Mime,
            "@url" => Place::Url,
            "@filename" => Place::Filename,
            "@link" => Place::Link,
            "@path" => Place::SavedPath,
            _ => Self::parse_named(text)?,
        };
        Ok(Self {
            written: text.to_owned(),
            place,
            tried: false.into(),
            matched: false.into(),
        })
    }

    fn parse_named(text: &str) -> Result<Place> {
        if let Some(expression) = text.strip_prefix("xpath:") {
            return Ok(Place::XPath(XPath::parse(expression)?.into()));
        }
        if let Some(name) = text.strip_prefix("@header.") {
            return name
                .parse()
                .map(Place::Header)
                .with_context(|| format!("`{name}` is not a header's name"));
        }
        if text.starts_with('@') {
            bail!(
                "unknown source {text}; there are @body, @status, @header.NAME, @mime, @url, @filename and @path (a member of that name is .{text})"
            );
        }
        let path = Path::parse(text)?;
        ensure!(!path.in_metadata(), "a response has no metadata");
        Ok(Place::Path(path))
    }

    pub fn reads_body(&self) -> bool {
        matches!(self.place, Place::Body | Place::Path(_) | Place::XPath(_))
    }

    pub fn reads_header(&self, name: &HeaderName) -> bool {
        matches!(&self.place, Place::Header(read) if read == name)
    }

    pub fn is_saved_path(&self) -> bool {
        matches!(self.place, Place::SavedPath)
    }

    /// What is set when nothing matches.
    pub(super) fn nothing(&self) -> Bytes {
        let plural = matches!(&self.place, Place::Path(path) if path.is_plural());
        Bytes::from_static(if plural { b"[]" } else { json::NULL })
    }

    pub fn note(&self, matched: bool) {
        // Read first: a store would make the workers fight over the cache line.
        if !self.matched.load(Relaxed) {
            self.tried.store(true, Relaxed);
            self.matched.fetch_or(matched, Relaxed);
        }
    }

    pub fn never_matched(&self) -> bool {
        self.tried.load(Relaxed) && !self.matched.load(Relaxed)
    }

    /// JSON text, or `None` when nothing matches.
    pub fn read(&self, content: &Content) -> Result<Option<Bytes>, Failure> {
        Ok(Self::read_all(std::slice::from_ref(self), content)?
            .pop()
            .flatten())
    }

    pub(super) fn read_all(
        sources: &[Self],
        content: &Content,
    ) -> Result<Vec<Option<Bytes>>, Failure> {
        let page = content.page;
        let mut from_xml = evaluate_xpaths(sources, content)?.into_iter();
        let string = |text: &str| Bytes::from(json::quote(text));
        let read = |source: &Self| {
            Ok(match &source.place {
                Place::Body => Some(content.json()?.clone()),
                // Copied, so that a small part does not keep a large body alive.
                Place::Path(path) => content
                    .at(path)?
                    .filter(|found| !(path.is_plural() && **found == *b"[]"))
                    .map(|found| found.into_owned().into()),
                Place::XPath(_) => from_xml.next().flatten().map(Bytes::from),
                Place::Status => Some(page.status.to_string().into()),
                Place::Header(name) => {
                    let values = page.headers.get_all(name).iter();
                    let values: Vec<_> = values
                        .map(|value| String::from_utf8_lossy(value.as_bytes()))
                        .collect();
                    (!values.is_empty()).then(|| string(&values.join(", ")))
                }
                Place::Mime => media_type(&page.headers).as_deref().map(string),
                Place::Url => Some(string(&page.url)),
                Place::Filename => filename(page).as_deref().map(string),
                Place::Link => next_link(&page.headers).as_deref().map(string),
                // Each record has its own, which the step puts in.
                Place::SavedPath => Some(Bytes::from_static(json::NULL)),
            })
        };
        sources.iter().map(read).collect()
    }
}

/// All at once, so that the document is parsed once.
fn evaluate_xpaths(sources: &[Source], content: &Content) -> Result<Vec<Option<Vec<u8>>>, Failure> {
    let expressions = sources.iter().filter_map(|source| match &source.place {
        Place::XPath(expression) => Some(&**expression),
        _ => None,
    });
    let expressions: Vec<_> = expressions.collect();
    if expressions.is_empty() || content.page.body.is_empty() {
        return Ok(Vec::new());
    }
    xpath::evaluate(
        &content.page.body,
        content.charset().as_deref(),
        &expressions,
    )
    .map_err(|cause| Failure::new(Kind::Response, cause))
}
