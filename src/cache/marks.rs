//! Marks: what the cache file remembers of a record that has been written, so that a later run, or a
//! later record, can tell whether anything has changed.
//!
//! A stored mark holds the run's seed, the record's number, and a digest for each answer.

use std::collections::HashMap;

use super::codec::FileKey;
use crate::digest;

/// A record's stored mark is read long before the record is committed, so newer marks are kept in
/// memory. This is more than the window can hold.
const RECENT: usize = 1 << 18;

/// Stands for the digests of a failed record, and equals none.
const FAILURE: &[u8] = b"!";

#[derive(Clone)]
pub struct Mark {
    pub key: FileKey,
    /// The first digests are yet to be added to the key.
    is_named_by_content: bool,
    pub stored: StoredMark,
    /// That of the record in the input.
    number: u64,
    digests: Vec<u8>,
    /// The step that added the last digests, and where those begin.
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

    /// For a record that has no name of its own, so that other content makes it another record.
    pub fn by_content(parent: FileKey, number: u64) -> Box<Self> {
        Box::new(Self {
            is_named_by_content: true,
            ..*Self::new(parent, number)
        })
    }

    /// Adds the digests of a step's answers. A step that has had to ask again replaces its own.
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

/// The marks of this run, in two generations so that memory stays bounded.
pub struct RecentMarks {
    seed: [u8; 16],
    newer: HashMap<FileKey, Vec<u8>>,
    older: HashMap<FileKey, Vec<u8>>,
    /// The changes whose side effects are under way, each with its record's number.
    claimed: HashMap<FileKey, (u64, Vec<u8>)>,
}

impl RecentMarks {
    pub fn new(seed: u128) -> Self {
        Self {
            seed: seed.to_le_bytes(),
            newer: HashMap::new(),
            older: HashMap::new(),
            claimed: HashMap::new(),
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
        // A resumed run has cut its output back to before the record that left this mark.
        let is_undone = *seed == self.seed && u64::from_le_bytes(*number) >= mark.number;
        (!is_undone).then_some(digests)
    }

    pub fn is_unchanged(&self, mark: &Mark) -> bool {
        self.last_written(mark) == Some(&mark.digests)
    }

    /// For a record that may get more answers.
    pub fn is_unchanged_so_far(&self, mark: &Mark) -> bool {
        !mark.digests.is_empty()
            && self
                .last_written(mark)
                .is_some_and(|before| before.starts_with(&mark.digests))
    }

    /// Whether a record's side effects are to be sent. They are not if nothing has changed, or if an
    /// equal record that is not yet written is already sending them for the same change.
    pub fn claim_change(&mut self, mark: &Mark) -> bool {
        if mark.digests.is_empty() {
            return true;
        }
        let is_by_other =
            |(number, digests): &(u64, Vec<u8>)| *number != mark.number && *digests == mark.digests;
        if self.is_unchanged_so_far(mark) || self.claimed.get(&mark.key).is_some_and(is_by_other) {
            return false;
        }
        self.claimed
            .insert(mark.key, (mark.number, mark.digests.clone()));
        true
    }

    /// The record has been committed.
    pub fn release_claim(&mut self, mark: &Mark) {
        if self
            .claimed
            .get(&mark.key)
            .is_some_and(|(number, _)| *number == mark.number)
        {
            self.claimed.remove(&mark.key);
        }
    }

    /// Returns what to store once the record is safely written.
    pub fn record(&mut self, mark: &Mark, has_failed: bool) -> (FileKey, Vec<u8>) {
        let digests = if has_failed { FAILURE } else { &mark.digests };
        let value = [&self.seed[..], &mark.number.to_le_bytes(), digests].concat();
        if self.newer.len() == RECENT {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(mark.key, value.clone());
        (mark.key, value)
    }
}
