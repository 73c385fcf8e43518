//! Reads a capsule, scanning its data at most once and only when a field is needed.

use std::borrow::Cow;
use std::cell::OnceCell;

use super::Capsule;
use super::json::{self, Outline, Shape, SyntaxError};
use super::path::Path;
use super::place::Splice;
use crate::failure::{Failure, Kind};

pub struct View<'a> {
    pub capsule: &'a Capsule,
    outline: OnceCell<Result<Outline, SyntaxError>>,
}

/// A value that a path led to.
#[derive(Debug)]
pub struct Found<'a>(Cow<'a, [u8]>);

impl<'a> Found<'a> {
    pub fn json(&self) -> &[u8] {
        &self.0
    }

    pub fn into_json(self) -> Cow<'a, [u8]> {
        self.0
    }

    /// A string's content, or any other value as written.
    pub fn text(&self) -> Result<Cow<'_, str>, Failure> {
        json::text_of(&self.0)
            .ok_or_else(|| Failure::new(Kind::Input, "a value is not valid UTF-8"))
    }
}

impl<'a> View<'a> {
    pub(super) fn new(capsule: &'a Capsule) -> Self {
        Self {
            capsule,
            outline: OnceCell::new(),
        }
    }

    pub fn data(&self) -> &'a [u8] {
        self.capsule.data()
    }

    fn scanned(&self) -> &Result<Outline, SyntaxError> {
        self.outline.get_or_init(|| Outline::of(self.data()))
    }

    pub fn is_json(&self) -> bool {
        self.scanned().is_ok()
    }

    pub fn is_object(&self) -> bool {
        self.scanned()
            .as_ref()
            .is_ok_and(|outline| outline.shape == Shape::Object)
    }

    /// The data, which must be JSON.
    pub fn json(&self) -> Result<&'a [u8], Failure> {
        self.scanned()
            .as_ref()
            .map(|_| self.data())
            .map_err(|error| invalid(error, self.data()))
    }

    /// The whole record is its JSON value, or else its text as a string.
    pub fn get(&self, path: &Path) -> Result<Option<Found<'a>>, Failure> {
        if path.is_whole() && !path.in_metadata() && !self.is_json() {
            return Ok(Some(Found(json::quote(self.data()).into())));
        }
        self.in_document(path, |text, outline| path.read(text, outline).map(Found))
    }

    /// Where a value for `path` would go. Fails as setting it would.
    pub fn splice(&self, path: &Path) -> Result<Splice, Failure> {
        if path.is_whole() {
            return Ok(Splice::replacing(0..self.capsule.document(path).len(), 0));
        }
        self.in_document(path, |text, outline| path.splice(text, outline))?
            .map_err(|cause| Failure::new(Kind::Input, format!("cannot set {path}: {cause}")))
    }

    pub(super) fn without(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        if path.is_whole() {
            return Ok(Some(b"{}".to_vec()));
        }
        self.in_document(path, |text, outline| path.remove(text, outline))
    }

    /// The names of the record's own members, for messages.
    pub fn field_names(&self) -> Vec<Cow<'a, str>> {
        let members = self
            .scanned()
            .iter()
            .filter(|_| self.is_object())
            .flat_map(|outline| &outline.members);
        members
            .filter_map(|member| json::text_of(&self.data()[member.name()]))
            .collect()
    }

    fn in_document<T>(
        &self,
        path: &Path,
        work: impl FnOnce(&'a [u8], &Outline) -> T,
    ) -> Result<T, Failure> {
        let text = self.capsule.document(path);
        let metadata;
        let scanned = if path.in_metadata() {
            metadata = Outline::of(text);
            &metadata
        } else {
            self.scanned()
        };
        scanned
            .as_ref()
            .map(|outline| work(text, outline))
            .map_err(|error| invalid(error, text))
    }
}

fn invalid(error: &SyntaxError, text: &[u8]) -> Failure {
    let failure = Failure::new(
        Kind::Input,
        format!("invalid JSON at {}", error.describe(text)),
    );
    match text.trim_ascii_start() {
        [0, ..] | [_, 0, ..] => {
            failure.with_hint("this looks like UTF-16 with no byte order mark; save it as UTF-8")
        }
        [b'{', ..] if error.is_cut_off() => {
            failure.with_hint("a record must be on one line; jq -c makes it so")
        }
        [b'{', ..] => failure,
        _ => failure.with_hint("for text lines use ${data}, or name their fields with --match"),
    }
}
