//! Decides which batches stop waiting for more values, and which jobs may go. The window holds the
//! records between reading and writing. A job's order is the position in the window of its first
//! record.

use std::time::{Duration, Instant};

use super::asker::oldest_request;
use super::committer::Committer;
use super::driver::Driver;
use super::intake::Intake;
use super::message::Command;
use super::window::WindowEntry;
use crate::failure::{Failure, Kind};
use crate::host::Demand;
use crate::plan::{Freshness, Plan};
use crate::resolve::{Completion, Job, JobQueue};

/// For this long after the input gave a large chunk, more input is expected at once, so batches
/// that are not full keep waiting.
const BUSY_INPUT: Duration = Duration::from_millis(100);

/// The parts of the pipeline that one pass of dispatching works on.
pub struct Dispatch<'a> {
    pub plan: &'static Plan,
    pub intake: &'a Intake,
    pub driver: &'a mut Driver,
    pub committer: &'a mut Committer,
    pub commands: &'a mut Vec<Command>,
}

impl Dispatch<'_> {
    /// Starts the lookups in the cache file that memory allows.
    pub fn read_cache(&mut self) {
        let last_admissible = self.last_within_memory();
        let resolver = &mut self.driver.asker.resolver;
        while let Some(requests) = resolver.cache_queue.next_read(last_admissible) {
            self.commands.push(Command::ReadCache(requests));
        }
        self.commands
            .extend(resolver.probes.drain(..).map(Command::KeepProbe));
    }

    /// Releases the batches that are not full and should wait no longer. Returns the time at which
    /// the next such batch is due.
    pub fn release_batches(&mut self, now: Instant) -> Option<Instant> {
        let intake = self.intake;
        let program = &self.plan.program;
        let Driver {
            window,
            asker,
            claims,
            ..
        } = self.driver;
        let is_reading_cache = asker.resolver.cache_queue.is_busy();
        // Requests that the cache file cannot answer will join the batches, so the batches wait
        // while that file is being read. They do not wait if memory is short, since that may hold
        // up the reading.
        let may_release = !is_reading_cache || window.last_over_budget().is_some();
        let stage = window.oldest_stage();
        let is_blocked = match stage {
            0 => !intake.has_ended && window.is_reading_blocked(),
            _ => !window.has_room(stage),
        };
        if is_blocked {
            // The window is full, so no more values come until the oldest record ends. That
            // record's batch is released now, or the run would stall. Other batches keep waiting,
            // even past `--batch-wait`, since they can fill once reading goes on.
            if may_release && let Some(id) = oldest_request(window, stage) {
                asker.resolver.expedite(id);
            }
            return None;
        }
        let mut wake_at: Option<Instant> = None;
        asker.resolver.release_batches(|step, due| {
            let has_all_values = (intake.has_ended || intake.is_between_rounds)
                && !is_reading_cache
                && !claims.is_granting()
                && window.is_empty_before(program.stage_of(step))
                && asker.waiting[..step].iter().all(|records| *records == 0);
            let due = intake.busy_at.map_or(due, |at| due.max(at + BUSY_INPUT));
            if !has_all_values && now < due {
                wake_at = Some(wake_at.map_or(due, |earlier| earlier.min(due)));
            }
            has_all_values || now >= due && may_release
        });
        wake_at
    }

    /// Sends the jobs that may go. Returns the completions of those that end here, without a request.
    pub fn send_jobs(&mut self) -> Vec<Completion> {
        let Driver {
            window,
            asker,
            side_effects,
            ..
        } = self.driver;
        let mut jobs = JobQueue::new();
        for job in asker.resolver.ready.drain(..) {
            if job.endpoint.policy.side_effects {
                side_effects.enqueue(job);
            } else {
                jobs.push_back(job);
            }
        }
        side_effects.release(
            window,
            self.committer.first_unwritten().is_none(),
            &mut jobs,
        );
        jobs.into_iter().filter_map(|job| self.send(job)).collect()
    }

    fn send(&mut self, mut job: Box<Job>) -> Option<Completion> {
        let plan = self.plan;
        let is_offline = plan
            .cache
            .as_ref()
            .is_some_and(|cache| cache.freshness == Freshness::Always);
        let failure = match job.origin() {
            _ if is_offline => Failure::new(
                Kind::Offline,
                "the cache file has no answer for this request (--offline)",
            ),
            Err(failure) => failure,
            Ok(_) if plan.estimate => return Some(self.driver.asker.resolver.leave_unsent(*job)),
            Ok(_) if self.is_past_last_failure(&job) => {
                Failure::new(Kind::Outage, "not sent, since --max-failures was reached")
            }
            Ok(_) if plan.dry_run => match job.preview() {
                Ok(request) => {
                    self.committer.preview(&request);
                    return Some(self.driver.asker.resolver.leave_unsent(*job));
                }
                Err(failure) => failure,
            },
            Ok(origin) => {
                self.commands.push(Command::Fetch(origin, job));
                return None;
            }
        };
        let question = job.first().requester.question;
        Some(Completion::of(question, &mut job.fail(failure)))
    }

    /// Whether the job is a side effect (a request that may not be repeated) of a record that has
    /// already failed, and whose failure will reach `--max-failures`. The run will stop at that
    /// record, so the job must not be sent.
    fn is_past_last_failure(&self, job: &Job) -> bool {
        if !job.endpoint.policy.side_effects
            || job.endpoint.batching.is_some()
            || !self.committer.next_failure_stops()
        {
            return false;
        }
        let execution = self
            .driver
            .window
            .get(job.order)
            .and_then(WindowEntry::execution);
        execution.is_some_and(|execution| execution.record.answers.failure().is_some())
    }

    /// What the scheduler must know of the window.
    pub fn demand(&mut self) -> Demand {
        let mut last_admissible = self.last_within_memory();
        // Under `--limit`, the items that the oldest record is split into may be enough to reach
        // the limit. So the requests of later records are held back, and are not paid for in vain.
        if let Some(left) = self.driver.splitter.items_left {
            let window = &self.driver.window;
            let wanted = window.len_of(window.last_stage()) + left.min(1);
            if let Some(last) = window.position_after(wanted.saturating_sub(1)) {
                last_admissible = last_admissible.min(self.highest_order_needed(last));
            }
        }
        let needed_by_oldest = self.highest_order_needed(self.driver.window.oldest());
        let Driver {
            window,
            asker,
            side_effects,
            claims,
            ..
        } = &*self.driver;
        let stages = (0..=window.oldest_stage()).rev();
        Demand {
            last_admissible,
            more_to_come: !self.intake.has_ended
                || !window.is_empty_before(window.oldest_stage())
                || asker.resolver.holds_requests()
                || side_effects.holds_jobs()
                || claims.has_waiters(),
            open: stages
                .map(|stage| window.oldest_in(stage)..window.end_of(stage))
                .collect(),
            needed_by_oldest,
        }
    }

    /// The highest order of a job that memory allows to be sent. This is `u64::MAX` unless memory
    /// is short.
    fn last_within_memory(&mut self) -> u64 {
        match self.driver.window.last_over_budget() {
            Some(stage) => self.highest_order_needed(self.driver.window.oldest_in(stage)),
            None => u64::MAX,
        }
    }

    /// The highest order of a job that the records up to the position `last` cannot do without. It can
    /// be above `last`, since a record may have joined the request of a newer record.
    fn highest_order_needed(&mut self, last: u64) -> u64 {
        let Driver {
            window,
            asker,
            side_effects,
            ..
        } = self.driver;
        let stages = window.stage_of(last)..=window.last_stage();
        let awaited = stages.filter_map(|stage| oldest_request(window, stage));
        awaited
            .map(|id| asker.resolver.first_waiter(id).position)
            .fold(side_effects.highest_order_awaited(last), u64::max)
    }
}
