//! The requests that wait to be looked up in the cache file.

use std::collections::BTreeMap;

use super::delivery::Delivery;
use super::request::{NewRequest, RequestId};

/// A read is a set of requests that are looked up together. Two reads under way keep the cache
/// thread busy.
const MOST_UNDER_WAY: usize = 2;
const FIRST_READ: usize = 8;
const MOST_IN_A_READ: usize = 1024;
const BYTES_IN_A_READ: usize = 4 << 20;

/// What the cache file has for the requests of one read.
#[derive(Default)]
pub struct Findings {
    pub hits: Vec<(NewRequest, Delivery)>,
    /// The requests with no usable answer. The flag says that the file does hold an entry, which
    /// may be revalidated.
    pub misses: Vec<(NewRequest, bool)>,
    pub bytes: usize,
}

#[derive(Default)]
pub struct CacheQueue {
    /// The requests, sorted by order (their rank in the input), so that those of the oldest record
    /// are looked up first.
    queue: BTreeMap<(u64, RequestId), NewRequest>,
    under_way: usize,
    /// How many requests the next read takes. It adapts to the size of the answers so far, so that
    /// a read of large answers does not fill the memory.
    read_size: Option<usize>,
}

impl CacheQueue {
    pub fn add(&mut self, request: NewRequest) {
        self.queue.insert((request.order, request.id()), request);
    }

    pub fn is_reading(&self) -> bool {
        self.under_way > 0
    }

    pub fn is_busy(&self) -> bool {
        self.under_way > 0 || !self.queue.is_empty()
    }

    /// The requests for the next read, among those whose order is at most `last`. `None` if
    /// there are none, or if enough reads are under way.
    pub fn next_read(&mut self, last: u64) -> Option<Vec<NewRequest>> {
        if self.under_way >= MOST_UNDER_WAY {
            return None;
        }
        let size = self.read_size.unwrap_or(FIRST_READ);
        let next = || {
            self.queue
                .first_entry()
                .filter(|first| first.key().0 <= last)
                .map(|first| first.remove())
        };
        let requests: Vec<_> = std::iter::from_fn(next).take(size).collect();
        if requests.is_empty() {
            return None;
        }
        self.under_way += 1;
        Some(requests)
    }

    pub fn finished(&mut self, findings: &Findings) {
        self.under_way -= 1;
        let count = findings.hits.len() + findings.misses.len();
        let fitting = BYTES_IN_A_READ * count / findings.bytes.max(1);
        let most = MOST_IN_A_READ.min(4 * self.read_size.unwrap_or(FIRST_READ));
        self.read_size = Some(fitting.clamp(1, most));
    }
}
