//! Puts the scanned chunks back into input order, since the threads that scan them finish out of
//! order.

use std::collections::BTreeMap;
use std::time::Instant;

use super::scanner::ScannedChunk;
use crate::capsule::Location;

#[derive(Default)]
pub struct Intake {
    /// The chunks that have been scanned and not yet taken, by index. `None` stands for the end of
    /// the input.
    arrived: BTreeMap<u64, anyhow::Result<Option<ScannedChunk>>>,
    next: u64,
    pub has_ended: bool,
    /// Under `--poll`, one pass over the input has been read. The next is asked for once no record
    /// is in progress.
    pub is_between_rounds: bool,
    /// Why the input ended early.
    pub error: Option<anyhow::Error>,
    /// When the latest chunk was taken. `None` if that chunk was small, which suggests that no more
    /// input is waiting.
    pub busy_at: Option<Instant>,
    /// The records and bytes taken so far.
    pub records: u64,
    pub consumed: u64,
}

impl Intake {
    pub fn add(&mut self, index: u64, chunk: anyhow::Result<Option<ScannedChunk>>) {
        self.arrived.insert(index, chunk);
    }

    /// If the next thing in order is the end of the input or a read error, records that and returns
    /// true.
    pub fn take_end(&mut self) -> bool {
        if self
            .arrived
            .get(&self.next)
            .is_none_or(|next| matches!(next, Ok(Some(_))))
        {
            return false;
        }
        self.has_ended = true;
        self.error = self.arrived.remove(&self.next).and_then(Result::err);
        true
    }

    /// The next chunk, if it has arrived. Call [`Self::take_end`] first.
    pub fn take_chunk(&mut self, now: Instant) -> Option<ScannedChunk> {
        let chunk = self.arrived.remove(&self.next)?.ok()??;
        self.next += 1;
        self.records = chunk.records;
        self.consumed = chunk.consumed;
        self.busy_at = chunk.is_busy.then_some(now);
        Some(chunk)
    }

    /// The first record of the next chunk, if that has arrived.
    pub fn next_record(&self) -> Option<&Location> {
        let chunk = self.arrived.get(&self.next)?.as_ref().ok()?.as_ref()?;
        chunk.entries.first()?.location()
    }
}
