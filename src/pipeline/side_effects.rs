//! The order of side effects. At each such step, records ask in input order, and their jobs go in
//! that order with at most `--jobs` of them unfinished, retries included.

use super::record::Record;
use super::window::{Window, WindowEntry};
use crate::capsule::Location;
use crate::fetch::{Job, JobQueue};
use crate::step::Endpoint;

pub struct SideEffectOrder {
    pub endpoint: &'static Endpoint,
    /// The position of the record whose turn it is to ask.
    turn: u64,
    pub queue: JobQueue,
    /// Released, and not yet completed.
    pub unfinished: usize,
    last_released: Option<Location>,
}

impl SideEffectOrder {
    pub fn new(endpoint: &'static Endpoint) -> Self {
        Self {
            endpoint,
            turn: 0,
            queue: JobQueue::new(),
            unfinished: 0,
            last_released: None,
        }
    }

    /// The next record that may ask. `None` while the one whose turn it is has yet to reach the step.
    pub fn next_turn(&mut self, window: &Window) -> Option<u64> {
        self.turn = self.turn.max(window.oldest());
        while self.turn < window.end() {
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

    /// The next job that may go. `oldest` is given under `--max-failures`: with one job at a time, a
    /// side effect then waits until the records before it are committed, as any may stop the run.
    pub fn release(&mut self, oldest: Option<u64>) -> Option<Box<Job>> {
        let jobs = self.endpoint.policy.jobs;
        let may_go = |job: &mut Box<Job>| {
            self.unfinished < jobs && (jobs > 1 || oldest.is_none_or(|oldest| job.order <= oldest))
        };
        let job = self.queue.pop_front_if(may_go)?;
        self.unfinished += 1;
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
