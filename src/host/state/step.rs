//! One step at one host: its jobs, its circuit breaker, and what its requests have shown.

use std::time::{Duration, Instant};

use crate::host::breaker::{CircuitBreaker, FAIL_FAST_TROUBLE, WaitLimit};
use crate::host::evidence::Evidence;
use crate::host::notice::LastFailure;
use crate::host::policy::Policy;
use crate::host::queue::HostQueue;
use crate::host::retry::FIRST_DELAY;
use crate::host::ticket::{Rank, Ticket};

/// One endpoint of a host can be down, or refuse a key, while another is well.
pub struct HostStep<J> {
    pub step: usize,
    /// The rank under which the scheduler lists it as ready.
    pub listed: Option<Rank>,
    pub(super) in_flight: usize,
    /// When its first request was sent, until any has finished.
    pub(super) first_sent: Option<Instant>,
    pub(super) last_finished: Option<Instant>,
    /// The quota that its latest response named.
    pub(super) bucket: u64,
    pub(super) queue: HostQueue<J>,
    pub(super) breaker: CircuitBreaker,
    pub(super) evidence: Evidence<J>,
    pub(super) login: LoginState,
    /// Side effects in a row that were left in doubt or forbidden.
    pub(super) failed_side_effects: u32,
    pub(super) last_failure: LastFailure,
}

/// How the host takes this step's credentials.
#[derive(Default)]
pub(super) struct LoginState {
    pub was_accepted: bool,
    /// The latest serial at the last refusal. Requests go one at a time until a later one is
    /// accepted, since accounts lock.
    pub in_doubt_since: Option<u64>,
    /// Refusals in a row that no probe could check.
    pub refusals: u32,
}

impl<J> HostStep<J> {
    pub(super) fn new(step: usize) -> Self {
        Self {
            step,
            listed: None,
            in_flight: 0,
            first_sent: None,
            last_finished: None,
            bucket: 0,
            queue: HostQueue::new(),
            breaker: CircuitBreaker::default(),
            evidence: Evidence::new(),
            login: LoginState::default(),
            failed_side_effects: 0,
            last_failure: LastFailure::default(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight == 0 && self.queue.is_empty()
    }

    /// Whether the host has been known to work for this step, in this run or in the cache file.
    pub(super) fn has_answered(&self) -> bool {
        self.evidence.has_answered || self.evidence.has_probes()
    }

    /// A cache answers whatever the state of the service behind it. Its answer must do all the same
    /// if there has never been another kind, or if no other request is left to try.
    pub(super) fn can_see_past_cache(&self, ticket: &Ticket) -> bool {
        self.evidence.has_reached_origin
            && (!ticket.is_probe() || self.evidence.can_probe() || self.queue.has_untried())
    }

    pub(super) fn deadline(&self, policy: &Policy) -> Option<(Instant, WaitLimit)> {
        self.breaker.deadline(policy, self.has_answered())
    }

    /// Whether the circuit is open, so that only trials go. At a host that has never answered, and
    /// once every record has been tried, there is nothing left to protect: each has its retries.
    pub(super) fn sends_trials(&self, policy: &Policy, more_to_come: bool) -> bool {
        let has_tried_all = || !(self.has_answered() || self.queue.has_untried() || more_to_come);
        self.breaker.open.is_some()
            && (self.breaker.is_paused() || policy.fails_fast() || !has_tried_all())
    }

    pub(super) fn has_trial(&self) -> bool {
        self.queue.has_untried() || self.queue.has_tried() || self.evidence.can_probe()
    }

    pub(super) fn trial_opens(&self, policy: &Policy) -> Option<Instant> {
        let deadline = self.deadline(policy).map(|(at, _)| at);
        self.breaker.open.as_ref()?.trial_opens(deadline)
    }

    /// Where requests fail fast, when those that wait for a host that is down are given up.
    pub(super) fn sheds_at(&self, policy: &Policy, now: Instant) -> Option<Instant> {
        let open = self.breaker.open.as_ref().filter(|open| open.is_down)?;
        // Lookups wait for the next trial, so that none fails once the host is back. Side effects
        // come one at a time, and each wait would hold up the whole stream.
        let longest_wait = if policy.side_effects {
            Duration::ZERO
        } else {
            FIRST_DELAY
        };
        let at = match open.trial_began() {
            Some(sent) => sent + FAIL_FAST_TROUBLE,
            None if open.last_failed_trial == Some(now)
                || open.trial_opens(None)? > now + longest_wait =>
            {
                now
            }
            None => return None,
        };
        Some(at.max(open.began + open.patience(policy)))
    }
}
