//! The retries of one hop (HTTP request): how long it backs off between attempts, and when it has had
//! enough.

use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;

use super::event::Health;
use super::policy::Policy;

pub(super) const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
const JITTER: f64 = 0.2;

/// The exponential series of delays, with seeded jitter.
pub(super) struct Delays {
    series: Vec<Duration>,
    pub random: fastrand::Rng,
}

impl Delays {
    pub fn new(seed: u64) -> Delays {
        let mut backoff = ExponentialBackoffBuilder::new()
            .with_initial_interval(FIRST_DELAY)
            .with_multiplier(2.0)
            .with_max_interval(LONGEST_DELAY)
            // The crate's own jitter cannot be seeded, and its deadline reads the clock.
            .with_randomization_factor(0.0)
            .with_max_elapsed_time(None)
            .build();
        let series = std::iter::from_fn(|| backoff::ExponentialBackoff::next_backoff(&mut backoff));
        Delays {
            series: series.take_while(|&delay| delay < LONGEST_DELAY).collect(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// The delay for a hop that has already waited `earlier` times.
    pub fn after(&mut self, earlier: u32) -> Duration {
        self.jitter(*self.series.get(earlier as usize).unwrap_or(&LONGEST_DELAY))
    }

    pub fn jitter(&mut self, delay: Duration) -> Duration {
        let jitter = 1.0 + JITTER * (2.0 * self.random.f64() - 1.0);
        delay.min(LONGEST_DELAY).mul_f64(jitter).min(LONGEST_DELAY)
    }
}

/// What a hop has used of its retries. A serial is the number of a request among the requests sent
/// to its host.
#[derive(Clone, Copy, Default)]
pub(super) struct RetryBudget {
    spent: Spent,
    /// What had been spent when a response last showed the host to be well. That part is never
    /// refunded.
    confirmed: Spent,
    /// The serial of the host's latest request when the hop first failed; 0 before that.
    first_failed: u64,
    /// The serial of the host's latest request when the hop last failed.
    pub last_failed: u64,
    pub last_health: Option<Health>,
}

#[derive(Clone, Copy, Default)]
struct Spent {
    attempts: u32,
    /// The attempts that found the answer not yet made, such as a 202. They do not count as
    /// failures, and are counted here only if `--retries` is not given.
    polls: u32,
    /// The time spent in backoffs and retries.
    time: Duration,
}

/// A failed attempt, and what is known of its host.
pub(super) struct FailedAttempt {
    pub took: Duration,
    pub retry_after: Option<Duration>,
    pub is_pending: bool,
    /// The attempts that the hop may have in all, not counting polls unless `--retries` is given.
    pub most_attempts: u32,
    /// The host has never answered, and the run will stop if it has not within `--retry-for`. So
    /// the hop is retried until then.
    pub host_deadline_runs: bool,
}

pub(super) struct Retry {
    pub backoff: Duration,
    pub is_last: bool,
}

impl RetryBudget {
    pub fn is_untouched(&self) -> bool {
        self.first_failed == 0
    }

    /// Whether the host has been seen well, at the serial `well`, since the hop first failed. If
    /// so, the fault is probably the hop's own.
    pub fn is_suspect(&self, well: u64) -> bool {
        !self.is_untouched() && well > self.first_failed
    }

    /// The failures that count against the hop.
    pub fn attempts(&self) -> u32 {
        self.spent.attempts - self.spent.polls
    }

    /// Notes a failure, without counting it. `serial` is that of the host's latest request.
    pub fn note_failure(&mut self, serial: u64, well: u64) {
        if self.is_untouched() {
            self.first_failed = serial;
        }
        if well > self.last_failed {
            self.confirmed = self.spent;
        }
        self.last_failed = serial;
    }

    /// Takes back the failures since the host was last seen well, since the host was at fault.
    pub fn refund(&mut self, well: u64) {
        if well <= self.last_failed {
            self.spent = self.confirmed;
        }
    }

    /// Counts the failure that was last noted, and says whether there is to be another attempt.
    pub fn count(
        &mut self,
        failure: &FailedAttempt,
        policy: &Policy,
        delays: &mut Delays,
    ) -> Option<Retry> {
        if self.spent.attempts > 0 {
            self.spent.time += failure.took;
        }
        self.spent.attempts += 1;
        if failure.is_pending && policy.retries.is_none() {
            self.spent.polls += 1;
        }
        let left = policy.retry_for.saturating_sub(self.spent.time);
        let mut backoff = delays.after(self.spent.attempts - 1);
        if !left.is_zero() {
            backoff = backoff.min(left);
        }
        backoff = backoff.max(failure.retry_after.unwrap_or_default());
        let is_out_of_time = backoff > left && !failure.host_deadline_runs;
        if self.attempts() >= failure.most_attempts || is_out_of_time {
            return None;
        }
        self.spent.time += backoff;
        Some(Retry {
            backoff,
            is_last: self.attempts() + 1 == failure.most_attempts || backoff >= left,
        })
    }
}
