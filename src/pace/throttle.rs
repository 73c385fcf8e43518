//! Finds the rate of a host that refuses requests without saying what it allows.
//!
//! The requests that passed between two refusals show a rate that the host does allow. The throttle
//! drops to that rate and climbs from it, more gently each time. If refusals keep coming well below
//! a rate that has passed, speed is not their cause, and a like share of them is put up with.

use std::time::{Duration, Instant};

use super::rate::Spacer;
use super::retry::FIRST_DELAY;

/// The share by which each answer raises the rate, at first and in the end.
const STEEPEST_GAIN: f64 = 0.25;
const GENTLEST_GAIN: f64 = 0.002;
/// The gentlest climb is also no more than this share a second.
const GENTLEST_GAIN_A_SECOND: f64 = 0.04;
/// The least that a refusal takes off the rate.
const CUT: f64 = 0.92;
/// Requests a second: the least to start from, and the most worth spacing.
const LOWEST_FIRST_RATE: f64 = 4.0;
const UNLIMITED: f64 = 1e6;
/// The share of the time that first pauses may take, once refusals recur.
const PAUSE_SHARE: f64 = 0.01;
/// A refusal below this share of a rate that has passed is not explained by speed.
const UNEXPLAINED_BELOW: f64 = 0.75;
/// Refusals beyond the tolerated share that end the tolerance.
const EXCESS_LIMIT: f64 = 8.0;

pub(super) struct Throttle {
    /// Requests a second.
    rate: f64,
    gain: f64,
    /// Past this rate the limit seems to have been lifted, and the climb steepens.
    lifted_above: f64,
    spacer: Spacer,
    /// The present run began at the end of the last pause.
    run: Run,
    pauses: u32,
    /// The highest rate that a whole run has kept up.
    proven: f64,
    /// The latest runs that ended in a refusal which speed does not explain, and their answers.
    unexplained: u32,
    unexplained_answers: u64,
    /// How many such runs it takes to try tolerance. It doubles when that was wrong.
    doubt: u32,
    tolerance: Option<Tolerance>,
}

struct Run {
    began: Instant,
    answers: u64,
}

struct Tolerance {
    share: f64,
    excess: f64,
}

impl Throttle {
    pub fn new(now: Instant) -> Throttle {
        Throttle {
            rate: UNLIMITED,
            gain: STEEPEST_GAIN,
            lifted_above: UNLIMITED,
            spacer: Spacer::default(),
            run: Run {
                began: now,
                answers: 0,
            },
            pauses: 0,
            proven: 0.0,
            unexplained: 0,
            unexplained_answers: 0,
            doubt: 2,
            tolerance: None,
        }
    }

    pub fn opens(&self) -> Option<Instant> {
        self.spacer.opens()
    }

    pub fn charge(&mut self, now: Instant) {
        if self.rate < UNLIMITED {
            self.spacer
                .charge(Duration::from_secs_f64(1.0 / self.rate), now);
        }
    }

    pub fn answered(&mut self) {
        self.run.answers += 1;
        if let Some(tolerance) = &mut self.tolerance {
            tolerance.excess = (tolerance.excess - tolerance.share).max(0.0);
        }
        if self.rate > self.lifted_above {
            self.gain = (self.gain * 1.05).min(STEEPEST_GAIN);
        }
        self.rate = (self.rate * (1.0 + self.gain)).min(UNLIMITED);
    }

    /// Takes in a refusal, and says whether it is one of those that slowing down does not prevent.
    pub fn tolerates(&mut self, now: Instant) -> bool {
        let Some(tolerance) = &mut self.tolerance else {
            return false;
        };
        if tolerance.excess == 0.0 {
            self.run = Run {
                began: now,
                answers: 0,
            };
        }
        tolerance.excess += 1.0 - tolerance.share;
        if tolerance.excess <= EXCESS_LIMIT {
            return true;
        }
        self.tolerance = None;
        self.doubt = (self.doubt * 2).min(16);
        self.proven = 0.0;
        false
    }

    /// How long to pause for a refusal that named no time.
    pub fn pause(&self, now: Instant) -> Duration {
        match self.pauses {
            0 => FIRST_DELAY,
            _ => (now - self.run.began).mul_f64(PAUSE_SHARE).min(FIRST_DELAY),
        }
    }

    /// Sets the rate after a pause that lasted from `paused` until a request sent at `resumed` passed.
    /// A pause that the host `told` may be far longer than its limit needs.
    pub fn resume(&mut self, paused: Instant, resumed: Instant, told: bool) {
        let run = std::mem::replace(
            &mut self.run,
            Run {
                began: resumed,
                answers: 0,
            },
        );
        self.pauses += 1;
        if told && self.pauses == 1 {
            return;
        }
        let took = if told { paused } else { resumed } - run.began;
        let passed = run.answers as f64 / took.as_secs_f64().max(1.0 / UNLIMITED);
        let refused_at = self.rate;
        if self.is_unexplained(refused_at, &run) {
            return;
        }
        if self.pauses > 1 {
            self.proven = self.proven.max(passed);
        }
        let cut = if told && run.answers < 8 { 0.5 } else { CUT };
        // A run that was short of input, not of allowance, shows too low a rate.
        let floor = (refused_at / 4.0).min(LOWEST_FIRST_RATE);
        self.rate = passed.min(refused_at * cut).max(floor).max(1e-3);
        self.lifted_above = (refused_at * 1.1).min(self.rate * 3.0);
        if self.pauses > 1 {
            self.gain =
                (self.gain / 4.0).max(GENTLEST_GAIN.min(GENTLEST_GAIN_A_SECOND / self.rate));
        }
        self.spacer = Spacer::default();
        self.charge(resumed);
    }

    /// Starts to tolerate refusals once enough runs in a row have ended in an unexplained one.
    fn is_unexplained(&mut self, refused_at: f64, run: &Run) -> bool {
        if refused_at >= self.proven * UNEXPLAINED_BELOW {
            (self.unexplained, self.unexplained_answers) = (0, 0);
            return false;
        }
        self.unexplained += 1;
        self.unexplained_answers += run.answers;
        if self.unexplained < self.doubt {
            return false;
        }
        let refusals = f64::from(std::mem::take(&mut self.unexplained));
        let answers = std::mem::take(&mut self.unexplained_answers) as f64;
        self.tolerance = Some(Tolerance {
            share: (2.0 * refusals / (refusals + answers)).clamp(0.04, 0.45),
            excess: EXCESS_LIMIT / 2.0,
        });
        self.gain = STEEPEST_GAIN;
        true
    }
}
