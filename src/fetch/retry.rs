//! Which failures are tried again, and what each says of the host.

use std::hash::{Hash, Hasher};

use xxhash_rust::xxh3::Xxh3;

use super::endpoint::Endpoint;
use super::redirect::RedirectChain;
use crate::client::{Cause, TransportError, refusal_hint, refuses_secret};
use crate::failure::{Failure, Kind};
use crate::host::{Health, HopFailure};
use crate::response::{Answer, Meaning, Response, RetryCause};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RetryDecision {
    Retry,
    /// The request is sent again only if the scheduler finds that its host was at fault.
    Final,
    /// The request was held back by `--max-requests`, `--budget` or a quota, so it has not failed.
    Denied,
    /// The request has failed at once, whatever the state of its host.
    None,
}

pub struct AttemptError {
    pub failure: Failure,
    pub health: Health,
    pub decision: RetryDecision,
    /// Whether the server did what was asked, though the request has failed.
    pub acted: bool,
    /// The response to a batch reports an error, which a single bad value may have caused.
    pub may_be_one_value: bool,
    /// The response as an answer, if only this step finds fault with it. Other steps may share it.
    pub answer: Option<Box<Answer>>,
}

impl AttemptError {
    pub fn new(failure: Failure, health: Health, decision: RetryDecision) -> Self {
        Self {
            acted: matches!(failure.kind, Kind::TooLarge | Kind::Response | Kind::Save),
            failure,
            health,
            decision,
            may_be_one_value: false,
            answer: None,
        }
    }

    /// A failure that is not retried, and that the host may give for every request.
    pub fn rejected(failure: Failure, endpoint: &Endpoint) -> Self {
        let decision = if endpoint.policy.side_effects {
            RetryDecision::None
        } else {
            RetryDecision::Final
        };
        Self::new(failure, Health::Rejected, decision)
    }

    /// The service says that it is asked too much.
    pub fn throttled(failure: Failure) -> Self {
        Self::new(failure, Health::Throttled, RetryDecision::Retry)
    }

    /// The answer is still being made, and is polled for.
    pub fn pending(failure: Failure) -> Self {
        Self::new(failure, Health::Pending, RetryDecision::Retry)
    }

    /// Classifies a response that has failed, and was not throttled.
    pub fn of_response(
        mut failure: Failure,
        page: &Response,
        chain: &RedirectChain,
        endpoint: &Endpoint,
    ) -> Self {
        let status = page.status;
        let has_side_effects = chain.has_side_effects(endpoint);
        let credentials = chain.request.credentials.as_ref();
        if let Some(advice) = refusal_hint(status, &page.headers, credentials) {
            let advice = endpoint.rules.secrets.scrub(advice);
            failure.cause = format!("{} ({advice})", failure.cause);
        }
        // A 402 to a write is about one payment, such as a declined card, and so is no refusal of
        // the credentials.
        let is_refused = status == 407
            || status == 402 && !has_side_effects
            || refuses_secret(status, &page.headers, &page.body, credentials);
        let is_transient = match status {
            // Cloudflare could not connect to the service, so the request has not reached it.
            521 | 523 | 525 | 526 => true,
            501 | 505 => false,
            408 | 500..600 => !has_side_effects,
            _ => false,
        };
        let (health, decision) = match endpoint.rules.statuses.meaning(status) {
            Some(Meaning::Fail) => (Health::Answered, RetryDecision::None),
            Some(Meaning::Answer) => return Self::rejected(failure, endpoint),
            _ if is_transient => (Health::Trouble, RetryDecision::Retry),
            Some(Meaning::Retry) if status >= 500 && counts_each_attempt(chain, endpoint) => {
                (Health::InDoubt, RetryDecision::Retry)
            }
            Some(Meaning::Retry) if status >= 500 => (Health::Trouble, RetryDecision::Retry),
            Some(Meaning::Retry) => (Health::NotReady, RetryDecision::Retry),
            _ if is_refused => (Health::Refused, RetryDecision::Final),
            _ if status == 403 => (Health::Forbidden, RetryDecision::Final),
            _ if status >= 500 && has_side_effects => (Health::InDoubt, RetryDecision::None),
            _ if matches!(status, 404 | 409 | 410) => (Health::Answered, RetryDecision::None),
            _ => return Self::rejected(failure, endpoint),
        };
        Self::new(failure, health, decision)
    }

    /// What the scheduler is told of the failure.
    pub fn for_scheduler(&self) -> HopFailure {
        let failure = &self.failure;
        let mut hasher = Xxh3::new();
        // Writes that were forbidden, or that failed though the server may have acted, count as
        // alike, whatever their words. The scheduler stops the run after many failures in a row
        // with the same hash.
        if !matches!(self.health, Health::InDoubt | Health::Forbidden) {
            failure.status.hash(&mut hasher);
            // A word with a digit is most likely an id, a time or the record's own value.
            let words = failure
                .cause
                .split(|c: char| !c.is_alphanumeric() && c != '-');
            for word in words.filter(|word| !word.contains(|c: char| c.is_ascii_digit())) {
                hasher.write(word.as_bytes());
            }
        }
        HopFailure {
            text: failure.to_string(),
            status: failure.status.unwrap_or(0),
            signature: hasher.finish(),
        }
    }

    /// Classifies an attempt that got no usable response.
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
            Kind::Auth => (Health::Refused, RetryDecision::Final),
            Kind::Dns | Kind::Tls => return Self::rejected(failure, endpoint),
            Kind::TooLarge | Kind::Response => (Health::Answered, RetryDecision::None),
            Kind::Timeout | Kind::Connection => {
                failure.hint = Some(
                    "the server may have acted on it, so it is not sent again; --retry-on timeout,connection would",
                );
                if chain.has_side_effects(endpoint) {
                    (Health::InDoubt, RetryDecision::None)
                } else {
                    (Health::Trouble, RetryDecision::Final)
                }
            }
            _ => (Health::Unknown, RetryDecision::None),
        };
        Self::new(failure, health, decision)
    }
}

/// Whether every attempt counts against `--retries`. Attempts in an outage usually do not count, but
/// the user has bounded how often a write may be repeated.
fn counts_each_attempt(chain: &RedirectChain, endpoint: &Endpoint) -> bool {
    chain.has_side_effects(endpoint) && endpoint.policy.retries.is_some()
}
