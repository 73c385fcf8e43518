//! Runs each record of a chunk up to its first request, or to its end if its answer is at hand.

use std::sync::Arc;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::changes;
use super::records::ends_record;
use super::shortcut::{Run, Shortcut};
use super::window::{Piece, Slot};
use crate::capsule::{Capsule, Location};
use crate::failure::{Failure, Kind};
use crate::input::{Chunk, Frame, FrameKind};
use crate::pool::Pool;
use crate::resolve::Context;
use crate::settings::Plan;
use crate::step::{Passage, Workspace};

/// A chunk this large shows that more input is right behind it.
const BUSY_CHUNK: usize = 32 << 10;
/// Small records with large answers must not make a chunk grow without bound.
const MOST_FINISHED_BYTES: usize = 1 << 20;

pub struct Slots {
    #[expect(clippy::vec_box, reason = "the window takes them over as they are")]
    pub slots: Vec<Box<Slot>>,
    /// The records and bytes read so far.
    pub records: u64,
    pub consumed: u64,
    pub is_busy: bool,
}

pub struct Scanner {
    plan: &'static Plan,
    context: &'static Context,
    workspace: Workspace,
    shortcut: Option<Shortcut>,
    /// The run that is being written.
    lines: Vec<u8>,
    pool: Pool,
}

impl Scanner {
    pub fn new(plan: &'static Plan, context: &'static Context, shortcut: Option<Shortcut>) -> Self {
        Self {
            plan,
            context,
            workspace: Workspace::new(&plan.steps, context.uuid_seed),
            shortcut,
            lines: Vec::new(),
            pool: Pool::default(),
        }
    }

    pub fn scan(&mut self, chunk: &Chunk, mut number: u64) -> Slots {
        let plan = self.plan;
        self.shortcut.iter_mut().for_each(Shortcut::catch_up);
        // Its own count of references, which threads that work on other chunks do not touch.
        let file = Arc::<str>::from(&*chunk.file);
        let (mut slots, mut finished) = (Vec::<Box<Slot>>::new(), 0);
        for frame in &chunk.frames {
            let line = &chunk.bytes[frame.range.clone()];
            let hash = if plan.resume { xxh3_64(line) } else { 0 };
            let capsule = || capsule_of(chunk, frame, &file, number, plan);
            let wrapped = plan.pattern.is_some().then(capsule);
            let record = wrapped.as_ref().map_or(line, |wrapped| wrapped.data());
            let has_room = finished + self.lines.len() < MOST_FINISHED_BYTES;
            let shortcut = self
                .shortcut
                .as_mut()
                .filter(|_| has_room && frame.kind == FrameKind::Whole);
            let written = shortcut.and_then(|shortcut| shortcut.write(record, &mut self.lines));
            let new_slot = || Slot::new(Passage::new(wrapped.unwrap_or_else(capsule)), hash);
            match (written, slots.last_mut().and_then(|last| last.run.as_mut())) {
                (Some(()), Some(run)) => {
                    run.records += 1;
                    run.hashes.extend(plan.resume.then_some(hash));
                }
                (Some(()), None) => {
                    let mut slot = new_slot();
                    slot.run = Some(Box::new(Run {
                        records: 1,
                        ..Run::default()
                    }));
                    slots.push(slot);
                }
                (None, _) => {
                    finished += self.close_run(&mut slots);
                    let mut slot = new_slot();
                    self.begin(&mut slot, frame.kind);
                    slots.push(slot);
                }
            }
            number += u64::from(ends_record(frame));
        }
        self.close_run(&mut slots);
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

    /// Returns the run's size.
    fn close_run(&mut self, slots: &mut [Box<Slot>]) -> usize {
        let Some(run) = slots.last_mut().and_then(|last| last.run.as_mut()) else {
            return 0;
        };
        run.lines = if self.lines.len() > self.lines.capacity() / 2 {
            self.pool
                .lend(std::mem::replace(&mut self.lines, self.pool.take()))
        } else {
            Bytes::copy_from_slice(&self.lines)
        };
        self.lines.clear();
        run.lines.len()
    }

    fn begin(&mut self, slot: &mut Slot, kind: FrameKind) {
        let (plan, passage) = (self.plan, &mut slot.passage);
        match kind {
            FrameKind::Whole => passage.advance(&mut self.workspace),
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

fn capsule_of(chunk: &Chunk, frame: &Frame, file: &Arc<str>, number: u64, plan: &Plan) -> Capsule {
    let mut bytes = chunk.bytes.slice(frame.range.clone());
    if plan.unordered {
        // One slow record must not hold a whole chunk whose others are long gone.
        bytes = Bytes::copy_from_slice(&bytes);
    }
    let location = Location {
        file: file.clone(),
        line: frame.line,
        number,
    };
    let mut capsule = Capsule::new(location, bytes);
    if plan.pattern.is_some() && frame.kind == FrameKind::Whole {
        capsule.wrap(plan.pattern.as_ref());
    }
    capsule
}
