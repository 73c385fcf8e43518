//! From a response to the values that a record gets.

mod content;
mod facts;
mod judge;
mod source;
mod staging;
mod status;

use std::sync::Arc;

use smallvec::SmallVec;

pub use content::{Content, Format};
pub use facts::{excerpt, next_link, status_failure};
pub use judge::{Download, Judge, Outcome, Output, Verdict};
pub use source::Source;
pub use staging::{Staged, Staging};
pub use status::{Meaning, RetryCause, StatusRules, Statuses};

use crate::store::Page;

/// All that a service said to one request, before any step has judged it.
#[derive(Default)]
pub struct Answer {
    /// Empty for a value that its batch had no result for.
    pub pages: SmallVec<[Page; 1]>,
    /// Under `--save`, the body. The page then holds it too only if something needs it.
    pub file: Option<Arc<Staged>>,
}

impl Answer {
    pub fn of(pages: impl IntoIterator<Item = Page>) -> Self {
        Self {
            pages: pages.into_iter().collect(),
            file: None,
        }
    }

    pub fn weight(&self) -> usize {
        const PER_HEADER: usize = 160;
        let weight =
            |page: &Page| page.body.len() + page.url.len() + page.headers.len() * PER_HEADER;
        size_of::<Self>() + self.pages.iter().map(weight).sum::<usize>()
    }
}
