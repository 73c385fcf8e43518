//! Runs each record of a chunk as far as it can go with the answers at hand. Only the records that
//! must wait are handed over one by one.

use std::sync::Arc;
use std::time::Instant;

use super::changes::Change;
use super::finished::FinishedRecords;
use super::record::Record;
use super::window::WindowEntry;
use crate::input::Chunk;
use crate::pool::Pool;
use crate::settings::Plan;
use crate::step::Workspace;

/// A chunk this large shows that more input is right behind it.
const BUSY_CHUNK: usize = 32 << 10;
/// Small records with large answers must not make a chunk grow without bound. Past this, they go
/// through the window, which applies answers only as fast as they are written.
const MOST_BYTES: usize = 4 << 20;

pub struct ScannedChunk {
    pub entries: Vec<WindowEntry>,
    /// By step, those of the records that still wait.
    pub cache_hits: Vec<u64>,
    /// The records and bytes read so far.
    pub records: u64,
    pub consumed: u64,
    pub is_busy: bool,
}

pub struct Scanner {
    plan: &'static Plan,
    pool: &'static Pool,
    pub workspace: Workspace,
    /// The records since the last one that must wait.
    finished: FinishedRecords,
}

impl Scanner {
    pub fn new(plan: &'static Plan, uuid_seed: u128, pool: &'static Pool) -> Self {
        Self {
            plan,
            pool,
            workspace: plan.workspace(uuid_seed),
            finished: FinishedRecords::new(plan, uuid_seed),
        }
    }

    /// `number` is that of the chunk's first record.
    pub fn scan(&mut self, chunk: &Chunk, mut number: u64, now: Instant) -> ScannedChunk {
        let plan = self.plan;
        // Its own count of references, which threads that work on other chunks do not touch.
        let file = Arc::<str>::from(&*chunk.file);
        let new_record = || Record::new(plan, file.clone(), chunk.bytes.clone());
        let (mut entries, mut record, mut bytes) = (Vec::new(), new_record(), 0);
        self.workspace.answers.set_time(now);
        for frame in &chunk.frames {
            self.workspace.answers.is_open = bytes + self.finished.bytes() < MOST_BYTES;
            record.start(frame, number, &mut self.workspace);
            number += u64::from(frame.kind.ends_record());
            if plan.changed_only {
                record.change = Some(Change::new(&plan.content_fingerprint, &record.capsule));
            }
            if record.is_plain() {
                self.finished.add(&record, false);
                continue;
            }
            bytes += self.finished.bytes();
            entries.extend(self.take_finished());
            // Out of order, one slow record would hold a whole chunk whose others are long gone.
            record.capsule.data.shrink(plan.unordered);
            bytes += record.capsule.weight();
            entries.push(WindowEntry::Record(std::mem::replace(
                &mut record,
                new_record(),
            )));
        }
        entries.extend(self.take_finished());
        ScannedChunk {
            entries,
            cache_hits: self
                .workspace
                .cache_hits
                .iter_mut()
                .map(std::mem::take)
                .collect(),
            records: number,
            consumed: chunk.consumed,
            is_busy: chunk.bytes.len() >= BUSY_CHUNK,
        }
    }

    fn take_finished(&mut self) -> Option<WindowEntry> {
        self.finished.first.as_ref()?;
        let mut records = Box::new(FinishedRecords::new(self.plan, self.workspace.uuid_seed));
        // Hits are counted as their records are committed, or a resumed run would count them again.
        records.tally.add_cache_hits(&mut self.workspace.cache_hits);
        records.take_from(&mut self.finished, self.pool);
        self.finished.refill(self.pool);
        Some(WindowEntry::Finished(records))
    }
}
