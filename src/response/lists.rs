//! The lists in the pages of an answer.

use bytes::Bytes;

use super::content::Content;
use super::facts::has_login_form;
use super::rules::{ResponseRules, reports_error};
use super::source::ResponseSource;
use crate::capsule::json;
use crate::failure::{Failure, Kind};

/// A summary of the list in one page. The count advances the offset, and the hash shows whether a
/// page repeats an earlier one.
#[derive(Default)]
pub struct PageList {
    pub count: u64,
    pub hash: u64,
    /// The page has an object where a list was expected. An object counts as one item, so no such
    /// page would ever be the empty last page.
    pub is_object: bool,
}

impl PageList {
    /// Summarises the first array that any of `sources` selects. Other values are passed over,
    /// since a source may read something like a total beside the list. If no source reads the body,
    /// the body itself is the list.
    pub fn among(sources: &[ResponseSource], content: &Content) -> Result<Self, Failure> {
        let mut other = None;
        for source in sources.iter().filter(|source| source.reads_body()) {
            // The array that an expression reads is counted, and not the expression's result. The
            // expression may filter items out, but the service's offset still counts them.
            if let Some(list @ [b'[', ..]) = source.list_gone_through(content)? {
                return Ok(Self::of(list));
            }
            match source.read(content)? {
                Some(list) if list.starts_with(b"[") => return Ok(Self::of(&list)),
                Some(value) if value != json::NULL => other = other.or(Some(value)),
                // A source that finds nothing makes the page empty, whatever the other sources
                // find. The last page may leave out its list and still have its total.
                _ => other = Some(Bytes::from_static(json::NULL)),
            }
        }
        Ok(Self::of(other.as_ref().map_or_else(|| content.data(), Ok)?))
    }

    fn of(list: &[u8]) -> Self {
        let count = match json::elements(list) {
            Some(elements) => elements.count() as u64,
            None if list == json::NULL => 0,
            None => 1,
        };
        Self {
            count,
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
        None => had_list || found.is_none() && (source.reads_field() || source.reads_xml()),
    };
    let what = if lacks_list {
        "no list"
    } else if is_empty && reports_error(&content.body) {
        "an error, and no items"
    } else if is_empty && has_login_form(content.page) {
        "a login form (--miss-when can take that for the end), and no items"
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

/// For each source, joins the arrays that it selects from all the pages. A source that does not
/// read the body, such as `@status`, gets its value from the last page that has one.
pub fn joined(
    sources: &[ResponseSource],
    contents: &[Content],
    rules: &ResponseRules,
) -> Result<Vec<Option<Bytes>>, Failure> {
    let pages = contents
        .iter()
        .map(|content| ResponseSource::read_all(sources, content));
    let pages = pages.collect::<Result<Vec<_>, _>>()?;
    // Some sites have a login form on every page, the last included.
    let is_login_page =
        |content: &Content| has_login_form(content.page) && !has_login_form(contents[0].page);
    for (index, source) in sources.iter().enumerate() {
        let mut had_list = false;
        for (content, values) in contents.iter().zip(&pages) {
            let found = values[index].as_ref();
            let is_suspect = || reports_error(&content.body) || is_login_page(content);
            if had_list || content.count.before > 0 && source.reads_body() && is_suspect() {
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
