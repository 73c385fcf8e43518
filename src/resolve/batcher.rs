//! Gathers one step's requests into batches.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::fetch::{Batch, Job, JobQueue, NewRequest};
use crate::step::{Batching, RequestId};

#[derive(Default)]
pub struct Batcher {
    /// The newest batch. It takes values until a worker seals it, even after its job has left here,
    /// so that a job which waits for `--rate` goes out full.
    batch: Option<Arc<Mutex<Batch>>>,
    /// That batch's job and when it is due, while it is held back for more values.
    held: Option<(Box<Job>, Instant)>,
}

fn lock(batch: &Mutex<Batch>) -> MutexGuard<'_, Batch> {
    batch.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Batcher {
    /// Adds to `ready` the jobs that can take no more. `oldest` is the oldest record in the window.
    pub fn add(
        &mut self,
        request: NewRequest,
        batching: &Batching,
        oldest: u64,
        now: Instant,
        ready: &mut JobQueue,
    ) {
        let NewRequest {
            endpoint,
            order,
            record,
            mut item,
        } = request;
        let is_lookup = !endpoint.policy.side_effects;
        loop {
            let batch = self.batch.get_or_insert_with(|| {
                let batch = Arc::<Mutex<Batch>>::default();
                // Any record in the window may yet add a lookup. If the job ranked behind that
                // record, a shortage of memory could hold back the job that the oldest waits for.
                let order = if is_lookup { oldest } else { order };
                self.held = Some((
                    Job::batch(endpoint, order, record.clone(), batch.clone()),
                    now + batching.wait,
                ));
                batch
            });
            let added = lock(batch).add(item, batching, is_lookup);
            if added.is_err() || lock(batch).items().len() == batching.size {
                ready.extend(self.release());
                self.batch = None;
            }
            match added {
                Ok(()) => return,
                Err(refused) => item = refused,
            }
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
