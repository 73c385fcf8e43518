//! Keeps the checkpoint in step with the outputs, and finds where a run can continue.
//!
//! After every write the checkpoint gets a recent resume point, which is not synced: that costs
//! microseconds and is enough after `kill -9`. Another thread syncs the outputs, and then stores a synced
//! resume point. A resume point holds each output's checksum, so after a power cut the recent point is
//! used only if the outputs hold what it says.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::borrow::Cow;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};

use super::checkpoint::{Checkpoint, PointLine, Progress, ResumePoint, SpendingLine};
use super::checksum::{Checksum, Extent};
use super::journal::Journal;
use super::run_files::{RunFiles, journal_path};
use super::sink::Sink;
use super::spending::StoredSpending;
use super::syncer::Syncer;

pub struct Resume {
    checkpoint: Arc<Checkpoint>,
    journal: Arc<Journal>,
    paths: Vec<PathBuf>,
    /// The latest resume point.
    point: ResumePoint,
    /// The synced resume point that an earlier run left, and the checkpoint's line for the next one.
    synced: Option<(ResumePoint, PointLine)>,
    checksums: Vec<Checksum>,
    syncer: Option<Syncer>,
    saved_spending: Option<SpendingLine>,
}

impl Resume {
    pub fn open(
        main: &Path,
        files: &RunFiles,
        command: [u8; 32],
        fresh: &Progress,
    ) -> anyhow::Result<Resume> {
        ensure!(
            !is_special(main),
            "--resume needs -o to name a regular file, and {} is not one",
            main.display()
        );
        let paths = [&[main.to_owned()], &files.side[..]].concat();
        let fresh = ResumePoint {
            serial: 0,
            progress: fresh.clone(),
            outputs: vec![Extent::default(); paths.len()],
        };
        let (checkpoint, saved) = Checkpoint::open(&paths, command, &fresh, files.splits)?;
        let checkpoint = Arc::new(checkpoint);
        let sent = saved.as_ref().and_then(|saved| saved.sent);
        let seed = saved
            .as_ref()
            .map_or(&fresh, |saved| &saved.synced)
            .progress
            .uuid_seed;
        let journal = Journal::new(checkpoint.clone(), sent, main, seed);
        ensure!(
            journal.is_ours(),
            "{} is not a journal of this release of enrich; move it away, or choose another -o",
            journal_path(main).display()
        );
        let mut resume = Resume {
            journal: journal.into(),
            checkpoint,
            checksums: paths.iter().map(|_| Checksum::default()).collect(),
            paths,
            point: fresh,
            synced: None,
            syncer: None,
            saved_spending: None,
        };
        if let Some(saved) = saved {
            if saved
                .recent
                .is_none_or(|point| resume.adopt(point).is_err())
            {
                resume.adopt(saved.synced.clone())?;
            }
            resume.synced = Some((saved.synced, saved.spare));
            resume.saved_spending = saved.spending;
        }
        Ok(resume)
    }

    /// Continues from `point`, if the outputs hold what it says.
    fn adopt(&mut self, point: ResumePoint) -> anyhow::Result<()> {
        let mut checksums = Vec::new();
        for (path, extent) in self.paths.iter().zip(&point.outputs) {
            if is_special(path) {
                checksums.push(Checksum::default());
                continue;
            }
            let name = path.display();
            let checksum = Checksum::of_file(path, extent.length)
                .with_context(|| format!("cannot read {name}"))?;
            if checksum.extent() != *extent {
                let fault = if checksum.extent().length < extent.length {
                    "is missing, or shorter than it was"
                } else {
                    "has changed since it was written"
                };
                let checkpoint = self.checkpoint.path.display();
                bail!("cannot resume: {name} {fault}; delete {checkpoint} to start over");
            }
            checksums.push(checksum);
        }
        self.point = point;
        self.checksums = checksums;
        Ok(())
    }

    /// Whether an earlier run has left a checkpoint. This is known only until [`Self::start`].
    pub fn continues(&self) -> bool {
        self.synced.is_some()
    }

    pub fn progress(&self) -> Progress {
        self.point.progress.clone()
    }

    pub fn journal(&self) -> Arc<Journal> {
        self.journal.clone()
    }

    /// This must be called before the first write.
    pub fn take_spending(&mut self) -> StoredSpending {
        let saved = self.saved_spending.take();
        StoredSpending::new(self.checkpoint.clone(), &self.point, saved)
    }

    /// The length of each output at the checkpoint.
    pub fn lengths(&self) -> impl Iterator<Item = u64> {
        self.checksums
            .iter()
            .map(|checksum| checksum.extent().length)
    }

    pub fn start(&mut self, sinks: &[Sink]) -> anyhow::Result<()> {
        let (synced, spare) = match self.synced.take() {
            Some(earlier) => {
                self.checkpoint
                    .upgrade()
                    .with_context(|| self.checkpoint.cannot_write())?;
                earlier
            }
            None => {
                let created = self.checkpoint.create(&self.point);
                created.with_context(|| self.checkpoint.cannot_write())?;
                (self.point.clone(), PointLine::SyncedB)
            }
        };
        let syncer = Syncer::start(
            self.checkpoint.clone(),
            self.journal(),
            sinks.to_vec(),
            synced,
            spare,
        )?;
        syncer.offer(self.point.clone())?;
        self.syncer = Some(syncer);
        Ok(())
    }

    /// Notes that `parts` have been written to the outputs, and stores a resume point if `after` is given.
    pub fn advance(&mut self, parts: &[Cow<[u8]>], after: Option<Progress>) -> anyhow::Result<()> {
        for (checksum, part) in self.checksums.iter_mut().zip(parts) {
            checksum.add(part);
        }
        let (Some(progress), Some(syncer)) = (after, &self.syncer) else {
            return Ok(());
        };
        let point = ResumePoint {
            serial: self.point.serial + 1,
            progress,
            outputs: self.checksums.iter().map(Checksum::extent).collect(),
        };
        let written = self.checkpoint.write_point(PointLine::Recent, &point);
        written.with_context(|| self.checkpoint.cannot_write())?;
        self.point = point.clone();
        syncer.offer(point)
    }

    pub fn finish(mut self, is_finished: bool) -> anyhow::Result<()> {
        if is_finished && !self.point.progress.is_finished {
            self.advance(
                &[],
                Some(Progress {
                    is_finished,
                    ..self.progress()
                }),
            )?;
        }
        self.syncer.map_or(Ok(()), Syncer::finish)
    }
}

/// Whether the path is a device or a pipe, as in `--failed /dev/null`, which keeps nothing to compare or cut back.
fn is_special(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| !metadata.is_file())
}
