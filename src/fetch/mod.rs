//! One job's life: its attempts, redirects and pages, up to the answers for its requests.
//!
//! Nothing here knows what a request is for. Each request carries a requester of the caller's own
//! type `R`, which comes back with its result.

mod attempt;
mod batch;
mod batching;
mod budget;
mod correlation;
mod end;
mod endpoint;
mod freshness;
mod job;
mod judging;
mod node_results;
mod pages;
mod paging;
mod probe;
mod redirect;
mod regroup;
mod renewal;
mod request;
mod result_link;
mod retry;
mod revalidation;

pub use self::attempt::{Attempt, HopContext, HopObserver};
pub use self::batch::Batch;
pub use self::batching::{Batching, Correlation};
pub use self::budget::{MEMORY_BOUND, MemoryBudget, WindowRoom};
pub use self::end::{Fetched, JobEnd, Standing};
pub use self::endpoint::{BodyUse, Endpoint, EndpointState};
pub use self::freshness::{CacheControl, DEFAULT_TTL};
pub use self::job::{Job, StaleAnswer};
pub use self::node_results::NodeResults;
pub use self::paging::Paging;
pub use self::request::{BatchValues, JobRequest};
pub use self::result_link::ResultLink;
