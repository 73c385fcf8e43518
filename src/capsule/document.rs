//! Text that can be read and edited as JSON. It is scanned once, when a member is first needed. The
//! scan gives its outline, which says where the top-level members are.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::ops::Range;

use bstr::ByteSlice;
use bytes::Bytes;
use smallvec::SmallVec;

use super::json::{self, Member, Outline, Shape, SyntaxError};
use super::splice::Splice;
use crate::failure::{Failure, Kind};

pub struct Document {
    /// A block of input that many records share. The text as it was read is `chunk[range]`.
    chunk: Bytes,
    range: Range<usize>,
    is_edited: bool,
    edited: Vec<u8>,
    outline: OnceCell<Result<Box<Outline>, SyntaxError>>,
    /// An outline that is out of date, kept so that the next scan need not allocate.
    spare_outline: Cell<Option<Box<Outline>>>,
}

impl Document {
    pub fn new(chunk: Bytes) -> Self {
        Self {
            range: 0..chunk.len(),
            chunk,
            is_edited: false,
            edited: Vec::new(),
            outline: OnceCell::new(),
            spare_outline: Cell::new(None),
        }
    }

    /// Makes the document the text at `range` of the same chunk, with no edits. Its buffers are
    /// reused.
    #[inline]
    pub fn reset(&mut self, range: Range<usize>) {
        self.range = range;
        self.revert();
    }

    #[inline]
    pub fn revert(&mut self) {
        self.is_edited = false;
        self.forget_outline();
    }

    /// Frees the memory that only further edits would use. With `detach`, the text is copied out of
    /// its chunk, so that one waiting record does not keep a whole chunk alive.
    pub fn shrink(&mut self, detach: bool) {
        self.spare_outline.take();
        if !self.is_edited {
            self.edited.clear();
        }
        // Some room is left, or a record that waits at each of many steps would be copied at each.
        self.edited
            .shrink_to(self.edited.len() + self.edited.len() / 8);
        // For a short text, a second scan costs less than the room that its outline takes while the
        // record waits to be written.
        if self.text().len() < size_of::<Outline>() {
            self.outline.take();
        }
        if detach {
            self.chunk = Bytes::copy_from_slice(self.original());
            self.range = 0..self.chunk.len();
        }
    }

    pub fn weight(&self) -> usize {
        let outline = self.outline.get().into_iter().flatten();
        let outline = outline.map(|outline| {
            size_of::<Outline>().max(size_of_val(&*outline.members)) + outline.index.weight()
        });
        self.range.len() + self.edited.capacity() + outline.sum::<usize>()
    }

    #[inline(always)]
    pub fn original(&self) -> &[u8] {
        &self.chunk[self.range.clone()]
    }

    pub fn is_edited(&self) -> bool {
        self.is_edited
    }

    #[inline(always)]
    pub fn text(&self) -> &[u8] {
        if self.is_edited {
            &self.edited
        } else {
            self.original()
        }
    }

    #[inline]
    fn forget_outline(&mut self) {
        if let Some(Ok(outline)) = self.outline.take() {
            self.spare_outline.set(Some(outline));
        }
    }

    #[inline(always)]
    fn scanned(&self) -> Result<&Outline, &SyntaxError> {
        let scan = || {
            let mut outline = self.spare_outline.take().unwrap_or_default();
            outline.scan(self.text()).map(|()| outline)
        };
        self.outline.get_or_init(scan).as_deref()
    }

    #[inline(always)]
    pub fn outline(&self) -> Result<&Outline, Failure> {
        self.scanned().map_err(|error| invalid(error, self.text()))
    }

    pub fn is_json(&self) -> bool {
        self.scanned().is_ok()
    }

    pub fn is_object(&self) -> bool {
        self.scanned()
            .is_ok_and(|outline| outline.shape == Shape::Object)
    }

    /// The text if it is JSON, or else that text as a string.
    pub fn as_json(&self) -> Cow<'_, [u8]> {
        if self.is_json() {
            self.text().into()
        } else {
            json::quote(self.text()).into()
        }
    }

    /// The names of the top-level members, for error messages. Empty unless the text is an object.
    pub fn member_names(&self) -> Vec<Cow<'_, str>> {
        self.members()
            .iter()
            .filter_map(|member| json::text_of(&self.text()[member.name()]))
            .collect()
    }

    /// The members, if the text is an object.
    fn members(&self) -> &[Member] {
        match self.scanned() {
            Ok(outline) if outline.shape == Shape::Object => &outline.members,
            _ => &[],
        }
    }

    /// The name of a member that is an array whose first object has `name` in it. A message about a
    /// missing field suggests that array for `--records`.
    pub fn array_with_name(&self, name: &str) -> Option<Cow<'_, str>> {
        let text = self.text();
        let quoted = json::quote(name);
        let has_name = |member: &&Member| {
            let value = &text[member.value()];
            let first = json::elements(value).and_then(|mut elements| elements.next());
            first.is_some_and(|first| first.starts_with(b"{") && first.contains_str(&quoted))
        };
        let member = self.members().iter().find(has_name)?;
        json::text_of(&text[member.name()])
    }

    pub fn replace(&mut self, text: &[u8]) {
        text.clone_into(&mut self.edited);
        self.is_edited = true;
        self.forget_outline();
    }

    /// Sets `value`, which is valid JSON, where `splice` says. The splice must have been made for
    /// the present text.
    #[inline(always)]
    pub fn splice(&mut self, splice: &Splice, value: &[u8]) {
        let range = &splice.range;
        let out = &mut self.edited;
        let before;
        if self.is_edited {
            before = out.len();
            // The tail is copied to the stack: most values go at the end of a record, so the tail
            // is short.
            let tail = SmallVec::<[u8; 16]>::from_slice(&out[range.end..]);
            out.truncate(range.start);
            splice.write(value, out);
            out.extend_from_slice(&tail);
        } else {
            let original = &self.chunk[self.range.clone()];
            before = original.len();
            out.clear();
            out.reserve(before + value.len() + 32);
            out.extend_from_slice(&original[..range.start]);
            splice.write(value, out);
            out.extend_from_slice(&original[range.end..]);
            self.is_edited = true;
        }
        let growth = self.edited.len() as isize - before as isize;
        let is_current = match self.outline.get_mut() {
            Some(Ok(outline)) => splice.update(growth, outline),
            _ => false,
        };
        self.keep_outline(is_current);
    }

    /// Replaces the text with the object that `fill` builds from it. The outline is built at the
    /// same time, which saves a scan.
    #[inline]
    pub fn rebuild(&mut self, fill: impl FnOnce(&[u8], &mut ObjectWriter)) {
        self.forget_outline();
        let mut outline = self.spare_outline.take().unwrap_or_default();
        outline.clear();
        let earlier;
        let text = if self.is_edited {
            earlier = std::mem::take(&mut self.edited);
            &earlier
        } else {
            &self.chunk[self.range.clone()]
        };
        let out = &mut self.edited;
        out.clear();
        out.reserve(text.len() + 64);
        out.push(b'{');
        fill(
            text,
            &mut ObjectWriter {
                out,
                outline: &mut outline,
            },
        );
        out.push(b'}');
        self.is_edited = true;
        outline.shape = Shape::Object;
        outline.span = 0..self.edited.len();
        self.outline = Ok(outline).into();
        self.keep_outline(true);
    }

    /// Makes this document a copy of `other`, reusing its buffers. `other` is scanned if it has not
    /// been, so that its many copies need no scan.
    pub fn copy_from(&mut self, other: &Self) {
        if !std::ptr::eq(&*self.chunk, &*other.chunk) {
            self.chunk = other.chunk.clone();
        }
        self.reset(other.range.clone());
        if other.is_edited {
            self.replace(&other.edited);
        }
        if let Ok(scanned) = other.scanned() {
            let mut outline = self.spare_outline.take().unwrap_or_default();
            outline.clear();
            outline.shape = scanned.shape;
            outline.span = scanned.span.clone();
            outline.members.extend_from_slice(&scanned.members);
            self.outline = Ok(outline).into();
        }
    }

    /// Keeps the outline after an edit if the edit has brought it up to date, and otherwise drops
    /// it.
    #[inline]
    fn keep_outline(&mut self, is_current: bool) {
        // The offsets of an outline have 32 bits. The outline of a longer text is dropped, so that
        // the next scan refuses that text.
        if is_current && u32::try_from(self.edited.len()).is_ok() {
            debug_assert_eq!(self.scanned(), Ok(&Outline::of_valid(&self.edited)));
        } else {
            self.forget_outline();
        }
    }
}

#[cold]
fn invalid(error: &SyntaxError, text: &[u8]) -> Failure {
    let failure = Failure::new(
        Kind::Input,
        format!("invalid JSON at {}", error.describe(text)),
    );
    match text.trim_ascii_start() {
        [0, ..] | [_, 0, ..] => {
            failure.with_hint("this looks like UTF-16 with no byte order mark; give --encoding utf-16le or utf-16be")
        }
        [b'{', ..] => failure,
        _ => failure.with_hint("for a table give --from csv; for text lines use ${data}, or name their fields with --match"),
    }
}

/// Adds members to an object, and notes them in its outline. Names are given already escaped,
/// without their quotes.
pub struct ObjectWriter<'a> {
    out: &'a mut Vec<u8>,
    outline: &'a mut Outline,
}

impl ObjectWriter<'_> {
    #[inline]
    pub fn add_string(&mut self, name: &[u8], text: &[u8]) {
        self.add(name, |out| {
            out.push(b'"');
            json::escape_into(text, out);
            out.push(b'"');
        });
    }

    pub fn add_json(&mut self, name: &[u8], value: &[u8]) {
        self.add(name, |out| out.extend_from_slice(value));
    }

    #[inline]
    fn add(&mut self, name: &[u8], write: impl FnOnce(&mut Vec<u8>)) {
        let out = &mut *self.out;
        let members = &mut self.outline.members;
        if !members.is_empty() {
            out.push(b',');
        }
        let start = out.len();
        out.push(b'"');
        out.extend_from_slice(name);
        out.extend_from_slice(b"\":");
        write(out);
        members.push(Member::written_at(
            start..out.len(),
            &out[start..start + name.len() + 2],
        ));
    }
}
