//! The options that make a step ask for pages.

use crate::expr::Expr;
use crate::response::ResponseSource;

/// How a step finds its next page.
pub struct Paging {
    /// Without it, the request counts its pages, and an empty one is the last.
    pub next: Option<ResponseSource>,
    /// The request has `${@cursor}`; otherwise `next` holds a URL.
    pub by_cursor: bool,
    /// `--while`
    pub goes_on: Option<Expr>,
    pub max_pages: Option<u32>,
    /// The sources among which is the list that says how many items a page has.
    pub lists: &'static [ResponseSource],
    /// Under `--split` each page is an answer of its own, which is neither shared nor cached.
    pub streams: bool,
}
