//! A record's bytes and metadata, and the scanning and splicing of JSON.

mod document;
pub mod json;
mod location;
mod place;
mod splice;

use std::ops::Range;

use bytes::Bytes;

pub use self::document::{Document, ObjectWriter};
pub use self::json::{Outline, Shape};
pub use self::location::Location;
pub use self::place::Place;
pub use self::splice::Splice;

const NO_METADATA: &[u8] = b"{}";

/// One record, and metadata that travels with it and is never printed.
pub struct Capsule {
    pub location: Location,
    pub data: Document,
    /// Boxed, because few plans use it.
    metadata: Option<Box<Document>>,
    /// The data is an object that `wrap` built around a text line.
    is_wrapped: bool,
    /// That line, unless it is the line as it was read.
    edited_line: Option<Box<[u8]>>,
    /// The line as it was read was made an object, and that is how a failed record is written.
    was_wrapped: bool,
    /// It is a row of a table, in which an empty cell is a missing value.
    pub is_row: bool,
    /// A line is text, even if it is a JSON string.
    pub keeps_quotes: bool,
    /// The data is a download, and gets no line ending.
    pub is_binary: bool,
}

impl Capsule {
    pub fn new(location: Location, source: Bytes) -> Self {
        Self {
            location,
            data: Document::new(source),
            metadata: None,
            is_wrapped: false,
            edited_line: None,
            was_wrapped: false,
            is_row: false,
            keeps_quotes: false,
            is_binary: false,
        }
    }

    /// Becomes the record at `range` of the same source. Its buffers are used again.
    pub fn reset(&mut self, range: Range<usize>) {
        self.data.reset(range);
        self.metadata
            .iter_mut()
            .for_each(|metadata| metadata.revert());
        self.is_wrapped = false;
        self.was_wrapped = false;
        self.is_binary = false;
    }

    /// Undoes every edit of the data. Says whether the line must be wrapped again.
    pub fn revert(&mut self) -> bool {
        self.data.revert();
        self.is_wrapped = false;
        self.is_binary = false;
        self.was_wrapped
    }

    /// `None` until something has been set in it.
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

    /// What `${data}` is when there is no key.
    #[inline]
    pub fn line(&self) -> &[u8] {
        self.wrapped_line().unwrap_or(self.data.text())
    }

    /// The bytes held, for the window's budget.
    pub fn weight(&self) -> usize {
        let metadata = self
            .metadata()
            .map(|metadata| size_of::<Document>() + metadata.weight());
        self.data.weight() + metadata.unwrap_or(0)
    }

    /// Makes a text line `{"data":LINE}`, with a member for each of `groups`.
    pub fn wrap<'a>(&mut self, groups: impl IntoIterator<Item = (&'a str, Range<usize>)>) {
        self.was_wrapped |= !self.data.is_edited();
        self.is_wrapped = true;
        self.edited_line = self.data.is_edited().then(|| self.data.text().into());
        let is_string = self.is_string(self.data.text());
        self.data.rebuild(|text, object| {
            match is_string {
                true => object.add_json(b"data", text.trim_ascii()),
                false => object.add_string(b"data", text),
            }
            groups
                .into_iter()
                .for_each(|(name, part)| object.add_string(name.as_bytes(), &text[part]));
        });
        self.is_binary = false;
    }

    /// Makes the line as it was read the object that `fill` builds from it.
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

    /// Becomes a copy of `other`, but for its location, and keeps its buffers.
    pub fn copy_from(&mut self, other: &Self) {
        self.data.copy_from(&other.data);
        match &other.metadata {
            Some(metadata) => self.metadata_mut().copy_from(metadata),
            None => self
                .metadata
                .iter_mut()
                .for_each(|metadata| metadata.revert()),
        }
        self.is_wrapped = other.is_wrapped;
        self.edited_line.clone_from(&other.edited_line);
        (self.was_wrapped, self.is_row, self.is_binary) =
            (other.was_wrapped, other.is_row, other.is_binary);
    }

    pub fn replace(&mut self, data: &[u8], is_binary: bool) {
        self.data.replace(data);
        self.is_wrapped = false;
        self.is_binary = is_binary;
    }
}
