//! What a service said, before any step has read it.

use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::output::DownloadFile;

/// All that a service said to one request, before any step has read it.
#[derive(Default)]
pub struct Answer {
    /// Empty for a value that its batch had no result for.
    pub pages: SmallVec<[Response; 1]>,
    /// Under `--save`, the body. The page then holds it too only if something needs it.
    pub file: Option<Arc<DownloadFile>>,
}

impl Answer {
    pub fn of(pages: impl IntoIterator<Item = Response>) -> Self {
        Self {
            pages: pages.into_iter().collect(),
            file: None,
        }
    }

    pub fn weight(&self) -> usize {
        const PER_HEADER: usize = 160;
        let weight =
            |page: &Response| page.body.len() + page.url.len() + page.headers.len() * PER_HEADER;
        size_of::<Self>() + self.pages.iter().map(weight).sum::<usize>()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Response {
    pub status: u16,
    /// Masked.
    pub url: String,
    pub headers: http::HeaderMap,
    pub body: Bytes,
}
