//! A hop from when it is admitted until it ends.

use std::time::Instant;

use super::retry::RetryBudget;

pub type HostId = u64;

/// A job's place: its record's number, then the order of submission.
pub(super) type Rank = (u64, u64);

/// When a request was sent, and its place among those sent to its host, from 1.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub serial: u64,
    pub at: Instant,
}

/// What can be sent as a trial while a circuit is open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trial {
    /// The job whose failure opened the circuit.
    Own(Rank),
    /// A job that has not been tried, picked at random so that a run of bad records is left behind.
    Untried,
    /// The job whose last failure is longest ago.
    Tried,
    /// The first in input order, which side effects must keep.
    Oldest,
    /// A lookup that is known to succeed.
    Probe,
}

/// Leave to send one hop. It goes back to [`super::Scheduler::finish`].
#[must_use]
pub struct Ticket {
    pub(super) host: HostId,
    pub step: usize,
    pub(super) rank: Rank,
    pub(super) budget: RetryBudget,
    pub(super) sent: Stamp,
    pub(super) trial: Option<Trial>,
    /// If this hop succeeds, the host would like to keep it as a probe.
    pub wants_probe: bool,
}

impl Ticket {
    /// That of its job, unless it is a probe.
    pub(super) fn order(&self) -> Option<u64> {
        (!self.is_probe()).then_some(self.rank.0)
    }

    pub(super) fn is_probe(&self) -> bool {
        self.trial == Some(Trial::Probe)
    }
}
