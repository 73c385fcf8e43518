//! What a gate learns from a hop that has landed, and what becomes of a job that failed.

use std::time::{Duration, Instant};

use super::{Gate, Shared};
use crate::pace::line::Request;
use crate::pace::notice::{self, LastFailure};
use crate::pace::retry::Failure;
use crate::pace::standing::Limit;
use crate::pace::{Health, Hints, Landing, Next, Origin, Ticket, Work};

/// A run stops when this many requests are refused before any is accepted.
const REFUSALS_TO_STOP: u32 = 20;
/// A 500 may be the record's fault. When so few untried records are left, they are tried in
/// quick succession, so that a bad tail is not taken for an outage.
const SHORT_TAIL: usize = 256;

impl<J: Work> Gate<J> {
    /// Returns the job's next hop, if it has a new one.
    pub fn land(
        &mut self,
        ticket: &Ticket,
        landing: Landing<J>,
        shared: &mut Shared<J>,
        now: Instant,
    ) -> Option<(Origin, J)> {
        let Landing {
            health,
            hints,
            exchanges,
            next,
        } = landing;
        self.in_flight -= 1;
        self.line(ticket.lane).in_flight -= 1;
        self.last_landing = now;
        self.meter(ticket, health, &hints, exchanges, now);
        self.judge(
            ticket,
            health,
            &hints,
            matches!(next, Next::Retry(_)),
            shared,
            now,
        );

        // A redirect within a host may come before any look at the credentials.
        let is_detour =
            matches!(&next, Next::Follow(to, _) if *to == self.origin && hints.status / 100 == 3);
        let login = &mut self.line(ticket.lane).login;
        match health {
            Health::Refused => login.is_in_doubt = true,
            Health::Answered | Health::NotReady if !is_detour => {
                (login.was_accepted, login.is_in_doubt) = (true, false);
            }
            _ => {}
        }

        match next {
            Next::Done => shared.outbox.unfinished -= 1,
            Next::Follow(origin, job) => return Some((origin, job)),
            Next::Retry(job) => self.retry(ticket, job, health, &hints, shared, now),
            Next::Refused(job) => self.refuse(ticket.lane, job, shared),
        }
        None
    }

    /// Keeps the rates and the quota.
    fn meter(
        &mut self,
        ticket: &Ticket,
        health: Health,
        hints: &Hints,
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
        match hints.allowance {
            Some(allowance) => self
                .quota
                .observe(allowance, ticket.sent, self.latest.serial, now),
            None => self.quota.assume_spent(health == Health::Answered, now),
        }
    }

    /// Keeps the host's standing and its throttle.
    fn judge(
        &mut self,
        ticket: &Ticket,
        health: Health,
        hints: &Hints,
        wants_retry: bool,
        shared: &mut Shared<J>,
        now: Instant,
    ) {
        let policy = &shared.policies[ticket.lane];
        let was_probe = self.standing.probe_landed(ticket.sent);
        match health {
            Health::Answered | Health::NotReady | Health::Refused => {
                let ended = self.standing.alive(ticket.sent, health == Health::Answered);
                // A host that reports its quota needs no guessing.
                let reports_quota = hints.allowance.is_some();
                if let Some((pause, told)) = ended.filter(|&(_, told)| !(told && reports_quota)) {
                    self.throttle.resume(pause.began, ticket.sent.at, told);
                }
                self.throttle.answered();
                return;
            }
            Health::Unknown => return,
            Health::Throttled => {
                let told = told_pause(hints);
                if told.is_some() || self.standing.is_stalled() || !self.throttle.tolerates(now) {
                    self.standing.throttled(
                        told,
                        self.throttle.pause(now),
                        self.latest.serial,
                        now,
                    );
                }
            }
            Health::Trouble if wants_retry && !policy.never_retries() => {
                self.standing
                    .trouble(ticket.budget.is_untouched(), policy, now);
            }
            Health::Trouble => {}
        }
        if was_probe {
            let may_be_bad_tail = hints.status == 500
                && !policy.side_effects
                && self.has_seen_all(hints.status, shared)
                && self.untried() <= SHORT_TAIL;
            self.standing
                .probe_failed(!may_be_bad_tail, policy, &mut shared.delays, now);
        }
    }

    fn retry(
        &mut self,
        ticket: &Ticket,
        job: J,
        health: Health,
        hints: &Hints,
        shared: &mut Shared<J>,
        now: Instant,
    ) {
        self.last_failure = LastFailure {
            text: job.last_failure(),
            status: hints.status,
        };
        let is_sheltered = self.is_sheltering(shared);
        let policy = &shared.policies[ticket.lane];
        let failure = Failure {
            took: now - ticket.sent.at,
            retry_after: hints.retry_after,
            serial: self.latest.serial,
            latest_success: self.standing.latest_success,
            host_has_answered: self.standing.has_answered,
            host_is_on_notice: matches!(self.standing.deadline(policy), Some((_, Limit::RetryFor))),
        };
        let mut budget = ticket.budget;
        let rest = match health {
            _ if policy.never_retries() => None,
            Health::Throttled if told_pause(hints).is_some() => {
                budget.excuse(&failure);
                Some(Duration::ZERO)
            }
            Health::Throttled => budget.throttle(&failure, policy, &mut shared.delays),
            Health::Trouble if is_sheltered && !policy.fails_fast() => {
                budget.excuse(&failure);
                Some(shared.delays.after(0))
            }
            _ => budget.fail(&failure, policy, &mut shared.delays),
        };
        match rest {
            Some(rest) => {
                let request = Request {
                    rank: ticket.rank,
                    budget,
                    job,
                };
                self.line(ticket.lane).rest(request, now + rest);
            }
            None => shared.outbox.give_up(job, None),
        }
    }

    fn refuse(&mut self, lane: usize, job: J, shared: &mut Shared<J>) {
        let origin = self.origin.clone();
        let login = &mut self.line(lane).login;
        if login.was_accepted || shared.policies[lane].fails_fast() {
            return shared.outbox.give_up(job, None);
        }
        login.refusals += 1;
        let reason = notice::all_refused(&origin, login.refusals, &job.last_failure());
        login.held.push(job);
        let most = shared.policies[lane].max_failures;
        let is_last_allowed = most.is_some_and(|most| u64::from(login.refusals) >= most);
        if is_last_allowed {
            // The failures before the last are still written.
            shared.outbox.release(&mut login.held);
        }
        if is_last_allowed || login.refusals >= REFUSALS_TO_STOP {
            shared.outbox.stop(reason);
        }
    }
}

/// A time that has already come is no better than none.
fn told_pause(hints: &Hints) -> Option<Duration> {
    hints.come_back().filter(|pause| !pause.is_zero())
}
