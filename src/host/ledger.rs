//! The allowance of a run: whether `--max-requests`, `--budget` and the stored quotas let one more
//! request go, and for which record.
//!
//! As the allowance runs low, enough of it is kept back for the records that have begun to ask.
//! Spent on newer records, the allowance would buy answers that are never written.

use std::collections::BTreeMap;

use super::event::{Cost, Demand};
use super::policy::Policy;

/// Under `--budget`, a step stops after this many answers if none has told its cost.
const ANSWERS_WITHOUT_COST: u64 = 3;
/// The requests that a record with pages or polls is expected to take, until a record has ended.
const UNKNOWN_NEED: u64 = 64;
/// What a job may take beyond its next hop: a retry and a probe, or redirects.
const FOR_TROUBLE: u64 = 2;

/// The most that a run may spend.
#[derive(Clone, Copy, Default)]
pub struct Allowance {
    pub max_requests: Option<u64>,
    pub budget: Option<f64>,
}

#[derive(Default)]
struct StepCost {
    in_flight: u32,
    cost: Cost,
}

#[derive(Default)]
pub(super) struct Ledger {
    allowance: Allowance,
    requests: u64,
    spent: f64,
    /// The costs of the steps that have `--cost`, by the index of the step.
    costs: BTreeMap<usize, StepCost>,
    /// Why a stored quota allows no more requests in this run.
    pub denial: Option<String>,
    /// Jobs that have been sent and have not ended.
    pub jobs_under_way: u64,
    /// The requests that each unfinished record has sent, by its order.
    open_records: BTreeMap<u64, u64>,
    /// The requests that the unfinished records are still expected to send.
    owed: u64,
    ended_records: u64,
    sent_by_ended: u64,
    /// A record takes one request at each step that sends no batches.
    least_need: u64,
    is_open_ended: bool,
}

impl StepCost {
    fn mean(&self) -> Option<f64> {
        (self.cost.told > 0).then(|| self.cost.sum / self.cost.told as f64)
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
        // A step's first request goes alone, since nothing says yet what it costs.
        let is_unknown = |other: &StepCost| other.cost.told == 0 || own.cost.told == 0;
        if self
            .costs
            .values()
            .any(|other| other.in_flight > 0 && is_unknown(other))
        {
            return false;
        }
        match own.mean().or(self.dearest()) {
            _ if own.cost.told == 0 && own.cost.untold >= ANSWERS_WITHOUT_COST => false,
            Some(expected) => expected <= left,
            None => self.allowance.budget > Some(0.0),
        }
    }

    /// What is left of `--budget`, less what the requests in flight are expected to cost.
    fn budget_left(&self) -> Option<f64> {
        let expected = |step: &StepCost| step.mean().unwrap_or(0.0) * f64::from(step.in_flight);
        // The sum of many tenths is a little off, and must not cost the last request that fits.
        let budget = self.allowance.budget? * (1.0 + 1e-9);
        Some(budget - self.spent - self.costs.values().map(expected).sum::<f64>())
    }

    fn dearest(&self) -> Option<f64> {
        self.costs
            .values()
            .filter_map(StepCost::mean)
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

    /// The highest order that may go if `left` requests remain. When too few remain for one more
    /// record, only the records that have begun go on, and whatever the oldest record needs.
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

    /// Forgets the records that have left the window.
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

    /// Counts a hop that [`Self::allows`] has let go. `record` is the order of the hop's job, if the
    /// allowance is bounded.
    pub fn begin(&mut self, step: usize, record: Option<u64>) {
        self.requests += 1;
        if let Some(step) = self.costs.get_mut(&step) {
            step.in_flight += 1;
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

    /// Returns what the hop is counted at. An answer that does not tell its cost is counted at the mean.
    pub fn finish(&mut self, step: usize, cost: Cost) -> Option<f64> {
        let step = self.costs.get_mut(&step)?;
        step.in_flight -= 1;
        step.cost.sum += cost.sum;
        step.cost.told += cost.told;
        step.cost.untold += cost.untold;
        let counted = cost.sum + step.mean().unwrap_or(0.0) * cost.untold as f64;
        self.spent += counted;
        Some(counted)
    }

    /// Why this step may not send, while nothing is in flight.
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
        let cost = self.costs[&step].cost;
        Some(if cost.told == 0 && cost.untold > 0 {
            format!(
                "--cost found no number in the first {} answers, so --budget cannot be kept",
                cost.untold
            )
        } else {
            format!(
                "--budget {} allows no more requests: {} is spent",
                self.allowance.budget?,
                rounded(self.spent)
            )
        })
    }
}

/// Rounds a cost, to remove the noise that adding up decimal fractions leaves.
pub fn rounded(cost: f64) -> f64 {
    format!("{cost:.11e}").parse().unwrap_or(cost)
}
