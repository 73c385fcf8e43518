//! `--split`: finds the list in an answer, or in one page of it.

use bytes::Bytes;

use super::answer::{Answer, Response};
use super::extraction::Items;
use super::lists::check_list;
use super::rules::ResponseRules;
use super::selection::{Selection, note_error};
use super::source::ResponseSource;
use crate::capsule::{Outline, Shape, json};
use crate::failure::Failure;
use crate::problem::Problem;

/// The members that may name an item, the likeliest first.
const ID_MEMBERS: [&str; 4] = ["id", "guid", "uuid", "_id"];

/// Finds the list that `source` selects in an answer. If there are no items, `selection` gives the
/// values that the record gets instead.
pub fn read_list(
    source: &ResponseSource,
    answer: &Answer,
    rules: &ResponseRules,
    selection: &Selection,
) -> Result<Items, Failure> {
    let page = answer.pages.first();
    let mut items = Items {
        page: page.map(|page| Response {
            body: Bytes::new(),
            ..page.clone()
        }),
        stream: answer.stream.clone(),
        holds_nodes: source.reads_xml(),
        ..Items::default()
    };
    let list = match page {
        Some(page) => list_in(source, page, &items, rules)
            .map_err(|failure| failure.with_status(page.status))?,
        None => None,
    };
    let problem = if list.is_some() {
        Problem::NoItems
    } else {
        Problem::Miss
    };
    items.list = list.unwrap_or(Bytes::from_static(b"[]"));
    let has_credential = selection.screen(&mut items.list, rules);
    items.outline = Outline::of_valid(&items.list);
    if items.count() == 0 {
        items.shared = selection.of_miss(problem, page, rules)?;
    } else if answer.has_error
        && let Some(page) = page
    {
        note_error(&mut items.shared, &rules.content(page), rules);
    }
    if answer.lacks_next {
        items.shared.details_mut().lacks_next = true;
    }
    if has_credential {
        items.shared.details_mut().has_credential = true;
    }
    Ok(items)
}

/// The list in one page, or `None` if the page is a miss, which means "not found".
fn list_in(
    source: &ResponseSource,
    page: &Response,
    items: &Items,
    rules: &ResponseRules,
) -> Result<Option<Bytes>, Failure> {
    let mut content = rules.content(page);
    content.count = items.page_count();
    let lacks = |what: &str| rules.unfit(&format!("{what} at {}", source.written), page);
    if !rules.is_known(&content)? {
        // A miss is allowed on the first page, and as the end of pages that are asked for by
        // number. On any other page it would cut the list short unnoticed.
        let may_be_miss = items.stream.as_ref().is_none_or(|stream| {
            stream.count.before == 0 || stream.is_counted && matches!(stream.next, Ok(None))
        });
        if may_be_miss {
            return Ok(None);
        }
        return Err(lacks("a miss, where there should be a list"));
    }
    let found = source.read(&content)?;
    check_list(source, &content, found.as_ref(), false, rules).map_err(|failure| {
        if found.is_some() {
            return failure;
        }
        failure.with_hint(if source.reads_xml() {
            "a path starts inside the root element; if the service leaves out an empty list, write it as xpath://item"
        } else {
            "if the service leaves out an empty list, write it as '.items // []'"
        })
    })?;
    match found {
        Some(list) if list.starts_with(b"[") => Ok(Some(list)),
        Some(other) if *other != *b"null" => {
            let hint = "--split takes an array; if a page may hold one bare item, write it as '.row // [] | arrays // [.]'";
            Err(lacks("no list").with_hint(hint))
        }
        _ => Ok(Some(Bytes::from_static(b"[]"))),
    }
}

/// The JSON of the member that names an item, if the item has one. `--changed-only` and `--since`
/// use it to know the item again.
pub fn id_of(item: &[u8]) -> Option<&[u8]> {
    let outline = Outline::of_valid(item);
    if outline.shape != Shape::Object {
        return None;
    }
    let value_of = |name: &&str| {
        Some(&item[outline.members[outline.position_of(item, name.as_bytes())?].value()])
    };
    ID_MEMBERS
        .iter()
        .filter_map(value_of)
        .find(|id| *id != json::NULL)
}
