//! Marks: what the cache file remembers of a record that has been written, so that a later run, or a
//! later record, can tell whether anything has changed.
//!
//! A stored mark holds the run's seed (a random number that a resumed run keeps), the record's
//! number, and a digest (a hash) of each answer.

use std::collections::HashMap;

use super::codec::FileKey;
use crate::digest;

/// How many marks each of the two generations in memory holds. A record's stored mark is read long
/// before the record is written, and an equal record may write a newer mark in between. So recent
/// marks are kept in memory, and this number is more than the records that a run can hold between
/// reading and writing.
const RECENT: usize = 1 << 18;

/// Stored in place of the digests for a record that failed. It equals no list of digests, so the
/// next success counts as a change.
const FAILURE: &[u8] = b"!";

#[derive(Clone)]
pub struct Mark {
    pub key: FileKey,
    /// Whether `key` is incomplete until the first digests have been hashed into it.
    is_named_by_content: bool,
    pub stored: StoredMark,
    /// How many records came before this record in the input.
    number: u64,
    digests: Vec<u8>,
    /// The index of the step that last added digests, and the offset in `digests` at which they
    /// begin.
    last_added: Option<(usize, usize)>,
}

/// What the cache file holds under a mark's key.
#[derive(Clone, PartialEq)]
pub enum StoredMark {
    Unread,
    Read(Option<Vec<u8>>),
}

impl Mark {
    pub fn new(key: FileKey, number: u64) -> Box<Self> {
        Box::new(Self {
            key,
            is_named_by_content: false,
            stored: StoredMark::Unread,
            number,
            digests: Vec::new(),
            last_added: None,
        })
    }

    /// Makes the mark that a record had when it failed in an earlier run.
    pub fn with_digests(key: FileKey, number: u64, digests: Vec<u8>) -> Box<Self> {
        let mut mark = Self::new(key, number);
        mark.digests = digests;
        mark
    }

    pub fn digests(&self) -> &[u8] {
        &self.digests
    }

    /// Makes the mark for an item that has nothing to identify it but its content. The content's
    /// digest becomes part of the key, so an item with other content counts as another record.
    pub fn by_content(parent: FileKey, number: u64) -> Box<Self> {
        Box::new(Self {
            is_named_by_content: true,
            ..*Self::new(parent, number)
        })
    }

    /// Adds the digests of a step's answers. If the same step calls again, because it had to ask
    /// again, its new digests replace its earlier ones.
    pub fn set_digests(&mut self, step: usize, digests: impl Iterator<Item = [u8; 16]>) {
        match self.last_added {
            Some((last, start)) if last == step => self.digests.truncate(start),
            _ => self.last_added = Some((step, self.digests.len())),
        }
        self.digests.extend(digests.flatten());
        if std::mem::take(&mut self.is_named_by_content) {
            self.key = digest::short(&digest::of([&self.key[..], &self.digests]));
        }
    }
}

/// The marks that this run has written. When `newer` is full it replaces `older`, so that memory
/// stays bounded.
pub struct RecentMarks {
    /// Without a cache file no mark is dropped from memory, since its record would then count as
    /// changed.
    has_cache_file: bool,
    seed: [u8; 16],
    newer: HashMap<FileKey, Vec<u8>>,
    older: HashMap<FileKey, Vec<u8>>,
    /// The changes for which side effects (requests that may not be repeated) are under way, by the
    /// key of the mark.
    under_way: HashMap<FileKey, Change>,
}

/// A record's notice that it is sending the side effects for a change.
struct Change {
    /// The number of the record that sends the side effects.
    number: u64,
    digests: Vec<u8>,
}

impl RecentMarks {
    pub fn new(seed: u128, has_cache_file: bool) -> Self {
        Self {
            has_cache_file,
            seed: seed.to_le_bytes(),
            newer: HashMap::new(),
            older: HashMap::new(),
            under_way: HashMap::new(),
        }
    }

    fn last_written<'a>(&'a self, mark: &'a Mark) -> Option<&'a [u8]> {
        let recent = self
            .newer
            .get(&mark.key)
            .or_else(|| self.older.get(&mark.key));
        let stored = match &mark.stored {
            StoredMark::Read(stored) => stored.as_ref(),
            StoredMark::Unread => None,
        };
        let (seed, rest) = recent.or(stored)?.split_first_chunk()?;
        let (number, digests) = rest.split_first_chunk()?;
        // A mark from this same job, left by this record or a later one, was stored before a crash.
        // The resumed run has cut that record from its output, so the mark must not count.
        let is_undone = *seed == self.seed && u64::from_le_bytes(*number) >= mark.number;
        if is_undone {
            return None;
        }
        Some(digests)
    }

    pub fn is_unchanged(&self, mark: &Mark) -> bool {
        self.last_written(mark) == Some(&mark.digests)
    }

    /// Whether the digests gathered so far equal the start of those last written. This is for a
    /// record whose later steps may add more digests.
    pub fn is_unchanged_so_far(&self, mark: &Mark) -> bool {
        !mark.digests.is_empty()
            && self
                .last_written(mark)
                .is_some_and(|before| before.starts_with(&mark.digests))
    }

    /// Returns whether the record's side effects are to be sent, and if so notes that it is sending
    /// them. They are not sent if nothing has changed, or if an equal record that is not yet
    /// written is already sending them for the same change.
    pub fn begin_change(&mut self, mark: &Mark) -> bool {
        if mark.digests.is_empty() {
            return true;
        }
        let is_by_other =
            |change: &Change| change.number != mark.number && change.digests == mark.digests;
        if self.is_unchanged_so_far(mark) || self.under_way.get(&mark.key).is_some_and(is_by_other)
        {
            return false;
        }
        let change = Change {
            number: mark.number,
            digests: mark.digests.clone(),
        };
        self.under_way.insert(mark.key, change);
        true
    }

    /// Forgets that the record is sending a change. It is called when the record is finished and
    /// goes to the output.
    pub fn end_change(&mut self, mark: &Mark) {
        if self
            .under_way
            .get(&mark.key)
            .is_some_and(|change| change.number == mark.number)
        {
            self.under_way.remove(&mark.key);
        }
    }

    /// Remembers the mark in memory. Returns the key and the value to store in the cache file once
    /// the record is safely written.
    pub fn record(&mut self, mark: &Mark, has_failed: bool) -> (FileKey, Vec<u8>) {
        let digests = if has_failed { FAILURE } else { &mark.digests };
        let value = [&self.seed[..], &mark.number.to_le_bytes(), digests].concat();
        if self.has_cache_file && self.newer.len() == RECENT {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(mark.key, value.clone());
        (mark.key, value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_dropped_only_if_a_cache_file_has_them() {
        let count = 2 * RECENT as u64 + 1;
        for has_cache_file in [true, false] {
            let mut marks = RecentMarks::new(0, has_cache_file);
            for number in 0..count {
                marks.record(&Mark::new(u128::from(number).to_le_bytes(), number), false);
            }
            let first_again = Mark::new([0; 16], count);
            assert_eq!(marks.is_unchanged(&first_again), !has_cache_file);
        }
    }
}
