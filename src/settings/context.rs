//! All that the compiling of one `http` step must know.

use siphasher::sip128::SipHasher13;

use super::cli::Cli;
use super::options::HttpOptions;
use crate::client::Client;

pub struct StepContext<'a> {
    pub cli: &'a Cli,
    /// Those of the config, with those of the command line over them.
    pub options: &'a HttpOptions,
    pub key: Option<&'a String>,
    pub set_key: Option<&'a String>,
    pub step: usize,
    pub is_last: bool,
    /// Under `-n`, until a step has split the one empty record.
    pub has_no_records: bool,
    pub has_live_input: bool,
    pub earlier_clients: Vec<&'a Client>,
    /// It has the same key for all steps, so that they can share answers.
    pub hasher: SipHasher13,
}
