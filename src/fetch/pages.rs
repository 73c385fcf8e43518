//! The pages of one request: whether another follows, and how to ask for it.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::endpoint::Endpoint;
use super::paging::Paging;
use super::redirect::RedirectChain;
use crate::capsule::json;
use crate::expr::{PageCount, Path};
use crate::failure::{Failure, Kind};
use crate::output::PagePosition;
use crate::response::{
    Answer, Cursors, Meaning, PageList, PageRequest, Response, ResponseSource, StreamedPage,
};
use crate::threads::lock;

#[derive(Default)]
pub struct Pages {
    /// The page that is being asked for.
    pub current: PageRequest,
    gathered: Vec<Response>,
    bytes: u64,
    /// The first page has nothing where `--next` or `--while` looks, so the user is warned of a
    /// possible misspelling.
    lacks_next: bool,
    /// The page that the last one names as its next. Under `--since @cursor`, a later run starts
    /// there.
    for_later_run: Option<PagePosition>,
    /// Some page was a 2xx that reported an error.
    pub has_error: bool,
}

impl Pages {
    pub fn starting_at(current: PageRequest) -> Self {
        Self {
            current,
            ..Self::default()
        }
    }

    /// Adds the response for the current page. Returns `None` if the job must ask for another page,
    /// which has then become `self.current`.
    pub fn add(
        &mut self,
        page: Response,
        chain: &RedirectChain,
        paging: &Paging,
        endpoint: &Endpoint,
    ) -> Result<Option<Answer>, Failure> {
        self.bytes += page.body.len() as u64;
        if self.bytes > endpoint.max_response {
            let cause = format!(
                "the pages together are over {} bytes (--max-response)",
                endpoint.max_response
            );
            return Err(Failure::new(Kind::TooLarge, cause)
                .with_hint("--split writes each page as it comes"));
        }
        let mut judged = self.judge(&page, chain, paging, endpoint)?;
        if paging.keeps_cursor {
            judged.cursors = Some(Box::new(Cursors {
                own: self.current.position.clone(),
                next: self.for_later_run.take(),
            }));
        }
        if paging.streams {
            return Ok(Some(Answer {
                stream: Some(judged.into()),
                lacks_next: self.lacks_next,
                has_error: self.has_error,
                ..Answer::of([page])
            }));
        }
        // Without `--next`, pages are asked for by number, and a miss ("not found") says that the
        // previous page was the last. That miss is not part of the answer.
        let is_past_end = judged.is_counted
            && !self.gathered.is_empty()
            && endpoint.rules.is_miss(&endpoint.rules.content(&page));
        if !is_past_end {
            self.gathered.push(page);
        }
        let Some(next) = judged.next? else {
            return Ok(Some(Answer {
                lacks_next: self.lacks_next,
                has_error: self.has_error,
                ..Answer::of(self.gathered.drain(..))
            }));
        };
        self.current = next;
        Ok(None)
    }

    /// Counts the items of a page, and works out whether another page follows and how to ask for
    /// it.
    fn judge(
        &mut self,
        page: &Response,
        chain: &RedirectChain,
        paging: &Paging,
        endpoint: &Endpoint,
    ) -> Result<StreamedPage, Failure> {
        let rules = &endpoint.rules;
        let mut count = self.current.position.count;
        let is_answered = rules.statuses.meaning(page.status) == Some(Meaning::Answer);
        // `--accept` and `--miss` apply only to the first page. A later page that is not a 2xx
        // fails the request, since the list would otherwise be cut short unnoticed. The exception
        // is a miss when there is no `--next`: then only a miss or an empty page can signal the
        // end.
        if count.before > 0
            && !(200..300).contains(&page.status)
            && (is_answered || paging.next.is_some())
        {
            return Err(
                Failure::new(Kind::Pages, format!("page {} is lost", count.before + 1))
                    .with_status(page.status),
            );
        }
        let judged = |count, next| {
            Ok(StreamedPage {
                count,
                is_counted: paging.next.is_none(),
                next,
                cursors: None,
            })
        };
        let last = |count| judged(count, Ok(None));
        let mut content = rules.content(page);
        content.count = count;
        if !is_answered || paging.next.is_none() && rules.is_miss(&content) {
            return last(count);
        }
        let list = match PageList::among(paging.lists, &content) {
            // The same expression will fail again when values are selected from the answer. Until
            // then the pages go on, so that the whole answer is cached, and the user can mend the
            // expression without paying again.
            Err(failure)
                if failure.kind == Kind::Expression && !paging.streams && paging.next.is_some() =>
            {
                Default::default()
            }
            list => list?,
        };
        count.items += list.count;
        content.count = count;
        let mut is_last = paging.keeps_cursor && paging.goes_on.is_none() && list.count == 0;
        if let Some(goes_on) = &paging.goes_on
            && !content.passes(&paging.goes_on)?
        {
            // A condition whose fields are misspelt would end every list at its first page, so the
            // user is warned if that page has none of the fields.
            let fields = goes_on.places();
            let is_missing = |field: &Path| matches!(content.value_at(field.place()), Ok(None));
            self.lacks_next =
                count.before == 0 && !fields.is_empty() && fields.iter().all(is_missing);
            if !paging.keeps_cursor {
                return last(count);
            }
            is_last = true;
        }
        let mut next = PagePosition {
            count: PageCount {
                before: count.before + 1,
                ..count
            },
            ..PagePosition::default()
        };
        match &paging.next {
            Some(source) => {
                let found = source.read(&content)?;
                // If the first page has nothing at `--next`, the user is warned of a possible
                // misspelling. `@link` is exempt: it cannot be misspelt, and an answer of one page
                // has no Link header.
                self.lacks_next |=
                    count.before == 0 && found.is_none() && source.written != "@link";
                let Some(value) = found.and_then(next_value) else {
                    return last(count);
                };
                if let Err(failure) = address(&mut next, &value, source, paging, chain) {
                    return judged(count, Err(failure));
                }
            }
            None if list.is_object && paging.goes_on.is_none() => {
                let failure = Failure::new(
                    Kind::Pages,
                    "the page is no list, so nothing would end the pages",
                );
                return Err(failure
                    .with_hint("name the list with --split or --select, or the end with --while; if a page may hold one bare item, write the list as '.row // [] | arrays // [.]'"));
            }
            None if list.count == 0 => return last(count),
            None => {}
        }
        if is_last {
            self.for_later_run = Some(next);
            return last(count);
        }
        let mut seen = lock(&self.current.seen);
        seen.insert(xxh3_64(chain.request.url.as_str().as_bytes()));
        // Some search services return the same cursor for every page. So a repeated cursor or link
        // counts as a loop only if the items are repeated too.
        let is_asked_again = next
            .cursor
            .iter()
            .chain(&next.link)
            .all(|text| !seen.insert(xxh3_64(text.as_bytes())));
        if is_asked_again && list.count == 0 {
            return last(count);
        }
        // A list that grows at its start can push the items of one page onto the next. Under
        // `--since`, a reading of the list drops such repeats, so it takes a page a few times
        // before that counts as a loop.
        let times_allowed = if endpoint.is_incremental { 4 } else { 1 };
        let is_allowed = (0..times_allowed).any(|time| seen.insert(list.hash ^ time));
        if !is_allowed && is_asked_again {
            let failure = Failure::new(
                Kind::Pages,
                format!(
                    "the pages loop: page {} has the items of an earlier one",
                    next.count.before
                ),
            );
            return Err(failure.with_hint(
                "check the name of the paging parameter, or end the pages with --while",
            ));
        }
        let next = match paging
            .max_pages
            .filter(|most| next.count.before >= u64::from(*most))
        {
            Some(most) => Err(Failure::new(
                Kind::Pages,
                format!("more than {most} pages (--max-pages)"),
            )),
            None => Ok(Some(PageRequest {
                position: next,
                seen: self.current.seen.clone(),
            })),
        };
        judged(count, next)
    }
}

/// What `--next` finds, unless that is one of the ways to say that there is no more.
fn next_value(found: Bytes) -> Option<Bytes> {
    let is_end = |value: &Bytes| {
        matches!(
            &**value,
            b"null" | b"false" | b"0" | b"\"\"" | b"\"null\"" | b"\"0\""
        )
    };
    only_value(found).filter(|value| !is_end(value))
}

/// Unwraps an array of one string, and takes an empty array for no value. A JSONPath filter gives
/// an array even when it has one match.
fn only_value(found: Bytes) -> Option<Bytes> {
    match json::elements(&found).map(Vec::from_iter).as_deref() {
        Some([]) => None,
        Some([only]) if only.starts_with(b"\"") => Some(found.slice_ref(only)),
        _ => Some(found),
    }
}

/// Puts the `value` that `--next` found into `next`, as a cursor or as a link.
fn address(
    next: &mut PagePosition,
    value: &[u8],
    source: &ResponseSource,
    paging: &Paging,
    chain: &RedirectChain,
) -> Result<(), Failure> {
    if paging.by_cursor {
        next.cursor = Some(String::from_utf8_lossy(value).into());
        return Ok(());
    }
    // Only text that looks like a URL is followed. A cursor would otherwise be resolved as a
    // relative URL, and the wrong resource would be fetched.
    let is_link = |text: &str| {
        value.starts_with(b"\"") && (source.written == "@link" || text.contains(['/', '?']))
    };
    let link = json::text_of(value)
        .filter(|text| is_link(text))
        .ok_or_else(|| {
            Failure::new(
                Kind::Pages,
                format!("--next {} is not a URL", source.written),
            )
            .with_hint("for a cursor, put ${@cursor} in the request")
        })?;
    let url = chain
        .resolve(&link)
        .ok_or_else(|| Failure::new(Kind::Pages, "the next page is not an HTTP URL"))?;
    next.link = Some(url.into());
    next.has_crossed_origin = chain.has_crossed_origin;
    Ok(())
}
