//! `--batch`: its options, and what a run has learnt of how its service treats batches.

use std::sync::Mutex;
use std::time::Duration;

use crate::expr::Expr;
use crate::threads::lock;

/// When this many values have been rejected alone, and no batch accepted, the request itself is wrong.
const SINGLES_TO_TRY: usize = 5;

pub struct Batching {
    pub wait: Duration,
    pub results: Option<Expr>,
    /// `None` when nothing uses the response.
    pub correlation: Option<Correlation>,
    learnt: Mutex<Learnt>,
}

/// How the results of a batch are matched to its values.
pub enum Correlation {
    Position,
    /// Each result has its value's position here.
    Index(Expr),
    Keys,
    Echo(Expr),
}

#[derive(Default)]
struct Learnt {
    size: usize,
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
    pub fn new(
        size: usize,
        wait: Duration,
        results: Option<Expr>,
        correlation: Option<Correlation>,
    ) -> Self {
        let learnt = Learnt {
            size,
            ..Learnt::default()
        };
        Self {
            wait,
            results,
            correlation,
            learnt: learnt.into(),
        }
    }

    /// The most values in a batch: `--batch`, or fewer once the service has shown a limit.
    pub fn size(&self) -> usize {
        lock(&self.learnt).size
    }

    pub fn correlates_by_name(&self) -> bool {
        matches!(
            self.correlation,
            Some(Correlation::Keys | Correlation::Echo(_))
        )
    }

    /// One value can draw such a status for its whole batch. `is_miss` is what `--miss` makes of it.
    pub fn rejected(&self, status: u16, is_miss: bool, values: usize) -> Rejection {
        let mut learnt = lock(&self.learnt);
        learnt.singles_rejected += usize::from(values == 1);
        if matches!(status, 413 | 414) && values > 1 {
            learnt.size = learnt.size.min(values.div_ceil(2));
            return Rejection::Halve;
        }
        match is_miss {
            _ if values == 1 => Rejection::Final,
            true if learnt.leaves_out => Rejection::Final,
            true => Rejection::Halve,
            false if !matches!(status, 400 | 404 | 422) => Rejection::Final,
            false if learnt.has_accepted => Rejection::Halve,
            false if learnt.singles_rejected >= SINGLES_TO_TRY => Rejection::Final,
            // The first sample is still under way.
            false if std::mem::replace(&mut learnt.has_sampled, true) => Rejection::Sample(1),
            false => Rejection::Sample(SINGLES_TO_TRY.min(values)),
        }
    }

    /// Takes in a 2xx. If the values that it left out are to be asked for again, says how many at a
    /// time: a service may answer only so many. `were_left_out` says that this was such a request.
    pub fn accepted(&self, results: usize, left_out: usize, were_left_out: bool) -> Option<usize> {
        let mut learnt = lock(&self.learnt);
        learnt.has_accepted = true;
        learnt.leaves_out |= left_out > 0;
        learnt.most_results = learnt.most_results.max(results);
        learnt.is_limited |= were_left_out && results > 0;
        learnt.omissions_were_misses |= were_left_out && results == 0;
        let may_be_limit = if learnt.is_limited {
            // Only so many are known to be read, whether the limit is on values or on results.
            learnt.size = learnt.size.min(learnt.most_results);
            results + left_out > learnt.size
        } else {
            results > 0 && (!learnt.omissions_were_misses || results == learnt.most_results)
        };
        (left_out > 0 && may_be_limit).then_some(learnt.size)
    }
}
