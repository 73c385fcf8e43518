//! The threads that send hops, and the scheduler that they share.
//!
//! A worker that lands a hop takes its next one from the scheduler itself, so a busy run needs no
//! round trip through the coordinator.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::keeper::CacheWriter;
use super::{Context, Notice};
use crate::client::Session;
use crate::fetch::Job;
use crate::host::{HostEvent, Scheduler, Ticket, Wait};
use crate::step::Endpoint;
use crate::threads;

pub struct Workers {
    state: Mutex<WorkerState>,
    work_arrived: Condvar,
    keeper: Option<CacheWriter>,
    context: &'static Context,
}

struct WorkerState {
    scheduler: Scheduler<Box<Job>>,
    /// Admitted, and about to be picked up.
    admitted: VecDeque<(Ticket, Box<Job>)>,
    /// Idle connections for each lane, the most recently used last.
    sessions: Vec<Vec<Session>>,
    threads: usize,
    /// Threads that are waiting or starting.
    idle: usize,
    /// When the coordinator will next call `tick` unasked.
    alarm: Option<Instant>,
    halted: bool,
}

/// What must be done once the lock is released.
#[derive(Default)]
struct Deferred {
    events: Vec<HostEvent<Box<Job>>>,
    threads_to_wake: usize,
    threads_to_start: usize,
    alarm_moved: bool,
}

/// What the coordinator tells the scheduler.
pub struct Orders<'a> {
    pub jobs: &'a mut Vec<(Arc<str>, Box<Job>)>,
    pub hold_after: Option<u64>,
    pub more_to_come: bool,
    pub window_is_full: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub in_flight: usize,
    pub queued: usize,
    /// Answers are on their way into the cache file.
    pub is_storing: bool,
    pub wake_at: Option<Instant>,
}

impl Workers {
    pub fn new(endpoints: &[&'static Endpoint], context: &'static Context) -> io::Result<Self> {
        let policies = endpoints
            .iter()
            .map(|endpoint| endpoint.policy.clone())
            .collect();
        let mut scheduler = Scheduler::new(policies, fastrand::u64(..));
        for endpoint in endpoints {
            if let Some(origin) = &endpoint.origin {
                scheduler.declare(endpoint.lane, origin.clone(), Instant::now());
            }
        }
        let state = WorkerState {
            scheduler,
            admitted: VecDeque::new(),
            sessions: endpoints.iter().map(|_| Vec::new()).collect(),
            threads: 0,
            idle: 0,
            alarm: None,
            halted: false,
        };
        let jobs = endpoints.iter().map(|endpoint| endpoint.policy.jobs).sum();
        let keeper = context
            .cache
            .map(|cache| CacheWriter::start(cache, context, jobs));
        Ok(Self {
            state: state.into(),
            work_arrived: Condvar::new(),
            keeper: keeper.transpose()?,
            context,
        })
    }

    fn lock(&self) -> MutexGuard<'_, WorkerState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tick(&'static self, orders: Orders) -> Load {
        let mut state = self.lock();
        let now = Instant::now();
        for (origin, job) in orders.jobs.drain(..) {
            state
                .scheduler
                .submit(job.endpoint.lane, job.order, origin, job, now);
        }
        state.scheduler.hold(orders.hold_after);
        state.scheduler.more_to_come(orders.more_to_come);
        state.scheduler.window_is_full(orders.window_is_full);
        let deferred = Deferred {
            alarm_moved: false,
            ..state.pump(now, 0)
        };
        state.alarm = state.scheduler.next_wakeup().filter(|_| !state.halted);
        let load = Load {
            in_flight: state.scheduler.in_flight(),
            queued: state.scheduler.queued(),
            is_storing: self.keeper.as_ref().is_some_and(CacheWriter::is_busy),
            wake_at: state.alarm,
        };
        drop(state);
        self.run_deferred(deferred);
        load
    }

    /// Nothing more is sent. Hops in flight still land.
    pub fn halt(&self) {
        self.lock().halted = true;
    }

    pub fn waiting(&self) -> Option<Wait> {
        self.lock().scheduler.waiting(Instant::now())
    }

    fn work(&'static self) {
        let mut state = self.lock();
        state.idle -= 1;
        let mut deferred = Deferred::default();
        loop {
            let Some((ticket, job)) = state.admitted.pop_front() else {
                state.idle += 1;
                drop(state);
                self.run_deferred(std::mem::take(&mut deferred));
                let waited = self
                    .work_arrived
                    .wait_while(self.lock(), |state| state.admitted.is_empty());
                state = waited.unwrap_or_else(PoisonError::into_inner);
                state.idle -= 1;
                continue;
            };
            let endpoint = job.endpoint;
            let session = state.sessions[endpoint.lane].pop();
            drop(state);
            self.run_deferred(deferred);

            let mut session = session.unwrap_or_else(|| endpoint.client.session());
            let (result, deliveries) = job.run(&mut session, self.context);
            // Before landing, so that the coordinator never finds an answer unaccounted for.
            match &self.keeper {
                Some(keeper) if deliveries.iter().any(|delivery| delivery.entry.is_some()) => {
                    keeper.store_and_deliver(deliveries)
                }
                _ if deliveries.is_empty() => {}
                _ => (self.context.notify)(Notice::Delivered(deliveries)),
            }

            state = self.lock();
            let now = Instant::now();
            state.sessions[endpoint.lane].push(session);
            state.scheduler.finish(ticket, result, now);
            deferred = state.pump(now, 1);
        }
    }

    fn run_deferred(&'static self, deferred: Deferred) {
        let context = self.context;
        (0..deferred.threads_to_wake).for_each(|_| self.work_arrived.notify_one());
        for event in deferred.events {
            match event {
                HostEvent::GaveUp { job, unsent } => {
                    (context.notify)(Notice::Delivered(job.give_up(unsent, context)))
                }
                HostEvent::Wait(wait) => context
                    .reporter
                    .say(&context.secrets.scrub(wait.to_string())),
                HostEvent::Stop(reason) => {
                    (context.notify)(Notice::Stop(context.secrets.scrub(reason)))
                }
            }
        }
        if deferred.alarm_moved {
            (context.notify)(Notice::AlarmMoved);
        }
        (0..deferred.threads_to_start).for_each(|_| self.start_thread());
    }

    fn start_thread(&'static self) {
        let Err(error) = threads::spawn("worker", || self.work()) else {
            return;
        };
        let mut state = self.lock();
        state.threads -= 1;
        state.idle -= 1;
        // The threads that there are will get through the work, only later.
        if state.threads == 0 {
            (self.context.notify)(Notice::Stop(format!("cannot start a thread: {error}")));
        }
    }
}

impl WorkerState {
    /// Admits what may go. The caller itself takes `own_share` of it.
    fn pump(&mut self, now: Instant, own_share: usize) -> Deferred {
        let before = self.admitted.len();
        while !self.halted
            && let Some(hop) = self.scheduler.admit(now)
        {
            self.admitted.push_back(hop);
        }
        let threads_to_start = self.admitted.len().saturating_sub(own_share + self.idle);
        let threads_to_wake = (self.admitted.len() - before)
            .saturating_sub(own_share)
            .min(self.idle);
        self.threads += threads_to_start;
        self.idle += threads_to_start;
        let wake_at = self.scheduler.next_wakeup();
        let alarm_moved = wake_at.is_some_and(|at| self.alarm.is_none_or(|alarm| at < alarm));
        if alarm_moved {
            self.alarm = wake_at;
        }
        let events = std::iter::from_fn(|| self.scheduler.next_event()).collect();
        Deferred {
            events,
            threads_to_wake,
            threads_to_start,
            alarm_moved,
        }
    }
}
