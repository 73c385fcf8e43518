//! The lists in the pages of an answer.

use bytes::Bytes;

use super::content::Content;
use super::shape::reports_error;
use super::source::ResponseSource;
use crate::capsule::json;
use crate::failure::{Failure, Kind};

/// What a page holds, for counting and for telling it from another.
#[derive(Default)]
pub struct PageList {
    pub count: u64,
    pub hash: u64,
    /// An object stands where a list was looked for, so it is never empty.
    pub is_object: bool,
}

impl PageList {
    /// The first array that a source has, since another may read a total beside it. With no source, the body.
    pub fn among<'a>(
        sources: impl Iterator<Item = &'a ResponseSource>,
        content: &Content,
    ) -> Result<Self, Failure> {
        let mut other = None;
        for source in sources {
            // An expression may leave out items, which the service still counts.
            if let Some(list @ [b'[', ..]) = source.list_gone_through(content)? {
                return Ok(Self::of(list));
            }
            match source.read(content)? {
                Some(list) if list.starts_with(b"[") => return Ok(Self::of(&list)),
                Some(value) if value != json::NULL => other = other.or(Some(value)),
                // The last page may leave out its list, and keep its total.
                _ => other = Some(Bytes::from_static(json::NULL)),
            }
        }
        Ok(Self::of(other.as_ref().map_or_else(|| content.json(), Ok)?))
    }

    fn of(list: &[u8]) -> Self {
        Self {
            count: json::elements(list).map_or(u64::from(list != json::NULL), |elements| {
                elements.count() as u64
            }),
            hash: xxhash_rust::xxh3::xxh3_64(list),
            is_object: list.starts_with(b"{"),
        }
    }
}

/// Each source's arrays joined. A fact is the last page's.
pub fn joined(
    sources: &[ResponseSource],
    contents: &[Content],
) -> Result<Vec<Option<Bytes>>, Failure> {
    let pages = contents
        .iter()
        .map(|content| ResponseSource::read_all(sources, content));
    let pages = pages.collect::<Result<Vec<_>, _>>()?;
    let has_nothing = |values: &Vec<Option<Bytes>>| {
        std::iter::zip(sources, values).all(|(source, value)| {
            !source.reads_body()
                || value
                    .as_ref()
                    .is_none_or(|value| matches!(&**value, b"null" | b"[]"))
        })
    };
    if let Some(at) = (1..pages.len())
        .find(|at| has_nothing(&pages[*at]) && reports_error(&contents[*at].page.body))
    {
        return Err(Failure::new(
            Kind::Pages,
            format!("page {} has an error, and no items", at + 1),
        ));
    }
    let join = |(index, source): (usize, &ResponseSource)| {
        let mut found = pages
            .iter()
            .filter_map(|values| values[index].as_ref())
            .peekable();
        if !source.reads_body() {
            return found.next_back().cloned();
        }
        found.peek()?;
        let values = found.filter(|value| **value != json::NULL);
        Some(
            json::array(values.flat_map(|value| {
                json::elements(value).map_or_else(|| vec![&**value], Vec::from_iter)
            }))
            .into(),
        )
    };
    Ok(sources.iter().enumerate().map(join).collect())
}
