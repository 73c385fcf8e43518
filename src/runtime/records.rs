//! The input as numbered records: from files, from `--null-input`, or from where a run left off.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::digest::chain;
use crate::input::{Chunk, Frame, FrameKind, Header, Input};
use crate::output::Progress;
use crate::plan::Plan;

/// The input, with its records numbered.
pub struct Records {
    source: RecordSource,
    /// The rest of a chunk whose first records were skipped by `--resume`.
    remainder: Option<Chunk>,
    records: u64,
    /// The number of the first record of the input. It is above 0 if earlier runs have finished rounds
    /// (passes over the input), since the numbers go on through all of them.
    first: u64,
    /// How many of the records read so far count for `--limit`. Blank lines do not.
    taken: u64,
    chunks: u64,
    has_ended: bool,
    /// Under `--poll`, when the current round began.
    round_began: Instant,
    /// Under `--poll`, the current round has been read to its end.
    is_between_rounds: bool,
}

enum RecordSource {
    Files(Box<Input>),
    /// `--null-input`, and whether its record has been given in this round.
    Null {
        is_given: bool,
    },
}

/// The result of one read of the input: a chunk, the end (`None`), or an error. `index` counts the
/// reads, so that the results can be put back in order.
pub struct NumberedChunk {
    pub index: u64,
    pub first_record: u64,
    pub chunk: Result<Option<Chunk>>,
}

impl Records {
    pub fn open(plan: &Plan) -> Result<Self> {
        let source = if plan.null_input {
            RecordSource::Null { is_given: false }
        } else {
            RecordSource::Files(Input::open(&plan.files, plan.input)?.into())
        };
        Ok(Self {
            source,
            remainder: None,
            records: 0,
            first: 0,
            taken: 0,
            chunks: 0,
            has_ended: false,
            round_began: Instant::now(),
            is_between_rounds: false,
        })
    }

    /// The header, if the input is a table.
    pub fn header(&mut self) -> Result<Option<&Header>> {
        match &mut self.source {
            RecordSource::Files(input) => input.header(),
            RecordSource::Null { .. } => Ok(None),
        }
    }

    /// Skips the records that earlier runs have written, and fails if they are not the records that
    /// those runs read.
    pub fn skip_to(&mut self, progress: &Progress, plan: &Plan) -> Result<()> {
        let checkpoint = || plan.checkpoint_path().display().to_string();
        self.first = progress.round_start;
        self.records = self.first;
        let mut hash = 0;
        while self.records < progress.records
            && let Some(mut chunk) = self.next_chunk(plan)?
        {
            let mut skipped = 0;
            while self.records < progress.records
                && let Some(frame) = chunk.frames.get(skipped)
            {
                let own = xxh3_64(&chunk.bytes[frame.range.clone()]);
                // The first record is checked at once. A live input may take days to reach the
                // count, and if it were another input, its records would be skipped and lost
                // meanwhile.
                ensure!(
                    hash != 0 || progress.first_hash.is_none_or(|first| first == own),
                    "--resume: the input has changed at its first record; to start over, delete {}",
                    checkpoint(),
                );
                hash = chain(hash, own);
                if frame.kind.ends_record() {
                    self.records += 1;
                }
                if counts_for_limit(frame) {
                    self.taken += 1;
                }
                skipped += 1;
            }
            chunk.frames.drain(..skipped);
            self.remainder = Some(chunk).filter(|chunk| !chunk.frames.is_empty());
        }
        ensure!(
            (self.records, hash) == (progress.records, progress.input_hash),
            "--resume: the input has changed within its first {} records; to start over, delete {}",
            progress.records - self.first,
            checkpoint(),
        );
        Ok(())
    }

    /// Reads the next chunk. Returns `None` once the end of the input, or an error, has been
    /// returned.
    pub fn next(&mut self, plan: &Plan) -> Option<NumberedChunk> {
        if self.has_ended {
            return None;
        }
        let reading = NumberedChunk {
            chunk: self.next_within_limit(plan),
            index: self.chunks,
            first_record: self.records,
        };
        self.chunks += 1;
        match &reading.chunk {
            Ok(Some(chunk)) => {
                let ends = chunk.frames.iter().filter(|frame| frame.kind.ends_record());
                self.records += ends.count() as u64;
            }
            _ => self.has_ended = true,
        }
        Some(reading)
    }

    /// The size of the input in bytes, if it is known.
    pub fn size(&self) -> Option<u64> {
        match &self.source {
            RecordSource::Files(input) => input.size(),
            RecordSource::Null { .. } => None,
        }
    }

    fn next_within_limit(&mut self, plan: &Plan) -> Result<Option<Chunk>> {
        let Some(limit) = plan.limit else {
            return self.next_chunk(plan);
        };
        if self.taken >= limit {
            return Ok(None);
        }
        let mut chunk = self.next_chunk(plan)?;
        if let Some(chunk) = &mut chunk {
            chunk.frames.retain(|frame| {
                let is_taken = self.taken < limit;
                if counts_for_limit(frame) {
                    self.taken += 1;
                }
                is_taken
            });
        }
        Ok(chunk)
    }

    fn next_chunk(&mut self, plan: &Plan) -> Result<Option<Chunk>> {
        if let Some(chunk) = self.remainder.take() {
            return Ok(Some(chunk));
        }
        let Some(interval) = plan.poll else {
            return self.read();
        };
        if std::mem::take(&mut self.is_between_rounds) {
            std::thread::sleep(interval.saturating_sub(self.round_began.elapsed()));
            self.round_began = Instant::now();
            match &mut self.source {
                RecordSource::Files(input) => input.start_over(&plan.files)?,
                RecordSource::Null { is_given } => *is_given = false,
            }
        }
        // A chunk with no frames tells the pipeline that the round is over.
        let chunk = self.read()?;
        self.is_between_rounds = chunk.is_none();
        Ok(Some(chunk.unwrap_or_default()))
    }

    fn read(&mut self) -> Result<Option<Chunk>> {
        match &mut self.source {
            RecordSource::Files(input) => input.next_chunk(),
            RecordSource::Null { is_given: true } => Ok(None),
            RecordSource::Null { is_given } => {
                *is_given = true;
                Ok(Some(Chunk {
                    file: "null-input".into(),
                    bytes: Bytes::from_static(b"{}"),
                    frames: vec![Frame {
                        range: 0..2,
                        line: self.records - self.first + 1,
                        kind: FrameKind::Whole,
                    }],
                    consumed: 0,
                }))
            }
        }
    }
}

/// Whether a frame counts as a record for `--limit`.
fn counts_for_limit(frame: &Frame) -> bool {
    frame.kind.ends_record() && frame.kind != FrameKind::Blank
}
