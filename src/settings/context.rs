//! What the compiler of one `http` step must know about the run and about the earlier steps.

use siphasher::sip128::SipHasher13;

use super::cli::Cli;
use super::options::HttpOptions;
use crate::plan::CompiledStep;

pub struct StepContext<'a> {
    pub cli: &'a Cli,
    /// The step's options from the job file, overridden by the options on the command line.
    pub options: &'a HttpOptions,
    pub key: Option<&'a String>,
    pub set_key: Option<&'a String>,
    pub step: usize,
    pub is_last: bool,
    /// Whether the step sees only the empty record of `--null-input`, which is so until a step has
    /// split that record.
    pub has_no_records: bool,
    /// Whether some input comes from a pipe or a terminal, which may stay open for days.
    pub has_live_input: bool,
    pub earlier_steps: &'a [CompiledStep],
    /// Hashes a request into the key under which its answer is kept in memory. Its random seed is
    /// the same for all steps, so that equal requests of different steps can share an answer.
    pub hasher: SipHasher13,
}
