//! Outcomes kept for reuse within `--cache-memory`, the least recently used going first.

use std::sync::Arc;
use std::time::Instant;

use hashlink::LruCache;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::step::{Answer, Endpoint, Extraction, MemoryKey, Outcome};

/// The map's node and table slot, and the allocations' headers.
const OVERHEAD: usize = 160;

const POPULAR_AFTER: u8 = 4;

pub struct MemoryCache {
    kept: LruCache<MemoryKey, CacheEntry, FxBuildHasher>,
    bytes: usize,
    budget: usize,
}

pub struct CacheEntry {
    /// By lane. Empty where the server forbids reuse, which is worth remembering too.
    outcomes: SmallVec<[(usize, Arc<Outcome>); 1]>,
    pub answer: Option<Arc<Answer>>,
    expires: Instant,
    /// The server, not the user, set its life.
    pub shortened: bool,
    hits: u8,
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
        lane: usize,
        outcome: Arc<Outcome>,
        answer: Option<Arc<Answer>>,
        expires: Instant,
        shortened: bool,
    ) -> Self {
        // Room is left for what another step makes of the answer.
        let bytes =
            OVERHEAD + weight(&outcome) + answer.as_ref().map_or(0, |answer| 2 * answer.weight());
        Self {
            outcomes: [(lane, outcome)].into(),
            answer,
            expires,
            shortened,
            hits: 0,
            bytes,
        }
    }

    pub fn forbidden(expires: Instant) -> Self {
        Self {
            outcomes: SmallVec::new(),
            answer: None,
            expires,
            shortened: true,
            hits: 0,
            bytes: OVERHEAD,
        }
    }

    pub fn holds(&self, now: Instant) -> bool {
        now < self.expires
            && self
                .outcomes
                .iter()
                .flat_map(|(_, outcome)| &**outcome)
                .all(Extraction::is_intact)
    }

    /// Every few hits, gives the time when it expires.
    pub fn count_hit(&mut self) -> Option<Instant> {
        self.hits = (self.hits + 1) % POPULAR_AFTER;
        (self.hits == 0).then_some(self.expires)
    }

    /// What it means to this step; `None` if reuse is forbidden.
    pub fn outcome_for(&mut self, endpoint: &Endpoint) -> Option<Arc<Outcome>> {
        let known = self
            .outcomes
            .iter()
            .find(|(lane, _)| *lane == endpoint.lane);
        match (known, &self.answer) {
            (None, Some(answer)) => {
                let outcome = Arc::new(endpoint.handler.extraction(answer));
                self.outcomes.push((endpoint.lane, outcome.clone()));
                Some(outcome)
            }
            // With no answer, the request itself failed, which is the same for every step.
            _ => known
                .or(self.outcomes.first())
                .map(|(_, outcome)| outcome.clone()),
        }
    }
}

impl MemoryCache {
    pub fn new(budget: usize) -> Self {
        Self {
            kept: LruCache::with_hasher(usize::MAX, FxBuildHasher),
            bytes: 0,
            budget,
        }
    }

    pub fn get(&mut self, key: &MemoryKey) -> Option<&mut CacheEntry> {
        self.kept.get_mut(key)
    }

    pub fn keep(&mut self, key: MemoryKey, kept: CacheEntry) {
        self.bytes -= self.kept.remove(&key).map_or(0, |replaced| replaced.bytes);
        if kept.bytes > self.budget {
            return;
        }
        self.bytes += kept.bytes;
        self.kept.insert(key, kept);
        while self.bytes > self.budget
            && let Some((_, evicted)) = self.kept.remove_lru()
        {
            self.bytes -= evicted.bytes;
        }
    }
}
