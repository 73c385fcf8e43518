//! Whether a host is well, paused or down; when it is probed; and when waiting for it must end.

use std::time::{Duration, Instant};

use super::policy::Policy;
use super::retry::{Delays, FIRST_DELAY};

/// First attempts that must fail in a row for a host to be down.
const DOWN_AFTER: u32 = 8;
/// Where requests fail fast: how often a host that is down is probed, and the longest pause sat out.
pub(super) const FAIL_FAST_PROBE: Duration = Duration::from_secs(10);
/// How long the request that goes first after a pause may keep the others waiting.
const LONGEST_LEAD: Duration = Duration::from_secs(5);
/// How long the last probe before a stop has to answer.
const GRACE: Duration = Duration::from_secs(1);

/// When a request was sent, and its place among those sent to its host, from 1.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub serial: u64,
    pub at: Instant,
}

#[derive(Default)]
pub(super) struct CircuitBreaker {
    pub has_answered: bool,
    /// The highest serial among the requests that succeeded.
    pub latest_success: u64,
    /// The first failure since the last sign of life.
    failing_since: Option<Instant>,
    /// First attempts that have failed in a row.
    streak: u32,
    down_since: Option<Instant>,
    pub pause: Option<Pause>,
    /// The time to come back that the latest refusals gave.
    pub told_until: Option<Instant>,
    told_pause_ended: Option<Instant>,
    next_probe: Option<Instant>,
    probe: Option<Stamp>,
    pub failed_probes: u32,
    backoffs: u32,
    last_failed_probe: Option<Instant>,
}

#[derive(Clone, Copy)]
pub(super) struct Pause {
    /// Requests up to this serial were already under way, and show nothing of the pause's end.
    serial: u64,
    pub began: Instant,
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
        self.down_since.is_some()
    }

    pub fn is_stalled(&self) -> bool {
        self.is_down() || self.pause.is_some()
    }

    /// Whether first attempts are failing, though not yet enough of them.
    pub fn is_suspect(&self) -> bool {
        self.streak > 0
    }

    /// Takes in a sign of life. Returns the pause that it ends, and whether the host told its length.
    pub fn alive(&mut self, sent: Stamp, succeeded: bool) -> Option<(Pause, bool)> {
        self.has_answered = true;
        if succeeded {
            self.latest_success = self.latest_success.max(sent.serial);
        }
        (self.streak, self.down_since) = (0, None);
        if self.pause.is_some_and(|pause| sent.serial <= pause.serial) {
            return None;
        }
        let ended = self.pause.map(|pause| (pause, self.told_until.is_some()));
        *self = CircuitBreaker {
            has_answered: true,
            latest_success: self.latest_success,
            ..CircuitBreaker::default()
        };
        ended
    }

    /// Takes in a failure that is retried.
    pub fn trouble(&mut self, is_first_attempt: bool, policy: &Policy, now: Instant) {
        self.failing_since.get_or_insert(now);
        self.streak += u32::from(is_first_attempt);
        // One retry comes before failing fast, or a single 503 would cost ten seconds of records.
        let one_is_enough = policy.side_effects && !(policy.fails_fast() && is_first_attempt);
        if !self.is_down() && (one_is_enough || self.streak >= DOWN_AFTER) {
            self.down_since = Some(now);
            let delay = if policy.fails_fast() {
                FAIL_FAST_PROBE
            } else {
                FIRST_DELAY
            };
            self.next_probe = Some(now + delay);
        }
    }

    /// Pauses the host for as long as it `told`, or else for `guess`. `serial` is the latest sent.
    pub fn throttled(
        &mut self,
        told: Option<Duration>,
        guess: Duration,
        serial: u64,
        now: Instant,
    ) {
        self.failing_since.get_or_insert(now);
        if self.pause.is_none() {
            self.pause = Some(Pause { serial, began: now });
            self.next_probe = self.next_probe.max(told.is_none().then(|| now + guess));
        }
        if let (Some(told), Some(pause)) = (told, &mut self.pause) {
            self.told_until = self.told_until.max(Some(now + told));
            pause.serial = serial;
        }
    }

    pub fn probe_sent(&mut self, sent: Stamp) {
        self.probe = Some(sent);
    }

    /// Says whether the request that has finished was the probe.
    pub fn probe_finished(&mut self, sent: Stamp) -> bool {
        self.probe
            .take_if(|probe| probe.serial == sent.serial)
            .is_some()
    }

    /// Sets the time of the next probe. Without `backing_off` it follows soon.
    pub fn probe_failed(
        &mut self,
        backing_off: bool,
        policy: &Policy,
        delays: &mut Delays,
        now: Instant,
    ) {
        self.failed_probes += 1;
        self.last_failed_probe = Some(now);
        self.told_pause_ended = self
            .told_until
            .take_if(|until| *until <= now)
            .or(self.told_pause_ended);
        let patience = FAIL_FAST_PROBE.min(policy.retry_for).min(policy.max_wait);
        if policy.fails_fast()
            && self
                .failing_since
                .is_some_and(|since| now >= since + patience)
        {
            self.down_since.get_or_insert(now);
        }
        // A pause of a few requests' worth first grows to the length of a backoff.
        let paused_for = self
            .pause
            .filter(|_| !self.is_down())
            .map(|pause| now - pause.began);
        let brief_pause = paused_for.filter(|&paused_for| paused_for < FIRST_DELAY / 2);
        self.backoffs += u32::from(brief_pause.is_none() && self.told_until.is_none());
        let delay = if policy.fails_fast() && self.is_down() {
            FAIL_FAST_PROBE
        } else if self.told_until.is_some() {
            Duration::ZERO
        } else if let Some(paused_for) = brief_pause {
            paused_for * 2
        } else if backing_off {
            delays.after(self.backoffs - u32::from(!self.is_down()))
        } else {
            FIRST_DELAY
        };
        self.next_probe = Some(now + delay);
    }

    /// When the next probe may go; `None` while one must finish first.
    pub fn probe_opens(&self, policy: &Policy, now: Instant) -> Option<Instant> {
        let lead = match self.probe {
            Some(_) if self.is_down() => return None,
            probe => probe.map(|probe| probe.at + LONGEST_LEAD),
        };
        // The host gets a last chance just before the run stops.
        let last_chance = self.deadline(policy).map(|(deadline, _)| deadline);
        let backoff = self
            .next_probe
            .map(|next| last_chance.map_or(next, |last| next.min(last)));
        Some(backoff.max(self.told_until).max(lead).unwrap_or(now))
    }

    pub fn deadline(&self, policy: &Policy) -> Option<(Instant, WaitLimit)> {
        let since = self
            .failing_since
            .filter(|_| self.is_stalled() && !policy.fails_fast())?;
        let is_dead = !self.has_answered && self.told_until.is_none() && !policy.never_retries();
        let retries_end = self.told_pause_ended.unwrap_or(since).max(since) + policy.retry_for;
        let wait_ends = since + policy.max_wait;
        let (at, limit) = if is_dead && retries_end < wait_ends {
            (retries_end, WaitLimit::RetryFor)
        } else {
            (wait_ends, WaitLimit::MaxWait)
        };
        Some((at.max(self.down_since.unwrap_or(since)), limit))
    }

    /// When the run stops if nothing succeeds.
    pub fn stops_at(&self, policy: &Policy) -> Option<(Instant, WaitLimit)> {
        let (deadline, limit) = self.deadline(policy)?;
        let last_chance_failed = self.last_failed_probe.is_some_and(|at| at >= deadline);
        Some((
            if last_chance_failed {
                deadline
            } else {
                deadline + GRACE
            },
            limit,
        ))
    }

    /// Leaves out of the wait a span in which no request was waiting.
    pub fn skip(&mut self, idle: Duration) {
        if let Some(since) = &mut self.failing_since {
            *since += idle;
        }
    }

    /// Until when a host with no requests must still be left alone.
    pub fn remembers_until(&self) -> Option<Instant> {
        self.next_probe.max(self.told_until)
    }
}
