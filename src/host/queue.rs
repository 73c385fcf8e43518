//! The jobs of one step that wait for one host.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use super::retry::{Refund, RetryBudget};
use super::ticket::{Rank, Trial};

pub(super) struct QueuedJob<J> {
    pub rank: Rank,
    pub budget: RetryBudget,
    pub job: J,
}

/// What becomes of a parked job once its host has been seen well.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    RetryAt(Instant),
    Failed,
    Refused,
}

pub(super) struct HostQueue<J> {
    untried: BTreeMap<Rank, Box<QueuedJob<J>>>,
    due: BTreeMap<Rank, Box<QueuedJob<J>>>,
    backing_off: BTreeMap<(Instant, Rank), Box<QueuedJob<J>>>,
    /// Jobs whose failure may be the host's, in the order that they failed.
    parked: VecDeque<(Verdict, Box<QueuedJob<J>>)>,
}

impl<J> HostQueue<J> {
    pub fn new() -> HostQueue<J> {
        HostQueue {
            untried: BTreeMap::new(),
            due: BTreeMap::new(),
            backing_off: BTreeMap::new(),
            parked: VecDeque::new(),
        }
    }

    pub fn has_untried(&self) -> bool {
        !self.untried.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.untried.is_empty()
            && self.due.is_empty()
            && self.backing_off.is_empty()
            && self.parked.is_empty()
    }

    pub fn push(&mut self, job: QueuedJob<J>) {
        self.untried.insert(job.rank, Box::new(job));
    }

    pub fn back_off(&mut self, job: QueuedJob<J>, until: Instant) {
        self.backing_off.insert((until, job.rank), Box::new(job));
    }

    pub fn park(&mut self, job: QueuedJob<J>, verdict: Verdict) {
        self.parked.push_back((verdict, Box::new(job)));
    }

    pub fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    pub fn parked_refusals(&self) -> usize {
        self.parked
            .iter()
            .filter(|(verdict, _)| *verdict == Verdict::Refused)
            .count()
    }

    /// Lets the jobs go on that failed before request `well` was sent. Gives those that have ended.
    pub fn unpark(&mut self, well: u64) -> Option<QueuedJob<J>> {
        loop {
            match self
                .parked
                .pop_front_if(|(_, job)| job.budget.last_failed < well)?
            {
                (Verdict::RetryAt(until), job) => self.back_off(*job, until),
                (_, job) => return Some(*job),
            }
        }
    }

    /// The failures since request `well` were the host's, so their jobs start again from there.
    pub fn refund(&mut self, well: u64, refund: Refund) {
        for (verdict, job) in std::mem::take(&mut self.parked) {
            match job.budget.is_owed(well, refund) {
                true => drop(self.due.insert(job.rank, job)),
                false => self.parked.push_back((verdict, job)),
            }
        }
        for job in self.due.values_mut().chain(self.backing_off.values_mut()) {
            job.budget.refund(well, refund);
        }
    }

    /// Ends the backoffs that are over.
    pub fn wake(&mut self, now: Instant) {
        while let Some(first) = self
            .backing_off
            .first_entry()
            .filter(|first| first.key().0 <= now)
        {
            let job = first.remove();
            self.due.insert(job.rank, job);
        }
    }

    /// When the next backoff is over.
    pub fn backoff_ends(&self) -> Option<Instant> {
        self.backing_off
            .first_key_value()
            .map(|(&(until, _), _)| until)
    }

    pub fn oldest_untried(&self) -> Option<Rank> {
        self.untried.first_key_value().map(|(&rank, _)| rank)
    }

    /// The oldest job that is neither in a backoff nor parked.
    pub fn oldest(&self) -> Option<Rank> {
        let due = self.due.first_key_value().map(|(&rank, _)| rank);
        due.into_iter().chain(self.oldest_untried()).min()
    }

    /// Jobs that have failed and may be sent again.
    fn tried(&self) -> impl Iterator<Item = &QueuedJob<J>> {
        let parked = self
            .parked
            .iter()
            .filter(|(verdict, _)| *verdict != Verdict::Refused);
        let waiting = self.due.values().chain(self.backing_off.values());
        waiting.chain(parked.map(|(_, job)| job)).map(|job| &**job)
    }

    pub fn has_tried(&self) -> bool {
        self.tried().next().is_some()
    }

    /// The job that would serve as this kind of trial.
    pub fn find(&self, trial: Trial, random: &mut fastrand::Rng) -> Option<Rank> {
        let tried = || self.tried().map(|job| job.rank);
        match trial {
            Trial::Own(rank) => tried().find(|&other| other == rank),
            Trial::Untried => random.choice(self.untried.keys()).copied(),
            Trial::Tried => Some(self.tried().min_by_key(|job| job.budget.last_failed)?.rank),
            Trial::Oldest => tried().chain(self.oldest_untried()).min(),
            Trial::Probe => None,
        }
    }

    pub fn take(&mut self, rank: Rank) -> Option<QueuedJob<J>> {
        let job = self
            .due
            .remove(&rank)
            .or_else(|| self.untried.remove(&rank));
        let job = job.or_else(|| {
            let key = *self.backing_off.keys().find(|key| key.1 == rank)?;
            self.backing_off.remove(&key)
        });
        let job = job.or_else(|| {
            let index = self.parked.iter().position(|(_, job)| job.rank == rank)?;
            Some(self.parked.remove(index)?.1)
        });
        job.map(|job| *job)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = QueuedJob<J>> + use<J> {
        let Self {
            untried,
            due,
            backing_off,
            parked,
        } = std::mem::replace(self, Self::new());
        let tried = parked
            .into_iter()
            .map(|(_, job)| job)
            .chain(backing_off.into_values());
        tried
            .chain(due.into_values())
            .chain(untried.into_values())
            .map(|job| *job)
    }
}
