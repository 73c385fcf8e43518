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

/// The tables of a new file. [`super::tables`] explains how they are used.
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
    // The path is made absolute, because SQLite does not take the relative names `:memory:` and
    // `file:...` as plain file names.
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

/// Creates the file if it is missing, and otherwise checks from its header that it is a cache file.
/// This comes before SQLite opens the file, because SQLite would recover the journal of another
/// program's database, and so change that file.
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
        // Only the owner may read the answers. SQLite gives its journal files the same mode as this
        // file.
        return Ok(file.set_permissions(Permissions::from_mode(0o600))?);
    }
    ensure!(
        header.len() == 100 && header.starts_with(b"SQLite format 3\0"),
        FOREIGN
    );
    let number = |at: usize| i32::from_be_bytes([0, 1, 2, 3].map(|byte| header[at + byte]));
    // SQLite's header has the application id at offset 68, and the user version at offset 60.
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

/// Makes the tables, and marks the file as a cache file. This must come before the switch to WAL
/// mode. After the switch, the new header would sit in the write-ahead log, where `check_header` in
/// another process would not see it.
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
    // SQLite does not call the busy handler when it switches to WAL mode, so this loop waits for
    // other processes itself.
    for attempt in 0.. {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error) if is_busy(&error) && wait_a_moment(attempt) => {}
            switched => {
                switched?;
                break;
            }
        }
    }
    // With NORMAL, a commit survives a crash of the process. A power cut may lose the last few
    // commits, but does not damage the file.
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    connection.pragma_update(None, "cache_size", -8192)
}

pub fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

/// The busy handler: sleeps for a millisecond, and returns whether to try for the lock again.
/// SQLite's own handler backs off to 100 ms, and so would rarely get the lock while another process
/// writes steadily.
pub fn wait_a_moment(attempt: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    attempt < BUSY_RETRIES
}

/// Converts SQLite's error, and drops its source. The source repeats the message, which would
/// otherwise be printed twice.
pub fn plain(error: rusqlite::Error) -> anyhow::Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            anyhow!("it is damaged ({error}); delete it to start afresh")
        }
        _ => anyhow!("{error}"),
    }
}
