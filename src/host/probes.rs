//! Probes: the read-only requests that have succeeded at one step and host, and may be sent again to
//! test that host.

use std::collections::VecDeque;

use super::ticket::Stamp;

pub const PROBES_KEPT: usize = 4;
/// One request in this many replaces the oldest probe, since URLs can expire.
const RENEW_EVERY: u64 = 64;

pub(super) struct Probes<J> {
    /// The probe to send next comes first.
    kept: VecDeque<J>,
    in_flight: usize,
    /// An HTTP cache in front of the host may have answered a probe. Such a probe would pass in an
    /// outage too, so from then on only lookups that no shared cache may keep are worth keeping.
    pub have_met_cache: bool,
}

impl<J> Probes<J> {
    pub fn new() -> Self {
        Self {
            kept: VecDeque::new(),
            in_flight: 0,
            have_met_cache: false,
        }
    }

    /// How many probes there are, with those in flight.
    pub fn count(&self) -> usize {
        self.kept.len() + self.in_flight
    }

    pub fn exist(&self) -> bool {
        self.count() > 0
    }

    pub fn can_send(&self) -> bool {
        !self.kept.is_empty()
    }

    /// Whether the request that is being sent should be kept as a probe if it succeeds.
    pub fn wants(&self, sent: Stamp) -> bool {
        self.kept.len() < PROBES_KEPT && !self.have_met_cache
            || sent.serial.is_multiple_of(RENEW_EVERY)
    }

    pub fn keep(&mut self, probe: J) {
        self.kept.push_back(probe);
        if self.kept.len() > PROBES_KEPT {
            self.kept.pop_front();
        }
    }

    pub fn send(&mut self) -> Option<J> {
        let probe = self.kept.pop_front()?;
        self.in_flight += 1;
        Some(probe)
    }

    /// Takes in the end of a probe. If a cache may have answered it, the same cache would answer the
    /// other probes, so they are dropped.
    pub fn finished(&mut self, may_be_cached: bool) {
        self.in_flight -= 1;
        if may_be_cached {
            self.have_met_cache = true;
            self.kept.clear();
        }
    }
}
