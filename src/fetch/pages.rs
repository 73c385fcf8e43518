//! `--next`: gathers the pages of one answer, and finds the way to the next.

use std::collections::HashSet;

use bytes::Bytes;

use super::redirect::RedirectChain;
use crate::capsule::json;
use crate::failure::{Failure, Kind};
use crate::step::{Content, Endpoint, Meaning, Paging, Response};

pub enum NextPage {
    End,
    Link(String),
    Cursor(Bytes),
}

#[derive(Default)]
pub struct Pages {
    pub gathered: Vec<Response>,
    bytes: u64,
    seen: HashSet<(String, Option<Bytes>)>,
}

impl Pages {
    /// Refuses a request that this answer has made before.
    pub fn visit(&mut self, chain: &RedirectChain, cursor: Option<Bytes>) -> Result<(), Failure> {
        let is_new = self.seen.insert((chain.request.url.to_string(), cursor));
        if is_new {
            Ok(())
        } else {
            Err(Failure::new(
                Kind::Pages,
                "the pages loop: this page was seen before",
            ))
        }
    }

    pub fn add(
        &mut self,
        page: Response,
        paging: &Paging,
        endpoint: &Endpoint,
    ) -> Result<NextPage, Failure> {
        self.bytes += page.body.len() as u64;
        if self.bytes > endpoint.max_response {
            let cause = format!(
                "the pages together are over {} bytes (--max-response)",
                endpoint.max_response
            );
            return Err(Failure::new(Kind::TooLarge, cause));
        }
        // --accept and --miss speak of the first page: a list must not lose its end unnoticed.
        if !self.gathered.is_empty() && !(200..300).contains(&page.status) {
            let cause = format!("page {} is lost", self.gathered.len() + 1);
            return Err(Failure::new(Kind::Pages, cause).with_status(page.status));
        }
        let answered = endpoint.handler.statuses.meaning(page.status) == Some(Meaning::Answer);
        let next = if answered {
            paging
                .next
                .read(&Content::new(&page, endpoint.handler.format))?
        } else {
            None
        };
        // A single page has no link, and the name of that header cannot be misspelt.
        if answered && paging.next.written != "@link" {
            paging.next.note(next.is_some());
        }
        self.gathered.push(page);
        let Some(next) = next
            .and_then(only_value)
            .filter(|next| !matches!(&**next, b"null" | b"false" | b"\"\""))
        else {
            return Ok(NextPage::End);
        };
        if self.gathered.len() >= paging.max_pages as usize {
            return Err(Failure::new(
                Kind::Pages,
                format!("more than {} pages (--max-pages)", paging.max_pages),
            ));
        }
        match json::text_of(&next) {
            _ if paging.by_cursor => Ok(NextPage::Cursor(next)),
            Some(link) if next.starts_with(b"\"") && is_link(&link, paging) => {
                Ok(NextPage::Link(link.into_owned()))
            }
            _ => Err(Failure::new(
                Kind::Pages,
                format!("--next {} is not a URL", paging.next.written),
            )
            .with_hint("for a cursor, put ${@cursor} in the request")),
        }
    }
}

/// A JSONPath filter gives an array even for one match.
fn only_value(found: Bytes) -> Option<Bytes> {
    match json::elements(&found).map(Vec::from_iter).as_deref() {
        Some([]) => None,
        Some([only]) if only.starts_with(b"\"") => Some(found.slice_ref(only)),
        _ => Some(found),
    }
}

/// A bare token would resolve as a relative URL, and fetch something else.
fn is_link(text: &str, paging: &Paging) -> bool {
    paging.next.written == "@link" || text.contains(['/', '?'])
}
