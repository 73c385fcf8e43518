//! One hop's retries: how long it backs off between attempts, and when it has had enough.

use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;

use super::policy::Policy;

pub(super) const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
const JITTER: f64 = 0.2;
/// The most attempts for a request that fails while its host serves others.
const ATTEMPTS_AT_A_WELL_HOST: u32 = 5;
const ATTEMPTS_AT_AN_UNKNOWN_HOST: u32 = 2;

/// The exponential series of delays, with seeded jitter.
pub(super) struct Delays {
    series: Vec<Duration>,
    random: fastrand::Rng,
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

    /// The delay that follows `earlier` other delays.
    pub fn after(&mut self, earlier: u32) -> Duration {
        let delay = self.series.get(earlier as usize).unwrap_or(&LONGEST_DELAY);
        let jitter = 1.0 + JITTER * (2.0 * self.random.f64() - 1.0);
        delay.mul_f64(jitter).min(LONGEST_DELAY)
    }
}

/// What a hop has used of its retries. Serials are those of its host's requests.
#[derive(Clone, Copy, Default)]
pub(super) struct RetryBudget {
    /// Failures that count as attempts.
    attempts: u32,
    /// Times it was throttled while its host served others.
    singled_out: u32,
    /// Time in backoffs and retries.
    spent: Duration,
    /// The latest serial when the hop first failed, and when it last did; 0 before that.
    first_failed: u64,
    last_failed: u64,
}

/// A failed attempt, and what is known of its host.
pub(super) struct FailedAttempt {
    pub took: Duration,
    pub retry_after: Option<Duration>,
    /// The serial of the latest request sent, and of the latest that succeeded.
    pub serial: u64,
    pub latest_success: u64,
    pub host_has_answered: bool,
    /// The run will stop when the host's own `--retry-for` is over, so this hop's need not end.
    pub host_is_on_notice: bool,
}

impl RetryBudget {
    pub fn is_untouched(&self) -> bool {
        self.first_failed == 0
    }

    /// Notes a failure that is the host's, not this hop's.
    pub fn excuse(&mut self, failure: &FailedAttempt) {
        if self.is_untouched() {
            self.first_failed = failure.serial;
        }
        self.last_failed = failure.serial;
    }

    /// Counts an attempt. Returns the backoff before the next, if there is to be one.
    pub fn fail(
        &mut self,
        failure: &FailedAttempt,
        policy: &Policy,
        delays: &mut Delays,
    ) -> Option<Duration> {
        if !self.is_untouched() {
            self.spent += failure.took;
        }
        self.excuse(failure);
        self.attempts += 1;
        let most = match policy.retries {
            Some(retries) => retries.saturating_add(1),
            None if policy.record_chosen_hosts && !failure.host_has_answered => {
                ATTEMPTS_AT_AN_UNKNOWN_HOST
            }
            None if failure.latest_success > self.first_failed => ATTEMPTS_AT_A_WELL_HOST,
            None => u32::MAX,
        };
        let left = policy.retry_for.saturating_sub(self.spent);
        if self.attempts >= most || (left.is_zero() && !failure.host_is_on_notice) {
            return None;
        }
        let delay = delays.after(self.attempts - 1);
        let backoff = if left.is_zero() {
            delay
        } else {
            delay.min(left)
        };
        let backoff = backoff.max(failure.retry_after.unwrap_or_default());
        if backoff > left && !failure.host_is_on_notice {
            return None;
        }
        self.spent += backoff;
        Some(backoff)
    }

    /// Notes a 429 that named no time. It is no attempt, but a request that keeps drawing one while
    /// others pass must not go round for ever.
    pub fn throttle(
        &mut self,
        failure: &FailedAttempt,
        policy: &Policy,
        delays: &mut Delays,
    ) -> Option<Duration> {
        let singled_out = !self.is_untouched() && failure.latest_success > self.last_failed;
        self.excuse(failure);
        if !singled_out {
            return Some(delays.after(0));
        }
        self.singled_out += 1;
        if self.singled_out >= ATTEMPTS_AT_A_WELL_HOST && self.spent >= policy.retry_for {
            return None;
        }
        let backoff = delays.after(self.singled_out);
        self.spent += backoff;
        Some(backoff)
    }
}
