//! Gathers one step's requests into batches.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::fetch::{Batch, Job, JobQueue, NewRequest, StaleAnswer};
use crate::step::RequestId;
use crate::threads::lock;

#[derive(Default)]
pub struct Batcher {
    /// The newest batch. It takes values until a worker seals it, even after its job has left here,
    /// so that a job which waits for `--rate` goes out full.
    batch: Option<Arc<Mutex<Batch>>>,
    /// That batch's job and when it is due, while it is held back for more values.
    held: Option<(Box<Job>, Instant)>,
}

impl Batcher {
    /// Adds to `ready` the jobs that can take no more. `oldest` is the oldest record in the window.
    pub fn add(
        &mut self,
        mut request: NewRequest,
        oldest: u64,
        now: Instant,
        ready: &mut JobQueue,
    ) {
        let endpoint = request.endpoint;
        let batching = endpoint.batching.as_ref().expect("the step sends batches");
        let is_lookup = !endpoint.policy.side_effects;
        let added = match &self.batch {
            Some(batch) => lock(batch).add(request.item, batching, is_lookup),
            None => Err(request.item),
        };
        if let Err(item) = added {
            ready.extend(self.release());
            request.item = item;
            // Any record in the window may yet add a lookup. If the job ranked behind that
            // record, a shortage of memory could hold back the job that the oldest waits for.
            request.order = if is_lookup { oldest } else { request.order };
            let mut job = Job::new(request, StaleAnswer::None);
            self.batch = Some(job.open_batch(batching));
            self.held = Some((job, now + batching.wait));
        }
        if self
            .batch
            .as_ref()
            .is_some_and(|batch| lock(batch).items().len() >= batching.size())
        {
            ready.extend(self.release());
        }
    }

    /// When the batch that is held back has waited for `--batch-wait`.
    pub fn due(&self) -> Option<Instant> {
        self.held.as_ref().map(|(_, due)| *due)
    }

    pub fn holds(&self, id: RequestId) -> bool {
        let batch = self.held.as_ref().and(self.batch.as_ref());
        batch.is_some_and(|batch| lock(batch).items().iter().any(|item| item.id == id))
    }

    pub fn release(&mut self) -> Option<Box<Job>> {
        self.held.take().map(|(job, _)| job)
    }
}
