//! How fast one host may be asked, by all steps together: its rates, its quotas, the pauses that it
//! has asked for, and the adaptive limit, which is the rate found by experiment when the host
//! throttles.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::adaptive::AdaptiveLimit;
use super::congestion::CongestionWindow;
use super::event::{Health, HopFailure};
use super::headers::RateLimitHeaders;
use super::policy::Origin;
use super::quota::Quota;
use super::rate::{Limiter, Rate};
use super::ticket::Stamp;

/// A bucket is one of a host's quotas. A host may name any number of buckets, so idle buckets are
/// forgotten past this many.
const BUCKETS_KEPT: usize = 64;

pub(super) struct Pace {
    pub origin: Origin,
    pub in_flight: usize,
    /// The latest request sent. Its serial counts the requests sent to the host, and is 0 before
    /// the first.
    pub latest: Stamp,
    pub limiters: Vec<Limiter>,
    /// The quotas of the host, by the hash of the name that the host gives each.
    buckets: HashMap<u64, Bucket>,
    pub limit: AdaptiveLimit,
    pub congestion: CongestionWindow,
    /// The time to come back that the host has given, and the failure that gave it.
    pub told_until: Option<Instant>,
    pub told_by: HopFailure,
    /// Until when other runs that share the cache file have used up a `--rate`.
    pub spent_elsewhere_until: Option<Instant>,
}

#[derive(Default)]
struct Bucket {
    quota: Quota,
    /// The requests in flight that draw on the quota.
    in_flight: usize,
}

impl Pace {
    pub fn new(origin: Origin, now: Instant) -> Self {
        Self {
            origin,
            in_flight: 0,
            latest: Stamp { serial: 0, at: now },
            limiters: Vec::new(),
            buckets: HashMap::default(),
            limit: AdaptiveLimit::new(now),
            congestion: CongestionWindow::default(),
            told_until: None,
            told_by: HopFailure::default(),
            spent_elsewhere_until: None,
        }
    }

    pub fn add_rates(&mut self, rates: &[Rate]) {
        for &rate in rates {
            if self.limiters.iter().all(|limiter| limiter.rate != rate) {
                self.limiters.push(Limiter::new(rate));
            }
        }
    }

    /// Counts a request that is being sent, and that is expected to draw on this bucket.
    pub fn send(&mut self, bucket: u64, now: Instant) -> Stamp {
        self.in_flight += 1;
        self.buckets.entry(bucket).or_default().in_flight += 1;
        self.charge(now);
        self.latest = Stamp {
            serial: self.latest.serial + 1,
            at: now,
        };
        self.latest
    }

    fn charge(&mut self, now: Instant) {
        self.limit.charge(now);
        for limiter in &mut self.limiters {
            limiter.charge(now);
        }
    }

    /// Takes in the end of a hop (one HTTP request) that [`Self::send`] counted for this bucket.
    pub fn finish(&mut self, bucket: u64, exchanges: u32, now: Instant) {
        self.in_flight -= 1;
        self.buckets.entry(bucket).or_default().in_flight -= 1;
        if self.buckets.len() > BUCKETS_KEPT {
            self.buckets
                .retain(|_, bucket| bucket.in_flight > 0 || bucket.quota.spent_until() > Some(now));
        }
        if self.latest.serial == 1 {
            for limiter in &mut self.limiters {
                limiter.restart(now);
            }
        }
        for _ in 1..exchanges {
            self.charge(now);
        }
    }

    /// Takes in what a response said of its quota. The reset in `limits` becomes the time until one
    /// more request may go.
    pub fn observe(
        &mut self,
        limits: &mut RateLimitHeaders,
        health: Health,
        sent: Stamp,
        max_wait: Duration,
        now: Instant,
    ) {
        let quota = &mut self.buckets.entry(limits.bucket).or_default().quota;
        let is_throttled = health == Health::Throttled;
        if is_throttled {
            for limiter in &mut self.limiters {
                limiter.spread();
            }
            quota.throttled(sent);
        }
        match &mut limits.quota {
            Some(reported) => {
                if quota
                    .reading
                    .interpret(reported, is_throttled, sent, max_wait, now)
                {
                    quota.forget();
                }
                quota.observe(*reported, sent, self.latest.serial, now);
            }
            None => quota.assume_spent(matches!(health, Health::Succeeded | Health::Answered), now),
        }
    }

    /// The reset of a quota, if nothing is left and no answer can still say otherwise.
    pub fn spent_until(&self, bucket: u64) -> Option<Instant> {
        let bucket = self.buckets.get(&bucket)?;
        if bucket.in_flight > 0 {
            return None;
        }
        bucket.quota.spent_until()
    }

    /// The `--rate` that opens last, and when it opens.
    pub fn slowest_limiter(&self) -> Option<(&Limiter, Instant)> {
        let limiters = self.limiters.iter();
        let opens = limiters.filter_map(|limiter| Some((limiter, limiter.opens()?)));
        opens.max_by_key(|&(_, at)| at)
    }

    /// When a request for this bucket may go, leaving the adaptive limit aside. `None` when another
    /// request must finish first.
    pub fn opens(&self, bucket: u64, now: Instant) -> Option<Instant> {
        if self.congestion.is_full(self.in_flight) {
            return None;
        }
        let mut reset = None;
        if let Some(bucket) = self.buckets.get(&bucket) {
            reset = bucket.quota.opens(bucket.in_flight);
            if reset.is_some() && bucket.in_flight > 0 {
                return None;
            }
        }
        let rate = self.slowest_limiter().map(|(_, at)| at);
        let times = [reset, rate, self.told_until, self.spent_elsewhere_until];
        Some(times.into_iter().flatten().fold(now, Instant::max))
    }

    /// Until when the requests already sent can delay a new request. The host must not be forgotten
    /// before then.
    pub fn remembers_until(&self) -> Option<Instant> {
        let rates = self.limiters.iter().map(Limiter::remembers_until);
        let buckets = self.buckets.values();
        let quotas = buckets.map(|bucket| bucket.quota.spent_until());
        rates.chain(quotas).fold(self.told_until, Option::max)
    }
}
