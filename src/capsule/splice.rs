//! Works out where a value goes in a document, and writes the document with it.

use std::ops::Range;

use anyhow::Result;

use super::json::{self, Member, Outline, Shape};
use super::place::{Located, Place, Segment};

/// Setting `.a[n]` past an array's end fills the gap with at most this many nulls.
const MAX_PADDING: usize = 1024;

/// The bytes of a document that a value replaces, and the containers that it needs around it.
#[derive(Debug)]
pub struct Splice<'a> {
    /// The bytes that the value replaces. The range is empty where the value is added to a
    /// container.
    pub range: Range<usize>,
    /// The member or element that is added to an existing container, if any.
    addition: Option<Addition<'a>>,
    /// The last segments of the place, whose containers do not exist yet and are written around the
    /// value.
    created: &'a [Segment],
}

#[derive(Debug)]
struct Addition<'a> {
    segment: &'a Segment,
    /// How many nulls go before a new element, to bring it to its index. `None` for a member.
    padding: Option<usize>,
    needs_comma: bool,
    /// The container is the document itself.
    is_at_top: bool,
}

impl<'a> Splice<'a> {
    /// Plans how to set a value at `place`, which must not be the whole document. An error says why
    /// the document has no room for the value.
    #[inline(always)]
    pub fn new(place: &'a Place, text: &[u8], outline: &Outline) -> Result<Self, &'static str> {
        let (at, parent, shape, members, end) = match place.locate(text, outline, true) {
            Located::Present { value, .. } => return Self::creating(value, &[]),
            Located::Absent {
                segment,
                parent,
                shape,
                members,
                end,
            } => (segment, parent, shape, members, end),
        };
        let segment = &place.list[at];
        let padding = match shape {
            Shape::Object if segment.is_name() => None,
            Shape::Object => return Err("an object stands where an array is needed"),
            Shape::Array if segment.index.is_some() => in_range(segment.padding(members))?,
            Shape::Array => return Err("an array stands where an object is needed"),
            Shape::Scalar if at == 0 => return Err("the record is not an object"),
            Shape::Scalar if &text[parent.clone()] == json::NULL => {
                return Self::creating(parent, &place.list[at..]);
            }
            Shape::Scalar => return Err("a parent holds a scalar"),
        };
        Ok(Self {
            addition: Some(Addition {
                segment,
                padding,
                needs_comma: members > 0,
                is_at_top: at == 0,
            }),
            ..Self::creating(end..end, &place.list[at + 1..])?
        })
    }

    #[inline(always)]
    fn creating(range: Range<usize>, created: &'a [Segment]) -> Result<Self, &'static str> {
        for segment in created {
            in_range(segment.padding_if_new())?;
        }
        Ok(Self {
            range,
            addition: None,
            created,
        })
    }

    /// Writes the text that replaces `range`: the value, with any comma, names and brackets that it
    /// needs.
    #[inline(always)]
    pub fn write(&self, value: &[u8], out: &mut Vec<u8>) {
        if let Some(addition) = &self.addition {
            if addition.needs_comma {
                out.push(b',');
            }
            write_before_value(addition.segment, addition.padding, out);
        }
        for segment in self.created {
            let padding = segment.padding_if_new();
            out.push(if padding.is_some() { b'[' } else { b'{' });
            write_before_value(segment, padding, out);
        }
        out.extend_from_slice(value);
        for segment in self.created.iter().rev() {
            let padding = segment.padding_if_new();
            out.push(if padding.is_some() { b']' } else { b'}' });
        }
    }

    /// Brings the document's outline (the offsets of its top-level members) up to date after
    /// `write`, which made the text `growth` bytes longer. Returns false if that is not possible,
    /// and the document must be scanned again.
    #[inline(always)]
    pub fn update(&self, growth: isize, outline: &mut Outline) -> bool {
        let start = self.range.start;
        outline.span.end = outline.span.end.wrapping_add_signed(growth);
        match &self.addition {
            Some(addition) if addition.is_at_top => {
                if outline.shape != Shape::Object {
                    return false;
                }
                let name_start = if addition.needs_comma {
                    start + 1
                } else {
                    start
                };
                let span = name_start..start.wrapping_add_signed(growth);
                let quoted = &addition.segment.quoted;
                if let Some(positions) = outline.index.built() {
                    let name = json::bytes_of(quoted).unwrap_or_default();
                    positions.insert(name.into(), outline.members.len());
                }
                outline.members.push(Member::written_at(span, quoted));
            }
            _ => outline.shift(start, growth),
        }
        true
    }
}

fn in_range(padding: Option<usize>) -> Result<Option<usize>, &'static str> {
    match padding {
        Some(nulls) if nulls > MAX_PADDING => Err("the index is out of range"),
        _ => Ok(padding),
    }
}

/// Writes the nulls before an element, or the name of a member.
#[inline(always)]
fn write_before_value(segment: &Segment, padding: Option<usize>, out: &mut Vec<u8>) {
    if let Some(nulls) = padding {
        out.extend_from_slice(&b"null,".repeat(nulls));
    } else {
        out.extend_from_slice(&segment.quoted);
        out.push(b':');
    }
}
