//! Which failures are tried again, and what each says of the host.

use super::service::Service;
use super::trip::Trip;
use crate::client::{Fault, FaultKind, refusal_hint};
use crate::failure::{Failure, Kind};
use crate::pace::{Health, Hints};
use crate::response::{Meaning, RetryCause, status_failure};
use crate::store::Page;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    Retry,
    /// Final, but the scheduler first sees whether every request is refused.
    Refused,
    None,
}

pub struct Setback {
    pub failure: Failure,
    pub health: Health,
    pub remedy: Remedy,
}

impl Setback {
    pub fn without_remedy(failure: Failure, health: Health) -> Self {
        Self {
            failure,
            health,
            remedy: Remedy::None,
        }
    }

    pub fn of_status(page: &Page, hints: &Hints, trip: &Trip, service: &Service) -> Self {
        let (status, mut failure) = (page.status, status_failure(page, service.judge.secrets));
        if let Some(advice) = refusal_hint(status, &page.headers, trip.request.credentials.as_ref())
        {
            failure.cause = format!(
                "{} ({})",
                failure.cause,
                service.judge.secrets.scrub(advice)
            );
        }
        let passing = match status {
            503 => true,
            501 | 505 => false,
            408 | 500..600 => !trip.has_side_effects(service),
            _ => false,
        };
        let (health, remedy) = match service.judge.statuses.meaning(status) {
            Some(Meaning::Fail) => (Health::Answered, Remedy::None),
            _ if status == 429 || matches!(status, 403 | 503) && hints.says_when() => {
                (Health::Throttled, Remedy::Retry)
            }
            _ if passing => (Health::Trouble, Remedy::Retry),
            Some(Meaning::Retry) if status >= 500 && !counts_each_attempt(trip, service) => {
                (Health::Trouble, Remedy::Retry)
            }
            Some(Meaning::Retry) => (Health::NotReady, Remedy::Retry),
            _ if matches!(status, 401 | 403 | 407) => (Health::Refused, Remedy::Refused),
            _ => (Health::Answered, Remedy::None),
        };
        Self {
            failure,
            health,
            remedy,
        }
    }

    pub fn of_fault(fault: &Fault, trip: &Trip, service: &Service) -> Self {
        let asked = |cause| service.retry_on.contains(&cause);
        let (kind, retried) = match fault.kind {
            FaultKind::Connect => (Kind::Connect, true),
            FaultKind::Timeout => (
                Kind::Timeout,
                !fault.sent || trip.only_reads() || asked(RetryCause::Timeout),
            ),
            FaultKind::Connection => (
                Kind::Connection,
                !fault.sent || !trip.has_side_effects(service) || asked(RetryCause::Connection),
            ),
            FaultKind::UnknownHost => (Kind::Dns, false),
            FaultKind::Tls => (Kind::Tls, false),
            FaultKind::TooLarge => (Kind::TooLarge, false),
            FaultKind::Encoding => (Kind::Response, false),
            FaultKind::Blocked => (Kind::Blocked, false),
            FaultKind::ProxyRefused | FaultKind::TokenRefused => (Kind::Auth, false),
            FaultKind::Unsendable => (Kind::Template, false),
            FaultKind::Disk(kind) => (kind, false),
        };
        let mut failure = Failure::new(kind, service.judge.secrets.scrub(&fault.message));
        let (health, remedy) = match kind {
            _ if retried && fault.sent && counts_each_attempt(trip, service) => {
                (Health::NotReady, Remedy::Retry)
            }
            _ if retried => (Health::Trouble, Remedy::Retry),
            Kind::Auth => (Health::Refused, Remedy::Refused),
            Kind::TooLarge | Kind::Response => (Health::Answered, Remedy::None),
            Kind::Timeout | Kind::Connection => {
                failure.hint = Some(
                    "the server may have acted on it, so it is not sent again; --retry-on timeout,connection would",
                );
                (Health::Unknown, Remedy::None)
            }
            _ => (Health::Unknown, Remedy::None),
        };
        Self {
            failure,
            health,
            remedy,
        }
    }
}

/// In an outage attempts are not counted, but `--retries` must bound those that a server may act on.
fn counts_each_attempt(trip: &Trip, service: &Service) -> bool {
    trip.has_side_effects(service) && service.policy.retries.is_some()
}
