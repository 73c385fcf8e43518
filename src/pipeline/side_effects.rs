//! The order of side effects. At each such step, records ask in input order, and their jobs go in
//! that order with at most `--jobs` of them unfinished, retries included. They go only so far
//! ahead of the output, since a run that is stopped cannot say what became of those.

use super::record::Record;
use super::window::{Window, WindowEntry};
use crate::capsule::Location;
use crate::fetch::{Job, JobQueue};
use crate::step::Endpoint;

/// How many jobs may be ahead of the output, over all steps: this, or four times `--jobs`.
const MOST_AHEAD: usize = 256;

pub struct SideEffectOrder {
    pub endpoint: &'static Endpoint,
    stage: usize,
    /// How many more items of a resumed split may have been in flight at the stop.
    pub items_in_doubt: usize,
    /// The position of the record whose turn it is to ask.
    turn: u64,
    pub queue: JobQueue,
    /// Released, and not yet completed.
    pub unfinished: usize,
    last_released: Option<Location>,
    /// The order of each released job whose record may not be written yet.
    ahead: Vec<u64>,
    pub most_ahead: usize,
}

impl SideEffectOrder {
    /// `steps` is the number of steps with side effects.
    pub fn new(endpoint: &'static Endpoint, stage: usize, steps: usize) -> Self {
        Self {
            endpoint,
            stage,
            items_in_doubt: endpoint.policy.jobs,
            turn: 0,
            queue: JobQueue::new(),
            unfinished: 0,
            last_released: None,
            ahead: Vec::new(),
            most_ahead: (MOST_AHEAD / steps).max(4 * endpoint.policy.jobs),
        }
    }

    /// The next record that may ask. `None` while the one whose turn it is has yet to reach the step.
    pub fn next_turn(&mut self, window: &Window) -> Option<u64> {
        self.turn = self.turn.max(window.oldest_in(self.stage));
        while self.turn < window.end_of(self.stage) {
            let record = window.get(self.turn).and_then(WindowEntry::record);
            let step = record.filter(|record| !record.is_ready()).map(Record::step);
            if step.is_some_and(|step| step < self.endpoint.step) {
                break;
            }
            self.turn += 1;
            if step == Some(self.endpoint.step) {
                return Some(self.turn - 1);
            }
        }
        None
    }

    /// The next job that may go. `is_written` says that all which has left the window is. Under
    /// `--max-failures`, with one job at a time, a side effect waits until the records before it
    /// are committed, as any may stop the run.
    pub fn release(
        &mut self,
        window: &Window,
        is_written: bool,
        may_stop: bool,
    ) -> Option<Box<Job>> {
        let jobs = self.endpoint.policy.jobs;
        let next = self.queue.front().filter(|_| self.unfinished < jobs)?;
        let is_oldest = next.order <= window.oldest();
        let is_written = is_written && window.oldest_stage() <= self.stage;
        if self.ahead.len() >= self.most_ahead && is_written {
            self.ahead.retain(|&order| window.get(order).is_some());
        }
        // The oldest record cannot be written until all of its own have gone.
        let has_room = self.ahead.len() < self.most_ahead || is_oldest && is_written;
        if !has_room || may_stop && jobs == 1 && !is_oldest {
            return None;
        }
        let job = self.queue.pop_front()?;
        self.unfinished += 1;
        if self.ahead.len() < self.most_ahead {
            self.ahead.push(job.order);
        }
        self.last_released = Some(job.record.clone());
        Some(job)
    }

    /// The last record, from `first` on, whose side effect may have been sent.
    pub fn last_sent<'a>(&'a self, first: &'a Location) -> Option<&'a Location> {
        let last = self.last_released.as_ref()?;
        // A batch is named for its first record, which may be written while later ones are not.
        let unfinished = (self.unfinished > 0).then_some(first);
        (last.number >= first.number).then_some(last).or(unfinished)
    }
}
