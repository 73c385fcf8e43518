//! The threads that send hops, and the scheduler that they share.
//!
//! A worker that lands a hop takes its next one from the scheduler itself, so a busy run needs no
//! round trip through the coordinator.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::job::Job;
use super::keeper::Keeper;
use super::service::Service;
use super::{Context, Notice};
use crate::client::Session;
use crate::pace::{Event, Scheduler, Ticket, Wait};
use crate::threads;

pub struct Workers {
    state: Mutex<State>,
    work_arrived: Condvar,
    keeper: Option<Keeper>,
    context: &'static Context,
}

struct State {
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
struct Chores {
    events: Vec<Event<Box<Job>>>,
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
    pub fn new(services: &[&'static Service], context: &'static Context) -> io::Result<Self> {
        let policies = services
            .iter()
            .map(|service| service.policy.clone())
            .collect();
        let mut scheduler = Scheduler::new(policies, fastrand::u64(..));
        for service in services {
            if let Some(origin) = &service.origin {
                scheduler.declare(service.lane, origin.clone(), Instant::now());
            }
        }
        let state = State {
            scheduler,
            admitted: VecDeque::new(),
            sessions: services.iter().map(|_| Vec::new()).collect(),
            threads: 0,
            idle: 0,
            alarm: None,
            halted: false,
        };
        let jobs = services.iter().map(|service| service.policy.jobs).sum();
        let keeper = context
            .cache
            .map(|cache| Keeper::start(cache, context, jobs));
        Ok(Self {
            state: state.into(),
            work_arrived: Condvar::new(),
            keeper: keeper.transpose()?,
            context,
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tick(&'static self, orders: Orders) -> Load {
        let mut state = self.lock();
        let now = Instant::now();
        for (origin, job) in orders.jobs.drain(..) {
            state
                .scheduler
                .submit(job.service.lane, job.order, origin, job, now);
        }
        state.scheduler.hold(orders.hold_after);
        state.scheduler.more_to_come(orders.more_to_come);
        state.scheduler.window_is_full(orders.window_is_full);
        let chores = Chores {
            alarm_moved: false,
            ..state.pump(now, 0)
        };
        state.alarm = state.scheduler.next_wakeup().filter(|_| !state.halted);
        let load = Load {
            in_flight: state.scheduler.in_flight(),
            queued: state.scheduler.queued(),
            is_storing: self.keeper.as_ref().is_some_and(Keeper::is_busy),
            wake_at: state.alarm,
        };
        drop(state);
        self.see_to(chores);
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
        let mut chores = Chores::default();
        loop {
            let Some((ticket, job)) = state.admitted.pop_front() else {
                state.idle += 1;
                drop(state);
                self.see_to(std::mem::take(&mut chores));
                let waited = self
                    .work_arrived
                    .wait_while(self.lock(), |state| state.admitted.is_empty());
                state = waited.unwrap_or_else(PoisonError::into_inner);
                state.idle -= 1;
                continue;
            };
            let service = job.service;
            let session = state.sessions[service.lane].pop();
            drop(state);
            self.see_to(chores);

            let mut session = session.unwrap_or_else(|| service.client.session());
            let (landing, deliveries) = job.run(&mut session, self.context);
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
            state.sessions[service.lane].push(session);
            state.scheduler.land(ticket, landing, now);
            chores = state.pump(now, 1);
        }
    }

    fn see_to(&'static self, chores: Chores) {
        let context = self.context;
        (0..chores.threads_to_wake).for_each(|_| self.work_arrived.notify_one());
        for event in chores.events {
            match event {
                Event::GaveUp { job, unsent } => {
                    (context.notify)(Notice::Delivered(job.give_up(unsent, context)))
                }
                Event::Wait(wait) => context
                    .reporter
                    .say(&context.secrets.scrub(wait.to_string())),
                Event::Stop(reason) => {
                    (context.notify)(Notice::Stop(context.secrets.scrub(reason)))
                }
            }
        }
        if chores.alarm_moved {
            (context.notify)(Notice::AlarmMoved);
        }
        (0..chores.threads_to_start).for_each(|_| self.start_thread());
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

impl State {
    /// Admits what may go. The caller itself takes `own_share` of it.
    fn pump(&mut self, now: Instant, own_share: usize) -> Chores {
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
        Chores {
            events,
            threads_to_wake,
            threads_to_start,
            alarm_moved,
        }
    }
}
