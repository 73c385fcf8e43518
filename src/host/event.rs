//! What the scheduler is told of each attempt, and what it tells in turn.

use std::ops::Range;
use std::time::Duration;

use smallvec::SmallVec;

use super::headers::RateLimitHeaders;
use super::policy::Origin;
use super::rate::Rate;
use super::wait::Wait;

/// What the scheduler needs to know of a job.
pub trait Work {
    /// Whether any hop (HTTP request) of the job has been tried.
    fn has_begun(&self) -> bool;
    /// Whether the job has some of the values of a batch that has already been sent. Such a job
    /// goes before other jobs of the same rank in the input.
    fn is_part(&self) -> bool;
    /// How many bytes the records put into the request. A larger request may well cost more.
    fn size(&self) -> u64;
}

/// How a hop ended.
pub struct AttemptResult<J> {
    pub health: Health,
    pub failure: Option<HopFailure>,
    pub limits: RateLimitHeaders,
    /// The HTTP exchanges made. A login handshake takes several, and each counts towards the rate.
    pub exchanges: u32,
    pub next: Next<J>,
    /// A probe: a job that can send this hop again later, to test the host. It is there if the hop
    /// succeeded and the scheduler asked for one.
    pub probe: Option<J>,
    pub cost: Cost,
    /// Why a stored quota (a long `--rate` that the cache file counts across runs) held a request
    /// of the hop back, if it did.
    pub denial: Option<Denial>,
}

impl<J> Default for AttemptResult<J> {
    fn default() -> Self {
        Self {
            health: Health::Unknown,
            failure: None,
            limits: RateLimitHeaders::default(),
            exchanges: 0,
            next: Next::Done,
            probe: None,
            cost: Cost::default(),
            denial: None,
        }
    }
}

#[derive(Clone, Default)]
pub struct HopFailure {
    /// The failure with the server's reason, secrets masked.
    pub text: String,
    /// The HTTP status, or zero when no response came.
    pub status: u16,
    /// A hash that is the same for failures which differ only in ids and numbers. Many such
    /// failures in a row stop the run.
    pub signature: u64,
}

/// What some answers said that they cost.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub sum: f64,
    /// How many answers told a cost, and how many did not.
    pub told: u64,
    pub untold: u64,
    /// How many requests were sent and then timed out. The service may well have billed them.
    pub timeouts: u64,
}

/// Why the cache file did not let a request go.
pub enum Denial {
    /// Other runs have used up this rate. The duration is the wait until it has room again.
    Spent(Rate, Duration),
    /// The request could not be counted in the cache file, for this reason.
    Unrecorded(String),
}

/// What a hop showed of its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// An answer, a "not found", or a redirect to another host.
    Succeeded,
    /// A failure that is about its own request: a 404, 409 or 410, or a status in `--fail-on`. The
    /// host is there, but a gateway can send such a status while the service behind it is down.
    Answered,
    /// A redirect within the host, which may come before any look at the credentials.
    Redirected,
    /// `--retry-when`, or a 202: the answer is being made, and is polled for.
    Pending,
    /// A status below 500 that the user has named in `--retry-on`. It is retried, but shows that
    /// the host is alive.
    NotReady,
    /// The service says that it is asked too much.
    Throttled,
    /// Any other failure that is retried, such as a reset or a 500.
    Trouble,
    /// A request that may not be repeated failed, and the server may have acted on it.
    InDoubt,
    /// The credentials were refused: a 401, 402 or 407, or a refused proxy login or token request.
    Refused,
    /// A 403, which may be about the record, about the credentials, or a ban for a while.
    Forbidden,
    /// Any other failure that is not retried, such as a 400, a `--fail-when` or a login page.
    Rejected,
    /// The hop says nothing of the host.
    Unknown,
}

impl Health {
    pub(super) fn is_not_ready(self) -> bool {
        matches!(self, Self::Pending | Self::NotReady)
    }

    /// Whether the hop failed in a way that waiting a moment may cure.
    pub(super) fn is_transient(self) -> bool {
        matches!(self, Self::Throttled | Self::Trouble)
    }
}

/// What a job wants after a hop.
pub enum Next<J> {
    Done,
    /// A redirect or the next page: a new hop, with a fresh retry budget.
    Follow(Origin, J),
    Retry(J),
    /// The job has failed, and is sent again only if its host turns out to be at fault. Otherwise it
    /// comes back through [`HostEvent::GaveUp`]. So a key that has expired stops the run before any
    /// record is written as failed.
    Final(J),
    /// `--max-requests`, `--budget` or a stored quota held a request back, so the hop goes back into
    /// the queue.
    Denied(J),
}

/// What the scheduler has to tell.
pub enum HostEvent<J> {
    /// The job will not be sent again. If its hop was never tried, `unsent` says why. Otherwise the
    /// job knows its last failure.
    GaveUp { job: J, unsent: Option<String> },
    /// A long wait starts.
    Wait(Wait),
    /// A host whose outage was announced answers again. The outage lasted this long.
    Back(Origin, Duration),
    /// The run must stop, with this message. Nothing is admitted afterwards.
    Stop(String),
}

/// What the scheduler is told of the records that wait for it.
#[derive(Clone, PartialEq)]
pub struct Demand {
    /// Only jobs of this order (rank in the input) or less may go, because memory is short, or
    /// because earlier records may be enough for `--limit`.
    pub last_admissible: u64,
    /// False once every job of the run has been submitted, so that no job need wait for another.
    pub more_to_come: bool,
    /// The orders (ranks in the queue) of the records between reading and writing, as ranges. The
    /// oldest record's range is the first.
    pub open: SmallVec<[Range<u64>; 2]>,
    /// The oldest record needs no job of a higher order. Jobs up to this order may go even when
    /// little is left of what the run may spend.
    pub needed_by_oldest: u64,
}

impl Default for Demand {
    fn default() -> Self {
        Self {
            last_admissible: u64::MAX,
            more_to_come: true,
            open: SmallVec::from_elem(0..u64::MAX, 1),
            needed_by_oldest: 0,
        }
    }
}
