//! The mark log: what a round of `--since` under `--resume` has written so far.
//!
//! The output and the cache file cannot be changed in one step. So new marks go into this log,
//! whose length the checkpoint (the file that `--resume` goes on from) holds like that of any
//! output, and are copied to the cache file once the round is on the disk. Each line is JSON. The
//! lines are a stored format, whose version is the checkpoint's. A round is one pass over the
//! input. A listing is one reading of a list, and leaves a mark, from which the next round asks.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::cache::FileKey;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogLine {
    /// The items that follow belong to this listing.
    Listing {
        #[serde(with = "hex")]
        id: [u8; 16],
        /// The number of the input record that the listing is for.
        record: u64,
        /// The time of the first response, in seconds since 1970.
        date: Option<i64>,
        has_shifted: bool,
    },
    /// An item that has been dealt with: the digest by which it is known if it comes again, and its
    /// value for the mark, as JSON.
    Item(u128, Option<String>),
    /// The item with this digest has failed, and was written to no output, not even `--failed`. The
    /// listing's mark must not move past it, so that the next round fetches it again.
    Lost(u128),
    /// A key and a value for the cache file.
    Mark(
        #[serde(with = "hex")] FileKey,
        #[serde(with = "hex")] Vec<u8>,
    ),
}

impl LogLine {
    pub fn append_to(&self, log: &mut Vec<u8>) {
        serde_json::to_writer(&mut *log, self).expect("a line has only strings and numbers");
        log.push(b'\n');
    }
}

/// The marks in a log, the oldest first.
pub fn marks_in<E>(
    lines: impl Iterator<Item = Result<LogLine, E>>,
) -> Result<Vec<(FileKey, Vec<u8>)>, E> {
    let mut marks = Vec::new();
    for line in lines {
        if let LogLine::Mark(key, value) = line? {
            marks.push((key, value));
        }
    }
    Ok(marks)
}

/// The lines of each listing of the input record that a stopped run did not finish, by the id of
/// the listing.
pub type UnfinishedListings = HashMap<[u8; 16], Vec<LogLine>>;

pub fn unfinished_listings<E>(
    lines: impl Iterator<Item = Result<LogLine, E>>,
    unfinished_record: u64,
) -> Result<UnfinishedListings, E> {
    let mut listings = UnfinishedListings::new();
    let mut current = None;
    for line in lines {
        let line = line?;
        if let LogLine::Listing { id, record, .. } = line {
            current = (record == unfinished_record).then_some(id);
        }
        if let Some(id) = current
            && !matches!(line, LogLine::Mark(..))
        {
            listings.entry(id).or_default().push(line);
        }
    }
    Ok(listings)
}
