//! The problems of a run (the reasons why a step did less for a record than was asked), counted by
//! step and cause, with the first example of each.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::capsule::Location;
use crate::problem::Problem;

/// Once a step has this many different problems, further members that `--merge` finds with
/// different values in the record and the answer are counted together as "other members". Otherwise
/// the list could grow with the input.
const MOST_CLASHES: usize = 50;

/// The counts of problems, by the index of the step.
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

    /// Moves the counts of `other`, which are for later records, into these counts. `other` keeps
    /// its entries with a count of zero, so that it does not make their examples again.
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

    /// All the problems, in the order of their steps. Within a step, the commonest comes first.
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
