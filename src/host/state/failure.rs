//! What becomes of a job that failed or was refused, and when that stops the run.

use std::time::Duration;

use super::attempt::Attempt;
use super::{Host, HostContext};
use crate::host::breaker::{Cause, OpenCircuit, WaitLimit};
use crate::host::event::{Health, Work};
use crate::host::notice;
use crate::host::queue::{QueuedJob, Verdict};
use crate::host::retry::{FailedAttempt, Retry};

/// A run stops when this many lookups in a row are refused, and there is no probe to send.
const REFUSALS_TO_STOP: u32 = 20;
/// And when this many side effects in a row are left in doubt, or forbidden.
const SIDE_EFFECTS_TO_STOP: u32 = 10;

impl Attempt<'_> {
    /// A 403 may be about the record, or be a rate limit. The other refusals are about the key.
    fn refuses_credentials(&self) -> bool {
        self.health == Health::Refused && self.limits.status != 403
    }
}

impl<J: Work> Host<J> {
    /// A failure that `is_excused` is the host's, and costs the job nothing.
    pub(super) fn retry(
        &mut self,
        attempt: &Attempt,
        job: J,
        is_excused: bool,
        has_own_retries: bool,
        context: &mut HostContext<J>,
    ) {
        let (ticket, now) = (attempt.ticket, attempt.now);
        let (step, policy) = (
            &mut self.steps[attempt.index],
            &context.policies[ticket.step],
        );
        if policy.never_retries() {
            return context.events.give_up(job, None);
        }
        let mut job = QueuedJob {
            rank: ticket.rank,
            budget: ticket.budget,
            job,
        };
        let is_throttled = attempt.health == Health::Throttled;
        job.budget.is_throttled = is_throttled;
        job.budget.was_throttled |= is_throttled;
        if is_excused {
            job.budget.excuse(self.latest.serial, step.evidence.well);
            return step.queue.back_off(job, now);
        }
        let may_be_hosts =
            !matches!(attempt.health, Health::NotReady | Health::Pending) && policy.sends_probes();
        let failure = FailedAttempt {
            took: now - ticket.sent.at,
            retry_after: attempt.limits.retry_after,
            is_throttled,
            is_pending: attempt.health == Health::Pending,
            serial: self.latest.serial,
            well: step.evidence.well,
            can_be_checked: may_be_hosts && step.evidence.has_probes(),
            enough_attempts: step.evidence.enough_attempts(),
            host_has_answered: step.has_answered(),
            host_deadline_runs: matches!(step.deadline(policy), Some((_, WaitLimit::RetryFor))),
        };
        match job
            .budget
            .fail(&failure, policy, &mut context.delays)
            .filter(|_| has_own_retries)
        {
            Some(_) if failure.can_be_checked && step.evidence.must_hurry() => {
                step.queue.park(job, Verdict::RetryAt(now));
            }
            // The last attempt comes after a success, or one short outage could take them all.
            Some(Retry {
                backoff,
                is_last: true,
            }) if failure.can_be_checked => {
                step.queue.park(job, Verdict::RetryAt(now + backoff));
            }
            Some(Retry { backoff, .. }) => step.queue.back_off(job, now + backoff),
            None if may_be_hosts => step.queue.park(job, Verdict::Failed),
            None => context.events.give_up(job.job, None),
        }
    }

    pub(super) fn refuse(&mut self, attempt: &Attempt, job: J, context: &mut HostContext<J>) {
        let (ticket, now) = (attempt.ticket, attempt.now);
        let (step, policy) = (
            &mut self.steps[attempt.index],
            &context.policies[ticket.step],
        );
        let (was_accepted, has_probes) = (step.login.was_accepted, step.evidence.has_probes());
        let stops_at_once = policy.side_effects && attempt.refuses_credentials();
        if policy.fails_fast() || was_accepted && !has_probes && !attempt.refuses_credentials() {
            return context.events.give_up(job, None);
        }
        let mut job = QueuedJob {
            rank: ticket.rank,
            budget: ticket.budget,
            job,
        };
        job.budget.excuse(self.latest.serial, step.evidence.well);
        step.queue.park(job, Verdict::Refused);
        let last = &step.last_failure.text;
        if stops_at_once {
            return context.events.stop(notice::credentials_refused(
                &self.origin,
                was_accepted,
                last,
            ));
        }
        if has_probes && (was_accepted || !policy.counts_logins()) {
            if step.breaker.open.is_none() && step.evidence.refused(step.queue.parked_refusals()) {
                step.breaker.trip(
                    Cause::Refused,
                    None,
                    Duration::ZERO,
                    self.latest.serial,
                    now,
                );
            }
            return;
        }
        step.login.refusals += 1;
        if was_accepted {
            if step.login.refusals >= REFUSALS_TO_STOP {
                context
                    .events
                    .stop(notice::credentials_refused(&self.origin, true, last));
            }
            return;
        }
        let is_last_allowed = policy
            .max_failures
            .is_some_and(|most| u64::from(step.login.refusals) >= most);
        // The failures up to `--max-failures` are still written.
        while is_last_allowed && let Some(refused) = step.queue.unpark(u64::MAX) {
            context.events.give_up(refused.job, None);
        }
        if is_last_allowed || step.login.refusals >= REFUSALS_TO_STOP {
            context
                .events
                .stop(notice::all_refused(&self.origin, step.login.refusals, last));
        }
    }

    /// Waiting does not renew a key or pay a bill.
    pub(super) fn stop_if_credentials_expired(
        &self,
        attempt: &Attempt,
        context: &mut HostContext<J>,
    ) {
        let step = &self.steps[attempt.index];
        let is_confirmed = step
            .breaker
            .open
            .as_ref()
            .is_some_and(OpenCircuit::is_refusal_confirmed);
        if is_confirmed && attempt.refuses_credentials() {
            let reason = notice::credentials_refused(&self.origin, true, &step.last_failure.text);
            context.events.stop(reason);
        }
    }

    /// Side effects that are not retried must not use up the input while their host is broken.
    pub(super) fn count_side_effect(&mut self, attempt: &Attempt, context: &mut HostContext<J>) {
        let (step, policy) = (
            &mut self.steps[attempt.index],
            &context.policies[attempt.ticket.step],
        );
        if !policy.side_effects || policy.fails_fast() {
            return;
        }
        match attempt.health {
            Health::InDoubt if attempt.ticket.budget.attempts() > 0 => {}
            Health::InDoubt | Health::Refused => step.failed_side_effects += 1,
            Health::Succeeded => step.failed_side_effects = 0,
            _ => {}
        }
        if step.failed_side_effects >= SIDE_EFFECTS_TO_STOP {
            let are_in_doubt = attempt.health == Health::InDoubt;
            let reason =
                notice::side_effects_failing(&self.origin, step.failed_side_effects, are_in_doubt);
            context.events.stop(reason);
        }
    }
}
