//! When each request may go: rates, quotas, retries and outages.
//!
//! Nothing here does I/O or reads a clock. The [`Scheduler`] is handed jobs and told the time; it
//! says which job may send its next hop (one HTTP request), and is told how that attempt ended.

mod adaptive;
mod breaker;
mod concurrency;
mod congestion;
mod event;
mod guard;
mod headers;
mod ledger;
mod notice;
mod pace;
mod policy;
mod probes;
mod queue;
mod quota;
mod rate;
mod reset;
mod retry;
mod scheduler;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod ticket;
mod wait;

pub use self::event::{
    AttemptResult, Cost, Demand, Denial, Health, HopFailure, HostEvent, Next, Work,
};
pub use self::guard::HostGuard;
pub use self::headers::RateLimitHeaders;
pub use self::ledger::{Allowance, Spending, rounded};
pub use self::policy::{Origin, Policy};
pub use self::probes::PROBES_KEPT;
pub use self::rate::{Rate, time_for};
pub use self::scheduler::Scheduler;
pub use self::ticket::Ticket;
pub use self::wait::Wait;
