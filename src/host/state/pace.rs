//! Keeps one host's rates and quotas, and says when they let a step send.

use std::time::{Duration, Instant};

use super::Host;
use super::step::HostStep;
use crate::host::event::Health;
use crate::host::headers::RateLimitHeaders;
use crate::host::policy::Policy;
use crate::host::quota::Quota;
use crate::host::rate::Limiter;
use crate::host::ticket::Ticket;

/// How long a step's first request goes alone, so that its headers can set the pace.
const FIRST_ALONE: Duration = Duration::from_secs(1);

impl<J> Host<J> {
    pub(super) fn charge(&mut self, now: Instant) {
        self.limit.charge(now);
        for limiter in &mut self.limiters {
            limiter.charge(now);
        }
    }

    pub fn recall(&mut self, sent: &[Instant]) {
        self.limiters
            .iter_mut()
            .for_each(|limiter| limiter.recall(sent));
    }

    pub fn quota_left(&self, max_wait: Duration, now: Instant) -> Option<u64> {
        self.limiters
            .iter()
            .filter_map(|limiter| limiter.left(max_wait, now))
            .min()
    }

    /// Takes in a finished hop. The reset in `limits` becomes the time until one more may go.
    pub(super) fn update_pace(
        &mut self,
        ticket: &Ticket,
        health: Health,
        limits: &mut RateLimitHeaders,
        exchanges: u32,
        policy: &Policy,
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
        let is_throttled = health == Health::Throttled;
        if is_throttled {
            self.limiters.iter_mut().for_each(Limiter::spread);
        }
        let index = self.index_of(ticket.step);
        if limits.allowance.is_some() {
            self.join_bucket(index, limits.bucket);
        }
        let bucket = self.steps[index].bucket;
        let Some((_, quota)) = self.quotas.iter_mut().find(|(name, _)| *name == bucket) else {
            return;
        };
        if is_throttled {
            quota.refused(ticket.sent);
        }
        match &mut limits.allowance {
            Some(allowance) => {
                quota.interpret(allowance, is_throttled, ticket.sent, policy.max_wait, now);
                quota.observe(*allowance, ticket.sent, self.latest.serial, now);
            }
            None => quota.assume_spent(matches!(health, Health::Succeeded | Health::Answered), now),
        }
    }

    fn join_bucket(&mut self, index: usize, bucket: u64) {
        self.steps[index].bucket = bucket;
        if self.quotas.iter().all(|(name, _)| *name != bucket) {
            // A host may name any number of buckets, so only those in use are kept.
            self.quotas
                .retain(|(name, _)| self.steps.iter().any(|step| step.bucket == *name));
            self.quotas.push((bucket, Quota::default()));
        }
    }

    /// The step's quota, and the requests in flight that draw on it.
    fn quota(&self, step: &HostStep<J>) -> Option<(&Quota, usize)> {
        let (_, quota) = self.quotas.iter().find(|(name, _)| *name == step.bucket)?;
        let sharers = self
            .steps
            .iter()
            .filter(|other| other.bucket == step.bucket);
        Some((quota, sharers.map(|other| other.in_flight).sum()))
    }

    /// The reset of the step's quota, if nothing is left and no answer can still say otherwise.
    pub(super) fn spent_until(&self, step: &HostStep<J>) -> Option<Instant> {
        self.quota(step)
            .filter(|&(_, in_flight)| in_flight == 0)?
            .0
            .spent_until()
    }

    /// The `--rate` that opens last, and when.
    pub(super) fn slowest_limiter(&self) -> Option<(&Limiter, Instant)> {
        let opens = self
            .limiters
            .iter()
            .filter_map(|limiter| Some((limiter, limiter.opens()?)));
        opens.max_by_key(|&(_, at)| at)
    }

    /// When the pace lets the step send; `None` when a request must finish first.
    pub(super) fn pace_opens(
        &self,
        step: &HostStep<J>,
        policy: &Policy,
        now: Instant,
    ) -> Option<Instant> {
        if self.limit.in_flight.is_full(self.in_flight) {
            return None;
        }
        let reset = match self.quota(step) {
            Some((quota, in_flight @ 1..)) if quota.opens(in_flight).is_some() => return None,
            quota => quota.and_then(|(quota, in_flight)| quota.opens(in_flight)),
        };
        let first = step.first_sent.map(|sent| sent + FIRST_ALONE);
        let rate = self.slowest_limiter().map(|(_, at)| at);
        // The breaker times the trials of a host that is down.
        let limit = self
            .limit
            .opens(self.in_flight, self.latest.at)
            .filter(|_| !step.breaker.is_down());
        let limit = limit.map(|at| at.min(self.latest.at + policy.max_wait));
        let times = [
            reset,
            first,
            rate,
            limit,
            self.told_until,
            self.spent_elsewhere_until,
        ];
        Some(times.into_iter().flatten().fold(now, Instant::max))
    }
}
