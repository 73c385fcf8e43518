//! A record, as the operations see it.

use super::answers::{Answers, Slot};
use super::lock::{Lock, OnceKey};
use super::step::Step;
use super::step_set::StepSet;
use crate::cache::Mark;
use crate::capsule::{Capsule, json};
use crate::expr::{Scope, Value};
use crate::failure::Failure;
use crate::problem::{Problem, Remark};
use crate::since::ListingPart;

pub struct Record {
    pub capsule: Capsule,
    /// The record's current step, or its last step once it has ended.
    pub step: &'static Step,
    /// The requests and outcomes of the current step.
    pub answers: Answers,
    /// The record's problems other than failures, each with the index of its step.
    pub remarks: Vec<(usize, Remark)>,
    /// Under `--changed-only`, the mark by which the record is compared with what was last written
    /// for it.
    pub mark: Option<Box<Mark>>,
    /// The listing (one reading of a list under `--since`) that the record asks for, or comes from.
    pub listing: Option<Box<ListingPart>>,
    /// The locks that the record holds, which keep records with an equal key waiting. It may still
    /// be waiting for the last.
    pub locks: Vec<Lock>,
    /// The current step has had a miss ("not found"), or an expression that matched nothing in its
    /// answer.
    pub is_unmatched: bool,
    /// The targets that steps have left empty because nothing matched, and that a later step may yet
    /// fill. Each is the index of a step, with an index into its [`Step::rewritten_targets`].
    pub gaps: Vec<(usize, usize)>,
    /// An earlier `http` step was skipped, found nothing or failed. A value that is missing later
    /// may be that step's fault.
    pub lacks_answer: bool,
    /// In a run that sends nothing, the steps that lacked their answer or were left out. The values
    /// that those steps would have written are not known.
    pub unknown_steps: StepSet,
    pub has_failed: bool,
    /// The errors that an earlier run put at `--error-key` have been taken out of the record.
    pub has_cleared_errors: bool,
    /// An answer that was set in the record repeats a credential, which must be masked in the
    /// output.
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
            listing: None,
            locks: Vec::new(),
            is_unmatched: false,
            gaps: Vec::new(),
            lacks_answer: false,
            unknown_steps: StepSet::default(),
            has_failed: false,
            has_cleared_errors: false,
            has_credential: false,
        }
    }

    /// Forgets what the operations have noted, so that the allocations can be reused for another
    /// record.
    #[inline]
    pub fn reset(&mut self) {
        self.answers.clear();
        self.remarks.clear();
        self.mark = None;
        self.listing = None;
        self.is_unmatched = false;
        self.gaps.clear();
        self.lacks_answer = false;
        self.unknown_steps = StepSet::default();
        self.has_failed = false;
        self.has_cleared_errors = false;
        self.has_credential = false;
    }

    /// Makes this record a copy of `parent`, as the start of one of its items. The location is not
    /// copied. Nor are the remarks, which are counted once, for the parent.
    pub fn copy_from(&mut self, parent: &Self) {
        self.reset();
        self.capsule.copy_from(&parent.capsule);
        self.mark.clone_from(&parent.mark);
        self.listing = parent.listing.as_deref().map(ListingPart::for_item);
        self.gaps.clone_from(&parent.gaps);
        self.lacks_answer = parent.lacks_answer;
        self.unknown_steps = parent.unknown_steps;
        self.has_failed = parent.has_failed;
        self.has_cleared_errors = parent.has_cleared_errors;
        self.has_credential = parent.has_credential;
    }

    /// Calls `visit` for each request of the current step, with the record's slots, the request's
    /// index among them, and the scope that fills its templates. `${data}` is each element of the
    /// array under `--each`, and otherwise the one value of the step's key.
    #[inline(always)]
    pub fn for_each_scope<E: From<Failure>>(
        &mut self,
        uuid_seed: u128,
        mut visit: impl FnMut(&mut Vec<Slot>, usize, Scope) -> Result<(), E>,
    ) -> Result<(), E> {
        let capsule = &self.capsule;
        let slots = &mut self.answers.slots;
        let Some(elements) = json::elements(&self.answers.array) else {
            let data = Scope::data(capsule, self.step.key.as_ref())?;
            return visit(slots, 0, Scope::new(capsule, data, uuid_seed));
        };
        for (index, element) in elements.enumerate() {
            let data = Some(Value::Json(element.into()));
            visit(slots, index, Scope::new(capsule, data, uuid_seed))?;
        }
        Ok(())
    }

    /// The record's key at its current step, if that step sends only once for each key.
    pub fn once_key(&mut self) -> Option<&mut OnceKey> {
        let lock = self
            .locks
            .last_mut()
            .filter(|lock| lock.step.index == self.step.index)?;
        lock.once.as_mut()
    }

    /// Notes a problem, unless this step has had the same one already.
    pub fn remark(&mut self, remark: impl Into<Remark>) {
        let step = self.step;
        let remark = remark.into();
        let mut own = self
            .remarks
            .iter()
            .rev()
            .take_while(|(at, _)| *at == step.index);
        if !own.any(|(_, known)| known.problem == remark.problem) {
            self.remarks.push((step.index, remark));
        }
    }

    /// Notes that there is no value at `path`. Nothing is noted if the value may have been due from
    /// an earlier request that brought no answer, since the problem is then that earlier step's.
    pub fn lacks(&mut self, path: &'static str) {
        if !(self.step.reads_answers && self.lacks_answer) {
            self.remark(Problem::Missing(path));
        }
    }
}
