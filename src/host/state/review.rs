//! Looks over a step at a host: whether it may send, which jobs end, and whether the run must stop.

use std::time::{Duration, Instant};

use super::step::HostStep;
use super::{Host, HostContext};
use crate::host::breaker::{Cause, FAIL_FAST_PAUSE};
use crate::host::evidence::ThrottleBlame;
use crate::host::notice;
use crate::host::ticket::Rank;

/// How long a step is idle before a probe is sent for its parked jobs; until then another record may
/// come and show the same for free.
const IDLE_BEFORE_PROBE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Review {
    /// The rank at which the step may send now.
    pub ready: Option<Rank>,
    /// When time alone may change that.
    pub again_at: Option<Instant>,
}

impl<J> Host<J> {
    /// Does what is due, and returns when more will be.
    pub fn settle(&mut self, context: &mut HostContext<J>, now: Instant) -> Option<Instant> {
        if context.events.has_stopped {
            return None;
        }
        let count = self.steps.len();
        let settle = |index: usize| {
            let probe_at = self.judge_parked(index, context, now);
            self.steps[index].queue.wake(now);
            [probe_at, self.end_long_wait(index, context, now)]
        };
        (0..count)
            .flat_map(settle)
            .flatten()
            .filter(|&at| at > now)
            .min()
    }

    /// Whether the step at `index` may send. The host must have been settled.
    pub fn review(&mut self, index: usize, context: &mut HostContext<J>, now: Instant) -> Review {
        let step = &self.steps[index];
        if context.events.has_stopped || step.queue.is_empty() {
            return Review::default();
        }
        let opens = self.opens(step, context, now);
        let ready = match opens.filter(|&opens| opens <= now) {
            None => None,
            // A trial passes a shortage of memory: the oldest records may be the very ones that fail.
            Some(_)
                if step.sends_trials(&context.policies[step.step], context.supply.more_to_come) =>
            {
                // No two hosts may be listed under one rank.
                step.has_trial().then_some((0, self.id))
            }
            Some(_) => step.queue.oldest(),
        };
        let times = [opens, step.queue.backoff_ends()];
        let again_at = times.into_iter().flatten().filter(|&at| at > now).min();
        if again_at.is_some() {
            self.announce(index, context, now);
        }
        Review { ready, again_at }
    }

    /// When the step may send; `None` when a request must finish first.
    fn opens(&self, step: &HostStep<J>, context: &HostContext<J>, now: Instant) -> Option<Instant> {
        let policy = &context.policies[step.step];
        let goes_alone = step.login.in_doubt_since.is_some()
            || policy.counts_logins() && !step.login.was_accepted;
        let is_paused = |other: &HostStep<J>| other.breaker.is_paused() && !other.is_idle();
        if goes_alone && step.in_flight > 0
            || step.breaker.open.is_none() && self.steps.iter().any(is_paused)
        {
            return None;
        }
        let trial = match step.sends_trials(policy, context.supply.more_to_come) {
            true => step.trial_opens(policy)?,
            false => now,
        };
        Some(self.pace_opens(step, policy, now)?.max(trial))
    }

    /// Lets parked jobs go on once the host has been seen well. If no other request will show that,
    /// it calls for a probe, or returns when it will.
    fn judge_parked(
        &mut self,
        index: usize,
        context: &mut HostContext<J>,
        now: Instant,
    ) -> Option<Instant> {
        self.unpark(index, self.steps[index].evidence.well, context, now);
        let step = &mut self.steps[index];
        step.queue.wake(now);
        if !step.queue.has_parked() {
            return None;
        }
        let can_go = step
            .queue
            .oldest()
            .is_some_and(|(order, _)| order <= context.supply.last_admissible);
        let sends_trials =
            step.sends_trials(&context.policies[step.step], context.supply.more_to_come);
        if step.in_flight > 0
            || if sends_trials {
                step.has_trial()
            } else {
                can_go
            }
        {
            return None;
        }
        let can_check = step.evidence.has_probes()
            || step.queue.has_untried() && step.queue.parked_refusals() == 0;
        if !can_check {
            step.breaker.open.take_if(|_| sends_trials);
            self.unpark(index, u64::MAX, context, now);
            return None;
        }
        let idle = if step.evidence.must_hurry() {
            Duration::ZERO
        } else {
            IDLE_BEFORE_PROBE
        };
        let due = step.last_finished? + idle;
        if due <= now {
            step.breaker.trip(
                Cause::Trouble,
                None,
                Duration::ZERO,
                self.latest.serial,
                now,
            );
        }
        Some(due)
    }

    fn unpark(&mut self, index: usize, well: u64, context: &mut HostContext<J>, now: Instant) {
        let step = &mut self.steps[index];
        while let Some(ended) = step.queue.unpark(well) {
            // Its pauses were not about the pace, and the next record of its kind should cause none.
            if ended.budget.is_throttled && step.evidence.doubt == ThrottleBlame::Repeats {
                step.evidence.doubt = ThrottleBlame::All;
                self.limit.lift(now);
            }
            context.events.give_up(ended.job, None);
        }
    }

    /// Ends a wait that is too long, by stopping the run or by failing the step's jobs. Otherwise
    /// returns when it will be too long.
    fn end_long_wait(
        &mut self,
        index: usize,
        context: &mut HostContext<J>,
        now: Instant,
    ) -> Option<Instant> {
        let step = &self.steps[index];
        if step.queue.is_empty() {
            return None;
        }
        let (origin, policy) = (&self.origin, &context.policies[step.step]);
        let left = |until: Option<Instant>| until.map_or(Duration::ZERO, |until| until - now);
        let (told, spent) = (left(self.told_until), left(self.spent_until(step)));
        let rate = self.slowest_limiter().filter(|_| self.in_flight == 0);
        let rate =
            rate.filter(|&(limiter, opens)| opens - now > limiter.longest_wait(policy.max_wait));
        let rate = rate.map(|(limiter, opens)| (limiter.rate, opens - now));
        let awaits_later_run = rate.is_some() && policy.has_stored_quota && !policy.keep_going;
        if policy.fails_fast() && !awaits_later_run {
            let why = if told > FAIL_FAST_PAUSE.min(policy.max_wait) || spent > policy.max_wait {
                notice::unsent_while_paused(origin, told.max(spent))
            } else if let Some((_, wait)) = rate {
                notice::unsent_while_paused(origin, wait)
            } else {
                match step.sheds_at(policy, now)? {
                    at if at > now => return Some(at),
                    _ => notice::unsent_while_down(origin, &step.last_failure),
                }
            };
            for queued in self.steps[index].queue.drain() {
                let unsent = queued.budget.is_untouched().then(|| why.clone());
                context.events.give_up(queued.job, unsent);
            }
            return None;
        }
        let reason = if told > policy.max_wait {
            let paused = self
                .steps
                .iter()
                .find(|step| step.breaker.is_paused())
                .unwrap_or(step);
            notice::pause_too_long(origin, told, policy, Some(&paused.last_failure))
        } else if spent > policy.max_wait {
            notice::pause_too_long(origin, spent, policy, None)
        } else if let Some((rate, wait)) = rate {
            notice::rate_too_low(origin, rate, wait, policy)
        } else {
            let (deadline, limit) = step.deadline(policy)?;
            let open = step.breaker.open.as_ref()?;
            let stops_at = open.stops_at(deadline);
            if stops_at > now {
                return Some(stops_at);
            }
            notice::waited_too_long(origin, open.cause, limit, policy, &step.last_failure)
        };
        context.events.stop(reason);
        None
    }
}
