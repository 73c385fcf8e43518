//! What a service said, before any step has read it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::client::LARGE_BODY;
use crate::expr::PageCount;
use crate::failure::Failure;
use crate::output::{DownloadFile, PagePosition};

/// All that a service said to one request, before any step has read it.
#[derive(Default)]
pub struct Answer {
    /// The responses, one for each page. There are none if the request was in a batch that had no
    /// result for it.
    pub pages: SmallVec<[Response; 1]>,
    /// Under `--save`, the file that holds the body. The body is also in `pages` only if something
    /// needs it in memory.
    pub file: Option<Arc<DownloadFile>>,
    /// Present if this answer is a single page of a longer list, as under `--split`.
    pub stream: Option<Box<StreamedPage>>,
    /// The first page has nothing at all at the path that `--next` names, or at those that `--while`
    /// reads, so they may be misspelt.
    pub lacks_next: bool,
    /// A page is a 2xx that reports an error. Such an answer is not stored in the cache file.
    pub has_error: bool,
    /// For a value that its batch had no result for: a result of that batch for a value that was
    /// not asked for, with its secrets masked. The summary shows it as an example of what came
    /// instead.
    pub stray_result: Option<Arc<str>>,
}

#[derive(Clone)]
pub struct StreamedPage {
    /// The number of pages before this page, and of items up to the end of this page.
    pub count: PageCount,
    /// There is no `--next`, and pages are asked for by number or offset. So a miss ("not found")
    /// may be how the service says that the pages have ended.
    pub is_counted: bool,
    /// The page that follows, or why it cannot be asked for.
    pub next: Result<Option<PageRequest>, Failure>,
    pub cursors: Option<Box<Cursors>>,
}

/// Under `--since @cursor`, where a later run goes on if this page is the last: at `next`, or else
/// at this page again.
#[derive(Clone)]
pub struct Cursors {
    pub own: PagePosition,
    /// The page that this one names as its next, although the pages end here for now.
    pub next: Option<PagePosition>,
}

#[derive(Clone, Default)]
pub struct PageRequest {
    pub position: PagePosition,
    /// Hashes of the lists, URLs and cursors of the earlier pages, by which a loop is detected.
    pub seen: Arc<Mutex<HashSet<u64>>>,
}

impl Answer {
    pub fn of(pages: impl IntoIterator<Item = Response>) -> Self {
        Self {
            pages: pages.into_iter().collect(),
            ..Self::default()
        }
    }

    /// The size of the bodies that are in memory.
    pub fn body_bytes(&self) -> usize {
        self.pages.iter().map(|page| page.body.len()).sum()
    }

    /// Whether the answer is a download whose whole body is not in memory, and so cannot be stored.
    pub fn is_only_in_file(&self) -> bool {
        let file = self.file.as_ref();
        file.is_some_and(|file| file.length != self.body_bytes() as u64)
    }

    /// Whether taking values from the answer may take long, or needs the disk. The caller then does that
    /// on a thread of its own, so that other requests are not held up.
    pub fn is_large(&self) -> bool {
        self.file.is_some() || self.body_bytes() as u64 >= LARGE_BODY
    }

    /// Roughly how many bytes of memory the answer holds.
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
    /// The URL that gave the response, with its secrets masked.
    pub url: String,
    pub headers: http::HeaderMap,
    pub body: Bytes,
}

impl Response {
    pub fn date(&self) -> Option<SystemTime> {
        let header = self.headers.get(http::header::DATE)?;
        httpdate::parse_http_date(header.to_str().ok()?).ok()
    }
}
