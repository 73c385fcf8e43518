//! Holds every job that waits to be sent, and picks the next across steps and hosts.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::concurrency::Concurrency;
use super::event::{AttemptResult, Demand, Health, HostEvent, Work};
use super::notice::Wait;
use super::policy::{Origin, Policy};
use super::queue::QueuedJob;
use super::retry::{Delays, RetryBudget};
use super::state::{EventQueue, Host, HostContext};
use super::ticket::{HostId, Rank, Ticket};
use crate::duration::FOREVER;

/// Idle hosts are forgotten when there are this many hosts, or twice as many as were last kept.
const HOSTS_KEPT: usize = 4096;
/// How many hosts are asked for the reason of a wait.
const HOSTS_ASKED: usize = 16;

struct StepState {
    in_flight: usize,
    concurrency: Concurrency,
    /// The hosts at which this step may send now, by the rank of the request that waits there.
    ready: BTreeMap<Rank, HostId>,
}

pub struct Scheduler<J> {
    context: HostContext<J>,
    steps: Vec<StepState>,
    hosts: HashMap<HostId, Box<Host<J>>>,
    ids: HashMap<Origin, HostId>,
    timers: BTreeSet<(Instant, HostId)>,
    /// The hosts to review when the demand changes, and whether that is due.
    watching_demand: BTreeSet<HostId>,
    demand_changed: bool,
    /// The source of host ids, and of the second half of a rank.
    counter: u64,
    sweep_at: usize,
    /// Threads read the clock before they take their turn here, so times may come out of order.
    latest_time: Option<Instant>,
}

impl<J: Work> Scheduler<J> {
    /// `seed` decides the jitter.
    pub fn new(mut steps: Vec<Policy>, seed: u64) -> Self {
        for policy in &mut steps {
            policy.retry_for = policy.retry_for.min(FOREVER);
            policy.max_wait = policy.max_wait.min(FOREVER);
        }
        Scheduler {
            steps: steps
                .iter()
                .map(|policy| StepState {
                    in_flight: 0,
                    concurrency: Concurrency::new(policy),
                    ready: BTreeMap::new(),
                })
                .collect(),
            context: HostContext {
                policies: steps,
                delays: Delays::new(seed),
                demand: Demand::default(),
                events: EventQueue {
                    events: VecDeque::new(),
                    unfinished: 0,
                    has_stopped: false,
                },
            },
            hosts: HashMap::default(),
            ids: HashMap::default(),
            timers: BTreeSet::new(),
            watching_demand: BTreeSet::new(),
            demand_changed: false,
            counter: 0,
            sweep_at: HOSTS_KEPT,
            latest_time: None,
        }
    }

    /// Says which host a step will ask, so that its rates bind earlier steps from the start.
    pub fn declare(&mut self, step: usize, origin: Origin, now: Instant) {
        self.join(step, origin, true, now);
    }

    /// Tells a declared host when other runs sent their requests, the earliest first.
    pub fn recall(&mut self, origin: &Origin, sent: &[Instant]) {
        if let Some(&id) = self.ids.get(origin) {
            host(&mut self.hosts, id).recall(sent);
        }
    }

    /// How many requests a declared host's rates allow before a step would stop the run.
    pub fn quota_left(&self, step: usize, origin: &Origin, now: Instant) -> Option<u64> {
        self.hosts[self.ids.get(origin)?].quota_left(self.context.policies[step].max_wait, now)
    }

    /// Gives a step a lookup that succeeded in an earlier run.
    pub fn add_probe(&mut self, step: usize, origin: Origin, probe: J, now: Instant) {
        let now = self.advance(now);
        let id = self.join(step, origin, true, now);
        host(&mut self.hosts, id).keep_probe(step, probe);
        self.review(id, now);
    }

    /// Queues a job. The lowest `order` goes first, and equal ones in the order of submission.
    pub fn submit(&mut self, step: usize, order: u64, origin: Origin, job: J, now: Instant) {
        let now = self.advance(now);
        self.context.events.unfinished += 1;
        self.counter += 1;
        let rank = (order, self.counter);
        let id = self.join(
            step,
            origin,
            !self.context.policies[step].record_chosen_hosts,
            now,
        );
        self.enqueue(id, step, rank, job, now);
    }

    #[cfg(test)]
    pub fn admit(&mut self, now: Instant) -> Option<(Ticket, J)> {
        self.admit_if(now, |_| true)
    }

    /// Does what is due, and gives a job that may be sent now, of a step that `is_allowed`. Call it
    /// until it gives `None` after every other call, and at [`Self::next_wakeup`].
    pub fn admit_if(
        &mut self,
        now: Instant,
        is_allowed: impl Fn(usize) -> bool,
    ) -> Option<(Ticket, J)> {
        let now = self.advance(now);
        if std::mem::take(&mut self.demand_changed) {
            for id in self.watching_demand.clone() {
                self.review(id, now);
            }
        }
        while let Some(&(_, id)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.review(id, now);
        }
        if self.context.events.has_stopped {
            return None;
        }
        let (_, id, step) = (self.steps.iter().enumerate())
            .filter(|(index, step)| step.in_flight < step.concurrency.limit && is_allowed(*index))
            .filter_map(|(index, step)| {
                step.ready
                    .first_key_value()
                    .map(|(&rank, &id)| (rank, id, index))
            })
            .min()
            .filter(|((order, _), ..)| *order <= self.context.demand.last_admissible)?;
        let admitted = host(&mut self.hosts, id).take(step, &mut self.context, now);
        self.steps[step].in_flight += 1;
        self.review(id, now);
        Some(admitted)
    }

    pub fn finish(&mut self, ticket: Ticket, result: AttemptResult<J>, now: Instant) {
        let now = self.advance(now);
        let step = &mut self.steps[ticket.step];
        let was_awaited = step.in_flight >= step.concurrency.limit && !step.ready.is_empty();
        let answered = !matches!(result.health, Health::Throttled | Health::Trouble);
        step.concurrency
            .finished(now - ticket.sent.at, answered, was_awaited, now);
        step.in_flight -= 1;
        let follow =
            host(&mut self.hosts, ticket.host).finish(&ticket, result, &mut self.context, now);
        if let Some((origin, job)) = follow {
            let id = self.join(ticket.step, origin, false, now);
            self.enqueue(id, ticket.step, ticket.rank, job, now);
        }
        self.review(ticket.host, now);
        self.forget_idle_hosts(now);
    }

    /// When [`Self::admit_if`] must be called even if nothing else happens.
    pub fn next_wakeup(&self) -> Option<Instant> {
        self.timers
            .first()
            .filter(|_| !self.context.events.has_stopped)
            .map(|&(at, _)| at)
    }

    pub fn next_event(&mut self) -> Option<HostEvent<J>> {
        self.context.events.events.pop_front()
    }

    pub fn set_demand(&mut self, demand: Demand) {
        self.demand_changed |= std::mem::replace(&mut self.context.demand, demand) != demand;
    }

    pub fn in_flight(&self) -> usize {
        self.steps.iter().map(|step| step.in_flight).sum()
    }

    /// The most requests that may be in flight now.
    pub fn jobs(&self) -> usize {
        self.steps.iter().map(|step| step.concurrency.limit).sum()
    }

    /// The `--jobs` of a step that nothing else held back in a run of this length.
    pub fn limiting_jobs(&self, took: Duration) -> Option<usize> {
        let mut limits = self.steps.iter().map(|step| &step.concurrency);
        limits
            .find(|limit| limit.was_only_limit(took))
            .map(|limit| limit.limit)
    }

    /// The jobs held here: queued, in a backoff, or parked.
    pub fn queued(&self) -> usize {
        self.context.events.unfinished - self.in_flight()
    }

    /// Why requests are not moving, if it is more than an even pace.
    pub fn waiting(&self, now: Instant) -> Option<Wait> {
        let mut timed = self.timers.iter().take(HOSTS_ASKED);
        timed.find_map(|(_, id)| self.hosts[id].waiting(&self.context, now))
    }

    fn advance(&mut self, now: Instant) -> Instant {
        *self
            .latest_time
            .insert(self.latest_time.map_or(now, |latest| latest.max(now)))
    }

    fn join(&mut self, step: usize, origin: Origin, pin: bool, now: Instant) -> HostId {
        let id = *self.ids.entry(origin).or_insert_with_key(|origin| {
            self.counter += 1;
            self.hosts.insert(
                self.counter,
                Box::new(Host::new(self.counter, origin.clone(), now)),
            );
            self.counter
        });
        let host = host(&mut self.hosts, id);
        host.is_pinned |= pin;
        host.join(step, &self.context.policies[step]);
        id
    }

    fn enqueue(&mut self, id: HostId, step: usize, rank: Rank, job: J, now: Instant) {
        let request = QueuedJob {
            rank,
            budget: RetryBudget::default(),
            job,
        };
        host(&mut self.hosts, id).push(step, request, now);
        self.review(id, now);
    }

    /// Brings the lists of ready hosts and of timers up to date with one host.
    fn review(&mut self, id: HostId, now: Instant) {
        let host = host(&mut self.hosts, id);
        let mut timer = host.settle(&mut self.context, now);
        for index in 0..host.steps.len() {
            let review = host.review(index, &mut self.context, now);
            timer = timer.into_iter().chain(review.again_at).min();
            let step = &mut host.steps[index];
            if step.listed != review.ready {
                let ready = &mut self.steps[step.step].ready;
                if let Some(old) = std::mem::replace(&mut step.listed, review.ready) {
                    ready.remove(&old);
                }
                ready.extend(review.ready.map(|rank| (rank, id)));
            }
        }
        if host.timer != timer {
            if let Some(old) = std::mem::replace(&mut host.timer, timer) {
                self.timers.remove(&(old, id));
            }
            self.timers.extend(timer.map(|at| (at, id)));
        }
        if host.depends_on_demand() {
            self.watching_demand.insert(id);
        } else {
            self.watching_demand.remove(&id);
        }
    }

    fn forget_idle_hosts(&mut self, now: Instant) {
        if self.hosts.len() < self.sweep_at {
            return;
        }
        for (_, host) in self.hosts.extract_if(|_, host| host.can_be_forgotten(now)) {
            self.ids.remove(&host.origin);
        }
        self.sweep_at = HOSTS_KEPT.max(2 * self.hosts.len());
    }
}

fn host<J>(hosts: &mut HashMap<HostId, Box<Host<J>>>, id: HostId) -> &mut Host<J> {
    hosts
        .get_mut(&id)
        .expect("a host is kept while it has requests")
}
