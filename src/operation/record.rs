//! A record, as the operations see it.

use super::answers::Answers;
use super::step::Step;
use super::step_set::StepSet;
use crate::cache::Mark;
use crate::capsule::Capsule;
use crate::problem::{Problem, Remark};

pub struct Record {
    pub capsule: Capsule,
    /// The step that it is at, or the last one that it was at.
    pub step: &'static Step,
    /// What the step that it is at has asked, and what has come.
    pub answers: Answers,
    /// Its problems other than failures, each with its step.
    pub remarks: Vec<(usize, Remark)>,
    /// If it is compared with what was last written for it.
    pub mark: Option<Box<Mark>>,
    /// The step that it is at has had a miss, or a source that matched nothing.
    pub is_unmatched: bool,
    /// An earlier `http` step was skipped, unmatched or failed.
    pub lacks_answer: bool,
    /// In a run that sends nothing, the steps that lacked their answer or were left out. The values
    /// that those steps would have written are not known.
    pub unknown_steps: StepSet,
    pub has_failed: bool,
    /// An answer in it repeats a credential.
    pub has_credential: bool,
}

impl Record {
    pub fn new(capsule: Capsule, step: &'static Step) -> Self {
        Self {
            capsule,
            step,
            answers: Answers::default(),
            remarks: Vec::new(),
            mark: None,
            is_unmatched: false,
            lacks_answer: false,
            unknown_steps: StepSet::default(),
            has_failed: false,
            has_credential: false,
        }
    }

    /// Forgets all that the operations have noted, so that its memory can serve another record.
    pub fn reset(&mut self) {
        self.answers.clear();
        self.remarks.clear();
        self.mark = None;
        self.is_unmatched = false;
        self.lacks_answer = false;
        self.unknown_steps = StepSet::default();
        self.has_failed = false;
        self.has_credential = false;
    }

    /// Becomes a copy of a record whose item it is. The location is left as it is, and so are the
    /// remarks on the parent.
    pub fn copy_from(&mut self, parent: &Self) {
        self.reset();
        self.capsule.copy_from(&parent.capsule);
        self.mark.clone_from(&parent.mark);
        self.lacks_answer = parent.lacks_answer;
        self.unknown_steps = parent.unknown_steps;
        self.has_failed = parent.has_failed;
        self.has_credential = parent.has_credential;
    }

    /// Notes a problem, unless this step has had the same one already.
    pub fn remark(&mut self, remark: impl Into<Remark>) {
        let (step, remark) = (self.step, remark.into());
        let mut own = self
            .remarks
            .iter()
            .rev()
            .take_while(|(at, _)| *at == step.index);
        if !own.any(|(_, known)| known.problem == remark.problem) {
            self.remarks.push((step.index, remark));
        }
    }

    /// Notes that there is no value at `path`. A value that an earlier request did not bring is that
    /// step's problem, if it is one.
    pub fn lacks(&mut self, path: &'static str) {
        if !(self.step.reads_answers && self.lacks_answer) {
            self.remark(Problem::Missing(path));
        }
    }
}
