//! A record's bytes and metadata, and the paths that name places in them.

pub mod json;
mod location;
mod path;
mod place;
mod view;

use bytes::Bytes;
use regex::Regex;

pub use self::json::{Outline, Shape};
pub use self::location::Location;
pub use self::path::Path;
pub use self::place::Splice;
pub use self::view::View;

use crate::failure::Failure;

/// One record, and metadata that travels with it and is never printed.
#[derive(Debug)]
pub struct Capsule {
    pub location: Location,
    original: Bytes,
    /// Boxed because most records wait unchanged until they are written.
    changes: Option<Box<Changes>>,
}

#[derive(Debug, Default)]
struct Changes {
    data: Option<Bytes>,
    metadata: Option<Vec<u8>>,
    /// The text that `data` was built around.
    line: Option<Bytes>,
    /// The original line as an object, which is how a failed record is written.
    wrapped_original: Option<Bytes>,
    /// `data` is a download, and gets no line ending.
    binary: bool,
}

impl Capsule {
    pub fn new(location: Location, original: Bytes) -> Self {
        Self {
            location,
            original,
            changes: None,
        }
    }

    pub fn original(&self) -> &Bytes {
        &self.original
    }

    pub fn data(&self) -> &Bytes {
        self.changes
            .as_ref()
            .and_then(|changes| changes.data.as_ref())
            .unwrap_or(&self.original)
    }

    fn metadata(&self) -> &[u8] {
        self.changes
            .as_ref()
            .and_then(|changes| changes.metadata.as_deref())
            .unwrap_or(b"{}")
    }

    /// The text line inside, if the record was made an object by `wrap`.
    pub fn wrapped_line(&self) -> Option<&[u8]> {
        self.changes.as_ref()?.line.as_deref()
    }

    pub fn view(&self) -> View<'_> {
        View::new(self)
    }

    /// The bytes held, for the window's budget.
    pub fn weight(&self) -> usize {
        let changed = self.changes.as_ref().map_or(0, |changes| {
            let wrapped = changes.wrapped_original.as_ref().map_or(0, Bytes::len);
            size_of::<Changes>() + self.data().len() + self.metadata().len() + wrapped
        });
        self.original.len() + changed
    }

    /// Makes a text line `{"data":LINE}`, with a member for each named group that matches.
    pub fn wrap(&mut self, pattern: Option<&Regex>) {
        let line = self.data().clone();
        let mut object = Vec::with_capacity(line.len() + 64);
        object.extend_from_slice(b"{\"data\":\"");
        json::escape_into(&line, &mut object);
        if let Some(pattern) = pattern {
            append_groups(pattern, &line, &mut object);
        }
        object.extend_from_slice(b"\"}");
        let object = Bytes::from(object);
        let changes = self.changes.get_or_insert_default();
        if changes.data.replace(object.clone()).is_none() {
            changes.wrapped_original = Some(object);
        }
        changes.line = Some(line);
        changes.binary = false;
    }

    pub fn replace(&mut self, data: Bytes, binary: bool) {
        let changes = self.changes.get_or_insert_default();
        changes.data = Some(data);
        changes.line = None;
        changes.binary = binary;
    }

    /// Undoes every step's work.
    pub fn revert(&mut self) {
        if let Some(changes) = &mut self.changes {
            changes.data = changes.wrapped_original.clone();
            changes.binary = false;
        }
    }

    pub fn set(&mut self, path: &Path, value: &[u8]) -> Result<(), Failure> {
        let splice = self.view().splice(path)?;
        let before = self.document(path);
        let mut after = Vec::with_capacity(before.len() + value.len() + path.as_str().len() + 8);
        splice.write(path, before, value, &mut after);
        self.store(path, after);
        Ok(())
    }

    /// Removes the place, and any duplicate that would show through. Says whether it was there.
    pub fn delete(&mut self, path: &Path) -> Result<bool, Failure> {
        let remainder = self.view().without(path)?;
        Ok(remainder.map(|after| self.store(path, after)).is_some())
    }

    pub fn write_line(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.data());
        let binary = self.changes.as_ref().is_some_and(|changes| changes.binary);
        if !binary && !self.data().ends_with(b"\n") {
            out.push(b'\n');
        }
    }

    fn document(&self, path: &Path) -> &[u8] {
        if path.in_metadata() {
            self.metadata()
        } else {
            self.data()
        }
    }

    fn store(&mut self, path: &Path, document: Vec<u8>) {
        let changes = self.changes.get_or_insert_default();
        if path.in_metadata() {
            changes.metadata = Some(document);
        } else {
            changes.data = Some(document.into());
            changes.binary = false;
        }
    }
}

/// Leaves the last string open, as it finds it.
fn append_groups(pattern: &Regex, line: &[u8], object: &mut Vec<u8>) {
    // Stray bytes get a stand-in of the same length, so that `.` and `\S` match them.
    let mut text = String::with_capacity(line.len());
    for chunk in line.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| '\u{1a}'));
    }
    let Some(captures) = pattern.captures(&text) else {
        return;
    };
    for name in pattern.capture_names().flatten() {
        if let Some(group) = captures.name(name) {
            object.extend_from_slice(b"\",\"");
            object.extend_from_slice(name.as_bytes());
            object.extend_from_slice(b"\":\"");
            json::escape_into(&line[group.range()], object);
        }
    }
}
