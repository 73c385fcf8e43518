//! The coroutines that send hops (single HTTP requests), and the scheduler that they share.
//!
//! A worker that finishes a hop takes its next one from the scheduler itself, so a busy run needs no
//! round trip through the coordinator.

use std::collections::{HashSet, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::context::{Message, RunContext};
use super::hop::{HopRunner, deliver};
use super::quotas;
use crate::capsule::Location;
use crate::client::Session;
use crate::coroutine::{Condvar, Executors, yield_now};
use crate::duration::show_roughly;
use crate::host::{Demand, Health, HostEvent, Origin, Policy, Rate, Scheduler, Ticket, Wait};
use crate::pipeline::Event;
use crate::resolve::Job;
use crate::threads::lock;

/// With this many requests waiting for a worker, reading further would only take memory.
const BACKLOG: usize = 512;
/// The workers share one scheduler, so more threads than this would only wait for its lock.
const MOST_EXECUTORS: usize = 4;

pub struct Workers {
    state: Mutex<WorkerState>,
    work_arrived: Condvar,
    executors: Mutex<Executors>,
    context: &'static RunContext,
    /// For each step, the rate limits whose counts are kept in the cache file.
    stored_rates: Vec<Vec<Rate>>,
}

struct WorkerState {
    scheduler: Scheduler<Box<Job>>,
    /// The latest record, in input order, for which a side effect (a request that may not be repeated)
    /// has been admitted. A run that stops tells the user that writes up to this record may have been sent.
    last_side_effect: Option<Location>,
    /// Hops that the scheduler has admitted, and that no worker has picked up yet.
    admitted: VecDeque<(Ticket, Box<Job>)>,
    /// Idle connections for each step, the most recently used last.
    sessions: Vec<VecDeque<Session>>,
    workers: usize,
    /// Set once a worker could not be started. No more hops are then in flight than there are workers.
    is_at_system_limit: bool,
    /// Workers that are waiting or starting.
    idle: usize,
    /// When the coordinator will next call `tick` if no message wakes it sooner.
    alarm: Option<Instant>,
    halted: bool,
    /// The batches of events that have left the scheduler and are still being delivered. The run
    /// must not end meanwhile, or the failures among them would be lost.
    deliveries: usize,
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
    /// Jobs that have been given up may be on their way to the coordinator, so the run must not end
    /// yet.
    pub is_delivering: bool,
    pub queued: usize,
    /// The most that may be in flight.
    pub jobs: usize,
    pub wake_at: Option<Instant>,
    /// Some step has reached `--max-requests`, `--budget` or a quota, and may send no more requests.
    pub is_short: bool,
}

impl Load {
    pub fn is_saturated(&self) -> bool {
        self.in_flight >= self.jobs && self.queued >= BACKLOG + self.jobs
    }
}

impl Workers {
    /// `room` is the number of jobs that the limit on open files allows.
    pub fn new(context: &'static RunContext, room: usize) -> Self {
        let plan = context.plan;
        let wanted = context.plan.program.jobs();
        let mut policies = vec![Policy::default(); plan.program.steps.len()];
        for endpoint in plan.program.endpoints() {
            policies[endpoint.step] = endpoint.policy.clone();
        }
        if room < wanted {
            for policy in policies.iter_mut().filter(|policy| policy.jobs > 0) {
                policy.jobs = (policy.jobs * room / wanted).max(1);
            }
            let warning = format!("the limit on open files (ulimit -n) allows only {room} jobs");
            context.reporter.say(&warning);
        }
        let mut scheduler = Scheduler::new(policies, plan.allowance, fastrand::u64(..));
        for endpoint in plan.program.endpoints() {
            if let Some(origin) = &endpoint.origin {
                scheduler.declare(endpoint.step, origin.clone(), Instant::now());
            }
        }
        if let Some(earlier) = (context.spending.as_ref()).and_then(|kept| kept.earlier.as_ref()) {
            scheduler.recall_spending(earlier);
        }
        let mut stored_rates = quotas::binding_rates(&plan.program);
        for rates in &mut stored_rates {
            rates.retain(|rate| context.cache.is_some() && rate.lasting().is_some());
        }
        let mut recalled = HashSet::new();
        for question in plan.program.questions() {
            if let Some(origin) = &question.endpoint.origin
                && recalled.insert((origin, &question.reuse.scope))
            {
                scheduler.recall(
                    origin,
                    &quotas::recall(context, question, &stored_rates[question.step()]),
                );
            }
        }
        let state = WorkerState {
            scheduler,
            last_side_effect: None,
            admitted: VecDeque::new(),
            sessions: plan.program.steps.iter().map(|_| VecDeque::new()).collect(),
            workers: 0,
            is_at_system_limit: false,
            idle: 0,
            alarm: None,
            halted: false,
            deliveries: 0,
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            state: state.into(),
            work_arrived: Condvar::default(),
            executors: Executors::new(cores.min(MOST_EXECUTORS)).into(),
            stored_rates,
            context,
        }
    }

    pub fn tick(&'static self, jobs: Vec<(Origin, Box<Job>)>, demand: Demand) -> Load {
        let mut state = lock(&self.state);
        let now = Instant::now();
        for (origin, job) in jobs {
            state
                .scheduler
                .submit(job.endpoint.step, job.order, origin, job, now);
        }
        state.scheduler.set_demand(demand);
        let deferred = Deferred {
            alarm_moved: false,
            ..state.admit(now, 0)
        };
        state.alarm = if state.halted {
            None
        } else {
            state.scheduler.next_wakeup()
        };
        self.context
            .memory
            .set_hops_in_flight(state.scheduler.in_flight());
        let load = Load {
            is_short: state.scheduler.is_short(),
            in_flight: state.scheduler.in_flight(),
            is_delivering: state.deliveries > 0,
            queued: state.scheduler.queued(),
            jobs: state.scheduler.jobs(),
            wake_at: state.alarm,
        };
        drop(state);
        self.run_deferred(deferred);
        load
    }

    /// The last record whose side effect was admitted, unless that record comes before `first`.
    pub fn last_side_effect(&self, first: &Location) -> Option<Location> {
        let last = lock(&self.state).last_side_effect.clone();
        last.filter(|last| {
            last.number > first.number
                || last.number == first.number && (last.item >= first.item || last.item == 0)
        })
    }

    /// Why a step may send no more.
    pub fn shortage(&self, step: usize) -> Option<String> {
        lock(&self.state).scheduler.shortage(step)
    }

    pub fn is_budget_spent(&self) -> bool {
        lock(&self.state).scheduler.is_budget_spent()
    }

    /// Under `--resume`, stores what has been spent and reserved. A write error stops the run, since
    /// the next run would spend the same money again.
    pub fn store_spending(&self) {
        if let Some(stored) = &self.context.spending
            && let Err(error) = stored.store(|| lock(&self.state).scheduler.spending())
        {
            self.context
                .send(Message::CannotContinue(format!("{error:#}")));
        }
    }

    /// Nothing more is sent. Hops in flight still finish.
    pub fn halt(&self) {
        lock(&self.state).halted = true;
    }

    pub fn keep_probe(&self, probe: Box<Job>) {
        if let Ok(origin) = probe.origin() {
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
        let mut has_spent = false;
        loop {
            let Some((ticket, job)) = state.admitted.pop_front() else {
                state.idle += 1;
                drop(state);
                self.run_deferred(std::mem::take(&mut deferred));
                if std::mem::take(&mut has_spent) {
                    self.store_spending();
                }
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
            // The last hop's cost and this hop's expected cost are stored before this hop is sent,
            // so that a resumed run counts them even after a crash.
            if has_spent || endpoint.policy.has_cost {
                self.store_spending();
            }
            has_spent = endpoint.policy.has_cost;

            let mut session = session.unwrap_or_else(|| endpoint.client.session());
            let runner = HopRunner {
                context: self.context,
                stored_rates: &self.stored_rates[endpoint.step],
                take_another: &|| lock(&self.state).scheduler.take_another(),
            };
            // This delivers the answer before the scheduler is told. Otherwise a run that is stopping
            // could see nothing in flight, and end while this answer is still on its way.
            let result = runner.run(job, &mut session, ticket.wants_probe);
            // Yielding here lets every other coroutine that this thread is running deliver its answer
            // before any goes on to the scheduler. Running the same code many times in a row keeps it
            // in the processor's caches.
            yield_now();
            state = lock(&self.state);
            let now = Instant::now();
            // A session that had trouble goes to the front, to be used last. A host that limits its
            // connections serves only those that it has already accepted, so sessions that worked
            // are preferred.
            match result.health {
                Health::Trouble => state.sessions[endpoint.step].push_front(session),
                _ => state.sessions[endpoint.step].push_back(session),
            }
            if let Some(cost) = state.scheduler.finish(ticket, result, now) {
                self.context.reporter.add_cost(endpoint.step, cost);
            }
            deferred = state.admit(now, 1);
            self.context
                .memory
                .set_hops_in_flight(state.scheduler.in_flight());
            // A hop that was denied sends the coordinator no message. So when the last hop ends
            // during a shortage, the coordinator is woken to see whether the run must stop.
            deferred.alarm_moved |= state.scheduler.in_flight() == 0 && state.scheduler.is_short();
        }
    }

    fn run_deferred(&'static self, deferred: Deferred) {
        let context = self.context;
        for _ in 0..deferred.workers_to_wake {
            self.work_arrived.notify_one();
        }
        let has_events = !deferred.events.is_empty();
        for event in deferred.events {
            match event {
                HostEvent::GaveUp { job, unsent: None } if job.was_refused_before_renewal() => {
                    context.notify(Event::Requeued(job))
                }
                HostEvent::GaveUp { job, unsent } => {
                    deliver(context, job.first().requester.question, job.give_up(unsent));
                }
                HostEvent::Wait(wait) if wait.is_routine() && !context.reporter.is_watched() => {}
                HostEvent::Back(origin, outage) => {
                    let message = format!("{origin} is back after {}", show_roughly(outage));
                    context.reporter.say(&context.plan.secrets.scrub(message));
                }
                HostEvent::Wait(wait) => context
                    .reporter
                    .say(&context.plan.secrets.scrub(wait.to_string())),
                HostEvent::Stop(reason) => {
                    context.send(Message::CannotContinue(context.plan.secrets.scrub(reason)))
                }
            }
        }
        if has_events {
            lock(&self.state).deliveries -= 1;
        }
        if deferred.alarm_moved {
            context.send(Message::Wake);
        }
        for _ in 0..deferred.workers_to_start {
            self.start_worker();
        }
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
            // The run can go on, more slowly, with the workers that have already started.
            self.context.reporter.warn_once("workers", || {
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
        let (ticket, mut job) = self.scheduler.admit(now)?;
        if job.endpoint.policy.side_effects {
            // A batch is closed here, or a record could join it after its last record was noted.
            job.seal();
            let records = job.requests.iter().map(|request| &request.requester.record);
            let all = self.last_side_effect.iter().chain(records);
            self.last_side_effect = all.max_by_key(|record| record.number).cloned();
        }
        Some((ticket, job))
    }

    fn may_admit(&self) -> bool {
        let lacks_workers = self.is_at_system_limit && self.scheduler.in_flight() >= self.workers;
        !self.halted && !lacks_workers
    }

    /// Admits every hop that the scheduler lets go, and works out how many workers to wake or start
    /// for them. `own_share` is how many of the hops the caller will send itself: 1 for a worker,
    /// and 0 for the coordinator.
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
        if !events.is_empty() {
            self.deliveries += 1;
        }
        Deferred {
            events,
            workers_to_wake,
            workers_to_start,
            alarm_moved,
        }
    }
}
