//! The requests of one step that wait for one host.

use std::collections::BTreeMap;
use std::time::Instant;

use super::retry::RetryBudget;

/// A request's place: its record's number, then the order of submission.
pub(super) type Rank = (u64, u64);

pub(super) struct QueuedJob<J> {
    pub rank: Rank,
    pub budget: RetryBudget,
    pub job: J,
}

/// Which waiting request goes next.
#[derive(Clone, Copy)]
pub(super) enum Turn {
    Oldest,
    /// The oldest, even if its backoff is not over.
    OldestOfAll,
    /// The oldest that has not been tried, among records up to this one.
    Untried(u64),
    /// The newest that has not been tried, among records up to this one.
    Newest(u64),
}

pub(super) struct HostQueue<J> {
    pub step: usize,
    pub in_flight: usize,
    /// The rank under which the scheduler lists this queue as ready.
    pub listed: Option<Rank>,
    untried: BTreeMap<Rank, Box<QueuedJob<J>>>,
    due: BTreeMap<Rank, Box<QueuedJob<J>>>,
    backing_off: BTreeMap<(Instant, Rank), Box<QueuedJob<J>>>,
    pub login: LoginState<J>,
}

/// How the host takes this step's credentials.
pub(super) struct LoginState<J> {
    pub was_accepted: bool,
    /// The latest answer was a refusal, so requests go one at a time: accounts lock.
    pub is_in_doubt: bool,
    /// Refusals before the first acceptance, and those of them not yet handed back.
    pub refusals: u32,
    pub held: Vec<J>,
}

impl<J> HostQueue<J> {
    pub fn new(step: usize) -> HostQueue<J> {
        HostQueue {
            step,
            in_flight: 0,
            listed: None,
            untried: BTreeMap::new(),
            due: BTreeMap::new(),
            backing_off: BTreeMap::new(),
            login: LoginState {
                was_accepted: false,
                is_in_doubt: false,
                refusals: 0,
                held: Vec::new(),
            },
        }
    }

    pub fn untried(&self) -> usize {
        self.untried.len()
    }

    pub fn is_empty(&self) -> bool {
        self.untried.is_empty() && self.due.is_empty() && self.backing_off.is_empty()
    }

    pub fn push(&mut self, request: QueuedJob<J>) {
        self.untried.insert(request.rank, Box::new(request));
    }

    pub fn back_off(&mut self, request: QueuedJob<J>, until: Instant) {
        self.backing_off
            .insert((until, request.rank), Box::new(request));
    }

    /// Ends the backoffs that are over.
    pub fn wake(&mut self, now: Instant) {
        while let Some(first) = self
            .backing_off
            .first_entry()
            .filter(|first| first.key().0 <= now)
        {
            let request = first.remove();
            self.due.insert(request.rank, request);
        }
    }

    /// When the next backoff is over.
    pub fn backoff_ends(&self) -> Option<Instant> {
        self.backing_off
            .first_key_value()
            .map(|(&(until, _), _)| until)
    }

    /// The oldest request that is not in a backoff.
    pub fn oldest(&self) -> Option<Rank> {
        let heads = [self.untried.first_key_value(), self.due.first_key_value()];
        heads.into_iter().flatten().map(|(&rank, _)| rank).min()
    }

    pub fn oldest_of_all(&self) -> Option<Rank> {
        self.backing_off
            .keys()
            .map(|&(_, rank)| rank)
            .chain(self.oldest())
            .min()
    }

    /// Takes the request whose turn it is, or else the oldest.
    pub fn take(&mut self, turn: Turn) -> Option<QueuedJob<J>> {
        let untried = |last| {
            self.untried
                .range(..=(last, u64::MAX))
                .map(|(&rank, _)| rank)
        };
        let rank = match turn {
            Turn::Oldest => self.oldest(),
            Turn::OldestOfAll => self.oldest_of_all(),
            Turn::Untried(last) => untried(last).next().or_else(|| self.oldest()),
            Turn::Newest(last) => untried(last)
                .next_back()
                .or_else(|| self.newest_tried(last)),
        };
        let rank = rank.or_else(|| self.oldest_of_all())?;
        let request = self
            .due
            .remove(&rank)
            .or_else(|| self.untried.remove(&rank));
        let request = request.or_else(|| {
            let key = *self.backing_off.keys().find(|key| key.1 == rank)?;
            self.backing_off.remove(&key)
        });
        request.map(|request| *request)
    }

    fn newest_tried(&self, last: u64) -> Option<Rank> {
        let tried = self
            .backing_off
            .keys()
            .map(|(_, rank)| rank)
            .chain(self.due.keys());
        tried.filter(|rank| rank.0 <= last).max().copied()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = QueuedJob<J>> + use<J> {
        let backing_off = std::mem::take(&mut self.backing_off).into_values();
        let due = std::mem::take(&mut self.due).into_values();
        let untried = std::mem::take(&mut self.untried).into_values();
        backing_off
            .chain(due)
            .chain(untried)
            .map(|request| *request)
    }
}
