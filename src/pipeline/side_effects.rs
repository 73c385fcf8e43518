//! Keeps side effects, the requests that may not be repeated, in input order. The records have taken
//! turns to ask, and here their jobs are released in that order. At most `--jobs` jobs of a step are
//! unfinished, counting those that wait for a retry.
//!
//! Only a limited number of jobs may be sent for records that are not written yet, since a run that
//! is stopped cannot tell the user what became of those jobs.

use std::collections::{BTreeMap, BTreeSet};

use super::window::Window;
use crate::plan::Plan;
use crate::resolve::{Job, JobQueue};

/// How many jobs may have been released for records that are not written yet. The steps share this
/// equally, but each step gets at least four times its `--jobs`.
const MOST_AHEAD: usize = 256;

pub struct SideEffects {
    /// The queue of each step that has side effects, by the step's index.
    pub steps: BTreeMap<usize, StepQueue>,
    /// The steps that have jobs in their queues.
    with_jobs: BTreeSet<usize>,
    /// Under `--max-failures`, any record may stop the run.
    may_stop: bool,
}

pub struct StepQueue {
    stage: usize,
    jobs: usize,
    waiting: JobQueue,
    /// The jobs that have been released, and have not ended.
    unfinished: usize,
    highest_order_released: u64,
    /// The order (rank in the input) of each released job whose record may not be written yet.
    ahead: Vec<u64>,
    pub most_ahead: usize,
}

impl SideEffects {
    pub fn new(plan: &Plan) -> Self {
        let endpoints = Vec::from_iter(
            plan.program
                .endpoints()
                .filter(|endpoint| endpoint.policy.side_effects),
        );
        let mut steps = BTreeMap::new();
        for endpoint in &endpoints {
            let jobs = endpoint.policy.jobs;
            let step_queue = StepQueue {
                stage: plan.program.stage_of(endpoint.step),
                jobs,
                waiting: JobQueue::new(),
                unfinished: 0,
                highest_order_released: 0,
                ahead: Vec::new(),
                most_ahead: (MOST_AHEAD / endpoints.len()).max(4 * jobs),
            };
            steps.insert(endpoint.step, step_queue);
        }
        Self {
            steps,
            with_jobs: BTreeSet::new(),
            may_stop: plan.max_failures.is_some(),
        }
    }

    fn step_queue(&mut self, step: usize) -> &mut StepQueue {
        self.steps
            .get_mut(&step)
            .expect("the step has side effects")
    }

    pub fn enqueue(&mut self, job: Box<Job>) {
        self.with_jobs.insert(job.endpoint.step);
        // A record that waited for an earlier one with the same key (a lock) comes late. Its job must
        // not queue behind those of later records, which may be held back until it is written.
        let waiting = &mut self.step_queue(job.endpoint.step).waiting;
        waiting.insert(
            waiting.partition_point(|other| other.order <= job.order),
            job,
        );
    }

    pub fn holds_jobs(&self) -> bool {
        !self.with_jobs.is_empty()
    }

    /// Adds to `jobs` the queued jobs that may be sent now. `is_written` says that every record
    /// which has left the window, where records wait to be finished, has been written.
    pub fn release(&mut self, window: &Window, is_written: bool, jobs: &mut JobQueue) {
        self.with_jobs.retain(|step| {
            let step_queue = self.steps.get_mut(step).expect("the step has side effects");
            jobs.extend(std::iter::from_fn(|| {
                step_queue.release(window, is_written, self.may_stop)
            }));
            !step_queue.waiting.is_empty()
        });
    }

    /// The highest order of a released job that a queued job, with an order of at most `last`, may be
    /// waiting for. That is above `last` only if a lock has delayed the queued job's record.
    pub fn highest_order_awaited(&self, last: u64) -> u64 {
        let queues = self.with_jobs.iter().map(|step| &self.steps[step]);
        let is_needed =
            |queue: &&StepQueue| queue.waiting.front().is_some_and(|job| job.order <= last);
        let awaited = queues.filter(is_needed);
        awaited
            .map(|queue| queue.highest_order_released)
            .fold(last, u64::max)
    }

    pub fn job_ended(&mut self, step: usize) {
        if let Some(step_queue) = self.steps.get_mut(&step) {
            step_queue.unfinished -= 1;
        }
    }
}

impl StepQueue {
    /// Takes the next job from the queue, if it may be sent now. Under `--max-failures` with
    /// `--jobs 1`, a job waits until all earlier records are on their way to the output, so that
    /// nothing is sent for a record after the one that stops the run.
    fn release(&mut self, window: &Window, is_written: bool, may_stop: bool) -> Option<Box<Job>> {
        if self.unfinished >= self.jobs {
            return None;
        }
        let is_oldest = self.waiting.front()?.order <= window.oldest();
        let is_written = is_written && window.oldest_stage() <= self.stage;
        if self.ahead.len() >= self.most_ahead && is_written {
            self.ahead.retain(|&order| window.get(order).is_some());
        }
        // The oldest record may exceed the limit. It cannot be written until all its own side
        // effects are sent, so holding them back would stall the run.
        let has_room = self.ahead.len() < self.most_ahead || is_oldest && is_written;
        if !has_room || may_stop && self.jobs == 1 && !is_oldest {
            return None;
        }
        let job = self.waiting.pop_front()?;
        self.unfinished += 1;
        self.highest_order_released = self.highest_order_released.max(job.order);
        if self.ahead.len() < self.most_ahead {
            self.ahead.push(job.order);
        }
        Some(job)
    }
}
