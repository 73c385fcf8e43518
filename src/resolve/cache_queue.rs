//! The requests that wait to be looked up in the cache file.

use std::collections::BTreeMap;

use super::delivery::Delivery;
use super::request::{NewRequest, RequestId};

/// Two rounds under way keep the cache thread busy.
const ROUNDS: usize = 2;
const FIRST_ROUND: usize = 8;
const MOST_IN_A_ROUND: usize = 1024;
const BYTES_IN_A_ROUND: usize = 4 << 20;

/// What the cache file has for one round of requests.
#[derive(Default)]
pub struct Findings {
    pub hits: Vec<(NewRequest, Delivery)>,
    /// Each with whether an expired answer is there.
    pub misses: Vec<(NewRequest, bool)>,
    pub bytes: usize,
}

#[derive(Default)]
pub struct CacheQueue {
    /// The oldest record's come first.
    queue: BTreeMap<(u64, RequestId), NewRequest>,
    under_way: usize,
    /// Follows the size of the answers, so that large ones do not flood memory.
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

    /// The next requests to look up, of records up to `last`.
    pub fn next_round(&mut self, last: u64) -> Option<Vec<NewRequest>> {
        let size = (self.under_way < ROUNDS).then_some(self.round_size.unwrap_or(FIRST_ROUND))?;
        let next = || {
            self.queue
                .first_entry()
                .filter(|first| first.key().0 <= last)
                .map(|first| first.remove())
        };
        let round: Vec<_> = std::iter::from_fn(next).take(size).collect();
        self.under_way += usize::from(!round.is_empty());
        (!round.is_empty()).then_some(round)
    }

    pub fn finished(&mut self, findings: &Findings) {
        self.under_way -= 1;
        let count = findings.hits.len() + findings.misses.len();
        let fitting = BYTES_IN_A_ROUND * count / findings.bytes.max(1);
        let most = MOST_IN_A_ROUND.min(4 * self.round_size.unwrap_or(FIRST_ROUND));
        self.round_size = Some(fitting.clamp(1, most));
    }
}
