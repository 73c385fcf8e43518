//! The limits that the user sets on one step's requests.

use std::sync::Arc;
use std::time::Duration;

use super::rate::Rate;

/// `https://host:port`. All steps that ask one origin share its limits.
pub type Origin = Arc<str>;

/// The rules of one HTTP step.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// The most HTTP requests in flight.
    pub jobs: usize,
    /// `-j auto`: `jobs` is only the ceiling.
    pub auto_jobs: bool,
    pub side_effects: bool,
    /// Ceilings for each host that the step reaches. They also bind other steps that ask that host.
    pub rates: Vec<Rate>,
    pub retry_for: Duration,
    pub retries: Option<u32>,
    pub max_wait: Duration,
    pub keep_going: bool,
    pub record_chosen_hosts: bool,
    /// A cache file keeps count for the long rates, so a later run can send what they forbid now.
    pub has_stored_quota: bool,
    /// The value of `--max-failures`, which must also bound the tries of a wrong password.
    pub max_failures: Option<u64>,
    pub has_password: bool,
    /// The step has `--cost`, so its answers tell what they cost.
    pub has_cost: bool,
    pub sends_batches: bool,
    /// One answer may well take several requests, as with pages or polls, so the number that a
    /// record needs is not known in advance.
    pub is_open_ended: bool,
}

impl Policy {
    /// Whether requests fail during an outage, rather than wait for it or stop the run.
    pub(super) fn fails_fast(&self) -> bool {
        self.keep_going || self.record_chosen_hosts
    }

    pub(super) fn never_retries(&self) -> bool {
        self.retries == Some(0) || self.retry_for.is_zero()
    }

    /// Whether a read-only request that has succeeded may be sent again, to see if its host is
    /// well.
    pub fn sends_probes(&self) -> bool {
        !(self.side_effects || self.fails_fast() || self.never_retries())
    }

    /// Whether `--max-failures` also bounds the tries of a password, so that a wrong one does not
    /// lock the account.
    pub(super) fn counts_logins(&self) -> bool {
        self.has_password && self.max_failures.is_some()
    }
}
