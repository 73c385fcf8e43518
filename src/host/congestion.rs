//! How many requests a host is given at once, after requests have timed out there.
//!
//! A host that queues what it cannot serve throttles nothing. Its answers only come later and later,
//! until all of them time out. A timeout is known too late to steer a rate by, so this limits the
//! requests in flight, as TCP's congestion window does.

use std::time::Duration;

/// A request that failed sooner than this did not time out.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(100);
/// The share of the requests in flight that each timeout leaves.
const CUT: f64 = 0.75;
/// While requests queue at the host, the window grows by one after this many windows of answers.
const WINDOWS_TO_GROW: f64 = 32.0;

#[derive(Default)]
pub(super) struct CongestionWindow {
    least_latency: Option<Duration>,
    /// The most requests in flight, and how long the latest timeout took.
    limit: Option<(f64, Duration)>,
}

impl CongestionWindow {
    pub fn is_full(&self, in_flight: usize) -> bool {
        self.limit
            .is_some_and(|(most, _)| (in_flight + 1) as f64 > most)
    }

    pub fn answered(&mut self, took: Duration) {
        let least = took.min(self.least_latency.unwrap_or(took));
        self.least_latency = Some(least);
        if let Some((most, timeout)) = &mut self.limit {
            // Adding one for each answer doubles the window in one round trip, and may double the
            // latency. So that is done only far below the timeout, or while nothing queues.
            if took < *timeout / 4 || took.div_f64(1.5) < least {
                *most += 1.0;
            } else {
                *most += 1.0 / (WINDOWS_TO_GROW * *most);
            }
        }
    }

    /// Takes in a request that failed while `in_flight` were in flight, and says whether it timed out.
    pub fn failed(&mut self, took: Duration, in_flight: usize) -> bool {
        if took < SHORTEST_TIMEOUT || Some(took / 2) <= self.least_latency {
            return false;
        }
        let most = self.limit.map_or(f64::INFINITY, |(most, _)| most);
        self.limit = Some(((most.min(in_flight as f64) * CUT).max(1.0), took));
        true
    }
}
