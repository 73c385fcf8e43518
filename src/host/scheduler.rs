//! Holds every job that waits to be sent, and picks the next across steps and hosts.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::concurrency::Concurrency;
use super::event::{AttemptResult, Demand, Denial, HostEvent, Next, Work};
use super::ledger::{Allowance, Ledger, Spending};
use super::notice::rate_too_low;
use super::policy::{Origin, Policy};
use super::queue::QueuedJob;
use super::retry::Delays;
use super::state::Host;
use super::step::{HostContext, Supply};
use super::ticket::{HostId, Rank, Ticket};
use super::wait::Wait;
use crate::duration::FOREVER;

/// Idle hosts are forgotten when there are this many hosts, or twice as many as the last sweep kept.
const HOSTS_KEPT: usize = 4096;
/// The most hosts that [`Scheduler::waiting`] looks at, since a run may have thousands.
const HOSTS_ASKED: usize = 16;

struct StepState {
    policy: Arc<Policy>,
    in_flight: usize,
    concurrency: Concurrency,
    /// The hosts at which this step may send now, by the rank of the request that waits there.
    ready: BTreeMap<Rank, HostId>,
}

pub struct Scheduler<J> {
    context: HostContext<J>,
    steps: Vec<StepState>,
    /// The steps that may have a job which is ready to go.
    ready_steps: BTreeSet<usize>,
    in_flight: usize,
    /// The sum of the steps' limits on hops (HTTP requests) in flight.
    jobs: usize,
    ledger: Ledger,
    /// Each step that has a `--rate`, with the host that [`Self::declare`] named for it. Those
    /// rates may bound how many requests the run has left.
    rationed: Vec<(usize, HostId)>,
    hosts: HashMap<HostId, Box<Host<J>>>,
    ids: HashMap<Origin, HostId>,
    timers: BTreeSet<(Instant, HostId)>,
    demand: Demand,
    /// The hosts whose next move depends on which further jobs can come. They are reviewed when
    /// that changes.
    watching_supply: BTreeSet<HostId>,
    /// Gives each host its id, and each job the `submission` of its rank.
    counter: i64,
    /// The number of hosts at which idle hosts are next forgotten.
    sweep_at: usize,
    /// Threads read the clock before they take their turn here, so times may come out of order.
    latest_time: Option<Instant>,
}

impl<J: Work> Scheduler<J> {
    /// `seed` decides the random choices, such as the jitter of retries, so that a test can repeat
    /// them.
    pub fn new(mut steps: Vec<Policy>, allowance: Allowance, seed: u64) -> Self {
        for policy in &mut steps {
            policy.retry_for = policy.retry_for.min(FOREVER);
            policy.max_wait = policy.max_wait.min(FOREVER);
        }
        Scheduler {
            ready_steps: BTreeSet::new(),
            in_flight: 0,
            jobs: steps
                .iter()
                .map(|policy| Concurrency::new(policy).limit)
                .sum(),
            ledger: Ledger::new(allowance, &steps),
            rationed: Vec::new(),
            steps: steps
                .into_iter()
                .map(|policy| StepState {
                    in_flight: 0,
                    concurrency: Concurrency::new(&policy),
                    ready: BTreeMap::new(),
                    policy: Arc::new(policy),
                })
                .collect(),
            context: HostContext {
                delays: Delays::new(seed),
                supply: Supply {
                    last_admissible: u64::MAX,
                    last_with_room: u64::MAX,
                    more_to_come: true,
                    is_short: false,
                },
                events: VecDeque::new(),
                unfinished: 0,
                has_stopped: false,
            },
            hosts: HashMap::default(),
            ids: HashMap::default(),
            timers: BTreeSet::new(),
            watching_supply: BTreeSet::new(),
            demand: Demand::default(),
            counter: 0,
            sweep_at: HOSTS_KEPT,
            latest_time: None,
        }
    }

    /// Says which host a step will ask, so that its rates bind earlier steps from the start.
    pub fn declare(&mut self, step: usize, origin: Origin, now: Instant) {
        let id = self.find_host(origin, true, now);
        let rates = &self.steps[step].policy.rates;
        host(&mut self.hosts, id).pace.add_rates(rates);
        if !rates.is_empty() {
            self.rationed.push((step, id));
        }
    }

    /// Tells a declared host when other runs sent their requests, the earliest first.
    pub fn recall(&mut self, origin: &Origin, sent: &[Instant]) {
        if let Some(&id) = self.ids.get(origin) {
            for limiter in &mut host(&mut self.hosts, id).pace.limiters {
                limiter.recall(sent);
            }
        }
    }

    /// Tells the ledger, which enforces `--budget`, what earlier runs of the job have spent.
    pub fn recall_spending(&mut self, earlier: &Spending) {
        self.ledger.recall(earlier);
    }

    pub fn spending(&self) -> Spending {
        self.ledger.spending()
    }

    pub fn is_budget_spent(&self) -> bool {
        self.ledger.is_budget_spent()
    }

    /// How many more requests the run is likely to be allowed, if anything bounds them. A rate counts
    /// if waiting for it would stop the run.
    fn requests_left(&self, now: Instant) -> Option<u64> {
        let by_rate = |(step, id): &(usize, HostId)| {
            let max_wait = self.steps[*step].policy.max_wait;
            let limiters = self.hosts[id].pace.limiters.iter();
            limiters.filter_map(|rate| rate.left(max_wait, now)).min()
        };
        self.rationed
            .iter()
            .filter_map(by_rate)
            .chain(self.ledger.requests_left())
            .min()
    }

    /// Counts a further request within a hop, such as the second leg of a login, if it is allowed.
    pub fn take_another(&mut self) -> bool {
        self.ledger.take_another()
    }

    /// Whether some step may send no more, so that the run may have to stop.
    pub fn is_short(&self) -> bool {
        self.ledger.is_short()
    }

    /// The message that says which limit on spending keeps this step from sending, if one does. It
    /// is meant for when nothing is in flight.
    pub fn shortage(&self, step: usize) -> Option<String> {
        self.ledger.shortage(step)
    }

    /// Gives a step a lookup that succeeded in an earlier run, with which to test its host.
    pub fn add_probe(&mut self, step: usize, origin: Origin, probe: J, now: Instant) {
        let now = self.advance(now);
        let id = self.find_host(origin, true, now);
        let (at_host, _) = host(&mut self.hosts, id).step(step, &self.steps[step].policy);
        at_host.probes.keep(probe);
        self.review(id, now);
    }

    /// Queues a job. The lowest `order` goes first, and equal ones in the order of submission.
    pub fn submit(&mut self, step: usize, order: u64, origin: Origin, job: J, now: Instant) {
        let now = self.advance(now);
        self.context.unfinished += 1;
        if job.has_begun() {
            self.ledger.jobs_under_way += 1;
        }
        self.counter += 1;
        let rank = Rank {
            order,
            submission: if job.is_part() {
                -self.counter
            } else {
                self.counter
            },
        };
        let is_named = !self.steps[step].policy.record_chosen_hosts;
        let id = self.find_host(origin, is_named, now);
        self.enqueue(id, step, rank, job, now);
    }

    /// Does what is due, and gives a job that may be sent now. Call it until it gives `None` after
    /// every other call, and at [`Self::next_wakeup`].
    pub fn admit(&mut self, now: Instant) -> Option<(Ticket, J)> {
        let now = self.advance(now);
        let left = self.requests_left(now);
        let last_affordable = left.map_or(u64::MAX, |left| {
            self.ledger.last_affordable(left, &self.demand)
        });
        let supply = Supply {
            last_admissible: self.demand.last_admissible.min(last_affordable),
            last_with_room: self.demand.last_admissible,
            more_to_come: self.demand.more_to_come,
            is_short: self.ledger.is_short(),
        };
        if std::mem::replace(&mut self.context.supply, supply) != supply {
            for id in self.watching_supply.clone() {
                self.review(id, now);
            }
        }
        while let Some(&(_, id)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.review(id, now);
        }
        if self.context.has_stopped {
            return None;
        }
        let (rank, id, step) = self.first_ready()?;
        if rank.order > supply.last_admissible {
            return None;
        }
        let (at_host, pace) = host(&mut self.hosts, id).step(step, &self.steps[step].policy);
        let has_budget = self.ledger.has_budget(step);
        // Under `--budget`, a job whose cost is unknown has to go alone. Later jobs wait behind it,
        // or that job's turn might never come.
        if has_budget
            && (self.ledger).awaits_others(step, at_host.queue.get(rank).map_or(0, J::size))
        {
            return None;
        }
        let (mut ticket, job) = at_host.take(id, pace, &mut self.context, now);
        if has_budget {
            ticket.size = job.size();
        }
        self.steps[step].in_flight += 1;
        self.in_flight += 1;
        // The ledger follows each record only while something bounds the requests.
        self.ledger
            .begin(step, left.and(ticket.order()), ticket.size);
        if !job.has_begun() && !ticket.is_probe() {
            self.ledger.jobs_under_way += 1;
        }
        self.review(id, now);
        Some((ticket, job))
    }

    /// The job of the lowest rank among the steps that may send: its rank, its host and its step.
    fn first_ready(&mut self) -> Option<(Rank, HostId, usize)> {
        self.ready_steps
            .retain(|step| !self.steps[*step].ready.is_empty());
        let first_of = |&index: &usize| {
            let step = &self.steps[index];
            let (&rank, &id) = step.ready.first_key_value()?;
            let awaits_answer = self.ledger.has_budget(index) && self.ledger.awaits_answer(index);
            let may_send = step.in_flight < step.concurrency.limit
                && self.ledger.allows(index)
                && !awaits_answer;
            may_send.then_some((rank, id, index))
        };
        self.ready_steps.iter().filter_map(first_of).min()
    }

    /// Takes in the end of a hop. Returns the cost that is counted for it, if its step has `--cost`.
    pub fn finish(
        &mut self,
        ticket: Ticket,
        mut result: AttemptResult<J>,
        now: Instant,
    ) -> Option<f64> {
        let now = self.advance(now);
        let cost = self.ledger.finish(ticket.step, ticket.size, result.cost);
        if matches!(result.next, Next::Done) && !ticket.is_probe() {
            self.ledger.jobs_under_way -= 1;
        }
        if let Some(denial) = result.denial.take() {
            self.note_denial(&ticket, denial, now);
        }
        self.jobs -= self.steps[ticket.step].concurrency.limit;
        let step = &mut self.steps[ticket.step];
        let was_awaited = step.in_flight >= step.concurrency.limit && !step.ready.is_empty();
        let answered = !result.health.is_transient();
        step.concurrency
            .finished(now - ticket.sent.at, answered, was_awaited, now);
        step.in_flight -= 1;
        self.in_flight -= 1;
        self.jobs += step.concurrency.limit;
        let (at_host, pace) = host(&mut self.hosts, ticket.host).step(ticket.step, &step.policy);
        let follow = at_host.finish(&ticket, result, pace, &mut self.context, now);
        if let Some((origin, job)) = follow {
            let id = self.find_host(origin, false, now);
            self.enqueue(id, ticket.step, ticket.rank, job, now);
        }
        self.review(ticket.host, now);
        self.forget_idle_hosts(now);
        cost
    }

    /// Takes in a request that the cache file held back, since runs that share the file count a
    /// long `--rate` there. The host waits until that rate has room again. If that takes longer
    /// than `--max-wait`, or the file has failed, the run sends no more.
    fn note_denial(&mut self, ticket: &Ticket, denial: Denial, now: Instant) {
        self.ledger.refund();
        let pace = &mut host(&mut self.hosts, ticket.host).pace;
        let policy = &self.steps[ticket.step].policy;
        match denial {
            Denial::Spent(_, wait) if wait <= policy.max_wait => {
                pace.spent_elsewhere_until = Some(now + wait)
            }
            Denial::Spent(rate, wait) => {
                self.ledger.denial = Some(rate_too_low(&pace.origin, rate, wait, policy))
            }
            Denial::Unrecorded(reason) => self.ledger.denial = Some(reason),
        }
    }

    /// When [`Self::admit`] must be called even if nothing else happens.
    pub fn next_wakeup(&self) -> Option<Instant> {
        if self.context.has_stopped {
            return None;
        }
        self.timers.first().map(|&(at, _)| at)
    }

    pub fn next_event(&mut self) -> Option<HostEvent<J>> {
        let event = self.context.events.pop_front()?;
        if matches!(&event, HostEvent::GaveUp { job, .. } if job.has_begun()) {
            self.ledger.jobs_under_way -= 1;
        }
        Some(event)
    }

    pub fn set_demand(&mut self, demand: Demand) {
        self.ledger.close_records(&demand);
        self.demand = demand;
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// The most requests that may be in flight now.
    pub fn jobs(&self) -> usize {
        self.jobs
    }

    /// The `--jobs` of a step that nothing else held back in a run of this length, so that the
    /// summary can suggest more.
    pub fn limiting_jobs(&self, took: Duration) -> Option<usize> {
        let mut limits = self.steps.iter().map(|step| &step.concurrency);
        limits
            .find(|limit| limit.was_only_limit(took))
            .map(|limit| limit.limit)
    }

    /// The jobs held here: queued, in a backoff, or parked until their host proves well.
    pub fn queued(&self) -> usize {
        self.context.unfinished - self.in_flight()
    }

    /// Why requests are waiting. The short gap between evenly spaced requests is no wait.
    pub fn waiting(&self, now: Instant) -> Option<Wait> {
        let mut timed = self.timers.iter().take(HOSTS_ASKED);
        timed.find_map(|(_, id)| self.hosts[id].waiting(self.context.supply, now))
    }

    fn advance(&mut self, now: Instant) -> Instant {
        self.latest_time = self.latest_time.max(Some(now));
        self.latest_time.unwrap_or(now)
    }

    /// Returns the id of a host, and makes the host if it is new. A host that a step names is never forgotten.
    fn find_host(&mut self, origin: Origin, is_named: bool, now: Instant) -> HostId {
        let id = *self.ids.entry(origin).or_insert_with_key(|origin| {
            self.counter += 1;
            let host = Box::new(Host::new(origin.clone(), now));
            self.hosts.insert(self.counter, host);
            self.counter
        });
        host(&mut self.hosts, id).is_pinned |= is_named;
        id
    }

    fn enqueue(&mut self, id: HostId, step: usize, rank: Rank, job: J, now: Instant) {
        let (at_host, _) = host(&mut self.hosts, id).step(step, &self.steps[step].policy);
        at_host.push(QueuedJob::new(rank, job), now);
        self.review(id, now);
    }

    /// Does what is due at one host, and brings the lists of ready hosts and of timers up to date.
    fn review(&mut self, id: HostId, now: Instant) {
        let host = host(&mut self.hosts, id);
        let context = &mut self.context;
        let mut timer = None;
        let mut wake_at = |at: Option<Instant>| {
            if at > Some(now) && (timer.is_none() || at < timer) {
                timer = at;
            }
        };
        for step in &mut host.busy {
            let mut ready = None;
            if !context.has_stopped && !step.queue.is_empty() {
                wake_at(step.judge_parked(&host.pace, context, now));
            }
            if !context.has_stopped && !step.queue.is_empty() {
                wake_at(step.end_long_wait(&host.pace, context, now));
                wake_at(step.queue.backoff_ends());
                match step.opens(&host.pace, context.supply, now) {
                    Some(at) if at <= now => ready = step.next_rank(id, context.supply),
                    later => wake_at(later),
                }
            }
            if step.listed != ready {
                let listing = &mut self.steps[step.step].ready;
                if let Some(old) = std::mem::replace(&mut step.listed, ready) {
                    listing.remove(&old);
                }
                if let Some(rank) = ready {
                    listing.insert(rank, id);
                    self.ready_steps.insert(step.step);
                }
            }
        }
        for step in host.busy.extract_if(.., |step| step.is_idle()) {
            host.idle.insert(step.step, step);
        }
        host.announce_return(context, now);
        if timer.is_some() && !context.has_stopped {
            host.announce(context, now);
        }
        if host.timer != timer {
            if let Some(old) = std::mem::replace(&mut host.timer, timer) {
                self.timers.remove(&(old, id));
            }
            if let Some(at) = timer {
                self.timers.insert((at, id));
            }
        }
        if host.depends_on_supply() {
            self.watching_supply.insert(id);
        } else {
            self.watching_supply.remove(&id);
        }
    }

    fn forget_idle_hosts(&mut self, now: Instant) {
        if self.hosts.len() < self.sweep_at {
            return;
        }
        for (_, host) in self.hosts.extract_if(|_, host| host.can_be_forgotten(now)) {
            self.ids.remove(&host.pace.origin);
        }
        self.sweep_at = HOSTS_KEPT.max(2 * self.hosts.len());
    }
}

fn host<J>(hosts: &mut HashMap<HostId, Box<Host<J>>>, id: HostId) -> &mut Host<J> {
    hosts
        .get_mut(&id)
        .expect("a host is kept while it has requests")
}
