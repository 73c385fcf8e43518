//! The coroutines that send hops, and the scheduler that they share.
//!
//! A worker that finishes a hop takes its next one from the scheduler itself, so a busy run needs no
//! round trip through the coordinator.

use std::collections::{HashSet, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::context::{Message, RunContext};
use super::permit::{HopUsage, Permit};
use super::quotas::{self, Halted};
use crate::capsule::Location;
use crate::client::Session;
use crate::coroutine::{Condvar, Executors, yield_now};
use crate::fetch::{Job, JobEnd, NewRequest, StaleAnswer};
use crate::host::{
    Allowance, Demand, Health, HostEvent, Next, Origin, Rate, Reserve, Scheduler, Ticket, Wait,
};
use crate::pipeline::{Event, Pipeline};
use crate::step::Step;
use crate::threads::lock;

/// The workers share one scheduler, so more threads than this would only wait for its lock.
const MOST_EXECUTORS: usize = 4;

pub struct Workers {
    state: Mutex<WorkerState>,
    work_arrived: Condvar,
    run_halted: Condvar,
    executors: Mutex<Executors>,
    context: &'static RunContext,
    /// By step, the rates that the cache file keeps.
    lasting_rates: Vec<Vec<Rate>>,
}

struct WorkerState {
    scheduler: Scheduler<Box<Job>>,
    allowance: Allowance,
    /// Why a quota in the cache file allows no more requests.
    denial: Option<String>,
    reserve: Reserve,
    /// What the rates that would stop the run still allow.
    quota_left: Option<u64>,
    demand: Demand,
    oldest_orders: (u64, u64),
    /// The record of the latest side effect that was let go.
    last_side_effect: Option<Location>,
    /// Admitted, and about to be picked up.
    admitted: VecDeque<(Ticket, Box<Job>)>,
    /// Idle connections for each step, the most recently used last.
    sessions: Vec<VecDeque<Session>>,
    workers: usize,
    /// Set once a worker could not be started. No more hops are then in flight than there are workers.
    is_at_system_limit: bool,
    /// Workers that are waiting or starting.
    idle: usize,
    /// When the coordinator will next call `tick` unasked.
    alarm: Option<Instant>,
    halted: bool,
}

/// What must be done once the lock is released.
#[derive(Default)]
struct Deferred {
    events: Vec<HostEvent<Box<Job>>>,
    workers_to_wake: usize,
    workers_to_start: usize,
    alarm_moved: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub in_flight: usize,
    pub queued: usize,
    /// The most that may be in flight.
    pub jobs: usize,
    pub wake_at: Option<Instant>,
    /// Some step may send no more.
    pub is_short: bool,
}

impl Workers {
    /// The limit on open files has `room` for this many jobs.
    pub fn new(context: &'static RunContext, room: usize) -> Self {
        let plan = context.plan;
        let policy = |step: &Step| step.http().map(|http| http.endpoint.policy.clone());
        let mut policies: Vec<_> = plan
            .steps
            .iter()
            .map(|step| policy(step).unwrap_or_default())
            .collect();
        if room < plan.jobs() {
            for policy in policies.iter_mut().filter(|policy| policy.jobs > 0) {
                policy.jobs = (policy.jobs * room / plan.jobs()).max(1);
            }
            let warning = format!("the limit on open files (ulimit -n) allows only {room} jobs");
            context.attempts.reporter.say(&warning);
        }
        let mut scheduler = Scheduler::new(policies, fastrand::u64(..));
        for endpoint in plan.endpoints() {
            if let Some(origin) = &endpoint.origin {
                scheduler.declare(endpoint.step, origin.clone(), Instant::now());
            }
        }
        let mut recalled = HashSet::new();
        for endpoint in plan.endpoints() {
            if let Some(origin) = endpoint
                .origin
                .as_ref()
                .filter(|origin| recalled.insert((*origin, &endpoint.reuse.scope)))
            {
                scheduler.recall(origin, &quotas::recall(context, endpoint));
            }
        }
        let lasting_rates = |step: &Step| {
            let rates = step
                .http()
                .filter(|_| context.cache.is_some())
                .map(|http| quotas::rates_at(plan, http.endpoint));
            rates
                .into_iter()
                .flatten()
                .filter(|rate| rate.lasting().is_some())
                .collect()
        };
        let has_cost = plan
            .steps
            .iter()
            .map(|step| step.http().is_some_and(|http| http.endpoint.cost.is_some()));
        let state = WorkerState {
            scheduler,
            allowance: Allowance::new(plan.bill.max_requests, plan.bill.budget, has_cost),
            denial: None,
            reserve: Reserve::new(
                plan.endpoints()
                    .filter(|endpoint| endpoint.batching.is_none())
                    .count() as u64,
                plan.endpoints().any(|endpoint| endpoint.is_open_ended()),
            ),
            quota_left: None,
            demand: Demand::default(),
            oldest_orders: (0, 0),
            last_side_effect: None,
            admitted: VecDeque::new(),
            sessions: plan.steps.iter().map(|_| VecDeque::new()).collect(),
            workers: 0,
            is_at_system_limit: false,
            idle: 0,
            alarm: None,
            halted: false,
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            state: state.into(),
            work_arrived: Condvar::default(),
            run_halted: Condvar::default(),
            executors: Executors::new(cores.min(MOST_EXECUTORS)).into(),
            lasting_rates: plan.steps.iter().map(lasting_rates).collect(),
            context,
        }
    }

    pub fn tick(&'static self, jobs: Vec<(Origin, Box<Job>)>, pipeline: &mut Pipeline) -> Load {
        let mut state = lock(&self.state);
        let now = Instant::now();
        for (origin, job) in jobs {
            // It was given up, and is back for another attempt.
            state.reserve.under_way += u64::from(job.has_begun());
            state
                .scheduler
                .submit(job.endpoint.step, job.order, origin, job, now);
        }
        let steps = || self.context.plan.endpoints();
        state.quota_left = steps()
            .filter_map(|endpoint| {
                state
                    .scheduler
                    .quota_left(endpoint.step, endpoint.origin.as_ref()?, now)
            })
            .min();
        state.reserve.review(|order| pipeline.is_open(order));
        (state.demand, state.oldest_orders) = (pipeline.demand, pipeline.oldest_orders());
        let deferred = Deferred {
            alarm_moved: false,
            ..state.admit(now, 0)
        };
        state.alarm = state.scheduler.next_wakeup().filter(|_| !state.halted);
        let load = Load {
            is_short: state.denial.is_some()
                || steps().any(|endpoint| !state.allowance.allows(endpoint.step)),
            in_flight: state.scheduler.in_flight(),
            queued: state.scheduler.queued(),
            jobs: state.scheduler.jobs(),
            wake_at: state.alarm,
        };
        drop(state);
        self.run_deferred(deferred);
        load
    }

    /// `None` if no side effect from `first` on was let go.
    pub fn last_side_effect(&self, first: &Location) -> Option<Location> {
        let last = lock(&self.state).last_side_effect.clone();
        last.filter(|last| {
            last.number > first.number
                || last.number == first.number && (last.item >= first.item || last.item == 0)
        })
    }

    /// Why a step may send no more.
    pub fn shortage(&self, step: usize) -> Option<String> {
        let state = lock(&self.state);
        state
            .denial
            .clone()
            .or_else(|| state.allowance.shortage(step))
    }

    /// Nothing more is sent. Hops in flight still finish.
    pub fn halt(&self) {
        lock(&self.state).halted = true;
        self.run_halted.notify_all();
    }

    fn sleep_until(&self, deadline: Instant) -> Result<(), Halted> {
        let goes_on = |state: &mut WorkerState| !state.halted;
        let state = lock(&self.state);
        let state = self.run_halted.wait_while(state, Some(deadline), goes_on);
        if state.halted { Err(Halted) } else { Ok(()) }
    }

    pub fn keep_probe(&self, request: NewRequest) {
        if let Some((origin, probe)) =
            Job::probe_from_cache(request, self.context.attempts.uuid_seed)
        {
            lock(&self.state).scheduler.add_probe(
                probe.endpoint.step,
                origin,
                probe,
                Instant::now(),
            );
        }
    }

    pub fn limiting_jobs(&self, took: Duration) -> Option<usize> {
        lock(&self.state).scheduler.limiting_jobs(took)
    }

    pub fn waiting(&self) -> Option<Wait> {
        lock(&self.state).scheduler.waiting(Instant::now())
    }

    fn work(&'static self) {
        let mut state = lock(&self.state);
        state.idle -= 1;
        let mut deferred = Deferred::default();
        loop {
            let Some((ticket, mut job)) = state.admitted.pop_front() else {
                state.idle += 1;
                drop(state);
                self.run_deferred(std::mem::take(&mut deferred));
                let has_no_work = |state: &mut WorkerState| state.admitted.is_empty();
                state = self
                    .work_arrived
                    .wait_while(lock(&self.state), None, has_no_work);
                state.idle -= 1;
                continue;
            };
            let endpoint = job.endpoint;
            let session = state.sessions[endpoint.step].pop_back();
            drop(state);
            self.run_deferred(deferred);

            let mut session = session.unwrap_or_else(|| endpoint.client.session());
            let context = self.context;
            if let Some(cache) = &context.cache
                && let Some(values) = job.needs_stored_answer()
            {
                let stored = cache.call(move |file| file.usable_answer(endpoint, &values));
                job.earlier = stored.map_or(StaleAnswer::None, |answer| {
                    StaleAnswer::Known(answer.into())
                });
            }
            let share = context.attempts.bodies.share(job.order);
            let permit = Permit {
                context,
                endpoint,
                rates: &self.lasting_rates[endpoint.step],
                take_another: &|| lock(&self.state).allowance.take_another(),
                sleep_until: &|deadline| self.sleep_until(deadline),
                spent: Mutex::default(),
            };
            let (mut result, mut end) = job.run(
                &mut session,
                &context.attempts,
                &share,
                &permit,
                ticket.wants_probe,
            );
            let HopUsage { cost, denial, .. } = std::mem::take(&mut *lock(&permit.spent));
            if denial.is_some() {
                // Its record has not failed: the run stops before it.
                (result.next, end) = (Next::Done, None);
            }
            let completion = end.map(|JobEnd { completion, again }| {
                again
                    .into_iter()
                    .for_each(|job| context.notify(Event::Requeued(job.into())));
                context.journal(completion.receipts());
                completion
            });
            // This comes before the scheduler is told. Otherwise a run that is stopping could see
            // nothing in flight, and end while this answer is still on its way.
            match (completion, &context.cache) {
                (Some(mut completion), Some(cache))
                    if share.is_large() || completion.has_large_answer() =>
                {
                    cache.store_now(endpoint, &mut completion);
                    context.notify(Event::Completed(completion));
                }
                (Some(completion), Some(cache)) if !completion.to_store.is_empty() => {
                    cache.store_and_deliver(endpoint, completion)
                }
                (Some(completion), _) => context.notify(Event::Completed(completion)),
                (None, _) => {}
            }
            drop(share);
            // The cohort delivers all of its answers before it asks the scheduler for more work.
            yield_now();
            state = lock(&self.state);
            let now = Instant::now();
            // A host that limits connections serves only those that it has already taken.
            match result.health {
                Health::Trouble => state.sessions[endpoint.step].push_front(session),
                _ => state.sessions[endpoint.step].push_back(session),
            }
            if let Some(cost) = state.allowance.finish(endpoint.step, cost) {
                context.attempts.reporter.add_cost(endpoint.step, cost);
            }
            state.reserve.under_way -=
                u64::from(ticket.order().is_some() && matches!(result.next, Next::Done));
            state.denial = state.denial.take().or(denial.flatten());
            state.scheduler.finish(ticket, result, now);
            deferred = state.admit(now, 1);
            // The coordinator may have heard of the answer before the allowance did.
            deferred.alarm_moved |=
                state.admitted.is_empty() && state.allowance.requests_left().is_some();
        }
    }

    fn run_deferred(&'static self, deferred: Deferred) {
        let context = self.context;
        (0..deferred.workers_to_wake).for_each(|_| self.work_arrived.notify_one());
        for event in deferred.events {
            match event {
                HostEvent::GaveUp { job, unsent: None } if job.was_refused_before_renewal() => {
                    context.notify(Event::Requeued(job))
                }
                HostEvent::GaveUp { job, unsent } => {
                    let completion = job.give_up(unsent, context.attempts.uuid_seed);
                    context.journal(completion.receipts());
                    context.notify(Event::Completed(completion));
                }
                HostEvent::Wait(wait) => context
                    .attempts
                    .reporter
                    .say(&context.plan.secrets.scrub(wait.to_string())),
                HostEvent::Stop(reason) => {
                    context.send(Message::CannotContinue(context.plan.secrets.scrub(reason)))
                }
            }
        }
        if deferred.alarm_moved {
            context.send(Message::Wake);
        }
        (0..deferred.workers_to_start).for_each(|_| self.start_worker());
    }

    fn start_worker(&'static self) {
        let Err(error) = lock(&self.executors).spawn(|| self.work()) else {
            return;
        };
        let mut state = lock(&self.state);
        state.workers -= 1;
        state.idle -= 1;
        state.is_at_system_limit = true;
        let has_workers = state.workers > 0;
        drop(state);
        if has_workers {
            // The workers that there are will get through the work, only later.
            self.context.attempts.reporter.warn_once("workers", || {
                format!(
                    "running fewer jobs than --jobs asks for, since no more can be started: {error}"
                )
            });
        } else {
            let reason = format!("cannot start a worker: {error}");
            self.context.send(Message::CannotContinue(reason));
        }
    }
}

impl WorkerState {
    fn next_hop(&mut self, now: Instant) -> Option<(Ticket, Box<Job>)> {
        let ((needed, end), mut demand) = (self.oldest_orders, self.demand);
        let left = self
            .allowance
            .requests_left()
            .into_iter()
            .chain(self.quota_left)
            .min();
        if let Some(last) = left.and_then(|left| self.reserve.last_affordable(left, end)) {
            demand.last_admissible = demand.last_admissible.min(last.max(needed));
        }
        self.scheduler.set_demand(demand);
        let (ticket, job) = self.scheduler.admit_if(now, |step| {
            self.denial.is_none() && self.allowance.allows(step)
        })?;
        self.allowance.begin(ticket.step);
        self.quota_left = self.quota_left.map(|left| left.saturating_sub(1));
        if left.is_some()
            && let Some(order) = ticket.order()
        {
            self.reserve.sent(order);
        }
        self.reserve.under_way += u64::from(!job.has_begun());
        if job.endpoint.policy.side_effects
            && self
                .last_side_effect
                .as_ref()
                .is_none_or(|last| last.number <= job.record.number)
        {
            self.last_side_effect = Some(job.record.clone());
        }
        Some((ticket, job))
    }

    fn may_admit(&self) -> bool {
        let lacks_workers = self.is_at_system_limit && self.scheduler.in_flight() >= self.workers;
        !self.halted && !lacks_workers
    }

    /// Admits what may go. The caller itself takes `own_share` of it.
    fn admit(&mut self, now: Instant, own_share: usize) -> Deferred {
        let before = self.admitted.len();
        while self.may_admit()
            && let Some(hop) = self.next_hop(now)
        {
            self.admitted.push_back(hop);
        }
        let workers_to_start = self.admitted.len().saturating_sub(own_share + self.idle);
        let workers_to_wake = (self.admitted.len() - before)
            .saturating_sub(own_share)
            .min(self.idle);
        self.workers += workers_to_start;
        self.idle += workers_to_start;
        let wake_at = self.scheduler.next_wakeup();
        let alarm_moved = wake_at.is_some_and(|at| self.alarm.is_none_or(|alarm| at < alarm));
        if alarm_moved {
            self.alarm = wake_at;
        }
        let events = Vec::from_iter(std::iter::from_fn(|| self.scheduler.next_event()));
        let was_sent = |event: &&HostEvent<Box<Job>>| matches!(event, HostEvent::GaveUp { job, .. } if job.has_begun());
        self.reserve.under_way -= events.iter().filter(was_sent).count() as u64;
        Deferred {
            events,
            workers_to_wake,
            workers_to_start,
            alarm_moved,
        }
    }
}
