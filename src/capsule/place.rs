//! Follows names and indexes through JSON text, to read or remove what is there.

use std::ops::Range;

use super::json::{self, Member, Outline, Shape, is_named};

/// One place in a document. With no segments it is the whole.
#[derive(Clone, Debug, Default)]
pub struct Place {
    /// The names joined by dots, so that any run of them is a slice.
    dotted: String,
    pub list: Vec<Segment>,
    /// Whether a member named `a.b` may stand in for `a`, then `b`.
    pub joins: bool,
}

#[derive(Clone, Debug)]
pub struct Segment {
    name: Option<Range<usize>>,
    /// The name as a JSON string.
    pub quoted: Vec<u8>,
    /// `a.0` has both a name and an index; the document decides.
    pub index: Option<i64>,
}

impl Segment {
    pub(super) fn is_name(&self) -> bool {
        self.name.is_some()
    }

    pub fn appends(&self) -> bool {
        self.name.is_some() && self.index == Some(-1)
    }

    /// The nulls that go before its element in an array of this length. `None` if it has no index.
    pub(super) fn padding(&self, length: usize) -> Option<usize> {
        let nulls = self.index?.saturating_sub(length as i64);
        if self.appends() {
            return Some(0);
        }
        Some(usize::try_from(nulls).unwrap_or(usize::MAX))
    }

    /// As `padding`, in a container that is made for it. `None` if that container is an object.
    pub(super) fn padding_if_new(&self) -> Option<usize> {
        // A new `years.2024` is a name: nobody wants 2,024 nulls.
        if self.index? > 0 && self.name.is_some() {
            return None;
        }
        self.padding(0)
    }
}

impl Place {
    /// A place of one segment.
    pub fn of(name: Option<&str>, index: Option<i64>) -> Self {
        let mut place = Self::default();
        place.push(name, index);
        place
    }

    pub fn push(&mut self, name: Option<&str>, index: Option<i64>) {
        let quoted = json::quote(name.unwrap_or_default());
        let name = name.map(|name| {
            self.dotted.push('.');
            self.dotted.push_str(name);
            self.dotted.len() - name.len()..self.dotted.len()
        });
        self.list.push(Segment {
            name,
            quoted,
            index,
        });
    }

    #[inline]
    pub fn is_whole(&self) -> bool {
        self.list.is_empty()
    }

    /// Whether they part by name before either reaches an index, which could be any element.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        self.leading_names()
            .zip(other.leading_names())
            .any(|(own, theirs)| own != theirs)
    }

    /// The names before the first index, each split at its dots.
    pub fn leading_names(&self) -> impl Iterator<Item = &str> {
        let names = self
            .list
            .iter()
            .map_while(|segment| segment.name.clone().filter(|_| segment.index.is_none()));
        names.flat_map(|name| self.dotted[name].split('.'))
    }

    #[inline(always)]
    pub(super) fn locate(&self, text: &[u8], outline: &Outline, writing: bool) -> Located {
        let offset = 0;
        Node {
            text,
            outline,
            offset,
        }
        .locate(self, 0, writing)
    }

    #[inline(always)]
    pub fn read<'a>(&self, text: &'a [u8], outline: &Outline) -> Option<&'a [u8]> {
        if self.is_whole() {
            return Some(&text[outline.span.clone()]);
        }
        match self.locate(text, outline, false) {
            Located::Present { value, .. } => Some(&text[value]),
            Located::Absent { .. } => None,
        }
    }

    /// The document without this place, if it is there.
    pub fn remove(&self, text: &[u8], outline: &Outline) -> Option<Vec<u8>> {
        let Located::Present { parent, member, .. } = self.locate(text, outline, false) else {
            return None;
        };
        let container = &text[parent.clone()];
        let Outline { members, shape, .. } = Outline::of_valid(container);
        let name = json::text_of(&container[members[member].name()]).unwrap_or_default();
        let goes = |at: usize, candidate: &Member| {
            at == member
                || shape == Shape::Object && is_named(&container[candidate.name()], name.as_bytes())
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

    /// The member name that the segments `first..=last` spell together.
    #[inline]
    pub fn name(&self, first: usize, last: usize) -> Option<&[u8]> {
        let start = self.list[first].name.as_ref()?.start;
        Some(&self.dotted.as_bytes()[start..self.list[last].name.as_ref()?.end])
    }
}

/// A value inside a document, with its members found.
#[derive(Clone, Copy)]
struct Node<'a> {
    text: &'a [u8],
    outline: &'a Outline,
    /// Where `text` starts in the document.
    offset: usize,
}

pub enum Located {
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

    #[inline(always)]
    fn locate(&self, path: &Place, segment: usize, writing: bool) -> Located {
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
                    let Some(at) = self.outline.position_of(self.text, name) else {
                        continue;
                    };
                    match self.enter(at, path, last + 1, writing) {
                        present @ Located::Present { .. } => return present,
                        absent => deepest = deepest.or(Some(absent)),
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

    #[inline(always)]
    fn enter(&self, member: usize, path: &Place, segment: usize, writing: bool) -> Located {
        let range = self.outline.members[member].value();
        if segment == path.list.len() {
            let parent = self.absolute(self.outline.span.clone());
            return Located::Present {
                value: self.absolute(range),
                parent,
                member,
            };
        }
        self.descend(range, path, segment, writing)
    }

    /// Kept out of line, so that the step from a document to its own member can be inlined.
    #[inline(never)]
    fn descend(&self, value: Range<usize>, path: &Place, segment: usize, writing: bool) -> Located {
        let (offset, text) = (self.offset + value.start, &self.text[value]);
        let outline = &Outline::of_valid(text);
        Node {
            text,
            outline,
            offset,
        }
        .locate(path, segment, writing)
    }
}
