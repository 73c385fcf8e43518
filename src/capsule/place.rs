//! Follows a path through JSON text, to read, set or remove what is there.

use std::borrow::Cow;
use std::ops::Range;

use super::json::{self, Member, Outline, Shape};
use super::path::{Path, Route, Segments};

/// Setting `.a[n]` past an array's end fills the gap with at most this many nulls.
const MAX_PADDING: usize = 1024;

/// A value inside a document, with its members found.
#[derive(Clone, Copy)]
struct Node<'a> {
    text: &'a [u8],
    outline: &'a Outline,
    /// Where `text` starts in the document.
    offset: usize,
}

enum Located {
    /// `parent` is the container's range, and `member` the position in it.
    Present {
        value: Range<usize>,
        parent: Range<usize>,
        member: usize,
    },
    /// The segments from `segment` on are not there. `parent` is the last value that is.
    Absent {
        segment: usize,
        parent: Range<usize>,
        shape: Shape,
        members: usize,
        end: usize,
    },
}

impl Node<'_> {
    fn absolute(&self, range: Range<usize>) -> Range<usize> {
        self.offset + range.start..self.offset + range.end
    }

    fn position_of(&self, name: &str) -> Option<usize> {
        // The byte after the opening quote rules out most members.
        let first = name.bytes().next().unwrap_or(b'"');
        self.outline.members.iter().rposition(|member| {
            let written = self.text[member.name().start + 1];
            (written == first || written == b'\\') && is_named(&self.text[member.name()], name)
        })
    }

    fn position_at(&self, index: i64) -> Option<usize> {
        let count = self.outline.members.len();
        let position = if index < 0 {
            index.checked_add_unsigned(count as u64)?
        } else {
            index
        };
        usize::try_from(position)
            .ok()
            .filter(|position| *position < count)
    }

    fn locate(&self, path: &Segments, segment: usize, writing: bool) -> Located {
        let mut deepest = None;
        match self.outline.shape {
            Shape::Object => {
                let reach = if path.joins {
                    path.list.len()
                } else {
                    segment + 1
                };
                for last in segment..reach {
                    let Some(name) = path.name(segment, last) else {
                        break;
                    };
                    match self
                        .position_of(name)
                        .map(|at| self.enter(at, path, last + 1, writing))
                    {
                        Some(present @ Located::Present { .. }) => return present,
                        absent => deepest = deepest.or(absent),
                    }
                }
            }
            Shape::Array if !(writing && path.list[segment].appends()) => {
                let position = path.list[segment]
                    .index
                    .and_then(|index| self.position_at(index));
                deepest = position.map(|at| self.enter(at, path, segment + 1, writing));
            }
            Shape::Array | Shape::Scalar => {}
        }
        deepest.unwrap_or_else(|| {
            let last = self.outline.members.last();
            Located::Absent {
                segment,
                parent: self.absolute(self.outline.span.clone()),
                shape: self.outline.shape,
                members: self.outline.members.len(),
                end: self.offset + last.map_or(self.outline.span.start + 1, |last| last.span().end),
            }
        })
    }

    fn enter(&self, member: usize, path: &Segments, segment: usize, writing: bool) -> Located {
        let range = self.outline.members[member].value();
        if segment == path.list.len() {
            let parent = self.absolute(self.outline.span.clone());
            return Located::Present {
                value: self.absolute(range),
                parent,
                member,
            };
        }
        let (offset, text) = (self.offset + range.start, &self.text[range]);
        Node {
            text,
            outline: &part_outline(text),
            offset,
        }
        .locate(path, segment, writing)
    }
}

fn part_outline(text: &[u8]) -> Outline {
    Outline::of(text).expect("a value inside valid JSON is valid")
}

fn is_named(quoted: &[u8], name: &str) -> bool {
    let written = &quoted[1..quoted.len() - 1];
    // An escape only ever makes the written form longer, and is its first difference.
    let Some(head) = written.get(..name.len()) else {
        return false;
    };
    let plain = |(written, wanted): (&u8, u8)| *written == wanted && wanted != b'\\';
    let same = head
        .iter()
        .zip(name.bytes())
        .take_while(|pair| plain(*pair))
        .count();
    match written.get(same) {
        None => true,
        Some(b'\\') => json::text_of(quoted).is_some_and(|text| text == name),
        Some(_) => false,
    }
}

fn locate(path: &Segments, text: &[u8], outline: &Outline, writing: bool) -> Located {
    Node {
        text,
        outline,
        offset: 0,
    }
    .locate(path, 0, writing)
}

impl Path {
    /// The value here. A path that can match several values always gives an array.
    pub fn read<'a>(&self, text: &'a [u8], outline: &Outline) -> Option<Cow<'a, [u8]>> {
        let range = match &self.route {
            Route::Many(query) => return Some(json::array(query.select(text)).into()),
            Route::One(path) if path.list.is_empty() => outline.span.clone(),
            Route::One(path) => match locate(path, text, outline, false) {
                Located::Present { value, .. } => value,
                Located::Absent { .. } => return None,
            },
        };
        Some(text[range].into())
    }

    /// As `read`, for text that has not been scanned yet.
    pub fn read_in<'a>(&self, text: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        self.read(text, &Outline::of(text).ok()?)
    }

    fn segments(&self) -> &Segments {
        match &self.route {
            Route::One(segments) => segments,
            Route::Many(_) => unreachable!("targets are parsed with parse_target"),
        }
    }

    pub fn splice(&self, text: &[u8], outline: &Outline) -> Result<Splice, &'static str> {
        let path = self.segments();
        let (segment, parent, shape, members, end) = match locate(path, text, outline, true) {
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

    /// The document without this place, if it is there.
    pub(super) fn remove(&self, text: &[u8], outline: &Outline) -> Option<Vec<u8>> {
        let Located::Present { parent, member, .. } = locate(self.segments(), text, outline, false)
        else {
            return None;
        };
        let container = &text[parent.clone()];
        let Outline { members, shape, .. } = part_outline(container);
        let name = json::text_of(&container[members[member].name()]).unwrap_or_default();
        let goes = |at: usize, candidate: &Member| {
            at == member || shape == Shape::Object && is_named(&container[candidate.name()], &name)
        };
        let mut out = text[..parent.start + members[0].span().start].to_vec();
        let mut separator: &[u8] = b"";
        for (at, kept) in members
            .iter()
            .enumerate()
            .filter(|(at, member)| !goes(*at, member))
        {
            out.extend_from_slice(separator);
            out.extend_from_slice(&container[kept.span()]);
            let next = members
                .get(at + 1)
                .map_or(kept.span().end, |next| next.span().start);
            separator = &container[kept.span().end..next];
        }
        out.extend_from_slice(&text[parent.start + members.last()?.span().end..]);
        Some(out)
    }
}

/// Where a value goes in a document, worked out before the value is known.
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
    pub(super) fn replacing(range: Range<usize>, missing: usize) -> Self {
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
    fn padding(&self, path: &Segments, at: usize) -> Option<usize> {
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

    /// Writes `document` with `value` in place. `path` and `document` are those it was made for.
    pub fn write(&self, path: &Path, document: &[u8], value: &[u8], out: &mut Vec<u8>) {
        let path = path.segments();
        let created = self.missing as usize..path.list.len();
        out.extend_from_slice(&document[..self.start as usize]);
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
                out.push(b'"');
                json::escape_into(path.name(at, at).unwrap_or_default().as_bytes(), out);
                out.extend_from_slice(b"\":");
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
        out.extend_from_slice(&document[self.end as usize..]);
    }
}
