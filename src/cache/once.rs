//! The keys of `--once`, which sends a write only once for each key. The file holds those whose
//! write has been carried out, and those that a run has claimed because it is about to send the
//! write.
//!
//! The tables are made when they are first needed. The file's version does not change, because older
//! releases simply ignore them.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Result, params};

use super::codec::FileKey;
use super::run_lock::RunLock;
use super::spending::now;

/// Times are milliseconds since 1970. A claim holds the number of its run's [`RunLock`], which
/// shows whether that run is alive. When a later run takes the same number, it sets the dead run's
/// claims to `NULL`, so that they do not look like its own.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS once (key BLOB PRIMARY KEY, sent INTEGER NOT NULL, expires INTEGER) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS once_by_expiry ON once (expires) WHERE expires IS NOT NULL;
    CREATE TABLE IF NOT EXISTS claims (key BLOB PRIMARY KEY, run INTEGER) WITHOUT ROWID;
";
/// How many expired keys one transaction deletes beyond the number that it adds. A larger number would make
/// a short run pay for all that has expired since the last one.
const MOST_TO_DELETE: usize = 64;

/// All that one step has to ask of the file, and to tell it, at one moment.
pub struct ClaimTransaction {
    /// `--once-for`: how long a write that was carried out keeps its key from being sent again.
    /// `None` means for ever.
    pub lifetime: Option<Duration>,
    /// The keys whose writes have ended, each with whether the write was carried out.
    pub ended: Vec<(FileKey, bool)>,
    /// The keys to claim, in order.
    pub wanted: Vec<FileKey>,
    /// How many of the wanted keys may be granted.
    pub room: usize,
    /// The run sends nothing, so the file is only read.
    pub is_dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClaimResult {
    /// The write has been carried out. The value is how much longer that counts, or `None` for ever.
    Done(Option<Duration>),
    /// `is_repeat` says that a run ended while it held the claim, and so may have sent the write.
    Granted { is_repeat: bool },
    /// A run that is still alive holds the claim.
    Held,
}

impl ClaimTransaction {
    /// Takes a lock for this run, and makes the tables. No other process may write meanwhile.
    pub(super) fn begin_run(connection: &Connection, cache: &Path) -> anyhow::Result<RunLock> {
        let lock = RunLock::take(cache)?;
        connection.execute_batch(SCHEMA)?;
        connection.execute("UPDATE claims SET run = NULL WHERE run = ?", [lock.number])?;
        Ok(lock)
    }

    /// Answers a dry run, to which every key that is not done counts as granted.
    pub(super) fn read(&self, connection: &Connection) -> Result<Vec<ClaimResult>> {
        let has_table = connection.table_exists(None, "once")?;
        let result = |key| {
            let done = has_table.then(|| self.done(connection, key)).transpose()?;
            Ok(done
                .flatten()
                .unwrap_or(ClaimResult::Granted { is_repeat: false }))
        };
        self.wanted.iter().map(result).collect()
    }

    /// Stores what has ended, and gives a result for the first keys that are wanted. It stops when
    /// there is no room for another claim, or at a key that is held. So a run never holds a claim
    /// while an earlier record waits for one, and two runs cannot wait for each other.
    pub(super) fn apply(&self, connection: &Connection, own: &RunLock) -> Result<Vec<ClaimResult>> {
        let prepare = |sql| connection.prepare_cached(sql);
        let now = now();
        prepare("DELETE FROM once WHERE key IN (SELECT key FROM once WHERE expires <= ? LIMIT ?)")?
            .execute([now, (MOST_TO_DELETE + self.ended.len()) as i64])?;
        for (key, is_carried_out) in &self.ended {
            prepare("DELETE FROM claims WHERE key = ? AND (run = ? OR run IS NULL)")?
                .execute(params![key, own.number])?;
            if *is_carried_out {
                prepare("INSERT OR IGNORE INTO once VALUES (?, ?, ?)")?.execute(params![
                    key,
                    now,
                    self.expiry(now)
                ])?;
            }
        }
        let mut results = Vec::new();
        let mut room = self.room;
        for key in &self.wanted {
            if let Some(done) = self.done(connection, key)? {
                results.push(done);
                continue;
            }
            if room == 0 {
                break;
            }
            let claim: Option<Option<u32>> = prepare("SELECT run FROM claims WHERE key = ?")?
                .query_row([key], |row| row.get(0))
                .optional()?;
            if claim.flatten().is_some_and(|run| own.is_taken(run)) {
                results.push(ClaimResult::Held);
                break;
            }
            prepare("DELETE FROM once WHERE key = ?")?.execute([key])?;
            prepare("REPLACE INTO claims VALUES (?, ?)")?.execute(params![key, own.number])?;
            results.push(ClaimResult::Granted {
                is_repeat: claim.is_some(),
            });
            room -= 1;
        }
        Ok(results)
    }

    /// `None` unless the key's write still counts, both by this run's lifetime and by the one with
    /// which the key was stored.
    fn done(&self, connection: &Connection, key: &FileKey) -> Result<Option<ClaimResult>> {
        let mut select =
            connection.prepare_cached("SELECT sent, expires FROM once WHERE key = ?")?;
        let row = select.query_row([key], |row| {
            Ok((row.get(0)?, row.get::<_, Option<i64>>(1)?))
        });
        let Some((sent, stored_expiry)) = row.optional()? else {
            return Ok(None);
        };
        let expiry = stored_expiry.into_iter().chain(self.expiry(sent)).min();
        Ok(match expiry.map(|expiry| expiry - now()) {
            None => Some(ClaimResult::Done(None)),
            Some(left @ 1..) => Some(ClaimResult::Done(Some(Duration::from_millis(left as u64)))),
            Some(_) => None,
        })
    }

    fn expiry(&self, sent: i64) -> Option<i64> {
        let milliseconds = i64::try_from(self.lifetime?.as_millis()).unwrap_or(i64::MAX);
        Some(sent.saturating_add(milliseconds))
    }
}
