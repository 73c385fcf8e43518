//! Why requests to a host are waiting, and the words for that wait.

use std::fmt;
use std::time::Duration;

use super::policy::Origin;
use super::rate::Rate;
use crate::duration::show_roughly as span;

/// Why requests to a host are waiting, and for how long.
#[derive(Clone, Debug)]
pub struct Wait {
    pub(super) origin: Origin,
    pub(super) reason: Reason,
    pub(super) left: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reason {
    Rate(Rate),
    Quota,
    Told,
    Throttled,
    /// This and the next two reasons hold the text of the last failure.
    Down(String),
    Forbidden(String),
    Backoff(String),
}

/// A wait of this length is worth a message even in a run that nobody watches.
const LONG_WAIT: Duration = Duration::from_secs(60);

impl Wait {
    /// Whether this is one of the short waits that a healthy run has. Those are reported only if
    /// somebody watches the run.
    pub fn is_routine(&self) -> bool {
        !self.is_outage() && self.left < LONG_WAIT
    }

    pub(super) fn is_outage(&self) -> bool {
        matches!(self.reason, Reason::Down(_) | Reason::Forbidden(_))
    }

    /// A short form for the progress line, which a narrow terminal cuts short.
    pub fn brief(&self) -> String {
        let why = match self.reason {
            Reason::Rate(_) => "--rate",
            Reason::Quota => "spent quota",
            Reason::Told => "pause",
            Reason::Throttled => "too many requests",
            Reason::Down(_) => "outage",
            Reason::Forbidden(_) => "refusals",
            Reason::Backoff(_) => "retry",
        };
        let host = self.origin.rsplit('/').next().unwrap_or_default();
        format!("waiting {} ({why} at {host})", span(self.left))
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let origin = &self.origin;
        let left = span(self.left);
        match &self.reason {
            Reason::Rate(rate) => write!(f, "{origin}: waiting {left} to keep to --rate {rate}"),
            Reason::Quota => write!(
                f,
                "{origin}: its quota is spent; waiting {left} for the reset"
            ),
            Reason::Told => write!(f, "{origin} asked for a pause; waiting {left}"),
            Reason::Throttled => write!(f, "{origin} says too many requests; waiting {left}"),
            Reason::Down(last) => write!(f, "{origin} is down; waiting up to {left}: {last}"),
            Reason::Forbidden(last) => write!(
                f,
                "{origin} refuses requests that it once accepted; trying once a minute, for up to {left}: {last}"
            ),
            Reason::Backoff(last) => write!(f, "{origin}: waiting {left} to try again: {last}"),
        }
    }
}
