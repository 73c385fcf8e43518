//! Outcomes kept for reuse within `--cache-memory`, the least recently used going first.

use std::sync::Arc;
use std::time::Instant;

use foldhash::fast::RandomState;
use hashlink::LruCache;
use smallvec::SmallVec;

use super::question::{MemoryKey, Question};
use crate::response::{Answer, Download, Outcome};

/// The bytes that an entry costs beyond its contents: the map's node and table slot, the headers of
/// allocations, and the gaps that evictions leave in the heap.
const OVERHEAD: usize = 384;

/// An outcome is shared with the scanners, the threads that read the input, at every so many hits,
/// and not just once. A scanner that holds an outcome causes no hits here, so further hits show
/// that the scanners have dropped it.
const SHARE_EVERY: u8 = 4;

pub struct MemoryCache {
    entries: LruCache<MemoryKey, CacheEntry, RandomState>,
    bytes: usize,
    budget: usize,
}

pub struct CacheEntry {
    /// One outcome for each step that has used the entry, sorted by step.
    outcomes: SmallVec<[StepOutcome; 1]>,
    /// Some outcome has a download. Other entries need not be searched for one that has been lost.
    has_download: bool,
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

fn download_of(outcome: &Outcome) -> Option<&Download> {
    outcome.as_ref().ok()?.download()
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
            has_download: download_of(&outcome).is_some(),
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
        let mut downloads = self
            .outcomes
            .iter()
            .filter_map(|kept| download_of(&kept.outcome));
        let is_lost = self.has_download && downloads.any(|download| download.content.is_lost());
        now < self.expires && !is_lost
    }

    /// Counts a hit. Returns the outcome for the step of `question`, and whether it is time to
    /// share that outcome with the scanners.
    pub fn hit(&mut self, question: &Question) -> (Arc<Outcome>, bool) {
        let known = self
            .outcomes
            .binary_search_by_key(&question.step(), |kept| kept.step);
        let (Ok(index) | Err(index)) = known;
        if known.is_err() {
            let outcome = match &self.answer {
                Some(answer) => Arc::new(question.read(answer)),
                // With no answer kept, the entry is that of a request that failed. It would have
                // failed in the same way for this step.
                None => self.outcomes[0].outcome.clone(),
            };
            self.has_download |= download_of(&outcome).is_some();
            self.outcomes.insert(
                index,
                StepOutcome {
                    step: question.step(),
                    outcome,
                    hits: 0,
                },
            );
        }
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

    pub fn remove(&mut self, key: &MemoryKey) {
        self.bytes -= self.entries.remove(key).map_or(0, |entry| entry.bytes);
    }

    pub fn insert(&mut self, key: MemoryKey, entry: CacheEntry) {
        self.remove(&key);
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
