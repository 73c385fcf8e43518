//! `--changed-only`: compares a record's answers with those last written for it.
//!
//! A mark holds the run's seed, the record's number, and a digest for each answer.

use std::collections::HashMap;

use crate::cache::FileKey;
use crate::capsule::Capsule;
use crate::digest;
use crate::step::{RequestSlot, StepRequests};

/// A record's stored mark is read long before it is committed, so newer marks are kept in memory.
/// This is more than the window can hold.
const RECENT: usize = 1 << 18;

/// Stands for the digests of a failed record, and equals none.
const FAILURE: &[u8] = b"!";

pub struct Change {
    pub key: FileKey,
    /// What the cache file held when the record was read.
    pub stored: Option<Vec<u8>>,
    number: u64,
    digests: Vec<u8>,
}

impl Change {
    pub fn new(fingerprint: &[u8], capsule: &Capsule) -> Box<Self> {
        Box::new(Self {
            key: digest::short(&digest::of([fingerprint, capsule.data.original()])),
            stored: None,
            number: capsule.location.number,
            digests: Vec::new(),
        })
    }

    pub fn add_answers(&mut self, requests: &StepRequests) {
        self.digests.extend(digests(requests));
    }

    /// Undoes `add_answers`, for a step that must ask again.
    pub fn remove_answers(&mut self, requests: &StepRequests) {
        self.digests
            .truncate(self.digests.len() - digests(requests).count());
    }
}

fn digests(requests: &StepRequests) -> impl Iterator<Item = u8> {
    let outcomes = requests.slots.iter().filter_map(|slot| match slot {
        RequestSlot::Answered { outcome, .. } => (**outcome).as_ref().ok(),
        _ => None,
    });
    outcomes.flat_map(|extraction| extraction.digest)
}

/// The marks of this run, in two generations so that memory stays bounded.
pub struct ChangeDigests {
    seed: [u8; 16],
    newer: HashMap<FileKey, Vec<u8>>,
    older: HashMap<FileKey, Vec<u8>>,
    /// The changes whose side effects are under way, each with its record's number.
    acting: HashMap<FileKey, (u64, Vec<u8>)>,
}

impl ChangeDigests {
    pub fn new(seed: u128) -> Self {
        Self {
            seed: seed.to_le_bytes(),
            newer: HashMap::new(),
            older: HashMap::new(),
            acting: HashMap::new(),
        }
    }

    fn last_written<'a>(&'a self, change: &'a Change) -> Option<&'a [u8]> {
        let recent = self
            .newer
            .get(&change.key)
            .or_else(|| self.older.get(&change.key));
        let (seed, rest) = recent.or(change.stored.as_ref())?.split_first_chunk()?;
        let (number, digests) = rest.split_first_chunk()?;
        // A resumed run has cut its output back to before the record that left this mark.
        let undone = *seed == self.seed && u64::from_le_bytes(*number) >= change.number;
        (!undone).then_some(digests)
    }

    pub fn is_unchanged_so_far(&self, change: Option<&Change>) -> bool {
        change
            .filter(|change| !change.digests.is_empty())
            .is_some_and(|change| {
                self.last_written(change)
                    .is_some_and(|before| before.starts_with(&change.digests))
            })
    }

    /// Whether a record's side effects are to be sent. An equal record that is not yet written may
    /// already be sending them for the same change.
    pub fn calls_for_action(&mut self, change: Option<&Change>) -> bool {
        let Some(change) = change.filter(|change| !change.digests.is_empty()) else {
            return true;
        };
        let is_repeat = |(number, digests): &(u64, Vec<u8>)| {
            *number != change.number && *digests == change.digests
        };
        let acts = !self.is_unchanged_so_far(Some(change))
            && !self.acting.get(&change.key).is_some_and(is_repeat);
        if acts {
            self.acting
                .insert(change.key, (change.number, change.digests.clone()));
        }
        acts
    }

    /// The record has been committed.
    pub fn settle(&mut self, change: &Change) {
        if self
            .acting
            .get(&change.key)
            .is_some_and(|(number, _)| *number == change.number)
        {
            self.acting.remove(&change.key);
        }
    }

    pub fn is_unchanged(&self, change: &Change) -> bool {
        self.last_written(change) == Some(&change.digests)
    }

    /// Returns the mark to store once the record is safely written.
    pub fn mark(&mut self, change: &Change, has_failed: bool) -> (FileKey, Vec<u8>) {
        let digests = if has_failed { FAILURE } else { &change.digests };
        let mark = [&self.seed[..], &change.number.to_le_bytes(), digests].concat();
        if self.newer.len() == RECENT {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(change.key, mark.clone());
        (change.key, mark)
    }
}
