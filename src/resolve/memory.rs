//! Outcomes kept for reuse within `--cache-memory`, the least recently used going first.

use std::sync::Arc;
use std::time::Instant;

use foldhash::fast::RandomState;
use hashlink::LruCache;
use smallvec::SmallVec;

use super::question::{MemoryKey, Question};
use crate::response::{Answer, Extraction, Outcome};

/// The map's node and table slot, the allocations' headers, and the gaps that evictions leave.
const OVERHEAD: usize = 384;

/// A scanner that has an answer no longer asks for it, so further hits mean that it must be shared again.
const SHARE_EVERY: u8 = 4;

pub struct MemoryCache {
    entries: LruCache<MemoryKey, CacheEntry, RandomState>,
    bytes: usize,
    budget: usize,
}

pub struct CacheEntry {
    /// For each step that has used it: the step, its outcome, and its hits since it was last shared.
    outcomes: SmallVec<[(usize, Arc<Outcome>, u8); 1]>,
    pub answer: Option<Arc<Answer>>,
    pub expires: Instant,
    /// The server, not the user, set when it expires.
    pub shortened: bool,
    bytes: usize,
}

pub fn weight(outcome: &Outcome) -> usize {
    outcome.as_ref().map_or_else(
        |failure| size_of::<Outcome>() + 2 * failure.cause.len(),
        |extraction| extraction.weight(),
    )
}

impl CacheEntry {
    pub fn new(
        step: usize,
        outcome: Arc<Outcome>,
        answer: Option<Arc<Answer>>,
        expires: Instant,
        shortened: bool,
    ) -> Self {
        // Room is left for what another step makes of the answer.
        let bytes =
            OVERHEAD + weight(&outcome) + answer.as_ref().map_or(0, |answer| 2 * answer.weight());
        Self {
            outcomes: [(step, outcome, 0)].into(),
            answer,
            expires,
            shortened,
            bytes,
        }
    }

    pub fn is_fresh(&self, now: Instant) -> bool {
        let extractions = self.outcomes.iter().flat_map(|(_, outcome, _)| &**outcome);
        let mut downloads = extractions.filter_map(Extraction::download);
        now < self.expires && !downloads.any(|download| download.content.is_lost())
    }

    /// What it means to this step, and whether it is used often enough to be shared with the
    /// scanners.
    pub fn hit(&mut self, question: &Question) -> (Arc<Outcome>, bool) {
        let known = self
            .outcomes
            .iter()
            .position(|(step, ..)| *step == question.step());
        if known.is_none() {
            let outcome = match &self.answer {
                Some(answer) => Arc::new(question.read(answer)),
                // The request itself failed, as it would have for this step.
                None => self.outcomes[0].1.clone(),
            };
            self.outcomes.push((question.step(), outcome, 0));
        }
        let index = known.unwrap_or(self.outcomes.len() - 1);
        let (_, outcome, hits) = &mut self.outcomes[index];
        *hits = (*hits + 1) % SHARE_EVERY;
        (outcome.clone(), *hits == 0)
    }
}

impl MemoryCache {
    pub fn new(budget: usize) -> Self {
        Self {
            entries: LruCache::with_hasher(usize::MAX, RandomState::default()),
            bytes: 0,
            budget,
        }
    }

    pub fn is_fresh(&self, key: &MemoryKey, now: Instant) -> bool {
        self.entries
            .peek(key)
            .is_some_and(|entry| entry.is_fresh(now))
    }

    pub fn get(&mut self, key: &MemoryKey) -> Option<&mut CacheEntry> {
        self.entries.get_mut(key)
    }

    pub fn insert(&mut self, key: MemoryKey, entry: CacheEntry) {
        self.bytes -= self
            .entries
            .remove(&key)
            .map_or(0, |replaced| replaced.bytes);
        if entry.bytes > self.budget {
            return;
        }
        self.bytes += entry.bytes;
        self.entries.insert(key, entry);
        while self.bytes > self.budget
            && let Some((_, evicted)) = self.entries.remove_lru()
        {
            self.bytes -= evicted.bytes;
        }
    }
}
