//! Keeps the checkpoint (the file that says how far the outputs have come) in step with the
//! outputs, and finds where a run can continue.
//!
//! After every write the checkpoint gets a recent resume point, which is not synced: that costs
//! microseconds and is enough after `kill -9`. Another thread syncs the outputs, and then stores a synced
//! resume point. A resume point holds each output's checksum, so after a power cut the recent point is
//! used only if the outputs hold what it says. A resume point is a moment at which every output held whole
//! records.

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
use super::replacement;
use super::run_files::{NextRun, RunFiles, has_records, is_special, journal_path};
use super::sink::Sink;
use super::spending::StoredSpending;
use super::syncer::Syncer;

pub struct Resume {
    checkpoint: Arc<Checkpoint>,
    journal: Arc<Journal>,
    /// The files that are written. While the job is being started over, they are beside the outputs.
    paths: Vec<PathBuf>,
    next_run: NextRun,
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
        let mut paths = [&[main.to_owned()], &files.side[..]].concat();
        let mut fresh = ResumePoint {
            serial: 0,
            progress: fresh.clone(),
            outputs: vec![Extent::default(); paths.len()],
        };
        let (checkpoint, mut saved) =
            Checkpoint::open(&paths, command, files.command_parts, &fresh, files.splits)?;
        match (&saved, files.next_run) {
            (Some(earlier), NextRun::StartsOver) => {
                let latest = &earlier.recent.as_ref().unwrap_or(&earlier.synced).progress;
                if latest.is_whole() || latest.is_replacing {
                    paths = Vec::from_iter(paths.iter().map(|path| replacement::path_beside(path)));
                }
                if latest.is_whole() {
                    fresh.progress.is_replacing = true;
                    saved = None;
                }
            }
            // A new job would empty the file. Its records would be lost, since `--since` remembers them as
            // written and would not ask for them again.
            (None, NextRun::Appends) => ensure!(
                !main.exists() || !has_records(main, 0),
                "{} has records and no checkpoint, so nothing can be added to it; move it away, or choose another -o",
                main.display()
            ),
            _ => {}
        }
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
            next_run: files.next_run,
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
        // Between two rounds (passes over the input) an output may be moved away, and the next round then
        // starts a new file.
        let is_between_rounds = self.next_run == NextRun::Appends
            && point.progress.is_finished
            && point.outputs.last().is_some_and(|log| log.length == 0);
        let mut checksums = Vec::new();
        for (path, extent) in self.paths.iter().zip(&point.outputs) {
            if is_special(path) {
                checksums.push(Checksum::default());
                continue;
            }
            let name = path.display();
            let checksum = Checksum::of_file(path, extent.length)
                .with_context(|| format!("cannot read {name}"))?;
            let is_moved_away = is_between_rounds && checksum.extent().length == 0;
            if checksum.extent() != *extent && !is_moved_away {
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

    /// Returns what keeps the job's spending of `--budget` in the checkpoint. This must be called
    /// before the first write.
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
        // The checkpoint must forget an output that has been moved away before a new one gets text.
        let mut outputs = self
            .paths
            .iter()
            .zip(&self.point.outputs)
            .zip(self.lengths());
        if outputs.any(|((path, old), length)| old.length != length && !is_special(path)) {
            drop(outputs);
            self.advance(&[], Some(self.progress()))?;
            self.sync()?;
        }
        Ok(())
    }

    /// Returns once the latest resume point would survive a power cut.
    fn sync(&self) -> anyhow::Result<()> {
        match &self.syncer {
            Some(syncer) => syncer.sync_now(self.point.clone()),
            None => Ok(()),
        }
    }

    /// Notes that the outputs hold all of a round.
    pub fn end_round(&mut self) -> anyhow::Result<()> {
        let mut progress = self.progress();
        progress.begin_round();
        progress.is_finished = true;
        self.advance(&[], Some(progress))
    }

    /// A mark says how far `--since` has read a list, and waits in the mark log until its round has
    /// finished. This has `store` copy the marks out of that log, whose path and length it is given,
    /// and then empties the log. After a crash at any point, the next run does this again.
    pub fn store_marks(
        &mut self,
        log: &Sink,
        store: impl FnOnce(&Path, u64) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let index = self.paths.len() - 1;
        let length = self.point.outputs[index].length;
        if length == 0 || !self.point.progress.is_finished {
            return Ok(());
        }
        // If the marks reached the disk before their items, a power cut could lose those items for good.
        self.sync()?;
        store(&self.paths[index], length)?;
        self.checksums[index] = Checksum::default();
        self.advance(&[], Some(self.progress()))?;
        self.sync()?;
        log.keep_only(0)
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

    /// Returns whether the job has been started over and is now whole, so that its new outputs must
    /// replace the old ones.
    pub fn finish(mut self, is_finished: bool) -> anyhow::Result<bool> {
        if is_finished && !self.point.progress.is_finished {
            self.advance(
                &[],
                Some(Progress {
                    is_finished,
                    ..self.progress()
                }),
            )?;
        }
        let replaces = self.point.progress.is_replacing && self.point.progress.is_whole();
        if replaces {
            self.sync()?;
        }
        if self.next_run == NextRun::Appends
            && self.lengths().last() == Some(0)
            && let Some(log) = self.paths.last()
        {
            // An error is ignored, since an empty log does no harm.
            fs::remove_file(log).ok();
        }
        self.syncer.map_or(Ok(()), Syncer::finish)?;
        Ok(replaces)
    }
}
