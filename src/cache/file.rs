//! Recognises, creates and opens the database.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

/// [`super::tables`] explains it.
const SCHEMA: &str = "
    CREATE TABLE answers (id INTEGER PRIMARY KEY, key BLOB NOT NULL, entry BLOB NOT NULL);
    CREATE TABLE keys (prefix INTEGER PRIMARY KEY, answer INTEGER NOT NULL);
    CREATE TABLE state (last_indexed INTEGER NOT NULL);
    CREATE TABLE marks (key BLOB PRIMARY KEY, mark BLOB NOT NULL) WITHOUT ROWID;
    INSERT INTO state VALUES (0);
";
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"enri");
const VERSION: i32 = 1;
/// How many milliseconds to wait for another process's transaction.
const BUSY_RETRIES: i32 = 3000;
const FOREIGN: &str = "it is not a cache file of enrich; name a new file";

pub fn open(path: &Path) -> anyhow::Result<Connection> {
    // SQLite gives a meaning to the relative names `:memory:` and `file:...`.
    let path = std::path::absolute(path)?;
    check_header(&path)?;
    let connect = || {
        let mut connection = Connection::open(&path)?;
        connection.busy_handler(Some(wait_a_moment))?;
        if identity(&connection)? == (0, 0) {
            create(&mut connection)?;
        }
        Ok((identity(&connection)?, connection))
    };
    let ((application, version), connection) = connect().map_err(plain)?;
    check(application, version)?;
    configure(&connection).map_err(plain)?;
    Ok(connection)
}

/// Looks at the header before SQLite does, which would recover another program's journal.
fn check_header(path: &Path) -> anyhow::Result<()> {
    match fs::metadata(path) {
        Ok(metadata) => ensure!(metadata.is_file(), "it is not a regular file"),
        Err(_) => {
            let mut options = File::options();
            options.write(true).create(true).mode(0o600).open(path)?;
        }
    }
    let file = File::open(path)?;
    let mut header = Vec::new();
    (&file).take(100).read_to_end(&mut header)?;
    if header.is_empty() {
        // SQLite gives its side files the same mode.
        return Ok(file.set_permissions(Permissions::from_mode(0o600))?);
    }
    ensure!(
        header.len() == 100 && header.starts_with(b"SQLite format 3\0"),
        FOREIGN
    );
    let number = |at: usize| i32::from_be_bytes([0, 1, 2, 3].map(|byte| header[at + byte]));
    check(number(68), number(60))
}

fn check(application: i32, version: i32) -> anyhow::Result<()> {
    ensure!(application == APPLICATION_ID, FOREIGN);
    ensure!(
        version <= VERSION,
        "it is from a newer release of enrich (format {version}); upgrade, or name a new file"
    );
    Ok(())
}

fn identity(connection: &Connection) -> rusqlite::Result<(i32, i32)> {
    let read = |name| connection.pragma_query_value(None, name, |row| row.get(0));
    Ok((read("application_id")?, read("user_version")?))
}

/// Runs before the switch to WAL, so that the header that `check_header` reads is never behind.
fn create(connection: &mut Connection) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if identity(&transaction)? == (0, 0) {
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", VERSION)?;
        transaction.execute_batch(SCHEMA)?;
    }
    transaction.commit()
}

fn configure(connection: &Connection) -> rusqlite::Result<()> {
    // The switch does not wait for other processes by itself.
    for attempt in 0.. {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error) if is_busy(&error) && wait_a_moment(attempt) => {}
            switched => {
                switched?;
                break;
            }
        }
    }
    // A commit survives a crash of the process. A power cut loses the last few but harms nothing.
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    connection.pragma_update(None, "cache_size", -8192)
}

pub fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

/// SQLite's own handler backs off to 100 ms, and so starves beside a busy writer.
pub fn wait_a_moment(attempt: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    attempt < BUSY_RETRIES
}

/// SQLite's message, without the second copy of it that is the error's source.
pub fn plain(error: rusqlite::Error) -> anyhow::Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            anyhow!("it is damaged ({error}); delete it to start afresh")
        }
        _ => anyhow!("{error}"),
    }
}
