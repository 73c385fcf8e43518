//! Gets an answer at the least cost: from memory, a request already under way, the cache file, a
//! place in a batch, or at last a request of its own.

mod basket;
mod cache_file;
mod delivery;
mod guard;
mod job;
mod keeper;
mod lookups;
mod memory;
mod outbox;
mod pages;
mod reader;
mod retry;
mod revalidation;
mod service;
mod trip;
mod workers;

use std::sync::Arc;

pub use basket::{Batching, Tie};
pub use cache_file::{CacheFile, Freshness};
pub use guard::HostGuard;
pub use lookups::{Asked, Lookups, Resolution, Situation};
pub use pages::Paging;
pub use service::{Ask, Reuse, Service};
pub use workers::Load;

use self::cache_file::Findings;
use self::delivery::Delivery;
use self::service::Key;
use crate::report::Reporter;
use crate::secret::Secrets;
use crate::stream::output::Journal;

/// What every thread of the lookups shares.
pub struct Context {
    pub uuid_seed: u128,
    pub reporter: &'static Reporter,
    pub secrets: &'static Secrets,
    pub cache: Option<&'static CacheFile>,
    pub journal: Option<Arc<Journal>>,
    pub notify: Box<dyn Fn(Notice) + Send + Sync>,
}

/// News for the coordinator, which hands it to `Lookups::receive`.
pub enum Notice {
    Delivered(Vec<Delivery>),
    Found(Findings),
    AlarmMoved,
    Stop(String),
}

/// One ask of one record.
#[derive(Clone, Copy)]
pub struct Waiter {
    /// The record's place in the window.
    pub slot: u64,
    pub cell: u32,
    pub lane: u32,
}

/// Who gets a job's outcome.
#[derive(Clone, Copy)]
pub enum Claim {
    /// Everyone who waits on this key.
    Shared(Key),
    Own {
        waiter: Waiter,
        record: u64,
    },
}

impl Claim {
    fn record(self) -> Option<u64> {
        match self {
            Self::Shared(_) => None,
            Self::Own { record, .. } => Some(record),
        }
    }
}
