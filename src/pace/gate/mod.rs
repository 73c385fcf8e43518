//! One origin's gate, which every hop to it passes: who waits there, and who goes next.

mod landing;
mod review;

use std::collections::VecDeque;
use std::mem::Discriminant;
use std::time::Instant;

use super::line::{Line, Request, Turn};
use super::notice::{LastFailure, Reason};
use super::quota::Quota;
use super::rate::Limiter;
use super::retry::Delays;
use super::standing::{Stamp, Standing};
use super::throttle::Throttle;
use super::{Event, Origin, Policy};

/// What all gates share.
pub(super) struct Shared<J> {
    pub policies: Vec<Policy>,
    pub delays: Delays,
    pub more_to_come: bool,
    /// No more input is read until a waiting record ends.
    pub window_is_full: bool,
    /// The last record whose requests may go.
    pub last_admissible: u64,
    pub outbox: Outbox<J>,
}

pub(super) struct Outbox<J> {
    pub events: VecDeque<Event<J>>,
    /// Jobs submitted, and neither done nor given up.
    pub unfinished: usize,
    pub has_stopped: bool,
}

impl<J> Outbox<J> {
    fn give_up(&mut self, job: J, unsent: Option<String>) {
        self.unfinished -= 1;
        self.events.push_back(Event::GaveUp { job, unsent });
    }

    /// Hands back the refusals that were held.
    fn release(&mut self, held: &mut Vec<J>) {
        held.drain(..).for_each(|job| self.give_up(job, None));
    }

    fn stop(&mut self, message: String) {
        if !std::mem::replace(&mut self.has_stopped, true) {
            self.events.push_back(Event::Stop(message));
        }
    }
}

pub(super) struct Gate<J> {
    pub origin: Origin,
    pub lines: Vec<Line<J>>,
    /// When the scheduler will look at this gate again.
    pub timer: Option<Instant>,
    /// A step names this host, so what was learnt of it is kept for the whole run.
    pub is_pinned: bool,
    in_flight: usize,
    /// The latest request sent; serial 0 before the first.
    latest: Stamp,
    last_landing: Instant,
    limiters: Vec<Limiter>,
    quota: Quota,
    throttle: Throttle,
    standing: Standing,
    last_failure: LastFailure,
    /// The kind of wait last announced, and when.
    announced: Option<(Discriminant<Reason>, Instant)>,
}

impl<J> Gate<J> {
    pub fn new(origin: Origin, now: Instant) -> Gate<J> {
        Gate {
            origin,
            lines: Vec::with_capacity(1),
            timer: None,
            is_pinned: false,
            in_flight: 0,
            latest: Stamp { serial: 0, at: now },
            last_landing: now,
            limiters: Vec::new(),
            quota: Quota::default(),
            throttle: Throttle::new(now),
            standing: Standing::default(),
            last_failure: LastFailure::default(),
            announced: None,
        }
    }

    /// Gives the lane a line here, and binds the host to the lane's rates.
    pub fn join(&mut self, lane: usize, policy: &Policy) {
        if self.lines.iter().any(|line| line.lane == lane) {
            return;
        }
        self.lines.push(Line::new(lane));
        for &rate in &policy.rates {
            if self.limiters.iter().all(|limiter| limiter.rate != rate) {
                self.limiters.push(Limiter::new(rate));
            }
        }
    }

    pub fn push(&mut self, lane: usize, request: Request<J>, now: Instant) {
        if self.is_idle() {
            self.standing.skip(now - self.last_landing);
            self.last_landing = now;
        }
        self.line(lane).push(request);
    }

    /// Sends the next request of a line that the last review found ready.
    pub fn take(&mut self, lane: usize, shared: &Shared<J>, now: Instant) -> (Request<J>, Stamp) {
        let turn = self.turn(&shared.policies[lane], shared);
        let is_probe = self.is_probing(&shared.policies[lane], shared);
        let line = self.line(lane);
        let request = line.take(turn).expect("a ready line has a request");
        line.in_flight += 1;
        self.in_flight += 1;
        self.latest = Stamp {
            serial: self.latest.serial + 1,
            at: now,
        };
        if is_probe {
            self.standing.probe_sent(self.latest);
        }
        self.charge(now);
        (request, self.latest)
    }

    /// Whether forgetting this gate would let no request go too soon.
    pub fn can_be_forgotten(&self, now: Instant) -> bool {
        let limits = self.limiters.iter().map(Limiter::remembers_until);
        let waits = [self.standing.remembers_until(), self.quota.spent_until()];
        !self.is_pinned && self.is_idle() && limits.chain(waits).flatten().all(|until| until <= now)
    }

    /// Whether the end of the input, a full window or a shortage of memory bears on what happens here.
    pub fn depends_on_input(&self) -> bool {
        (self.standing.is_down() && !self.is_idle())
            || self.lines.iter().any(|line| !line.login.held.is_empty())
    }

    fn is_idle(&self) -> bool {
        self.in_flight == 0 && self.lines.iter().all(Line::is_empty)
    }

    fn line(&mut self, lane: usize) -> &mut Line<J> {
        let line = self.lines.iter_mut().find(|line| line.lane == lane);
        line.expect("a lane joins a gate before its requests come")
    }

    fn charge(&mut self, now: Instant) {
        self.throttle.charge(now);
        for limiter in &mut self.limiters {
            limiter.charge(now);
        }
    }

    fn untried(&self) -> usize {
        self.lines.iter().map(Line::untried).sum()
    }

    /// Whether the host is down with records still to protect, so that failures cost no retries.
    fn is_sheltering(&self, shared: &Shared<J>) -> bool {
        self.standing.is_down()
            && (self.untried() > 0 || !self.has_seen_all(self.last_failure.status, shared))
    }

    /// Whether no other request will come to show that the host is well. A full window counts only
    /// after a 500: bad records may fill it, and waiting would then never end.
    fn has_seen_all(&self, status: u16, shared: &Shared<J>) -> bool {
        let only_lookups = || {
            self.lines
                .iter()
                .all(|line| !shared.policies[line.lane].side_effects)
        };
        !shared.more_to_come || (shared.window_is_full && status == 500 && only_lookups())
    }

    /// Whether requests go one at a time, to see if the host is back.
    fn is_probing(&self, policy: &Policy, shared: &Shared<J>) -> bool {
        self.standing.pause.is_some()
            || (self.standing.is_down() && (policy.fails_fast() || self.is_sheltering(shared)))
    }

    fn turn(&self, policy: &Policy, shared: &Shared<J>) -> Turn {
        let failed_probes = self.standing.failed_probes;
        let newest_turn = !policy.side_effects && failed_probes.is_multiple_of(2);
        if self.is_sheltering(shared) {
            // A probe may pass a memory hold: the oldest records may be the very ones that fail.
            if newest_turn {
                Turn::Newest(u64::MAX)
            } else {
                Turn::OldestOfAll
            }
        } else if self.standing.pause.is_some() && newest_turn && failed_probes > 0 {
            Turn::Newest(shared.last_admissible)
        } else if self.standing.is_suspect() && !policy.side_effects {
            // Only first attempts can tell an outage from a few bad records.
            Turn::Untried(shared.last_admissible)
        } else {
            Turn::Oldest
        }
    }
}
