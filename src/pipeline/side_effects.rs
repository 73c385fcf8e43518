//! The order of side effects. At each such step, records ask in input order, and their jobs go in
//! that order with at most `--jobs` of them unfinished, retries included. They go only so far
//! ahead of the output, since a run that is stopped cannot say what became of those.

use std::collections::{BTreeMap, BTreeSet};

use super::execution::State;
use super::window::{Window, WindowEntry};
use crate::capsule::Location;
use crate::operation::Wait;
use crate::plan::Plan;
use crate::resolve::{Job, JobQueue};

/// How many jobs may be ahead of the output, over all steps: this, or four times `--jobs`.
const MOST_AHEAD: usize = 256;

pub struct SideEffects {
    /// By step.
    pub orders: BTreeMap<usize, StepOrder>,
    /// The steps at which a record may be waiting for its turn, and those that have jobs in their queues.
    with_waiters: BTreeSet<usize>,
    with_jobs: BTreeSet<usize>,
    /// Under `--max-failures`, any record may stop the run.
    may_stop: bool,
}

pub struct StepOrder {
    stage: usize,
    jobs: usize,
    /// The position of the record whose turn it is to ask.
    turn: u64,
    queue: JobQueue,
    /// The jobs that have been released, and have not ended.
    unfinished: usize,
    last_released: Option<Location>,
    /// The order of each released job whose record may not be written yet.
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
        let mut orders = BTreeMap::new();
        for endpoint in &endpoints {
            let jobs = endpoint.policy.jobs;
            let order = StepOrder {
                stage: plan.program.stage_of(endpoint.step),
                jobs,
                turn: 0,
                queue: JobQueue::new(),
                unfinished: 0,
                last_released: None,
                ahead: Vec::new(),
                most_ahead: (MOST_AHEAD / endpoints.len()).max(4 * jobs),
            };
            orders.insert(endpoint.step, order);
        }
        Self {
            orders,
            with_waiters: BTreeSet::new(),
            with_jobs: BTreeSet::new(),
            may_stop: plan.max_failures.is_some(),
        }
    }

    fn order(&mut self, step: usize) -> &mut StepOrder {
        self.orders
            .get_mut(&step)
            .expect("the step has side effects")
    }

    pub fn note_waiter(&mut self, step: usize) {
        self.with_waiters.insert(step);
    }

    /// The position of a record whose turn it is.
    pub fn next_turn(&mut self, window: &Window) -> Option<u64> {
        let mut from = 0;
        while let Some(&step) = self.with_waiters.range(from..).next() {
            let order = self.order(step);
            if let Some(position) = order.next_turn(step, window) {
                return Some(position);
            }
            if order.turn == window.end_of(order.stage) {
                self.with_waiters.remove(&step);
            }
            from = step + 1;
        }
        None
    }

    pub fn enqueue(&mut self, job: Box<Job>) {
        self.with_jobs.insert(job.endpoint.step);
        self.order(job.endpoint.step).queue.push_back(job);
    }

    pub fn holds_jobs(&self) -> bool {
        !self.with_jobs.is_empty()
    }

    /// Adds to `jobs` those that may go. `is_written` says that all which has left the window is written.
    pub fn release(&mut self, window: &Window, is_written: bool, jobs: &mut JobQueue) {
        self.with_jobs.retain(|step| {
            let order = self
                .orders
                .get_mut(step)
                .expect("the step has side effects");
            jobs.extend(std::iter::from_fn(|| {
                order.release(window, is_written, self.may_stop)
            }));
            !order.queue.is_empty()
        });
    }

    pub fn job_ended(&mut self, step: usize) {
        if let Some(order) = self.orders.get_mut(&step) {
            order.unfinished -= 1;
        }
    }

    /// The last record, from `first` on, whose side effect may have been sent.
    pub fn last_sent(&self, first: &Location) -> Option<Location> {
        let last_of = |order: &StepOrder| match &order.last_released {
            Some(last) if last.number >= first.number => Some(last.clone()),
            // A batch is named for its first record, which may be written while later ones are not.
            Some(_) if order.unfinished > 0 => Some(first.clone()),
            _ => None,
        };
        self.orders
            .values()
            .filter_map(last_of)
            .max_by_key(|record| record.number)
    }
}

impl StepOrder {
    /// `None` while the record whose turn it is has yet to reach the step.
    fn next_turn(&mut self, step: usize, window: &Window) -> Option<u64> {
        self.turn = self.turn.max(window.oldest_in(self.stage));
        while self.turn < window.end_of(self.stage) {
            let position = self.turn;
            let execution = window.get(position).and_then(WindowEntry::execution);
            if let Some(execution) =
                execution.filter(|execution| !matches!(execution.state, State::Ended(_)))
            {
                if execution.step().index < step || execution.awaits_mark() {
                    return None;
                }
                if execution.step().index == step && execution.state == State::Needs(Wait::Turn) {
                    self.turn += 1;
                    return Some(position);
                }
            }
            self.turn += 1;
        }
        None
    }

    /// If any record may stop the run and one job goes at a time, a side effect waits until the
    /// records before it are committed.
    fn release(&mut self, window: &Window, is_written: bool, may_stop: bool) -> Option<Box<Job>> {
        if self.unfinished >= self.jobs {
            return None;
        }
        let is_oldest = self.queue.front()?.order <= window.oldest();
        let is_written = is_written && window.oldest_stage() <= self.stage;
        if self.ahead.len() >= self.most_ahead && is_written {
            self.ahead.retain(|&order| window.get(order).is_some());
        }
        // The oldest record cannot be written until all of its own side effects have gone.
        let has_room = self.ahead.len() < self.most_ahead || is_oldest && is_written;
        if !has_room || may_stop && self.jobs == 1 && !is_oldest {
            return None;
        }
        let job = self.queue.pop_front()?;
        self.unfinished += 1;
        if self.ahead.len() < self.most_ahead {
            self.ahead.push(job.order);
        }
        self.last_released = Some(job.first().requester.record.clone());
        Some(job)
    }
}
