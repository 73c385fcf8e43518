//! Runs each record of a chunk as far as it can go with the answers at hand.

use std::sync::Arc;
use std::time::Instant;

use memchr::memmem;

use super::entries::EntryBuilder;
use super::execution::Execution;
use super::window::WindowEntry;
use crate::input::Chunk;
use crate::operation::Matches;
use crate::output::Progress;
use crate::plan::Plan;
use crate::pool::Pool;
use crate::resolve::{RECEIPTS_MEMBER, SharedAnswer};

/// A chunk this large suggests that more input is right behind it, so batches keep waiting for more
/// values.
const BUSY_CHUNK: usize = 32 << 10;

pub struct ScannedChunk {
    /// Empty only for the chunk that ends one pass over the input under `--poll`.
    pub entries: Vec<WindowEntry>,
    /// For each step, the cache hits that no entry of finished records has counted, since their
    /// records still wait.
    pub cache_hits: Vec<u64>,
    pub matches: Matches,
    /// The records and bytes read so far.
    pub records: u64,
    pub consumed: u64,
    pub is_busy: bool,
}

pub struct Scanner {
    plan: &'static Plan,
    builder: EntryBuilder,
}

impl Scanner {
    /// `progress` is how far earlier runs have come.
    pub fn new(plan: &'static Plan, progress: &Progress, pool: &'static Pool) -> Self {
        Self {
            plan,
            builder: EntryBuilder::new(plan, progress, pool),
        }
    }

    pub fn learn(&mut self, answer: &SharedAnswer) {
        self.builder.workspace.answers.insert(answer);
    }

    /// Scans a chunk. `number` is the number of its first record in the input.
    pub fn scan(&mut self, chunk: &Chunk, mut number: u64, now: Instant) -> ScannedChunk {
        let builder = &mut self.builder;
        // Every record clones this `Arc`. A fresh one for each chunk keeps the scanner threads from
        // contending for one reference count.
        let file = Arc::<str>::from(&*chunk.file);
        let mut spare = None;
        builder.workspace.answers.set_time(now);
        builder.workspace.may_be_fed_back =
            memmem::find(&chunk.bytes, RECEIPTS_MEMBER.as_bytes()).is_some();
        for frame in &chunk.frames {
            // Once the entries are full, the table of shared answers is closed. The remaining
            // records then get their answers later, from the pipeline, which applies them only as
            // fast as they can be written, and so bounds the memory.
            builder.workspace.answers.is_open = !builder.is_full();
            let mut execution = spare
                .unwrap_or_else(|| Execution::new(self.plan, file.clone(), chunk.bytes.clone()));
            execution.start(frame, number, &mut builder.workspace);
            spare = builder.add(execution);
            if frame.kind.ends_record() {
                number += 1;
            }
        }
        ScannedChunk {
            entries: builder.take_entries(),
            cache_hits: builder
                .workspace
                .cache_hits
                .iter_mut()
                .map(std::mem::take)
                .collect(),
            matches: builder.workspace.matches.clone(),
            records: number,
            consumed: chunk.consumed,
            is_busy: chunk.bytes.len() >= BUSY_CHUNK,
        }
    }
}
