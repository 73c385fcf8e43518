//! What a placeholder stands for, and the filters that its value passes.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, anyhow};
use bytes::Bytes;

use super::escape::{Position, unreserved_text};
use super::value::Value;
use crate::capsule::{Capsule, Place, json};
use crate::expr::expression::Expr;
use crate::expr::jq::{Jq, PageCount, Side, Variables};
use crate::expr::path::Path;
use crate::expr::text_functions::TextFunction;
use crate::failure::{Failure, Kind};
use crate::secret::{CredentialName, Vault};

#[derive(Debug)]
pub struct Placeholder {
    pub(super) written: String,
    pub source: Source,
    /// The jq after a named source, as in `${data | ...}` or `${batch | ...}`.
    pub(super) program: Option<Expr>,
    pub(super) filters: Vec<ValueFilter>,
    pub(super) position: Position,
    pub credential_name: CredentialName,
    /// The value is a credential that an earlier step's answer supplies. The flag is atomic because
    /// it is set through a shared reference, once all steps have been read.
    pub(super) is_from_login: AtomicBool,
}

#[derive(Debug)]
pub enum Source {
    Data,
    Expr(Expr),
    Line,
    File,
    Filename,
    Match,
    Uuid,
    Cursor,
    Since,
    Page,
    Offset,
    /// A jq expression that reads `$page` or `$offset`, and so is run again for each page.
    Paged(Expr),
    Batch,
}

impl Source {
    pub const DATA: &str = "${data}";

    /// The source that has this reserved name, if there is one.
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "data" | "DATA" => Self::Data,
            "batch" => Self::Batch,
            "@line" => Self::Line,
            "@file" => Self::File,
            "@filename" => Self::Filename,
            "@match" => Self::Match,
            "@uuid" => Self::Uuid,
            "@cursor" => Self::Cursor,
            "@since" => Self::Since,
            "@page" => Self::Page,
            "@offset" => Self::Offset,
            _ => return None,
        })
    }

    pub(super) fn parse(text: &str, vault: &Vault) -> Result<Self> {
        match Self::named(text) {
            Some(source) => Ok(source),
            None if text.starts_with('@') && text != "@this" => {
                Expr::jq(text, Side::Request, vault)
                    .map(Self::of)
                    .map_err(|_| {
                        anyhow!("unknown placeholder; for a field of that name write ${{.{text}}}")
                    })
            }
            None => Expr::parse(text, Side::Request, vault).map(Self::of),
        }
    }

    fn of(expr: Expr) -> Self {
        if expr.as_jq().is_some_and(Jq::reads_page) {
            Self::Paged(expr)
        } else {
            Self::Expr(expr)
        }
    }

    pub fn counts_pages(&self) -> bool {
        matches!(self, Self::Page | Self::Offset | Self::Paged(_))
    }

    pub fn expr(&self) -> Option<&Expr> {
        match self {
            Self::Expr(expr) | Self::Paged(expr) => Some(expr),
            _ => None,
        }
    }

    /// Whether the value is known only when the request is sent, rather than read from the record.
    pub fn is_late(&self) -> bool {
        matches!(
            self,
            Self::Uuid | Self::Cursor | Self::Since | Self::Page | Self::Offset | Self::Batch
        )
    }

    pub fn is_field(&self) -> bool {
        self.expr().is_some_and(Expr::is_field)
    }

    pub fn is_record_value(&self) -> bool {
        matches!(self, Self::Data | Self::Expr(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ValueFilter {
    Or(String),
    Text(TextFunction),
    Json,
    /// The value is the path of a file, whose bytes are sent. Only [`super::Template::split_at_files`]
    /// gives this filter an effect.
    File,
    Path,
    Raw,
}

impl ValueFilter {
    pub(super) fn parse(text: &str) -> Option<Self> {
        if let Some(default) = text.trim_start().strip_prefix("or:") {
            return Some(Self::Or(default.to_owned()));
        }
        Some(match text.trim() {
            "lower" => Self::Text(TextFunction::Lower),
            "trim" => Self::Text(TextFunction::Trim),
            "base64" => Self::Text(TextFunction::Base64),
            "base64url" => Self::Text(TextFunction::Base64Url),
            "json" => Self::Json,
            "file" => Self::File,
            "path" => Self::Path,
            "raw" => Self::Raw,
            _ => return None,
        })
    }
}

/// The values that a record supplies to placeholders.
pub struct Scope<'a> {
    pub capsule: &'a Capsule,
    /// The value of `${data}`.
    pub data: Option<Value<'a>>,
    pub uuid_seed: u128,
    pub filename: &'a str,
    pub matched: bool,
    /// Whether `null` is sent as it is where a JSON value is wanted. Otherwise it counts as a
    /// missing value.
    pub sends_null: bool,
}

impl<'a> Scope<'a> {
    pub fn new(capsule: &'a Capsule, data: Option<Value<'a>>, uuid_seed: u128) -> Self {
        Self {
            capsule,
            data,
            uuid_seed,
            filename: "index",
            matched: true,
            sends_null: false,
        }
    }

    /// The value of a source that describes the record, such as `@line`. `None` for a source that
    /// the sender supplies.
    #[inline(never)]
    fn fact(&self, source: &Source) -> Option<Value<'a>> {
        let location = &self.capsule.location;
        Some(match source {
            Source::Line => Value::Json(location.line.to_string().into_bytes().into()),
            Source::File => Value::Text((*location.file).into()),
            Source::Filename => Value::Text(self.filename.into()),
            Source::Match if self.matched => Value::Text("matched".into()),
            Source::Match => Value::Text("unmatched".into()),
            _ => return None,
        })
    }

    /// The value of `${data}`: the value at `--key`, or the whole line if there is no key.
    #[inline(always)]
    pub fn data(capsule: &'a Capsule, key: Option<&Expr>) -> Result<Option<Value<'a>>, Failure> {
        let Some(key) = key else {
            return Ok(Some(Value::of_line(capsule.line(), capsule)));
        };
        Ok(key.get(capsule)?.map(Value::Json))
    }
}

/// The values of `${@uuid}` in one request.
#[derive(Clone, Copy)]
pub struct Uuids {
    /// The id for a header. There it serves as an idempotency key, so each write of a record has a
    /// different one.
    pub in_header: uuid::Uuid,
    pub elsewhere: uuid::Uuid,
}

impl Uuids {
    pub fn of_record(scope: &Scope) -> Self {
        let uuid = scope.capsule.location.uuid(scope.uuid_seed);
        Self {
            in_header: uuid,
            elsewhere: uuid,
        }
    }
}

/// The values that are known only when a request is sent.
#[derive(Clone, Copy, Default)]
pub struct LateValues<'a> {
    pub uuids: Option<Uuids>,
    /// The cursor of the page, as JSON.
    pub cursor: Option<&'a [u8]>,
    /// The value of `${@since}`, as JSON. It is `None` where the request is not built to be sent.
    pub since: Option<&'a [u8]>,
    /// The values of the batch, each as JSON.
    pub batch: &'a [Bytes],
    pub page: PageCount,
    /// The text is written for the request's key, the hash by which equal requests are found, and
    /// is not sent. One key stands for all the pages, so no page number may go into it.
    pub is_key: bool,
}

impl Placeholder {
    pub fn note_from_login(&self) {
        self.is_from_login.store(true, Relaxed);
    }

    pub fn is_from_login(&self) -> bool {
        self.is_from_login.load(Relaxed)
    }

    /// Whether the placeholder has the filter `file`.
    pub fn reads_file(&self) -> bool {
        self.filters.contains(&ValueFilter::File)
    }

    /// Whether jq follows the placeholder's named source.
    pub fn has_program(&self) -> bool {
        self.program.is_some()
    }

    pub fn has_default(&self) -> bool {
        self.filters
            .iter()
            .any(|filter| matches!(filter, ValueFilter::Or(_)))
    }

    /// Paths that together cover all that the placeholder reads. `key` is what `${data}` stands
    /// for.
    pub fn places(&self, key: Option<&Expr>) -> Vec<Path> {
        let mut places = match (&self.source, key) {
            (Source::Data, None) => vec![Path::at(Place::default())],
            (Source::Data, Some(expr)) | (Source::Expr(expr) | Source::Paged(expr), _) => {
                expr.places()
            }
            _ => Vec::new(),
        };
        // The program's input is the source's value, which is covered above. Only the metadata that
        // the program reads is added.
        let of_program = self.program.iter().flat_map(Expr::places);
        places.extend(of_program.filter(Path::in_metadata));
        places
    }

    fn reads_metadata_for_each_page(&self) -> bool {
        matches!(&self.source, Source::Paged(Expr::Jq(jq)) if jq.reads_metadata())
    }

    /// The value before any filter.
    #[inline(always)]
    fn read<'a>(&self, scope: &'a Scope<'a>) -> Result<Option<Value<'a>>, Failure> {
        let value = match &self.source {
            Source::Data => scope.data.clone(),
            Source::Expr(expr) if expr.is_record() => {
                Some(Value::of_line(scope.capsule.data.text(), scope.capsule))
            }
            Source::Expr(expr) => expr
                .get(scope.capsule)
                .map_err(|failure| self.concealed(failure))?
                .map(Value::Json),
            source => scope.fact(source),
        };
        if self.program.is_none() {
            Ok(value)
        } else {
            self.computed(value, Variables::of(scope.capsule))
        }
    }

    #[inline(never)]
    fn computed<'a>(
        &self,
        value: Option<Value<'a>>,
        variables: Variables,
    ) -> Result<Option<Value<'a>>, Failure> {
        let (Some(program), Some(value)) = (&self.program, &value) else {
            return Ok(value);
        };
        let input = value.json().map_err(|cause| self.failure(cause))?;
        Ok(program
            .read_in(&input, variables)
            .map_err(|failure| self.concealed(failure))?
            .map(|output| Value::Json(output.into_owned().into())))
    }

    /// The value after the filters, before it is escaped. `null` counts as missing.
    pub fn filtered<'a>(&'a self, scope: &'a Scope<'a>) -> Result<Option<Value<'a>>, Failure> {
        self.filter(self.read(scope)?)
    }

    fn filter<'a>(&'a self, value: Option<Value<'a>>) -> Result<Option<Value<'a>>, Failure> {
        let value = value.filter(|value| !value.is_null());
        apply(&self.filters, value, self.position).map_err(|cause| self.failure(cause))
    }

    #[inline(always)]
    pub(super) fn write_from(&self, scope: &Scope, out: &mut Vec<u8>) -> Result<(), FillError<'_>> {
        match self.verbatim(scope) {
            Some(text) => out.extend_from_slice(text),
            None => self.write_escaped(scope, out)?,
        }
        Ok(())
    }

    /// The value's text, if it can be copied straight from the record into a URL. The usual values,
    /// such as addresses, names and ids, need no filter, decoding or escaping.
    #[inline(always)]
    fn verbatim<'a>(&self, scope: &'a Scope) -> Option<&'a [u8]> {
        let is_changed = self.program.is_some() || !self.filters.is_empty();
        if is_changed || !matches!(self.position, Position::Path | Position::Query) {
            return None;
        }
        let record = &scope.capsule.data;
        unreserved_text(match (&self.source, &scope.data) {
            (Source::Data, Some(Value::Json(json))) => json,
            (Source::Expr(Expr::Path(path)), _) if path.is_field() && !path.is_plural() => {
                path.place().read(record.text(), record.outline().ok()?)?
            }
            _ => return None,
        })
    }

    #[inline(never)]
    fn write_escaped(&self, scope: &Scope, out: &mut Vec<u8>) -> Result<(), FillError<'_>> {
        if let Source::Paged(_) = self.source {
            return Ok(self.keep_for_pages(scope.capsule, out)?);
        }
        let mut value = self.read(scope)?;
        let sends_null =
            scope.sends_null && self.position == Position::JsonValue && !self.has_default();
        if !(sends_null && value.as_ref().is_some_and(Value::is_null)) {
            value = self.filter(value)?;
        }
        let value = value.ok_or_else(|| FillError::Missing(self.name()))?;
        let written = self.position.write(&value, out);
        Ok(written.map_err(|cause| self.failure(cause))?)
    }

    /// Writes the record, and its metadata if that is read, in place of a value. `write_paged` runs
    /// the expression on them for each page.
    #[inline(never)]
    fn keep_for_pages(&self, capsule: &Capsule, out: &mut Vec<u8>) -> Result<(), Failure> {
        let record = Value::Untyped(if self.source.is_field() {
            capsule.data.text()
        } else {
            json::NULL
        });
        let record = record.json().map_err(|cause| self.failure(cause))?;
        if self.reads_metadata_for_each_page() {
            json::write_array([&record, capsule.metadata_text()], out);
        } else {
            out.extend_from_slice(&record);
        }
        Ok(())
    }

    pub(super) fn write_late(&self, late: &LateValues, out: &mut Vec<u8>) -> Result<(), Failure> {
        let number = |number: u64| Some(Value::Json(number.to_string().into_bytes().into()));
        let value = match self.source {
            Source::Page | Source::Offset if late.is_key => {
                return self.write_paged(b"", late, out);
            }
            Source::Page => number(late.page.before + 1),
            Source::Offset => number(late.page.items),
            // The checks at start have an empty batch, on which the program might fail, so the
            // program is not run.
            Source::Batch if late.batch.is_empty() && self.program.is_some() => None,
            Source::Batch => Some(Value::Json(json::array(late.batch).into())),
            // The first page has no cursor, so a program runs on `null` there.
            Source::Cursor if late.cursor.is_none() && self.program.is_some() => {
                let first =
                    self.computed(Some(Value::Json(json::NULL.into())), Variables::default())?;
                return self.write_or_leave_empty(first.filter(|value| !value.is_null()), out);
            }
            // The mark, which says where `--since` goes on, is stored under a key that is made from
            // the request. So the key must hold nothing of the mark.
            Source::Since if late.is_key => return Ok(()),
            Source::Since => {
                let since = late.since.map(|since| Value::Json(since.into()));
                let value = self.computed(since, Variables::default())?;
                return self.write_or_leave_empty(value.filter(|value| !value.is_null()), out);
            }
            Source::Cursor => late.cursor.map(|cursor| Value::Json(cursor.into())),
            _ => late.uuids.map(|uuids| {
                let uuid = match self.position {
                    Position::Header => uuids.in_header,
                    _ => uuids.elsewhere,
                };
                Value::Text(uuid.to_string().into())
            }),
        };
        let value = self.computed(value, Variables::default())?;
        let is_list = matches!(self.source, Source::Batch)
            && self.position.takes_list()
            && !self.filters.contains(&ValueFilter::Json);
        if is_list
            && let Some(Value::Json(list)) = &value
            && let Some(elements) = json::elements(list)
        {
            for (index, element) in elements.enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                self.write_or_leave_empty(Some(Value::Json(element.into())), out)?;
            }
            return Ok(());
        }
        self.write_or_leave_empty(value, out)
    }

    /// Writes the value for one page. `kept` is what `keep_for_pages` wrote: the record, or an
    /// array of the record and its metadata. For a key, the placeholder and `kept` are written
    /// instead, since together they decide every page.
    pub(super) fn write_paged(
        &self,
        kept: &[u8],
        late: &LateValues,
        out: &mut Vec<u8>,
    ) -> Result<(), Failure> {
        let expr = match self.source.expr() {
            Some(expr) if !late.is_key => expr,
            _ => {
                out.extend_from_slice(format!("{self}").as_bytes());
                out.extend_from_slice(kept);
                return Ok(());
            }
        };
        let (record, metadata) = match json::elements(kept) {
            Some(mut pair) if self.reads_metadata_for_each_page() => {
                (pair.next().unwrap_or(json::NULL), pair.next())
            }
            _ => (kept, None),
        };
        let value = expr.read_in(
            record,
            Variables {
                metadata,
                page: late.page,
                ..Variables::default()
            },
        );
        let value = value.map_err(|failure| self.concealed(failure))?;
        self.write_or_leave_empty(value.map(Value::Json).filter(|value| !value.is_null()), out)
    }

    fn write_or_leave_empty<'a>(
        &'a self,
        value: Option<Value<'a>>,
        out: &mut Vec<u8>,
    ) -> Result<(), Failure> {
        let written = apply(&self.filters, value, self.position).and_then(|value| match value {
            Some(value) => self.position.write(&value, out),
            None if self.position == Position::JsonValue => {
                self.position.write(&Value::Untyped(json::NULL), out)
            }
            None => Ok(()),
        });
        written.map_err(|cause| self.failure(cause))
    }

    pub fn name(&self) -> &str {
        match &self.source {
            Source::Expr(expr) => expr.as_str(),
            Source::Data => Source::DATA,
            _ => &self.written,
        }
    }

    /// Replaces a jq error on a token that an earlier step got by logging in. The error could quote
    /// the token, which is known to masking only once a request has held it.
    #[cold]
    fn concealed(&self, failure: Failure) -> Failure {
        if self.is_from_login() && failure.kind == Kind::Expression {
            return Failure::new(
                Kind::Expression,
                format!("{self} fails on a login's answer"),
            );
        }
        failure
    }

    fn failure(&self, cause: &str) -> Failure {
        Failure::new(Kind::Template, format!("{self} {cause}"))
    }
}

impl fmt::Display for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "${{{}}}", self.written)
    }
}

/// Runs the filters. An empty value counts as missing in a position that cannot be empty, unless an
/// `or:` filter has been applied.
pub(super) fn apply<'a>(
    filters: &'a [ValueFilter],
    mut value: Option<Value<'a>>,
    position: Position,
) -> Result<Option<Value<'a>>, &'static str> {
    let present = |value: &Value| position.takes(value);
    let mut defaulted = false;
    for filter in filters {
        value = match (filter, value) {
            (ValueFilter::Or(default), value) => {
                defaulted = true;
                value
                    .filter(present)
                    .or(Some(Value::Untyped(default.as_bytes())))
            }
            (_, None) => None,
            (ValueFilter::Text(function), Some(value)) => Some(retext(value, *function)?),
            (ValueFilter::Json, Some(value)) if position != Position::JsonValue => Some(
                Value::Text(String::from_utf8_lossy(&value.json()?).into_owned().into()),
            ),
            (
                ValueFilter::Json | ValueFilter::File | ValueFilter::Path | ValueFilter::Raw,
                value,
            ) => value,
        };
    }
    Ok(value.filter(|value| defaulted || present(value)))
}

/// Applies a function of text. A value that the function does not change, such as a number under
/// `trim`, keeps its JSON type.
fn retext(value: Value, function: TextFunction) -> Result<Value, &'static str> {
    let text = value.text()?;
    let changed = function.apply(&text);
    Ok(if changed == text {
        value
    } else {
        Value::Text(changed.into())
    })
}

/// Why a template could not be filled.
#[derive(Debug)]
pub enum FillError<'t> {
    /// The value that this path names is missing.
    Missing(&'t str),
    Failed(Failure),
}

impl From<Failure> for FillError<'_> {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}
