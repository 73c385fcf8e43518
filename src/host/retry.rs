//! One hop's retries: how long it backs off between attempts, and when it has had enough.

use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;

use super::policy::Policy;

pub(super) const FIRST_DELAY: Duration = Duration::from_millis(250);
pub(super) const LONGEST_DELAY: Duration = Duration::from_secs(30);
const JITTER: f64 = 0.2;
const ATTEMPTS_AT_AN_UNKNOWN_HOST: u32 = 2;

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

    /// The delay that follows `earlier` other delays.
    pub fn after(&mut self, earlier: u32) -> Duration {
        self.jitter(*self.series.get(earlier as usize).unwrap_or(&LONGEST_DELAY))
    }

    pub fn jitter(&mut self, delay: Duration) -> Duration {
        let jitter = 1.0 + JITTER * (2.0 * self.random.f64() - 1.0);
        delay.mul_f64(jitter).min(LONGEST_DELAY)
    }
}

/// What a hop has used of its retries. Serials are those of its host's requests.
#[derive(Clone, Copy, Default)]
pub(super) struct RetryBudget {
    spent: Spent,
    /// The part of it after which the host was seen well.
    confirmed: Spent,
    /// The latest serial when the hop first failed, and when it last did; 0 before that.
    first_failed: u64,
    pub last_failed: u64,
    /// That last failure was a 429, or said when to come back.
    pub is_throttled: bool,
    /// Any failure was.
    pub was_throttled: bool,
}

#[derive(Clone, Copy, Default)]
struct Spent {
    attempts: u32,
    /// Those among them that found the answer not yet made, which is no fault of the host.
    polls: u32,
    /// In backoffs and retries.
    time: Duration,
}

/// A failed attempt, and what is known of its host.
pub(super) struct FailedAttempt {
    pub took: Duration,
    pub retry_after: Option<Duration>,
    pub is_pending: bool,
    pub is_throttled: bool,
    /// The serial of the latest request sent, and of the latest that showed the host to be well.
    pub serial: u64,
    pub well: u64,
    /// A probe can tell whether the host is at fault.
    pub can_be_checked: bool,
    /// The attempts that a request gets at a host that is well.
    pub enough_attempts: u32,
    pub host_has_answered: bool,
    /// The run will stop when the host's own `--retry-for` is over, so this hop's need not end.
    pub host_deadline_runs: bool,
}

/// What a host turned out to be at fault for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Refund {
    /// It explains no failure of another kind.
    Throttled,
    All,
}

pub(super) struct Retry {
    pub backoff: Duration,
    pub is_last: bool,
}

impl RetryBudget {
    pub fn is_untouched(&self) -> bool {
        self.first_failed == 0
    }

    /// The failures that count against it.
    pub fn attempts(&self) -> u32 {
        self.spent.attempts - self.spent.polls
    }

    /// Notes a failure, without counting it. `serial` is that of the latest request sent.
    pub fn excuse(&mut self, serial: u64, well: u64) {
        if self.is_untouched() {
            self.first_failed = serial;
        }
        if well > self.last_failed {
            self.confirmed = self.spent;
        }
        self.last_failed = serial;
    }

    pub fn is_owed(&self, well: u64, refund: Refund) -> bool {
        well <= self.last_failed && (refund != Refund::Throttled || self.is_throttled)
    }

    /// Takes back the failures since the host was last seen well, which turned out to be the host's.
    pub fn refund(&mut self, well: u64, refund: Refund) {
        if self.is_owed(well, refund) {
            self.spent = self.confirmed;
        }
    }

    /// Counts an attempt, and says whether there is to be another.
    pub fn fail(
        &mut self,
        failure: &FailedAttempt,
        policy: &Policy,
        delays: &mut Delays,
    ) -> Option<Retry> {
        let was_retry = !self.is_untouched();
        self.excuse(failure.serial, failure.well);
        if was_retry {
            self.spent.time += failure.took;
        }
        self.spent.attempts += 1;
        self.spent.polls += u32::from(failure.is_pending);
        let most = match policy.retries.map(|retries| retries.saturating_add(1)) {
            // A throttled request costs nothing, and is far more often the host's doing.
            Some(most) if failure.is_throttled => most.max(failure.enough_attempts),
            Some(most) => most,
            None if failure.is_pending => u32::MAX,
            None if policy.record_chosen_hosts && !failure.host_has_answered => {
                ATTEMPTS_AT_AN_UNKNOWN_HOST
            }
            None if failure.can_be_checked || failure.well > self.first_failed => {
                failure.enough_attempts + self.spent.polls
            }
            None => u32::MAX,
        };
        let left = policy.retry_for.saturating_sub(self.spent.time);
        if self.spent.attempts >= most || (left.is_zero() && !failure.host_deadline_runs) {
            return None;
        }
        let delay = delays.after(self.spent.attempts - 1);
        let backoff = if left.is_zero() {
            delay
        } else {
            delay.min(left)
        };
        let backoff = backoff.max(failure.retry_after.unwrap_or_default());
        if backoff > left && !failure.host_deadline_runs {
            return None;
        }
        self.spent.time += backoff;
        Some(Retry {
            backoff,
            is_last: self.spent.attempts + 1 == most || backoff >= left,
        })
    }
}
