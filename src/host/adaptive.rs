//! Finds the rate of a host that throttles requests without saying what it allows.
//!
//! A period lasts from one recovery to the next: answers come, a request is throttled, and then a
//! later request passes. The answers of a period show a rate that the host does allow. The limit
//! drops towards that rate and climbs again, more gently each time.
//!
//! A host that limits its rate gives as many answers when it is asked more slowly. A host that fails
//! at random, or that comes and goes, gives fewer. Then going slower does not help, and the limit is
//! lifted.

use std::time::{Duration, Instant};

use super::breaker::HostFault;
use super::event::Health;
use super::rate::Spacer;
use super::retry::FIRST_DELAY;

/// The most and the least share by which each answer raises the rate. The climb starts at the most.
const STEEPEST_GAIN: f64 = 0.25;
const GENTLEST_GAIN: f64 = 0.002;
/// The gentlest climb is also no more than this share a second.
const GENTLEST_GAIN_A_SECOND: f64 = 0.03;
/// After a throttle, the rate falls to this share of itself, or lower.
const CUT: f64 = 0.92;
/// A floor, in requests a second, for a limit that is guessed from too short a period to trust.
const LOWEST_FIRST_RATE: f64 = 4.0;
/// The limit of a host that has not throttled. At this many requests a second, none is delayed.
const UNLIMITED: f64 = 1e6;
/// The limit is lifted if the host throttles below this share of a rate that it has kept up.
const NO_HELP_BELOW: f64 = 0.7;
/// A host that recovers within this time was only throttling, and was not down.
const SHORT_PAUSE: Duration = Duration::from_secs(1);
/// A pause longer than this was an outage, and not the wait for a rate limit's next window.
const LONGEST_WINDOW: Duration = Duration::from_secs(70);
/// The share of the mean latency that each answer replaces.
const LATENCY_WEIGHT: f64 = 0.1;
/// When the rate allows no more requests in flight, the next request waits for one to end, but for
/// no more than this many latencies.
const STRAGGLER: f64 = 4.0;

pub(super) struct AdaptiveLimit {
    /// The limit, in requests a second.
    rate: f64,
    /// The share by which each answer raises the rate.
    gain: f64,
    /// If the rate passes this value with no throttle, the host seems to have raised its limit, and
    /// the climb steepens.
    steepens_above: f64,
    /// The highest rate of answers that a whole period has kept up.
    proven: f64,
    /// The moving mean of the latency, in seconds. It is zero before the first answer.
    mean_latency: f64,
    spacer: Spacer,
    /// The periods that have ended since the limit was last lifted.
    periods: u32,
    period: Period,
    /// When the rate was last cut. A request that was sent earlier went at the old rate, so its
    /// throttle is no reason for another cut.
    cut_at: Instant,
    /// The most answers that a recent period has had. The count halves with each period.
    most_answers: u64,
    /// The host has shown overload with resets or 500s, so such failures count as throttling.
    pub fails_under_load: bool,
}

struct Period {
    began: Instant,
    /// How long the host took to recover at the end of the period before.
    pause_before: Duration,
    first_rate: f64,
    answers: u64,
    throttled_at: Option<Instant>,
    /// More than one request was throttled.
    has_several: bool,
    /// The host said when to come back.
    was_told: bool,
    /// For a while every request failed, and not only those that came too fast.
    was_down: bool,
}

impl Period {
    fn new(began: Instant, pause_before: Duration, first_rate: f64) -> Self {
        Self {
            began,
            pause_before,
            first_rate,
            answers: 0,
            throttled_at: None,
            has_several: false,
            was_told: false,
            was_down: false,
        }
    }

    fn rate_over(&self, span: Duration) -> f64 {
        self.answers as f64 / span.as_secs_f64().max(1.0 / UNLIMITED)
    }
}

impl AdaptiveLimit {
    pub fn new(now: Instant) -> Self {
        Self {
            rate: UNLIMITED,
            gain: STEEPEST_GAIN,
            steepens_above: UNLIMITED,
            proven: 0.0,
            mean_latency: 0.0,
            spacer: Spacer::default(),
            periods: 0,
            cut_at: now,
            most_answers: 0,
            fails_under_load: false,
            period: Period::new(now, Duration::ZERO, UNLIMITED),
        }
    }

    fn is_limiting(&self) -> bool {
        self.rate < UNLIMITED
    }

    /// When the next request may go, or `None` if this limit does not delay it. The latest request
    /// was sent at `latest`.
    pub fn opens(&self, in_flight: usize, latest: Instant) -> Option<Instant> {
        // By Little's law, a rate needs the rate times the latency in flight. A host that limits
        // connections would throttle any more requests than that.
        if self.is_limiting() && in_flight as f64 >= (self.rate * self.mean_latency).max(1.0) {
            let straggles_at = latest + Duration::from_secs_f64(STRAGGLER * self.mean_latency);
            return self.spacer.opens().max(Some(straggles_at));
        }
        self.spacer.opens()
    }

    pub fn charge(&mut self, now: Instant) {
        if self.is_limiting() {
            let interval = Duration::from_secs_f64(1.0 / self.rate);
            self.spacer.charge(interval, now);
        }
    }

    /// Takes in a sign that the host had too much to do, in the response to a request that was `sent`.
    pub fn throttled(&mut self, sent: Instant, was_told: bool, now: Instant) {
        if sent >= self.cut_at {
            self.period.has_several |= self.period.throttled_at.is_some();
            self.period.throttled_at.get_or_insert(now);
            self.period.was_told |= was_told;
        }
    }

    /// Takes in a series of failures that has turned out to be the host's fault.
    pub fn host_failed(&mut self, fault: &HostFault) {
        self.period.was_down |= fault.was_down;
        if fault.cause == Health::Trouble && self.period.throttled_at.is_none() {
            self.fails_under_load = true;
            self.throttled(fault.began, false, fault.began);
        }
    }

    /// Takes in failures that were the fault of their records. The host did let those requests in,
    /// so they count as answers, and not as throttles.
    pub fn let_in(&mut self, count: u32) {
        self.period.throttled_at = None;
        for _ in 0..count {
            self.climb();
        }
    }

    pub fn answered(&mut self, sent: Instant, now: Instant) {
        let took = (now - sent).as_secs_f64();
        if self.mean_latency == 0.0 {
            self.mean_latency = took;
        }
        self.mean_latency += LATENCY_WEIGHT * (took - self.mean_latency);
        if let Some(throttled_at) = self.period.throttled_at
            && throttled_at <= sent
        {
            self.end_period(throttled_at, sent);
            self.cut_at = now;
        }
        self.climb();
    }

    fn climb(&mut self) {
        self.period.answers += 1;
        if self.period.throttled_at.is_some() {
            return;
        }
        if self.rate > self.steepens_above {
            self.gain = (self.gain * 1.05).min(STEEPEST_GAIN);
        }
        self.rate = (self.rate * (1.0 + self.gain)).min(UNLIMITED);
        self.fails_under_load &= self.is_limiting();
    }

    /// How long to pause when the host has named no time: the mean time between this period's
    /// answers, but no longer than a first retry waits.
    pub fn pause(&self, now: Instant) -> Duration {
        if self.most_answers == 0 {
            return FIRST_DELAY;
        }
        let each = (now - self.period.began).div_f64(self.period.answers.max(1) as f64);
        each.min(FIRST_DELAY)
    }

    /// Sets the rate for the next period. `recovered` is when the first request to pass was sent.
    fn end_period(&mut self, throttled_at: Instant, recovered: Instant) {
        let length = throttled_at - self.period.began;
        let pause = recovered - throttled_at;
        let Period {
            answers,
            was_told,
            was_down,
            ..
        } = self.period;
        self.periods += 1;
        let was_away = pause > SHORT_PAUSE && (was_down || pause > length);
        // One throttled request, or one pause that the host asked for, is no sign of a limit to find.
        if self.periods > 1 || !was_told && (self.period.has_several || self.fails_under_load) {
            self.slow_down(length, pause, was_away);
        }
        // A host that allows a fixed number of requests in each window gives about as many answers
        // in every period. Far fewer answers before a long pause mean that the host was down
        // instead.
        let comes_and_goes = was_away && answers < self.most_answers / 2 && !was_told;
        self.most_answers = answers.max(self.most_answers / 2);
        let was_outage = comes_and_goes || pause > LONGEST_WINDOW;
        if was_outage || self.rate < self.proven * NO_HELP_BELOW {
            *self = Self {
                // A period that had little input shows too low a rate, so the next search needs a
                // floor. The floor halves each time, in case the host has lowered its limit.
                proven: if was_outage { 0.0 } else { self.proven / 2.0 },
                mean_latency: self.mean_latency,
                most_answers: self.most_answers,
                ..Self::new(recovered)
            };
        }
        self.spacer = Spacer::default();
        self.charge(recovered);
        self.period = Period::new(recovered, pause, self.rate);
    }

    fn slow_down(&mut self, length: Duration, pause: Duration, was_away: bool) {
        let period = &self.period;
        let throttled_rate = self.rate;
        let passed = period.rate_over(length + pause);
        if throttled_rate < self.proven {
            // The host has kept up a higher rate, so this throttle may be chance. The rate falls only
            // to the rate of the answers that got through.
            self.rate = passed.clamp(throttled_rate * CUT, throttled_rate);
            self.gain = (self.gain * 2.0).min(GENTLEST_GAIN);
            return;
        }
        let guess = if period.was_told {
            // The host may have asked for a far longer pause than its limit needs.
            (passed * period.rate_over(length).min(throttled_rate)).sqrt()
        } else if passed > period.first_rate {
            // The period began below the limit, so its average is below the limit too.
            (passed * throttled_rate.min(passed * 3.0)).sqrt()
        } else {
            passed
        };
        // A period that was brief, or that had little input, shows too low a rate. The floor keeps
        // such a period from stalling the run.
        let mut floor = 1e-3;
        if self.periods == 1 || !was_away {
            floor = LOWEST_FIRST_RATE.min(1.0 / self.mean_latency);
        }
        let guess = guess.max(self.proven).min(throttled_rate * CUT);
        self.rate = guess.max(floor.min(throttled_rate / 4.0)).max(1e-3);
        self.steepens_above = (throttled_rate * 1.1).min(self.rate * 3.0);
        if self.periods > 1 {
            // A token bucket fills during a pause, so the pause before the period counts as part of
            // its length. A period with few answers proves only a share of its rate.
            let kept_up = period.rate_over(length + pause.max(period.pause_before));
            let certainty = 1.0 - 1.0 / (period.answers as f64 + 1.0).sqrt();
            self.proven = self.proven.max(kept_up * certainty);
            let gentlest = GENTLEST_GAIN.min(GENTLEST_GAIN_A_SECOND / self.rate);
            self.gain = (self.gain / 4.0)
                .min(0.4 / period.answers as f64)
                .max(gentlest);
        }
    }
}
