//! What is known of one host, which jobs wait for it, and which goes next.

mod attempt;
mod failure;
mod pace;
mod review;
mod step;
mod wait;

use std::collections::VecDeque;
use std::mem::Discriminant;
use std::time::Instant;

use self::step::HostStep;
use super::adaptive::AdaptiveLimit;
use super::event::HostEvent;
use super::notice::Reason;
use super::policy::{Origin, Policy};
use super::queue::QueuedJob;
use super::quota::Quota;
use super::rate::Limiter;
use super::retry::{Delays, RetryBudget};
use super::ticket::{HostId, Stamp, Ticket, Trial};

/// Which jobs a host can count on getting.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Supply {
    /// Only jobs of this order or less may go, because memory or the allowance is short.
    pub last_admissible: u64,
    /// See [`super::Demand::more_to_come`].
    pub more_to_come: bool,
}

/// What all hosts share.
pub(super) struct HostContext<J> {
    pub policies: Vec<Policy>,
    pub delays: Delays,
    pub supply: Supply,
    pub events: EventQueue<J>,
}

pub(super) struct EventQueue<J> {
    pub events: VecDeque<HostEvent<J>>,
    /// Jobs submitted, and neither done nor given up; and probes in flight.
    pub unfinished: usize,
    pub has_stopped: bool,
}

impl<J> EventQueue<J> {
    fn give_up(&mut self, job: J, unsent: Option<String>) {
        self.unfinished -= 1;
        self.events.push_back(HostEvent::GaveUp { job, unsent });
    }

    fn stop(&mut self, message: String) {
        if !std::mem::replace(&mut self.has_stopped, true) {
            self.events.push_back(HostEvent::Stop(message));
        }
    }
}

pub(super) struct Host<J> {
    id: HostId,
    pub origin: Origin,
    pub steps: Vec<HostStep<J>>,
    /// When the scheduler will look at this host again.
    pub timer: Option<Instant>,
    /// A step names this host, so what was learnt of it is kept for the whole run.
    pub is_pinned: bool,
    in_flight: usize,
    /// The latest request sent; serial 0 before the first.
    latest: Stamp,
    limiters: Vec<Limiter>,
    /// By bucket.
    quotas: Vec<(u64, Quota)>,
    limit: AdaptiveLimit,
    /// The time to come back that the latest refusals gave.
    told_until: Option<Instant>,
    /// Until when other runs have used up a stored quota.
    pub spent_elsewhere_until: Option<Instant>,
    /// The kind of wait last announced, and when.
    announced: Option<(Discriminant<Reason>, Instant)>,
}

impl<J> Host<J> {
    pub fn new(id: HostId, origin: Origin, now: Instant) -> Host<J> {
        Host {
            id,
            origin,
            steps: Vec::with_capacity(1),
            timer: None,
            is_pinned: false,
            in_flight: 0,
            latest: Stamp { serial: 0, at: now },
            limiters: Vec::new(),
            quotas: Vec::new(),
            limit: AdaptiveLimit::new(now),
            told_until: None,
            spent_elsewhere_until: None,
            announced: None,
        }
    }

    /// Gives the step a queue here, and binds the host to the step's rates.
    pub fn join(&mut self, step: usize, policy: &Policy) {
        if self.steps.iter().any(|known| known.step == step) {
            return;
        }
        self.steps.push(HostStep::new(step));
        for &rate in &policy.rates {
            if self.limiters.iter().all(|limiter| limiter.rate != rate) {
                self.limiters.push(Limiter::new(rate));
            }
        }
    }

    pub fn push(&mut self, step: usize, job: QueuedJob<J>, now: Instant) {
        let index = self.index_of(step);
        let step = &mut self.steps[index];
        if let Some(finished) = step.last_finished.filter(|_| step.is_idle()) {
            step.breaker.skip(now - finished);
            step.last_finished = Some(now);
        }
        step.queue.push(job);
    }

    pub fn keep_probe(&mut self, step: usize, probe: J) {
        let index = self.index_of(step);
        self.steps[index].evidence.keep_probe(probe);
    }

    /// Sends the next request of a step that the last review found ready.
    pub fn take(&mut self, step: usize, context: &mut HostContext<J>, now: Instant) -> (Ticket, J) {
        let sent = Stamp {
            serial: self.latest.serial + 1,
            at: now,
        };
        self.latest = sent;
        self.in_flight += 1;
        self.charge(now);
        let index = self.index_of(step);
        let state = &mut self.steps[index];
        let (trial, QueuedJob { rank, budget, job }) = state
            .take(sent, context)
            .expect("a ready step has something to send");
        state.in_flight += 1;
        if state.last_finished.is_none() {
            state.first_sent.get_or_insert(now);
        }
        let wants_probe = context.policies[step].sends_probes() && state.evidence.wants_probe(sent);
        (
            Ticket {
                host: self.id,
                step,
                rank,
                budget,
                sent,
                trial,

                wants_probe,
            },
            job,
        )
    }

    /// Whether forgetting this host would let no request go too soon.
    pub fn can_be_forgotten(&self, now: Instant) -> bool {
        let limits = self.limiters.iter().map(Limiter::remembers_until);
        let quotas = self.quotas.iter().map(|(_, quota)| quota.spent_until());
        let trials = self
            .steps
            .iter()
            .map(|step| step.breaker.open.as_ref()?.trial_opens(None));
        let mut waits = limits
            .chain(quotas)
            .chain(trials)
            .chain([self.told_until])
            .flatten();
        !self.is_pinned
            && self.steps.iter().all(HostStep::is_idle)
            && waits.all(|until| until <= now)
    }

    /// Whether a change in [`Demand`] bears on what happens here.
    pub fn depends_on_demand(&self) -> bool {
        let depends = |step: &HostStep<J>| step.breaker.open.is_some() || step.queue.has_parked();
        self.steps
            .iter()
            .any(|step| depends(step) && !step.is_idle())
    }

    fn index_of(&self, step: usize) -> usize {
        let index = self.steps.iter().position(|known| known.step == step);
        index.expect("a step joins a host before its requests come")
    }
}

impl<J> HostStep<J> {
    fn take(
        &mut self,
        sent: Stamp,
        context: &mut HostContext<J>,
    ) -> Option<(Option<Trial>, QueuedJob<J>)> {
        let policy = &context.policies[self.step];
        if !self.sends_trials(policy, context.supply.more_to_come) {
            // Only first attempts can tell an outage from a few bad records.
            let untried = self.queue.oldest_untried().filter(|&(order, _)| {
                self.evidence.is_failing
                    && !policy.side_effects
                    && order <= context.supply.last_admissible
            });
            return Some((None, self.queue.take(untried.or(self.queue.oldest())?)?));
        }
        let is_last_chance = self.deadline(policy).is_some_and(|(at, _)| at <= sent.at);
        let open = self.breaker.open.as_mut()?;
        open.trial_sent(sent);
        let has_untried = self.queue.has_untried();
        let candidates = open.candidates(
            policy,
            has_untried,
            self.evidence
                .trials_to_a_probe(has_untried, sent.at - open.began),
            is_last_chance,
        );
        candidates.into_iter().find_map(|trial| {
            let job = match trial {
                Trial::Probe => {
                    let job = self.evidence.take_probe()?;
                    context.events.unfinished += 1;
                    QueuedJob {
                        rank: (0, 0),
                        budget: RetryBudget::default(),
                        job,
                    }
                }
                _ => self
                    .queue
                    .take(self.queue.find(trial, &mut context.delays.random)?)?,
            };
            Some((Some(trial), job))
        })
    }
}
