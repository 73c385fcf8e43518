//! One bound on the memory of the large bodies that are being read, over all workers.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::coroutine::Condvar;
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
    began: Instant,
    reader: Mutex<Reader>,
}

#[derive(Clone, Copy)]
struct Reader {
    order: u64,
    /// Given when it first takes any bytes.
    arrival: Option<u64>,
    taken: u64,
}

impl BodyBudget {
    pub fn share(&self, order: u64) -> BodyShare<'_> {
        BodyShare {
            budget: self,
            began: Instant::now(),
            reader: Mutex::new(Reader {
                order,
                arrival: None,
                taken: 0,
            }),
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
        lock(&self.reader).arrival.is_some()
    }

    /// Waits until there is room for more bytes. The reader for the oldest record may go past the
    /// budget, so that some body is always finished.
    pub fn grow(&self, bytes: u64, is_side_effect: bool) {
        let mut reader = *lock(&self.reader);
        let mut state = lock(&self.budget.state);
        let arrival = *reader.arrival.get_or_insert_with(|| {
            state.arrivals += 1;
            state.arrivals
        });
        let key = (reader.order, arrival);
        state.readers.insert(key);
        let overdue_at = Instant::now() + LONGEST_HOLD;
        let impatient_at = is_side_effect.then(|| self.began + SIDE_EFFECT_PATIENCE);
        let must_wait = |state: &mut State| {
            let is_first = state.readers.first() == Some(&key);
            let last_admissible = state.window.last_admissible;
            let is_admissible = last_admissible.is_none_or(|last| reader.order <= last);
            let is_overdue = Instant::now() >= overdue_at && !state.window.waits_for_writer;
            let fits = state.used + bytes <= BUDGET;
            !(is_admissible && (is_first || fits) || is_first && is_overdue)
        };
        // Nothing notifies the reader when it becomes overdue, so the first wait ends then.
        let changed = &self.budget.changed;
        let first_deadline = impatient_at.map_or(overdue_at, |at| at.min(overdue_at));
        state = changed.wait_while(state, Some(first_deadline), must_wait);
        state = changed.wait_while(state, impatient_at, must_wait);
        // Having been let past, it goes on to its end.
        if Instant::now() >= overdue_at && state.readers.first() == Some(&key) {
            state.readers.remove(&key);
            reader.order = 0;
            state.readers.insert((0, arrival));
        }
        state.used += bytes;
        reader.taken += bytes;
        *lock(&self.reader) = reader;
    }
}

impl Drop for BodyShare<'_> {
    fn drop(&mut self) {
        let reader = *lock(&self.reader);
        if let Some(arrival) = reader.arrival {
            let mut state = lock(&self.budget.state);
            state.readers.remove(&(reader.order, arrival));
            state.used -= reader.taken;
            self.budget.changed.notify_all();
        }
    }
}
