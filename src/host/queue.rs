//! The jobs of one step that wait for one host.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use super::breaker::HostFault;
use super::event::Health;
use super::retry::RetryBudget;
use super::ticket::{Rank, Trial};

pub(super) struct QueuedJob<J> {
    pub rank: Rank,
    pub budget: RetryBudget,
    pub job: J,
}

impl<J> QueuedJob<J> {
    /// A hop (one HTTP request of a job) that has not been tried.
    pub fn new(rank: Rank, job: J) -> Self {
        let budget = RetryBudget::default();
        Self { rank, budget, job }
    }
}

/// A job that has failed is parked until a response shows its host to be well. This is what then becomes
/// of the job.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    RetryAt(Instant),
    /// The job fails. The value is what the last hop of the job showed.
    Failed(Health),
}

impl Fate {
    fn may_be_retried(self) -> bool {
        match self {
            Self::RetryAt(_) => true,
            Self::Failed(health) => health.is_transient(),
        }
    }
}

pub(super) struct HostQueue<J> {
    untried: BTreeMap<Rank, Box<QueuedJob<J>>>,
    /// Jobs whose backoff is over.
    due: BTreeMap<Rank, Box<QueuedJob<J>>>,
    backing_off: BTreeMap<(Instant, Rank), Box<QueuedJob<J>>>,
    /// Jobs whose failure may be the host's fault, in the order that they failed.
    parked: VecDeque<(Fate, Box<QueuedJob<J>>)>,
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

    pub fn park(&mut self, job: QueuedJob<J>, fate: Fate) {
        self.parked.push_back((fate, Box::new(job)));
    }

    pub fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    /// Whether every parked job was rejected, as by a 400.
    pub fn has_only_rejections(&self) -> bool {
        let mut fates = self.parked.iter().map(|(fate, _)| fate);
        fates.all(|fate| *fate == Fate::Failed(Health::Rejected))
    }

    /// Unparks the jobs that failed before the request that showed the host to be well was sent.
    /// `well` is its serial: its number among the requests sent to the host. The call returns at
    /// the first job that has failed for good, so the caller must repeat it until it gives `None`.
    pub fn unpark(&mut self, well: u64) -> Option<QueuedJob<J>> {
        loop {
            match self
                .parked
                .pop_front_if(|(_, job)| job.budget.last_failed < well)?
            {
                (Fate::RetryAt(until), job) => self.back_off(*job, until),
                (_, job) => return Some(*job),
            }
        }
    }

    /// Takes back the failures that have turned out to be the host's fault, so that they do not use
    /// up their jobs' retries. Only failures that came after the request with the serial `well` are
    /// taken back.
    pub fn refund(&mut self, well: u64, fault: &HostFault) {
        // A pause explains only the throttled attempts, and an outage explains only the other failures.
        // Without that test, a bad job would be refunded by every pause, and never fail.
        let was_pause = fault.cause == Health::Throttled;
        let is_explained =
            |job: &QueuedJob<J>| was_pause == (job.budget.last_health == Some(Health::Throttled));
        for (fate, job) in std::mem::take(&mut self.parked) {
            // An overloaded host does not send a 400, so a rejected job is sent again only if the
            // host was failing every request, as in an outage or a ban.
            if is_explained(&job) && (fault.was_down || fate.may_be_retried()) {
                self.due.insert(job.rank, job);
            } else {
                self.parked.push_back((fate, job));
            }
        }
        for job in self.due.values_mut().chain(self.backing_off.values_mut()) {
            if is_explained(job) {
                job.budget.refund(well);
            }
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

    fn oldest_untried(&self) -> Option<Rank> {
        self.untried.first_key_value().map(|(&rank, _)| rank)
    }

    /// The oldest job that is neither in a backoff nor parked.
    pub fn oldest(&self) -> Option<Rank> {
        let due = self.due.first_key_value().map(|(&rank, _)| rank);
        due.into_iter().chain(self.oldest_untried()).min()
    }

    /// The job of this rank, unless it is in a backoff or parked.
    pub fn get(&self, rank: Rank) -> Option<&J> {
        let queued = self.due.get(&rank).or_else(|| self.untried.get(&rank))?;
        Some(&queued.job)
    }

    /// Jobs that have failed and may be sent again.
    fn tried(&self) -> impl Iterator<Item = &QueuedJob<J>> {
        let parked = self.parked.iter();
        let parked = parked.filter(|(fate, _)| fate.may_be_retried());
        let waiting = self.due.values().chain(self.backing_off.values());
        waiting.chain(parked.map(|(_, job)| job)).map(|job| &**job)
    }

    pub fn has_tried(&self) -> bool {
        self.tried().next().is_some()
    }

    /// The job that would serve as this kind of trial, which is a request sent alone to test a failing
    /// host.
    pub fn find(&self, trial: Trial, random: &mut fastrand::Rng) -> Option<Rank> {
        let tried = || self.tried().map(|job| job.rank);
        match trial {
            Trial::Own(rank) => tried().find(|&other| other == rank),
            Trial::Untried => random.choice(self.untried.keys()).copied(),
            Trial::Part => self
                .untried
                .keys()
                .min_by_key(|rank| rank.submission)
                .copied(),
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

    /// Takes out every job.
    pub fn drain(&mut self) -> impl Iterator<Item = Box<QueuedJob<J>>> + use<J> {
        let old = std::mem::replace(self, Self::new());
        let parked = old.parked.into_iter().map(|(_, job)| job);
        parked
            .chain(old.backing_off.into_values())
            .chain(old.due.into_values())
            .chain(old.untried.into_values())
    }
}
