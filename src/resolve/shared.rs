//! The answers that a scanner, which is a thread that reads the input, can apply without asking.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::expr::Values;
use crate::response::{Extraction, Outcome, Selected};

const LARGEST_SHARED: usize = 4 << 10;
/// A scanner keeps an answer for at most this long, and then asks again. The memory cache does not
/// see a scanner's hits, so it would otherwise evict an answer that is in heavy use.
const LONGEST_SHARED: Duration = Duration::from_secs(10);

/// An answer that is asked for often, on its way to every scanner.
pub struct SharedAnswer {
    step: usize,
    key: Values,
    outcome: Arc<Outcome>,
    expires: Instant,
}

impl SharedAnswer {
    /// `None` for an outcome that is not shared: a failure, a large answer, or a download. Records
    /// with a failure or a download must wait in the pipeline in any case.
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

/// Where an answer is in an [`AnswerTable`]. The offset is valid only until the table's next
/// `insert`.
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
/// Scanning records keeps pushing the table out of the processor's cache, so following one pointer
/// costs as much as scanning a record. To avoid pointers, each answer is stored as one run of
/// bytes: the fields of `Head`, the key, and then each value with its length in front.
pub struct AnswerTable {
    steps: Vec<HashTable<AnswerOffset>>,
    hasher: RandomState,
    bytes: Vec<u8>,
    /// The outcomes that hold more than plain values, and so cannot be stored in `bytes`.
    outcomes: Vec<Arc<Outcome>>,
    outcome_bytes: usize,
    budget: usize,
    /// The first instant that the table was told of. `now` and `Head::expires` count milliseconds
    /// from `LONGEST_SHARED` before it, so that an earlier instant fits too.
    epoch: Option<Instant>,
    now: u64,
    /// While this is false, [`Self::find`] finds nothing. A scanner closes the table to keep
    /// answers from filling the memory with its records.
    pub is_open: bool,
}

struct Head {
    expires: u64,
    /// One more than the answer's index in `outcomes`, or 0 if the answer has only values.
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

    /// Adds an answer. If the table is full, it is emptied instead. The answers that are still in
    /// use will soon be shared again.
    pub fn insert(&mut self, answer: &SharedAnswer) {
        if self.bytes.len() + self.outcome_bytes + LARGEST_SHARED > self.budget {
            self.steps.iter_mut().for_each(HashTable::clear);
            self.outcomes.clear();
            self.outcome_bytes = 0;
            self.bytes.clear();
            return;
        }
        let key = answer.key.bytes();
        let mut outcome = 0;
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
        let offset = AnswerOffset(self.bytes.len() as u32);
        let bytes = &mut self.bytes;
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

    /// Copies an answer's values, for a record that will still need them after the table has
    /// changed.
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
