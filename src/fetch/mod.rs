//! One job's life: its attempts, redirects and pages, and the answers that come of it.

mod attempt;
mod batch;
mod correlation;
mod delivery;
mod freshness;
mod job;
mod pages;
mod probe;
mod redirect;
mod retry;
mod revalidation;

pub use self::attempt::AttemptContext;
pub use self::batch::{Batch, JobItem};
pub use self::delivery::{Completion, Delivery};
pub use self::freshness::{DEFAULT_TTL, Ttl};
pub use self::job::{Job, JobQueue, NewRequest, StaleAnswer};
