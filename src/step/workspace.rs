//! What one thread needs to run steps, with the answers that it can apply without asking.

use std::time::{Duration, Instant};

use bytes::Bytes;
use smallvec::SmallVec;

use super::response::{Extraction, Outcome};
use crate::expr::Values;
use crate::input::Decoder;

const LARGEST_SHARED: usize = 4 << 10;
/// A table's slot, and the headers of the allocations.
const OVERHEAD: usize = 200;
/// The memory cache must see now and then that an answer is in use, or it would evict it.
const LONGEST_SHARED: Duration = Duration::from_secs(10);

/// The bytes of `Values`. Short ones are compared without following a pointer.
type TableKey = SmallVec<[u8; 24]>;

pub struct Workspace {
    pub uuid_seed: u128,
    pub scratch: Vec<u8>,
    pub decoder: Option<Decoder>,
    pub answers: AnswerTable,
    /// By step: uses of those answers, since this was last taken.
    pub cache_hits: Vec<u64>,
}

/// An answer that is asked for often, on its way to every scanner.
#[derive(Clone)]
pub struct SharedAnswer {
    step: usize,
    values: TableKey,
    extraction: Extraction,
    expires: Instant,
}

impl SharedAnswer {
    /// `None` for a large answer, and for one whose records go through the window in any case.
    pub fn new(
        step: usize,
        values: &Values,
        outcome: &Outcome,
        expires: Instant,
        now: Instant,
    ) -> Option<Self> {
        let extraction = outcome.as_ref().ok().filter(|extraction| {
            extraction.download.is_none()
                && extraction.items.is_none()
                && values.bytes().len() + extraction.weight() <= LARGEST_SHARED
        })?;
        // Copies, since a value may be a slice that keeps a whole response alive.
        let copies = extraction
            .values
            .iter()
            .map(|value| Bytes::copy_from_slice(value));
        Some(Self {
            step,
            values: values.bytes().into(),
            extraction: Extraction {
                values: copies.collect(),
                download: None,
                items: None,
                unread: extraction.unread.clone(),
                remark: extraction.remark.clone(),
                ..*extraction
            },
            expires: expires.min(now + LONGEST_SHARED),
        })
    }
}

/// Shared answers, by step and by the values that the request was made from. Each thread has its
/// own table, so reading takes no lock.
pub struct AnswerTable {
    steps: Vec<foldhash::HashMap<TableKey, (usize, Instant)>>,
    outcomes: Vec<Outcome>,
    bytes: usize,
    budget: usize,
    /// The time at which answers must not have expired. Without it, none is given.
    pub now: Option<Instant>,
}

impl AnswerTable {
    pub fn new(steps: usize, budget: usize) -> Self {
        Self {
            steps: vec![Default::default(); steps],
            outcomes: Vec::new(),
            bytes: 0,
            budget,
            now: None,
        }
    }

    /// A full table starts again, and the answers that are still in use are soon shared anew.
    pub fn insert(&mut self, answer: SharedAnswer) {
        self.bytes += OVERHEAD + answer.values.len() + answer.extraction.weight();
        if self.bytes > self.budget {
            self.steps.iter_mut().for_each(|table| table.clear());
            self.outcomes.clear();
            self.bytes = 0;
        } else {
            let entry = (self.outcomes.len(), answer.expires);
            self.outcomes.push(Ok(answer.extraction));
            self.steps[answer.step].insert(answer.values, entry);
        }
    }

    /// An index for `outcome`, good until the next `insert`.
    pub fn find(&self, step: usize, values: &[u8]) -> Option<usize> {
        let now = self.now?;
        let (index, expires) = self.steps[step].get(values)?;
        (now < *expires).then_some(*index)
    }

    pub fn outcome(&self, index: usize) -> &Outcome {
        &self.outcomes[index]
    }
}
