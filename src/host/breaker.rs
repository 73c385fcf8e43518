//! The circuit breaker of one step at one host.
//!
//! While the circuit is open, one trial goes at a time. The first trials are an experiment: if the
//! job that failed now passes, the host was overloaded; if another passes, the fault is the record's;
//! if a probe fails too, the host is down.

use std::time::{Duration, Instant};

use super::policy::Policy;
use super::retry::{Delays, FIRST_DELAY, LONGEST_DELAY};
use super::ticket::{Rank, Stamp, Trial};

/// With no probe to send, this many failed trials show that the host is down.
const TRIALS_WITHOUT_PROBE: u32 = 3;
/// The jobs that wait may all be bad ones, so in a pause one trial in this many is a probe.
const PROBE_EVERY: u32 = 4;
const FORBIDDEN_DELAY: Duration = Duration::from_secs(60);
/// Where requests fail fast: how long they wait for a host that fails, and for one that throttles.
pub(super) const FAIL_FAST_TROUBLE: Duration = Duration::from_secs(1);
pub(super) const FAIL_FAST_PAUSE: Duration = Duration::from_secs(10);
/// How long the request that goes first after a pause may keep the others waiting.
const LONGEST_LEAD: Duration = Duration::from_secs(5);
/// How long the last trial before a stop has to answer.
const GRACE: Duration = Duration::from_secs(1);

/// How the latest trial failed; before the first, why the circuit opened.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Trouble,
    Throttled,
    Refused,
}

#[derive(Default)]
pub(super) struct CircuitBreaker {
    /// The first failure since the last answer.
    failing_since: Option<Instant>,
    pub open: Option<OpenCircuit>,
}

pub(super) struct OpenCircuit {
    pub cause: Cause,
    pub began: Instant,
    /// Requests up to this serial were already under way, and show nothing of what came after.
    pub serial: u64,
    pub is_down: bool,
    /// The latest time to come back that the host gave.
    pub told_until: Option<Instant>,
    /// How long the latest timeout took, if requests have timed out.
    pub timeout: Option<Duration>,
    /// The most that were in flight when one failed.
    pub in_flight: usize,
    /// The job that opened it. There is none when it opened only to send a probe.
    suspect: Option<Rank>,
    /// The first job that was throttled, and whether others have been too.
    pub throttled: Option<Rank>,
    pub is_general: bool,
    next_trial: Instant,
    trial: Option<Stamp>,
    failed_trials: u32,
    trials_since_probe: u32,
    refused_trials: u32,
    backoffs: u32,
    pub last_failed_trial: Option<Instant>,
}

/// The limit that ends the wait for a host.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WaitLimit {
    MaxWait,
    /// The host has never answered.
    RetryFor,
}

impl CircuitBreaker {
    pub fn is_down(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_down)
    }

    pub fn is_paused(&self) -> bool {
        self.open
            .as_ref()
            .is_some_and(|open| open.cause == Cause::Throttled)
    }

    pub fn failed(&mut self, now: Instant) {
        self.failing_since.get_or_insert(now);
    }

    /// Opens the circuit if it is closed. `serial` is that of the latest request sent.
    pub fn trip(
        &mut self,
        cause: Cause,
        suspect: Option<Rank>,
        delay: Duration,
        serial: u64,
        now: Instant,
    ) -> &mut OpenCircuit {
        self.failed(now);
        self.open.get_or_insert(OpenCircuit {
            cause,
            began: now,
            serial,
            is_down: false,
            told_until: None,
            timeout: None,
            throttled: None,
            is_general: false,
            in_flight: 0,
            suspect,
            next_trial: now + delay,
            trial: None,
            failed_trials: 0,
            trials_since_probe: 0,
            refused_trials: 0,
            backoffs: 0,
            last_failed_trial: None,
        })
    }

    /// Takes in an answer, and returns the open circuit that it closes.
    pub fn answered(&mut self, sent: Stamp) -> Option<OpenCircuit> {
        let closed = self.open.take_if(|open| sent.serial > open.serial);
        self.failing_since.take_if(|_| self.open.is_none());
        closed
    }

    pub fn deadline(&self, policy: &Policy, has_answered: bool) -> Option<(Instant, WaitLimit)> {
        let open = self
            .open
            .as_ref()
            .filter(|_| self.is_down() || self.is_paused() || !has_answered)?;
        let since = self.failing_since.filter(|_| !policy.fails_fast())?;
        // A host that says when to come back is alive until a trial after that time says no more.
        let is_told = open.told_until > open.last_failed_trial;
        let is_dead =
            !has_answered && !is_told && open.cause != Cause::Refused && !policy.never_retries();
        let retries_end = open.told_until.unwrap_or(since).max(since) + policy.retry_for;
        let wait_ends = since + policy.max_wait;
        Some(match is_dead && retries_end < wait_ends {
            true => (retries_end, WaitLimit::RetryFor),
            false => (wait_ends, WaitLimit::MaxWait),
        })
    }

    /// Leaves out of the wait a span in which no request was waiting.
    pub fn skip(&mut self, idle: Duration) {
        if let Some(since) = &mut self.failing_since {
            *since += idle;
        }
    }
}

impl OpenCircuit {
    /// What to send next: the first of these that there is.
    pub fn candidates(
        &self,
        policy: &Policy,
        has_untried: bool,
        trials_to_a_probe: u32,
        is_last_chance: bool,
    ) -> [Trial; 4] {
        use Trial::{Oldest, Own, Probe, Tried, Untried};
        let number = self.failed_trials + 1;
        let probes = match self.cause {
            _ if policy.side_effects => return [Oldest; 4],
            _ if is_last_chance => true,
            // A refused probe is confirmed by a request of another kind.
            Cause::Refused => self.refused_trials.is_multiple_of(2),
            Cause::Throttled => number.is_multiple_of(PROBE_EVERY),
            Cause::Trouble if self.is_down => self.trials_since_probe + 1 >= trials_to_a_probe,
            Cause::Trouble => self.suspect.is_none() || number > 2 || !has_untried,
        };
        let others = match self.cause {
            _ if probes => [Probe, Untried, Tried],
            Cause::Refused => [Untried, Probe, Tried],
            _ => [Untried, Tried, Probe],
        };
        // The first pause for a bare 429 is a guess, and often too short.
        let own_trials = 1 + u32::from(self.cause == Cause::Throttled && self.told_until.is_none());
        let first = self
            .suspect
            .filter(|_| number <= own_trials)
            .map_or(others[0], Own);
        [first, others[0], others[1], others[2]]
    }

    pub fn trial_sent(&mut self, sent: Stamp) {
        self.trial = Some(sent);
    }

    /// When the trial that is in flight was sent.
    pub fn trial_began(&self) -> Option<Instant> {
        self.trial.map(|trial| trial.at)
    }

    /// Says whether the request that has finished was the latest trial.
    pub fn trial_finished(&mut self, sent: Stamp) -> bool {
        self.trial
            .take_if(|trial| trial.serial == sent.serial)
            .is_some()
    }

    /// Draws the conclusion from a failed trial, and sets the time of the next.
    pub fn trial_failed(
        &mut self,
        cause: Cause,
        was_probe: bool,
        has_probes: bool,
        policy: &Policy,
        delays: &mut Delays,
        now: Instant,
    ) {
        (self.cause, self.last_failed_trial) = (cause, Some(now));
        self.failed_trials += 1;
        self.trials_since_probe = if was_probe {
            0
        } else {
            self.trials_since_probe + 1
        };
        self.refused_trials = match cause {
            Cause::Refused => self.refused_trials + 1,
            _ => 0,
        };
        let open_for = now - self.began;
        self.is_down |= match cause {
            Cause::Trouble => {
                was_probe || !has_probes && self.failed_trials >= TRIALS_WITHOUT_PROBE
            }
            Cause::Refused => self.is_refusal_confirmed(),
            Cause::Throttled => policy.fails_fast() && open_for >= self.patience(policy),
        };
        let delay = match cause {
            Cause::Refused if self.is_refusal_confirmed() => FORBIDDEN_DELAY,
            Cause::Refused => Duration::ZERO,
            Cause::Trouble if !self.is_down => Duration::ZERO,
            Cause::Trouble if policy.fails_fast() => FIRST_DELAY,
            // A doubling delay would keep missing a host that is up only for moments.
            Cause::Trouble => delays.jitter((open_for / 10).clamp(FIRST_DELAY, LONGEST_DELAY)),
            Cause::Throttled if self.told_until > Some(now) => Duration::ZERO,
            Cause::Throttled if self.is_down && policy.fails_fast() => FAIL_FAST_PAUSE,
            // A pause of a few requests' worth first grows to the length of a backoff.
            Cause::Throttled if open_for < FIRST_DELAY / 2 => open_for * 2,
            Cause::Throttled => {
                self.backoffs += 1;
                delays.after(self.backoffs - 1)
            }
        };
        self.next_trial = now + delay;
    }

    /// A probe has been refused, and one more request after it.
    pub fn is_refusal_confirmed(&self) -> bool {
        self.refused_trials >= 2
    }

    /// Where requests fail fast, how long they wait before they do.
    pub fn patience(&self, policy: &Policy) -> Duration {
        let patience = match self.cause {
            Cause::Throttled => FAIL_FAST_PAUSE,
            _ => FAIL_FAST_TROUBLE,
        };
        patience.min(policy.retry_for).min(policy.max_wait)
    }

    /// When the next trial may go; `None` while one must finish first. The host gets a last chance
    /// at the `deadline`.
    pub fn trial_opens(&self, deadline: Option<Instant>) -> Option<Instant> {
        let lead = match self.trial {
            Some(_) if self.is_down || self.cause != Cause::Throttled => return None,
            trial => trial.map(|trial| trial.at + LONGEST_LEAD),
        };
        let next = deadline.map_or(self.next_trial, |last| self.next_trial.min(last));
        Some(next).max(lead)
    }

    /// When the run stops if nothing succeeds.
    pub fn stops_at(&self, deadline: Instant) -> Instant {
        match self.last_failed_trial >= Some(deadline) {
            true => deadline,
            false => deadline.max(self.began) + GRACE,
        }
    }
}
