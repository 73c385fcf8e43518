//! Where a record came from.

use std::fmt;
use std::sync::Arc;

/// Where a record came from.
#[derive(Clone, Debug)]
pub struct Location {
    pub file: Arc<str>,
    pub line: u64,
    /// How many records came before this record, in all input files.
    pub number: u64,
    /// For a record that a split made, its rank in the list, counting from 1. Otherwise 0.
    pub item: u64,
    /// For a record that a split made, a hash of its item and of each parent item, with their
    /// numbers. Without this hash, all the items of one input record would get the same `${@uuid}`.
    pub lineage: u64,
    /// The `${@uuid}` that a record had when it failed, in an earlier run, if that run's failed
    /// records are the input of this one.
    pub kept_uuid: Option<Arc<uuid::Uuid>>,
}

impl Location {
    pub fn new(file: Arc<str>, line: u64, number: u64) -> Self {
        Self {
            file,
            line,
            number,
            item: 0,
            lineage: 0,
            kept_uuid: None,
        }
    }

    /// The record's `${@uuid}`. The id is derived from `seed` rather than drawn at random, so that
    /// a resumed run gives the record the same id.
    pub fn uuid(&self, seed: u128) -> uuid::Uuid {
        match &self.kept_uuid {
            Some(kept) => **kept,
            None => derive(seed ^ u128::from(self.lineage), &self.number.to_le_bytes()),
        }
    }

    /// An idempotency key for one of the record's requests, which differs for each step and for
    /// each element under `--each`.
    pub fn uuid_within(&self, seed: u128, step: usize, element: u32) -> uuid::Uuid {
        derive(
            seed ^ u128::from(self.lineage),
            [self.number, step as u64, element.into()]
                .map(u64::to_le_bytes)
                .as_flattened(),
        )
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        if self.item > 0 {
            write!(f, ", item {}", self.item)
        } else {
            Ok(())
        }
    }
}

fn derive(seed: u128, name: &[u8]) -> uuid::Uuid {
    let hasher = siphasher::sip128::SipHasher13::new_with_key(&seed.to_le_bytes());
    uuid::Builder::from_random_bytes(hasher.hash(name).as_bytes()).into_uuid()
}
