//! One record's way through the steps.

use std::sync::Arc;

use smallvec::SmallVec;

use super::http::{Effect, Http, Start, StepRequests};
use super::{Action, Step};
use crate::capsule::{Capsule, Path, View};
use crate::failure::Failure;
use crate::output::Staged;

/// What a thread needs to run steps.
pub struct Workspace {
    pub steps: &'static [Step],
    pub uuid_seed: u128,
    pub(super) scratch: Vec<u8>,
}

impl Workspace {
    pub fn new(steps: &'static [Step], uuid_seed: u128) -> Self {
        Self {
            steps,
            uuid_seed,
            scratch: Vec::new(),
        }
    }
}

/// Ordered so that a record counts as the greatest of its steps' results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepResult {
    Skipped,
    Enriched,
    Unmatched,
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The present step's `need` wants outcomes.
    AtStep,
    Done,
    /// A step failed, and the record is as it was read.
    Failed {
        left_out: bool,
    },
    Routed(u32),
}

pub struct Passage {
    pub capsule: Capsule,
    pub stage: Stage,
    pub need: StepRequests,
    /// One for each step that it has been through.
    pub results: SmallVec<[StepResult; 16]>,
    /// The path for want of which a request was skipped.
    pub missing: Option<&'static str>,
    /// It came in with an error that an earlier run set, which success now removes.
    has_old_error: bool,
    /// Each with its step.
    pub failures: Vec<(usize, Failure)>,
}

impl Passage {
    pub fn new(capsule: Capsule) -> Self {
        Self {
            capsule,
            stage: Stage::Done,
            need: StepRequests::default(),
            results: SmallVec::new(),
            missing: None,
            has_old_error: false,
            failures: Vec::new(),
        }
    }

    pub fn step(&self) -> usize {
        self.results.len()
    }

    /// The step that it is at.
    pub fn http(&self, steps: &'static [Step]) -> &'static Http {
        steps[self.step()]
            .http()
            .expect("only an http step keeps a record waiting")
    }

    /// Runs steps until one needs a request.
    pub fn advance(&mut self, workspace: &mut Workspace) {
        self.stage = Stage::Done;
        while let (Some(step), Stage::Done) = (workspace.steps.get(self.step()), self.stage) {
            match self.enter(step, workspace) {
                Ok(Some(result)) => self.results.push(result),
                Ok(None) => self.stage = Stage::AtStep,
                Err(failure) => self.fail(step, failure),
            }
        }
    }

    fn enter(
        &mut self,
        step: &'static Step,
        workspace: &mut Workspace,
    ) -> Result<Option<StepResult>, Failure> {
        let mut view = self.capsule.view();
        if step.wraps_lines && !view.is_object() {
            drop(view);
            self.capsule.wrap(None);
            view = self.capsule.view();
        }
        if !step.applies_to(&view)? {
            return Ok(Some(StepResult::Skipped));
        }
        match &step.action {
            Action::Http(http) => {
                self.need = StepRequests::default();
                match http.start(&view, &mut self.need, workspace)? {
                    Start::Asks => {
                        self.has_old_error = self.failures.is_empty()
                            && step
                                .error_key
                                .as_ref()
                                .is_some_and(|key| holds_error(&view, key));
                        return Ok(None);
                    }
                    Start::Skipped => {}
                    Start::Missing(path) => self.missing = self.missing.or(Some(path)),
                }
                Ok(Some(StepResult::Skipped))
            }
            Action::Edit(edit) => {
                drop(view);
                let changed = edit.apply(&mut self.capsule, workspace.uuid_seed)?;
                Ok(Some(if changed {
                    StepResult::Enriched
                } else {
                    StepResult::Skipped
                }))
            }
            Action::Route(output) => {
                self.stage = Stage::Routed(*output as u32);
                Ok(Some(StepResult::Enriched))
            }
        }
    }

    /// Takes in the present step's outcomes, and goes on. `saved` is how its files fared.
    pub fn resume(&mut self, saved: Result<(), Failure>, workspace: &mut Workspace) {
        let http = self.http(workspace.steps);
        let need = std::mem::take(&mut self.need);
        let result = saved.and_then(|()| need.result());
        let old_error = workspace.steps[self.step()]
            .error_key
            .as_ref()
            .filter(|_| self.has_old_error);
        let result = result.and_then(|result| {
            http.apply(&mut self.capsule, &need)?;
            if let Some(key) = old_error.filter(|key| holds_error(&self.capsule.view(), key)) {
                self.capsule.delete(key)?;
            }
            Ok(result)
        });
        self.leave(result, workspace);
    }

    /// Goes on as if the present step had been answered, with nothing to set.
    pub fn pass_over(&mut self, workspace: &mut Workspace) {
        self.leave(self.need.result(), workspace);
    }

    fn leave(&mut self, result: Result<StepResult, Failure>, workspace: &mut Workspace) {
        self.stage = Stage::Done;
        match result {
            Ok(result) => self.results.push(result),
            Err(failure) => self.fail(&workspace.steps[self.step()], failure),
        }
        if self.stage == Stage::Done {
            self.advance(workspace);
        }
    }

    /// Finishes a record whose last step has a plain answer by writing it, and says whether it did.
    pub fn write_answered(&mut self, steps: &'static [Step], out: &mut Vec<u8>) -> bool {
        let is_plain = self.failures.is_empty()
            && !self.has_old_error
            && !self.results.contains(&StepResult::Unmatched)
            && matches!(self.need.result(), Ok(StepResult::Enriched));
        let written = is_plain
            && self
                .http(steps)
                .write_applied(&self.capsule, &self.need, out);
        if written {
            self.results.push(StepResult::Enriched);
            self.stage = Stage::Done;
        }
        written
    }

    /// The downloads of the present step, each with its place.
    pub fn name_files(
        &mut self,
        workspace: &Workspace,
    ) -> Result<Vec<(Arc<Staged>, String)>, Failure> {
        self.need.result()?;
        self.http(workspace.steps)
            .name_files(&self.capsule, &mut self.need, workspace.uuid_seed)
    }

    /// For text that no step can take.
    pub fn reject(&mut self, failure: Failure, steps: &[Step]) {
        let left_out = steps
            .first()
            .is_some_and(|first| leaves_out_failures(first) && first.error_key.is_none());
        self.results.push(StepResult::Failed);
        self.failures.push((0, failure));
        self.stage = Stage::Failed { left_out };
    }

    fn fail(&mut self, step: &Step, failure: Failure) {
        if !step.ignore_errors {
            self.capsule.revert();
            self.stage = Stage::Failed {
                left_out: leaves_out_failures(step) && step.error_key.is_none(),
            };
        }
        if let Some(key) = &step.error_key {
            // Among responses, a bare line could be taken for one.
            if replaces(step) && key.is_field() && !self.capsule.view().is_object() {
                self.capsule.wrap(None);
            }
            // A record with no room for the error stays as it is; stderr has it all the same.
            self.capsule
                .set(key, failure.to_json().to_string().as_bytes())
                .ok();
        }
        self.failures.push((self.step(), failure));
        self.results.push(StepResult::Failed);
    }
}

fn holds_error(view: &View, key: &Path) -> bool {
    view.get(key)
        .is_ok_and(|found| found.is_some_and(|found| Failure::is_its_json(found.json())))
}

fn replaces(step: &Step) -> bool {
    step.http()
        .is_some_and(|http| matches!(http.effect, Effect::Replace { .. }))
}

/// Never under `ignore_errors`, since the exit code would not tell of the loss.
fn leaves_out_failures(step: &Step) -> bool {
    replaces(step) && !step.ignore_errors
}
