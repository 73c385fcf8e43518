//! How many requests an overloaded host is given at once.

use std::time::Duration;

/// The share of the mean latency that each answer replaces.
const WEIGHT: f64 = 0.1;
/// A request that takes this many latencies no longer keeps the next one waiting.
const STRAGGLER: f64 = 4.0;
/// A quicker failure is a refusal, not a timeout.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(100);
/// What timeouts leave of the requests in flight.
const CUT: f64 = 0.25;
/// While requests queue at the host, each goes round this many times before one more is added.
const ROUNDS_TO_GROW: f64 = 32.0;

#[derive(Clone, Copy)]
pub(super) struct InFlightLimit {
    /// In seconds; zero before the first answer.
    pub mean_latency: f64,
    least_latency: Duration,
    /// What the latest timeouts left, and how long they took.
    most: f64,
    timeout: Duration,
}

impl Default for InFlightLimit {
    fn default() -> Self {
        Self {
            mean_latency: 0.0,
            least_latency: Duration::MAX,
            most: f64::INFINITY,
            timeout: Duration::ZERO,
        }
    }
}

impl InFlightLimit {
    pub fn answered(&mut self, took: Duration) {
        let weight = if self.mean_latency == 0.0 {
            1.0
        } else {
            WEIGHT
        };
        self.mean_latency += weight * (took.as_secs_f64() - self.mean_latency);
        self.least_latency = self.least_latency.min(took);
        // Adding one for each answer doubles the queue, so there must be room for that.
        let has_room = took < self.timeout / 4 || took.div_f64(1.5) < self.least_latency;
        self.most += if has_room {
            1.0
        } else {
            1.0 / (ROUNDS_TO_GROW * self.most)
        };
    }

    pub fn is_timeout(&self, took: Duration) -> bool {
        let is_slow = self.mean_latency == 0.0 || took / 2 > self.least_latency;
        is_slow && took >= SHORTEST_TIMEOUT && took.as_secs_f64() > self.mean_latency
    }

    /// Whether the answers that do come have been queueing, and are close to timing out too.
    pub fn is_near(&self, timeout: Duration) -> bool {
        self.mean_latency
            > f64::max(
                timeout.as_secs_f64() / 2.0,
                2.0 * self.least_latency.as_secs_f64(),
            )
    }

    /// Takes in timeouts that began with `in_flight` requests, and were the host's doing.
    pub fn timed_out(&mut self, timeout: Duration, in_flight: usize) {
        self.most = (self.most.min(in_flight as f64) * CUT).max(1.0);
        self.timeout = timeout;
    }

    /// Whether the next request must wait for one to finish.
    pub fn is_full(&self, in_flight: usize) -> bool {
        (in_flight + 1) as f64 > self.most
    }

    /// By Little's law, a rate needs the rate times the latency in flight. A host that limits
    /// connections refuses more than that, so the next request waits, but no longer than this.
    pub fn wait_at_rate(&self, in_flight: usize, rate: f64) -> Option<Duration> {
        let is_full = in_flight as f64 >= (rate * self.mean_latency).max(1.0);
        is_full.then(|| Duration::from_secs_f64(STRAGGLER * self.mean_latency))
    }
}
