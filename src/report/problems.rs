//! The problems of a run, counted by step and cause, with the first example of each.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::capsule::Location;
use crate::problem::Problem;

/// The summary names this many members that clashed under `--merge`.
const MOST_CLASHES: usize = 50;

/// By step.
#[derive(Default)]
pub struct Problems(BTreeMap<usize, Vec<ProblemCount>>);

#[derive(Clone)]
pub struct ProblemCount {
    pub step: usize,
    pub problem: Problem,
    pub count: u64,
    pub first: Location,
    pub example: Option<Arc<str>>,
}

impl Problems {
    pub fn add(
        &mut self,
        step: usize,
        mut problem: Problem,
        record: &Location,
        example: impl FnOnce() -> Option<Arc<str>>,
    ) {
        let of_step = self.0.entry(step).or_default();
        if matches!(problem, Problem::Clash(_))
            && of_step.len() >= MOST_CLASHES
            && find(of_step, &problem).is_none()
        {
            problem = Problem::Clash("other members".into());
        }
        match find(of_step, &problem) {
            Some(known) => known.count += 1,
            None => of_step.push(ProblemCount {
                step,
                problem,
                count: 1,
                first: record.clone(),
                example: example(),
            }),
        }
    }

    /// Adds the counts of later records. `other` keeps its examples, so that it need not make more.
    pub fn take_from(&mut self, other: &mut Self) {
        for theirs in other
            .0
            .values_mut()
            .flatten()
            .filter(|theirs| theirs.count > 0)
        {
            let of_step = self.0.entry(theirs.step).or_default();
            match find(of_step, &theirs.problem) {
                Some(own) => own.count += theirs.count,
                None => of_step.push(theirs.clone()),
            }
            theirs.count = 0;
        }
    }

    /// By step, and the commonest first.
    pub fn sorted(&self) -> Vec<&ProblemCount> {
        let mut all = Vec::from_iter(self.0.values().flatten());
        all.sort_by_key(|one| (one.step, std::cmp::Reverse(one.count)));
        all
    }

    pub fn has_any(&self, step: usize) -> bool {
        self.0.contains_key(&step)
    }

    pub fn count(&self, step: usize, problem: &Problem) -> u64 {
        let mut of_step = self.0.get(&step).into_iter().flatten();
        of_step
            .find(|known| known.problem == *problem)
            .map_or(0, |known| known.count)
    }
}

fn find<'a>(of_step: &'a mut [ProblemCount], problem: &Problem) -> Option<&'a mut ProblemCount> {
    of_step.iter_mut().find(|known| known.problem == *problem)
}
