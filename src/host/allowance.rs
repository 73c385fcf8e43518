//! `--max-requests` and `--budget`: whether one more request may go.

/// Under `--budget`, a step stops after this many answers if none has told its cost.
const ANSWERS_WITHOUT_COST: u64 = 3;

#[derive(Default)]
pub struct Allowance {
    max_requests: Option<u64>,
    budget: Option<f64>,
    requests: u64,
    spent: f64,
    /// By step; `None` for one that has no `--cost`.
    costs: Vec<Option<StepCost>>,
}

#[derive(Default)]
struct StepCost {
    in_flight: u32,
    /// Of the answers that told their cost.
    sum: f64,
    told: u64,
    untold: u64,
}

impl StepCost {
    fn mean(&self) -> Option<f64> {
        (self.told > 0).then(|| self.sum / self.told as f64)
    }
}

/// What the answers to one hop said that they cost.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub sum: f64,
    pub told: u64,
    pub untold: u64,
}

impl Allowance {
    pub fn new(
        max_requests: Option<u64>,
        budget: Option<f64>,
        has_cost: impl Iterator<Item = bool>,
    ) -> Self {
        Self {
            max_requests,
            budget,
            costs: has_cost
                .map(|has_cost| has_cost.then(StepCost::default))
                .collect(),
            ..Self::default()
        }
    }

    pub fn allows(&self, step: usize) -> bool {
        self.has_request_left() && self.has_budget_for(step)
    }

    fn has_request_left(&self) -> bool {
        self.max_requests.is_none_or(|most| self.requests < most)
    }

    fn has_budget_for(&self, step: usize) -> bool {
        let (Some(left), Some(own)) = (self.budget_left(), &self.costs[step]) else {
            return true;
        };
        let steps = || self.costs.iter().flatten();
        match own.mean() {
            // A step's first request goes alone, since nothing says yet what it costs.
            _ if steps().any(|step| step.in_flight > 0 && (step.told == 0 || own.told == 0)) => {
                false
            }
            Some(mean) => mean <= left,
            None => {
                self.dearest()
                    .map_or(self.budget > Some(0.0), |cost| cost <= left)
                    && own.untold < ANSWERS_WITHOUT_COST
            }
        }
    }

    /// Less what the requests in flight are expected to cost.
    fn budget_left(&self) -> Option<f64> {
        let expected = self
            .costs
            .iter()
            .flatten()
            .map(|step| step.mean().unwrap_or(0.0) * f64::from(step.in_flight));
        // The sum of many tenths is a little off, and must not cost the last request that fits.
        Some(self.budget? * (1.0 + 1e-9) - self.spent - expected.sum::<f64>())
    }

    fn dearest(&self) -> Option<f64> {
        self.costs
            .iter()
            .flatten()
            .filter_map(StepCost::mean)
            .reduce(f64::max)
    }

    /// For a hop that `allows` has let go.
    pub fn begin(&mut self, step: usize) {
        self.requests += 1;
        self.costs[step]
            .iter_mut()
            .for_each(|step| step.in_flight += 1);
    }

    /// For a further request within a hop, such as the second leg of a login.
    pub fn take_another(&mut self) -> bool {
        let is_allowed = self.has_request_left();
        self.requests += u64::from(is_allowed);
        is_allowed
    }

    /// Returns what the hop is counted at: an answer that does not tell costs the mean.
    pub fn finish(&mut self, step: usize, cost: Cost) -> Option<f64> {
        let step = self.costs[step].as_mut()?;
        step.in_flight -= 1;
        (step.sum, step.told, step.untold) = (
            step.sum + cost.sum,
            step.told + cost.told,
            step.untold + cost.untold,
        );
        let counted = cost.sum + step.mean().unwrap_or(0.0) * cost.untold as f64;
        self.spent += counted;
        Some(counted)
    }

    /// How many more requests it is likely to pay for, if it is bounded.
    pub fn requests_left(&self) -> Option<u64> {
        let by_budget = self.budget_left().map(|left| match self.dearest() {
            Some(0.0) => u64::MAX,
            dearest => dearest.map_or(0, |cost| (left / cost) as u64),
        });
        self.max_requests
            .map(|most| most - self.requests)
            .into_iter()
            .chain(by_budget)
            .min()
    }

    /// Why this step may not send, while nothing is in flight.
    pub fn shortage(&self, step: usize) -> Option<String> {
        if let Some(most) = self.max_requests.filter(|_| !self.has_request_left()) {
            return Some(format!("--max-requests {most} was reached"));
        }
        let (budget, own) = self
            .budget
            .zip(self.costs[step].as_ref())
            .filter(|_| !self.has_budget_for(step))?;
        Some(match own.mean() {
            None if own.untold > 0 => format!(
                "--cost found no number in the first {} answers, so --budget cannot be kept",
                own.untold
            ),
            _ => format!(
                "--budget {budget} allows no more requests: {} is spent",
                rounded(self.spent)
            ),
        })
    }
}

/// Without the noise that adding up decimal fractions leaves.
pub fn rounded(cost: f64) -> f64 {
    format!("{cost:.11e}").parse().unwrap_or(cost)
}
