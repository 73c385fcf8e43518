//! What the scheduler is told of each attempt, and what it tells in turn.

use super::breaker::Stamp;
use super::headers::RateLimitHeaders;
use super::notice::Wait;
use super::policy::Origin;
use super::queue::Rank;
use super::retry::RetryBudget;

/// What the scheduler needs to know of a job.
pub trait Work {
    /// The last failure with the server's reason, secrets masked.
    fn last_failure(&self) -> String;
}

/// How a hop ended.
pub struct AttemptResult<J> {
    pub health: Health,
    pub limits: RateLimitHeaders,
    /// HTTP exchanges made. Above 1 for an authentication handshake, which the rate is charged for.
    pub exchanges: u32,
    pub next: Next<J>,
}

/// What a hop showed of its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// Any final status, those in `--fail-on` too.
    Answered,
    /// `--retry-when`, or `--retry-on` of a status that shows a live host.
    NotReady,
    /// A 429, or a 403 or 503 for which [`RateLimitHeaders::says_when`].
    Throttled,
    /// Any other failure that is retried.
    Trouble,
    /// A 401, 403 or 407, or a refused proxy login or token request.
    Refused,
    /// Says nothing of the host.
    Unknown,
}

/// What a job wants after a hop.
pub enum Next<J> {
    Done,
    /// A redirect or the next page: a new hop, with a fresh retry budget.
    Follow(Origin, J),
    Retry(J),
    /// Final, and handed back through [`HostEvent::GaveUp`]. A host's first refusals are held until
    /// some request is accepted or no other can go, so that a wrong key stops the run before any
    /// record is written as failed.
    Refused(J),
}

/// What the scheduler has to tell.
pub enum HostEvent<J> {
    /// The job will not be sent again. `unsent` says why when this hop was never tried; otherwise
    /// the job knows its last failure.
    GaveUp { job: J, unsent: Option<String> },
    /// A long wait starts.
    Wait(Wait),
    /// The run must stop, with this message. Nothing is admitted afterwards.
    Stop(String),
}

pub type HostId = u64;

/// Leave to send one hop. It goes back to [`Scheduler::finish`].
#[must_use]
pub struct Ticket {
    pub(super) host: HostId,
    pub(super) step: usize,
    pub(super) rank: Rank,
    pub(super) budget: RetryBudget,
    pub(super) sent: Stamp,
}

/// What the scheduler is told of the records that wait for it.
#[derive(Clone, Copy, PartialEq)]
pub struct Demand {
    /// While memory is short, only jobs of this order or less may go.
    pub last_admissible: u64,
    /// False once the input has ended and every job has been submitted.
    pub more_to_come: bool,
    /// No more input is read until a waiting record ends.
    pub window_is_full: bool,
}

impl Default for Demand {
    fn default() -> Self {
        Self {
            last_admissible: u64::MAX,
            more_to_come: true,
            window_is_full: false,
        }
    }
}
