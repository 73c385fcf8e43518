//! A gate's look at its lines: which may send, which must give up, and whether the run must stop.

use std::mem::discriminant;
use std::time::{Duration, Instant};

use super::{Gate, Shared};
use crate::pace::Event;
use crate::pace::line::{Line, Rank};
use crate::pace::notice::{self, Reason, Wait};
use crate::pace::standing::FAIL_FAST_PROBE;

/// How long the first request to a host goes alone.
const FIRST_ALONE: Duration = Duration::from_secs(1);
/// A wait is long from here on: one that the host imposes, and one that is our own doing.
const LONG_PAUSE: Duration = Duration::from_millis(1500);
const LONG_DELAY: Duration = Duration::from_secs(3);
/// Waits of one kind at one host are announced no more often.
const ANNOUNCE_EVERY: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub(in crate::pace) struct Review {
    /// The rank at which the line may send now.
    pub ready: Option<Rank>,
    /// When time alone may change that.
    pub again_at: Option<Instant>,
}

impl<J> Gate<J> {
    /// Does what is due in the line at `index`.
    pub fn review(&mut self, index: usize, shared: &mut Shared<J>, now: Instant) -> Review {
        self.lines[index].wake(now);
        self.shed_or_stop(index, shared, now);
        if shared.outbox.has_stopped {
            return Review::default();
        }
        self.release_refusals(index, shared);
        let line = &self.lines[index];
        if line.is_empty() {
            return Review::default();
        }
        let policy = &shared.policies[line.lane];
        let opens = self.opens(line, shared, now);
        let ready = match opens {
            Some(opens) if opens > now => None,
            Some(_) if self.is_sheltering(shared) && !policy.side_effects => line
                .oldest_of_all()
                .map(|(order, tie)| (order.min(shared.last_admissible), tie)),
            Some(_) if self.is_sheltering(shared) => line.oldest_of_all(),
            Some(_) => line.oldest(),
            None => None,
        };
        let stops_at = self.standing.stops_at(policy).map(|(at, _)| at);
        let times = [
            opens.filter(|&opens| opens > now),
            line.rest_ends(),
            stops_at,
        ];
        let again_at = times.into_iter().flatten().min();
        if again_at.is_some() {
            self.announce(index, shared, now);
        }
        Review { ready, again_at }
    }

    /// When the line may send; `None` when a request must land first.
    fn opens(&self, line: &Line<J>, shared: &Shared<J>, now: Instant) -> Option<Instant> {
        let policy = &shared.policies[line.lane];
        let reset = self.quota.opens(self.in_flight);
        let counts_tries = policy.has_password && policy.max_failures.is_some();
        let goes_alone = line.login.is_in_doubt || counts_tries && !line.login.was_accepted;
        if (goes_alone && line.in_flight > 0) || (reset.is_some() && self.in_flight > 0) {
            return None;
        }
        let probe = match self.is_probing(policy, shared) {
            true => Some(self.standing.probe_opens(policy, now)?),
            false => None,
        };
        let is_first_out = self.latest.serial == 1 && self.in_flight == 1;
        let first = is_first_out.then(|| self.latest.at + FIRST_ALONE);
        let rates = self.limiters.iter().map(|limiter| limiter.opens());
        let times = rates.chain([reset, probe, first, self.throttle.opens()]);
        Some(times.flatten().fold(now, Instant::max))
    }

    /// Ends a wait that is too long: by failing the line's requests, or by stopping the run.
    fn shed_or_stop(&mut self, index: usize, shared: &mut Shared<J>, now: Instant) {
        let spent_until = self.quota.spent_until().filter(|_| self.in_flight == 0);
        if self.lines[index].is_empty() || !(self.standing.is_stalled() || spent_until.is_some()) {
            return;
        }
        let policy = &shared.policies[self.lines[index].lane];
        let left = |until: Option<Instant>| until.map_or(Duration::ZERO, |until| until - now);
        let (told, spent) = (left(self.standing.told_until), left(spent_until));
        let (origin, last) = (&self.origin, &self.last_failure);
        if policy.fails_fast() {
            let may_probe = self
                .standing
                .probe_opens(policy, now)
                .is_some_and(|at| at <= now);
            let why = if told > FAIL_FAST_PROBE.min(policy.max_wait) || spent > policy.max_wait {
                notice::unsent_while_paused(origin, told.max(spent))
            } else if self.standing.is_down() && !may_probe {
                notice::unsent_while_down(origin, last)
            } else {
                return;
            };
            for request in self.lines[index].drain() {
                let unsent = request.budget.is_untouched().then(|| why.clone());
                shared.outbox.give_up(request.job, unsent);
            }
        } else if told > policy.max_wait {
            shared
                .outbox
                .stop(notice::pause_too_long(origin, told, policy, Some(last)));
        } else if spent > policy.max_wait {
            shared
                .outbox
                .stop(notice::pause_too_long(origin, spent, policy, None));
        } else if let Some((_, limit)) = self.standing.stops_at(policy).filter(|&(at, _)| at <= now)
        {
            let is_down = self.standing.is_down();
            shared.outbox.stop(notice::waited_too_long(
                origin, is_down, limit, policy, last,
            ));
        }
    }

    /// Hands back the first refusals once they cannot lead to a stop, or hold up the next request.
    fn release_refusals(&mut self, index: usize, shared: &mut Shared<J>) {
        let line = &mut self.lines[index];
        if line.login.held.is_empty() {
            return;
        }
        let can_go = |(order, _): Rank| order <= shared.last_admissible;
        if line.login.was_accepted
            || (line.in_flight == 0 && !line.oldest_of_all().is_some_and(can_go))
        {
            shared.outbox.release(&mut line.login.held);
        }
    }

    fn announce(&mut self, index: usize, shared: &mut Shared<J>, now: Instant) {
        let line = &self.lines[index];
        let Some(wait) = self.wait(line, shared, now) else {
            return;
        };
        let is_long = match wait.reason {
            // One probe that passes shows bad records, not an outage.
            Reason::Down(_) => self.standing.failed_probes > 0,
            Reason::Quota | Reason::Told | Reason::Throttled => wait.left >= LONG_PAUSE,
            Reason::Rate(_) | Reason::Backoff(_) => wait.left >= LONG_DELAY,
        };
        let kind = discriminant(&wait.reason);
        let is_repeat = self
            .announced
            .is_some_and(|(last, at)| last == kind && now < at + ANNOUNCE_EVERY);
        if is_long && !is_repeat {
            self.announced = Some((kind, now));
            shared.outbox.events.push_back(Event::Wait(wait));
        }
    }

    /// Why requests are waiting here.
    pub fn waiting(&self, shared: &Shared<J>, now: Instant) -> Option<Wait> {
        let mut lines = self.lines.iter().filter(|line| !line.is_empty());
        lines.find_map(|line| self.wait(line, shared, now))
    }

    /// Why a line is waiting, unless it is only for its turn at an even pace.
    fn wait(&self, line: &Line<J>, shared: &Shared<J>, now: Instant) -> Option<Wait> {
        let policy = &shared.policies[line.lane];
        let ahead = |until: Option<Instant>| until.filter(|&until| until > now);
        let last = || self.last_failure.text.clone();
        let rates = self
            .limiters
            .iter()
            .filter_map(|limiter| Some((limiter.opens()?, limiter.rate)));
        let deadline = self
            .standing
            .deadline(policy)
            .filter(|_| self.is_sheltering(shared));
        let (reason, until) = if let Some(until) = ahead(self.standing.told_until) {
            (Reason::Told, until)
        } else if let Some((until, _)) = deadline {
            (Reason::Down(last()), until)
        } else if let Some(until) = ahead(self.quota.spent_until()) {
            (Reason::Quota, until)
        } else if self.standing.pause.is_some() {
            (
                Reason::Throttled,
                ahead(self.standing.probe_opens(policy, now)).filter(|_| self.in_flight == 0)?,
            )
        } else if let Some((until, rate)) = rates
            .max_by_key(|&(at, _)| at)
            .filter(|&(at, _)| at > now + LONG_PAUSE)
        {
            (Reason::Rate(rate), until)
        } else {
            let until = ahead(line.rest_ends())
                .filter(|_| self.in_flight == 0 && line.oldest().is_none())?;
            (Reason::Backoff(last()), until)
        };
        Some(Wait {
            origin: self.origin.clone(),
            reason,
            left: until - now,
        })
    }
}
