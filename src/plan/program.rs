//! The steps of a plan, and the one list of all their operations.

use super::analysis::{CompiledStep, analyse};
use super::error_keys::add_clearing;
use super::masking::hide_credentials;
use crate::expr::Path;
use crate::fetch::Endpoint;
use crate::operation::{Access, Operation, Step, StepSet};
use crate::resolve::Question;

pub struct Program {
    pub steps: &'static [Step],
    pub operations: &'static [PlannedOperation],
    /// How many operations make records out of items. They cut the operations into stages, of which
    /// there is one more.
    pub splits: usize,
    /// The index of the last operation that may wait. The operations after it can be put off until
    /// the record is written.
    pub last_wait: usize,
    pub has_requests: bool,
    pub has_side_effects: bool,
    /// Some step has `--once`, and so sends only once for each key.
    pub has_claims: bool,
    /// Some operation reads or sets a field.
    pub reads_json: bool,
    /// The paths at which a later step reads an earlier answer, to send it as a credential. The
    /// values there are masked in the output.
    pub credential_paths: Vec<Path>,
    pub uses_uuid: bool,
    /// A hash of the config, by which a later run that is given a failed record can tell that it
    /// failed under the same config. The plan fills in this and the next field, once it has seen
    /// its input.
    pub fingerprint: [u8; 8],
    /// The records are rows, and have only those columns that the steps use.
    pub lacks_columns: bool,
}

pub struct PlannedOperation {
    pub operation: Box<dyn Operation>,
    /// The operation's stage, which is the number of splits before it.
    pub stage: usize,
    /// The earlier steps through which an answer decides what the operation does. A run that sends
    /// nothing may lack that answer.
    pub depends_on: StepSet,
}

impl Program {
    pub fn new(mut compiled: Vec<CompiledStep>) -> Self {
        add_clearing(&mut compiled);
        let analysis = analyse(&mut compiled);
        hide_credentials(&mut compiled);
        let mut steps = Vec::new();
        let mut operations = Vec::new();
        let mut splits = 0;
        let mut last_wait = 0;
        let mut reads_json = false;
        let mut uses_uuid = false;
        let mut has_claims = false;
        for CompiledStep {
            mut step,
            operations: own,
        } in compiled
        {
            step.operations = operations.len()..operations.len() + own.len();
            for operation in own {
                let access = operation.access(&step);
                let index = operations.len();
                let stage = splits;
                reads_json |= access.reads_fields || access.takes_text || access.sets_fields();
                uses_uuid |= access.uses_uuid;
                has_claims |= access.claims;
                if access.waits {
                    last_wait = index;
                }
                if access.splits {
                    splits += 1;
                }
                operations.push(PlannedOperation {
                    operation,
                    stage,
                    depends_on: analysis.depends_on[index],
                });
            }
            steps.push(step);
        }
        let questions = || {
            steps
                .iter()
                .filter_map(|step: &Step| step.question.as_ref())
        };
        Self {
            has_requests: questions().next().is_some(),
            has_side_effects: questions().any(Question::has_side_effects),
            // The steps and operations are leaked, since every thread uses them until the process
            // ends.
            steps: steps.leak(),
            operations: operations.leak(),
            splits,
            last_wait,
            reads_json,
            credential_paths: analysis.credential_paths,
            uses_uuid,
            has_claims,
            fingerprint: [0; 8],
            lacks_columns: false,
        }
    }

    /// Whether a failed record may have to carry an `_enrich` member, which keeps a later run from
    /// repeating the requests and the items that this run has made for it.
    pub fn may_carry(&self) -> bool {
        let lookups = self
            .steps
            .iter()
            .filter(|step| step.question.is_some() && step.login_paths.is_empty());
        let first_lookup = lookups.map(|step| step.index).next();
        let has_later_step = first_lookup.is_some_and(|first| first + 1 < self.steps.len());
        self.has_side_effects || self.splits > 0 || has_later_step
    }

    pub fn has_side_effects_after_split(&self) -> bool {
        self.questions()
            .any(|question| question.has_side_effects() && self.stage_of(question.step()) > 0)
    }

    pub fn accesses(&self, step: &'static Step) -> impl Iterator<Item = Access<'static>> + use<> {
        let operations = &self.operations[step.operations.clone()];
        operations
            .iter()
            .map(|planned| planned.operation.access(step))
    }

    /// The paths that a step writes.
    pub fn targets(&self, step: &'static Step) -> impl Iterator<Item = Path> + use<> {
        self.accesses(step)
            .flat_map(|access| access.writes)
            .map(|(path, _)| path)
    }

    pub fn is_split(&self, step: &'static Step) -> bool {
        self.accesses(step).any(|access| access.splits)
    }

    /// The stage in which a step begins. The step makes its requests in that stage.
    pub fn stage_of(&self, step: usize) -> usize {
        self.operations[self.steps[step].operations.start].stage
    }

    pub fn questions(&self) -> impl Iterator<Item = &'static Question> + use<> {
        self.steps.iter().filter_map(|step| step.question.as_ref())
    }

    pub fn endpoints(&self) -> impl Iterator<Item = &'static Endpoint> + use<> {
        self.questions().map(|question| &question.endpoint)
    }

    /// The most requests in flight, over all steps.
    pub fn jobs(&self) -> usize {
        self.endpoints().map(|endpoint| endpoint.policy.jobs).sum()
    }
}
