//! Looks over a host's queues: which may send, which must give up, and whether the run must stop.

use std::mem::discriminant;
use std::time::{Duration, Instant};

use super::{Host, HostContext};
use crate::host::breaker::FAIL_FAST_PROBE;
use crate::host::event::HostEvent;
use crate::host::notice::{self, Reason, Wait};
use crate::host::queue::{HostQueue, Rank};

/// How long the first request to a host goes alone.
const FIRST_ALONE: Duration = Duration::from_secs(1);
/// A wait is long from here on: one that the host imposes, and one that is our own doing.
const LONG_PAUSE: Duration = Duration::from_millis(1500);
const LONG_DELAY: Duration = Duration::from_secs(3);
/// Waits of one kind at one host are announced no more often.
const ANNOUNCE_EVERY: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub struct Review {
    /// The rank at which the queue may send now.
    pub ready: Option<Rank>,
    /// When time alone may change that.
    pub again_at: Option<Instant>,
}

impl<J> Host<J> {
    /// Does what is due in the queue at `index`.
    pub fn review(&mut self, index: usize, context: &mut HostContext<J>, now: Instant) -> Review {
        self.queues[index].wake(now);
        self.shed_or_stop(index, context, now);
        if context.events.has_stopped {
            return Review::default();
        }
        self.release_refusals(index, context);
        let queue = &self.queues[index];
        if queue.is_empty() {
            return Review::default();
        }
        let policy = &context.policies[queue.step];
        let opens = self.opens(queue, context, now);
        let ready = match opens {
            Some(opens) if opens > now => None,
            Some(_) if self.retries_suspended(context) && !policy.side_effects => queue
                .oldest_of_all()
                .map(|(order, tie)| (order.min(context.demand.last_admissible), tie)),
            Some(_) if self.retries_suspended(context) => queue.oldest_of_all(),
            Some(_) => queue.oldest(),
            None => None,
        };
        let stops_at = self.breaker.stops_at(policy).map(|(at, _)| at);
        let times = [
            opens.filter(|&opens| opens > now),
            queue.backoff_ends(),
            stops_at,
        ];
        let again_at = times.into_iter().flatten().min();
        if again_at.is_some() {
            self.announce(index, context, now);
        }
        Review { ready, again_at }
    }

    /// When the queue may send; `None` when a request must finish first.
    fn opens(
        &self,
        queue: &HostQueue<J>,
        context: &HostContext<J>,
        now: Instant,
    ) -> Option<Instant> {
        let policy = &context.policies[queue.step];
        let reset = self.quota.opens(self.in_flight);
        let counts_tries = policy.has_password && policy.max_failures.is_some();
        let goes_alone = queue.login.is_in_doubt || counts_tries && !queue.login.was_accepted;
        if (goes_alone && queue.in_flight > 0) || (reset.is_some() && self.in_flight > 0) {
            return None;
        }
        let probe = match self.is_probing(policy, context) {
            true => Some(self.breaker.probe_opens(policy, now)?),
            false => None,
        };
        let is_first_out = self.latest.serial == 1 && self.in_flight == 1;
        let first = is_first_out.then(|| self.latest.at + FIRST_ALONE);
        let rates = self.limiters.iter().map(|limiter| limiter.opens());
        let times = rates.chain([reset, probe, first, self.limit.opens()]);
        Some(times.flatten().fold(now, Instant::max))
    }

    /// Ends a wait that is too long: by failing the queue's requests, or by stopping the run.
    fn shed_or_stop(&mut self, index: usize, context: &mut HostContext<J>, now: Instant) {
        let spent_until = self.quota.spent_until().filter(|_| self.in_flight == 0);
        if self.queues[index].is_empty() || !(self.breaker.is_stalled() || spent_until.is_some()) {
            return;
        }
        let policy = &context.policies[self.queues[index].step];
        let left = |until: Option<Instant>| until.map_or(Duration::ZERO, |until| until - now);
        let (told, spent) = (left(self.breaker.told_until), left(spent_until));
        let (origin, last) = (&self.origin, &self.last_failure);
        if policy.fails_fast() {
            let may_probe = self
                .breaker
                .probe_opens(policy, now)
                .is_some_and(|at| at <= now);
            let why = if told > FAIL_FAST_PROBE.min(policy.max_wait) || spent > policy.max_wait {
                notice::unsent_while_paused(origin, told.max(spent))
            } else if self.breaker.is_down() && !may_probe {
                notice::unsent_while_down(origin, last)
            } else {
                return;
            };
            for request in self.queues[index].drain() {
                let unsent = request.budget.is_untouched().then(|| why.clone());
                context.events.give_up(request.job, unsent);
            }
        } else if told > policy.max_wait {
            context
                .events
                .stop(notice::pause_too_long(origin, told, policy, Some(last)));
        } else if spent > policy.max_wait {
            context
                .events
                .stop(notice::pause_too_long(origin, spent, policy, None));
        } else if let Some((_, limit)) = self.breaker.stops_at(policy).filter(|&(at, _)| at <= now)
        {
            let is_down = self.breaker.is_down();
            context.events.stop(notice::waited_too_long(
                origin, is_down, limit, policy, last,
            ));
        }
    }

    /// Hands back the first refusals once they cannot lead to a stop, or hold up the next request.
    fn release_refusals(&mut self, index: usize, context: &mut HostContext<J>) {
        let queue = &mut self.queues[index];
        if queue.login.held.is_empty() {
            return;
        }
        let can_go = |(order, _): Rank| order <= context.demand.last_admissible;
        if queue.login.was_accepted
            || (queue.in_flight == 0 && !queue.oldest_of_all().is_some_and(can_go))
        {
            context.events.release(&mut queue.login.held);
        }
    }

    fn announce(&mut self, index: usize, context: &mut HostContext<J>, now: Instant) {
        let queue = &self.queues[index];
        let Some(wait) = self.wait(queue, context, now) else {
            return;
        };
        let is_long = match wait.reason {
            // One probe that passes shows bad records, not an outage.
            Reason::Down(_) => self.breaker.failed_probes > 0,
            Reason::Quota | Reason::Told | Reason::Throttled => wait.left >= LONG_PAUSE,
            Reason::Rate(_) | Reason::Backoff(_) => wait.left >= LONG_DELAY,
        };
        let kind = discriminant(&wait.reason);
        let is_repeat = self
            .announced
            .is_some_and(|(last, at)| last == kind && now < at + ANNOUNCE_EVERY);
        if is_long && !is_repeat {
            self.announced = Some((kind, now));
            context.events.events.push_back(HostEvent::Wait(wait));
        }
    }

    /// Why requests are waiting here.
    pub fn waiting(&self, context: &HostContext<J>, now: Instant) -> Option<Wait> {
        let mut queues = self.queues.iter().filter(|queue| !queue.is_empty());
        queues.find_map(|queue| self.wait(queue, context, now))
    }

    /// Why a queue is waiting, unless it is only for its turn at an even pace.
    fn wait(&self, queue: &HostQueue<J>, context: &HostContext<J>, now: Instant) -> Option<Wait> {
        let policy = &context.policies[queue.step];
        let ahead = |until: Option<Instant>| until.filter(|&until| until > now);
        let last = || self.last_failure.text.clone();
        let rates = self
            .limiters
            .iter()
            .filter_map(|limiter| Some((limiter.opens()?, limiter.rate)));
        let deadline = self
            .breaker
            .deadline(policy)
            .filter(|_| self.retries_suspended(context));
        let (reason, until) = if let Some(until) = ahead(self.breaker.told_until) {
            (Reason::Told, until)
        } else if let Some((until, _)) = deadline {
            (Reason::Down(last()), until)
        } else if let Some(until) = ahead(self.quota.spent_until()) {
            (Reason::Quota, until)
        } else if self.breaker.pause.is_some() {
            (
                Reason::Throttled,
                ahead(self.breaker.probe_opens(policy, now)).filter(|_| self.in_flight == 0)?,
            )
        } else if let Some((until, rate)) = rates
            .max_by_key(|&(at, _)| at)
            .filter(|&(at, _)| at > now + LONG_PAUSE)
        {
            (Reason::Rate(rate), until)
        } else {
            let until = ahead(queue.backoff_ends())
                .filter(|_| self.in_flight == 0 && queue.oldest().is_none())?;
            (Reason::Backoff(last()), until)
        };
        Some(Wait {
            origin: self.origin.clone(),
            reason,
            left: until - now,
        })
    }
}
