//! The threads that write records and save downloads, so that a stalled pipe or disk stops neither
//! timers nor signals.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::io;

use crossbeam_channel::Sender;

use super::context::{Message, RunContext};
use crate::output::{Outputs, SaveJob, Saver, Staging, WriteBatch};
use crate::pipeline::Event;
use crate::plan::Plan;
use crate::resolve::JournalEntry;
use crate::threads;

pub enum WriterMessage {
    Write(WriteBatch),
    Journal(Box<JournalEntry>),
    Close { is_finished: bool },
}

/// Each `Write` and `Close` is answered with `Message::Written`.
pub fn start_writer(
    mut outputs: Outputs,
    context: &'static RunContext,
) -> io::Result<Sender<WriterMessage>> {
    let (sender, batches) = crossbeam_channel::unbounded();
    threads::spawn("writer", move || {
        let mut is_sound = true;
        let is_finished = loop {
            let WriteBatch {
                parts,
                marks,
                after,
            } = match batches.recv() {
                Ok(WriterMessage::Write(batch)) => batch,
                Ok(WriterMessage::Journal(entry)) => {
                    context.journal([&*entry].into_iter());
                    continue;
                }
                Ok(WriterMessage::Close { is_finished }) => break is_finished,
                Err(_) => break false,
            };
            // Once a write has failed, later batches are dropped. Writing them would leave a gap in
            // the output.
            let written = if is_sound {
                outputs.write(&parts, after)
            } else {
                Ok(())
            };
            is_sound &= written.is_ok();
            if is_sound
                && !marks.is_empty()
                && let Some(cache) = &context.cache
            {
                cache.call(move |file| file.or_warn(|store| store.set_marks(&marks)));
            }
            parts.into_iter().for_each(|part| context.pool.give(part));
            context.send(Message::Written(written));
        };
        context.send(Message::Written(outputs.finish(is_finished && is_sound)));
    })?;
    Ok(sender)
}

pub fn start_saver(context: &'static RunContext) -> io::Result<Sender<Vec<SaveJob>>> {
    let (sender, rounds) = crossbeam_channel::unbounded::<Vec<SaveJob>>();
    if context
        .plan
        .program
        .endpoints()
        .any(|endpoint| endpoint.staging.is_some())
    {
        let mut saver = Saver::new(context.plan.run_files());
        threads::spawn("saver", move || {
            for jobs in rounds {
                context.notify(Event::Saved(saver.save_all(&jobs)));
            }
        })?;
    }
    Ok(sender)
}

/// The plan's staging directories, which are removed when this is dropped.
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
