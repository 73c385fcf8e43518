//! Counts the requests that a run would send, under `--dry-run` and `--estimate`. To count equal
//! requests once, it remembers eight bytes of every key.

use foldhash::HashSet;

use super::question::MemoryKey;

pub struct Estimate {
    /// The keys of the lookups that the cache file answers.
    cached: HashSet<u64>,
    /// The keys of the lookups that would have to be sent.
    unsent: HashSet<u64>,
    /// The counts of each step.
    pub steps: Vec<StepEstimate>,
}

#[derive(Clone, Copy, Default)]
pub struct StepEstimate {
    pub distinct: u64,
    pub cached: u64,
    /// How many HTTP requests would be sent. A batch counts as one.
    pub requests: u64,
}

impl Estimate {
    pub fn new(steps: usize) -> Self {
        Self {
            cached: HashSet::default(),
            unsent: HashSet::default(),
            steps: vec![StepEstimate::default(); steps],
        }
    }

    pub fn has_counted(&self, key: MemoryKey) -> bool {
        self.unsent.contains(&key.0)
    }

    /// Counts a request, unless an equal one has been counted. A request with no key is never
    /// shared, so it always counts.
    pub fn count(&mut self, step: usize, key: Option<MemoryKey>, is_cached: bool) {
        let known = if is_cached {
            &mut self.cached
        } else {
            &mut self.unsent
        };
        if key.is_none_or(|key| known.insert(key.0)) {
            self.steps[step].distinct += 1;
            if is_cached {
                self.steps[step].cached += 1;
            }
        }
    }
}
