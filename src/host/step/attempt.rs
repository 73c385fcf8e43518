//! What the end of a hop (one HTTP request) shows of its host, what becomes of the hop's job, and when
//! failures stop the run.

use std::time::{Duration, Instant};

use super::{HostContext, HostStep};
use crate::host::breaker::{Blame, WaitLimit};
use crate::host::event::{AttemptResult, Health, HopFailure, Next};
use crate::host::headers::RateLimitHeaders;
use crate::host::notice::Hopeless;
use crate::host::pace::Pace;
use crate::host::policy::Origin;
use crate::host::queue::{Fate, QueuedJob};
use crate::host::retry::{FIRST_DELAY, FailedAttempt};
use crate::host::ticket::{Ticket, Trial};

/// A probe is a request that has succeeded before, and is sent again to test the host. With no probe to
/// send, the run stops after this many refusals in a row.
const REFUSALS_TO_STOP: u32 = 20;
/// With no probe to send, this many equal failures open the circuit. Its trials, the requests that then
/// go one at a time, are jobs picked from further on in the input, since the first records may just be
/// bad.
const FAILURES_TO_CHECK: u32 = 100;
/// The run stops when, after [`FAILURES_TO_CHECK`] equal failures, this many jobs picked from
/// further on in the input have failed too.
const PICKS_TO_STOP: u32 = 5;
/// The run stops when this many side effects (requests that may not be repeated) in a row have failed
/// in the same way.
const SIDE_EFFECTS_TO_STOP: u32 = 10;
/// The fewest attempts that a request gets by default if it fails while its host serves others. It gets
/// more at a host that often fails by chance.
const LEAST_ATTEMPTS: u32 = 5;
/// The attempts for a throttled request. While a host's limit is being found most requests are
/// throttled, and a good request needs this many attempts to outlast that search.
const ATTEMPTS_AT_A_LIMIT: u32 = 8;
/// The highest chance that a flaky host fails a good request on all of its attempts.
const BAD_LUCK: f64 = 1e-7;
/// The attempts at a host that a record has chosen, until that host has answered.
const ATTEMPTS_AT_AN_UNKNOWN_HOST: u32 = 2;

/// A hop that has ended.
struct Attempt<'a> {
    ticket: &'a Ticket,
    /// What the hop showed. A 503 that names no time counts as [`Health::Trouble`] here, since such
    /// a 503 is as likely to be an outage as a throttle.
    health: Health,
    /// The service said that it is asked too much, if only by a 503.
    is_throttled: bool,
    limits: RateLimitHeaders,
    was_trial: bool,
    now: Instant,
}

impl<J> HostStep<J> {
    /// Takes in the end of a hop. Returns the job and its next host if a redirect or a page follows.
    pub fn finish(
        &mut self,
        ticket: &Ticket,
        result: AttemptResult<J>,
        pace: &mut Pace,
        context: &mut HostContext<J>,
        now: Instant,
    ) -> Option<(Origin, J)> {
        let mut limits = result.limits;
        let mut health = result.health;
        self.in_flight -= 1;
        self.first_sent = None;
        self.last_finished = Some(now);
        pace.finish(ticket.bucket, result.exchanges, now);
        // A response that reports no quota is taken to have drawn on the bucket (one of the host's
        // quotas) that the last report named.
        if limits.quota.is_some() {
            self.bucket = limits.bucket;
        }
        limits.bucket = self.bucket;
        pace.observe(&mut limits, health, ticket.sent, self.policy.max_wait, now);
        let is_throttled = health == Health::Throttled;
        let failure = result.failure.unwrap_or_default();
        if is_throttled && failure.status >= 500 && !limits.says_when() {
            health = Health::Trouble;
        }
        let attempt = Attempt {
            ticket,
            health,
            is_throttled,
            limits,
            was_trial: self.breaker.trial_finished(ticket.sent),
            now,
        };
        let may_be_cached = limits.is_cached || limits.is_cacheable;
        if ticket.is_probe() {
            let is_weak = may_be_cached && health == Health::Succeeded;
            self.probes.finished(is_weak);
        }
        if let Some(probe) = result.probe
            && !(may_be_cached && self.probes.have_met_cache)
        {
            self.probes.keep(probe);
        }
        let mut hopeless = None;
        match health {
            Health::Unknown => {
                if let Some(open) = &mut self.breaker.open {
                    open.was_halved |= attempt.was_trial;
                }
            }
            Health::Succeeded
            | Health::Answered
            | Health::Redirected
            | Health::Pending
            | Health::NotReady => self.answered(&attempt, failure, pace),
            _ => {
                self.failed(&attempt, failure, pace, context);
                hopeless = self.hopeless(&attempt);
            }
        }
        let queued = |job| QueuedJob {
            rank: ticket.rank,
            budget: ticket.budget,
            job,
        };
        match result.next {
            // A probe that is not ready is dropped. It would be sent again at once, perhaps for ever.
            Next::Retry(job) | Next::Final(job) | Next::Denied(job) if ticket.is_probe() => {
                context.unfinished -= 1;
                if !health.is_not_ready() {
                    self.probes.keep(job);
                }
            }
            Next::Done => context.unfinished -= 1,
            Next::Follow(origin, job) => return Some((origin, job)),
            Next::Retry(job) => self.retry(&attempt, queued(job), pace, context),
            Next::Final(job) => self.fail(&attempt, queued(job), pace, context),
            Next::Denied(job) => self.queue.push(queued(job)),
        }
        if let Some(hopeless) = hopeless {
            // The refused jobs that were set aside are ended before the stop, so that the failed
            // records that `--max-failures` allows are still written.
            if self.is_last_refusal_allowed() {
                self.unpark(u64::MAX, context, now);
            }
            context.stop(hopeless.message(&pace.origin, &self.evidence.last_failure));
        }
        None
    }

    /// Takes in a response that a live host gave, or a cache in front of the host.
    fn answered(&mut self, attempt: &Attempt, failure: HopFailure, pace: &mut Pace) {
        let ticket = attempt.ticket;
        let evidence = &mut self.evidence;
        let has_succeeded = attempt.health == Health::Succeeded;
        if attempt.health.is_not_ready() {
            evidence.last_failure = failure;
        }
        evidence.has_answered = true;
        evidence.has_reached_origin |= has_succeeded && !attempt.limits.is_cached;
        if attempt.health != Health::Redirected {
            evidence.was_accepted = true;
            evidence.refusals = 0;
            evidence
                .refused_at
                .take_if(|serial| ticket.sent.serial > *serial);
        }
        // A cache answers whatever the state of the host. If every answer so far has come from a
        // cache, there is no better evidence to wait for.
        let is_from_cache = attempt.limits.is_cached && evidence.has_reached_origin
            || ticket.is_probe() && (attempt.limits.is_cached || attempt.limits.is_cacheable);
        // Even a cached response shows that a pause is over, since a rate limiter stands in front
        // of the cache.
        let shows_nothing = is_from_cache && !self.breaker.is_paused()
            || attempt.health == Health::Redirected && self.breaker.is_down()
            || ticket.is_probe() && !has_succeeded;
        // How the job failed before this answer, if waiting could have cured that failure.
        let cured = (ticket.budget.last_health).filter(|health| health.is_transient());
        if !shows_nothing {
            // If a job passes that has failed since the host was last well, the host was at fault.
            let mut cure = None;
            if ticket.budget.last_failed >= evidence.well {
                cure = cured;
            }
            match self.breaker.answered(ticket.sent, cure) {
                Some(Blame::Host(fault)) => {
                    self.queue.refund(evidence.well, &fault);
                    evidence.jobs_look_bad = fault.was_down;
                    if fault.was_down {
                        evidence.recovered = ticket.sent.serial;
                    }
                    evidence.cured = evidence.cured.max(1);
                    pace.limit.host_failed(&fault);
                }
                Some(Blame::Records(count)) => pace.limit.let_in(count),
                None => {}
            }
        }
        pace.limit.answered(ticket.sent.at, attempt.now);
        pace.congestion.answered(attempt.now - ticket.sent.at);
        // With no probe to send, any final answer is the best evidence that there is.
        let shows_well_host =
            has_succeeded || attempt.health == Health::Answered && !self.probes.exist();
        if shows_well_host && !is_from_cache && !shows_nothing {
            evidence.well = evidence.well.max(ticket.sent.serial);
            evidence.successes += 1;
            if cured.is_some() {
                evidence.cured += u64::from(ticket.budget.attempts().max(1));
            }
            evidence.equal_failures = 0;
            evidence.jobs_look_bad &= ticket.is_probe();
            self.breaker.passed(cured.is_some());
        }
    }

    /// Takes in a failure that may be the host's fault, and that may slow the host or open the circuit.
    fn failed(
        &mut self,
        attempt: &Attempt,
        failure: HopFailure,
        pace: &mut Pace,
        context: &mut HostContext<J>,
    ) {
        let Attempt {
            ticket,
            health,
            now,
            ..
        } = *attempt;
        let choices = self.choices();
        let evidence = &mut self.evidence;
        if failure.signature != evidence.last_failure.signature {
            evidence.equal_failures = 0;
        }
        // A side effect may be retried after a failure that leaves open whether the server acted. Only
        // its first attempt counts, or one bad record could stop the run.
        if !health.is_transient() && ticket.budget.attempts() == 0 {
            evidence.equal_failures += 1;
        }
        evidence.last_failure = failure;
        if matches!(health, Health::Refused | Health::Forbidden) {
            evidence.refusals += 1;
            evidence.refused_at = Some(pace.latest.serial);
        }
        let is_open = self.breaker.open.is_some();
        // A job that keeps failing alike while other jobs pass must not keep pausing the whole host.
        // That job alone still waits for as long as its `Retry-After` says.
        let looks_bad =
            !is_open && ticket.budget.attempts() > 1 && ticket.budget.last_health == Some(health);
        let told = match attempt.limits.come_back() {
            Some(pause) if attempt.is_throttled && !looks_bad && !pause.is_zero() => {
                Some(now + pause)
            }
            _ => None,
        };
        let has_timed_out = health == Health::Trouble
            && (pace.congestion).failed(now - ticket.sent.at, pace.in_flight + 1);
        let is_load = attempt.is_throttled
            || health == Health::Trouble && !has_timed_out && pace.limit.fails_under_load;
        // A job that keeps failing alike is probably at fault itself, so it does not lower the
        // host's rate.
        if is_load && !looks_bad {
            pace.limit.throttled(ticket.sent.at, told.is_some(), now);
        } else if !is_open && !is_load {
            pace.limit.answered(ticket.sent.at, now);
        }
        // A job counts once in a streak of failures, or the retries of one bad record would open the
        // circuit.
        let is_new = ticket.budget.last_failed < evidence.well.max(1);
        let is_streak_long = self.breaker.failed(is_new, now);
        let policy = &self.policy;
        let trips = match health {
            Health::Trouble if policy.never_retries() => false,
            Health::Trouble | Health::Throttled => {
                is_streak_long || told.is_some() || policy.side_effects
            }
            _ if policy.side_effects || policy.fails_fast() => false,
            _ if choices.has_probes => is_streak_long,
            _ => evidence.equal_failures >= FAILURES_TO_CHECK,
        };
        if trips && !is_open {
            let open = self.breaker.trip(health, pace.latest.serial, now);
            // A job that has failed before while others passed is not worth a trial of its own.
            let is_suspect = told.is_none() && ticket.budget.is_suspect(evidence.well);
            if health.is_transient() && (policy.side_effects || !is_suspect) {
                open.suspect = Some(ticket.rank);
                open.next_trial += match told {
                    Some(_) => Duration::ZERO,
                    None if is_load => pace.limit.pause(now),
                    None => FIRST_DELAY,
                };
            }
        }
        if let Some(open) = &mut self.breaker.open
            && told > pace.told_until
        {
            pace.told_until = told;
            pace.told_by = evidence.last_failure.clone();
            open.cause = Health::Throttled;
            open.told_until = told;
            open.serial = pace.latest.serial;
        }
        if attempt.was_trial {
            let delays = &mut context.delays;
            self.breaker
                .trial_failed(health, ticket.is_probe(), choices, delays, now);
        }
    }

    /// Why the run must stop after this failure, if it must. The run stops at once for failures that
    /// waiting does not cure, such as a revoked key or an unpaid bill.
    fn hopeless(&self, attempt: &Attempt) -> Option<Hopeless> {
        let evidence = &self.evidence;
        let health = attempt.health;
        let was_accepted = evidence.was_accepted;
        let equal = evidence.equal_failures;
        let changed = Hopeless::Changed {
            health,
            was_accepted,
        };
        if self.policy.fails_fast() || health.is_transient() {
            return None;
        }
        if self.policy.side_effects {
            return match health {
                Health::Refused => Some(changed),
                _ => {
                    (equal >= SIDE_EFFECTS_TO_STOP).then_some(Hopeless::SideEffects(equal, health))
                }
            };
        }
        let open = self.breaker.open.as_ref();
        if self.is_last_refusal_allowed() {
            return Some(Hopeless::AllRefused(evidence.refusals));
        }
        if self.probes.exist() {
            // A 403 may be a ban that ends by itself, so it is waited out like an outage.
            let is_confirmed = open?.is_rejection_confirmed() && health != Health::Forbidden;
            return is_confirmed.then_some(changed);
        }
        match health {
            _ if equal >= FAILURES_TO_CHECK + PICKS_TO_STOP => {
                (open?.failed_trials >= PICKS_TO_STOP).then_some(Hopeless::AllRejected(equal))
            }
            _ if evidence.refusals < REFUSALS_TO_STOP => None,
            Health::Refused if was_accepted => Some(changed),
            _ => (!was_accepted).then_some(Hopeless::AllRefused(evidence.refusals)),
        }
    }

    /// Whether `--max-failures` allows no more tries of credentials that have never been accepted.
    fn is_last_refusal_allowed(&self) -> bool {
        let is_counted = self.policy.counts_logins() || !self.probes.exist();
        let refusals = u64::from(self.evidence.refusals);
        is_counted
            && !self.policy.side_effects
            && !self.evidence.was_accepted
            && (self.policy.max_failures).is_some_and(|most| refusals >= most.max(1))
    }

    /// Ends a job whose failure is not retried, or sets it aside until a response shows its host to be
    /// well.
    fn fail(
        &mut self,
        attempt: &Attempt,
        mut job: QueuedJob<J>,
        pace: &Pace,
        context: &mut HostContext<J>,
    ) {
        // A request that was sent before the latest outage ended may have failed for that outage, so
        // its job is sent again.
        if attempt.ticket.sent.serial < self.evidence.recovered && self.policy.sends_probes() {
            return self.queue.back_off(job, attempt.now);
        }
        let is_parked = match attempt.health {
            _ if self.policy.fails_fast() => false,
            Health::Refused => true,
            Health::Trouble => self.policy.sends_probes(),
            _ => !self.policy.side_effects,
        };
        if !is_parked {
            return context.give_up(job.job, None);
        }
        job.budget
            .note_failure(pace.latest.serial, self.evidence.well);
        self.queue.park(job, Fate::Failed(attempt.health));
    }

    /// Queues a job for its next attempt, unless it has had enough of them.
    fn retry(
        &mut self,
        attempt: &Attempt,
        mut job: QueuedJob<J>,
        pace: &Pace,
        context: &mut HostContext<J>,
    ) {
        let Attempt { health, now, .. } = *attempt;
        let policy = &self.policy;
        if policy.never_retries() {
            return context.give_up(job.job, None);
        }
        job.budget
            .note_failure(pace.latest.serial, self.evidence.well);
        job.budget.last_health = Some(health);
        // An attempt during a pause or an outage costs its job nothing.
        // The job that caused a pause does pay for failing once more, or a bad one would never end.
        let is_waiting_out = self.breaker.is_paused()
            && !matches!(attempt.ticket.trial, Some(Trial::Own(_)))
            || self.breaker.is_down() && (self.breaker.is_paused() || !policy.fails_fast());
        if health.is_transient() && is_waiting_out && self.sends_trials(context.supply) {
            if self.breaker.is_down() {
                job.budget.refund(self.evidence.well);
            }
            return self.queue.back_off(job, now);
        }
        let may_be_hosts_fault = health.is_transient() && policy.sends_probes();
        let can_be_checked = may_be_hosts_fault && self.probes.exist();
        let most_attempts = match policy.retries.map(|retries| retries.saturating_add(1)) {
            // A throttled request gets more attempts than `--retries` says. Such an attempt is not
            // billed, and the cause is far more often the host than the record.
            Some(most) if health == Health::Throttled => {
                most.max(self.enough_attempts(attempt).min(ATTEMPTS_AT_A_LIMIT))
            }
            Some(most) => most,
            None if health == Health::Pending => u32::MAX,
            None if policy.record_chosen_hosts && !self.has_answered() => {
                ATTEMPTS_AT_AN_UNKNOWN_HOST
            }
            None if can_be_checked || job.budget.is_suspect(self.evidence.well) => {
                self.enough_attempts(attempt)
            }
            None => u32::MAX,
        };
        let failure = FailedAttempt {
            took: now - attempt.ticket.sent.at,
            retry_after: attempt.limits.retry_after,
            is_pending: health == Health::Pending,
            most_attempts,
            host_deadline_runs: matches!(self.deadline(), Some((_, WaitLimit::RetryFor))),
        };
        // On a slow stream, too few records come to open the circuit. Under `--keep-going` those
        // records must fail as soon as they would with the circuit open.
        let is_out_of_patience = policy.fails_fast()
            && policy.retries.is_none()
            && health.is_transient()
            && (self.breaker.patience_ends(health)).is_some_and(|at| at < now + FIRST_DELAY);
        // Some retries wait until the host has been seen well. At a host with a low limit, retries in
        // quick succession would all be throttled. A host that comes and goes could be gone again
        // before the retries of a bad job are over, and each outage would refund them all.
        let awaits_well_host = if attempt.is_throttled {
            job.budget.attempts() > 0
        } else {
            self.evidence.jobs_look_bad
        };
        match job.budget.count(&failure, policy, &mut context.delays) {
            _ if is_out_of_patience => context.give_up(job.job, None),
            // The last attempt comes after a success, or one short outage could take them all.
            Some(retry) if can_be_checked && (retry.is_last || awaits_well_host) => {
                self.queue.park(job, Fate::RetryAt(now + retry.backoff))
            }
            Some(retry) => self.queue.back_off(job, now + retry.backoff),
            None if may_be_hosts_fault => self.queue.park(job, Fate::Failed(health)),
            None => context.give_up(job.job, None),
        }
    }

    /// How many attempts a request must fail before chance is ruled out.
    fn enough_attempts(&self, attempt: &Attempt) -> u32 {
        let cured = self.evidence.cured;
        // The share of attempts that fail by chance. The first few requests say little about that
        // share, so a hundred successes are added to the count.
        let share = cured as f64 / (cured + self.evidence.successes + 100) as f64;
        let by_chance = (BAD_LUCK.ln() / share.ln()).ceil() as u32;
        let least = match attempt.health {
            _ if cured == 0 || !attempt.is_throttled => LEAST_ATTEMPTS,
            // A 429 that names no time is seldom about its record, so only `--retry-for` ends its
            // retries. A 503 may well be about its record.
            Health::Throttled if !attempt.limits.says_when() => u32::MAX,
            _ => ATTEMPTS_AT_A_LIMIT,
        };
        by_chance.max(least)
    }
}
