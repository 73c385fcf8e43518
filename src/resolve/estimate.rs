//! Counts the requests of a run that sends nothing. It remembers every key, in eight bytes.

use foldhash::HashSet;

use super::question::MemoryKey;

pub struct Estimate {
    /// The lookups that the cache file answers, and those that it does not.
    cached: HashSet<u64>,
    unsent: HashSet<u64>,
    /// By step.
    pub steps: Vec<StepEstimate>,
}

#[derive(Clone, Copy, Default)]
pub struct StepEstimate {
    pub distinct: u64,
    pub cached: u64,
    /// After batching.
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

    /// A request with no key is never shared.
    pub fn count(&mut self, step: usize, key: Option<MemoryKey>, is_cached: bool) {
        let known = if is_cached {
            &mut self.cached
        } else {
            &mut self.unsent
        };
        if key.is_none_or(|key| known.insert(key.0)) {
            self.steps[step].distinct += 1;
            self.steps[step].cached += u64::from(is_cached);
        }
    }
}
