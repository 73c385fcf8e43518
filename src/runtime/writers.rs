//! The threads that write records and save downloads, so that a stalled pipe or disk stops neither
//! timers nor signals.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::io;
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::context::{Message, RunContext};
use super::mark_log;
use crate::output::{Failed, NextRun, Outputs, SaveJob, Saver, Staging, WriteBatch, WriteError};
use crate::pipeline::Event;
use crate::plan::Plan;
use crate::threads;

/// A table's columns are guessed from the records at hand once a live input has been idle this long.
const IDLE: Duration = Duration::from_secs(1);
/// Records are held back until the columns are guessed. Under `--resume` that lasts at most this
/// long, since the checkpoint, from which a stopped run goes on, cannot pass such a record.
const LONGEST_HOLD: Duration = Duration::from_secs(5);

pub enum WriterMessage {
    Write(Box<WriteBatch>),
    Close { is_finished: bool, failed: Failed },
}

/// Each `Write` and `Close` is answered with `Message::Written`.
pub fn start_writer(
    outputs: Outputs,
    context: &'static RunContext,
) -> io::Result<Sender<WriterMessage>> {
    let (sender, batches) = crossbeam_channel::unbounded();
    let mut writer = Writer {
        outputs,
        context,
        marks: Vec::new(),
        is_sound: true,
        held_since: None,
        idle_since: None,
    };
    threads::spawn("writer", move || {
        // The result of writing the held records at a timeout, which no batch asked for. It is the
        // answer to the next message.
        let mut released = Ok(());
        let (is_finished, failed) = loop {
            let message = match writer.release_at() {
                Some(at) => batches.recv_deadline(at),
                None => batches.recv().map_err(RecvTimeoutError::from),
            };
            match message {
                Ok(WriterMessage::Write(batch)) => {
                    let earlier = std::mem::replace(&mut released, Ok(()));
                    context.send(Message::Written(earlier.and(writer.write(*batch))));
                }
                Ok(WriterMessage::Close {
                    is_finished,
                    failed,
                }) => break (is_finished, failed),
                Err(RecvTimeoutError::Timeout) => released = writer.attempt(Outputs::release),
                Err(RecvTimeoutError::Disconnected) => break (false, Failed::Some),
            }
        };
        context.send(Message::Written(
            released.and(writer.finish(is_finished, failed)),
        ));
    })?;
    Ok(sender)
}

struct Writer {
    outputs: Outputs,
    context: &'static RunContext,
    /// Marks, by which the cache file tells a later run what has been written. They wait here until
    /// their records are in the output, or a crash could make that run skip records that nobody got.
    marks: Vec<([u8; 16], Vec<u8>)>,
    is_sound: bool,
    /// Under `--resume`, since when some records have been held back.
    held_since: Option<Instant>,
    /// Since when the run has only waited for input.
    idle_since: Option<Instant>,
}

impl Writer {
    fn write(&mut self, batch: WriteBatch) -> Result<(), WriteError> {
        self.marks.extend(batch.marks);
        self.idle_since = batch.awaits_input.then(Instant::now);
        let is_overdue = self
            .held_since
            .is_some_and(|since| since.elapsed() >= LONGEST_HOLD);
        let context = self.context;
        // The `--once` keys of these records have been sent to the cache's thread, and must be
        // stored before a checkpoint passes the records. That thread does its tasks in order, so an
        // empty task waits for them.
        if let Some(cache) = context
            .cache
            .as_ref()
            .filter(|_| context.plan.program.has_claims)
        {
            cache.call(|_| ());
        }
        let written = self.attempt(|outputs| {
            outputs.write(&batch.parts, batch.after)?;
            if batch.ends_round {
                end_round(outputs, context)
            } else if is_overdue {
                outputs.release()
            } else {
                Ok(())
            }
        });
        for part in batch.parts {
            self.context.pool.give(part);
        }
        written
    }

    fn finish(mut self, mut is_finished: bool, failed: Failed) -> Result<(), WriteError> {
        let context = self.context;
        let mut ended = Ok(());
        if is_finished && context.plan.next_run() == NextRun::Appends {
            // A run under `--limit` may not have read all that is new. So it moves no mark, and
            // leaves this pass over the input for a later run to finish.
            is_finished = context.plan.limit.is_none();
            if is_finished {
                ended = self.attempt(|outputs| end_round(outputs, context));
            }
        }
        ended.and(self.outputs.finish(is_finished && self.is_sound, failed))?;
        if self.is_sound {
            store_marks(self.marks, context)?;
        }
        Ok(())
    }

    /// Once a write has failed, later ones are dropped. They would leave a gap in the output.
    fn attempt(
        &mut self,
        write: impl FnOnce(&mut Outputs) -> Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        if !self.is_sound {
            return Ok(());
        }
        let written = write(&mut self.outputs);
        self.is_sound = written.is_ok();
        if self.is_sound && !self.outputs.is_holding() {
            self.held_since = None;
            store_marks(std::mem::take(&mut self.marks), self.context)?;
        } else if self.context.plan.resume {
            self.held_since.get_or_insert_with(Instant::now);
        }
        written
    }

    /// When the records that are held back must be written, if no more have come by then.
    fn release_at(&self) -> Option<Instant> {
        if !self.is_sound || !self.outputs.is_holding() {
            return None;
        }
        let idle = self.idle_since.map(|since| since + IDLE);
        let overdue = self.held_since.map(|since| since + LONGEST_HOLD);
        idle.into_iter().chain(overdue).min()
    }
}

/// If the marks of a job that asks only for what is new cannot be stored, the next run would repeat its
/// items, so that is an error. For any other job it is a warning.
fn store_marks(marks: Vec<([u8; 16], Vec<u8>)>, context: &RunContext) -> Result<(), WriteError> {
    let Some(cache) = context.cache.as_ref().filter(|_| !marks.is_empty()) else {
        return Ok(());
    };
    if context.plan.is_incremental() {
        let stored = cache.call(move |file| file.store.set_marks(&marks));
        return stored.map_err(WriteError::Failed);
    }
    cache.call(move |file| file.or_warn(|store| store.set_marks(&marks)));
    Ok(())
}

fn end_round(outputs: &mut Outputs, context: &RunContext) -> Result<(), WriteError> {
    outputs.end_round()?;
    let cache = context
        .cache
        .as_ref()
        .expect("a job with marks has a cache file");
    let stored = outputs.store_marks(|path, length| mark_log::store(path, length, cache));
    stored.map_err(WriteError::Failed)
}

pub fn start_saver(context: &'static RunContext) -> io::Result<Sender<Vec<SaveJob>>> {
    let (sender, inbox) = crossbeam_channel::unbounded::<Vec<SaveJob>>();
    if context
        .plan
        .program
        .endpoints()
        .any(|endpoint| endpoint.staging.is_some())
    {
        let mut saver = Saver::new(context.plan.run_files());
        threads::spawn("saver", move || {
            for jobs in inbox {
                context.notify(Event::Saved(saver.save_all(&jobs)));
            }
        })?;
    }
    Ok(sender)
}

/// The directories in which downloads wait until they are saved. They are removed when this is
/// dropped.
pub struct Stagings(Vec<&'static Staging>);

impl Stagings {
    pub fn open(plan: &Plan) -> anyhow::Result<Self> {
        if plan.dry_run {
            return Ok(Self(Vec::new()));
        }
        let all = plan
            .program
            .endpoints()
            .filter_map(|endpoint| endpoint.staging.as_ref());
        let stagings = Self(all.collect());
        stagings.0.iter().try_for_each(|staging| staging.open())?;
        Ok(stagings)
    }
}

impl Drop for Stagings {
    fn drop(&mut self) {
        self.0.iter().for_each(|staging| staging.close());
    }
}
