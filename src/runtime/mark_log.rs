//! Reads the mark log that `--since` keeps beside the checkpoint of `--resume`, for new marks that
//! are not yet in the cache file. A listing is one reading of a list, and its mark says where the
//! next reading starts.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};

use crate::cache::CacheThread;
use crate::since::{self, LogLine, UnfinishedListings};

/// The lines in the first `length` bytes of the log, which is the length that the checkpoint holds.
/// Any later lines are for items that will be written again.
fn lines(path: &Path, length: u64) -> Result<impl Iterator<Item = Result<LogLine>>> {
    let cannot_read = move || format!("cannot read {}", path.display());
    let file = File::open(path).with_context(cannot_read)?;
    let lines = serde_json::Deserializer::from_reader(BufReader::new(file.take(length)));
    Ok(lines
        .into_iter()
        .map(move |line| line.with_context(cannot_read)))
}

/// What a stopped run has logged of the listings of the input record that it did not finish.
pub fn unfinished_listings(path: &Path, length: u64, record: u64) -> Result<UnfinishedListings> {
    if length == 0 {
        return Ok(UnfinishedListings::new());
    }
    since::unfinished_listings(lines(path, length)?, record)
}

/// Copies the log's marks into the cache file. Returns once they would survive a power cut.
pub fn store(path: &Path, length: u64, cache: &CacheThread) -> Result<()> {
    let marks = since::marks_in(lines(path, length)?)?;
    cache.call(move |file| file.store.set_marks_and_sync(&marks))
}
