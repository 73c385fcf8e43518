//! What one thread needs to run operations.

use crate::cache::RecentMarks;
use crate::input::Decoder;
use crate::resolve::AnswerTable;

pub struct Workspace {
    pub uuid_seed: u128,
    /// A hash of all the settings that decide what is written for a record. It goes into the keys
    /// of `--changed-only`, so that every record counts as changed under other settings.
    pub fingerprint: [u8; 32],
    pub scratch: Vec<u8>,
    pub decoder: Option<Decoder>,
    /// The name `_enrich` occurs in the chunk that is being scanned, so its records may be failed ones
    /// from an earlier run, which carry in that member what they need to go on.
    pub may_be_fed_back: bool,
    pub answers: AnswerTable,
    /// For each step, how many requests `answers` has answered since the counts were last
    /// collected.
    pub cache_hits: Vec<u64>,
    pub matches: Matches,
    /// The index of the operation that is running.
    pub operation: usize,
    /// The marks of recent records, by which `--changed-only` tells whether a record has changed. Only
    /// the coordinator's workspace uses them, since every record with a mark is finished on that
    /// thread.
    pub marks: RecentMarks,
}

/// For each operation, the parts that have matched no record so far, or `None` if the operation has
/// not been tried. A part is an expression on an answer, a condition or a field that one reads, by
/// a number that the operation chooses.
#[derive(Clone)]
pub struct Matches(Vec<Option<Vec<u32>>>);

impl Workspace {
    /// Notes which parts of the running operation did not match this record, in ascending order. A
    /// part that never matches may be misspelt.
    #[inline]
    pub fn note_unmatched(&mut self, parts: &[u32]) {
        self.matches.note(self.operation, parts);
    }

    /// Whether this part of the running operation has matched some earlier record.
    #[inline]
    pub fn has_matched(&self, part: u32) -> bool {
        let never = self.matches.0[self.operation].as_ref();
        never.is_some_and(|never| !never.contains(&part))
    }
}

impl Matches {
    pub fn new(operations: usize) -> Self {
        Self(vec![None; operations])
    }

    #[inline]
    fn note(&mut self, operation: usize, unmatched: &[u32]) {
        match &mut self.0[operation] {
            Some(never) if never.is_empty() => {}
            Some(never) => never.retain(|part| unmatched.binary_search(part).is_ok()),
            untried => *untried = Some(unmatched.to_vec()),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (operation, unmatched) in other.0.iter().enumerate() {
            if let Some(unmatched) = unmatched {
                self.note(operation, unmatched);
            }
        }
    }

    /// The parts of an operation that have been tried, and have never matched.
    pub fn never_matched(&self, operation: usize) -> &[u32] {
        self.0[operation].as_deref().unwrap_or_default()
    }
}
