//! Gets an answer at the least cost: from memory, a request already under way, the cache file, a
//! place in a batch, or at last a request of its own.

mod keeper;
mod lookups;
mod memory;
mod queue;
mod reader;
mod workers;

use std::sync::Arc;

pub use self::lookups::{Asked, Lookups, Resolution, Situation};
pub use self::workers::Load;

use crate::cache::{CacheFile, Findings};
use crate::fetch::Delivery;
use crate::output::Journal;
use crate::report::Reporter;
use crate::secret::Secrets;
use crate::step::MemoryKey;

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
    Shared(MemoryKey),
    Own {
        waiter: Waiter,
        record: u64,
    },
}

impl Claim {
    pub fn record(self) -> Option<u64> {
        match self {
            Self::Shared(_) => None,
            Self::Own { record, .. } => Some(record),
        }
    }
}
