//! When each request may go: rates, quotas, retries and outages.
//!
//! Nothing here does I/O or reads a clock. The [`Scheduler`] is handed jobs and told the time; it
//! says which job may send its next hop, and is told how that hop landed.

mod gate;
mod hints;
mod line;
mod notice;
mod quota;
mod rate;
mod retry;
mod scheduler;
mod standing;
#[cfg(test)]
mod tests;
mod throttle;

use std::sync::Arc;
use std::time::Duration;

pub use hints::Hints;
pub use notice::Wait;
pub use rate::Rate;
pub use scheduler::{Scheduler, Ticket};

/// Longer spans are cut to this, so that adding one to an `Instant` cannot overflow.
const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// `https://host:port`. Each has one gate, shared by all lanes.
pub type Origin = Arc<str>;

/// The rules of one lane, which carries the requests of one HTTP step.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The most hops in flight.
    pub jobs: usize,
    pub side_effects: bool,
    /// Ceilings for each host that the lane reaches. They bind the other lanes to that host too.
    pub rates: Vec<Rate>,
    pub retry_for: Duration,
    pub retries: Option<u32>,
    pub max_wait: Duration,
    pub keep_going: bool,
    pub record_chosen_hosts: bool,
    /// From `--max-failures`, which must also bound the tries of a wrong password.
    pub max_failures: Option<u64>,
    pub has_password: bool,
}

impl Policy {
    /// Whether requests fail during an outage, rather than wait for it or stop the run.
    fn fails_fast(&self) -> bool {
        self.keep_going || self.record_chosen_hosts
    }

    fn never_retries(&self) -> bool {
        self.retries == Some(0) || self.retry_for.is_zero()
    }
}

/// What the scheduler needs to know of a job.
pub trait Work {
    /// The last failure with the server's reason, secrets masked.
    fn last_failure(&self) -> String;
}

/// How a hop ended.
pub struct Landing<J> {
    pub health: Health,
    pub hints: Hints,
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
    /// A 429, or a 403 or 503 for which [`Hints::says_when`].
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
    /// Final, and handed back through [`Event::GaveUp`]. A host's first refusals are held until
    /// some request is accepted or no other can go, so that a wrong key stops the run before any
    /// record is written as failed.
    Refused(J),
}

/// What the scheduler has to tell.
pub enum Event<J> {
    /// The job will not be sent again. `unsent` says why when this hop was never tried; otherwise
    /// the job knows its last failure.
    GaveUp { job: J, unsent: Option<String> },
    /// A long wait starts.
    Wait(Wait),
    /// The run must stop, with this message. Nothing is admitted afterwards.
    Stop(String),
}
