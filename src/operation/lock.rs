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
    /// The step at which the record asked for the keys. When the keys are released, that step's answers
    /// are dropped, or its key of `--once` is stored.
    pub step: &'static Step,
    /// The record holds the keys until it has passed the step with this index.
    pub last_step: usize,
    /// The record or its items may have sent a write while it held the keys. The answers that
    /// memory holds for those keys may then be untrue, and are dropped.
    pub has_written: bool,
    pub once: Option<OnceKey>,
}

/// A record's key under `--once`, which sends a write only once for each key.
pub struct OnceKey {
    pub key: FileKey,
    /// For how long a write that was carried out keeps others with its key from being sent. `None`
    /// means for ever.
    pub lifetime: Option<Duration>,
    /// The record has claimed the key, which keeps other runs from sending for it, and must give it
    /// back.
    pub is_claimed: bool,
    /// The key's write had been carried out before the record came, so nothing is sent. Only a
    /// receipt (the stored answer to the record's own write in an earlier run) may answer the
    /// record.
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
