//! Decides which batches stop waiting for more values, and which jobs may go.

use std::time::{Duration, Instant};

use super::Pipeline;
use super::message::{Command, Event};
use super::record::Record;
use super::window::WindowEntry;
use crate::cache::Freshness;
use crate::failure::{Failure, Kind};
use crate::fetch::{Completion, Job};
use crate::host::Demand;

/// An input that gave a full chunk this recently is not idle.
const BUSY_INPUT: Duration = Duration::from_millis(100);

impl Pipeline {
    /// Says whether a job ended here, without a request, so that records can move again.
    pub(super) fn dispatch(&mut self, now: Instant) -> bool {
        let over_budget = self.window.last_over_budget();
        let last_admissible =
            over_budget.map_or(u64::MAX, |stage| self.up_to(self.window.oldest_in(stage)));
        while let Some(round) = self.resolver.cache_queue.next_round(last_admissible) {
            self.commands.push(Command::ReadCache(round));
        }
        self.commands
            .extend(self.resolver.probes.drain(..).map(Command::KeepProbe));
        self.release_batches(now);
        let mut jobs = Vec::new();
        for job in self.resolver.ready.drain(..) {
            let mut orders = self.side_effects.iter_mut();
            match orders.find(|order| order.endpoint.step == job.endpoint.step) {
                Some(order) => order.queue.push_back(job),
                None => jobs.push(job),
            }
        }
        let (is_written, may_stop) = (
            self.committer.first_unwritten().is_none(),
            self.plan.max_failures.is_some(),
        );
        for order in &mut self.side_effects {
            jobs.extend(std::iter::from_fn(|| {
                order.release(&self.window, is_written, may_stop)
            }));
        }
        // Under `--limit`, the items of the oldest parent may be all that are wanted.
        let wanted = self
            .items_left
            .map(|left| self.window.len_of(self.window.last_stage()) + left.min(1));
        let last_wanted =
            wanted.and_then(|count| self.window.position_after(count.saturating_sub(1)));
        self.demand = Demand {
            last_admissible: last_wanted
                .map_or(u64::MAX, |last| self.up_to(last))
                .min(last_admissible),
            more_to_come: !self.input.has_ended
                || !self.window.is_empty_before(self.window.oldest_stage())
                || self.resolver.cache_queue.is_busy()
                || (0..self.plan.steps.len()).any(|step| self.resolver.batch_due(step).is_some())
                || self
                    .side_effects
                    .iter()
                    .any(|order| !order.queue.is_empty()),
        };
        let ended: Vec<_> = jobs.into_iter().filter_map(|job| self.send(job)).collect();
        let has_ended_any = !ended.is_empty();
        ended
            .into_iter()
            .for_each(|completion| self.handle(Event::Completed(completion), now));
        has_ended_any
    }

    /// The highest order of a job that the records up to `last` cannot do without. The oldest of a
    /// stage may wait for the request of a newer record.
    fn up_to(&mut self, last: u64) -> u64 {
        let stages = self.window.stage_of(last)..=self.window.last_stage();
        let awaited = Vec::from_iter(stages.filter_map(|stage| self.oldest_request(stage)));
        awaited
            .into_iter()
            .map(|id| self.resolver.order_of(id))
            .fold(last, u64::max)
    }

    /// The orders that the oldest record needs end with the first, and those of its stage before the second.
    pub fn oldest_orders(&mut self) -> (u64, u64) {
        (
            self.up_to(self.window.oldest()),
            self.window.end_of(self.window.oldest_stage()),
        )
    }

    /// Whether the record at this position may still make requests.
    pub fn is_open(&self, position: u64) -> bool {
        self.window
            .get(position)
            .is_some_and(|entry| !entry.is_ready())
    }

    /// The step that must send a request before the oldest record can go on, once nothing else is
    /// under way that could answer it.
    pub fn step_awaited(&mut self) -> Option<usize> {
        let id = self
            .oldest_request(self.window.oldest_stage())
            .filter(|_| !self.resolver.cache_queue.is_reading())?;
        Some(self.resolver.step_of(id))
    }

    fn release_batches(&mut self, now: Instant) {
        self.wake_at = None;
        let is_reading_cache = self.resolver.cache_queue.is_busy();
        // Misses in the cache file will add to the batches, unless a shortage of memory holds them.
        let may_release = !is_reading_cache || self.window.last_over_budget().is_some();
        let is_blocked = match self.window.oldest_stage() {
            0 => !self.input.has_ended && self.is_reading_blocked(),
            stage => !self.has_room(stage),
        };
        if is_blocked {
            // No more values come until the oldest record ends, so its batch must not wait for them.
            // Other batches wait on, however long ago they began.
            if let Some(id) = self
                .oldest_request(self.window.oldest_stage())
                .filter(|_| may_release)
            {
                self.resolver.expedite(id);
            }
            return;
        }
        let mut has_all_values = self.input.has_ended && !is_reading_cache;
        for step in 0..self.plan.steps.len() {
            has_all_values &= self.window.is_empty_before(self.plan.steps[step].stage);
            if let Some(due) = self.resolver.batch_due(step) {
                let due = self
                    .input
                    .busy_at
                    .map_or(due, |at| due.max(at + BUSY_INPUT));
                if has_all_values || now >= due && may_release {
                    self.resolver.release_batch(step);
                } else if now < due {
                    self.wake_at = Some(self.wake_at.map_or(due, |earlier| earlier.min(due)));
                }
            }
            has_all_values &= self.waiting[step] == 0;
        }
    }

    /// Whether it is a side effect of a record that has failed already, and will stop the run.
    fn is_past_last_failure(&self, job: &Job) -> bool {
        let has_failed = |record: &Record| {
            record
                .requests
                .all_matched(&self.workspace.answers)
                .is_err()
        };
        job.endpoint.policy.side_effects
            && job.endpoint.batching.is_none()
            && self.committer.next_failure_stops()
            && self
                .window
                .get(job.order)
                .and_then(WindowEntry::record)
                .is_some_and(has_failed)
    }

    /// Returns the completion of a job that is not to be sent.
    fn send(&mut self, mut job: Box<Job>) -> Option<Completion> {
        let is_offline = self
            .plan
            .cache
            .as_ref()
            .is_some_and(|cache| cache.freshness == Freshness::Always);
        match job.origin() {
            _ if is_offline => {
                let cause = "the cache file has no answer for this request (--offline)";
                Some(job.fail(Failure::new(Kind::Offline, cause)))
            }
            // A request that was guessed has no host.
            origin
                if self.plan.bill.estimate
                    && (origin.is_ok() || self.plan.steps[job.endpoint.step].dependence.action) =>
            {
                Some(self.resolver.leave_unsent(*job))
            }
            Err(failure) => Some(job.fail(failure)),
            Ok(_) if self.is_past_last_failure(&job) => Some(job.fail(Failure::new(
                Kind::Outage,
                "not sent, since --max-failures was reached",
            ))),
            Ok(_) if self.plan.dry_run => Some(match job.preview(self.workspace.uuid_seed) {
                Ok(request) => {
                    self.committer.preview(&request);
                    self.resolver.leave_unsent(*job)
                }
                Err(failure) => job.fail(failure),
            }),
            Ok(origin) => {
                self.commands.push(Command::Fetch(origin, job));
                None
            }
        }
    }
}
