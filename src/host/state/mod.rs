//! What is known of one host, which jobs wait for it, and which goes next.

mod attempt;
mod review;

use std::collections::VecDeque;
use std::mem::Discriminant;
use std::time::Instant;

use super::adaptive::AdaptiveLimit;
use super::breaker::{CircuitBreaker, Stamp};
use super::event::{Demand, HostEvent};
use super::notice::{LastFailure, Reason};
use super::policy::{Origin, Policy};
use super::queue::{HostQueue, QueuedJob, Turn};
use super::quota::Quota;
use super::rate::Limiter;
use super::retry::Delays;

/// What all hosts share.
pub(super) struct HostContext<J> {
    pub policies: Vec<Policy>,
    pub delays: Delays,
    pub demand: Demand,
    pub events: EventQueue<J>,
}

pub(super) struct EventQueue<J> {
    pub events: VecDeque<HostEvent<J>>,
    /// Jobs submitted, and neither done nor given up.
    pub unfinished: usize,
    pub has_stopped: bool,
}

impl<J> EventQueue<J> {
    fn give_up(&mut self, job: J, unsent: Option<String>) {
        self.unfinished -= 1;
        self.events.push_back(HostEvent::GaveUp { job, unsent });
    }

    /// Hands back the refusals that were held.
    fn release(&mut self, held: &mut Vec<J>) {
        held.drain(..).for_each(|job| self.give_up(job, None));
    }

    fn stop(&mut self, message: String) {
        if !std::mem::replace(&mut self.has_stopped, true) {
            self.events.push_back(HostEvent::Stop(message));
        }
    }
}

pub(super) struct Host<J> {
    pub origin: Origin,
    pub queues: Vec<HostQueue<J>>,
    /// When the scheduler will look at this host again.
    pub timer: Option<Instant>,
    /// A step names this host, so what was learnt of it is kept for the whole run.
    pub is_pinned: bool,
    in_flight: usize,
    /// The latest request sent; serial 0 before the first.
    latest: Stamp,
    last_finished: Instant,
    limiters: Vec<Limiter>,
    quota: Quota,
    limit: AdaptiveLimit,
    breaker: CircuitBreaker,
    last_failure: LastFailure,
    /// The kind of wait last announced, and when.
    announced: Option<(Discriminant<Reason>, Instant)>,
}

impl<J> Host<J> {
    pub fn new(origin: Origin, now: Instant) -> Host<J> {
        Host {
            origin,
            queues: Vec::with_capacity(1),
            timer: None,
            is_pinned: false,
            in_flight: 0,
            latest: Stamp { serial: 0, at: now },
            last_finished: now,
            limiters: Vec::new(),
            quota: Quota::default(),
            limit: AdaptiveLimit::new(now),
            breaker: CircuitBreaker::default(),
            last_failure: LastFailure::default(),
            announced: None,
        }
    }

    /// Gives the step a queue here, and binds the host to the step's rates.
    pub fn join(&mut self, step: usize, policy: &Policy) {
        if self.queues.iter().any(|queue| queue.step == step) {
            return;
        }
        self.queues.push(HostQueue::new(step));
        for &rate in &policy.rates {
            if self.limiters.iter().all(|limiter| limiter.rate != rate) {
                self.limiters.push(Limiter::new(rate));
            }
        }
    }

    pub fn push(&mut self, step: usize, request: QueuedJob<J>, now: Instant) {
        if self.is_idle() {
            self.breaker.skip(now - self.last_finished);
            self.last_finished = now;
        }
        self.queue(step).push(request);
    }

    /// Sends the next request of a queue that the last review found ready.
    pub fn take(
        &mut self,
        step: usize,
        context: &HostContext<J>,
        now: Instant,
    ) -> (QueuedJob<J>, Stamp) {
        let turn = self.turn(&context.policies[step], context);
        let is_probe = self.is_probing(&context.policies[step], context);
        let queue = self.queue(step);
        let request = queue.take(turn).expect("a ready line has a request");
        queue.in_flight += 1;
        self.in_flight += 1;
        self.latest = Stamp {
            serial: self.latest.serial + 1,
            at: now,
        };
        if is_probe {
            self.breaker.probe_sent(self.latest);
        }
        self.charge(now);
        (request, self.latest)
    }

    /// Whether forgetting this host would let no request go too soon.
    pub fn can_be_forgotten(&self, now: Instant) -> bool {
        let limits = self.limiters.iter().map(Limiter::remembers_until);
        let waits = [self.breaker.remembers_until(), self.quota.spent_until()];
        !self.is_pinned && self.is_idle() && limits.chain(waits).flatten().all(|until| until <= now)
    }

    /// Whether the end of the input, a full window or a shortage of memory bears on what happens here.
    pub fn depends_on_input(&self) -> bool {
        (self.breaker.is_down() && !self.is_idle())
            || self.queues.iter().any(|queue| !queue.login.held.is_empty())
    }

    fn is_idle(&self) -> bool {
        self.in_flight == 0 && self.queues.iter().all(HostQueue::is_empty)
    }

    fn queue(&mut self, step: usize) -> &mut HostQueue<J> {
        let queue = self.queues.iter_mut().find(|queue| queue.step == step);
        queue.expect("a step joins a host before its requests come")
    }

    fn charge(&mut self, now: Instant) {
        self.limit.charge(now);
        for limiter in &mut self.limiters {
            limiter.charge(now);
        }
    }

    fn untried(&self) -> usize {
        self.queues.iter().map(HostQueue::untried).sum()
    }

    /// Whether the host is down with records still to protect, so that failures cost no retries.
    fn retries_suspended(&self, context: &HostContext<J>) -> bool {
        self.breaker.is_down()
            && (self.untried() > 0 || !self.has_seen_all(self.last_failure.status, context))
    }

    /// Whether no other request will come to show that the host is well. A full window counts only
    /// after a 500: bad records may fill it, and waiting would then never end.
    fn has_seen_all(&self, status: u16, context: &HostContext<J>) -> bool {
        let only_lookups = || {
            self.queues
                .iter()
                .all(|queue| !context.policies[queue.step].side_effects)
        };
        !context.demand.more_to_come
            || (context.demand.window_is_full && status == 500 && only_lookups())
    }

    /// Whether requests go one at a time, to see if the host is back.
    fn is_probing(&self, policy: &Policy, context: &HostContext<J>) -> bool {
        self.breaker.pause.is_some()
            || (self.breaker.is_down() && (policy.fails_fast() || self.retries_suspended(context)))
    }

    fn turn(&self, policy: &Policy, context: &HostContext<J>) -> Turn {
        let failed_probes = self.breaker.failed_probes;
        let newest_turn = !policy.side_effects && failed_probes.is_multiple_of(2);
        if self.retries_suspended(context) {
            // A probe may pass a memory hold: the oldest records may be the very ones that fail.
            if newest_turn {
                Turn::Newest(u64::MAX)
            } else {
                Turn::OldestOfAll
            }
        } else if self.breaker.pause.is_some() && newest_turn && failed_probes > 0 {
            Turn::Newest(context.demand.last_admissible)
        } else if self.breaker.is_suspect() && !policy.side_effects {
            // Only first attempts can tell an outage from a few bad records.
            Turn::Untried(context.demand.last_admissible)
        } else {
            Turn::Oldest
        }
    }
}
