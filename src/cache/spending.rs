//! The requests that runs have sent under a long `--rate`, so that a quota outlives the process.
//!
//! The table is made when it is first needed. The file's version does not change, because older
//! releases simply ignore the table.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, OptionalExtension, Result, params};

use super::codec::FileKey;

/// Each quota's requests have consecutive serial numbers. Under a limit of N requests, one query
/// for the Nth latest then tells whether the limit is reached. Times are milliseconds since 1970.
const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS spending (
    quota BLOB NOT NULL, serial INTEGER NOT NULL, sent INTEGER NOT NULL, expires INTEGER NOT NULL,
    PRIMARY KEY (quota, serial)
) WITHOUT ROWID";

/// Milliseconds since 1970.
pub fn now() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as i64
}

/// Records one request under `quota`, if every limit in `windows` has room. Each limit is a number
/// of requests and a length of time. If some are reached, nothing is recorded, and the result is
/// the index of the limit with the longest wait, together with that wait.
pub fn spend(
    connection: &Connection,
    quota: &FileKey,
    windows: &[(u64, Duration)],
) -> Result<Option<(usize, Duration)>> {
    let now = now();
    let prepare = |sql| connection.prepare_cached(sql);
    prepare(SCHEMA)?.execute([])?;
    let last: Option<i64> = prepare("SELECT max(serial) FROM spending WHERE quota = ?")?
        .query_row([quota], |row| row.get(0))?;
    let serial = last.map_or(0, |last| last + 1);
    let mut longest = 0;
    let mut full = None;
    for (index, &(limit, length)) in windows.iter().enumerate() {
        let mut select = prepare("SELECT sent FROM spending WHERE quota = ? AND serial = ?")?;
        let oldest = select.query_row(
            params![quota, serial.saturating_sub_unsigned(limit)],
            |row| row.get::<_, i64>(0),
        );
        let length = length.as_millis() as i64;
        let wait = oldest
            .optional()?
            .map(|sent| sent.saturating_add(length) - now)
            .filter(|wait| *wait > 0);
        longest = longest.max(length);
        if let Some(wait) = wait {
            full = full.max(Some((wait, index)));
        }
    }
    if full.is_none() {
        prepare("INSERT INTO spending VALUES (?, ?, ?, ?)")?.execute(params![
            quota,
            serial,
            now,
            now + longest
        ])?;
        // Up to two expired rows are deleted for each row that is added. That keeps the table from
        // growing, and no request has to pay for deleting many rows at once.
        let prune = "DELETE FROM spending WHERE quota = ?1 AND expires < ?2
            AND serial IN (SELECT serial FROM spending WHERE quota = ?1 ORDER BY serial LIMIT 2)";
        prepare(prune)?.execute(params![quota, now])?;
    }
    Ok(full.map(|(wait, index)| (index, Duration::from_millis(wait as u64))))
}

/// How long ago each request was sent, the earliest first.
pub fn ages(connection: &Connection, quota: &FileKey) -> Result<Vec<Duration>> {
    if !connection.table_exists(None, "spending")? {
        return Ok(Vec::new());
    }
    let mut select = connection.prepare(
        "SELECT max(0, ?2 - sent) FROM spending WHERE quota = ?1 AND expires >= ?2 ORDER BY serial",
    )?;
    let ages = select.query_map(params![quota, now()], |row| {
        Ok(Duration::from_millis(row.get::<_, i64>(0)? as u64))
    })?;
    ages.collect()
}
