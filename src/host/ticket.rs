//! A hop (one HTTP request of a job) from when it is admitted until it ends.

use std::time::Instant;

use super::retry::RetryBudget;

pub type HostId = i64;

/// Decides which of two jobs goes first: the one with the lower rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// The job's rank in the queue, which is the position of its first record among those in
    /// progress.
    pub order: u64,
    /// Counts the jobs as they are submitted, so that no two have the same rank. The parts of a
    /// batch are counted downwards from zero. So one batch is taken apart to the end before the
    /// next, and a service that rejects every value is soon found out.
    pub submission: i64,
}

/// When a request was sent, and its number among the requests sent to its host, from 1.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub serial: u64,
    pub at: Instant,
}

/// What can be sent as a trial, which goes alone to test the host while a circuit is open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trial {
    /// The job whose failure opened the circuit.
    Own(Rank),
    /// A job that has not been tried. It is picked at random, since bad records often come in runs.
    Untried,
    /// The newest part of a batch that was taken apart.
    Part,
    /// The job whose last failure is longest ago.
    Tried,
    /// The first job in input order. Side effects (requests that may not be repeated) must keep
    /// that order, so they have no other trial.
    Oldest,
    /// A lookup that is known to succeed.
    Probe,
}

/// The permission to send one hop. The ticket must go back to [`super::Scheduler::finish`].
#[must_use]
pub struct Ticket {
    pub(super) host: HostId,
    pub step: usize,
    pub(super) rank: Rank,
    pub(super) budget: RetryBudget,
    pub(super) sent: Stamp,
    /// Which of the host's quotas the request was expected to draw on, as a hash of the quota's
    /// name.
    pub(super) bucket: u64,
    pub(super) trial: Option<Trial>,
    /// The job's [`super::Work::size`]. It is zero unless `--budget` bounds the step.
    pub(super) size: u64,
    /// If this hop succeeds, the host would like to keep it as a probe, to send again when the host
    /// must be tested.
    pub wants_probe: bool,
}

impl Ticket {
    /// The order of the job. A probe belongs to no record, and so has none.
    pub(super) fn order(&self) -> Option<u64> {
        (!self.is_probe()).then_some(self.rank.order)
    }

    pub(super) fn is_probe(&self) -> bool {
        self.trial == Some(Trial::Probe)
    }
}
