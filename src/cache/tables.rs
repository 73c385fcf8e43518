//! The tables, and keeping them within their size.
//!
//! Keys are random, so indexing each answer as it comes would write another page of the index for
//! each answer. Instead, answers are appended to the table `answers`, and are added to the index
//! `keys` in sorted batches. The answers that are not yet indexed are called the tail. Every
//! process finds them through its own map in memory.

use bytes::Bytes;
use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::codec::FileKey;
use super::file::{is_busy, wait_a_moment};

/// The most bytes in one row, which is below SQLite's limit of a billion.
pub const MAX_ROW: u64 = 900_000_000;
const MAX_TAIL: usize = 32_768;
/// The bytes that a key takes in the index, estimated generously.
const INDEX_BYTES: u64 = 32;
/// The bytes that a row of `answers` takes in addition to its `entry` column.
const ROW_BYTES: u64 = 32;

pub struct Tables {
    pub connection: Connection,
    max_bytes: u64,
    page_size: u64,
    /// The id of each answer in the tail, by its key's prefix.
    tail: HashMap<i64, i64>,
    last_indexed: i64,
    /// The highest id that `tail` and `last_indexed` account for.
    last_seen: i64,
    wrote: bool,
}

impl Tables {
    pub fn new(connection: Connection, max_bytes: u64) -> Result<Tables> {
        let mut tables = Tables {
            connection,
            max_bytes,
            page_size: 0,
            tail: HashMap::default(),
            last_indexed: 0,
            last_seen: 0,
            wrote: false,
        };
        tables.page_size = tables.number("PRAGMA page_size")? as u64;
        tables.transaction("BEGIN", Tables::catch_up)?;
        Ok(tables)
    }

    pub fn get(&mut self, keys: &[FileKey]) -> Result<Vec<Option<Bytes>>> {
        self.transaction("BEGIN", |tables| {
            tables.catch_up()?;
            let prepare = |sql| tables.connection.prepare_cached(sql);
            let mut by_id = prepare("SELECT key, entry FROM answers WHERE id = ?")?;
            let mut by_prefix = prepare(
                "SELECT key, entry FROM keys JOIN answers ON id = answer WHERE prefix = ?",
            )?;
            let get = |key: &FileKey| {
                let mut rows = match tables.tail.get(&prefix(key)) {
                    Some(id) => by_id.query([id])?,
                    None => by_prefix.query([prefix(key)])?,
                };
                Ok(match rows.next()? {
                    Some(row) if row.get::<_, FileKey>(0)? == *key => {
                        Some(row.get::<_, Vec<u8>>(1)?.into())
                    }
                    _ => None,
                })
            };
            keys.iter().map(get).collect()
        })
    }

    pub fn put(&mut self, rows: &[(FileKey, Vec<u8>)]) -> Result<()> {
        self.wrote = true;
        self.transaction("BEGIN IMMEDIATE", |tables| {
            tables.catch_up()?;
            // The estimate allows for waste. A row may leave unused as many bytes as it has, up to
            // one page, and each of its pages has a few bytes of overhead.
            let sizes = rows.iter().map(|(_, entry)| entry.len() as u64 + ROW_BYTES);
            let incoming = sizes.map(|size| size + size.min(tables.page_size) + size / 512);
            tables.make_room(incoming.sum())?;
            let sql = "INSERT INTO answers VALUES (?, ?, ?)";
            let mut insert = tables.connection.prepare_cached(sql)?;
            for (key, entry) in rows {
                tables.last_seen += 1;
                insert.execute(params![tables.last_seen, key, entry])?;
                if let Some(replaced) = tables.tail.insert(prefix(key), tables.last_seen) {
                    tables.run("DELETE FROM answers WHERE id = ?", [replaced])?;
                }
            }
            drop(insert);
            if tables.tail.len() >= MAX_TAIL {
                tables.index_tail()?;
            }
            Ok(())
        })
    }

    pub fn marks(&mut self, keys: &[FileKey]) -> Result<Vec<Option<Vec<u8>>>> {
        self.transaction("BEGIN", |tables| {
            let sql = "SELECT mark FROM marks WHERE key = ?";
            let mut select = tables.connection.prepare_cached(sql)?;
            let mark = |key| select.query_row([key], |row| row.get(0)).optional();
            keys.iter().map(mark).collect()
        })
    }

    pub fn set_marks(&mut self, marks: &[(FileKey, Vec<u8>)]) -> Result<()> {
        self.wrote = true;
        self.transaction("BEGIN IMMEDIATE", |tables| {
            for (key, mark) in marks {
                tables.run("REPLACE INTO marks VALUES (?, ?)", params![key, mark])?;
            }
            Ok(())
        })
    }

    /// Runs `work` while no other process can write.
    pub fn exclusively<T>(&mut self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.transaction("BEGIN IMMEDIATE", |tables| work(&tables.connection))
    }

    /// Indexes the tail and shrinks the file, if this process has written to it. When the last
    /// process closes the file, SQLite moves the write-ahead log into it.
    pub fn close(mut self) {
        if self.wrote {
            // Errors are ignored, because a later run indexes and shrinks whatever is left.
            let _ = self.transaction("BEGIN IMMEDIATE", |tables| {
                tables.catch_up()?;
                tables.index_tail()
            });
            let _ = self.shrink();
        }
    }

    fn transaction<T>(
        &mut self,
        begin: &str,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let began = self.run(begin, []);
        // If another process holds the write lock for a long time, every write would stall the run
        // for the whole timeout. So after one write has timed out, the busy handler is removed, and
        // writes fail at once. The handler comes back when a write gets the lock.
        if begin != "BEGIN" {
            let is_locked = began.as_ref().is_err_and(is_busy);
            let handler = if is_locked { None } else { Some(wait_a_moment) };
            self.connection.busy_handler(handler)?;
        }
        began?;
        let result = work(self).and_then(|value| self.run("COMMIT", []).map(|_| value));
        if result.is_err() {
            // The rollback's error is ignored, because SQLite may have rolled back already.
            let _ = self.run("ROLLBACK", []);
            // The tail in memory may name rows that were rolled back, so it is read again from the
            // file.
            self.tail.clear();
            self.last_indexed = 0;
            self.last_seen = 0;
        }
        result
    }

    /// Learns what other processes have appended or indexed.
    fn catch_up(&mut self) -> Result<()> {
        let last_indexed = self.number("SELECT last_indexed FROM state")?;
        if last_indexed != self.last_indexed {
            self.tail.clear();
            self.last_indexed = last_indexed;
            self.last_seen = last_indexed;
        }
        let sql = "SELECT id, key FROM answers WHERE id > ? ORDER BY id";
        let mut select = self.connection.prepare_cached(sql)?;
        let mut rows = select.query([self.last_seen])?;
        while let Some(row) = rows.next()? {
            self.last_seen = row.get(0)?;
            self.tail.insert(prefix(&row.get(1)?), self.last_seen);
        }
        Ok(())
    }

    fn index_tail(&mut self) -> Result<()> {
        let mut tail: Vec<_> = self.tail.drain().collect();
        tail.sort_unstable();
        let sql = "INSERT OR IGNORE INTO keys VALUES (?, ?)";
        let mut insert = self.connection.prepare_cached(sql)?;
        for (prefix, id) in tail {
            if insert.execute([prefix, id])? == 0 {
                let sql =
                    "DELETE FROM answers WHERE id = (SELECT answer FROM keys WHERE prefix = ?)";
                self.run(sql, [prefix])?;
                self.run("REPLACE INTO keys VALUES (?, ?)", [prefix, id])?;
            }
        }
        self.last_indexed = self.last_seen;
        self.run("UPDATE state SET last_indexed = ?", [self.last_indexed])?;
        Ok(())
    }

    /// Deletes the oldest answers until `incoming` more bytes fit. SQLite reuses their pages, so
    /// the file does not grow.
    fn make_room(&mut self, incoming: u64) -> Result<()> {
        let needed = incoming + self.tail.len() as u64 * INDEX_BYTES + 4 * self.page_size;
        if self.file_size()? + needed <= self.max_bytes || self.used()? + needed <= self.max_bytes {
            return Ok(());
        }
        self.index_tail()?;
        // Each pass of deleting scans the whole index. To make that rare, a sixteenth of the cache
        // is freed beyond what is needed now.
        let goal = (self.max_bytes - self.max_bytes / 16).saturating_sub(needed);
        while let excess @ 1.. = self.used()?.saturating_sub(goal) {
            let Some(last) = self.oldest_that_hold(excess.max(self.max_bytes / 64))? else {
                break;
            };
            self.run("DELETE FROM answers WHERE id <= ?", [last])?;
            self.run("DELETE FROM keys WHERE answer <= ?", [last])?;
        }
        Ok(())
    }

    /// The id up to which the oldest answers must be deleted to free `bytes`. If all the answers
    /// together are smaller, it is the last id.
    fn oldest_that_hold(&self, mut bytes: u64) -> Result<Option<i64>> {
        let sql = "SELECT id, length(entry) FROM answers ORDER BY id";
        let mut select = self.connection.prepare_cached(sql)?;
        let mut rows = select.query([])?;
        let mut last = None;
        while bytes > 0
            && let Some(row) = rows.next()?
        {
            last = Some(row.get(0)?);
            bytes = bytes.saturating_sub(u64::from(row.get::<_, u32>(1)?) + ROW_BYTES);
        }
        Ok(last)
    }

    /// Shrinks a file that is over its limit. That happens when the limit has been lowered, or when
    /// marks (notes of what has been written, which are never evicted) have filled the file.
    fn shrink(&mut self) -> Result<()> {
        if self.file_size()? > self.max_bytes {
            self.transaction("BEGIN IMMEDIATE", |tables| {
                tables.catch_up()?;
                tables.make_room(0)
            })?;
            if self.used()? < self.file_size()? {
                self.connection.execute_batch("VACUUM")?;
            }
        }
        Ok(())
    }

    fn file_size(&self) -> Result<u64> {
        Ok(self.number("PRAGMA page_count")? as u64 * self.page_size)
    }

    fn used(&self) -> Result<u64> {
        let free = self.number("PRAGMA freelist_count")? as u64 * self.page_size;
        Ok(self.file_size()?.saturating_sub(free))
    }

    fn run(&self, sql: &str, parameters: impl rusqlite::Params) -> Result<usize> {
        self.connection.prepare_cached(sql)?.execute(parameters)
    }

    fn number(&self, sql: &str) -> Result<i64> {
        let mut select = self.connection.prepare_cached(sql)?;
        select.query_row([], |row| row.get(0))
    }
}

/// The first eight bytes of a key, which are all that the index holds. If two keys share them, the
/// older answer is forgotten. A read compares the whole key, so it never gets a wrong answer.
fn prefix(key: &FileKey) -> i64 {
    (u128::from_be_bytes(*key) >> 64) as i64
}
