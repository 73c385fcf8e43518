//! A capsule, which is a record's bytes and metadata, and the scanning and splicing of JSON.

mod document;
pub mod json;
mod location;
mod non_finite;
mod place;
mod splice;

use std::ops::Range;

use bytes::Bytes;

pub use self::document::{Document, ObjectWriter};
pub use self::json::{Outline, Shape};
pub use self::location::Location;
pub use self::non_finite::Nulled;
pub use self::place::Place;
pub use self::splice::Splice;

const NO_METADATA: &[u8] = b"{}";

/// One record, and metadata that travels with it and is never printed.
pub struct Capsule {
    pub location: Location,
    pub data: Document,
    /// The metadata is boxed, because few plans use it and each of the many records in memory has
    /// this field.
    metadata: Option<Box<Document>>,
    /// The data is an object that `wrap` built around a text line.
    is_wrapped: bool,
    /// The text line that `wrap` was given, if a step had edited it. Otherwise `data` still has the
    /// line as its original.
    edited_line: Option<Box<[u8]>>,
    /// `wrap` or `decode` made an object of the unedited input. A failed record is written as that
    /// object, so it must be built again after `revert`.
    was_wrapped: bool,
    /// The record is a row of a table, in which an empty cell is a missing value.
    pub is_row: bool,
    /// For a row that is read from an earlier run's file of failed rows, how many columns its table
    /// first had. That run added the other columns, so an empty cell in one of them gives the row
    /// no member.
    pub own_columns: Option<u32>,
    /// A line that is a JSON string is taken as plain text, with its quotes.
    pub keeps_quotes: bool,
    /// The data is a download, and gets no line ending.
    pub is_binary: bool,
    /// The record was read with `NaN` or `Infinity` in it, where the data has `null`.
    pub has_non_finite: bool,
}

impl Capsule {
    pub fn new(location: Location, chunk: Bytes) -> Self {
        Self {
            location,
            data: Document::new(chunk),
            metadata: None,
            is_wrapped: false,
            edited_line: None,
            was_wrapped: false,
            is_row: false,
            own_columns: None,
            keeps_quotes: false,
            is_binary: false,
            has_non_finite: false,
        }
    }

    /// Makes this capsule the record at `range` of the same chunk. Reusing a capsule saves
    /// allocating its buffers for each record.
    #[inline]
    pub fn reset(&mut self, range: Range<usize>) {
        self.data.reset(range);
        if let Some(metadata) = &mut self.metadata {
            metadata.revert();
        }
        self.is_wrapped = false;
        self.was_wrapped = false;
        self.has_non_finite = false;
        self.is_binary = false;
        self.own_columns = None;
    }

    /// Undoes every edit of the data. Returns whether the caller must wrap or decode the line
    /// again.
    pub fn revert(&mut self) -> bool {
        self.data.revert();
        self.is_wrapped = false;
        self.is_binary = false;
        if self.has_non_finite {
            self.read_non_finite();
        }
        self.was_wrapped
    }

    /// If the record is JSON but for `NaN` or `Infinity`, gives the data `null` in their place.
    #[cold]
    pub fn read_non_finite(&mut self) {
        if let Some(nulled) = Nulled::of(self.data.original()) {
            self.data.replace(&nulled.text);
            self.has_non_finite = true;
        }
    }

    /// `text`, which is the data as it will be written, with the `NaN` and `Infinity` that were read.
    pub fn with_non_finite(&self, text: &[u8]) -> Option<Vec<u8>> {
        if !self.has_non_finite {
            return None;
        }
        Some(Nulled::of(self.data.original())?.restored(text))
    }

    /// The metadata, or `None` if no step has ever set any in this capsule.
    pub fn metadata(&self) -> Option<&Document> {
        self.metadata.as_deref()
    }

    /// The metadata as JSON, which is an empty object until something has been set in it.
    pub fn metadata_text(&self) -> &[u8] {
        self.metadata().map_or(NO_METADATA, Document::text)
    }

    pub fn metadata_mut(&mut self) -> &mut Document {
        self.metadata
            .get_or_insert_with(|| Document::new(Bytes::from_static(NO_METADATA)).into())
    }

    /// The text line inside, if the record was made an object by `wrap`.
    #[inline]
    pub fn wrapped_line(&self) -> Option<&[u8]> {
        if !self.is_wrapped {
            return None;
        }
        Some(self.edited_line.as_deref().unwrap_or(self.data.original()))
    }

    /// The line that `${data}` stands for when the step has no `--key`.
    #[inline]
    pub fn line(&self) -> &[u8] {
        self.wrapped_line().unwrap_or(self.data.text())
    }

    /// The bytes that the record holds, which count toward the bound on memory.
    pub fn weight(&self) -> usize {
        let metadata = self
            .metadata()
            .map(|metadata| size_of::<Document>() + metadata.weight());
        self.data.weight() + metadata.unwrap_or(0)
    }

    /// Turns a text line into `{"data":LINE}`. Each of `groups` adds a member, given by its name
    /// and the range of the line that is its value.
    pub fn wrap<'a>(&mut self, groups: impl IntoIterator<Item = (&'a str, Range<usize>)>) {
        if !self.data.is_edited() {
            self.was_wrapped = true;
        }
        self.is_wrapped = true;
        self.edited_line = self.data.is_edited().then(|| self.data.text().into());
        let is_string = self.is_string(self.data.text());
        self.data.rebuild(|text, object| {
            if is_string {
                object.add_json(b"data", text.trim_ascii())
            } else {
                object.add_string(b"data", text)
            }
            for (name, part) in groups {
                object.add_string(name.as_bytes(), &text[part]);
            }
        });
        self.is_binary = false;
    }

    /// Replaces the line with the object that `fill` builds from it, as for a row of a table.
    #[inline]
    pub fn decode(&mut self, fill: impl FnOnce(&[u8], &mut ObjectWriter)) {
        self.was_wrapped = true;
        self.data.rebuild(fill);
    }

    /// Whether a line is wholly one JSON string, as jq writes one without `-r`.
    #[inline]
    pub fn is_string(&self, line: &[u8]) -> bool {
        line.starts_with(b"\"") && !self.keeps_quotes && json::validate(line).is_ok()
    }

    /// Makes this capsule a copy of `other`, except for `location` and `keeps_quotes`. Its buffers
    /// are reused.
    pub fn copy_from(&mut self, other: &Self) {
        self.data.copy_from(&other.data);
        match &other.metadata {
            Some(metadata) => self.metadata_mut().copy_from(metadata),
            None => {
                if let Some(metadata) = &mut self.metadata {
                    metadata.revert();
                }
            }
        }
        self.is_wrapped = other.is_wrapped;
        self.edited_line.clone_from(&other.edited_line);
        self.was_wrapped = other.was_wrapped;
        self.is_row = other.is_row;
        self.own_columns = other.own_columns;
        self.is_binary = other.is_binary;
        self.has_non_finite = other.has_non_finite;
    }

    /// Gives the capsule the data and the metadata that it had in an earlier run. `line` is the text
    /// line inside, if `wrap` had made the data.
    pub fn restore(
        &mut self,
        data: &[u8],
        metadata: &[u8],
        line: Option<Vec<u8>>,
        is_binary: bool,
    ) {
        self.data.replace(data);
        self.metadata_mut().replace(metadata);
        self.is_wrapped = line.is_some();
        self.edited_line = line.map(Into::into);
        self.is_binary = is_binary;
    }

    pub fn replace(&mut self, data: &[u8], is_binary: bool) {
        self.data.replace(data);
        self.is_wrapped = false;
        self.is_binary = is_binary;
        self.has_non_finite = false;
    }
}
