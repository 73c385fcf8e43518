//! The circuit breaker of one step at one host, which finds out whose fault a run of failures is.
//!
//! While the circuit is open, one request, called a trial, goes at a time. The first trials are an
//! experiment. If the job that failed now passes, the host was overloaded. If another job passes, the
//! records were at fault. If a probe (a request that has succeeded before) fails too, the host is down.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::event::Health;
use super::policy::Policy;
use super::retry::{Delays, FIRST_DELAY};
use super::ticket::{Rank, Stamp, Trial};

/// The failures in a row after which a host is checked. Each check that finds the host well doubles
/// the number, since every probe is paid for.
pub(super) const FIRST_THRESHOLD: u32 = 8;
const LAST_THRESHOLD: u32 = 256;
/// The failed trials that show a host to be down, if there is no probe to send.
const TRIALS_WITHOUT_PROBE: u32 = 3;
const FORBIDDEN_DELAY: Duration = Duration::from_secs(60);
/// Where requests fail fast, as under `--keep-going`: how long jobs wait for a host that is down,
/// and how long for a host that throttles.
const FAIL_FAST_TROUBLE: Duration = Duration::from_secs(1);
pub(super) const FAIL_FAST_PAUSE: Duration = Duration::from_secs(10);
/// How long the request that goes first after a pause may keep the others waiting.
const LONGEST_LEAD: Duration = Duration::from_secs(5);
/// How long the last trial before a stop has to answer.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct CircuitBreaker {
    policy: Arc<Policy>,
    /// The streak: the failures since a response last showed the host to be well.
    pub streak: u32,
    /// When the first of the present failures came.
    failing_since: Option<Instant>,
    threshold: u32,
    successes_in_a_row: u32,
    pub open: Option<OpenCircuit>,
}

pub(super) struct OpenCircuit {
    /// How the latest trial failed. Before the first trial, why the circuit opened.
    pub cause: Health,
    pub began: Instant,
    /// Requests up to this serial (their number among those sent to the host) were already under
    /// way, and show nothing of what came after.
    pub serial: u64,
    /// The experiment is over, and has shown that the host is at fault.
    pub is_down: bool,
    /// The latest time to come back that the host gave.
    pub told_until: Option<Instant>,
    /// The job to try first. There is none when the circuit opened only to send a probe.
    pub suspect: Option<Rank>,
    /// The last trial was a batch that has been halved. Only a request for a single value shows whose
    /// fault a failure is, so a part of that batch goes next.
    pub was_halved: bool,
    pub next_trial: Instant,
    /// The trial that is in flight.
    pub trial: Option<Stamp>,
    pub failed_trials: u32,
    last_failed_trial: Option<Instant>,
    /// The trials in a row that were rejected or refused, starting with a probe. Two of them show
    /// that the host no longer takes what it once took.
    rejections_from_probe: u32,
}

/// Whose fault a streak of failures was.
pub(super) enum Blame {
    Host(HostFault),
    /// This many records failed at a host that was well.
    Records(u32),
}

pub(super) struct HostFault {
    pub cause: Health,
    pub began: Instant,
    /// Every request failed, and not only those that came too fast.
    pub was_down: bool,
}

/// The limit that ends the wait for a host.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WaitLimit {
    MaxWait,
    /// A host that has never answered is waited for only as long as `--retry-for`, and not
    /// `--max-wait`.
    RetryFor,
}

/// What a step could send as a trial.
#[derive(Clone, Copy)]
pub(super) struct Choices {
    pub has_probes: bool,
    pub has_several_probes: bool,
    pub has_untried: bool,
    /// An HTTP cache in front of the host would answer a probe, so jobs that have not been tried
    /// stand in for probes.
    pub is_behind_cache: bool,
}

impl CircuitBreaker {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self {
            policy,
            streak: 0,
            failing_since: None,
            threshold: FIRST_THRESHOLD,
            successes_in_a_row: 0,
            open: None,
        }
    }

    pub fn is_down(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_down)
    }

    pub fn is_paused(&self) -> bool {
        self.cause() == Some(Health::Throttled)
    }

    pub fn cause(&self) -> Option<Health> {
        self.open.as_ref().map(|open| open.cause)
    }

    /// Takes in a failure, and says whether so many have come in a row that the host must be checked.
    pub fn failed(&mut self, adds_to_streak: bool, now: Instant) -> bool {
        self.failing_since.get_or_insert(now);
        self.successes_in_a_row = 0;
        if adds_to_streak {
            self.streak = self.streak.saturating_add(1);
        }
        self.streak >= self.threshold
    }

    /// Takes in a request that shows a well host. `was_cured` says that its job had failed before,
    /// in a way that waiting may cure.
    pub fn passed(&mut self, was_cured: bool) {
        self.streak = 0;
        self.successes_in_a_row = self.successes_in_a_row.saturating_add(1);
        if was_cured || self.successes_in_a_row == LAST_THRESHOLD {
            self.threshold = FIRST_THRESHOLD;
        }
    }

    /// Opens the circuit if it is closed. `serial` is that of the host's latest request.
    pub fn trip(&mut self, cause: Health, serial: u64, now: Instant) -> &mut OpenCircuit {
        self.failing_since.get_or_insert(now);
        self.open.get_or_insert(OpenCircuit {
            cause,
            began: now,
            serial,
            // Side effects (requests that may not be repeated) keep their order, so no other job can go
            // to show whose fault it is.
            is_down: self.policy.side_effects,
            told_until: None,
            suspect: None,
            was_halved: false,
            next_trial: now,
            trial: None,
            failed_trials: 0,
            last_failed_trial: None,
            rejections_from_probe: 0,
        })
    }

    /// Takes in a response from a live host, and says whose fault that shows the streak to have been.
    /// If the response is to a job of the streak, `cure` is how that job had failed.
    pub fn answered(&mut self, sent: Stamp, cure: Option<Health>) -> Option<Blame> {
        let closed = self.open.take_if(|open| sent.serial > open.serial);
        if self.open.is_some() {
            return None;
        }
        let began = self.failing_since.take()?;
        let outage = closed.as_ref().filter(|closed| closed.is_down);
        if let Some(cause) = outage.map(|outage| outage.cause).or(cure) {
            self.threshold = FIRST_THRESHOLD.max(self.threshold / 2);
            return Some(Blame::Host(HostFault {
                cause,
                began,
                was_down: outage.is_some(),
            }));
        }
        // After a pause that the host asked for, the jobs that failed might now succeed too, so
        // this answer does not show that they were at fault.
        if closed?.told_until.is_some() {
            return None;
        }
        self.threshold = LAST_THRESHOLD.min(2 * self.threshold);
        Some(Blame::Records(std::mem::take(&mut self.streak)))
    }

    /// The kinds of trial to send next, best first. The step sends the first kind that it has.
    pub fn candidates(
        &self,
        choices: Choices,
        is_last_chance: bool,
        random: &mut fastrand::Rng,
    ) -> [Trial; 4] {
        use Trial::{Oldest, Own, Probe, Tried, Untried};
        let open = match &self.open {
            Some(open) if !self.policy.side_effects => open,
            _ => return [Oldest; 4],
        };
        let wants_probe = if !open.cause.is_transient() {
            // A probe that was rejected is confirmed by another request, with renewed credentials.
            // A second probe is best for that, since an untried job may be a bad one.
            open.rejections_from_probe.is_multiple_of(2)
                || open.rejections_from_probe == 1 && choices.has_several_probes
        } else if open.is_down {
            // The jobs that wait may all be bad ones, which would fail even if the host were back.
            // So probes and jobs take turns. The turns are random, since in a fixed order the probes
            // could take every request that a low limit lets through.
            random.bool()
        } else {
            open.suspect.is_none() || open.failed_trials >= 2 || !choices.has_untried
        };
        let others = if wants_probe || is_last_chance {
            [Probe, Untried, Tried]
        } else if open.cause.is_transient() {
            [Untried, Tried, Probe]
        } else {
            [Untried, Probe, Tried]
        };
        let first = match open.suspect {
            Some(rank) if open.failed_trials == 0 => Own(rank),
            _ if open.was_halved && !choices.has_probes => Trial::Part,
            _ => others[0],
        };
        [first, others[0], others[1], others[2]]
    }

    /// Says whether the request that has finished was the latest trial.
    pub fn trial_finished(&mut self, sent: Stamp) -> bool {
        let trial = self.open.as_mut().map(|open| &mut open.trial);
        trial.is_some_and(|trial| trial.take_if(|trial| trial.serial == sent.serial).is_some())
    }

    /// Draws the conclusion from a failed trial, and sets the time of the next trial.
    pub fn trial_failed(
        &mut self,
        cause: Health,
        was_probe: bool,
        choices: Choices,
        delays: &mut Delays,
        now: Instant,
    ) {
        let Some(open) = &mut self.open else { return };
        open.cause = cause;
        open.was_halved = false;
        open.last_failed_trial = Some(now);
        open.failed_trials += 1;
        if cause.is_transient() {
            open.rejections_from_probe = 0;
            open.is_down |=
                was_probe || !choices.has_probes && open.failed_trials >= TRIALS_WITHOUT_PROBE;
        } else if was_probe || open.rejections_from_probe > 0 {
            open.rejections_from_probe += 1;
            open.is_down = true;
        }
        let open_for = now - open.began;
        let delay = match cause {
            Health::Forbidden if open.is_rejection_confirmed() => FORBIDDEN_DELAY,
            _ if !cause.is_transient() || !open.is_down || open.told_until > Some(now) => {
                Duration::ZERO
            }
            Health::Trouble if self.policy.fails_fast() || choices.is_behind_cache => FIRST_DELAY,
            // A doubling delay would keep missing a host that is up only for moments.
            Health::Trouble => delays.jitter((open_for / 10).max(FIRST_DELAY)),
            _ if self.policy.fails_fast() => (open_for / 2).clamp(FIRST_DELAY, FAIL_FAST_PAUSE),
            _ => delays.jitter((open_for / 2).max(FIRST_DELAY)),
        };
        open.next_trial = now + delay;
    }

    /// When the wait for the host is over, and which flag says so.
    pub fn deadline(&self, has_answered: bool) -> Option<(Instant, WaitLimit)> {
        let (open, since) = self.open.as_ref().zip(self.failing_since)?;
        let is_dead = !has_answered && open.cause.is_transient();
        if self.policy.fails_fast() || !(open.is_down || self.is_paused() || is_dead) {
            return None;
        }
        // A host that says when to come back is alive. It counts as dead again only when a trial
        // fails after the time that the host gave.
        let is_told = open.told_until > open.last_failed_trial;
        let retries_end = open.told_until.unwrap_or(since).max(since) + self.policy.retry_for;
        let wait_ends = since + self.policy.max_wait;
        if is_dead && !is_told && !self.policy.never_retries() && retries_end < wait_ends {
            return Some((retries_end, WaitLimit::RetryFor));
        }
        Some((wait_ends, WaitLimit::MaxWait))
    }

    /// Takes in a span in which the step had no jobs. That span does not count towards `--max-wait`.
    pub fn skip(&mut self, idle: Duration) {
        if let Some(since) = &mut self.failing_since {
            *since += idle;
        }
    }

    /// Where requests fail fast, until when jobs wait for a host that fails with this `cause`.
    pub fn patience_ends(&self, cause: Health) -> Option<Instant> {
        let patience = match cause {
            Health::Throttled => FAIL_FAST_PAUSE,
            _ => FAIL_FAST_TROUBLE,
        };
        let longest = self.policy.retry_for.min(self.policy.max_wait);
        Some(self.failing_since? + patience.min(longest))
    }

    /// Where requests fail fast, when the jobs that wait for a host that is down are given up.
    pub fn sheds_at(&self, now: Instant) -> Option<Instant> {
        let open = self.open.as_ref().filter(|open| open.is_down)?;
        // Lookups wait for the next trial, so that none fails once the host is back. Side effects
        // come one at a time, and each wait would hold up the whole stream.
        let mut waits_until = now;
        if !self.policy.side_effects {
            waits_until += FIRST_DELAY;
        }
        let at = match open.trial {
            Some(sent) => sent.at + FAIL_FAST_TROUBLE,
            None if open.last_failed_trial == Some(now) || open.next_trial > waits_until => now,
            None => return None,
        };
        self.patience_ends(open.cause).max(Some(at))
    }
}

impl OpenCircuit {
    /// Whether a probe has been rejected or refused, and one more request after the probe.
    pub fn is_rejection_confirmed(&self) -> bool {
        self.rejections_from_probe >= 2
    }

    /// When the next trial may go, or `None` while another trial must finish first. The host gets a last
    /// chance at the `deadline`.
    pub fn trial_opens(&self, deadline: Option<Instant>) -> Option<Instant> {
        let lead = match self.trial {
            Some(_) if self.cause != Health::Throttled => return None,
            trial => trial.map(|trial| trial.at + LONGEST_LEAD),
        };
        let next = deadline.map_or(self.next_trial, |last| self.next_trial.min(last));
        Some(next).max(lead)
    }

    /// When the run stops if nothing succeeds.
    pub fn stops_at(&self, deadline: Instant) -> Instant {
        if self.last_failed_trial >= Some(deadline) {
            return deadline;
        }
        deadline.max(self.began) + GRACE
    }
}
