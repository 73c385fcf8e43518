//! Writes any records as a table. If the columns are not known at start, the first records are held
//! back until the columns have been guessed from them.

use std::borrow::Cow;
use std::path::Path;

use super::cell::{starts_formula, write_value};
use super::columns::{self, OTHER, RowWriter};
use crate::capsule::{Outline, Shape, json};
use crate::input::{BYTE_ORDER_MARK, Dialect, Framing, Input, InputSettings, TableOptions};

const SAMPLE_RECORDS: usize = 100;
/// Fewer records make the sample if they take this much memory.
const SAMPLE_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct ExportFormat {
    pub dialect: Dialect,
    pub has_bom: bool,
    /// `--raw`: text that would start a formula is written as it is.
    pub is_raw: bool,
    /// The names of the columns. This is empty if they are to be guessed.
    pub columns: Vec<String>,
    /// What the output starts with, if that is known at start.
    pub header: Vec<u8>,
}

impl ExportFormat {
    pub fn header_of(&self, names: &[String]) -> Vec<u8> {
        let mut out = Vec::new();
        if self.has_bom {
            out.extend_from_slice(BYTE_ORDER_MARK);
        }
        for name in names {
            write_value(
                Some(&json::quote(name)),
                self.dialect,
                self.is_raw,
                &mut out,
            );
            out.push(self.dialect.separator);
        }
        out.pop();
        out.push(b'\n');
        out
    }
}

/// Appends one record for [`Export::convert`]: whether a step has edited it, its length, and the line
/// that `write` appends. A line ending would not do as the boundary, since text may have several.
#[inline]
pub fn enclose(is_edited: bool, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(is_edited.into());
    crate::expr::push_value(out, write);
}

struct Line<'a> {
    is_edited: bool,
    text: &'a [u8],
}

/// The records that [`enclose`] has appended to `part`.
fn lines(mut part: &[u8]) -> impl Iterator<Item = Line<'_>> {
    std::iter::from_fn(move || {
        let (is_edited, rest) = part.split_first()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (text, rest) = rest.split_at(u64::from_le_bytes(*length) as usize);
        part = rest;
        Some(Line {
            is_edited: *is_edited == 1,
            text,
        })
    })
}

impl<'a> Line<'a> {
    /// The record as an object, whose outline is put in `outline`. Any other record becomes the
    /// member `data`, as a text line does when a value is set in it.
    #[inline]
    fn object(&self, outline: &mut Outline) -> Cow<'a, [u8]> {
        let is_json = outline.scan(self.text).is_ok();
        if is_json && outline.shape == Shape::Object {
            return self.text.into();
        }
        let text = self.text.strip_suffix(b"\n").unwrap_or(self.text);
        let object = match text {
            b"" | json::NULL => b"{}".to_vec(),
            _ if is_json => [b"{\"data\":", text, b"}"].concat(),
            _ => [b"{\"data\":", &json::quote(text)[..], b"}"].concat(),
        };
        *outline = Outline::of_valid(&object);
        object.into()
    }

    /// Whether the record is an answer that came as text or bytes, or a value that `--raw` has made text.
    fn is_text(&self, is_raw: bool) -> bool {
        let is_value = !matches!(self.text.trim_ascii(), b"" | json::NULL);
        let is_text = match Outline::of(self.text) {
            Ok(outline) => is_raw && outline.shape != Shape::Object,
            Err(_) => true,
        };
        self.is_edited && is_value && is_text
    }
}

pub struct Export {
    format: ExportFormat,
    state: State,
}

enum State {
    /// The columns are not known yet. This holds the records so far.
    Sampling(Vec<u8>),
    Rows(RowWriter),
    /// The records are text, which may well be a table already, and are written as they come.
    Text,
}

impl Export {
    /// `written` is the output, if it has text from a run that this one continues.
    pub fn new(format: &ExportFormat, written: Option<&Path>) -> Self {
        let state = match written {
            _ if !format.columns.is_empty() => State::Rows(RowWriter::new(
                &format.columns,
                format.dialect,
                format.is_raw,
            )),
            Some(path) => resumed_state(path, format),
            None => State::Sampling(Vec::new()),
        };
        Self {
            format: format.clone(),
            state,
        }
    }

    pub fn is_holding(&self) -> bool {
        matches!(&self.state, State::Sampling(held) if !held.is_empty())
    }

    /// Returns what can be written now, of the records in `part` and those that were held back.
    pub fn convert(&mut self, part: &[u8]) -> Vec<u8> {
        let State::Sampling(held) = &mut self.state else {
            return self.write(part, Vec::with_capacity(part.len()));
        };
        held.extend_from_slice(part);
        let is_raw = self.format.is_raw;
        let is_no_object = |line: &Line| {
            !Outline::of(line.text).is_ok_and(|outline| outline.shape == Shape::Object)
        };
        if lines(held)
            .take_while(is_no_object)
            .any(|line| line.is_text(is_raw))
        {
            let held = std::mem::take(held);
            self.state = State::Text;
            return self.write(&held, Vec::new());
        }
        if held.len() > SAMPLE_BYTES || lines(held).nth(SAMPLE_RECORDS).is_some() {
            return self.release(true);
        }
        Vec::new()
    }

    /// Guesses the columns from the records that were held back, and returns the header and their rows.
    pub fn release(&mut self, more_may_follow: bool) -> Vec<u8> {
        let held = match &mut self.state {
            State::Sampling(held) if !held.is_empty() => std::mem::take(held),
            _ => return Vec::new(),
        };
        let mut outline = Outline::default();
        let sample = lines(&held).take(SAMPLE_RECORDS);
        let sample = Vec::from_iter(sample.map(|line| line.object(&mut outline)));
        let mut names = columns::guess(sample.iter().map(|object| &**object));
        let mut rows = RowWriter::new(&names, self.format.dialect, self.format.is_raw);
        // Even a record of the sample may have a member with no column, as when two of its members
        // have the same name.
        rows.has_other = true;
        let all_fit = sample
            .iter()
            .all(|object| rows.place(object, &Outline::of_valid(object)));
        rows.has_other = more_may_follow || !all_fit || names.is_empty();
        if rows.has_other {
            names.push(OTHER.into());
        }
        self.state = State::Rows(rows);
        self.write(&held, self.format.header_of(&names))
    }

    fn write(&mut self, part: &[u8], mut out: Vec<u8>) -> Vec<u8> {
        let mut outline = Outline::default();
        for line in lines(part) {
            match &mut self.state {
                State::Rows(rows) => rows.write(&line.object(&mut outline), &outline, &mut out),
                _ => out.extend_from_slice(line.text),
            }
        }
        out
    }
}

/// Reads back the columns that an earlier run guessed. Under `--resume` those always end in
/// [`OTHER`], so an output that starts otherwise holds text.
fn resumed_state(path: &Path, format: &ExportFormat) -> State {
    let framing = Framing::Table(TableOptions {
        delimiter: Some(format.dialect.separator),
        quoting: format.dialect.quoting,
        ..TableOptions::default()
    });
    let read_names = || {
        let mut input = Input::open(&[path.into()], InputSettings::new(framing, SAMPLE_BYTES))?;
        anyhow::Ok(input.header()?.map(|header| header.names.clone()))
    };
    let mut names = match read_names() {
        Ok(None) => return State::Sampling(Vec::new()),
        Ok(Some(names)) if names.last().is_some_and(|last| last == OTHER) => names,
        _ => return State::Text,
    };
    names.pop();
    for name in &mut names {
        if name.starts_with('\'') && starts_formula(&name.as_bytes()[1..]) && !format.is_raw {
            name.remove(0);
        }
    }
    let mut rows = RowWriter::new(&names, format.dialect, format.is_raw);
    rows.has_other = true;
    State::Rows(rows)
}
