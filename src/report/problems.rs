//! The problems of a run, counted by step and cause, with the first example of each.

use std::sync::Arc;

use crate::capsule::Location;
use crate::problem::Problem;

#[derive(Default)]
pub struct Problems(Vec<ProblemCount>);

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
        problem: Problem,
        record: &Location,
        example: impl FnOnce() -> Option<Arc<str>>,
    ) {
        match self.find(step, problem) {
            Some(known) => known.count += 1,
            None => self.0.push(ProblemCount {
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
        for theirs in other.0.iter_mut().filter(|theirs| theirs.count > 0) {
            match self.find(theirs.step, theirs.problem) {
                Some(own) => own.count += theirs.count,
                None => self.0.push(theirs.clone()),
            }
            theirs.count = 0;
        }
    }

    /// By step, and the commonest first.
    pub fn sorted(&self) -> Vec<&ProblemCount> {
        let mut all = Vec::from_iter(&self.0);
        all.sort_by_key(|one| (one.step, std::cmp::Reverse(one.count)));
        all
    }

    fn find(&mut self, step: usize, problem: Problem) -> Option<&mut ProblemCount> {
        self.0
            .iter_mut()
            .find(|known| (known.step, known.problem) == (step, problem))
    }
}
