//! The options that make a step ask for pages.

use crate::expr::Expr;
use crate::response::ResponseSource;

/// How a step finds its next page.
pub struct Paging {
    /// `--next`: selects the cursor or the link for the next page. If it is `None`, pages are asked
    /// for by number or offset, and an empty page is the last.
    pub next: Option<ResponseSource>,
    /// The request has `${@cursor}`; otherwise `next` holds a URL.
    pub by_cursor: bool,
    /// `--while`: another page is asked for only if this condition holds for the current one.
    pub goes_on: Option<Expr>,
    /// Under `--since @cursor`, a later run goes on from the last cursor or link. Such a list may
    /// have a next page for ever, so an empty page is the last, unless `goes_on` says which is.
    pub keeps_cursor: bool,
    pub max_pages: Option<u32>,
    /// The sources to try when looking for a page's list, whose length is the page's number of
    /// items.
    pub lists: &'static [ResponseSource],
    /// Under `--split` each page is an answer of its own, which is neither shared nor cached.
    pub streams: bool,
}
