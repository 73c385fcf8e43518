//! What an attempt shows of its host.

use std::time::{Duration, Instant};

use super::{Host, HostContext};
use crate::host::breaker::{Cause, OpenCircuit};
use crate::host::event::{AttemptResult, Health, Next, Work};
use crate::host::evidence::ThrottleBlame;
use crate::host::headers::RateLimitHeaders;
use crate::host::notice::LastFailure;
use crate::host::policy::{Origin, Policy};
use crate::host::queue::QueuedJob;
use crate::host::retry::{FIRST_DELAY, Refund};
use crate::host::ticket::{Ticket, Trial};

/// A hop that has ended.
pub(super) struct Attempt<'a> {
    pub ticket: &'a Ticket,
    /// Of its step, among those of the host.
    pub index: usize,
    pub health: Health,
    pub limits: RateLimitHeaders,
    pub now: Instant,
}

impl Attempt<'_> {
    /// A time that has already come is no better than none.
    fn told_pause(&self) -> Option<Duration> {
        self.limits.come_back().filter(|pause| !pause.is_zero())
    }
}

impl<J: Work> Host<J> {
    /// Returns the job's next hop, if it has a new one.
    pub fn finish(
        &mut self,
        ticket: &Ticket,
        result: AttemptResult<J>,
        context: &mut HostContext<J>,
        now: Instant,
    ) -> Option<(Origin, J)> {
        let AttemptResult {
            health,
            mut limits,
            exchanges,
            next,
            probe,
            ..
        } = result;
        let index = self.index_of(ticket.step);
        self.update_pace(
            ticket,
            health,
            &mut limits,
            exchanges,
            &context.policies[ticket.step],
            now,
        );
        self.in_flight -= 1;
        let step = &mut self.steps[index];
        step.in_flight -= 1;
        (step.first_sent, step.last_finished) = (None, Some(now));
        step.evidence.has_reached_origin |= health == Health::Succeeded && !limits.is_cached;
        limits.is_cached &= step.can_see_past_cache(ticket);
        if let Next::Retry(job) | Next::RetryIfHostFailed(job) | Next::Refused(job) = &next {
            step.last_failure = LastFailure {
                text: job.last_failure(),
                status: limits.status,
            };
        }
        let attempt = Attempt {
            ticket,
            index,
            health,
            limits,
            now,
        };
        let is_excused = self.observe(&attempt, context);
        self.count_side_effect(&attempt, context);

        let (evidence, probe) = (
            &mut self.steps[index].evidence,
            probe.filter(|_| !limits.is_cached),
        );
        if ticket.is_probe() {
            context.events.unfinished -= 1;
            evidence.return_probe(match next {
                Next::Retry(job)
                | Next::RetryIfHostFailed(job)
                | Next::Refused(job)
                | Next::Denied(job) => Some(job),
                Next::Done | Next::Follow(..) => probe,
            });
            return None;
        }
        probe
            .into_iter()
            .for_each(|probe| evidence.keep_probe(probe));
        match next {
            Next::Done => context.events.unfinished -= 1,
            Next::Follow(origin, job) => return Some((origin, job)),
            Next::Retry(job) => self.retry(&attempt, job, is_excused, true, context),
            Next::RetryIfHostFailed(job) => self.retry(&attempt, job, is_excused, false, context),
            Next::Refused(job) => self.refuse(&attempt, job, context),
            Next::Denied(job) => self.steps[index].queue.push(QueuedJob {
                rank: ticket.rank,
                budget: ticket.budget,
                job,
            }),
        }
        None
    }

    /// Updates the circuit breaker and the adaptive limit. Says whether a failure is the host's.
    fn observe(&mut self, attempt: &Attempt, context: &mut HostContext<J>) -> bool {
        let (ticket, policy) = (attempt.ticket, &context.policies[attempt.ticket.step]);
        let step = &mut self.steps[attempt.index];
        let open = step.breaker.open.as_mut();
        let is_checking_refusal = open
            .as_ref()
            .is_some_and(|open| open.cause == Cause::Refused);
        let mut was_trial = open.is_some_and(|open| open.trial_finished(ticket.sent));
        match attempt.health {
            Health::Refused => step.login.in_doubt_since = Some(self.latest.serial),
            Health::Succeeded | Health::Answered | Health::NotReady | Health::Pending => {
                (step.login.was_accepted, step.login.refusals) = (true, 0);
                step.login
                    .in_doubt_since
                    .take_if(|since| ticket.sent.serial > *since);
            }

            _ => {}
        }
        let (cause, is_excused) = match attempt.health {
            Health::Throttled => (Cause::Throttled, self.throttled(attempt, policy)),
            Health::Trouble if !policy.never_retries() => {
                // The trial got past the host's limit, so the pause is over, whatever else is wrong.
                let is_over = |open: &mut OpenCircuit| {
                    was_trial && open.cause == Cause::Throttled && !open.is_down
                };
                if let Some(open) = step.breaker.open.take_if(is_over) {
                    self.closed(&open, attempt);
                    was_trial = false;
                }
                self.trouble(attempt, policy);
                (Cause::Trouble, false)
            }
            Health::Refused if ticket.is_probe() || is_checking_refusal => (Cause::Refused, true),
            Health::Trouble | Health::InDoubt | Health::Unknown => return false,
            _ => {
                self.answered(attempt);
                return false;
            }
        };
        let step = &mut self.steps[attempt.index];
        step.breaker.failed(attempt.now);
        if let Some(open) = step.breaker.open.as_mut().filter(|_| was_trial) {
            let (was_probe, has_probes) = (ticket.is_probe(), step.evidence.has_probes());
            open.trial_failed(
                cause,
                was_probe,
                has_probes,
                policy,
                &mut context.delays,
                attempt.now,
            );
        }
        let is_waiting_out = (step.breaker.is_down() || step.breaker.is_paused())
            && step.sends_trials(policy, context.supply.more_to_come);
        self.stop_if_credentials_expired(attempt, context);
        is_excused || is_waiting_out && !context.policies[ticket.step].fails_fast()
    }

    fn answered(&mut self, attempt: &Attempt) {
        let (ticket, step) = (attempt.ticket, &mut self.steps[attempt.index]);
        step.evidence.has_answered = true;
        let has_succeeded = attempt.health == Health::Succeeded;
        // A cache answers whatever the host's state, but only once its own limit lets a request in.
        let shows_nothing = attempt.limits.is_cached && !step.breaker.is_paused()
            || attempt.health == Health::Redirected && step.breaker.is_down()
            || ticket.is_probe() && !has_succeeded;
        if shows_nothing {
            return self.limit.answered(attempt.now - ticket.sent.at);
        }
        if let Some(open) = step.breaker.answered(ticket.sent) {
            self.closed(&open, attempt);
        }
        self.limit.answered(attempt.now - ticket.sent.at);

        let step = &mut self.steps[attempt.index];
        // With no probe to send, any final answer is the best evidence that there is.
        let is_evidence =
            has_succeeded || attempt.health == Health::Answered && !step.evidence.has_probes();
        if !is_evidence || attempt.limits.is_cached {
            return;
        }
        step.evidence.has_limit |= ticket.budget.was_throttled;
        if ticket.budget.was_throttled && step.evidence.doubt != ThrottleBlame::None {
            step.evidence.doubt = ThrottleBlame::None;
            step.queue.refund(step.evidence.well, Refund::Throttled);
        }
        if ticket.budget.attempts() > 0 && self.limit.is_overloaded() {
            step.evidence.expect_overload();
        }
        step.evidence.passed(ticket);
    }

    /// Draws the conclusion from the trial that closed a circuit.
    fn closed(&mut self, open: &OpenCircuit, attempt: &Attempt) {
        let (ticket, step) = (attempt.ticket, &mut self.steps[attempt.index]);
        let host_was_at_fault = open.cause == Cause::Throttled
            || open.is_down
            || matches!(ticket.trial, Some(Trial::Own(_)))
            || open
                .timeout
                .is_some_and(|timeout| self.limit.in_flight.is_near(timeout));
        step.evidence.checked(host_was_at_fault);
        if !host_was_at_fault {
            return;
        }
        let refund = match open.cause {
            Cause::Throttled if !open.is_down => Refund::Throttled,
            _ => Refund::All,
        };
        step.queue.refund(step.evidence.well, refund);
        if open.is_down {
            step.evidence
                .outage_ended(ticket.sent.at - open.began, ticket.is_probe());
        }
        match open.cause {
            Cause::Trouble => match open.timeout {
                Some(timeout) => self.limit.in_flight.timed_out(timeout, open.in_flight),
                None => self.limit.recovered(open.began, ticket.sent.at),
            },
            Cause::Refused if open.is_down => self.limit.resume(open.began, ticket.sent.at, false),
            Cause::Refused => {}
            Cause::Throttled => {
                let is_cured = ticket.budget.was_throttled && attempt.health != Health::Trouble;
                if !is_cured {
                    step.evidence.doubt = ThrottleBlame::Repeats;
                }
                // A host that reports its quota needs no guessing.
                let was_told = open.told_until.is_some();
                // One job that is throttled, and has not passed since, may be a bad one.
                let shows_load = open.is_general || step.evidence.has_limit || is_cured;
                if shows_load && !(was_told && attempt.limits.allowance.is_some()) {
                    self.limit.resume(open.began, ticket.sent.at, was_told);
                }
            }
        }
    }

    /// Pauses the host, unless the refusal seems to be about its record or to come at random.
    fn throttled(&mut self, attempt: &Attempt, policy: &Policy) -> bool {
        let (ticket, now, told) = (attempt.ticket, attempt.now, attempt.told_pause());
        let step = &mut self.steps[attempt.index];
        let is_doubted = match step.evidence.doubt {
            _ if policy.side_effects || policy.never_retries() => false,
            ThrottleBlame::None => false,
            ThrottleBlame::Repeats => ticket.budget.was_throttled,
            ThrottleBlame::All => true,
        };
        let pauses = match step.breaker.open {
            Some(_) => true,
            None if is_doubted => !ticket.budget.was_throttled && step.evidence.failed(false),
            None => told.is_some() || !self.limit.tolerates(now),
        };
        if !pauses {
            return false;
        }
        if step.evidence.doubt == ThrottleBlame::All {
            step.evidence.doubt = ThrottleBlame::None;
        }
        let delay = told.map_or_else(|| self.limit.pause(now), |_| Duration::ZERO);
        let open = step.breaker.trip(
            Cause::Throttled,
            Some(ticket.rank),
            delay,
            self.latest.serial,
            now,
        );
        open.is_general |= *open.throttled.get_or_insert(ticket.rank) != ticket.rank;
        if let Some(told) = told {
            self.told_until = self.told_until.max(Some(now + told));
            (open.cause, open.told_until, open.serial) =
                (Cause::Throttled, self.told_until, self.latest.serial);
        }
        true
    }

    /// Opens the circuit once enough jobs have failed.
    fn trouble(&mut self, attempt: &Attempt, policy: &Policy) {
        let (ticket, now) = (attempt.ticket, attempt.now);
        let (step, is_overloaded) = (&mut self.steps[attempt.index], self.limit.is_overloaded());
        let is_first_failure = ticket.budget.attempts() == 0;
        // Side effects keep their order, so no other can go to show whose fault it is.
        let trips = step.breaker.open.is_none()
            && (policy.side_effects
                || is_first_failure
                    && step.evidence.failed(is_overloaded)
                    && !(is_overloaded && self.limit.tolerates(now)));
        if trips {
            let (suspect, delay) = match is_overloaded {
                _ if step.evidence.must_hurry() => (None, Duration::ZERO),
                true => (Some(ticket.rank), self.limit.pause(now)),
                false => (Some(ticket.rank), FIRST_DELAY),
            };
            let open = step
                .breaker
                .trip(Cause::Trouble, suspect, delay, self.latest.serial, now);
            open.is_down = policy.side_effects;
        } else if step.breaker.open.is_none() {
            self.limit.let_in();
        }
        if let Some(open) = &mut step.breaker.open {
            let timeout =
                Some(now - ticket.sent.at).filter(|&took| self.limit.in_flight.is_timeout(took));
            (open.timeout, open.in_flight) = (
                timeout.or(open.timeout),
                open.in_flight.max(self.in_flight + 1),
            );
        }
    }
}
