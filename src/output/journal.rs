//! What a resumed run must know of side effects, the requests that may not be repeated: how far they may have been
//! sent, and what they got.
//!
//! How far they may have been sent is a record's number in the checkpoint (the file that says how far the output has
//! come), synced before each request. What they got is in the journal, a file beside the checkpoint. Its first line
//! is a signature with the format's version and the job's seed. Each later line is a checksum, a record's number and
//! a receipt, which is what one request got. Lines are appended, and dropped once their record is safely in the
//! output. The lines of written items (the records that a split makes of a list) stay until the whole list is
//! written, since a list that changes between two runs may bring such items again.

#![expect(
    clippy::disallowed_methods,
    reason = "a coroutine reaches the I/O in this file only inside `run_blocking`"
)]

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::checkpoint::{Checkpoint, Progress, checked_line, read_checked_line, sync_directory_of};
use super::run_files::journal_path;
use crate::coroutine::{Mutex, run_blocking};
use crate::threads::lock;

const SIGNATURE: &str = "enrich journal 1";
/// The journal is rewritten without its old lines once it is this long, and twice as long as after the last rewrite.
const LEAST_TO_PRUNE: u64 = 1 << 20;
/// How many receipts are kept for the written items of a record that is not finished.
const MOST_OF_WRITTEN_ITEMS: usize = 10_000;

pub struct Journal {
    checkpoint: Arc<Checkpoint>,
    sent_before: Option<u64>,
    /// The highest record number that a worker has passed to `note`, so that one sync serves all who wait.
    wanted: AtomicU64,
    /// The highest record number that has been synced to the checkpoint.
    durable: Mutex<Option<u64>>,
    path: PathBuf,
    /// The signature and this job's seed. A file with another seed is left from a job that was started over.
    first_line: String,
    answers: Mutex<ReceiptFile>,
    /// Lines that must be in the file before the next side effect is sent.
    queued: std::sync::Mutex<Vec<u8>>,
}

/// The only part of an entry that pruning needs: which item of its record the entry is about.
#[derive(Deserialize)]
struct OfItem {
    #[serde(default)]
    item: Vec<u64>,
}

#[derive(Default)]
struct ReceiptFile {
    /// The file is opened when the first receipt is appended.
    file: Option<File>,
    length: u64,
    /// The file's length after the last rewrite.
    kept: u64,
    is_dirty: bool,
}

impl Journal {
    pub(super) fn new(
        checkpoint: Arc<Checkpoint>,
        sent_before: Option<u64>,
        output: &Path,
        seed: u128,
    ) -> Journal {
        Journal {
            checkpoint,
            sent_before,
            wanted: AtomicU64::new(0),
            durable: Mutex::new(sent_before),
            path: journal_path(output),
            first_line: format!("{SIGNATURE} {seed:032x}\n"),
            answers: Mutex::default(),
            queued: Default::default(),
        }
    }

    /// The highest record number that an earlier run may have sent a side effect for.
    pub fn sent_before(&self) -> Option<u64> {
        self.sent_before
    }

    /// Notes that a side effect of this record is about to be sent. Returns once that would survive a power cut.
    /// The queued entries are appended first, since the side effect may depend on them.
    pub fn note(&self, record: u64) -> io::Result<()> {
        self.append()?;
        self.wanted.fetch_max(record, Ordering::Relaxed);
        let mut durable = self.durable.lock();
        if *durable < Some(record) {
            let wanted = self.wanted.load(Ordering::Relaxed);
            let write = || {
                self.checkpoint.write_sent(wanted)?;
                self.checkpoint.sync()
            };
            run_blocking(write).map_err(|error| {
                let message = format!("{}: {error}", self.checkpoint.cannot_write());
                io::Error::new(error.kind(), message)
            })?;
            *durable = Some(wanted);
        }
        Ok(())
    }

    /// The entries of earlier runs, for the input records that are not wholly `written`.
    pub fn read<T: DeserializeOwned>(&self, written: &Progress) -> anyhow::Result<Vec<T>> {
        let lines = self
            .lines_from(written)
            .with_context(|| format!("cannot read {}", self.path.display()))?;
        let entries = lines
            .split(|byte| *byte == b'\n')
            .filter_map(read_checked_line::<(u64, T)>);
        Ok(entries.map(|(_, entry)| entry).collect())
    }

    /// Keeps an entry for the next [`Self::append`]. This never waits for the disk.
    pub fn queue(&self, record: u64, entry: impl Serialize) {
        let line = checked_line(&(record, entry)).expect("an entry is plain data") + "\n";
        lock(&self.queued).extend(line.as_bytes());
    }

    /// Appends the queued entries to the file. Returns once they would survive `kill -9`.
    pub fn append(&self) -> io::Result<()> {
        // The file's lock is taken first. Otherwise this could return while another thread, which has
        // taken the entries, is still writing them.
        let mut answers = self.answers.lock();
        let lines = std::mem::take(&mut *lock(&self.queued));
        if lines.is_empty() {
            return Ok(());
        }
        let answers = &mut *answers;
        let write = || {
            // The file is opened by a rewrite, which drops a line that a crash tore. Such a line would spoil the next.
            let file = answers
                .file
                .take()
                .map_or_else(|| self.rewrite(&Progress::default(), answers), Ok)?;
            answers.length += lines.len() as u64;
            answers.is_dirty = true;
            answers.file.insert(file).write_all(&lines)
        };
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("{}: {error}", self.cannot_write()))
        };
        run_blocking(write).map_err(explain)
    }

    /// Makes the receipts survive a power cut. `written` is how far the outputs are synced, so the
    /// receipts of the records before that may be dropped.
    pub(super) fn sync(&self, written: &Progress) -> anyhow::Result<()> {
        self.append()?;
        let sync = || {
            let mut answers = self.answers.lock();
            if answers.length > LEAST_TO_PRUNE.max(2 * answers.kept) {
                answers.file = Some(self.rewrite(written, &mut answers)?);
            }
            let is_dirty = std::mem::take(&mut answers.is_dirty);
            let file = match &answers.file {
                Some(file) if is_dirty => file.try_clone()?,
                _ => return Ok(()),
            };
            // The lock is released first, so that workers can append during the sync.
            drop(answers);
            file.sync_data()
        };
        sync().with_context(|| self.cannot_write())
    }

    /// Removes the journal if all of its receipts belong to records that are `written`.
    pub(super) fn remove_if_done(&self, written: &Progress) {
        let _answers = self.answers.lock();
        if self.lines_from(written).is_ok_and(|lines| lines.is_empty()) && self.is_ours() {
            // An error is ignored, since a journal of written records does no harm.
            fs::remove_file(&self.path).ok();
        }
    }

    /// Whether the file is a journal, of whichever job, or cannot be read, as when it is missing. Any
    /// other file must never be replaced.
    pub(super) fn is_ours(&self) -> bool {
        let mut start = Vec::new();
        let read = File::open(&self.path)
            .and_then(|file| file.take(SIGNATURE.len() as u64).read_to_end(&mut start));
        read.is_err() || start == SIGNATURE.as_bytes()
    }

    fn lines_from(&self, written: &Progress) -> io::Result<Vec<u8>> {
        let text = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            text => text?,
        };
        let lines = text
            .strip_prefix(self.first_line.as_bytes())
            .unwrap_or_default();
        let mut kept = Vec::new();
        let mut of_written_items = 0;
        for line in lines.split_inclusive(|byte| *byte == b'\n').rev() {
            let entry = line.strip_suffix(b"\n").and_then(read_checked_line);
            let Some((record, OfItem { item })) = entry else {
                continue;
            };
            if written.is_before(record, &item) {
                kept.push(line);
            } else if record == written.records && of_written_items < MOST_OF_WRITTEN_ITEMS {
                of_written_items += 1;
                kept.push(line);
            }
        }
        kept.reverse();
        Ok(kept.concat())
    }

    /// Replaces the file, whole or not at all, by one without the records that are `written`.
    fn rewrite(&self, written: &Progress, answers: &mut ReceiptFile) -> io::Result<File> {
        let text = [self.first_line.as_bytes(), &self.lines_from(written)?].concat();
        let new = self.path.with_added_extension("new");
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&new)?;
        file.write_all(&text)?;
        file.sync_data()?;
        fs::rename(&new, &self.path)?;
        sync_directory_of(&self.path);
        answers.length = text.len() as u64;
        answers.kept = answers.length;
        Ok(file)
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.path.display())
    }
}
