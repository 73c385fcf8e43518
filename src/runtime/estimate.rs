//! `--estimate`: what the job would send, as JSON and as a sentence.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::context::RunContext;
use super::quotas;
use crate::duration::show_roughly;
use crate::host::time_for;
use crate::pipeline::FinishedRecords;
use crate::problem::Problem;
use crate::report::Counts;
use crate::resolve::{Question, StepEstimate};

#[derive(Serialize)]
pub struct Figures {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    records: u64,
    skipped: u64,
    failed: u64,
    distinct: u64,
    cached: u64,
    requests: u64,
    bound: Bound,
    #[serde(skip_serializing_if = "Option::is_none")]
    seconds: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    steps: Vec<Figures>,
}

/// How the estimate of `requests` relates to the number that a real run would send.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Bound {
    Exact,
    Upper,
    Lower,
    /// The real number may be higher or lower.
    None,
}

impl Bound {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Exact, only) | (only, Self::Exact) => only,
            _ if self == other => self,
            _ => Self::None,
        }
    }
}

impl Figures {
    fn of(counts: &Counts, counted: StepEstimate) -> Self {
        Self {
            kind: None,
            records: counts.records,
            skipped: counts.skipped,
            failed: counts.failed,
            distinct: counted.distinct,
            cached: counted.cached,
            requests: counted.requests,
            bound: Bound::Exact,
            seconds: None,
            steps: Vec::new(),
        }
    }

    /// Works out the figures of a run that sent nothing. A step that was left out, because it
    /// depends on an unknown answer, is counted as one request for each record.
    pub fn new(context: &RunContext, records: &FinishedRecords, counted: &[StepEstimate]) -> Self {
        let plan = context.plan;
        let problems = &records.problems;
        let rates = quotas::binding_rates(&plan.program);
        let seconds = |question: &Question, requests| {
            let rates = &rates[question.step()];
            if rates.is_empty() || question.endpoint.origin.is_none() {
                return None;
            }
            let time = time_for(
                requests,
                rates,
                &quotas::recall(context, question, rates),
                Instant::now(),
            );
            Some(time.as_millis() as f64 / 1000.0)
        };
        let mut run = Self::of(&records.tally.run, StepEstimate::default());
        let mut by_origin = HashMap::<_, u64>::new();
        let mut has_left_out = false;
        let mut lacks_items = false;
        for step in plan.program.steps {
            let left_out = problems.count(step.index, &Problem::NeedsAnswer);
            has_left_out |= left_out > 0;
            let mut own = Self {
                kind: Some(step.kind),
                ..Self::of(&records.tally.steps[step.index], counted[step.index])
            };
            if let Some(question) = &step.question {
                let endpoint = &question.endpoint;
                own.distinct += left_out;
                own.requests += left_out.div_ceil(
                    endpoint
                        .batching
                        .as_ref()
                        .map_or(1, |batching| batching.size as u64),
                );
                // Under `--limit`, the first few answers may have enough items, and then the other
                // requests are never sent.
                let may_end_early =
                    plan.limit.is_some() && plan.program.is_split(step) && own.requests > 1;
                if has_left_out && own.requests > 0 || may_end_early {
                    own.bound = Bound::Upper;
                }
                let lacks_elements = left_out > 0
                    && plan
                        .program
                        .accesses(step)
                        .any(|access| access.asks_for_each);
                if lacks_items
                    || lacks_elements
                    || endpoint.policy.is_open_ended && own.requests > 0
                {
                    own.bound = own.bound.and(Bound::Lower);
                }
                own.seconds = seconds(question, own.requests);
                *by_origin.entry(&endpoint.origin).or_default() += own.requests;
            }
            lacks_items |= problems.count(step.index, &Problem::UnknownItems) > 0;
            run.distinct += own.distinct;
            run.cached += own.cached;
            run.requests += own.requests;
            run.bound = run.bound.and(own.bound);
            run.steps.push(own);
        }
        let at_its_host =
            |question: &Question| seconds(question, by_origin[&question.endpoint.origin]);
        run.seconds = plan
            .program
            .questions()
            .filter_map(at_its_host)
            .reduce(f64::max);
        run
    }

    pub fn sentence(&self) -> String {
        let qualifier = match self.bound {
            Bound::Exact => "",
            Bound::Upper => "at most ",
            Bound::Lower => "at least ",
            Bound::None => "roughly ",
        };
        let cached = if self.cached > 0 {
            format!(
                ", since the cache file has {} of {} answers",
                self.cached, self.distinct
            )
        } else {
            String::new()
        };
        let time = self.seconds.map(|seconds| {
            format!(
                "; --rate spreads them over {}",
                show_roughly(Duration::from_secs_f64(seconds))
            )
        });
        format!(
            "{} record(s) need {qualifier}{} request(s){cached}{}",
            self.records,
            self.requests,
            time.unwrap_or_default()
        )
    }
}
