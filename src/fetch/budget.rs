//! The one bound on the bytes that a run holds: in the records between reading and writing, and in the
//! large bodies of its jobs.
//!
//! The oldest record always passes the bound, so that the run goes on and frees memory.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::coroutine::Condvar;
use crate::threads::lock;

pub const MEMORY_BOUND: usize = 128 << 20;
/// A reader is a worker that is reading a large body. While it waits for memory it still counts
/// against `--jobs`, so the oldest record's request might never get a worker. The first reader
/// checks for that deadlock at this interval, and ends it by going on though there is no room.
const DEADLOCK_CHECK: Duration = Duration::from_secs(1);
/// The longest that a response waits for memory, from when its request was sent. A server may
/// close a connection that is not read, and the answer would then be lost or paid for twice.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct MemoryBudget {
    state: Mutex<State>,
    changed: Condvar,
    /// How many HTTP requests are in flight, which the check for a deadlock needs. It is set for
    /// every request, so it stands outside the lock.
    hops_in_flight: AtomicUsize,
}

#[derive(Default)]
struct State {
    body_bytes: usize,
    /// The part of `body_bytes` that is in bodies which are still being read.
    unfinished_bytes: usize,
    /// The HTTP requests in flight that are reading a large body.
    readers: BTreeSet<ReaderKey>,
    arrivals: u64,
    window: WindowRoom,
}

/// Sorts readers by their job's rank in the input, and then by when they began to read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ReaderKey {
    order: u64,
    arrival: u64,
}

/// What the window (the records between reading and writing) holds, and what it waits for.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct WindowRoom {
    pub bytes: usize,
    /// The oldest record needs the jobs of this order or less, so those may pass the bound.
    pub needed_by_oldest: u64,
    /// The oldest record waits only for the writer, and for no request. Memory will then be freed
    /// without a reader going over the bound.
    pub waits_for_writer: bool,
    /// The run is about to end, so a response that waited any longer would be lost.
    pub is_stopping: bool,
}

/// The bytes of one job's large bodies. They count until the job's answers have been delivered.
#[derive(Default)]
pub struct BodyShare(Mutex<Option<Box<Taken>>>);

struct Taken {
    budget: &'static MemoryBudget,
    bytes: usize,
    /// The part of `bytes` that is in the body which is being read.
    unfinished_bytes: usize,
    /// Set while a hop of the job is in flight.
    reader: Option<ReaderKey>,
}

impl MemoryBudget {
    pub fn body_bytes(&self) -> usize {
        lock(&self.state).body_bytes
    }

    pub fn set_hops_in_flight(&self, hops: usize) {
        self.hops_in_flight.store(hops, Relaxed);
    }

    pub fn set_room(&self, room: WindowRoom) {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.window, room) != room && !state.readers.is_empty() {
            self.changed.notify_all();
        }
    }

    /// Waits until there is room for `bytes` more bytes of a body, and counts them. The first
    /// reader need not wait if the oldest record needs it, so that some body is always finished.
    /// `sent` is when the request was sent, and `timeout` is the time allowed for its attempt.
    pub(super) fn grow(
        &'static self,
        share: &BodyShare,
        order: u64,
        bytes: usize,
        sent: Instant,
        timeout: Option<Duration>,
    ) {
        let mut taken = lock(&share.0).take().unwrap_or_else(|| {
            Box::new(Taken {
                budget: self,
                bytes: 0,
                unfinished_bytes: 0,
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
        let is_first = |state: &State| state.readers.first() == Some(&key);
        let own_bytes = taken.unfinished_bytes;
        let must_wait = |state: &mut State| {
            let mut held = state.window.bytes + state.body_bytes + bytes;
            if is_first(state) {
                if key.order <= state.window.needed_by_oldest {
                    return false;
                }
                // Unfinished bodies can fill the bound by themselves, and none frees its memory
                // until it has been read. So the first reader does not count those of the others.
                held -= state.unfinished_bytes - own_bytes;
            }
            held > MEMORY_BOUND && !state.window.is_stopping
        };
        // The other half of the timeout is left for reading the body.
        let deadline = sent + timeout.map_or(PATIENCE, |timeout| PATIENCE.min(timeout / 2));
        while must_wait(&mut state) && Instant::now() < deadline {
            let check_at = deadline.min(Instant::now() + DEADLOCK_CHECK);
            state = self.changed.wait_while(state, Some(check_at), must_wait);
            // A hop in flight that is no reader will end by itself, and so free a worker.
            let is_deadlock = !state.window.waits_for_writer
                && self.hops_in_flight.load(Relaxed) <= state.readers.len();
            if must_wait(&mut state) && is_first(&state) && is_deadlock {
                // With order 0 the reader stays first and may pass the bound, so the rest of its body is
                // read without further waits.
                state.readers.remove(&key);
                let front = ReaderKey { order: 0, ..key };
                taken.reader = Some(front);
                state.readers.insert(front);
                break;
            }
        }
        state.body_bytes += bytes;
        state.unfinished_bytes += bytes;
        drop(state);
        taken.bytes += bytes;
        taken.unfinished_bytes += bytes;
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
        state.unfinished_bytes -= std::mem::take(&mut self.unfinished_bytes);
        self.budget.changed.notify_all();
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.give_back(self.bytes);
    }
}
