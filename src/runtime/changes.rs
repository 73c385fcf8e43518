//! `--changed-only`: compares a record's answers with those last written for it.
//!
//! A mark holds the run's seed, the record's number, and a digest for each answer.

use std::collections::HashMap;

use super::window::Slot;
use crate::cache::{CacheFile, FileKey};
use crate::digest;
use crate::settings::Plan;
use crate::step::RequestSlot;

/// More than can be read ahead of the cache file's knowledge.
const RECENT: usize = 1 << 18;

/// Stands for the digests of a failed record, and equals none.
const FAILURE: &[u8] = b"!";

pub struct Change {
    key: FileKey,
    /// What the cache file held when the record was read.
    stored: Option<Vec<u8>>,
    digests: Vec<u8>,
}

pub fn attach(slots: &mut [Box<Slot>], plan: &Plan, cache: Option<&CacheFile>) {
    let key = |slot: &Slot| {
        digest::short(&digest::of([
            &plan.content_fingerprint[..],
            slot.passage.capsule.original(),
        ]))
    };
    let keys: Vec<_> = slots.iter().map(|slot| key(slot)).collect();
    let mut stored = cache
        .map(|cache| cache.or_warn(cache.store.marks(&keys)))
        .unwrap_or_default()
        .into_iter();
    for (slot, key) in slots.iter_mut().zip(keys) {
        slot.change = Some(Box::new(Change {
            key,
            stored: stored.next().flatten(),
            digests: Vec::new(),
        }));
    }
}

/// Adds the answers of the step that the record is at.
pub fn note_answers(slot: &mut Slot) {
    if let Some(change) = &mut slot.change {
        change.digests.extend(
            slot.passage
                .need
                .cells
                .iter()
                .filter_map(RequestSlot::extraction)
                .flat_map(|extraction| extraction.digest),
        );
    }
}

/// The marks of this run, in two generations so that memory stays bounded.
pub struct Marks {
    seed: [u8; 16],
    newer: HashMap<FileKey, Vec<u8>>,
    older: HashMap<FileKey, Vec<u8>>,
}

impl Marks {
    pub fn new(seed: u128) -> Self {
        Self {
            seed: seed.to_le_bytes(),
            newer: HashMap::new(),
            older: HashMap::new(),
        }
    }

    fn last_written<'a>(&'a self, slot: &'a Slot) -> Option<(&'a [u8], &'a [u8])> {
        let change = slot.change.as_ref()?;
        let mark = self
            .newer
            .get(&change.key)
            .or_else(|| self.older.get(&change.key))
            .or(change.stored.as_ref())?;
        let (seed, rest) = mark.split_first_chunk()?;
        let (number, digests) = rest.split_first_chunk()?;
        // A resumed run has cut its output back to before the record that left this mark.
        let undone = *seed == self.seed
            && u64::from_le_bytes(*number) >= slot.passage.capsule.location.number;
        (!undone).then_some((digests, &change.digests))
    }

    pub fn is_unchanged_so_far(&self, slot: &Slot) -> bool {
        self.last_written(slot)
            .is_some_and(|(before, now)| !now.is_empty() && before.starts_with(now))
    }

    pub fn is_unchanged(&self, slot: &Slot) -> bool {
        self.last_written(slot)
            .is_some_and(|(before, now)| before == now)
    }

    /// Returns the mark to store once the record is safely written.
    pub fn mark(&mut self, slot: &Slot, has_failed: bool) -> Option<(FileKey, Vec<u8>)> {
        let change = slot.change.as_ref()?;
        let mark = [
            &self.seed[..],
            &slot.passage.capsule.location.number.to_le_bytes(),
            if has_failed { FAILURE } else { &change.digests },
        ]
        .concat();
        if self.newer.len() == RECENT {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(change.key, mark.clone());
        Some((change.key, mark))
    }
}
