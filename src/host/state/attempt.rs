//! What an attempt shows of its host, and what becomes of a job that failed.

use std::time::{Duration, Instant};

use super::{Host, HostContext};
use crate::host::breaker::WaitLimit;
use crate::host::event::{AttemptResult, Health, Next, Ticket, Work};
use crate::host::headers::RateLimitHeaders;
use crate::host::notice::{self, LastFailure};
use crate::host::policy::Origin;
use crate::host::queue::QueuedJob;
use crate::host::retry::FailedAttempt;

/// A run stops when this many requests are refused before any is accepted.
const REFUSALS_TO_STOP: u32 = 20;
/// A 500 may be the record's fault. When so few untried records are left, they are tried in
/// quick succession, so that a bad tail is not taken for an outage.
const SHORT_TAIL: usize = 256;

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
            limits,
            exchanges,
            next,
        } = result;
        self.in_flight -= 1;
        self.queue(ticket.step).in_flight -= 1;
        self.last_finished = now;
        self.update_rates(ticket, health, &limits, exchanges, now);
        self.update_breaker(
            ticket,
            health,
            &limits,
            matches!(next, Next::Retry(_)),
            context,
            now,
        );

        // A redirect within a host may come before any look at the credentials.
        let is_detour =
            matches!(&next, Next::Follow(to, _) if *to == self.origin && limits.status / 100 == 3);
        let login = &mut self.queue(ticket.step).login;
        match health {
            Health::Refused => login.is_in_doubt = true,
            Health::Answered | Health::NotReady if !is_detour => {
                (login.was_accepted, login.is_in_doubt) = (true, false);
            }
            _ => {}
        }

        match next {
            Next::Done => context.events.unfinished -= 1,
            Next::Follow(origin, job) => return Some((origin, job)),
            Next::Retry(job) => self.retry(ticket, job, health, &limits, context, now),
            Next::Refused(job) => self.refuse(ticket.step, job, context),
        }
        None
    }

    /// Keeps the rates and the quota.
    fn update_rates(
        &mut self,
        ticket: &Ticket,
        health: Health,
        limits: &RateLimitHeaders,
        exchanges: u32,
        now: Instant,
    ) {
        if self.latest.serial == 1 {
            self.limiters
                .iter_mut()
                .for_each(|limiter| limiter.restart(now));
        }
        for _ in 1..exchanges {
            self.charge(now);
        }
        if health == Health::Throttled {
            self.quota.refused(ticket.sent);
            self.limiters
                .iter_mut()
                .for_each(|limiter| limiter.spread());
        }
        match limits.allowance {
            Some(allowance) => self
                .quota
                .observe(allowance, ticket.sent, self.latest.serial, now),
            None => self.quota.assume_spent(health == Health::Answered, now),
        }
    }

    /// Updates the circuit breaker and the adaptive limit.
    fn update_breaker(
        &mut self,
        ticket: &Ticket,
        health: Health,
        limits: &RateLimitHeaders,
        wants_retry: bool,
        context: &mut HostContext<J>,
        now: Instant,
    ) {
        let policy = &context.policies[ticket.step];
        let was_probe = self.breaker.probe_finished(ticket.sent);
        match health {
            Health::Answered | Health::NotReady | Health::Refused => {
                let ended = self.breaker.alive(ticket.sent, health == Health::Answered);
                // A host that reports its quota needs no guessing.
                let reports_quota = limits.allowance.is_some();
                if let Some((pause, told)) = ended.filter(|&(_, told)| !(told && reports_quota)) {
                    self.limit.resume(pause.began, ticket.sent.at, told);
                }
                self.limit.answered();
                return;
            }
            Health::Unknown => return,
            Health::Throttled => {
                let told = told_pause(limits);
                if told.is_some() || self.breaker.is_stalled() || !self.limit.tolerates(now) {
                    self.breaker
                        .throttled(told, self.limit.pause(now), self.latest.serial, now);
                }
            }
            Health::Trouble if wants_retry && !policy.never_retries() => {
                self.breaker
                    .trouble(ticket.budget.is_untouched(), policy, now);
            }
            Health::Trouble => {}
        }
        if was_probe {
            let may_be_bad_tail = limits.status == 500
                && !policy.side_effects
                && self.has_seen_all(limits.status, context)
                && self.untried() <= SHORT_TAIL;
            self.breaker
                .probe_failed(!may_be_bad_tail, policy, &mut context.delays, now);
        }
    }

    fn retry(
        &mut self,
        ticket: &Ticket,
        job: J,
        health: Health,
        limits: &RateLimitHeaders,
        context: &mut HostContext<J>,
        now: Instant,
    ) {
        self.last_failure = LastFailure {
            text: job.last_failure(),
            status: limits.status,
        };
        let is_suspended = self.retries_suspended(context);
        let policy = &context.policies[ticket.step];
        let failure = FailedAttempt {
            took: now - ticket.sent.at,
            retry_after: limits.retry_after,
            serial: self.latest.serial,
            latest_success: self.breaker.latest_success,
            host_has_answered: self.breaker.has_answered,
            host_is_on_notice: matches!(
                self.breaker.deadline(policy),
                Some((_, WaitLimit::RetryFor))
            ),
        };
        let mut budget = ticket.budget;
        let backoff = match health {
            _ if policy.never_retries() => None,
            Health::Throttled if told_pause(limits).is_some() => {
                budget.excuse(&failure);
                Some(Duration::ZERO)
            }
            Health::Throttled => budget.throttle(&failure, policy, &mut context.delays),
            Health::Trouble if is_suspended && !policy.fails_fast() => {
                budget.excuse(&failure);
                Some(context.delays.after(0))
            }
            _ => budget.fail(&failure, policy, &mut context.delays),
        };
        match backoff {
            Some(backoff) => {
                let request = QueuedJob {
                    rank: ticket.rank,
                    budget,
                    job,
                };
                self.queue(ticket.step).back_off(request, now + backoff);
            }
            None => context.events.give_up(job, None),
        }
    }

    fn refuse(&mut self, step: usize, job: J, context: &mut HostContext<J>) {
        let origin = self.origin.clone();
        let login = &mut self.queue(step).login;
        if login.was_accepted || context.policies[step].fails_fast() {
            return context.events.give_up(job, None);
        }
        login.refusals += 1;
        let reason = notice::all_refused(&origin, login.refusals, &job.last_failure());
        login.held.push(job);
        let most = context.policies[step].max_failures;
        let is_last_allowed = most.is_some_and(|most| u64::from(login.refusals) >= most);
        if is_last_allowed {
            // The failures before the last are still written.
            context.events.release(&mut login.held);
        }
        if is_last_allowed || login.refusals >= REFUSALS_TO_STOP {
            context.events.stop(reason);
        }
    }
}

/// A time that has already come is no better than none.
fn told_pause(limits: &RateLimitHeaders) -> Option<Duration> {
    limits.come_back().filter(|pause| !pause.is_zero())
}
