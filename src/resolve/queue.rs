//! One lane's jobs before the scheduler has them: batches that are filling, and side effects
//! that wait for their turn.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use crate::cache::CacheQuery;
use crate::capsule::Location;
use crate::fetch::{Batch, Batching, Job, StaleAnswer};
use crate::step::Endpoint;

pub struct JobQueue {
    endpoint: &'static Endpoint,
    /// The newest basket, which takes values until a worker seals it.
    batch: Option<Arc<Mutex<Batch>>>,
    /// That basket's job and when it is due, while it is worth waiting for more.
    filling: Option<(Box<Job>, Instant)>,
    ready: VecDeque<Box<Job>>,
    /// Released, and not yet delivered.
    pub unfinished: usize,
    /// The record of the latest side effect that was released.
    pub last_released: Option<Location>,
}

impl JobQueue {
    pub fn new(endpoint: &'static Endpoint) -> Self {
        Self {
            endpoint,
            batch: None,
            filling: None,
            ready: VecDeque::new(),
            unfinished: 0,
            last_released: None,
        }
    }

    /// `oldest` is the oldest record that is not written yet.
    pub fn add(&mut self, query: CacheQuery, earlier: StaleAnswer, oldest: u64, now: Instant) {
        match &self.endpoint.batching {
            Some(batching) => self.gather(query, batching, oldest, now),
            None => self.ready.push_back(Job::single(
                self.endpoint,
                query.order,
                query.record,
                query.item,
                earlier,
            )),
        }
    }

    fn gather(&mut self, query: CacheQuery, batching: &Batching, oldest: u64, now: Instant) {
        let mut item = query.item;
        loop {
            let batch = self.batch.get_or_insert_with(|| {
                let batch = Arc::<Mutex<Batch>>::default();
                // Lookups may join in any order, and none may be older than its job.
                let order = if self.endpoint.policy.side_effects {
                    query.order
                } else {
                    oldest
                };
                self.filling = Some((
                    Job::batch(self.endpoint, order, query.record.clone(), batch.clone()),
                    now + batching.wait,
                ));
                batch
            });
            let mut contents = batch.lock().unwrap_or_else(PoisonError::into_inner);
            let (added, count) = (
                contents.add(item, batching, !self.endpoint.policy.side_effects),
                contents.items.len(),
            );
            drop(contents);
            if added.is_err() || count == batching.size {
                self.stop_waiting();
                self.batch = None;
            }
            match added {
                Ok(()) => return,
                Err(refused) => item = refused,
            }
        }
    }

    /// When the part-filled batch has waited long enough.
    pub fn due(&self) -> Option<Instant> {
        self.filling.as_ref().map(|(_, due)| *due)
    }

    pub fn stop_waiting(&mut self) {
        self.ready.extend(self.filling.take().map(|(job, _)| job));
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The next job that may go. A side effect waits for one of its step's places, and under
    /// `only_for` until every record before its own has been written.
    pub fn release(&mut self, only_for: Option<u64>) -> Option<Box<Job>> {
        let policy = &self.endpoint.policy;
        let its_turn = |job: &mut Box<Job>| {
            !policy.side_effects
                || self.unfinished < policy.jobs
                    && (policy.jobs > 1 || only_for.is_none_or(|oldest| job.order <= oldest))
        };
        let job = self.ready.pop_front_if(its_turn)?;
        self.unfinished += 1;
        if policy.side_effects {
            self.last_released = Some(job.record.clone());
        }
        Some(job)
    }
}
