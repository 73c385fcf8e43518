//! Writes the records to their files, and then the checkpoint, which is the file that tells
//! `--resume` how far the output has come.

mod cell;
mod checkpoint;
mod checksum;
mod columns;
mod compressor;
mod download;
mod encoder;
mod export;
mod journal;
mod position;
mod replacement;
mod resume;
mod run_files;
mod save;
mod sink;
mod spending;
mod staging;
mod syncer;
mod table;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use rustix::event::PollFlags;
use rustix::fs::FileType;

pub use self::checkpoint::{Progress, written_so_far};
pub use self::compressor::Compression;
pub use self::download::{DownloadContent, DownloadFile};
pub use self::encoder::{Encoder, Written, encode_preview};
pub use self::export::ExportFormat;
pub use self::journal::Journal;
pub use self::position::{ItemPosition, PagePosition, item_numbers};
pub use self::run_files::{Lead, NextRun, RunFiles, checkpoint_path, mark_log_path};
pub use self::save::{SaveError, SaveJob, Saver};
pub use self::spending::StoredSpending;
pub use self::staging::Staging;
pub use self::table::{Column, TableEncoder, TableStart};

use self::compressor::Compressor;
use self::export::Export;
use self::resume::Resume;
use self::sink::Sink;
use crate::poll::wait_for;

#[derive(Debug)]
pub enum WriteError {
    /// Nobody reads the main output any more.
    Closed,
    Failed(anyhow::Error),
}

/// What comes after a write.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    GoesOn,
    Stopped,
    /// The run has reached the end of its input.
    Finished,
}

/// How many of a job's records have failed.
#[derive(Clone, Copy, PartialEq)]
pub enum Failed {
    None,
    Some,
    All,
}

pub struct Outputs {
    files: RunFiles,
    progress: Progress,
    resume: Option<Resume>,
    /// The main output, then each side file (`--failed`, `--unmatched` or a route). Empty until
    /// `start`.
    sinks: Vec<Sink>,
    /// By the number of the output, what makes its rows if it is an export (a table made from any records), and
    /// what compresses it.
    exports: Vec<Option<Export>>,
    compressors: Vec<Option<Compressor>>,
    /// The progress that will hold once the exports have written the records that they hold back.
    held_progress: Option<Progress>,
    /// By the number of the output, whether its file has been emptied, or cut back to the checkpoint.
    is_cut_back: Vec<bool>,
    /// The run has had failures or has stopped early, and has nothing for the main output, which
    /// therefore keeps its old content.
    keeps_main: bool,
    /// A write has failed, so any further one would leave a gap in the output.
    has_failed: bool,
}

impl Outputs {
    /// Checks the files against each other and against the checkpoint. No output is changed yet.
    pub fn open(files: RunFiles, fresh: Progress) -> anyhow::Result<Outputs> {
        run_files::check(&files)?;
        let resume = match files.resume {
            Some(command) => {
                let main = files.main.as_ref().context("--resume needs -o FILE")?;
                Some(Resume::open(main, &files, command, &fresh)?)
            }
            None => {
                if let Some(main) = files
                    .main
                    .as_ref()
                    .filter(|main| checkpoint::is_unfinished(main))
                {
                    bail!(
                        "{} is from a job that did not finish; add --resume to continue it, or delete that file to start over",
                        checkpoint_path(main).display()
                    );
                }
                None
            }
        };
        let compressors = files.compressions.iter();
        Ok(Outputs {
            exports: Vec::new(),
            compressors: compressors.map(|one| one.map(Compressor::new)).collect(),
            held_progress: None,
            progress: resume.as_ref().map_or(fresh, Resume::progress),
            is_cut_back: vec![false; 1 + files.side.len()],
            keeps_main: false,
            files,
            resume,
            sinks: Vec::new(),
            has_failed: false,
        })
    }

    /// Where this run starts: the checkpoint's progress, or else the progress that `open` was given.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Moves a side file that holds records to a numbered name, unless this run continues the file.
    /// Returns the old path and the new.
    pub fn move_aside(&self, output: usize) -> anyhow::Result<Option<(&Path, PathBuf)>> {
        let path = &self.files.side[output - 1];
        let header = self.files.headers.get(output).map_or(0, Vec::len);
        if self.resume.as_ref().is_some_and(Resume::continues) {
            return Ok(None);
        }
        let moved = run_files::move_to_numbered_name(path, header as u64);
        let moved = moved.with_context(|| format!("cannot move {} aside", path.display()))?;
        Ok(moved.map(|new| (&**path, new)))
    }

    /// Opens or creates the files, and stores the first checkpoint.
    pub fn start(&mut self) -> anyhow::Result<()> {
        let mut paths = vec![self.files.main.clone()];
        paths.extend(self.files.side.iter().cloned().map(Some));
        if self.progress.is_replacing {
            for path in paths.iter_mut().flatten() {
                *path = replacement::create(path)?;
            }
        }
        let mut sinks = Vec::new();
        for path in &paths {
            sinks.push(path.as_deref().map_or_else(Sink::stdout, Sink::open)?);
        }
        if let Some(resume) = &mut self.resume {
            resume.start(&sinks)?;
        } else if let Some(main) = &self.files.main {
            checkpoint::make_stale(main)
                .with_context(|| format!("cannot write {}", checkpoint_path(main).display()))?;
        }
        self.sinks = sinks;
        for ((format, path), length) in self
            .files
            .exports
            .iter()
            .zip(paths)
            .zip(self.kept_lengths())
        {
            // A resumed table takes its columns from the header that is already in the file. An output that
            // is no regular file, such as a FIFO, cannot be read for that.
            let written = path.filter(|path| length > 0 && path.is_file());
            let export = |format| Export::new(format, written.as_deref());
            self.exports.push(format.as_ref().map(export));
        }
        Ok(())
    }

    /// How many bytes of each output the checkpoint covers.
    fn kept_lengths(&self) -> Vec<u64> {
        match &self.resume {
            Some(resume) => resume.lengths().collect(),
            None => vec![0; self.sinks.len()],
        }
    }

    /// Empties the files, or cuts them back to the checkpoint, and puts a header before the part of each
    /// file that is then empty.
    ///
    /// This is put off until there is something to write, so that a run which cannot start leaves
    /// an earlier run's output alone. The main output also stays while only side files get records.
    fn cut_back(&mut self, parts: &mut [Cow<[u8]>], ending: Ending) -> Result<(), WriteError> {
        if self.keeps_main {
            parts[0] = Cow::default();
        }
        let is_main_due = !parts[0].is_empty()
            || self.resume.is_some()
            || self.files.main.is_none()
            || ending == Ending::Finished && !self.keeps_main;
        for (index, (sink, length)) in self.sinks.iter().zip(self.kept_lengths()).enumerate() {
            if self.is_cut_back[index] || index == 0 && !is_main_due {
                continue;
            }
            self.is_cut_back[index] = true;
            if index > 0 || self.files.main.is_some() {
                sink.keep_only(length).map_err(WriteError::Failed)?;
            }
            if length > 0 {
                continue;
            }
            if let Some(header) = self.files.headers.get(index) {
                parts[index] = [header, &*parts[index]].concat().into();
            }
            if let Some(Some(compressor)) = self.compressors.get_mut(index)
                && parts[index].is_empty()
            {
                let opened = compressor.open_frame();
                opened.map_err(|error| WriteError::Failed(sink.failure(error)))?;
            }
        }
        Ok(())
    }

    pub fn journal(&self) -> Option<Arc<Journal>> {
        self.resume.as_ref().map(Resume::journal)
    }

    /// Under `--resume`, where the job's spending is kept. This must be called before the first write.
    pub fn take_spending(&mut self) -> Option<StoredSpending> {
        self.resume.as_mut().map(Resume::take_spending)
    }

    /// Writes one part to each output, the main one first in `parts`, with no buffering.
    /// An export may hold its records back: see [`Self::is_holding`].
    /// `after` is the progress once the parts are written, or `None` if a run could not resume from there.
    ///
    /// After a failure, regular files end where they did before the call.
    pub fn write(&mut self, parts: &[Vec<u8>], after: Option<Progress>) -> Result<(), WriteError> {
        assert_eq!(parts.len(), self.sinks.len(), "one part for each output");
        let mut parts = Vec::from_iter(parts.iter().map(Cow::from));
        for (export, part) in self.exports.iter_mut().zip(&mut parts) {
            if let Some(export) = export {
                *part = export.convert(part).into();
            }
        }
        if !self.is_holding() {
            self.held_progress = None;
            return self.write_all(parts, after, Ending::GoesOn);
        }
        self.held_progress = after;
        self.write_all(parts, None, Ending::GoesOn)
    }

    /// Whether some records are held back until the columns of their table have been guessed.
    pub fn is_holding(&self) -> bool {
        self.exports.iter().flatten().any(Export::is_holding)
    }

    /// Writes the records that are held back, with the columns that they show.
    pub fn release(&mut self) -> Result<(), WriteError> {
        self.write_held(Ending::GoesOn)
    }

    /// Writes all that is held of a round, which is one pass over the input. Under `--resume`, the next record
    /// then begins a new round.
    pub fn end_round(&mut self) -> Result<(), WriteError> {
        if self.resume.is_none() {
            return self.release();
        }
        self.write_held(Ending::Finished)?;
        let ended = self.resume.as_mut().map_or(Ok(()), Resume::end_round);
        ended.map_err(WriteError::Failed)
    }

    /// Has `store` copy the marks, which say how far `--since` has read each list, out of the mark log: see
    /// [`Resume::store_marks`]. That file holds them until the round ends. This does nothing if the job has no
    /// mark log.
    pub fn store_marks(
        &mut self,
        store: impl FnOnce(&Path, u64) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        match (&mut self.resume, self.sinks.last(), self.files.next_run) {
            (Some(resume), Some(log), NextRun::Appends) => resume.store_marks(log, store),
            _ => Ok(()),
        }
    }

    /// The path of the mark log and the length that the checkpoint covers, if the job has that log.
    pub fn mark_log(&self) -> Option<(&Path, u64)> {
        if self.files.next_run != NextRun::Appends {
            return None;
        }
        Some((self.files.side.last()?, self.kept_lengths().pop()?))
    }

    fn write_held(&mut self, ending: Ending) -> Result<(), WriteError> {
        let more_may_follow = ending == Ending::GoesOn || self.resume.is_some();
        let mut parts = vec![Cow::default(); self.sinks.len()];
        for (export, part) in self.exports.iter_mut().zip(&mut parts) {
            if let Some(export) = export {
                *part = export.release(more_may_follow).into();
            }
        }
        let after = self.held_progress.take();
        self.write_all(parts, after, ending)
    }

    /// Whether an earlier run of this job has written records to a side file that has no header.
    fn has_earlier_records(&self, output: usize) -> bool {
        self.kept_lengths()[output] > 0 && run_files::has_records(&self.files.side[output - 1], 0)
    }

    fn write_all(
        &mut self,
        mut parts: Vec<Cow<[u8]>>,
        after: Option<Progress>,
        ending: Ending,
    ) -> Result<(), WriteError> {
        let has_text = parts.iter().any(|part| !part.is_empty());
        if self.is_cut_back.contains(&false) && (has_text || ending == Ending::Finished) {
            self.cut_back(&mut parts, ending)?;
        }
        if let Some(lead) = self.files.lead
            && !parts[lead.output].is_empty()
        {
            self.files.lead = None;
            if !self.has_earlier_records(lead.output) {
                parts[lead.output] = lead.before(&parts[lead.output]).into();
            }
        }
        // A resumed run cuts each file back to a length that the checkpoint holds, so the file must be complete
        // there.
        let ends_frame = ending != Ending::GoesOn || self.resume.is_some();
        for (index, compressor) in self.compressors.iter_mut().enumerate() {
            if let Some(compressor) = compressor {
                let compressed = compressor.compress(&parts[index], ends_frame);
                let failed = |error| WriteError::Failed(self.sinks[index].failure(error));
                parts[index] = compressed.map_err(failed)?.into();
            }
        }
        self.sinks.iter_mut().for_each(Sink::begin);
        let result = self.commit(&parts, after);
        self.has_failed |= result.is_err();
        if matches!(result, Err(WriteError::Failed(_))) {
            self.sinks.iter_mut().for_each(Sink::take_back);
        }
        result
    }

    fn commit(&mut self, parts: &[Cow<[u8]>], after: Option<Progress>) -> Result<(), WriteError> {
        // What went into a pipe cannot be taken back, so pipes go last.
        for regular in [true, false] {
            for (index, (sink, part)) in self.sinks.iter_mut().zip(parts).enumerate() {
                if sink.is_regular() != regular {
                    continue;
                }
                sink.write(part).map_err(|error| match error.kind() {
                    ErrorKind::BrokenPipe if index == 0 => WriteError::Closed,
                    _ => WriteError::Failed(sink.failure(error)),
                })?;
            }
        }
        match &mut self.resume {
            Some(resume) => resume.advance(parts, after).map_err(WriteError::Failed),
            None => Ok(()),
        }
    }

    /// Closes the outputs. `is_finished` says that the run reached the end of its input. The checkpoint
    /// stays even then, so that the same command does not do the job again.
    pub fn finish(mut self, is_finished: bool, failed: Failed) -> Result<(), WriteError> {
        self.keeps_main = (failed != Failed::None || !is_finished)
            && self.resume.is_none()
            && !self.is_cut_back[0]
            && !matches!(self.exports.first(), Some(Some(export)) if export.is_holding())
            && self.files.main.is_some()
            && self.sinks.first().is_some_and(Sink::has_content);
        if !self.has_failed {
            self.write_held(if is_finished {
                Ending::Finished
            } else {
                Ending::Stopped
            })?;
        }
        let Some(resume) = self.resume else {
            return Ok(());
        };
        if resume.finish(is_finished).map_err(WriteError::Failed)? {
            let replaced = replacement::install_all(&self.files, failed == Failed::All);
            replaced.map_err(WriteError::Failed)?;
        }
        Ok(())
    }
}

/// Blocks until stdout's reader has gone, and returns true. Returns false at once if stdout is no pipe or socket.
#[expect(clippy::disallowed_methods, reason = "it has a thread of its own")]
pub fn wait_until_stdout_closes() -> bool {
    let kind = rustix::fs::fstat(io::stdout()).map(|stat| FileType::from_raw_mode(stat.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::Socket))
        && wait_for(io::stdout(), PollFlags::empty())
            .is_ok_and(|events| events.intersects(PollFlags::ERR | PollFlags::HUP))
}

/// Records on their way out.
pub struct WriteBatch {
    /// The bytes for each output, the main one first.
    pub parts: Vec<Vec<u8>>,
    /// The marks, with their keys, that go into the cache file once the records are written. A mark
    /// tells a later run whether a record has changed, or how far a list has been read.
    pub marks: Vec<([u8; 16], Vec<u8>)>,
    /// The progress once the batch is written. It is `None` if a run could not resume from there, as in
    /// the midst of an oversized record.
    pub after: Option<Progress>,
    /// Every record that has been read is in this batch or an earlier one, and the input is still open.
    pub awaits_input: bool,
    /// This is the last batch of a round of `--poll`, and the next round will read the marks of this one.
    pub ends_round: bool,
}
