//! Gathers one step's requests into batches. Requests may share a batch only if every placeholder
//! other than `${batch}` has the same value for them. Such requests form a group.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::request::{Job, JobQueue, NewRequest, RequestId, Requester};
use crate::fetch::{Batch, BatchValues, EndpointState};
use crate::threads::lock;

type SharedBatch = Arc<Mutex<Batch<Requester>>>;

#[derive(Default)]
pub struct Batcher {
    /// The newest batch of each group. It takes more values until it is full or a worker is about
    /// to send it, even after its job has been released. So a job that waits for `--rate` keeps
    /// filling meanwhile. Each batch comes with the order of its job.
    newest: HashMap<Vec<u8>, (u64, SharedBatch)>,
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
    /// Puts a request into a batch, and adds to `ready` the jobs whose batches can take no more.
    /// `oldest` is the position of the oldest record in the window, which holds the records between
    /// reading and writing.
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
        // A record that has waited for another with the same key does not join the writes of later
        // records. Those may be held back until it is written.
        if let Some((order, batch)) = self.newest.get(&group).cloned()
            && (is_lookup || order <= new.order)
        {
            left_over =
                left_over.and_then(|request| lock(&batch).add(request, batching, is_lookup));
            if left_over.is_some() || lock(&batch).is_closed() {
                self.release(|held| Arc::ptr_eq(held, &batch), ready);
            }
        }
        let Some(request) = left_over else { return };
        // A batch of lookups gets the order (rank in the queue) of the oldest record, since any
        // record in the window may yet join it. With a higher order, a shortage of memory could hold
        // back a job that the oldest record waits for, and the run would stall.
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
            self.newest.retain(|_, (_, batch)| !lock(batch).is_closed());
            self.sweep_at = 2 * self.newest.len() + 1;
        }
        self.newest.insert(group, (order, batch));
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
        let held = self.held.len();
        self.release(has_request, ready);
        if self.held.len() == held {
            return;
        }
        // The batch has not filled while a whole window was read, so the batches that began soon
        // after it will not fill either. If each waited until its record was the oldest, a job with
        // many groups would send one request at a time.
        let jobs = self
            .held
            .front()
            .map_or(0, |next| next.job.endpoint.policy.jobs);
        for _ in 1..jobs.min(held / 4) {
            self.release_earliest(ready);
        }
    }

    /// Releases the first held job whose batch `is_wanted`. Side effects must be sent in input
    /// order, so for those every earlier job is released too.
    fn release(&mut self, is_wanted: impl Fn(&SharedBatch) -> bool, ready: &mut JobQueue) {
        let Some(last) = self.held.iter().position(|held| is_wanted(&held.batch)) else {
            return;
        };
        let has_side_effects = self.held[last].job.endpoint.policy.side_effects;
        let first = if has_side_effects { 0 } else { last };
        ready.extend(self.held.drain(first..=last).map(|held| held.job));
    }
}
