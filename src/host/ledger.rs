//! The allowance of a run: whether `--max-requests`, `--budget` and the stored quotas (long rates
//! that the cache file counts across runs) let one more request go, and for which record.
//!
//! As the allowance runs low, enough of it is kept back for the records that have begun to ask.
//! Spent on newer records, the allowance would buy answers that are never written.
//!
//! A cost is known only once it has been paid. So under `--budget` each request reserves the dearest
//! cost of its step so far, and few requests are in flight while that figure says little.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::event::{Cost, Demand};
use super::policy::Policy;

/// Under `--budget`, a step stops after this many answers if none has told its cost.
const ANSWERS_WITHOUT_COST: u64 = 3;
/// The requests that a record with pages or polls is expected to take, until a record has ended.
const UNKNOWN_NEED: u64 = 64;
/// The requests that are kept back for each job under way, in case it needs a retry and a test of
/// the host, or redirects.
const FOR_TROUBLE: u64 = 2;

/// The most that a run may spend.
#[derive(Clone, Copy, Default)]
pub struct Allowance {
    pub max_requests: Option<u64>,
    pub budget: Option<f64>,
}

/// What the runs of one job have spent of `--budget`. This is stored for `--resume`, so that the
/// next run does not spend the budget again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Spending {
    /// The expected costs of the requests in flight are included, since a crash would hide their
    /// cost.
    pub spent: f64,
    /// The dearest cost of an answer, by the index of the step.
    pub dearest: BTreeMap<usize, f64>,
}

#[derive(Default)]
struct StepCost {
    in_flight: u64,
    /// The costs that the step's answers have reported in this run.
    cost: Cost,
    dearest: Option<f64>,
    /// The greatest [`super::Work::size`] of a request that was answered. A request of over twice
    /// that size may cost far more, so it goes alone.
    largest: u64,
    /// Answers without a cost, and timeouts, that wait to be counted until some cost is known.
    uncounted: Cost,
}

#[derive(Default)]
pub(super) struct Ledger {
    allowance: Allowance,
    requests: u64,
    spent: f64,
    /// The costs of the steps that have `--cost`, by the index of the step.
    costs: BTreeMap<usize, StepCost>,
    /// A request with a cost is in flight, and no other with a cost may join it.
    has_lone_request: bool,
    /// Why a stored quota allows no more requests in this run.
    pub denial: Option<String>,
    /// Jobs that have been sent and have not ended.
    pub jobs_under_way: u64,
    /// The requests that each unfinished record has sent, by its order (its rank in the input).
    open_records: BTreeMap<u64, u64>,
    /// The requests that the unfinished records are still expected to send.
    owed: u64,
    ended_records: u64,
    sent_by_ended: u64,
    /// The fewest requests that a record is expected to take: one at each step that sends no
    /// batches.
    least_need: u64,
    is_open_ended: bool,
}

impl StepCost {
    fn mean(&self) -> Option<f64> {
        (self.cost.told > 0).then(|| self.cost.sum / self.cost.told as f64)
    }

    fn answers(&self) -> u64 {
        self.cost.told + self.cost.untold
    }

    /// Whether the answers so far say nothing of what a request of this size will cost.
    fn is_unknown(&self, size: u64) -> bool {
        self.dearest.is_none() || self.answers() == 0 || size > self.largest.saturating_mul(2)
    }
}

impl Ledger {
    pub fn new(allowance: Allowance, policies: &[Policy]) -> Self {
        let with_cost = policies
            .iter()
            .enumerate()
            .filter(|(_, policy)| policy.has_cost);
        let unbatched = policies
            .iter()
            .filter(|policy| policy.jobs > 0 && !policy.sends_batches);
        Self {
            allowance,
            costs: with_cost
                .map(|(step, _)| (step, StepCost::default()))
                .collect(),
            least_need: unbatched.count().max(1) as u64,
            is_open_ended: policies.iter().any(|policy| policy.is_open_ended),
            ..Self::default()
        }
    }

    /// Takes over what earlier runs of the job have spent.
    pub fn recall(&mut self, earlier: &Spending) {
        self.spent = earlier.spent;
        for (step, cost) in &mut self.costs {
            cost.dearest = earlier.dearest.get(step).copied();
        }
    }

    pub fn spending(&self) -> Spending {
        let steps = self.costs.iter();
        let dearest = steps.filter_map(|(step, cost)| Some((*step, cost.dearest?)));
        Spending {
            spent: self.spent + self.reserved(),
            dearest: dearest.collect(),
        }
    }

    /// Whether `--budget` bounds the requests of this step.
    pub fn has_budget(&self, step: usize) -> bool {
        self.allowance.budget.is_some() && self.costs.contains_key(&step)
    }

    /// Whether the step must see an answer before it sends more. It may have no more requests in
    /// flight than it has had answers, since a few answers say little about the next cost. The step
    /// must have a budget.
    pub fn awaits_answer(&self, step: usize) -> bool {
        let own = &self.costs[&step];
        self.has_lone_request || own.in_flight >= own.answers().max(1)
    }

    /// Whether a request of this size has to go alone, since its cost is unknown, and others are
    /// still in flight. The step must have a budget.
    pub fn awaits_others(&self, step: usize, size: u64) -> bool {
        self.costs[&step].is_unknown(size) && self.costs.values().any(|step| step.in_flight > 0)
    }

    pub fn allows(&self, step: usize) -> bool {
        self.denial.is_none() && self.has_request_left() && self.has_budget_for(step)
    }

    /// Whether some step may send no more.
    pub fn is_short(&self) -> bool {
        self.denial.is_some()
            || !self.has_request_left()
            || !self.costs.keys().all(|step| self.has_budget_for(*step))
    }

    fn has_request_left(&self) -> bool {
        self.allowance
            .max_requests
            .is_none_or(|most| self.requests < most)
    }

    fn has_budget_for(&self, step: usize) -> bool {
        let (Some(left), Some(own)) = (self.budget_left(), self.costs.get(&step)) else {
            return true;
        };
        match own.dearest.or(self.dearest()) {
            _ if own.dearest.is_none() && own.cost.untold >= ANSWERS_WITHOUT_COST => false,
            Some(reservation) => reservation <= left,
            None => self.allowance.budget > Some(self.spent),
        }
    }

    /// What the requests in flight have reserved.
    fn reserved(&self) -> f64 {
        let reserved = |step: &StepCost| step.dearest.unwrap_or(0.0) * step.in_flight as f64;
        self.costs.values().map(reserved).sum()
    }

    /// What is left of `--budget`, less the expected costs of the requests in flight.
    fn budget_left(&self) -> Option<f64> {
        // The sum of many tenths is a little off, and must not cost the last request that fits.
        let budget = self.allowance.budget? * (1.0 + 1e-9);
        Some(budget - self.spent - self.reserved())
    }

    fn dearest(&self) -> Option<f64> {
        self.costs
            .values()
            .filter_map(|step| step.dearest)
            .reduce(f64::max)
    }

    /// How many more requests the allowance is likely to pay for, if it is bounded.
    pub fn requests_left(&self) -> Option<u64> {
        let by_budget = self.budget_left().map(|left| match self.dearest() {
            Some(0.0) => u64::MAX,
            Some(cost) => (left / cost) as u64,
            None => 0,
        });
        let by_count = self.allowance.max_requests.map(|most| most - self.requests);
        by_count.into_iter().chain(by_budget).min()
    }

    /// The requests that a record is expected to take.
    fn need(&self) -> u64 {
        match (self.sent_by_ended + self.ended_records / 2).checked_div(self.ended_records) {
            Some(mean) => mean.max(self.least_need),
            None if self.is_open_ended => UNKNOWN_NEED,
            None => self.least_need,
        }
    }

    /// The highest order (a job's rank in the input) that may go if `left` requests remain. When too
    /// few remain for one more record, only the records that have begun go on, and whatever the
    /// oldest record needs.
    pub fn last_affordable(&self, left: u64, demand: &Demand) -> u64 {
        if left >= self.owed + FOR_TROUBLE * self.jobs_under_way + self.need() {
            return u64::MAX;
        }
        let oldest_stage_end = demand.open.first().map_or(u64::MAX, |orders| orders.end);
        let last_begun = self.open_records.range(..oldest_stage_end).next_back();
        last_begun
            .map_or(0, |(order, _)| *order)
            .max(demand.needed_by_oldest)
    }

    /// Forgets the records that are finished, and counts their requests in the mean that a record
    /// is expected to take.
    pub fn close_records(&mut self, demand: &Demand) {
        let need = self.need();
        let mut from = 0;
        for open in demand.open.iter().chain([&(u64::MAX..u64::MAX)]) {
            for (_, sent) in self.open_records.extract_if(from..open.start, |_, _| true) {
                self.ended_records += 1;
                self.sent_by_ended += sent;
                self.owed -= need.saturating_sub(sent);
            }
            from = open.end;
        }
        if self.need() != need {
            let need = self.need();
            self.owed = self
                .open_records
                .values()
                .map(|sent| need.saturating_sub(*sent))
                .sum();
        }
    }

    /// Counts a hop (one HTTP request) that [`Self::allows`] has let go. `record` is the order of
    /// the hop's job, if the allowance is bounded.
    pub fn begin(&mut self, step: usize, record: Option<u64>, size: u64) {
        self.requests += 1;
        if let Some(step) = self.costs.get_mut(&step) {
            step.in_flight += 1;
            self.has_lone_request = step.is_unknown(size);
        }
        let Some(order) = record else { return };
        let need = self.need();
        let sent = self.open_records.entry(order).or_insert_with(|| {
            self.owed += need;
            0
        });
        if *sent < need {
            self.owed -= 1;
        }
        *sent += 1;
    }

    /// Counts a further request within a hop, such as the second leg of a login, if it is allowed.
    pub fn take_another(&mut self) -> bool {
        let is_allowed = self.has_request_left();
        if is_allowed {
            self.requests += 1;
        }
        is_allowed
    }

    /// Takes back a request that was counted, and then not sent.
    pub fn refund(&mut self) {
        self.requests -= 1;
    }

    /// Takes in the end of a hop, and returns the cost that is counted for it, if its step has
    /// `--cost`. An answer that does not tell its cost is counted at the mean. Under `--budget`, a
    /// request that timed out has spent its reservation.
    pub fn finish(&mut self, step: usize, size: u64, cost: Cost) -> Option<f64> {
        let step = self.costs.get_mut(&step)?;
        self.has_lone_request = false;
        step.in_flight -= 1;
        step.cost.sum += cost.sum;
        step.cost.told += cost.told;
        step.cost.untold += cost.untold;
        if cost.told > 0 {
            step.dearest = Some(cost.sum.max(step.dearest.unwrap_or(0.0)));
        }
        if cost.told + cost.untold > 0 {
            step.largest = step.largest.max(size);
        }
        step.uncounted.untold += cost.untold;
        if self.allowance.budget.is_some() {
            step.uncounted.timeouts += cost.timeouts;
        }
        let mut counted = cost.sum;
        if let Some(dearest) = step.dearest {
            let uncounted = std::mem::take(&mut step.uncounted);
            counted += step.mean().unwrap_or(dearest) * uncounted.untold as f64;
            counted += dearest * uncounted.timeouts as f64;
        }
        self.spent += counted;
        Some(counted)
    }

    /// Whether the budget is too low for the next request of some step.
    pub fn is_budget_spent(&self) -> bool {
        let is_spent = |step: &usize| !self.has_budget_for(*step);
        self.spent > 0.0 && self.costs.keys().any(is_spent)
    }

    /// The message that says which limit keeps this step from sending, if one does. It is meant for
    /// when nothing is in flight, since a request in flight may yet cost less than it has reserved.
    pub fn shortage(&self, step: usize) -> Option<String> {
        if self.allows(step) || self.denial.is_some() {
            return self.denial.clone();
        }
        if !self.has_request_left() {
            return Some(format!(
                "--max-requests {} was reached",
                self.allowance.max_requests?
            ));
        }
        let own = &self.costs[&step];
        if own.dearest.is_none() && own.cost.untold >= ANSWERS_WITHOUT_COST {
            return Some(format!(
                "--cost found no number in the first {} answers, so --budget cannot be kept",
                own.cost.untold
            ));
        }
        let mut message = format!(
            "--budget {} allows no more requests: {} is spent",
            self.allowance.budget?,
            rounded(self.spent)
        );
        if let Some(reservation) = own.dearest.or(self.dearest()) {
            message += &format!(", and the next may cost {}", rounded(reservation));
        }
        Some(message)
    }
}

/// Rounds a cost, to remove the noise that adding up decimal fractions leaves.
pub fn rounded(cost: f64) -> f64 {
    format!("{cost:.11e}").parse().unwrap_or(cost)
}
