//! The requests that wait to be looked up in the cache file.

use std::collections::BTreeMap;

use super::delivery::Delivery;
use super::request::{NewRequest, RequestId};

/// A round is a set of requests that are looked up together. Two rounds under way keep the cache
/// thread busy.
const ROUNDS: usize = 2;
const FIRST_ROUND: usize = 8;
const MOST_IN_A_ROUND: usize = 1024;
const BYTES_IN_A_ROUND: usize = 4 << 20;

/// What the cache file has for one round of requests.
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
    /// How many requests the next round takes. It adapts to the size of the answers so far, so that
    /// a round of large answers does not fill the memory.
    round_size: Option<usize>,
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

    /// The next round of requests to look up, among those whose order is at most `last`. `None` if
    /// there are none, or if enough rounds are under way.
    pub fn next_round(&mut self, last: u64) -> Option<Vec<NewRequest>> {
        if self.under_way >= ROUNDS {
            return None;
        }
        let size = self.round_size.unwrap_or(FIRST_ROUND);
        let next = || {
            self.queue
                .first_entry()
                .filter(|first| first.key().0 <= last)
                .map(|first| first.remove())
        };
        let round: Vec<_> = std::iter::from_fn(next).take(size).collect();
        if round.is_empty() {
            return None;
        }
        self.under_way += 1;
        Some(round)
    }

    pub fn finished(&mut self, findings: &Findings) {
        self.under_way -= 1;
        let count = findings.hits.len() + findings.misses.len();
        let fitting = BYTES_IN_A_ROUND * count / findings.bytes.max(1);
        let most = MOST_IN_A_ROUND.min(4 * self.round_size.unwrap_or(FIRST_ROUND));
        self.round_size = Some(fitting.clamp(1, most));
    }
}
