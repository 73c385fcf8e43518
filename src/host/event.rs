//! What the scheduler is told of each attempt, and what it tells in turn.

use std::time::Instant;

use super::headers::RateLimitHeaders;
use super::notice::Wait;
use super::policy::Origin;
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
    /// A job that sends this hop again, if it succeeded and [`Ticket::wants_probe`].
    pub probe: Option<J>,
}

/// What a hop showed of its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// An answer, a miss, or a redirect to another host.
    Succeeded,
    /// Any other final status, those in `--fail-on` too. The host is there, but a gateway can send
    /// such a status while the service behind it is down.
    Answered,
    /// A redirect within the host, which may come before any look at the credentials.
    Redirected,
    /// `--retry-when`, or `--retry-on` of a status that shows a live host.
    NotReady,
    /// A 429, or a 403 or 503 for which [`RateLimitHeaders::says_when`].
    Throttled,
    /// Any other failure that is retried.
    Trouble,
    /// A side effect failed, and the server may have acted on it.
    InDoubt,
    /// A 401, 402, 403 or 407, or a refused proxy login or token request.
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
    /// Handed back through [`HostEvent::GaveUp`] once the refusal is known to be about this job, so
    /// that a wrong or expired key stops the run before any record is written as failed.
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

/// A job's place: its record's number, then the order of submission.
pub(super) type Rank = (u64, u64);

/// When a request was sent, and its place among those sent to its host, from 1.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub serial: u64,
    pub at: Instant,
}

/// What can be sent as a trial while a circuit is open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trial {
    /// The job whose failure opened the circuit.
    Own(Rank),
    /// A job that has not been tried, picked at random so that a run of bad records is left behind.
    Untried,
    /// The job whose last failure is longest ago.
    Tried,
    /// The first in input order, which side effects must keep.
    Oldest,
    /// A lookup that is known to succeed.
    Probe,
}

/// Leave to send one hop. It goes back to [`super::Scheduler::finish`].
#[must_use]
pub struct Ticket {
    pub(super) host: HostId,
    pub(super) step: usize,
    pub(super) rank: Rank,
    pub(super) budget: RetryBudget,
    pub(super) sent: Stamp,
    pub(super) trial: Option<Trial>,
    /// If this hop succeeds, the host would like to keep it as a probe.
    pub wants_probe: bool,
}

impl Ticket {
    pub(super) fn is_probe(&self) -> bool {
        self.trial == Some(Trial::Probe)
    }
}

/// What the scheduler is told of the records that wait for it.
#[derive(Clone, Copy, PartialEq)]
pub struct Demand {
    /// While memory is short, only jobs of this order or less may go.
    pub last_admissible: u64,
    /// False once every job of the run has been submitted. It matters only at a host that has never
    /// answered, where the run ends with exit 1 if every record has had its retries.
    pub more_to_come: bool,
}

impl Default for Demand {
    fn default() -> Self {
        Self {
            last_admissible: u64::MAX,
            more_to_come: true,
        }
    }
}
