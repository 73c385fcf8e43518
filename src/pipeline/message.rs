//! What the pipeline is told, and what it asks to have done.

use super::scanner::ScannedChunk;
use crate::cache::{ClaimResult, ClaimTransaction, FileKey};
use crate::capsule::Location;
use crate::failure::Failure;
use crate::host::Origin;
use crate::output::{SaveError, SaveJob, WriteBatch};
use crate::resolve::{Completion, Findings, Job, JournalEntry, NewRequest, SharedAnswer};

pub enum Event {
    /// The chunk of this index; `None` for the end of the input.
    Scanned(u64, anyhow::Result<Option<ScannedChunk>>),
    Completed(Completion),
    /// A job to queue again: values of a batch that got no result, or a lookup whose secret was
    /// renewed.
    Requeued(Box<Job>),
    CacheRead(Findings),
    /// For each record, by its position, the mark in which the cache file remembers what was last
    /// written, or how far `--since` has read.
    MarksRead(Vec<(u64, Option<Vec<u8>>)>),
    /// What the cache file says of the keys of `--once` that the step of this index has asked for.
    Claimed(usize, Vec<ClaimResult>),
    Saved(Vec<(u64, Result<(), SaveError>)>),
    /// The oldest batch under way has been written.
    Written,
}

/// `Scan`, `Fetch`, `ReadCache`, `ReadMarks`, `Save` and `Write` each lead to an [`Event`].
pub enum Command {
    /// Read and scan one more chunk.
    Scan,
    Fetch(Origin, Box<Job>),
    ReadCache(Vec<NewRequest>),
    ReadMarks(Vec<(u64, FileKey)>),
    /// Claim or give back keys of `--once` in the cache file, for the step of this index. This
    /// leads to an [`Event`] only if it asks for a key.
    Claim(usize, ClaimTransaction),
    Save(Vec<SaveJob>),
    Write(WriteBatch),
    /// Give an answer to the threads that scan the input, so that they can apply it without asking.
    Share(SharedAnswer),
    /// Give a host a request that is known to have succeeded, with which to test whether the host
    /// is well.
    KeepProbe(Box<Job>),
    Journal(JournalEntry),
    Report(Location, Failure),
    /// Lines for `--log`.
    Log(Vec<u8>),
    Warn(String),
    /// Stop the run. If one record caused the stop, the location is that record's, and it is not
    /// written.
    Stop(StopCause, Option<Location>),
}

pub enum StopCause {
    CannotContinue(String),
    Unreadable(String),
    TooManyFailures,
    Expression(String),
    Signal(i32),
    Unwritable(String),
    Closed,
}
