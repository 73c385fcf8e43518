//! Keeps back enough of a dwindling allowance for the records that have begun to ask. Spent on newer
//! ones, it would buy answers that are never written.

use std::collections::BTreeMap;

/// What a record with pages or polls is expected to take, until one has ended.
const UNKNOWN_NEED: u64 = 64;
/// What a job may take beyond its next hop: a retry and a probe, or redirects.
const FOR_TROUBLE: u64 = 2;

pub struct Reserve {
    /// The requests that each unfinished record has sent, by its order.
    open: BTreeMap<u64, u64>,
    /// Those that they are still expected to send.
    owed: u64,
    /// Jobs that have been sent and have not ended.
    pub under_way: u64,
    /// One for each step that sends no batches.
    least: u64,
    is_open_ended: bool,
    ended: u64,
    sent_by_ended: u64,
    reviews_skipped: usize,
}

impl Reserve {
    pub fn new(least: u64, is_open_ended: bool) -> Self {
        Self {
            open: BTreeMap::new(),
            owed: 0,
            under_way: 0,
            least: least.max(1),
            is_open_ended,
            ended: 0,
            sent_by_ended: 0,
            reviews_skipped: 0,
        }
    }

    /// The requests that a record is expected to take.
    fn need(&self) -> u64 {
        match (self.sent_by_ended + self.ended / 2).checked_div(self.ended) {
            None if self.is_open_ended => UNKNOWN_NEED,
            mean => mean.unwrap_or(0).max(self.least),
        }
    }

    pub fn sent(&mut self, order: u64) {
        let need = self.need();
        let sent = self.open.entry(order).or_insert(0);
        self.owed += if *sent == 0 { need } else { 0 };
        self.owed = self.owed.saturating_sub(u64::from(*sent < need));
        *sent += 1;
    }

    /// Forgets the records that have ended. With many open ones it looks only now and then.
    pub fn review(&mut self, is_open: impl Fn(u64) -> bool) {
        self.reviews_skipped += 1;
        if self.reviews_skipped * 64 < self.open.len() {
            return;
        }
        for (_, sent) in self.open.extract_if(.., |order, _| !is_open(*order)) {
            (self.ended, self.sent_by_ended) = (self.ended + 1, self.sent_by_ended + sent);
        }
        let need = self.need();
        (self.owed, self.reviews_skipped) = (
            self.open
                .values()
                .map(|sent| need.saturating_sub(*sent))
                .sum(),
            0,
        );
    }

    /// If `left` requests are too few for one more record, the highest order below `end` that has begun.
    pub fn last_affordable(&self, left: u64, end: u64) -> Option<u64> {
        let is_short = left < self.owed + FOR_TROUBLE * self.under_way + self.need();
        is_short.then(|| {
            self.open
                .range(..end)
                .next_back()
                .map_or(0, |(order, _)| *order)
        })
    }
}
