//! What one step's requests have shown of a host, and the probes that can show more.

use std::collections::VecDeque;
use std::time::Duration;

use super::adaptive::SHORT_OUTAGE;
use super::ticket::{Stamp, Ticket};

/// Failures after which a host is checked. Each check that finds it well doubles the number.
const FIRST_THRESHOLD: u32 = 8;
const LAST_THRESHOLD: u32 = 256;
/// What a success takes off the streak. An overloaded host lets some requests through, so the
/// streak must survive them; it grows once more than a fifth fail.
const LEAK: f64 = 0.25;
/// The attempts for a request that fails while its host serves others.
const LEAST_ATTEMPTS: u32 = 5;
/// The chance, at most, that a flaky host fails a good request on all its attempts.
const BAD_LUCK: f64 = 1e-7;
pub const PROBES_KEPT: usize = 4;
const LONG_OUTAGE: Duration = Duration::from_secs(60);
const FAST_TRIALS: Duration = Duration::from_secs(4);
/// Probes are paid for. Past these numbers, fewer are sent during an outage.
const FEW_PROBES: u64 = 8;
const SUCCESSES_TO_A_PROBE: u64 = 100;
/// One request in this many replaces the oldest probe, since URLs can expire.
const RENEW_EVERY: u64 = 64;

/// Which 429s and `Retry-After`s are put down to their record, and so pause nothing.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum ThrottleBlame {
    #[default]
    None,
    /// Those to a job that was throttled before: the last pause ended only when another went.
    Repeats,
    /// All: a record has failed this way, and no throttled job has passed since.
    All,
}

pub(super) struct Evidence<J> {
    pub has_answered: bool,
    /// A request has succeeded that no cache answered.
    pub has_reached_origin: bool,
    /// The highest serial among the requests that showed the host to be well.
    pub well: u64,
    /// The latest result was a job's first failure.
    pub is_failing: bool,
    pub doubt: ThrottleBlame,
    /// It took a probe to end the last outage, and no job has passed since.
    pub jobs_look_bad: bool,
    /// A job that was throttled has passed since, so the host does have a limit.
    pub has_limit: bool,
    shortest_outage: Option<Duration>,
    streak: f64,
    doublings: u32,
    successes_in_a_row: u32,
    successes: u64,
    /// Failed attempts of requests that then succeeded.
    cured: u64,
    /// The next to be sent comes first.
    probes: VecDeque<J>,
    probes_in_flight: usize,
    probes_sent: u64,
}

impl<J> Evidence<J> {
    pub fn new() -> Self {
        Self {
            has_answered: false,
            has_reached_origin: false,
            well: 0,
            is_failing: false,
            doubt: ThrottleBlame::None,
            jobs_look_bad: false,
            has_limit: false,
            shortest_outage: None,
            probes_sent: 0,
            streak: 0.0,
            doublings: 0,
            successes_in_a_row: 0,
            successes: 0,
            cured: 0,
            probes: VecDeque::new(),
            probes_in_flight: 0,
        }
    }

    /// Takes in a request that shows a well host.
    pub fn passed(&mut self, ticket: &Ticket) {
        self.well = self.well.max(ticket.sent.serial);
        self.streak = (self.streak - LEAK).max(0.0);
        self.is_failing = false;
        self.successes += 1;
        self.cured += u64::from(ticket.budget.attempts());

        self.successes_in_a_row = self
            .successes_in_a_row
            .saturating_add(u32::from(!ticket.is_probe()));
        if self.successes_in_a_row == LAST_THRESHOLD {
            self.doublings = 0;
        }
        self.jobs_look_bad &= ticket.is_probe();
    }

    /// Takes in a job's first failure, and says whether it is time to check the host.
    pub fn failed(&mut self, is_overloaded: bool) -> bool {
        self.streak += 1.0;
        self.is_failing = true;
        self.streak >= f64::from(self.threshold(is_overloaded))
    }

    /// Takes in a refusal, of which `waiting` now have no success after them. Says whether it is
    /// time to check the host.
    pub fn refused(&mut self, waiting: usize) -> bool {
        waiting >= self.threshold(false) as usize
    }

    /// A host that is known to be overloaded is checked at the first failure.
    fn threshold(&mut self, is_overloaded: bool) -> u32 {
        self.successes_in_a_row = 0;
        let first = if is_overloaded { 1 } else { FIRST_THRESHOLD };
        LAST_THRESHOLD.min(first << self.doublings)
    }

    /// Takes in the end of a check.
    pub fn checked(&mut self, host_was_at_fault: bool) {
        self.streak = 0.0;
        self.doublings = match host_was_at_fault {
            true => 0,
            false => LAST_THRESHOLD.ilog2().min(self.doublings + 1),
        };
    }

    pub fn outage_ended(&mut self, length: Duration, took_probe: bool) {
        self.jobs_look_bad = took_probe;
        if length >= SHORT_OUTAGE {
            self.shortest_outage = Some(
                self.shortest_outage
                    .map_or(length, |shortest| shortest.min(length)),
            );
        }
    }

    /// Whether the host comes and goes while bad jobs wait. It may then be gone before an ordinary
    /// check of them is over.
    pub fn must_hurry(&self) -> bool {
        self.jobs_look_bad && self.shortest_outage.is_some()
    }

    /// A failure has been cured at an overloaded host, so the next must be checked at once.
    pub fn expect_overload(&mut self) {
        self.doublings = 0;
    }

    /// How many attempts a request must fail before chance is ruled out.
    pub fn enough_attempts(&self) -> u32 {
        // The first few requests say little, so a hundred successes are assumed.
        let share = self.cured as f64 / (self.cured + self.successes + 100) as f64;
        LEAST_ATTEMPTS.max((BAD_LUCK.ln() / share.ln()).ceil() as u32)
    }

    pub fn has_probes(&self) -> bool {
        self.can_probe() || self.probes_in_flight > 0
    }

    pub fn can_probe(&self) -> bool {
        !self.probes.is_empty()
    }

    pub fn wants_probe(&self, sent: Stamp) -> bool {
        self.probes.len() < PROBES_KEPT || sent.serial.is_multiple_of(RENEW_EVERY)
    }

    pub fn keep_probe(&mut self, probe: J) {
        self.probes.push_back(probe);
        if self.probes.len() > PROBES_KEPT {
            self.probes.pop_front();
        }
    }

    /// While the host is down, one trial in this many is a probe. The jobs that wait may all be bad
    /// ones, which would fail even if it were back.
    pub fn trials_to_a_probe(&self, has_untried: bool, down_for: Duration) -> u32 {
        let need_probes = self.jobs_look_bad || self.doublings > 0 || !has_untried;
        match self.shortest_outage {
            // Trials come fastest at first, when a host that was down for longer is not yet back.
            Some(shortest) if down_for < shortest.mul_f64(0.8).min(FAST_TRIALS) => u32::MAX,
            // A host that comes and goes may be up for only one trial.
            Some(_) if need_probes => 1,
            None if need_probes => 2,
            _ if down_for >= LONG_OUTAGE => 2,
            _ if self.probes_sent < FEW_PROBES + self.successes / SUCCESSES_TO_A_PROBE => 4,
            _ => 12,
        }
    }

    pub fn take_probe(&mut self) -> Option<J> {
        let probe = self.probes.pop_front()?;
        self.probes_in_flight += 1;
        self.probes_sent += 1;
        Some(probe)
    }

    /// `None` for a probe that showed nothing, and is not worth sending again.
    pub fn return_probe(&mut self, probe: Option<J>) {
        self.probes_in_flight -= 1;
        probe.into_iter().for_each(|probe| self.keep_probe(probe));
    }
}
