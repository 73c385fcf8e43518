//! What passes between the compiling of one step and that of the whole plan.

use siphasher::sip128::SipHasher13;

use super::cli::Cli;
use crate::client::Client;

/// What a step must know of the run.
pub struct StepContext<'a> {
    pub cli: &'a Cli,
    pub step: usize,
    pub is_last: bool,
    /// Under `-n`, until a step has split the one empty record.
    pub has_no_records: bool,
    pub has_live_input: bool,
    pub earlier_clients: Vec<&'a Client>,
    /// Keyed alike for all steps, so that they can share answers.
    pub hasher: SipHasher13,
}

/// What a step does with the record's own fields.
#[derive(Default)]
pub struct Access {
    pub reads: bool,
    pub sets: bool,
}
