//! Finds the rate of a host that refuses requests without saying what it allows.
//!
//! The requests that passed between two pauses show a rate that the host does allow. The limit
//! drops towards that rate and climbs again, more gently each time. If refusals keep coming well
//! below a rate that has passed, speed is not their cause, and a like share of them is put up with.

use std::time::{Duration, Instant};

use super::in_flight::InFlightLimit;
use super::rate::Spacer;
use super::retry::FIRST_DELAY;

/// The share by which each answer raises the rate, at first and in the end.
const STEEPEST_GAIN: f64 = 0.25;
const GENTLEST_GAIN: f64 = 0.002;
/// The gentlest climb is also no more than this share a second.
const GENTLEST_GAIN_A_SECOND: f64 = 0.03;
/// The most that is kept of a rate that was refused.
const CUT: f64 = 0.92;
/// Requests a second: the least to start from, and the most worth spacing.
const LOWEST_FIRST_RATE: f64 = 4.0;
const UNLIMITED: f64 = 1e6;
/// A refusal below this share of a rate that has passed is not explained by speed.
const UNEXPLAINED_BELOW: f64 = 0.75;
/// Unexplained refusals in a row that start the tolerance. It takes more after a mistake.
const LEAST_DOUBT: u32 = 2;
const MOST_DOUBT: u32 = 8;
/// A tolerance that ends within this many answers was a mistake.
const TRIAL_ANSWERS: u64 = 200;
/// A shorter run of failures is always taken as a sign of load, and a longer one never.
pub(super) const SHORT_OUTAGE: Duration = Duration::from_secs(2);
const LONGEST_WINDOW: Duration = Duration::from_secs(70);
/// Fewer answers than this show no rate.
const LEAST_ANSWERS: u64 = 8;
const LIFT_BELOW: f64 = 0.125;
/// Outages to sit out at full speed once slowing down has not helped, before it is tried again.
const OUTAGES_AT_FULL_SPEED: u32 = 32;

pub(super) struct AdaptiveLimit {
    /// Requests a second.
    rate: f64,
    gain: f64,
    pub in_flight: InFlightLimit,
    /// The most answers between two outages, since the limit was last lifted.
    most_between_outages: u64,
    /// The highest rate that has passed between failures, since then.
    best: f64,
    outages_at_full_speed: u32,
    /// The host shows overload with failures other than 429.
    fails_when_overloaded: bool,
    /// Past this rate the limit seems to have been lifted, and the climb steepens.
    lifted_above: f64,
    spacer: Spacer,
    period: Period,
    pauses: u32,
    /// The highest rate that a whole period has kept up.
    proven: f64,
    /// The latest periods that ended in a refusal which speed does not explain, and their answers.
    unexplained: u32,
    unexplained_answers: u64,
    doubt: u32,
    tolerance: Option<Tolerance>,
}

/// The time between two pauses.
struct Period {
    began: Instant,
    pause_before: Duration,
    first_rate: f64,
    answers: u64,
    /// Those among the answers that were failures.
    failures: u64,
}

struct Tolerance {
    share: f64,
    /// Recent refusals beyond that share.
    excess: f64,
    answers: u64,
}

impl Period {
    fn new(began: Instant, pause_before: Duration, first_rate: f64) -> Period {
        Period {
            began,
            pause_before,
            first_rate,
            answers: 0,
            failures: 0,
        }
    }

    fn rate_over(&self, span: Duration) -> f64 {
        self.answers as f64 / span.as_secs_f64().max(1.0 / UNLIMITED)
    }
}

impl Tolerance {
    /// The more refusals there are, the more of them come together by chance.
    fn most_excess(&self) -> f64 {
        6.0 + 40.0 * self.share
    }
}

impl AdaptiveLimit {
    pub fn new(now: Instant) -> AdaptiveLimit {
        AdaptiveLimit {
            rate: UNLIMITED,
            gain: STEEPEST_GAIN,
            in_flight: InFlightLimit::default(),
            most_between_outages: 0,

            best: 0.0,
            outages_at_full_speed: 0,
            fails_when_overloaded: false,
            lifted_above: UNLIMITED,
            spacer: Spacer::default(),
            period: Period::new(now, Duration::ZERO, UNLIMITED),
            pauses: 0,
            proven: 0.0,
            unexplained: 0,
            unexplained_answers: 0,
            doubt: LEAST_DOUBT,
            tolerance: None,
        }
    }

    /// `latest` is when the latest request was sent.
    pub fn opens(&self, in_flight: usize, latest: Instant) -> Option<Instant> {
        let wait = self
            .is_overloaded()
            .then(|| self.in_flight.wait_at_rate(in_flight, self.rate));
        self.spacer
            .opens()
            .max(wait.flatten().map(|wait| latest + wait))
    }

    /// Whether a failure is to be taken like a 429.
    pub fn is_overloaded(&self) -> bool {
        self.fails_when_overloaded
    }

    pub fn charge(&mut self, now: Instant) {
        if self.rate < UNLIMITED {
            self.spacer
                .charge(Duration::from_secs_f64(1.0 / self.rate), now);
        }
    }

    pub fn answered(&mut self, took: Duration) {
        self.in_flight.answered(took);
        self.period.answers += 1;

        if let Some(tolerance) = &mut self.tolerance {
            tolerance.excess = (tolerance.excess - tolerance.share).max(0.0);
            tolerance.answers += 1;
        }
        if self.rate > self.lifted_above {
            self.gain = (self.gain * 1.05).min(STEEPEST_GAIN);
        }
        self.rate = (self.rate * (1.0 + self.gain)).min(UNLIMITED);
        self.fails_when_overloaded &= self.rate < UNLIMITED;
    }

    /// Takes in a failure that is put down to its record. The host did let that request in.
    pub fn let_in(&mut self) {
        self.period.failures += 1;
        self.period.answers += 1;
    }

    /// Takes in failures that lasted from `began` until a request sent at `resumed` passed.
    pub fn recovered(&mut self, began: Instant, resumed: Instant) {
        let (uptime, downtime) = (began - self.period.began, resumed - began);
        if downtime >= SHORT_OUTAGE {
            // A limit of so many in a window lets as many through, however slowly they are sent. A
            // host that comes and goes lets fewer through, so slowing down only wastes its uptime.
            let answers = self.period.answers;
            if answers < self.most_between_outages / 2 {
                self.outages_at_full_speed = OUTAGES_AT_FULL_SPEED;
            }
            if self.outages_at_full_speed > 0 || uptime.max(downtime) > LONGEST_WINDOW {
                self.outages_at_full_speed = self.outages_at_full_speed.saturating_sub(1);
                return self.lift(resumed);
            }
            // A longer uptime may have spanned several windows.
            if uptime < downtime {
                self.most_between_outages = self.most_between_outages.max(answers);
            }
        }
        if self.period.answers - self.period.failures >= LEAST_ANSWERS {
            // A burst is no rate that could be kept up.
            self.best = self
                .best
                .max(self.period.rate_over(SHORT_OUTAGE.max(uptime + downtime)));
        }
        self.resume(began, resumed, false);
        self.fails_when_overloaded = true;
        // Failures that go on this far below a rate that has passed are not about speed.
        if self.rate < self.best * LIFT_BELOW {
            self.lift(resumed);
        }
    }

    pub fn lift(&mut self, now: Instant) {
        *self = AdaptiveLimit {
            in_flight: self.in_flight,
            outages_at_full_speed: self.outages_at_full_speed,
            ..AdaptiveLimit::new(now)
        };
    }

    /// Takes in a refusal, and says whether it is one of those that slowing down does not prevent.
    pub fn tolerates(&mut self, now: Instant) -> bool {
        let Some(tolerance) = &mut self.tolerance else {
            return false;
        };
        if tolerance.excess == 0.0 {
            self.period = Period::new(now, Duration::ZERO, self.rate);
        }
        tolerance.excess += 1.0 - tolerance.share;
        if tolerance.excess <= tolerance.most_excess() {
            return true;
        }
        let was_mistake = tolerance.answers < TRIAL_ANSWERS;
        self.doubt = if was_mistake {
            MOST_DOUBT.min(self.doubt * 2)
        } else {
            LEAST_DOUBT
        };
        (self.tolerance, self.proven) = (None, 0.0);
        false
    }

    /// How long to pause for a refusal that named no time: after the first, one request's worth.
    pub fn pause(&self, now: Instant) -> Duration {
        let each = (now - self.period.began).div_f64(self.period.answers.max(1) as f64);
        if self.pauses == 0 {
            FIRST_DELAY
        } else {
            each.min(FIRST_DELAY)
        }
    }

    /// Sets the rate after a pause that lasted from `paused` until a request sent at `resumed` passed.
    pub fn resume(&mut self, paused: Instant, resumed: Instant, was_told: bool) {
        // Another step has already ended this pause.
        if paused < self.period.began {
            return;
        }
        let (length, pause) = (paused - self.period.began, resumed - paused);
        self.pauses += 1;
        // One pause that the host asked for is no sign of a limit to find.
        let is_excused = was_told && self.pauses == 1;
        if !is_excused && !self.starts_tolerance() {
            self.slow_down(length, pause, was_told);
            self.spacer = Spacer::default();
            self.charge(resumed);
        }
        self.period = Period::new(resumed, pause, self.rate);
    }

    fn slow_down(&mut self, length: Duration, pause: Duration, was_told: bool) {
        let (period, refused_at) = (&self.period, self.rate);
        let passed = period.rate_over(length + pause);
        let guess = if was_told {
            // The host may have asked for a far longer pause than its limit needs.
            (passed * period.rate_over(length).min(refused_at)).sqrt()
        } else if passed > period.first_rate {
            // The period began below the limit, so its average is below it too.
            (passed * refused_at.min(passed * 3.0)).sqrt()
        } else {
            passed
        };
        // A period that was short of input, not of allowance, shows too low a rate.
        let floor = (refused_at / 4.0)
            .min(LOWEST_FIRST_RATE)
            .min(1.0 / self.in_flight.mean_latency);
        // A short period shows too low a rate as well, when the refusal came above one that has passed.
        let guess = if self.is_overloaded() && refused_at > self.proven {
            guess.max(self.proven)
        } else {
            guess
        };
        self.rate = guess.min(refused_at * CUT).max(floor).max(1e-3);
        self.lifted_above = (refused_at * 1.1).min(self.rate * 3.0);
        if self.pauses > 1 {
            // A burst that the pause before the period had earned proves nothing.
            self.proven = self
                .proven
                .max(period.rate_over(length + pause.max(period.pause_before)));
            let gentlest = GENTLEST_GAIN.min(GENTLEST_GAIN_A_SECOND / self.rate);
            self.gain = (self.gain / 4.0)
                .min(0.4 / period.answers as f64)
                .max(gentlest);
        }
    }

    /// Starts to tolerate refusals once enough periods in a row have ended in an unexplained one.
    fn starts_tolerance(&mut self) -> bool {
        if self.rate >= self.proven * UNEXPLAINED_BELOW {
            (self.unexplained, self.unexplained_answers) = (0, 0);
            return false;
        }
        self.unexplained += 1;
        self.unexplained_answers += self.period.answers;
        if self.unexplained < self.doubt {
            return false;
        }
        let refusals = f64::from(std::mem::take(&mut self.unexplained));
        let answers = std::mem::take(&mut self.unexplained_answers) as f64;
        let share = (2.0 * refusals / (refusals + answers)).clamp(0.04, 0.45);
        self.tolerance = Some(Tolerance {
            share,
            excess: 0.0,
            answers: 0,
        });
        // A steep climb would overshoot any real limit, and end the tolerance again.
        self.rate = self.proven * CUT;
        self.lifted_above = self.proven * 1.1;
        true
    }
}
