//! The answers that a scanner can apply without asking.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::expr::Values;
use crate::response::{Extraction, Outcome, Selected};

const LARGEST_SHARED: usize = 4 << 10;
/// The memory cache must see now and then that an answer is in use, or it would evict it.
const LONGEST_SHARED: Duration = Duration::from_secs(10);

/// An answer that is asked for often, on its way to every scanner.
pub struct SharedAnswer {
    step: usize,
    key: Values,
    outcome: Arc<Outcome>,
    expires: Instant,
}

impl SharedAnswer {
    /// `None` for a large answer, and for one whose records go through the window in any case.
    pub fn new(
        step: usize,
        key: &Values,
        outcome: &Arc<Outcome>,
        expires: Instant,
        now: Instant,
    ) -> Option<Self> {
        let extraction = (**outcome).as_ref().ok()?;
        if extraction.download().is_some()
            || key.bytes().len() + extraction.weight() > LARGEST_SHARED
        {
            return None;
        }
        Some(Self {
            step,
            key: key.clone(),
            outcome: outcome.clone(),
            expires: expires.min(now + LONGEST_SHARED),
        })
    }
}

/// Where an answer is in an [`AnswerTable`]. It is good until the next `insert`.
#[derive(Clone, Copy)]
pub struct AnswerOffset(u32);

pub enum Found<'a> {
    /// An answer that has only values, which [`AnswerTable::values`] gives.
    Values(AnswerOffset),
    Outcome(&'a Arc<Outcome>),
}

/// Shared answers, by step and by the values that the request was made from. Each thread has its
/// own table, so reading takes no lock.
///
/// The records that stream past push the table out of the processor's cache, so each pointer that is
/// followed costs as much as scanning a record. So an answer is one run of bytes: the fields of
/// `Head`, the key, and then each value behind its length.
pub struct AnswerTable {
    steps: Vec<HashTable<AnswerOffset>>,
    hasher: RandomState,
    bytes: Vec<u8>,
    /// The answers that have more than values.
    outcomes: Vec<Arc<Outcome>>,
    outcome_bytes: usize,
    budget: usize,
    /// Times are milliseconds since this.
    epoch: Option<Instant>,
    now: u64,
    /// While it is closed, it gives no answer.
    pub is_open: bool,
}

struct Head {
    expires: u64,
    /// From 1, or 0 for none.
    outcome: u32,
    key_length: u16,
    values: u16,
}

const HEAD: usize = size_of::<u128>();

impl AnswerTable {
    pub fn new(steps: usize, budget: usize) -> Self {
        Self {
            steps: vec![HashTable::new(); steps],
            hasher: RandomState::default(),
            bytes: Vec::new(),
            outcomes: Vec::new(),
            outcome_bytes: 0,
            budget: budget.min(u32::MAX as usize),
            epoch: None,
            now: 0,
            is_open: false,
        }
    }

    pub fn set_time(&mut self, now: Instant) {
        self.now = self.millis(now);
    }

    fn millis(&mut self, time: Instant) -> u64 {
        (time + LONGEST_SHARED)
            .saturating_duration_since(*self.epoch.get_or_insert(time))
            .as_millis() as u64
    }

    /// A full table starts again, and the answers that are still in use are soon shared anew.
    pub fn insert(&mut self, answer: &SharedAnswer) {
        if self.bytes.len() + self.outcome_bytes + LARGEST_SHARED > self.budget {
            self.steps.iter_mut().for_each(HashTable::clear);
            self.outcomes.clear();
            self.outcome_bytes = 0;
            return self.bytes.clear();
        }
        let (key, mut outcome) = (answer.key.bytes(), 0);
        let values = match &*answer.outcome {
            Ok(Extraction::Selected(Selected {
                values,
                details: None,
            })) => &values[..],
            other => {
                self.outcome_bytes += other.as_ref().map_or(0, Extraction::weight);
                self.outcomes.push(answer.outcome.clone());
                outcome = self.outcomes.len() as u128;
                &[]
            }
        };
        let head = u128::from(self.millis(answer.expires))
            | outcome << 64
            | (key.len() as u128) << 96
            | (values.len() as u128) << 112;
        let (offset, bytes) = (AnswerOffset(self.bytes.len() as u32), &mut self.bytes);
        bytes.extend_from_slice(&head.to_le_bytes());
        bytes.extend_from_slice(key);
        for value in values {
            bytes.extend_from_slice(&(value.len() as u16).to_le_bytes());
            bytes.extend_from_slice(value);
        }
        let hash = |key: &[u8]| self.hasher.hash_one(key);
        self.steps[answer.step]
            .entry(
                hash(key),
                |known| key_at(bytes, *known) == key,
                |known| hash(key_at(bytes, *known)),
            )
            .insert(offset);
    }

    #[inline]
    pub fn find(&self, step: usize, key: &[u8]) -> Option<Found<'_>> {
        let offset = *self.steps[step].find(self.hasher.hash_one(key), |known| {
            key_at(&self.bytes, *known) == key
        })?;
        let head = head_at(&self.bytes, offset);
        if !self.is_open || self.now >= head.expires {
            return None;
        }
        Some(match head.outcome {
            0 => Found::Values(offset),
            number => Found::Outcome(&self.outcomes[number as usize - 1]),
        })
    }

    #[inline]
    pub fn values(&self, offset: AnswerOffset) -> impl Iterator<Item = &[u8]> {
        let head = head_at(&self.bytes, offset);
        let mut rest = &self.bytes[offset.0 as usize + HEAD + usize::from(head.key_length)..];
        (0..head.values).map_while(move |_| {
            let (length, after) = rest.split_first_chunk()?;
            rest = after;
            rest.split_off(..usize::from(u16::from_le_bytes(*length)))
        })
    }

    /// For a record that will outlive the table's next change.
    pub fn copy(&self, offset: AnswerOffset) -> Selected {
        Selected {
            values: self.values(offset).map(Bytes::copy_from_slice).collect(),
            details: None,
        }
    }
}

#[inline]
fn head_at(bytes: &[u8], offset: AnswerOffset) -> Head {
    let head = bytes[offset.0 as usize..]
        .first_chunk()
        .map_or(0, |head| u128::from_le_bytes(*head));
    Head {
        expires: head as u64,
        outcome: (head >> 64) as u32,
        key_length: (head >> 96) as u16,
        values: (head >> 112) as u16,
    }
}

#[inline]
fn key_at(bytes: &[u8], offset: AnswerOffset) -> &[u8] {
    &bytes[offset.0 as usize + HEAD..][..head_at(bytes, offset).key_length.into()]
}
