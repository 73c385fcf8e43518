//! `--batch`: its options, and what a run has learnt of how its service treats batches.

use std::time::Duration;

use crate::expr::Expr;

/// When this many values have been rejected alone, and no batch accepted, the request itself is wrong.
const SINGLES_TO_TRY: usize = 5;

pub struct Batching {
    pub size: usize,
    pub wait: Duration,
    pub results: Option<Expr>,
    /// `None` when nothing uses the response.
    pub correlation: Option<Correlation>,
}

/// How the results of a batch are matched to its values.
pub enum Correlation {
    Position,
    /// Each result has its value's position here.
    Index(Expr),
    Keys,
    /// Every value gets all of the results.
    All,
    Echo(Expr),
}

#[derive(Default)]
pub struct Learnt {
    /// Set once the service has shown that it takes fewer values than `--batch`.
    size: Option<usize>,
    has_accepted: bool,
    has_sampled: bool,
    singles_rejected: usize,
    /// A 2xx has left values out, so that is how this service says that it does not know one.
    leaves_out: bool,
    /// Values that were left out have been asked for again, and none came back.
    omissions_were_misses: bool,
    most_results: usize,
    /// Some came back, so the service answers only so many values at once.
    is_limited: bool,
}

/// What to do with a lookup batch that was rejected as a whole.
#[derive(Debug, PartialEq)]
pub enum Rejection {
    /// It holds for every value.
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

    /// One value can draw such a status for its whole batch. `is_miss` is what `--miss` makes of it.
    pub fn rejected(&mut self, status: u16, is_miss: bool, values: usize) -> Rejection {
        self.singles_rejected += usize::from(values == 1);
        if matches!(status, 413 | 414) && values > 1 {
            self.limit_size(values.div_ceil(2));
            return Rejection::Halve;
        }
        match is_miss {
            _ if values == 1 => Rejection::Final,
            true if self.leaves_out => Rejection::Final,
            true => Rejection::Halve,
            false if !matches!(status, 400 | 404 | 422) => Rejection::Final,
            false if self.has_accepted => Rejection::Halve,
            false if self.singles_rejected >= SINGLES_TO_TRY => Rejection::Final,
            // The first sample is still under way.
            false if std::mem::replace(&mut self.has_sampled, true) => Rejection::Sample(1),
            false => Rejection::Sample(SINGLES_TO_TRY.min(values)),
        }
    }

    /// Takes in a 2xx. If the values that it left out are to be asked for again, says how many at a
    /// time: a service may answer only so many. `were_left_out` says that this was such a request.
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
            // Only so many are known to be read, whether the limit is on values or on results.
            results + left_out > self.limit_size(self.most_results)
        } else {
            results > 0 && (!self.omissions_were_misses || results == self.most_results)
        };
        (left_out > 0 && may_be_limit).then_some(self.size(batching))
    }
}
