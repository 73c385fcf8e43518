//! Holds every job that waits to be sent, and picks the next across lanes and gates.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::gate::{Gate, Outbox, Shared};
use super::line::{Rank, Request};
use super::retry::{Budget, Delays};
use super::standing::Stamp;
use super::{Event, FOREVER, Landing, Origin, Policy, Wait, Work};

/// Idle gates are forgotten when there are this many gates, or twice as many as were last kept.
const GATES_KEPT: usize = 4096;
/// How many gates are asked for the reason of a wait.
const GATES_ASKED: usize = 16;

type GateId = u64;

/// Leave to send one hop. It goes back to [`Scheduler::land`].
#[must_use]
pub struct Ticket {
    gate: GateId,
    pub(super) lane: usize,
    pub(super) rank: Rank,
    pub(super) budget: Budget,
    pub(super) sent: Stamp,
}

#[derive(Default)]
struct Lane {
    in_flight: usize,
    /// The gates at which this lane may send now, by the rank of the request that waits there.
    ready: BTreeMap<Rank, GateId>,
}

pub struct Scheduler<J> {
    shared: Shared<J>,
    lanes: Vec<Lane>,
    gates: FxHashMap<GateId, Box<Gate<J>>>,
    ids: HashMap<Origin, GateId>,
    timers: BTreeSet<(Instant, GateId)>,
    /// The gates to review when the input ends or a hold changes, and whether that is due.
    watching_input: BTreeSet<GateId>,
    input_changed: bool,
    /// The source of gate ids, and of the second half of a rank.
    counter: u64,
    sweep_at: usize,
    /// Threads read the clock before they take their turn here, so times may come out of order.
    latest_time: Option<Instant>,
}

impl<J: Work> Scheduler<J> {
    /// `seed` decides the jitter.
    pub fn new(mut lanes: Vec<Policy>, seed: u64) -> Self {
        for policy in &mut lanes {
            policy.retry_for = policy.retry_for.min(FOREVER);
            policy.max_wait = policy.max_wait.min(FOREVER);
        }
        Scheduler {
            lanes: lanes.iter().map(|_| Lane::default()).collect(),
            shared: Shared {
                policies: lanes,
                delays: Delays::new(seed),
                more_to_come: true,
                window_is_full: false,
                last_admissible: u64::MAX,
                outbox: Outbox {
                    events: VecDeque::new(),
                    unfinished: 0,
                    has_stopped: false,
                },
            },
            gates: FxHashMap::default(),
            ids: HashMap::new(),
            timers: BTreeSet::new(),
            watching_input: BTreeSet::new(),
            input_changed: false,
            counter: 0,
            sweep_at: GATES_KEPT,
            latest_time: None,
        }
    }

    /// Says which host a lane will ask, so that its rates bind earlier lanes from the start.
    pub fn declare(&mut self, lane: usize, origin: Origin, now: Instant) {
        self.join(lane, origin, true, now);
    }

    /// Queues a job. The lowest `order` goes first, and equal ones in the order of submission.
    pub fn submit(&mut self, lane: usize, order: u64, origin: Origin, job: J, now: Instant) {
        let now = self.advance(now);
        self.shared.outbox.unfinished += 1;
        self.counter += 1;
        let rank = (order, self.counter);
        let id = self.join(
            lane,
            origin,
            !self.shared.policies[lane].record_chosen_hosts,
            now,
        );
        self.enqueue(id, lane, rank, job, now);
    }

    /// Does what is due, and gives a job that may be sent now. Call it until it gives `None` after
    /// every other call, and at [`Self::next_wakeup`].
    pub fn admit(&mut self, now: Instant) -> Option<(Ticket, J)> {
        let now = self.advance(now);
        if std::mem::take(&mut self.input_changed) {
            for id in self.watching_input.clone() {
                self.review(id, now);
            }
        }
        while let Some(&(_, id)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.review(id, now);
        }
        if self.shared.outbox.has_stopped {
            return None;
        }
        let lanes = self.lanes.iter().zip(&self.shared.policies).enumerate();
        let (_, id, lane) = lanes
            .filter(|(_, (lane, policy))| lane.in_flight < policy.jobs)
            .filter_map(|(index, (lane, _))| {
                lane.ready
                    .first_key_value()
                    .map(|(&rank, &id)| (rank, id, index))
            })
            .min()
            .filter(|((order, _), ..)| *order <= self.shared.last_admissible)?;
        let (Request { rank, budget, job }, sent) =
            gate(&mut self.gates, id).take(lane, &self.shared, now);
        self.lanes[lane].in_flight += 1;
        self.review(id, now);
        Some((
            Ticket {
                gate: id,
                lane,
                rank,
                budget,
                sent,
            },
            job,
        ))
    }

    pub fn land(&mut self, ticket: Ticket, landing: Landing<J>, now: Instant) {
        let now = self.advance(now);
        self.lanes[ticket.lane].in_flight -= 1;
        let follow =
            gate(&mut self.gates, ticket.gate).land(&ticket, landing, &mut self.shared, now);
        if let Some((origin, job)) = follow {
            let id = self.join(ticket.lane, origin, false, now);
            self.enqueue(id, ticket.lane, ticket.rank, job, now);
        }
        self.review(ticket.gate, now);
        self.forget_idle_gates(now);
    }

    /// When [`Self::admit`] must be called even if nothing else happens.
    pub fn next_wakeup(&self) -> Option<Instant> {
        self.timers
            .first()
            .filter(|_| !self.shared.outbox.has_stopped)
            .map(|&(at, _)| at)
    }

    pub fn next_event(&mut self) -> Option<Event<J>> {
        self.shared.outbox.events.pop_front()
    }

    /// While memory is short, admits only jobs whose order is at most `after`, and the probes of a
    /// host that is down.
    pub fn hold(&mut self, after: Option<u64>) {
        let last = after.unwrap_or(u64::MAX);
        self.input_changed |= std::mem::replace(&mut self.shared.last_admissible, last) != last;
    }

    /// True at first; false when the input has ended and no record waits to be submitted.
    pub fn more_to_come(&mut self, more: bool) {
        self.input_changed |= std::mem::replace(&mut self.shared.more_to_come, more) != more;
    }

    /// Whether reading has stopped until a waiting record ends.
    pub fn window_is_full(&mut self, full: bool) {
        self.input_changed |= std::mem::replace(&mut self.shared.window_is_full, full) != full;
    }

    pub fn in_flight(&self) -> usize {
        self.lanes.iter().map(|lane| lane.in_flight).sum()
    }

    /// The jobs held here: queued, in a backoff, or refused and not yet handed back.
    pub fn queued(&self) -> usize {
        self.shared.outbox.unfinished - self.in_flight()
    }

    /// Why requests are not moving, if it is more than an even pace.
    pub fn waiting(&self, now: Instant) -> Option<Wait> {
        let mut timed = self.timers.iter().take(GATES_ASKED);
        timed.find_map(|(_, id)| self.gates[id].waiting(&self.shared, now))
    }

    fn advance(&mut self, now: Instant) -> Instant {
        *self
            .latest_time
            .insert(self.latest_time.map_or(now, |latest| latest.max(now)))
    }

    fn join(&mut self, lane: usize, origin: Origin, pin: bool, now: Instant) -> GateId {
        let id = *self.ids.entry(origin).or_insert_with_key(|origin| {
            self.counter += 1;
            self.gates
                .insert(self.counter, Box::new(Gate::new(origin.clone(), now)));
            self.counter
        });
        let gate = gate(&mut self.gates, id);
        gate.is_pinned |= pin;
        gate.join(lane, &self.shared.policies[lane]);
        id
    }

    fn enqueue(&mut self, id: GateId, lane: usize, rank: Rank, job: J, now: Instant) {
        let request = Request {
            rank,
            budget: Budget::default(),
            job,
        };
        gate(&mut self.gates, id).push(lane, request, now);
        self.review(id, now);
    }

    /// Brings the lists of ready gates and of timers up to date with one gate.
    fn review(&mut self, id: GateId, now: Instant) {
        let gate = gate(&mut self.gates, id);
        let mut timer = None;
        for index in 0..gate.lines.len() {
            let review = gate.review(index, &mut self.shared, now);
            timer = timer.into_iter().chain(review.again_at).min();
            let line = &mut gate.lines[index];
            if line.listed != review.ready {
                let ready = &mut self.lanes[line.lane].ready;
                if let Some(old) = std::mem::replace(&mut line.listed, review.ready) {
                    ready.remove(&old);
                }
                ready.extend(review.ready.map(|rank| (rank, id)));
            }
        }
        if gate.timer != timer {
            if let Some(old) = std::mem::replace(&mut gate.timer, timer) {
                self.timers.remove(&(old, id));
            }
            self.timers.extend(timer.map(|at| (at, id)));
        }
        if gate.depends_on_input() {
            self.watching_input.insert(id);
        } else {
            self.watching_input.remove(&id);
        }
    }

    fn forget_idle_gates(&mut self, now: Instant) {
        if self.gates.len() < self.sweep_at {
            return;
        }
        for (_, gate) in self.gates.extract_if(|_, gate| gate.can_be_forgotten(now)) {
            self.ids.remove(&gate.origin);
        }
        self.sweep_at = GATES_KEPT.max(2 * self.gates.len());
    }
}

fn gate<J>(gates: &mut FxHashMap<GateId, Box<Gate<J>>>, id: GateId) -> &mut Gate<J> {
    gates
        .get_mut(&id)
        .expect("a gate is kept while it has requests")
}
