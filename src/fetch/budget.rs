//! The one bound on the bytes that a run holds: in its window, and in the large bodies of its jobs.
//!
//! The oldest record always passes the bound, so that the run goes on and frees memory.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::coroutine::Condvar;
use crate::threads::lock;

pub const MEMORY_BOUND: usize = 128 << 20;
/// A reader is a worker that is reading a large body. While it waits for memory it still counts
/// against `--jobs`, so the oldest record's request might never get a worker. To prevent that
/// deadlock, the first reader goes on after this long, even though there is no room.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// The longest that the response to a side effect waits for memory. If the wait made the request
/// time out, its answer would be lost, since a side effect cannot be sent again.
const SIDE_EFFECT_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct MemoryBudget {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    body_bytes: usize,
    /// The hops in flight that are reading a large body.
    readers: BTreeSet<ReaderKey>,
    arrivals: u64,
    window: WindowRoom,
}

/// Sorts readers by their job's order, and then by when they began to read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ReaderKey {
    order: u64,
    arrival: u64,
}

/// What the window holds, and what it waits for.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct WindowRoom {
    pub bytes: usize,
    /// While memory is over the bound, only jobs of this order or less may take more of it. `None`
    /// if any job may.
    pub last_admissible: Option<u64>,
    /// The oldest record waits only for the writer, and for no request. Memory will then be freed
    /// without a reader going over the bound.
    pub waits_for_writer: bool,
}

/// The bytes of one job's large bodies. They count until the job's answers have been delivered.
#[derive(Default)]
pub struct BodyShare(Mutex<Option<Box<Taken>>>);

struct Taken {
    budget: &'static MemoryBudget,
    bytes: usize,
    /// Set while a hop of the job is in flight.
    reader: Option<ReaderKey>,
}

impl MemoryBudget {
    pub fn body_bytes(&self) -> usize {
        lock(&self.state).body_bytes
    }

    pub fn set_room(&self, room: WindowRoom) {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.window, room) != room && !state.readers.is_empty() {
            self.changed.notify_all();
        }
    }

    /// Waits until there is room for `bytes` more bytes of a body, and counts them. The first
    /// reader need not wait if its order is admissible, so that some body is always finished.
    /// `sent_side_effect` is when the request was sent, if it is a side effect.
    pub(super) fn grow(
        &'static self,
        share: &BodyShare,
        order: u64,
        bytes: usize,
        sent_side_effect: Option<Instant>,
    ) {
        let mut taken = lock(&share.0).take().unwrap_or_else(|| {
            Box::new(Taken {
                budget: self,
                bytes: 0,
                reader: None,
            })
        });
        let mut state = lock(&self.state);
        state.arrivals += 1;
        let key = *taken.reader.get_or_insert(ReaderKey {
            order,
            arrival: state.arrivals,
        });
        state.readers.insert(key);
        let overdue_at = Instant::now() + LONGEST_HOLD;
        let must_wait = |state: &mut State| {
            let is_first = state.readers.first() == Some(&key);
            let is_admissible = state
                .window
                .last_admissible
                .is_none_or(|last| key.order <= last);
            let is_overdue = Instant::now() >= overdue_at && !state.window.waits_for_writer;
            let fits = state.window.bytes + state.body_bytes + bytes <= MEMORY_BOUND;
            !(fits || is_first && (is_admissible || is_overdue))
        };
        // Nothing notifies a reader when it becomes overdue, so its first wait ends then.
        let deadline = sent_side_effect.map(|sent| sent + SIDE_EFFECT_PATIENCE);
        let first_deadline = deadline.map_or(overdue_at, |deadline| deadline.min(overdue_at));
        state = self
            .changed
            .wait_while(state, Some(first_deadline), must_wait);
        state = self.changed.wait_while(state, deadline, must_wait);
        // A reader that went on because it was overdue gets order 0. It then stays first and
        // admissible, so the rest of its body is read without further waits.
        if Instant::now() >= overdue_at && state.readers.first() == Some(&key) {
            state.readers.remove(&key);
            let front = ReaderKey { order: 0, ..key };
            taken.reader = Some(front);
            state.readers.insert(front);
        }
        state.body_bytes += bytes;
        drop(state);
        taken.bytes += bytes;
        *lock(&share.0) = Some(taken);
    }
}

impl BodyShare {
    /// A job that waits for its next hop keeps its bytes, but must not hold other readers back.
    pub(super) fn stop_reading(&self) {
        if let Some(taken) = &mut *lock(&self.0) {
            taken.give_back(0);
        }
    }
}

impl Taken {
    fn give_back(&mut self, bytes: usize) {
        let mut state = lock(&self.budget.state);
        if let Some(key) = self.reader.take() {
            state.readers.remove(&key);
        }
        state.body_bytes -= bytes;
        self.budget.changed.notify_all();
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.give_back(self.bytes);
    }
}
