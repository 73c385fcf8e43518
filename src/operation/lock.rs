//! What a record holds while other records with an equal key must wait for it.

use super::step::Step;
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
    /// The record or its items may have sent a side effect while it held the keys.
    pub has_written: bool,
}
