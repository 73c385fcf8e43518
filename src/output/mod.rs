//! The one commit point: records reach their files here, and the checkpoint follows them.

mod checkpoint;
mod checksum;
mod download;
mod encoder;
mod journal;
mod position;
mod resume;
mod run_files;
mod save;
mod sink;
mod staging;
mod syncer;
mod table;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};
use std::sync::Arc;

use anyhow::{Context, bail};
use rustix::event::PollFlags;
use rustix::fs::FileType;

pub use self::checkpoint::{Progress, written_so_far};
pub use self::download::{DownloadContent, DownloadFile};
pub use self::encoder::{Encoder, Written, encode_preview};
pub use self::journal::Journal;
pub use self::position::{ItemPosition, PagePosition, item_numbers};
pub use self::run_files::{RunFiles, checkpoint_path};
pub use self::save::{SaveError, SaveJob, Saver};
pub use self::staging::Staging;
pub use self::table::{Column, TableEncoder};

use self::resume::Resume;
use self::sink::Sink;
use crate::poll::wait_for;

#[derive(Debug)]
pub enum WriteError {
    /// Nobody reads the main output any more.
    Closed,
    Failed(anyhow::Error),
}

pub struct Outputs {
    files: RunFiles,
    progress: Progress,
    resume: Option<Resume>,
    /// The main output, then each side file. Empty until `start`.
    sinks: Vec<Sink>,
    /// The files have been emptied, or cut back to the checkpoint.
    is_cut_back: bool,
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
        Ok(Outputs {
            progress: resume.as_ref().map_or(fresh, Resume::progress),
            files,
            resume,
            sinks: Vec::new(),
            is_cut_back: false,
        })
    }

    /// Where this run starts: the checkpoint's progress, or else the progress that `open` was given.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Opens or creates the files, and stores the first checkpoint.
    pub fn start(&mut self) -> anyhow::Result<()> {
        let mut sinks = vec![match &self.files.main {
            Some(path) => Sink::open(path)?,
            None => Sink::stdout()?,
        }];
        for path in &self.files.side {
            sinks.push(Sink::open(path)?);
        }
        if let Some(resume) = &mut self.resume {
            resume.start(&sinks)?;
        }
        self.sinks = sinks;
        Ok(())
    }

    /// Empties the files, or cuts them back to the checkpoint, and writes a header to each file that is then
    /// empty. This is put off until there is something to write, so that a run which cannot start leaves
    /// an earlier run's output alone.
    fn write_first(
        &mut self,
        parts: &[Vec<u8>],
        after: Option<Progress>,
    ) -> Result<(), WriteError> {
        self.is_cut_back = true;
        let lengths = self
            .resume
            .iter()
            .flat_map(Resume::lengths)
            .chain(std::iter::repeat(0));
        let mut with_headers = Vec::new();
        for (index, (sink, length)) in self.sinks.iter().zip(lengths).enumerate() {
            if index > 0 || self.files.main.is_some() {
                sink.keep_only(length).map_err(WriteError::Failed)?;
            }
            let mut text = Vec::new();
            if length == 0 {
                text.extend(self.files.headers.get(index).into_iter().flatten());
            }
            text.extend(parts.get(index).into_iter().flatten());
            with_headers.push(text);
        }
        self.write_all(&with_headers, after)
    }

    pub fn journal(&self) -> Option<Arc<Journal>> {
        self.resume.as_ref().map(Resume::journal)
    }

    /// Writes one part to each output, the main one first in `parts`, with no buffering.
    /// `after` is the progress once the parts are written, or `None` if a run could not resume from there.
    ///
    /// After a failure, regular files end where they did before the call.
    pub fn write(&mut self, parts: &[Vec<u8>], after: Option<Progress>) -> Result<(), WriteError> {
        assert_eq!(parts.len(), self.sinks.len(), "one part for each output");
        if !self.is_cut_back && parts.iter().any(|part| !part.is_empty()) {
            self.write_first(parts, after)
        } else {
            self.write_all(parts, after)
        }
    }

    fn write_all(&mut self, parts: &[Vec<u8>], after: Option<Progress>) -> Result<(), WriteError> {
        self.sinks.iter_mut().for_each(Sink::begin);
        let result = self.commit(parts, after);
        if matches!(result, Err(WriteError::Failed(_))) {
            self.sinks.iter_mut().for_each(Sink::take_back);
        }
        result
    }

    fn commit(&mut self, parts: &[Vec<u8>], after: Option<Progress>) -> Result<(), WriteError> {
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
    pub fn finish(mut self, is_finished: bool) -> Result<(), WriteError> {
        if is_finished && !self.is_cut_back {
            self.write_first(&[], None)?;
        }
        let ended = self
            .resume
            .map_or(Ok(()), |resume| resume.finish(is_finished));
        ended.map_err(WriteError::Failed)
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
    /// The keys and marks of `--changed-only`, which go into the cache file once the records are written.
    pub marks: Vec<([u8; 16], Vec<u8>)>,
    /// The progress once the batch is written. It is `None` if a run could not resume from there, as in
    /// the midst of an oversized record.
    pub after: Option<Progress>,
}
