//! Outcomes kept for reuse within `--cache-memory`, the least recently used going first.

use std::sync::Arc;
use std::time::Instant;

use foldhash::fast::RandomState;
use hashlink::LruCache;
use smallvec::SmallVec;

use super::question::{MemoryKey, Question};
use crate::response::{Answer, Extraction, Outcome};

/// The bytes that an entry costs beyond its contents: the map's node and table slot, the headers of
/// allocations, and the gaps that evictions leave in the heap.
const OVERHEAD: usize = 384;

/// An outcome is shared with the scanners at every so many hits, and not just once. A scanner that
/// holds an outcome causes no hits here, so further hits show that the scanners have dropped it.
const SHARE_EVERY: u8 = 4;

pub struct MemoryCache {
    entries: LruCache<MemoryKey, CacheEntry, RandomState>,
    bytes: usize,
    budget: usize,
}

pub struct CacheEntry {
    /// One outcome for each step that has used the entry.
    outcomes: SmallVec<[StepOutcome; 1]>,
    pub answer: Option<Arc<Answer>>,
    pub expires: Instant,
    /// The server's Cache-Control made the entry expire sooner than the default.
    pub shortened: bool,
    bytes: usize,
}

struct StepOutcome {
    step: usize,
    outcome: Arc<Outcome>,
    /// The hits since the outcome was last shared with the scanners.
    hits: u8,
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
        // The answer counts twice, to allow for the outcomes that other steps may later take from
        // it.
        let bytes =
            OVERHEAD + weight(&outcome) + answer.as_ref().map_or(0, |answer| 2 * answer.weight());
        Self {
            outcomes: [StepOutcome {
                step,
                outcome,
                hits: 0,
            }]
            .into(),
            answer,
            expires,
            shortened,
            bytes,
        }
    }

    pub fn is_fresh(&self, now: Instant) -> bool {
        let extractions = self.outcomes.iter().flat_map(|kept| &*kept.outcome);
        let mut downloads = extractions.filter_map(Extraction::download);
        now < self.expires && !downloads.any(|download| download.content.is_lost())
    }

    /// Counts a hit. Returns the outcome for the step of `question`, and whether it is time to
    /// share that outcome with the scanners.
    pub fn hit(&mut self, question: &Question) -> (Arc<Outcome>, bool) {
        let known = self
            .outcomes
            .iter()
            .position(|kept| kept.step == question.step());
        if known.is_none() {
            let outcome = match &self.answer {
                Some(answer) => Arc::new(question.read(answer)),
                // With no answer kept, the entry is that of a request that failed. It would have
                // failed in the same way for this step.
                None => self.outcomes[0].outcome.clone(),
            };
            self.outcomes.push(StepOutcome {
                step: question.step(),
                outcome,
                hits: 0,
            });
        }
        let index = known.unwrap_or(self.outcomes.len() - 1);
        let StepOutcome { outcome, hits, .. } = &mut self.outcomes[index];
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
