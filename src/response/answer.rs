//! What a service said, before any step has read it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use smallvec::SmallVec;

use crate::client::LARGE_BODY;
use crate::expr::PageCount;
use crate::failure::Failure;
use crate::output::{DownloadFile, PagePosition};

/// All that a service said to one request, before any step has read it.
#[derive(Default)]
pub struct Answer {
    /// Empty for a value that its batch had no result for.
    pub pages: SmallVec<[Response; 1]>,
    /// Under `--save`, the body. The page then holds it too only if something needs it.
    pub file: Option<Arc<DownloadFile>>,
    /// Where pages stream, this is one of them.
    pub stream: Option<Box<StreamedPage>>,
    /// The place that `--next` names is not in its first page at all, so it may be misspelt.
    pub lacks_next: bool,
}

#[derive(Clone)]
pub struct StreamedPage {
    /// With its own items.
    pub count: PageCount,
    /// The request counts its pages, so a miss may be how the service says that they have ended.
    pub is_counted: bool,
    /// The page that follows, or why it cannot be asked for.
    pub next: Result<Option<PageRequest>, Failure>,
}

#[derive(Clone, Default)]
pub struct PageRequest {
    pub position: PagePosition,
    /// Hashes of the lists and addresses of the pages before it.
    pub seen: Arc<Mutex<HashSet<u64>>>,
}

impl Answer {
    pub fn of(pages: impl IntoIterator<Item = Response>) -> Self {
        Self {
            pages: pages.into_iter().collect(),
            ..Self::default()
        }
    }

    /// Whether reading it may take long, or needs the disk.
    pub fn is_large(&self) -> bool {
        let bytes: usize = self.pages.iter().map(|page| page.body.len()).sum();
        self.file.is_some() || bytes as u64 >= LARGE_BODY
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
