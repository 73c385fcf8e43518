//! Which failures are tried again, and what each says of the host.

use super::endpoint::Endpoint;
use super::redirect::RedirectChain;
use crate::client::{Cause, TransportError, refusal_hint, refuses_secret};
use crate::failure::{Failure, Kind};
use crate::host::{Health, RateLimitHeaders};
use crate::response::{Meaning, Response, RetryCause, status_failure};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RetryDecision {
    Retry,
    RetryIfHostFailed,
    /// Final, but the scheduler first sees whether other requests are refused too.
    Refused,
    /// The request was held back by the allowance or a quota, so it has not failed.
    Denied,
    None,
}

pub struct AttemptError {
    pub failure: Failure,
    pub health: Health,
    pub decision: RetryDecision,
}

impl AttemptError {
    pub fn without_retry(failure: Failure, health: Health) -> Self {
        Self {
            failure,
            health,
            decision: RetryDecision::None,
        }
    }

    pub fn of_status(
        page: &Response,
        limits: &RateLimitHeaders,
        chain: &RedirectChain,
        endpoint: &Endpoint,
    ) -> Self {
        let (status, mut failure) = (page.status, status_failure(page, endpoint.rules.secrets));
        let credentials = chain.request.credentials.as_ref();
        let is_refused = matches!(status, 402 | 403 | 407)
            || refuses_secret(status, &page.headers, &page.body, credentials);
        if let Some(advice) = refusal_hint(status, &page.headers, credentials) {
            failure.cause = format!(
                "{} ({})",
                failure.cause,
                endpoint.rules.secrets.scrub(advice)
            );
        }
        let passing = match status {
            503 => true,
            501 | 505 => false,
            408 | 500..600 => !chain.has_side_effects(endpoint),
            _ => false,
        };
        let (health, decision) = match endpoint.rules.statuses.meaning(status) {
            Some(Meaning::Fail) => (Health::Answered, RetryDecision::None),
            _ if status == 429 || matches!(status, 403 | 503) && limits.says_when() => {
                (Health::Throttled, RetryDecision::Retry)
            }
            _ if passing => (Health::Trouble, RetryDecision::Retry),
            Some(Meaning::Retry) if status >= 500 && counts_each_attempt(chain, endpoint) => {
                (Health::InDoubt, RetryDecision::Retry)
            }
            Some(Meaning::Retry) if status >= 500 => (Health::Trouble, RetryDecision::Retry),
            Some(Meaning::Retry) if status == 202 => (Health::Pending, RetryDecision::Retry),
            Some(Meaning::Retry) => (Health::NotReady, RetryDecision::Retry),
            _ if is_refused => (Health::Refused, RetryDecision::Refused),
            _ if status >= 500 && chain.has_side_effects(endpoint) => {
                (Health::InDoubt, RetryDecision::None)
            }
            _ => (Health::Answered, RetryDecision::None),
        };
        Self {
            failure,
            health,
            decision,
        }
    }

    pub fn of_transport(
        error: &TransportError,
        chain: &RedirectChain,
        endpoint: &Endpoint,
    ) -> Self {
        let asked = |cause| endpoint.retry_on.contains(&cause);
        let (kind, retried) = match error.kind {
            Cause::Connect | Cause::TokenDelayed(_) => (Kind::Connect, true),
            Cause::Timeout => (
                Kind::Timeout,
                !error.sent || chain.only_reads() || asked(RetryCause::Timeout),
            ),
            Cause::Connection => (
                Kind::Connection,
                !error.sent || !chain.has_side_effects(endpoint) || asked(RetryCause::Connection),
            ),
            Cause::UnknownHost => (Kind::Dns, false),
            Cause::Tls => (Kind::Tls, false),
            Cause::TooLarge => (Kind::TooLarge, false),
            Cause::Unreadable => (Kind::Response, false),
            Cause::Blocked | Cause::Denied => (Kind::Blocked, false),
            Cause::ProxyRefused | Cause::TokenRefused => (Kind::Auth, false),
            Cause::Unsendable => (Kind::Template, false),
            Cause::Disk(kind) => (kind, false),
        };
        let mut failure = Failure::new(kind, endpoint.rules.secrets.scrub(&error.message));
        let (health, decision) = match kind {
            _ if error.kind == Cause::Denied => (Health::Unknown, RetryDecision::Denied),
            _ if matches!(error.kind, Cause::TokenDelayed(_)) => {
                (Health::Throttled, RetryDecision::Retry)
            }
            _ if retried && error.sent && counts_each_attempt(chain, endpoint) => {
                (Health::InDoubt, RetryDecision::Retry)
            }
            _ if retried => (Health::Trouble, RetryDecision::Retry),
            Kind::Auth => (Health::Refused, RetryDecision::Refused),
            Kind::TooLarge | Kind::Response => (Health::Answered, RetryDecision::None),
            Kind::Timeout | Kind::Connection => {
                failure.hint = Some(
                    "the server may have acted on it, so it is not sent again; --retry-on timeout,connection would",
                );
                match chain.has_side_effects(endpoint) {
                    true => (Health::InDoubt, RetryDecision::None),
                    false => (Health::Trouble, RetryDecision::RetryIfHostFailed),
                }
            }
            _ => (Health::Unknown, RetryDecision::None),
        };
        Self {
            failure,
            health,
            decision,
        }
    }
}

/// In an outage attempts are not counted, but `--retries` must bound those that a server may act on.
fn counts_each_attempt(chain: &RedirectChain, endpoint: &Endpoint) -> bool {
    chain.has_side_effects(endpoint) && endpoint.policy.retries.is_some()
}
