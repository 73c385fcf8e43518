//! The requests that runs have sent under a long `--rate`, so that a quota outlives the process.
//!
//! The table is made when it is first needed. Releases that do not know it leave it alone.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, OptionalExtension, Result, params};

use super::codec::FileKey;

/// A quota's requests are numbered, so that one lookup finds the oldest in a full window.
/// Times are milliseconds since 1970.
const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS spending (
    quota BLOB NOT NULL, serial INTEGER NOT NULL, sent INTEGER NOT NULL, expires INTEGER NOT NULL,
    PRIMARY KEY (quota, serial)
) WITHOUT ROWID";

fn now() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as i64
}

/// Notes one request, unless one of `windows` is full: then it gives that one's index, and the wait.
pub fn spend(
    connection: &Connection,
    quota: &FileKey,
    windows: &[(u64, Duration)],
) -> Result<Option<(usize, Duration)>> {
    let (now, prepare) = (now(), |sql| connection.prepare_cached(sql));
    prepare(SCHEMA)?.execute([])?;
    let last: Option<i64> = prepare("SELECT max(serial) FROM spending WHERE quota = ?")?
        .query_row([quota], |row| row.get(0))?;
    let (serial, mut longest, mut full) = (last.map_or(0, |last| last + 1), 0, None);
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
        (longest, full) = (
            longest.max(length),
            full.max(wait.map(|wait| (wait, index))),
        );
    }
    if full.is_none() {
        prepare("INSERT INTO spending VALUES (?, ?, ?, ?)")?.execute(params![
            quota,
            serial,
            now,
            now + longest
        ])?;
        // Dropping two for each that is added keeps up, at a cost that does not grow.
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
