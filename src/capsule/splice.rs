//! Works out where a value goes in a document, and writes the document with it.

use std::ops::Range;

use anyhow::Result;

use super::json::{self, Member, Outline, Shape};
use super::place::{Located, Place};

/// Setting `.a[n]` past an array's end fills the gap with at most this many nulls.
const MAX_PADDING: usize = 1024;

/// The bytes of a document that a value replaces, and the containers that it needs around it.
#[derive(Clone, Copy, Debug)]
pub struct Splice {
    start: u32,
    end: u32,
    /// The first segment that must be created.
    missing: u32,
    /// The container that the first missing segment joins.
    existing: Option<Existing>,
}

#[derive(Clone, Copy, Debug)]
struct Existing {
    is_array: bool,
    members: u32,
}

impl Splice {
    /// An error says why the document has no room for a value at `path`, which is not the whole.
    #[inline(always)]
    pub fn new(path: &Place, text: &[u8], outline: &Outline) -> Result<Splice, &'static str> {
        let (segment, parent, shape, members, end) = match path.locate(text, outline, true) {
            Located::Present { value, .. } => {
                return Ok(Splice::replacing(value, path.list.len()));
            }
            Located::Absent {
                segment,
                parent,
                shape,
                members,
                end,
            } => (segment, parent, shape, members, end),
        };
        let existing = match shape {
            Shape::Scalar if segment > 0 && &text[parent.clone()] == json::NULL => None,
            Shape::Scalar if segment == 0 => return Err("the record is not an object"),
            Shape::Scalar => return Err("a parent holds a scalar"),
            Shape::Object if path.name(segment, segment).is_none() => {
                return Err("an object stands where an array is needed");
            }
            Shape::Array if path.list[segment].index.is_none() => {
                return Err("an array stands where an object is needed");
            }
            _ => Some(Existing {
                is_array: shape == Shape::Array,
                members: members as u32,
            }),
        };
        let splice = match existing {
            Some(_) => Splice {
                existing,
                ..Splice::replacing(end..end, segment)
            },
            None => Splice::replacing(parent, segment),
        };
        let fits = |at| {
            splice
                .padding(path, at)
                .is_none_or(|nulls| nulls <= MAX_PADDING)
        };
        if (segment..path.list.len()).all(fits) {
            Ok(splice)
        } else {
            Err("the index is out of range")
        }
    }

    fn replacing(range: Range<usize>, missing: usize) -> Self {
        Self {
            start: range.start as u32,
            end: range.end as u32,
            missing: missing as u32,
            existing: None,
        }
    }

    fn joined(&self, segment: usize) -> Option<Existing> {
        self.existing.filter(|_| segment == self.missing as usize)
    }

    /// The nulls that go before a missing segment's element; `None` if it is a member.
    fn padding(&self, path: &Place, at: usize) -> Option<usize> {
        let (segment, joined) = (&path.list[at], self.joined(at));
        let index = segment.index?;
        // A new `years.2024` is a name: nobody wants 2,024 nulls.
        let starts_array = index <= 0 || path.name(at, at).is_none();
        if !joined.map_or(starts_array, |container| container.is_array) {
            return None;
        }
        let before = i64::from(joined.map_or(0, |container| container.members));
        let nulls = if segment.appends() {
            0
        } else {
            index.saturating_sub(before)
        };
        Some(usize::try_from(nulls).unwrap_or(usize::MAX))
    }

    /// The bytes that it replaces.
    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// Writes what takes their place. `path` is the one that it was made for.
    #[inline(always)]
    pub fn write(&self, path: &Place, value: &[u8], out: &mut Vec<u8>) {
        let created = self.missing as usize..path.list.len();

        for at in created.clone() {
            let padding = self.padding(path, at);
            match self.joined(at) {
                Some(Existing { members: 0, .. }) => {}
                Some(_) => out.push(b','),
                None => out.push(if padding.is_some() { b'[' } else { b'{' }),
            }
            if let Some(nulls) = padding {
                out.extend_from_slice(&b"null,".repeat(nulls));
            } else {
                out.extend_from_slice(&path.list[at].quoted);
                out.push(b':');
            }
        }
        out.extend_from_slice(value);
        for at in created.rev().filter(|at| self.joined(*at).is_none()) {
            out.push(if self.padding(path, at).is_some() {
                b']'
            } else {
                b'}'
            });
        }
    }

    /// Brings the document's outline up to date after `write`, so that it need not be scanned
    /// again. False where it must be.
    pub fn update(&self, path: &Place, growth: isize, outline: &mut Outline) -> bool {
        let start = self.start as usize;
        outline.span.end = outline.span.end.wrapping_add_signed(growth);
        match (self.missing, outline.shape) {
            (0, Shape::Object) => {
                let comma = usize::from(!outline.members.is_empty());
                let span = start + comma..start.wrapping_add_signed(growth);
                let name = path.name(0, 0).unwrap_or_default();
                outline.index.add(name, outline.members.len());
                outline
                    .members
                    .push(Member::written_at(span, &path.list[0].quoted));
            }
            (0, _) => return false,
            _ => outline.shift(start, growth),
        }
        true
    }
}
