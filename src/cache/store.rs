//! The SQLite file. It stores what it is given under opaque keys, and knows nothing of freshness or secrets.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;

use super::codec::{self, FileKey, StoredAnswer};
use super::once::{ClaimResult, ClaimTransaction};
use super::run_lock::RunLock;
use super::tables::{self, Tables};
use super::{file, spending};

/// An open cache file. A process must open the file only once: POSIX drops all of a process's locks
/// on a file when any descriptor for it is closed, and SQLite relies on those locks.
pub struct Store {
    path: PathBuf,
    max_entry: usize,
    /// The open tables, or `None` after [`Store::close`].
    tables: Option<Tables>,
    /// Shows other runs that this one is alive. It is taken when the run first claims a key of
    /// `--once`, so that others can tell its claims from those of a crashed run.
    run_lock: Option<RunLock>,
}

impl Store {
    /// Opens or creates the file. A file that is no cache file, or comes from a newer release, is
    /// refused and left untouched.
    pub fn open(path: &Path, max_bytes: u64) -> anyhow::Result<Store> {
        let tables = file::open(path)
            .and_then(|connection| Tables::new(connection, max_bytes).map_err(file::plain))
            .with_context(|| format!("cannot use {} as the cache", path.display()))?;
        Ok(Store {
            path: path.to_owned(),
            max_entry: (max_bytes / 2).min(tables::MAX_ROW) as usize,
            tables: Some(tables),
            run_lock: None,
        })
    }

    pub fn get_many(&mut self, keys: &[FileKey]) -> anyhow::Result<Vec<Option<StoredAnswer>>> {
        let rows = self.with_tables(|tables| tables.get(keys))?;
        Ok(rows.into_iter().map(|row| codec::decode(row?)).collect())
    }

    /// Stores the answers, and returns once they would survive `kill -9`. The oldest answers are
    /// evicted to make room. An answer larger than half of the cache is not stored, since it would
    /// evict most of the others.
    pub fn put(&mut self, entries: &[(FileKey, StoredAnswer)]) -> anyhow::Result<()> {
        let rows: Vec<_> = entries
            .iter()
            .map(|(key, entry)| (*key, codec::encode(entry)))
            .filter(|(_, row)| row.len() <= self.max_entry)
            .collect();
        self.with_tables(|tables| tables.put(&rows))
    }

    pub fn marks(&mut self, keys: &[FileKey]) -> anyhow::Result<Vec<Option<Vec<u8>>>> {
        self.with_tables(|tables| tables.marks(keys))
    }

    /// Stores marks, which tell a later run what has been written already. They are never evicted.
    pub fn set_marks(&mut self, marks: &[(FileKey, Vec<u8>)]) -> anyhow::Result<()> {
        self.with_tables(|tables| tables.set_marks(marks))
    }

    /// Like [`Self::set_marks`], but returns only once the marks would survive a power cut.
    pub fn set_marks_and_sync(&mut self, marks: &[(FileKey, Vec<u8>)]) -> anyhow::Result<()> {
        self.with_tables(|tables| {
            tables
                .connection
                .pragma_update(None, "synchronous", "FULL")?;
            tables.set_marks(marks)?;
            tables
                .connection
                .pragma_update(None, "synchronous", "NORMAL")
        })
    }

    /// Records one request under a quota, as [`spending::spend`] describes. Returns once that
    /// request's row would survive `kill -9`.
    pub fn spend(
        &mut self,
        quota: &FileKey,
        windows: &[(u64, Duration)],
    ) -> anyhow::Result<Option<(usize, Duration)>> {
        self.with_tables(|tables| {
            tables.exclusively(|connection| spending::spend(connection, quota, windows))
        })
    }

    /// When a quota's requests were sent, the earliest first.
    pub fn spent(&mut self, quota: &FileKey) -> anyhow::Result<Vec<Instant>> {
        let ages = self.with_tables(|tables| spending::ages(&tables.connection, quota))?;
        let now = Instant::now();
        Ok(ages
            .into_iter()
            .map(|age| now.checked_sub(age).unwrap_or(now))
            .collect())
    }

    /// Stores which writes of `--once` have ended, and claims the keys of those that are about to
    /// be sent, so that no other run sends them too. Returns once that would survive `kill -9`.
    pub fn claim(&mut self, transaction: &ClaimTransaction) -> anyhow::Result<Vec<ClaimResult>> {
        if transaction.is_dry_run {
            return self.with_tables(|tables| transaction.read(&tables.connection));
        }
        let path = self.path.clone();
        let lock = match self.run_lock.take() {
            Some(lock) => lock,
            None => self.with_tables(|tables| {
                tables.exclusively(|connection| Ok(ClaimTransaction::begin_run(connection, &path)))
            })??,
        };
        let results = self.with_tables(|tables| {
            tables.exclusively(|connection| transaction.apply(connection, &lock))
        });
        self.run_lock = Some(lock);
        results
    }

    /// Closes the file. If no other process has it open, SQLite's journal files are removed. Any
    /// later use of this store fails.
    pub fn close(&mut self) {
        if let Some(mut tables) = self.tables.take() {
            if let Some(lock) = self.run_lock.take() {
                // If this fails the lock's file stays, and the next run uses it.
                let _ = tables.exclusively(|_| {
                    lock.remove();
                    Ok(())
                });
            }
            tables.close();
        }
    }

    fn with_tables<T>(
        &mut self,
        work: impl FnOnce(&mut Tables) -> rusqlite::Result<T>,
    ) -> anyhow::Result<T> {
        let result = match self.tables.as_mut() {
            Some(tables) => work(tables).map_err(file::plain),
            None => Err(anyhow::anyhow!("it is closed")),
        };
        result.with_context(|| format!("the cache {}", self.path.display()))
    }
}
