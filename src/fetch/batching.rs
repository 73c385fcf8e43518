//! `--batch`: its options, and what a run has learnt of how its service treats batches.

use std::time::Duration;

use super::node_results::NodeResults;
use crate::expr::Expr;

/// When this many values have been rejected alone, and no batch has been accepted, the fault is
/// taken to be in the request's template and not in the values. Batches are then no longer taken
/// apart.
const SINGLES_TO_TRY: usize = 5;

pub struct Batching {
    pub size: usize,
    /// How long a batch that is not full waits for more requests.
    pub wait: Duration,
    /// `--batch-results`: selects the results from the response.
    pub results: Option<Expr>,
    /// `--batch-results`, if it is XPath.
    pub nodes: Option<NodeResults>,
    /// How results are matched to values. `None` when nothing uses the response.
    pub correlation: Option<Correlation>,
}

/// How the results of a batch are matched to its values.
pub enum Correlation {
    Position,
    /// The expression reads, from each result, the index of its value in the batch.
    Index(Expr),
    /// The results are an object, whose members are named after the values.
    Keys,
    /// Every value gets all of the results.
    All,
    /// The expression reads, from each result, the value that it is for.
    Echo(Expr),
}

#[derive(Default)]
pub struct Learnt {
    /// Set once the service has shown that it takes fewer values than `--batch`.
    size: Option<usize>,
    has_accepted: bool,
    has_sampled: bool,
    singles_rejected: usize,
    /// A 2xx response has had no result for some values. So this service leaves out a value that it
    /// does not know, and does not reject the whole batch for it.
    leaves_out: bool,
    /// Values that were left out have been asked for again, and still got no result.
    omissions_were_misses: bool,
    /// The most results that one response has had.
    most_results: usize,
    /// Values that were left out got results when they were asked for again. So the service answers
    /// only a limited number of values at once.
    is_limited: bool,
}

/// What to do with a lookup batch that was rejected as a whole.
#[derive(Debug, PartialEq)]
pub enum Rejection {
    /// The rejection holds for every value, so nothing is sent again.
    Final,
    Halve,
    /// Send this many values alone, and the rest together, to see if any request is accepted.
    Sample(usize),
}

impl Batching {
    pub fn correlates_by_name(&self) -> bool {
        matches!(
            self.correlation,
            Some(Correlation::Keys | Correlation::Echo(_))
        )
    }
}

impl Learnt {
    /// The most values in a batch.
    pub fn size(&self, batching: &Batching) -> usize {
        self.size.unwrap_or(batching.size)
    }

    fn limit_size(&mut self, size: usize) -> usize {
        *self
            .size
            .insert(self.size.map_or(size, |known| known.min(size)))
    }

    /// Decides what to do with a batch of `values` values that was rejected with `status`. A single
    /// bad value can cause that for its whole batch. `is_miss` says that `--miss` names the status.
    pub fn rejected(&mut self, status: u16, is_miss: bool, values: usize) -> Rejection {
        if values == 1 {
            self.singles_rejected += 1;
        }
        if matches!(status, 413 | 414) && values > 1 {
            self.limit_size(values.div_ceil(2));
            return Rejection::Halve;
        }
        if values == 1 || is_miss && self.leaves_out {
            return Rejection::Final;
        }
        if is_miss {
            return Rejection::Halve;
        }
        if !matches!(status, 400 | 404 | 422) {
            return Rejection::Final;
        }
        if self.has_accepted {
            return Rejection::Halve;
        }
        if self.singles_rejected >= SINGLES_TO_TRY {
            return Rejection::Final;
        }
        if self.has_sampled {
            // Another batch has already been sampled, and not all of its single values have been
            // answered yet. One more value is enough here.
            return Rejection::Sample(1);
        }
        self.has_sampled = true;
        Rejection::Sample(SINGLES_TO_TRY.min(values))
    }

    /// Learns from a 2xx response, which had `results` results and none for `left_out` values. A
    /// service may answer only a limited number of values at once. If that may be why values were
    /// left out, this returns the size of the batches in which to ask for them again.
    ///
    /// `were_left_out` says that this batch was itself made of values that had been left out.
    pub fn accepted(
        &mut self,
        batching: &Batching,
        results: usize,
        left_out: usize,
        were_left_out: bool,
    ) -> Option<usize> {
        self.has_accepted = true;
        self.leaves_out |= left_out > 0;
        self.most_results = self.most_results.max(results);
        self.is_limited |= were_left_out && results > 0;
        self.omissions_were_misses |= were_left_out && results == 0;
        let may_be_limit = if self.is_limited {
            // Later batches shrink to the most results ever seen, which is safe whether the service
            // limits values or results. Only a batch larger than that can have been cut short.
            results + left_out > self.limit_size(self.most_results)
        } else {
            results > 0 && (!self.omissions_were_misses || results == self.most_results)
        };
        (left_out > 0 && may_be_limit).then_some(self.size(batching))
    }
}
