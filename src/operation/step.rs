//! The step that an operation belongs to.

use std::ops::Range;

use crate::expr::{Expr, Path};
use crate::resolve::Question;

/// One entry of a config, or the command line. Results are counted, and failures handled, by step.
#[derive(Default)]
pub struct Step {
    pub index: usize,
    /// Its `type`.
    pub kind: &'static str,
    /// What gives `${data}`, if not the whole record.
    pub key: Option<Expr>,
    /// For an `http` step.
    pub question: Option<Question>,
    /// For a `pipeline` step, how many of the steps after it are inside it.
    pub encloses: usize,
    pub error_key: Option<Path>,
    pub ignore_errors: bool,
    /// The answer takes the record's place.
    pub replaces_record: bool,
    /// `--raw`
    pub is_raw: bool,

    // The plan fills in the fields from here on, once it has all the steps.
    /// The indexes of its operations, among those of all steps.
    pub operations: Range<usize>,
    /// It reads what an earlier request set, so it may lack a value through no fault of the record.
    pub reads_answers: bool,
    /// The steps whose answers its conditions test, if it is a side effect or may set any member. If
    /// it succeeds, a miss at those steps was expected.
    pub conditional_on: Vec<usize>,
    /// Its targets, if a later step writes any of them again.
    pub rewritten_targets: Vec<Path>,
}

impl Step {
    pub fn question(&self) -> &Question {
        self.question
            .as_ref()
            .expect("only an http step has operations that ask")
    }

    /// Among responses, a failed record could be taken for one, so it is left out unless it shows
    /// its error. It is never left out under `ignore_errors`, since the exit code would not tell of the loss.
    pub fn leaves_out_failures(&self) -> bool {
        self.replaces_record && !self.ignore_errors && self.error_key.is_none()
    }
}
