//! The step that an operation belongs to.

use std::ops::Range;

use crate::capsule::Capsule;
use crate::expr::{Expr, Path};
use crate::failure::Failure;
use crate::resolve::Question;

/// One entry of a config, or the command line. Results are counted, and failures handled, by step.
#[derive(Default)]
pub struct Step {
    pub index: usize,
    /// The step's `type` in a config.
    pub kind: &'static str,
    /// The expression that gives `${data}`. If this is `None`, `${data}` is the whole record.
    pub key: Option<Expr>,
    /// What the step asks, if it is an `http` step.
    pub question: Option<Question>,
    /// For a `pipeline` step, how many of the steps after it are inside it.
    pub encloses: usize,
    pub error_key: Option<Path>,
    pub ignore_errors: bool,
    /// The answer takes the record's place.
    pub replaces_record: bool,
    /// `--raw`: strings are written as they are, without quotes or escapes.
    pub is_raw: bool,

    // The plan fills in the fields from here on, once it has all the steps.
    /// The indexes of the step's operations, among the operations of all steps.
    pub operations: Range<usize>,
    /// The step reads a value that comes from an earlier answer. So a missing value may be the
    /// fault of that answer, and not of the record.
    pub reads_answers: bool,
    /// The earlier steps whose answers this step's conditions test. This is filled only if the step
    /// has side effects or may set any member. If the step then succeeds, a miss ("not found") at
    /// those steps was expected, as in "create it if the lookup found nothing", and is not reported.
    pub conditional_on: Vec<usize>,
    /// The step's targets, if a later step writes any of them again. Otherwise this is empty. If
    /// the step finds nothing and later steps fill these targets, it is not counted as unmatched.
    pub rewritten_targets: Vec<Path>,
    /// If the step is a login (its answer is sent as a credential), or passes a login's answer on
    /// towards a request, the paths at which it leaves that answer. These values are never stored,
    /// so the step runs again in a failed record that is given to a later run.
    pub login_paths: Vec<Path>,
    /// If the step is the lookup of an upsert (its answer decides what is written), the index of the
    /// last write that is conditional on it.
    pub last_upsert_write: Option<usize>,
    /// The step is a login or the lookup of an upsert, or comes right after one. So at its start,
    /// something may have to be noted for a later run to go on from, should the record fail.
    pub is_noted: bool,
    /// The step or its condition reads a value of the record.
    pub reads_record: bool,
}

impl Step {
    pub fn question(&self) -> &Question {
        self.question
            .as_ref()
            .expect("only an http step has operations that ask")
    }

    /// Whether a record that fails here is left out of the main output. Where answers replace the
    /// records, a failed record could be mistaken for an answer, unless it shows its error. Under
    /// `ignore_errors` it is never left out, since the exit code would not tell of the loss.
    pub fn leaves_out_failures(&self) -> bool {
        self.replaces_record && !self.ignore_errors && self.error_key.is_none()
    }

    /// Sets a failure in a record, if the step has an error key.
    pub fn set_error(&self, capsule: &mut Capsule, failure: &Failure) {
        let Some(key) = &self.error_key else {
            return;
        };
        // In this output the answers replace the records, so a bare line could be mistaken for
        // an answer. It is wrapped in an object, which has room for the error.
        if self.replaces_record && key.is_field() && !capsule.data.is_object() {
            capsule.wrap([]);
        }
        // If the error cannot be set, the record stays as it is. The error is still reported on
        // stderr.
        key.set(capsule, failure.to_json().to_string().as_bytes())
            .ok();
    }
}
