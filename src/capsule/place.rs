//! Follows names and indexes through JSON text, to read or remove what is there.

use std::ops::Range;

use super::json::{self, Member, Outline, Shape, is_named};

/// The names and indexes that lead to one value in a document. A place with no segments is the
/// whole document.
#[derive(Clone, Debug, Default)]
pub struct Place {
    /// All the names, each after a dot. A run of names such as `a.b` is then a slice of this
    /// string, and can be looked up without allocating.
    dotted: String,
    pub list: Vec<Segment>,
    /// Whether a member named `a.b` may stand in for the member `b` of the member `a`.
    pub joins: bool,
}

#[derive(Clone, Debug)]
pub struct Segment {
    /// Where the name is in the place's `dotted`. `None` for a segment that is only an index.
    name: Option<Range<usize>>,
    /// The name as a JSON string.
    pub quoted: Vec<u8>,
    /// The index. The `0` of `a.0` is both a name and an index, and the container in the document
    /// decides which applies.
    pub index: Option<i64>,
}

impl Segment {
    pub(super) fn is_name(&self) -> bool {
        self.name.is_some()
    }

    /// Whether this is the `-1` of `a.-1`, which, when a value is set there, adds an element to the
    /// end of an array.
    fn appends(&self) -> bool {
        self.name.is_some() && self.index == Some(-1)
    }

    /// How many nulls must be added to an array of this length before the segment's element. `None`
    /// if the segment has no index. An index that no padding can reach gives `usize::MAX`.
    pub(super) fn padding(&self, length: usize) -> Option<usize> {
        let nulls = self.index?.saturating_sub(length as i64);
        if self.appends() {
            return Some(0);
        }
        Some(usize::try_from(nulls).unwrap_or(usize::MAX))
    }

    /// As `padding`, for a container that does not exist yet. `None` if the new container is to be
    /// an object.
    pub(super) fn padding_if_new(&self) -> Option<usize> {
        // Where `years` is missing, `years.2024` makes an object, because an array would need 2,024
        // nulls.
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

    /// Removes the last segment.
    pub fn pop(&mut self) {
        if let Some(name) = self.list.pop().and_then(|segment| segment.name) {
            self.dotted.truncate(name.start - 1);
        }
    }

    #[inline]
    pub fn is_whole(&self) -> bool {
        self.list.is_empty()
    }

    /// Whether the two places are sure not to overlap, because their names differ before either has
    /// an index. Indexes are not compared, since `-1` and `2` can be the same element.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        self.leading_names()
            .zip(other.leading_names())
            .any(|(own, theirs)| own != theirs)
    }

    /// The names before the first index, each split at its dots.
    pub fn leading_names(&self) -> impl Iterator<Item = &str> {
        let names = self.list.iter().map_while(|segment| match segment.index {
            None => segment.name.clone(),
            Some(_) => None,
        });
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

    /// The document without the value at this place, or `None` if there is no such value. Members
    /// of the same name go too, since an earlier duplicate would otherwise take over.
    pub fn remove(&self, text: &[u8], outline: &Outline) -> Option<Vec<u8>> {
        let Located::Present { parent, member, .. } = self.locate(text, outline, false) else {
            return None;
        };
        let container = &text[parent.clone()];
        let Outline { members, shape, .. } = Outline::of_valid(container);
        let name = json::text_of(&container[members[member].name()]).unwrap_or_default();
        let is_removed = |at: usize, candidate: &Member| {
            at == member
                || shape == Shape::Object && is_named(&container[candidate.name()], name.as_bytes())
        };
        let mut out = text[..parent.start + members[0].span().start].to_vec();
        let mut separator: &[u8] = b"";
        for (at, kept) in members
            .iter()
            .enumerate()
            .filter(|(at, member)| !is_removed(*at, member))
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

    /// The names of the segments `first..=last`, joined by dots. `None` if either end is only an
    /// index.
    #[inline]
    pub fn name(&self, first: usize, last: usize) -> Option<&[u8]> {
        let start = self.list[first].name.as_ref()?.start;
        Some(&self.dotted.as_bytes()[start..self.list[last].name.as_ref()?.end])
    }
}

/// A value inside a document, with its outline.
#[derive(Clone, Copy)]
struct Node<'a> {
    text: &'a [u8],
    outline: &'a Outline,
    /// Where `text` starts in the document.
    offset: usize,
}

pub enum Located {
    /// The place has a value. `parent` is the range of its container, and `member` its index among
    /// the container's members.
    Present {
        value: Range<usize>,
        parent: Range<usize>,
        member: usize,
    },
    /// The segments from `segment` on are missing. The other fields describe the deepest value that
    /// was found: its range, its shape, how many members it has, and the offset at which a new
    /// member would go.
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

    /// The element that `index` names, if the array has it. A negative index counts from the end.
    fn element_at(&self, index: i64) -> Option<usize> {
        let count = self.outline.members.len();
        let element = if index < 0 {
            index.checked_add_unsigned(count as u64)?
        } else {
            index
        };
        usize::try_from(element)
            .ok()
            .filter(|element| *element < count)
    }

    #[inline(always)]
    fn locate(&self, place: &Place, segment: usize, writing: bool) -> Located {
        let mut deepest = None;
        match self.outline.shape {
            Shape::Object => {
                let reach = if place.joins {
                    place.list.len()
                } else {
                    segment + 1
                };
                for last in segment..reach {
                    let Some(name) = place.name(segment, last) else {
                        break;
                    };
                    let Some(at) = self.outline.position_of(self.text, name) else {
                        continue;
                    };
                    match self.enter(at, place, last + 1, writing) {
                        present @ Located::Present { .. } => return present,
                        absent => deepest = deepest.or(Some(absent)),
                    }
                }
            }
            Shape::Array if !(writing && place.list[segment].appends()) => {
                let element = place.list[segment]
                    .index
                    .and_then(|index| self.element_at(index));
                deepest = element.map(|at| self.enter(at, place, segment + 1, writing));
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
    fn enter(&self, member: usize, place: &Place, segment: usize, writing: bool) -> Located {
        let range = self.outline.members.as_slice()[member].value();
        if segment == place.list.len() {
            let parent = self.absolute(self.outline.span.clone());
            return Located::Present {
                value: self.absolute(range),
                parent,
                member,
            };
        }
        self.descend(range, place, segment, writing)
    }

    /// Scans a member and goes on inside it. This recursive part is kept out of line, so that the
    /// common lookup of a top-level member can be inlined.
    #[inline(never)]
    fn descend(
        &self,
        value: Range<usize>,
        place: &Place,
        segment: usize,
        writing: bool,
    ) -> Located {
        let offset = self.offset + value.start;
        let text = &self.text[value];
        let outline = &Outline::of_valid(text);
        Node {
            text,
            outline,
            offset,
        }
        .locate(place, segment, writing)
    }
}
