//! The messages that say why a host's failures or limits stop the run, and why a request was never
//! sent.

use std::time::Duration;

use super::breaker::WaitLimit;
use super::event::{Health, HopFailure};
use super::policy::Policy;
use super::rate::Rate;
use crate::duration::show_roughly as span;

const KEEP_GOING: &str = "--keep-going fails records instead of stopping";

const FAIL_ON: &str = "--fail-on makes a status final and no reason to stop";

pub(super) fn waited_too_long(
    origin: &str,
    cause: Health,
    limit: WaitLimit,
    policy: &Policy,
    last: &HopFailure,
) -> String {
    let (what, flag, waited) = match (limit, cause) {
        (WaitLimit::RetryFor, _) => ("has failed every request", "--retry-for", policy.retry_for),
        (_, Health::Trouble) => ("has been down", "--max-wait", policy.max_wait),
        (_, Health::Throttled) => ("has been paused", "--max-wait", policy.max_wait),
        _ => ("has refused every request", "--max-wait", policy.max_wait),
    };
    let fail_on = match last.status {
        ..400 => String::new(),
        status => format!("--fail-on {status} makes that status final and no sign of an outage; "),
    };
    format!(
        "{origin} {what} for {}: {} (a longer {flag} waits longer; {fail_on}{KEEP_GOING})",
        span(waited),
        last.text
    )
}

/// `last` is the throttled response that asked for the pause. There is none if a quota has run out.
pub(super) fn pause_too_long(
    origin: &str,
    pause: Duration,
    policy: &Policy,
    last: Option<&HopFailure>,
) -> String {
    let pause = span(pause);
    let most = span(policy.max_wait);
    let cause = match last {
        Some(last) => format!("{origin} asks for a pause of {pause}: {}", last.text),
        None => format!("the quota at {origin} is spent for the next {pause}"),
    };
    format!("{cause} (that is more than --max-wait {most}; raise it to wait; {KEEP_GOING})")
}

pub(super) fn rate_too_low(origin: &str, rate: Rate, wait: Duration, policy: &Policy) -> String {
    format!(
        "--rate {rate} allows no more requests to {origin}; come back in {} (that is more than --max-wait {}; raise it to wait)",
        span(wait),
        span(policy.max_wait)
    )
}

/// Why the run stops for failures that waiting will not cure.
#[derive(Clone, Copy)]
pub(super) enum Hopeless {
    /// A read-only request that once succeeded has failed, or the credentials of a write were
    /// refused.
    Changed { health: Health, was_accepted: bool },
    /// This many requests were refused, and none was accepted.
    AllRefused(u32),
    /// This many read-only requests in a row failed in the same way.
    AllRejected(u32),
    /// This many writes in a row failed in the same way.
    SideEffects(u32, Health),
}

impl Hopeless {
    pub fn message(self, origin: &str, last: &HopFailure) -> String {
        const CREDENTIALS: &str = "check that the credentials are valid and have credit; ";
        let (what, advice) = match self {
            Self::Changed {
                health: Health::Rejected,
                ..
            } => ("now fails requests that it once answered".into(), ""),
            Self::Changed {
                was_accepted: true, ..
            } => ("no longer accepts the credentials".into(), CREDENTIALS),
            Self::Changed { .. } => ("does not accept the credentials".into(), CREDENTIALS),
            Self::AllRefused(1) => ("refused the first request".into(), CREDENTIALS),
            Self::AllRefused(count) => (
                format!("refused all of the first {count} requests"),
                CREDENTIALS,
            ),
            Self::AllRejected(count) => (format!("failed {count} requests in a row alike"), ""),
            Self::SideEffects(count, Health::InDoubt) => (
                format!("failed {count} side effects in a row, which may have been acted on"),
                "",
            ),
            Self::SideEffects(count, _) => (format!("rejected {count} side effects in a row"), ""),
        };
        format!(
            "{origin} {what}: {} ({advice}{FAIL_ON}; {KEEP_GOING})",
            last.text
        )
    }
}

pub(super) fn unsent_while_down(origin: &str, last: &HopFailure) -> String {
    format!("not sent, since {origin} is down: {}", last.text)
}

pub(super) fn unsent_while_paused(origin: &str, pause: Duration) -> String {
    format!(
        "not sent, since {origin} takes no requests for the next {}",
        span(pause)
    )
}
