//! What a quota's reset means, where its header leaves that open.
//!
//! A bare number is seconds at most hosts and milliseconds at some. The reset of a token bucket is
//! when it is full again, long after one request may go. In both cases the shorter wait is tried,
//! and the host's answer shows whether it was right.

use std::time::{Duration, Instant};

use super::headers::{ReportedQuota, ResetKind};
use super::ticket::Stamp;

/// A bare reset below this many seconds is never tried as milliseconds.
const LEAST_AS_MILLISECONDS: Duration = Duration::from_secs(100);
/// The longest wait before the request that checks whether a reset is in milliseconds.
const LONGEST_CHECK: Duration = Duration::from_secs(5);
/// Other clients may take from the same bucket, so one throttle does not show that the wait for
/// one token is too short.
const THROTTLES_TO_DISPROVE: u32 = 3;

#[derive(Default)]
pub(super) struct ResetReading {
    unit: Unit,
    /// The requests in a row that were throttled although they had waited for one token.
    throttles: u32,
    /// When the next token is expected, while the bucket is empty.
    token_due: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Unit {
    /// A bare reset is read as seconds, until such a wait would be past `--max-wait`.
    #[default]
    Assumed,
    /// One request will check the unit. The values are the reset in doubt, and when it was seen.
    Checking(Duration, Instant),
    Seconds,
    Milliseconds,
}

impl ResetReading {
    /// Rewrites the reset as the time until one more request may go. Says whether the unit in which
    /// resets are read has changed, in which case the caller must forget the earlier resets.
    pub fn interpret(
        &mut self,
        reported: &mut ReportedQuota,
        is_throttled: bool,
        sent: Stamp,
        max_wait: Duration,
        now: Instant,
    ) -> bool {
        let Some(reset) = &mut reported.reset else {
            return false;
        };
        let is_spent = reported.remaining == 0;
        match reported.kind {
            ResetKind::Exact => false,
            ResetKind::UntilFull { missing } => {
                if !is_throttled && self.throttles < THROTTLES_TO_DISPROVE {
                    self.throttles = 0;
                } else if self.token_due.is_some_and(|due| due <= sent.at) {
                    self.throttles = self.throttles.saturating_add(1);
                }
                if self.throttles < THROTTLES_TO_DISPROVE {
                    *reset = reset.div_f64(missing as f64);
                }
                self.token_due = is_spent.then(|| now + *reset);
                false
            }
            ResetKind::Bare => {
                let check_after = |reset: Duration| (reset / 1000).min(LONGEST_CHECK).min(max_wait);
                let before = self.unit;
                self.unit = match before {
                    Unit::Assumed
                        if is_spent && *reset > max_wait && *reset >= LEAST_AS_MILLISECONDS =>
                    {
                        Unit::Checking(*reset, now)
                    }
                    Unit::Checking(first, at)
                        if sent.at >= at + check_after(first) / 2 && sent.at > at =>
                    {
                        // A reset in milliseconds falls by a thousand each second, so a fast fall
                        // shows that unit even if the request was throttled.
                        let fell_fast = first.saturating_sub(*reset)
                            > (now - at) * 100 + Duration::from_secs(2);
                        if is_throttled && !fell_fast {
                            Unit::Seconds
                        } else {
                            Unit::Milliseconds
                        }
                    }
                    unit => unit,
                };
                match self.unit {
                    Unit::Checking(..) => *reset = check_after(*reset),
                    Unit::Milliseconds => *reset /= 1000,
                    Unit::Assumed | Unit::Seconds => {}
                }
                self.unit != before
            }
        }
    }
}
