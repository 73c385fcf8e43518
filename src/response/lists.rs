//! The lists in the pages of an answer.

use bytes::Bytes;

use super::content::Content;
use super::rules::{ResponseRules, reports_error};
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
    pub fn among(sources: &[ResponseSource], content: &Content) -> Result<Self, Failure> {
        let mut other = None;
        for source in sources.iter().filter(|source| source.reads_body()) {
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

/// Fails a page that has lost the list at `source`, since taking it for an empty page would cut the
/// answer short. `found` is what the source gave, and `had_list` says that an earlier page had an array there.
pub fn check_list(
    source: &ResponseSource,
    content: &Content,
    found: Option<&Bytes>,
    had_list: bool,
    rules: &ResponseRules,
) -> Result<(), Failure> {
    let is_empty = found.is_none_or(|found| matches!(&**found, b"null" | b"[]"));
    let lacks_list = match source.list_read(content)? {
        Some([b'[' | b'n', ..]) => false,
        Some(_) => had_list,
        None => had_list || found.is_none() && source.reads_field(),
    };
    let what = if lacks_list {
        "no list"
    } else if is_empty && reports_error(&content.body) {
        "an error, and no items"
    } else {
        return Ok(());
    };
    let page = content.count.before + 1;
    let failure = rules.unfit(
        &format!("page {page} has {what} at {}", source.written),
        content.page,
    );
    Err(Failure {
        kind: Kind::Pages,
        ..failure
    })
}

/// Each source's arrays joined. A fact is the last page's.
pub fn joined(
    sources: &[ResponseSource],
    contents: &[Content],
    rules: &ResponseRules,
) -> Result<Vec<Option<Bytes>>, Failure> {
    let pages = contents
        .iter()
        .map(|content| ResponseSource::read_all(sources, content));
    let pages = pages.collect::<Result<Vec<_>, _>>()?;
    for (index, source) in sources.iter().enumerate() {
        let mut had_list = false;
        for (content, values) in contents.iter().zip(&pages) {
            let found = values[index].as_ref();
            if had_list
                || content.count.before > 0 && source.reads_body() && reports_error(&content.body)
            {
                check_list(source, content, found, had_list, rules)?;
            }
            had_list |= matches!(source.list_read(content)?, Some([b'[', ..]));
        }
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
