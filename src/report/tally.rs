//! The counts of a run and of each step, which `--resume` carries from run to run in its checkpoint
//! file.

use std::fmt;

use smallvec::SmallVec;

/// What a step did for a record. The order of the variants matters: the result of the whole record
/// is the greatest of its steps' results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepResult {
    Skipped,
    /// The step found no value for the record, and a later step has supplied one. The step counts
    /// as unmatched, but the record does not.
    #[serde(rename = "unmatched")]
    MadeUpFor,
    Enriched,
    Unmatched,
    Failed,
}

/// Each record counts once among enriched, skipped, unmatched and failed.
#[derive(Clone, Default, serde::Serialize)]
pub struct Counts {
    pub records: u64,
    pub enriched: u64,
    pub skipped: u64,
    pub unmatched: u64,
    pub failed: u64,
    pub requests: u64,
    pub retries: u64,
    pub probes: u64,
    pub cache_hits: u64,
    /// The sum of the answers' costs. It is `None` until `--cost` has given a cost.
    #[serde(skip)]
    pub cost: Option<f64>,
}

#[derive(Clone)]
pub struct Tally {
    pub run: Counts,
    pub steps: Vec<Counts>,
    /// Records that failed at a step without `ignore_errors`. Any such record makes the exit code
    /// 1.
    pub errors: u64,
    /// Records that were skipped because they lack a value that the request needs.
    pub missing: u64,
    /// Records that `--changed-only` left out of the output.
    pub unchanged: u64,
}

impl Counts {
    pub fn add(&mut self, result: StepResult) {
        self.records += 1;
        match result {
            StepResult::Enriched => self.enriched += 1,
            StepResult::Skipped => self.skipped += 1,
            StepResult::Unmatched | StepResult::MadeUpFor => self.unmatched += 1,
            StepResult::Failed => self.failed += 1,
        }
    }

    /// The counts in two groups: the eight that every checkpoint has, and `probes`. A checkpoint
    /// stores `probes` after the first groups of all steps, since older checkpoints lack it.
    fn fields(&mut self) -> ([&mut u64; 8], &mut u64) {
        let Self {
            records,
            enriched,
            skipped,
            unmatched,
            failed,
            requests,
            retries,
            probes,
            cache_hits,
            cost: _,
        } = self;
        (
            [
                records, enriched, skipped, unmatched, failed, requests, retries, cache_hits,
            ],
            probes,
        )
    }
}

impl Tally {
    pub fn new(steps: usize) -> Self {
        Self {
            run: Counts::default(),
            steps: vec![Counts::default(); steps],
            errors: 0,
            missing: 0,
            unchanged: 0,
        }
    }

    /// Every count, in the order in which a checkpoint stores them. The costs follow there, as
    /// [`Self::to_counters`] shows. A new count must be stored after the costs, so that an older
    /// checkpoint that lacks it still reads correctly, and the count starts at zero.
    fn fields(&mut self) -> impl Iterator<Item = &mut u64> {
        let counts = std::iter::once(&mut self.run).chain(&mut self.steps);
        let (first, added): (SmallVec<[_; 4]>, SmallVec<[_; 4]>) =
            counts.map(Counts::fields).unzip();
        [&mut self.errors, &mut self.missing, &mut self.unchanged]
            .into_iter()
            .chain(first.into_iter().flatten())
            .chain(added)
    }

    /// Adds the counts of `other`, and leaves it at zero.
    pub fn take_from(&mut self, other: &mut Self) {
        for (own, theirs) in self.fields().zip(other.fields()) {
            *own += std::mem::take(theirs);
        }
    }

    pub fn add_cache_hit(&mut self, step: usize) {
        self.run.cache_hits += 1;
        self.steps[step].cache_hits += 1;
    }

    pub fn add_cache_hits(&mut self, by_step: &mut [u64]) {
        for (counts, hits) in self.steps.iter_mut().zip(by_step) {
            self.run.cache_hits += *hits;
            counts.cache_hits += std::mem::take(hits);
        }
    }

    pub fn to_counters(&self) -> Vec<u64> {
        let costs = std::iter::once(&self.run)
            .chain(&self.steps)
            .map(|counts| counts.cost.map_or(0, f64::to_bits));
        self.clone()
            .fields()
            .map(|field| *field)
            .chain(costs)
            .collect()
    }

    pub fn restore(&mut self, counters: &[u64]) {
        let mut counters = counters.iter();
        for (field, counter) in self.fields().zip(&mut counters) {
            *field = *counter;
        }
        for (counts, bits) in std::iter::once(&mut self.run)
            .chain(&mut self.steps)
            .zip(counters)
        {
            counts.cost = (*bits != 0).then(|| f64::from_bits(*bits));
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let counted = |count: u64, one: &str, many: &str| {
            format!("{count} {}", if count == 1 { one } else { many })
        };
        write!(
            f,
            "{}: {} enriched",
            counted(self.records, "record", "records"),
            self.enriched
        )?;
        for (count, name) in [
            (self.skipped, "skipped"),
            (self.unmatched, "unmatched"),
            (self.failed, "failed"),
        ] {
            if count > 0 {
                write!(f, ", {count} {name}")?;
            }
        }
        write!(f, "; {}", counted(self.requests, "request", "requests"))?;
        for (count, one, many) in [
            (self.retries, "retry", "retries"),
            (self.probes, "probe", "probes"),
            (self.cache_hits, "cache hit", "cache hits"),
        ] {
            if count > 0 {
                write!(f, ", {}", counted(count, one, many))?;
            }
        }
        if let Some(cost) = self.cost {
            write!(f, "; cost {}", crate::host::rounded(cost))?;
        }
        Ok(())
    }
}
