//! One request's life: its attempts, redirects and pages, and the answers that come of it.

mod attempt;
mod batch;
pub mod delivery;
mod job;
mod pages;
mod redirect;
mod retry;
mod revalidation;

pub use self::batch::{Batch, Batching, Correlation};
pub use self::delivery::Delivery;
pub use self::job::{Job, JobItem, StaleAnswer};
pub use self::pages::Paging;
