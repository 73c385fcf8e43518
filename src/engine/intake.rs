//! Reads the input and runs each record up to its first request, on several cores.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use xxhash_rust::xxh3::xxh3_64;

use super::Message;
use super::changes;
use super::window::{Piece, Slot};
use crate::capsule::{Capsule, Provenance};
use crate::failure::{Failure, Kind};
use crate::lookup::Context;
use crate::settings::Plan;
use crate::step::{Passage, Workspace};
use crate::stream::input::{Chunk, Frame, FrameKind, Input};
use crate::stream::output::{Progress, checkpoint_path};
use crate::threads;

/// One coordinator cannot keep up with more.
const MOST_SCANNERS: usize = 4;
/// A chunk this large shows that more input is right behind it.
const BUSY_CHUNK: usize = 32 << 10;

/// The input, with its records numbered.
pub struct Records {
    source: Source,
    /// What `--resume` left of a chunk.
    remainder: Option<Chunk>,
    records: u64,
    chunks: u64,
    has_ended: bool,
}

enum Source {
    Files(Box<Input>),
    /// `--null-input`, and under `--poll` when it was last given.
    Null(Option<Instant>),
}

/// The `index`th thing that the input gave.
pub struct Scanned {
    index: u64,
    pub content: Result<Option<Slots>>,
}

pub struct Slots {
    #[expect(clippy::vec_box, reason = "the window takes them over as they are")]
    pub slots: Vec<Box<Slot>>,
    /// The records and bytes read so far.
    pub records: u64,
    pub consumed: u64,
    pub is_busy: bool,
}

/// The checkpoint's hash of the input: one record's hash joined to that of all before it.
pub fn chain(before: u64, record: u64) -> u64 {
    (before.rotate_left(23) ^ record).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn ends_record(frame: &Frame) -> bool {
    !matches!(frame.kind, FrameKind::Oversized { last: false, .. })
}

impl Records {
    pub fn open(plan: &Plan) -> Result<Self> {
        let source = match plan.null_input {
            true => Source::Null(None),
            false => Source::Files(Input::open(&plan.files, plan.framing, plan.max_record)?.into()),
        };
        Ok(Self {
            source,
            remainder: None,
            records: 0,
            chunks: 0,
            has_ended: false,
        })
    }

    /// Passes over what an earlier run wrote, and checks that it is the same.
    pub fn skip_to(&mut self, progress: &Progress, plan: &Plan) -> Result<()> {
        let mut hash = 0;
        while self.records < progress.records
            && let Some(mut chunk) = self.next_chunk(plan)?
        {
            let mut skipped = 0;
            while let Some(frame) = chunk
                .frames
                .get(skipped)
                .filter(|_| self.records < progress.records)
            {
                hash = chain(hash, xxh3_64(&chunk.bytes[frame.range.clone()]));
                self.records += u64::from(ends_record(frame));
                skipped += 1;
            }
            chunk.frames.drain(..skipped);
            self.remainder = Some(chunk).filter(|chunk| !chunk.frames.is_empty());
        }
        ensure!(
            (self.records, hash) == (progress.records, progress.input_hash),
            "--resume: the input has changed within its first {} records; to start over, delete {}",
            progress.records,
            plan.output
                .as_deref()
                .map(checkpoint_path)
                .unwrap_or_default()
                .display(),
        );
        Ok(())
    }

    fn next_chunk(&mut self, plan: &Plan) -> Result<Option<Chunk>> {
        if let Some(chunk) = self.remainder.take() {
            return Ok(Some(chunk));
        }
        let last = match &mut self.source {
            Source::Files(input) => return input.next_chunk(),
            Source::Null(last) => last,
        };
        match (*last, plan.poll) {
            (None, _) => {}
            (Some(_), None) => return Ok(None),
            (Some(last), Some(interval)) => {
                std::thread::sleep(interval.saturating_sub(last.elapsed()))
            }
        }
        *last = Some(Instant::now());
        let frames = vec![Frame {
            range: 0..2,
            line: self.records + 1,
            kind: FrameKind::Whole,
        }];
        Ok(Some(Chunk {
            file: "null-input".into(),
            bytes: Bytes::from_static(b"{}"),
            frames,
            consumed: 0,
        }))
    }
}

/// The coordinator's end: it puts the scanners' work back in order, and says when to read on.
pub struct Intake {
    arrived: BTreeMap<u64, Scanned>,
    next: u64,
    permits: Sender<()>,
    pub size: Option<u64>,
}

impl Intake {
    pub fn start(
        records: Records,
        plan: &'static Plan,
        context: &'static Context,
        outbox: &Sender<Message>,
    ) -> Result<Self> {
        let (size, scanners) = match &records.source {
            Source::Null(_) => (None, 1),
            Source::Files(input) => (
                input.size(),
                std::thread::available_parallelism()
                    .map_or(1, usize::from)
                    .min(MOST_SCANNERS),
            ),
        };
        let (permits, granted) = crossbeam_channel::unbounded();
        let intake = Self {
            arrived: BTreeMap::new(),
            next: 0,
            permits,
            size,
        };
        // A poll waits for the one before it.
        (0..if plan.poll.is_some() { 1 } else { 3 * scanners }).for_each(|_| intake.read_on());
        let records = Arc::new(Mutex::new(records));
        for _ in 0..scanners {
            let scanner = Scanner {
                plan,
                context,
                records: records.clone(),
                granted: granted.clone(),
                outbox: outbox.clone(),
            };
            threads::spawn("scanner", move || scanner.run())?;
        }
        Ok(intake)
    }

    pub fn receive(&mut self, scanned: Scanned) {
        self.arrived.insert(scanned.index, scanned);
    }

    pub fn peek(&self) -> Option<&Scanned> {
        self.arrived.get(&self.next)
    }

    pub fn take(&mut self) -> Option<Scanned> {
        self.arrived.remove(&self.next).inspect(|_| self.next += 1)
    }

    /// Lets the scanners read one more chunk.
    pub fn read_on(&self) {
        self.permits.send(()).ok();
    }
}

struct Scanner {
    plan: &'static Plan,
    context: &'static Context,
    records: Arc<Mutex<Records>>,
    granted: Receiver<()>,
    outbox: Sender<Message>,
}

impl Scanner {
    fn run(&self) {
        let mut workspace = Workspace::new(&self.plan.steps, self.context.uuid_seed);
        while self.granted.recv().is_ok() {
            let mut records = self.records.lock().unwrap_or_else(PoisonError::into_inner);
            if records.has_ended {
                return;
            }
            let chunk = records.next_chunk(self.plan);
            let (index, first) = (records.chunks, records.records);
            records.chunks += 1;
            match &chunk {
                Ok(Some(chunk)) => {
                    records.records += chunk
                        .frames
                        .iter()
                        .filter(|frame| ends_record(frame))
                        .count() as u64
                }
                _ => records.has_ended = true,
            }
            drop(records);
            let content =
                chunk.map(|chunk| chunk.map(|chunk| self.scan(&chunk, first, &mut workspace)));
            self.outbox
                .send(Message::Scanned(Scanned { index, content }))
                .ok();
        }
    }

    fn scan(&self, chunk: &Chunk, mut number: u64, workspace: &mut Workspace) -> Slots {
        let plan = self.plan;
        // Its own count of references, which threads that work on other chunks do not touch.
        let file = Arc::<str>::from(&*chunk.file);
        let mut slots = Vec::with_capacity(chunk.frames.len());
        for frame in &chunk.frames {
            let mut bytes = chunk.bytes.slice(frame.range.clone());
            if plan.unordered {
                // One slow record must not hold a whole chunk whose others are long gone.
                bytes = Bytes::copy_from_slice(&bytes);
            }
            let hash = if plan.resume { xxh3_64(&bytes) } else { 0 };
            let provenance = Provenance {
                file: file.clone(),
                line: frame.line,
                number,
            };
            let mut slot = Slot::new(Passage::new(Capsule::new(provenance, bytes)), hash, None);
            self.begin(&mut slot, frame.kind, workspace);
            slots.push(slot);
            number += u64::from(ends_record(frame));
        }
        if plan.changed_only {
            changes::attach(&mut slots, plan, self.context.cache);
        }
        Slots {
            slots,
            records: number,
            consumed: chunk.consumed,
            is_busy: chunk.bytes.len() >= BUSY_CHUNK,
        }
    }

    fn begin(&self, slot: &mut Slot, kind: FrameKind, workspace: &mut Workspace) {
        let (plan, passage) = (self.plan, &mut slot.passage);
        match kind {
            FrameKind::Whole => {
                if let Some(pattern) = &plan.pattern {
                    passage.capsule.wrap(Some(pattern));
                }
                passage.advance(workspace);
            }
            FrameKind::Broken(cause) => {
                passage.reject(Failure::new(Kind::Input, cause), &plan.steps)
            }
            FrameKind::Oversized { first, last } => {
                slot.piece = Some(Piece { first, last });
                let cause = format!(
                    "the record is over {} bytes (--max-record)",
                    plan.max_record
                );
                passage.reject(Failure::new(Kind::TooLarge, cause), &plan.steps);
            }
        }
    }
}
