//! How many requests one step has in flight: `--jobs`, or what `-j auto` has found.

use std::time::{Duration, Instant};

use super::policy::Policy;

const FIRST_LIMIT: usize = 16;
/// Throughput is measured over this many latencies, and this long at least.
const LATENCIES: u32 = 4;
const SHORTEST_PERIOD: Duration = Duration::from_millis(500);
/// A doubling of the limit is undone if it multiplies the throughput by less than this.
const LEAST_GAIN: f64 = 1.25;
/// The periods to wait before an undone doubling is tried again. The wait doubles each time.
const FIRST_HOLD: u32 = 16;
/// The limit counts as what holds a run back if this share of the hops (HTTP requests) kept another
/// job waiting.
const MOSTLY: f64 = 0.8;
/// With quicker answers than this, the processor bounds the speed, so more requests in flight would
/// not help.
const SLOW_ANSWER: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Concurrency {
    pub limit: usize,
    most: usize,
    is_auto: bool,
    run: Totals,
    period: Totals,
    period_began: Option<Instant>,
    /// The throughput before the doubling that is being measured.
    before: Option<f64>,
    periods_to_hold: u32,
    next_hold: u32,
}

#[derive(Default)]
struct Totals {
    hops: u64,
    answers: u64,
    /// The hops that ended while only the limit kept another job from being sent.
    awaited: u64,
    time: Duration,
}

impl Totals {
    fn latency(&self) -> Duration {
        self.time.div_f64(self.hops.max(1) as f64)
    }

    fn was_held_back(&self) -> bool {
        self.awaited as f64 >= MOSTLY * self.hops as f64
    }
}

impl Concurrency {
    pub fn new(policy: &Policy) -> Self {
        Self {
            limit: if policy.auto_jobs {
                FIRST_LIMIT.min(policy.jobs)
            } else {
                policy.jobs
            },
            most: policy.jobs,
            is_auto: policy.auto_jobs,
            next_hold: FIRST_HOLD,
            ..Self::default()
        }
    }

    pub fn finished(&mut self, took: Duration, answered: bool, was_awaited: bool, now: Instant) {
        for totals in [&mut self.run, &mut self.period] {
            totals.hops += 1;
            if answered {
                totals.answers += 1;
            }
            if was_awaited {
                totals.awaited += 1;
            }
            totals.time = totals.time.saturating_add(took);
        }
        if self.is_auto {
            let length = now - *self.period_began.get_or_insert(now);
            if length >= SHORTEST_PERIOD && length / LATENCIES >= self.period.latency() {
                self.end_period(length);
                self.period_began = Some(now);
            }
        }
    }

    fn end_period(&mut self, length: Duration) {
        let period = std::mem::take(&mut self.period);
        let throughput = period.answers as f64 / length.as_secs_f64();
        if self
            .before
            .take()
            .is_some_and(|before| throughput < before * LEAST_GAIN)
        {
            self.limit = self.limit.div_ceil(2);
            self.periods_to_hold = self.next_hold;
            self.next_hold = self.next_hold.saturating_mul(2);
        } else if self.periods_to_hold > 0 {
            self.periods_to_hold -= 1;
        } else if period.was_held_back() && period.answers > 0 && self.limit < self.most {
            self.before = Some(throughput);
            self.limit = self.most.min(2 * self.limit);
        }
    }

    /// Whether a higher `--jobs` would have made a run of this length shorter. The summary then
    /// suggests `-j auto`.
    pub fn was_only_limit(&self, took: Duration) -> bool {
        let in_flight = self.run.time.div_duration_f64(took);
        !self.is_auto
            && self.run.was_held_back()
            && self.run.answers as f64 >= MOSTLY * self.run.hops as f64
            && self.run.latency() >= SLOW_ANSWER
            && in_flight >= MOSTLY * self.limit as f64
    }
}
