//! What a record holds while other records with an equal key must wait for it.

use std::time::Duration;

use super::step::Step;
use crate::cache::FileKey;
use crate::resolve::MemoryKey;

/// Keys that only one record at a time may hold.
pub struct Lock {
    pub keys: Vec<MemoryKey>,
    /// How many of the keys the record still waits for.
    pub awaited: usize,
    /// The step at which the record asked for the keys.
    pub step: &'static Step,
    /// The record holds the keys until it has passed the step with this index.
    pub last_step: usize,
    /// The record or its items may have sent a write while it held the keys.
    pub has_written: bool,
    pub once: Option<OnceKey>,
}

/// The key of a record whose write must be sent only once for each key.
pub struct OnceKey {
    pub key: FileKey,
    /// For how long a side effect counts, unless that is for ever.
    pub lifetime: Option<Duration>,
    /// The record has claimed the key, and must give it back.
    pub is_claimed: bool,
    /// The key was done before the record came, so only a receipt may answer the record.
    pub was_done: bool,
    /// The service has done what the record asked.
    pub is_carried_out: bool,
}

impl Lock {
    pub fn new(keys: Vec<MemoryKey>, step: &'static Step, last_step: usize) -> Self {
        Self {
            keys,
            awaited: 0,
            step,
            last_step,
            has_written: false,
            once: None,
        }
    }
}
