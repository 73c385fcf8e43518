//! The SOURCE of `--set`, `--select` and `--next`: a place in a response, or a fact about it.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::HeaderName;

use super::content::Content;
use super::facts::{filename, media_type, next_link};
use crate::capsule::json;
use crate::expr::{Expr, MemberNames, Side, XPath};
use crate::failure::Failure;
use crate::header;
use crate::secret::Vault;

pub struct ResponseSource {
    pub written: String,
    kind: SourceKind,
}

enum SourceKind {
    /// The whole body. A CSV or TSV body gives its text, or with `has_rows` an array of its rows.
    Body {
        has_rows: bool,
    },
    /// JSON that the user wrote.
    Constant(Bytes),
    Expr(Expr),
    XPath(Box<XPath>),
    Status,
    Header(HeaderName),
    Mime,
    Url,
    Filename,
    Link,
    SavedPath,
}

impl ResponseSource {
    pub fn parse(text: &str, side: Side, vault: &Vault) -> Result<Self> {
        let kind = match text {
            "@body" | "@this" => SourceKind::Body { has_rows: false },
            "." => SourceKind::Body { has_rows: true },
            "@status" => SourceKind::Status,
            "@mime" => SourceKind::Mime,
            "@url" => SourceKind::Url,
            "@filename" => SourceKind::Filename,
            "@link" => SourceKind::Link,
            "@path" => SourceKind::SavedPath,
            _ => Self::parse_named(text, side, vault)?,
        };
        Ok(Self {
            written: text.to_owned(),
            kind,
        })
    }

    /// The source for a JSON string, `true`, `false` or `null` on the right of `--set`. A bare
    /// number is an index, and so is no constant.
    pub fn constant(text: &str) -> Option<Self> {
        let is_string = text.starts_with('"') && json::validate(text.as_bytes()).is_ok();
        (is_string || matches!(text, "true" | "false" | "null")).then(|| Self {
            written: text.to_owned(),
            kind: SourceKind::Constant(Bytes::copy_from_slice(text.trim_end().as_bytes())),
        })
    }

    fn parse_named(text: &str, side: Side, vault: &Vault) -> Result<SourceKind> {
        if let Some(expression) = text.strip_prefix("xpath:") {
            return Ok(SourceKind::XPath(XPath::parse(expression)?.into()));
        }
        if let Some(name) = text.strip_prefix("@header.") {
            return name
                .parse()
                .map(SourceKind::Header)
                .with_context(|| format!("`{name}` is not a header's name"));
        }
        if text.starts_with('@') {
            return Expr::jq(text, side, vault).map(SourceKind::Expr).map_err(|_| anyhow!(
                "unknown source {text}; there are @body, @status, @header.NAME, @mime, @url, @filename and @path (a member of that name is .{text})"
            ));
        }
        let expr = Expr::parse(text, side, vault)?;
        ensure!(
            !expr.as_path().is_some_and(|path| path.in_metadata()),
            "a response has no metadata"
        );
        Ok(SourceKind::Expr(expr))
    }

    /// Makes this the source of `--split`, which needs a list. A CSV body then gives its rows. XPath gives
    /// each element whole and not as its text, so that later expressions can look inside it.
    pub fn into_list(mut self) -> Self {
        match &mut self.kind {
            SourceKind::Body { has_rows } => *has_rows = true,
            SourceKind::XPath(xpath) => xpath.list_nodes(),
            _ => {}
        }
        self
    }

    /// Makes a jq source see its input with credentials masked. This is for a source whose result is
    /// written: jq could change a credential, as to upper case, and it would then not be found and masked.
    pub fn hide_credentials(&self) {
        if let Some(jq) = self.expr().and_then(Expr::as_jq) {
            jq.hides_credentials.store(true, Relaxed);
        }
    }

    pub fn expr(&self) -> Option<&Expr> {
        match &self.kind {
            SourceKind::Expr(expr) => Some(expr),
            _ => None,
        }
    }

    /// The names of the members in the object that this source makes, as far as its expression
    /// shows them. `--merge` sets those members.
    pub fn member_names(&self) -> MemberNames {
        self.expr()
            .and_then(Expr::as_jq)
            .map_or_else(MemberNames::unknown, |jq| jq.members.clone())
    }

    pub fn reads_body(&self) -> bool {
        matches!(
            self.kind,
            SourceKind::Body { .. } | SourceKind::Expr(_) | SourceKind::XPath(_)
        )
    }

    /// Whether the body has a part in the value. It has none in an expression such as `$record.id`.
    pub fn depends_on_body(&self) -> bool {
        let jq = self.expr().and_then(Expr::as_jq);
        self.reads_body() && jq.is_none_or(|jq| jq.reads_input())
    }

    /// Whether the source is a fact about the response, such as its status, and not a part of its
    /// body. Such a source has a value even if the service found nothing.
    pub fn is_fact(&self) -> bool {
        !self.reads_body() && !matches!(self.kind, SourceKind::Constant(_))
    }

    pub fn reads_field(&self) -> bool {
        self.expr().is_some_and(|expr| {
            expr.as_jq()
                .map_or(!expr.is_record(), |jq| jq.fields().next().is_some())
        })
    }

    pub fn reads_xml(&self) -> bool {
        matches!(self.kind, SourceKind::XPath(_))
    }

    pub fn is_body(&self) -> bool {
        matches!(self.kind, SourceKind::Body { .. })
    }

    /// The value in the body where this source expects a list: the whole body, the value at its
    /// path, or the first field that its jq expression reads.
    pub(super) fn list_read<'a>(&self, content: &'a Content) -> Result<Option<&'a [u8]>, Failure> {
        match &self.kind {
            SourceKind::Body { has_rows: true } => Ok(Some(content.data()?)),
            SourceKind::Body { has_rows: false } => Ok(Some(content.json()?)),
            SourceKind::Expr(Expr::Path(path)) => content.value_at(path.place()),
            SourceKind::Expr(Expr::Jq(jq)) => match jq.fields().next() {
                Some(first) => content.value_at(first),
                None => Ok(Some(&**content.data()?).filter(|body| body.starts_with(b"["))),
            },
            _ => Ok(None),
        }
    }

    /// The array in the body whose elements this source's result is made from, before any are
    /// filtered out.
    pub(super) fn list_gone_through<'a>(
        &self,
        content: &'a Content,
    ) -> Result<Option<&'a [u8]>, Failure> {
        match self.expr().and_then(Expr::as_jq) {
            Some(jq) => jq
                .list
                .as_ref()
                .map_or(Ok(None), |place| content.value_at(place)),
            None => self.list_read(content),
        }
    }

    pub fn reads_header(&self, name: &HeaderName) -> bool {
        match &self.kind {
            SourceKind::Header(read) => read == name,
            SourceKind::Link => name == http::header::LINK,
            SourceKind::Expr(Expr::Jq(jq)) => jq.reads_header(name),
            _ => false,
        }
    }

    pub fn is_saved_path(&self) -> bool {
        matches!(self.kind, SourceKind::SavedPath)
    }

    /// What is set when nothing matches.
    pub(super) fn nothing(&self) -> Bytes {
        let plural = self.expr().is_some_and(Expr::is_plural);
        Bytes::from_static(if plural { b"[]" } else { json::NULL })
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
            Ok(match &source.kind {
                SourceKind::Body { has_rows: true } => Some(content.data()?.clone()),
                SourceKind::Body { has_rows: false } => Some(content.json()?.clone()),
                // The value is copied, so that a small part of a large body does not keep the whole
                // body in memory.
                SourceKind::Expr(expr) => content
                    .at(expr)?
                    // jq gives `null` for a member that is not there, and a path that can match
                    // many values gives `[]`. Both count as no match.
                    .filter(|found| {
                        !(expr.as_jq().is_some() || expr.is_plural())
                            || **found != *source.nothing()
                    })
                    .map(|found| found.into_owned().into()),
                SourceKind::XPath(_) => from_xml.next().flatten().map(Bytes::from),
                SourceKind::Constant(json) => Some(json.clone()),
                SourceKind::Status => Some(page.status.to_string().into()),
                SourceKind::Header(name) => {
                    header::joined(&page.headers, name).as_deref().map(string)
                }
                SourceKind::Mime => media_type(&page.headers).as_deref().map(string),
                SourceKind::Url => Some(string(&page.url)),
                SourceKind::Filename => filename(page).as_deref().map(string),
                SourceKind::Link => next_link(&page.headers).as_deref().map(string),
                // The saved path differs from record to record, so the step fills it in later.
                SourceKind::SavedPath => Some(Bytes::from_static(json::NULL)),
            })
        };
        sources.iter().map(read).collect()
    }
}

/// Evaluates all the XPath sources together, so that the document is parsed only once.
fn evaluate_xpaths(
    sources: &[ResponseSource],
    content: &Content,
) -> Result<Vec<Option<Vec<u8>>>, Failure> {
    let expressions = sources.iter().filter_map(|source| match &source.kind {
        SourceKind::XPath(expression) => Some(&**expression),
        _ => None,
    });
    content.evaluate(&Vec::from_iter(expressions))
}
