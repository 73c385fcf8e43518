//! One bound on the memory of the large bodies that are being read, over all workers.

use std::collections::BTreeSet;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::threads::lock;

const BUDGET: u64 = 128 << 20;
/// The oldest record's request may be waiting for a place that a held reader has.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

/// A side effect that timed out while it waited could not be sent again.
const SIDE_EFFECT_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct BodyBudget {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    used: u64,
    /// By their job's order, and then by arrival.
    readers: BTreeSet<(u64, u64)>,
    arrivals: u64,
    window: WindowRoom,
}

/// How much room the window has for the answers.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct WindowRoom {
    /// While memory is short, only jobs of this order or less may add to it.
    pub last_admissible: Option<u64>,
    /// No request is holding up the oldest record, only the writer.
    pub waits_for_writer: bool,
}

/// One hop's share, which it holds until its answer has been read and stored.
pub struct BodyShare<'a> {
    budget: &'a BodyBudget,
    order: u64,
    began: Instant,
    /// Its place among the readers, and the bytes that it has taken.
    taken: Option<(u64, u64)>,
}

impl BodyBudget {
    pub fn share(&self, order: u64) -> BodyShare<'_> {
        BodyShare {
            budget: self,
            order,
            began: Instant::now(),
            taken: None,
        }
    }

    pub fn set_room(&self, room: WindowRoom) {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.window, room) != room && !state.readers.is_empty() {
            self.changed.notify_all();
        }
    }
}

impl BodyShare<'_> {
    pub fn is_large(&self) -> bool {
        self.taken.is_some()
    }

    /// Waits until there is room for more bytes. The reader for the oldest record may go past the
    /// budget, so that some body is always finished.
    pub fn grow(&mut self, bytes: u64, is_side_effect: bool) {
        let mut state = lock(&self.budget.state);
        let (arrival, taken) = self.taken.get_or_insert_with(|| {
            state.arrivals += 1;
            (state.arrivals, 0)
        });
        let key = (self.order, *arrival);
        state.readers.insert(key);
        let began = Instant::now();
        loop {
            let is_first = state.readers.first() == Some(&key);
            let is_admissible = state
                .window
                .last_admissible
                .is_none_or(|last| self.order <= last);
            let is_overdue = began.elapsed() >= LONGEST_HOLD && !state.window.waits_for_writer;
            if is_admissible && (is_first || state.used + bytes <= BUDGET)
                || is_first && is_overdue
                || is_side_effect && self.began.elapsed() >= SIDE_EFFECT_PATIENCE
            {
                break;
            }
            let waited = self.budget.changed.wait_timeout(state, LONGEST_HOLD);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        // Having been let past, it goes on to its end.
        if began.elapsed() >= LONGEST_HOLD && state.readers.first() == Some(&key) {
            state.readers.remove(&key);
            self.order = 0;
            state.readers.insert((0, key.1));
        }
        state.used += bytes;
        *taken += bytes;
    }
}

impl Drop for BodyShare<'_> {
    fn drop(&mut self) {
        if let Some((arrival, taken)) = self.taken {
            let mut state = lock(&self.budget.state);
            state.readers.remove(&(self.order, arrival));
            state.used -= taken;
            self.budget.changed.notify_all();
        }
    }
}
