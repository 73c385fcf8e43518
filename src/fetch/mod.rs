//! One job's life: its attempts, redirects and pages, and the answers that come of it.

mod attempt;
mod batch;
mod body_budget;
mod correlation;
mod delivery;
mod freshness;
mod job;
mod pages;
mod probe;
mod redirect;
mod regroup;
mod renewal;
mod retry;
mod revalidation;

pub use self::attempt::{AttemptContext, Meter};
pub use self::batch::{Batch, JobRequest};
pub use self::body_budget::{BodyBudget, WindowRoom};
pub use self::delivery::{Completion, Delivery};
pub use self::freshness::DEFAULT_TTL;
pub use self::job::{Job, JobQueue, NewRequest, StaleAnswer};
pub use self::regroup::JobEnd;
