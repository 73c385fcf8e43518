//! Gathers one step's requests into batches. Requests share a batch only if they agree in all that
//! the template has beside `${batch}`, and those that do are a group.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::request::{Job, JobQueue, NewRequest, RequestId, Requester};
use crate::fetch::{Batch, BatchValues, EndpointState};
use crate::threads::lock;

type SharedBatch = Arc<Mutex<Batch<Requester>>>;

#[derive(Default)]
pub struct Batcher {
    /// The newest batch of each group. It takes values until a worker seals it, even after its job
    /// has left here, so that a job which waits for `--rate` goes out full.
    newest: HashMap<Vec<u8>, SharedBatch>,
    /// The closed batches in `newest` are forgotten when it has grown to this size.
    sweep_at: usize,
    /// The jobs that are held back for more values, the earliest first.
    held: VecDeque<HeldJob>,
}

struct HeldJob {
    job: Box<Job>,
    batch: SharedBatch,
    due: Instant,
}

impl Batcher {
    /// Adds to `ready` the jobs that can take no more. `oldest` is the oldest record in the window.
    pub fn add(
        &mut self,
        new: NewRequest,
        state: &'static EndpointState,
        oldest: u64,
        now: Instant,
        ready: &mut JobQueue,
    ) {
        let question = new.question();
        let batching = question
            .endpoint
            .batching
            .as_ref()
            .expect("the step sends batches");
        let is_lookup = !question.has_side_effects();
        let group = BatchValues::of(&new.request.values).rest.to_vec();
        let mut left_over = Some(new.request);
        if let Some(batch) = self.newest.get(&group).cloned() {
            left_over =
                left_over.and_then(|request| lock(&batch).add(request, batching, is_lookup));
            if left_over.is_some() || lock(&batch).is_closed() {
                self.release(|held| Arc::ptr_eq(held, &batch), ready);
            }
        }
        let Some(request) = left_over else { return };
        // Any record in the window may yet add a lookup. If the job ranked behind that record, a
        // shortage of memory could hold back the job that the oldest record waits for.
        let order = if is_lookup { oldest } else { new.order };
        let mut job = NewRequest { order, request }.into_job(state);
        let batch = job.open_batch(batching);
        self.held.push_back(HeldJob {
            job,
            batch: batch.clone(),
            due: now + batching.wait,
        });
        if lock(&batch).is_closed() {
            self.release(|held| Arc::ptr_eq(held, &batch), ready);
        }
        if self.newest.len() >= self.sweep_at {
            self.newest.retain(|_, batch| !lock(batch).is_closed());
            self.sweep_at = 2 * self.newest.len() + 1;
        }
        self.newest.insert(group, batch);
    }

    /// When the earliest batch that is held back has waited for `--batch-wait`.
    pub fn due(&self) -> Option<Instant> {
        self.held.front().map(|held| held.due)
    }

    pub fn release_earliest(&mut self, ready: &mut JobQueue) {
        self.release(|_| true, ready);
    }

    /// Stops holding back the batch that this request is in, if it is held back.
    pub fn expedite(&mut self, id: RequestId, ready: &mut JobQueue) {
        let has_request = |batch: &SharedBatch| {
            lock(batch)
                .requests()
                .iter()
                .any(|one| one.requester.id == id)
        };
        self.release(has_request, ready);
    }

    /// Side effects must go in the order of their first records, so the earlier ones go too.
    fn release(&mut self, is_wanted: impl Fn(&SharedBatch) -> bool, ready: &mut JobQueue) {
        let Some(last) = self.held.iter().position(|held| is_wanted(&held.batch)) else {
            return;
        };
        let has_side_effects = self.held[last].job.endpoint.policy.side_effects;
        let first = if has_side_effects { 0 } else { last };
        ready.extend(self.held.drain(first..=last).map(|held| held.job));
    }
}
