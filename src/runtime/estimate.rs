//! `--estimate`: what the job would send, as JSON and as a sentence.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::context::RunContext;
use super::quotas;
use crate::duration::show_roughly;
use crate::host::time_for;
use crate::report::{Counts, Tally};
use crate::resolve::StepEstimate;
use crate::step::{Endpoint, Step};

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

/// How `requests` stands to what a run would send.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Bound {
    Exact,
    Upper,
    Lower,
    /// It may be off either way.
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

    fn of(steps: &[Step], index: usize, requests: u64) -> Self {
        let Some(http) = steps[index].http() else {
            return Self::Exact;
        };
        let has_guessed = steps[..=index]
            .iter()
            .any(|step| step.dependence.has_guessed.load(Relaxed));
        // The items of a split bear on the steps after it, and the elements of --each on its own.
        let lacks_list = |(at, step): (usize, &Step)| {
            step.dependence.has_lacked_list.load(Relaxed) && (at < index) == step.splits()
        };
        let may_be_more = http.endpoint.is_open_ended() && requests > 0
            || steps[..=index].iter().enumerate().any(lacks_list);
        let mark = |holds, bound| if holds { bound } else { Self::Exact };
        mark(has_guessed && requests > 0, Self::Upper).and(mark(may_be_more, Self::Lower))
    }
}

impl Figures {
    pub fn new(context: &RunContext, tally: &Tally, counted: &[StepEstimate]) -> Self {
        let plan = context.plan;
        let figures = |counts: &Counts, counted: &[StepEstimate]| Self {
            kind: None,
            records: counts.records,
            skipped: counts.skipped,
            failed: counts.failed,
            distinct: counted.iter().map(|step| step.distinct).sum(),
            cached: counted.iter().map(|step| step.cached).sum(),
            requests: counted.iter().map(|step| step.requests).sum(),
            bound: Bound::Exact,
            seconds: None,
            steps: Vec::new(),
        };
        let seconds = |endpoint: &Endpoint, requests| {
            let rates = Some(quotas::rates_at(plan, endpoint))
                .filter(|rates| !rates.is_empty() && endpoint.origin.is_some())?;
            Some(
                time_for(
                    requests,
                    &rates,
                    &quotas::recall(context, endpoint),
                    Instant::now(),
                )
                .as_millis() as f64
                    / 1000.0,
            )
        };
        let of_step = |(index, step): (usize, &Step)| Self {
            kind: Some(step.kind()),
            // Under `--limit`, the first parents may have items enough.
            bound: Bound::of(&plan.steps, index, counted[index].requests).and(
                if plan.bill.limit.is_some() && step.splits() && counted[index].requests > 1 {
                    Bound::Upper
                } else {
                    Bound::Exact
                },
            ),
            seconds: step
                .http()
                .and_then(|http| seconds(http.endpoint, counted[index].requests)),
            ..figures(&tally.steps[index], &counted[index..=index])
        };
        let steps = Vec::from_iter(plan.steps.iter().enumerate().map(of_step));
        let at_its_host = |endpoint: &Endpoint| {
            let sharers = plan
                .endpoints()
                .filter(|other| other.origin == endpoint.origin);
            seconds(
                endpoint,
                sharers.map(|other| counted[other.step].requests).sum(),
            )
        };
        Self {
            bound: steps
                .iter()
                .map(|step| step.bound)
                .fold(Bound::Exact, Bound::and),
            seconds: plan.endpoints().filter_map(at_its_host).reduce(f64::max),
            steps,
            ..figures(&tally.run, counted)
        }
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
