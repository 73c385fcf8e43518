//! A histogram of fixed size, whose percentiles are within 3% of the true ones.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const BUCKETS_PER_DOUBLING: f64 = 16.0;
/// This many buckets cover the times from a microsecond to over an hour.
const BUCKETS: usize = 512;

pub struct Latencies([AtomicU64; BUCKETS]);

impl Default for Latencies {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; BUCKETS])
    }
}

impl Latencies {
    pub fn add(&self, took: Duration) {
        let bucket = ((took.as_secs_f64() * 1e6).log2() * BUCKETS_PER_DOUBLING).round() as usize;
        self.0[bucket.min(BUCKETS - 1)].fetch_add(1, Relaxed);
    }
}

/// The percentiles of all the histograms together, in milliseconds. They are `null` if no request
/// was sent.
pub fn percentiles<'a>(
    histograms: impl Iterator<Item = &'a Latencies> + Clone,
) -> serde_json::Value {
    let count = |bucket: usize| {
        histograms
            .clone()
            .map(|histogram| histogram.0[bucket].load(Relaxed))
            .sum::<u64>()
    };
    let total: u64 = (0..BUCKETS).map(count).sum();
    let percentile = |percent: u64| {
        let mut seen = 0;
        let bucket = (0..BUCKETS).find(|bucket| {
            seen += count(*bucket);
            seen > 0 && seen * 100 >= total * percent
        })?;
        Some((bucket as f64 / BUCKETS_PER_DOUBLING).exp2().round() / 1000.0)
    };
    serde_json::json!({ "p50": percentile(50), "p90": percentile(90), "p99": percentile(99), "max": percentile(100) })
}
