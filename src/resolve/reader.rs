//! The thread that reads the cache file, and the queue in front of it.

use std::collections::BTreeMap;
use std::io;

use crossbeam_channel::Sender;

use super::{Context, Notice};
use crate::cache::{CacheFile, CacheQuery, Findings};
use crate::threads;

/// Two rounds under way keep the thread busy.
const ROUNDS: usize = 2;
const MOST_IN_A_ROUND: usize = 1024;
const BYTES_IN_A_ROUND: usize = 4 << 20;

pub struct CacheReader {
    /// By the record's order, then by arrival.
    queue: BTreeMap<(u64, u64), CacheQuery>,
    arrivals: u64,
    rounds: Sender<Vec<CacheQuery>>,
    under_way: usize,
    /// Follows the size of the answers, so that large ones do not flood memory.
    round_size: usize,
}

impl CacheReader {
    pub fn start(cache: &'static CacheFile, context: &'static Context) -> io::Result<Self> {
        let (rounds, inbox) = crossbeam_channel::unbounded();
        threads::spawn("cache", move || {
            inbox
                .iter()
                .for_each(|queries| (context.notify)(Notice::Found(cache.look_up(queries))));
        })?;
        Ok(Self {
            queue: BTreeMap::new(),
            arrivals: 0,
            rounds,
            under_way: 0,
            round_size: 8,
        })
    }

    pub fn add(&mut self, query: CacheQuery) {
        self.arrivals += 1;
        self.queue.insert((query.order, self.arrivals), query);
    }

    pub fn is_busy(&self) -> bool {
        self.under_way > 0 || !self.queue.is_empty()
    }

    pub fn send(&mut self, hold_after: Option<u64>) {
        while self.under_way < ROUNDS {
            let next = || {
                let first = self.queue.first_entry()?;
                hold_after
                    .is_none_or(|limit| first.key().0 <= limit)
                    .then(|| first.remove())
            };
            let round: Vec<_> = std::iter::from_fn(next).take(self.round_size).collect();
            if round.is_empty() || self.rounds.send(round).is_err() {
                return;
            }
            self.under_way += 1;
        }
    }

    pub fn finished(&mut self, findings: &Findings) {
        self.under_way -= 1;
        let count = findings.hits.len() + findings.misses.len();
        let fitting = BYTES_IN_A_ROUND * count / findings.bytes.max(1);
        self.round_size = fitting.clamp(1, MOST_IN_A_ROUND.min(4 * self.round_size));
    }
}
