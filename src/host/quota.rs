//! The quota that a host reports, pieced together from answers that arrive out of order.
//!
//! An answer says "N left, reset in T seconds", as of some moment between its request and its
//! arrival, and T is usually rounded. With many requests in flight, a slow answer can describe a
//! window that has already ended, or a count that later requests have lowered. Trusting the latest
//! answer would then send too many. So we keep the lowest count seen, and narrow down the time of
//! the reset between two bounds.

use std::time::{Duration, Instant};

use super::headers::ReportedQuota;
use super::reset::ResetReading;
use super::ticket::Stamp;

/// Most hosts give a reset in whole seconds.
const GRAIN: Duration = Duration::from_secs(1);
/// From this length on, a window is given one more grain in case its host rounds down.
const LONG_WINDOW: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Quota {
    window: Option<QuotaWindow>,
    pub reading: ResetReading,
    /// A request was throttled although it had waited for the earliest possible reset. From then on
    /// requests wait for the latest possible reset, and a grain more.
    cautious: bool,
    /// The host gives resets in fractions of a second.
    is_precise: bool,
}

#[derive(Clone, Copy)]
struct QuotaWindow {
    /// The lowest remaining count seen.
    left: u64,
    /// Requests with a higher serial (their number among those sent to the host) were sent after
    /// `left` was known.
    known_at: u64,
    /// The reset lies between `ends_after` and `ends_by`.
    ends_after: Instant,
    ends_by: Instant,
    /// How long requests wait beyond `ends_by`.
    margin: Duration,
}

impl Quota {
    /// Forgets the window, since its reset was read in the wrong unit.
    pub fn forget(&mut self) {
        self.window = None;
    }

    /// Takes in an answer to the request `sent`. `serial` is that of the latest request sent.
    pub fn observe(&mut self, reported: ReportedQuota, sent: Stamp, serial: u64, now: Instant) {
        let reset = reported.reset.unwrap_or_default();
        self.is_precise |= reset.subsec_nanos() != 0;
        let grain = if self.is_precise {
            Duration::ZERO
        } else {
            GRAIN
        };
        let seen = QuotaWindow {
            left: reported.remaining,
            known_at: serial,
            ends_after: sent.at + reset.saturating_sub(grain),
            ends_by: now + reset,
            margin: if reset >= LONG_WINDOW || self.cautious {
                grain
            } else {
                Duration::ZERO
            },
        };
        let window = self.window.get_or_insert(seen);
        // Within one window the count only falls. So a new window has begun if a request sent after
        // our count was known sees no fewer left, or if the two resets cannot be the same moment.
        let is_newer = sent.serial > window.known_at;
        let ends_later = seen.ends_after >= window.ends_by;
        let ends_sooner = seen.ends_by < window.ends_after;
        if is_newer && (seen.left >= window.left || ends_sooner)
            || ends_later && seen.left > window.left
        {
            *window = seen;
        } else if !(ends_sooner && seen.ends_after <= now) {
            // The answer is about the same window. An answer whose reset is earlier, and has already
            // come, is about a past window, and is ignored.
            if seen.left < window.left {
                window.left = seen.left;
                window.known_at = serial;
            }
            // A reset that ends too soon for this window is probably not in seconds, so it must not
            // move the window's bounds.
            if ends_sooner {
                return;
            }
            // Each answer rounds the same reset up, so the earliest is the closest. The latest is
            // taken where that has proved too early, or where the window slides.
            window.ends_by = if ends_later || self.cautious || window.ends_by <= now {
                window.ends_by.max(seen.ends_by)
            } else {
                window.ends_by.min(seen.ends_by)
            };
            window.ends_after = window.ends_after.max(seen.ends_after).min(window.ends_by);
            window.margin = window.margin.max(seen.margin);
        }
    }

    /// Takes in a response that said nothing of the quota, and may have spent some. Once the reset
    /// has passed, such a response makes us forget the window, if it is an answer; otherwise a host
    /// that stops reporting would be held for ever.
    pub fn assume_spent(&mut self, answered: bool, now: Instant) {
        match &mut self.window {
            Some(window) if answered && window.ends_by <= now => self.window = None,
            Some(window) => window.left = window.left.saturating_sub(1),
            None => {}
        }
    }

    /// Takes in a throttled response, before its headers are observed. If we had waited for the reset
    /// and were throttled all the same, this host rounds its resets down.
    pub fn throttled(&mut self, sent: Stamp) {
        self.cautious |= self
            .window
            .is_some_and(|w| w.left == 0 && w.ends_by <= sent.at);
    }

    /// When one more request may go, or `None` if the quota has room now. Requests in flight count
    /// as spent, since no answer shows them yet.
    pub fn opens(&self, in_flight: usize) -> Option<Instant> {
        let window = self
            .window
            .filter(|window| window.left <= in_flight as u64)?;
        Some(window.ends_by + window.margin)
    }

    /// The reset as the host gave it, when nothing is left.
    pub fn spent_until(&self) -> Option<Instant> {
        self.window
            .filter(|window| window.left == 0)
            .map(|window| window.ends_by)
    }
}
