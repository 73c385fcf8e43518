//! The summary and the advice that are printed at the end of a run. If all went well and stderr is
//! no terminal, there is no summary.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::io::IsTerminal;
use std::time::Duration;

use crate::expr::Path;
use crate::operation::{Matches, Step, WHOLE_CONDITION};
use crate::pipeline::FinishedRecords;
use crate::plan::Plan;
use crate::problem::Problem;
use crate::report::{ProblemCount, Reporter};

/// Only after a run this long is it worth saying that more jobs would have been faster.
const LONG_RUN: Duration = Duration::from_secs(10);

/// A field that a step has not found in this many records is reported while the run goes on.
pub const RECORDS_TO_WARN: u64 = 100;

pub struct Summary<'a> {
    pub plan: &'a Plan,
    pub records: &'a FinishedRecords,
    pub reporter: &'a Reporter,
}

impl Summary<'_> {
    /// Prints the totals, and a line for each kind of problem. `limiting_jobs` is the value of
    /// `--jobs`, if that was the only limit on the run's speed.
    pub fn print(&self, took: Duration, limiting_jobs: Option<usize>) {
        let tally = &self.records.tally;
        let is_told = |one: &&ProblemCount| match one.problem {
            Problem::PrivateAddress => false,
            // A step that makes no request, such as `copy`, often has no value to work on. That is
            // reported only if the step had none in any record.
            Problem::Missing(_) => {
                self.plan.program.steps[one.step].question.is_some() || self.never_ran(one.step)
            }
            _ => true,
        };
        let problems: Vec<_> = self
            .records
            .problems
            .sorted()
            .into_iter()
            .filter(is_told)
            .collect();
        // The totals are checked too, since they include the runs before a resumed one, while
        // `problems` covers only this run.
        let all_went_well =
            problems.is_empty() && tally.run.failed + tally.run.unmatched + tally.missing == 0;
        if all_went_well && !std::io::stderr().is_terminal() {
            return;
        }
        let hint = match limiting_jobs {
            Some(jobs) if took >= LONG_RUN => {
                format!("; only -j {jobs} held it back, so try -j auto if the service allows more")
            }
            _ => String::new(),
        };
        let seconds = took.as_secs_f64();
        self.reporter
            .say(&format!("{} in {seconds:.1}s{hint}", tally.run));
        for one in problems {
            let example = one
                .example
                .as_ref()
                .map(|example| format!(": {example}"))
                .unwrap_or_default();
            let line = format!(
                "  {}{} {}; first at {}{example}",
                self.name(one.step),
                one.count,
                self.describe(one),
                one.first
            );
            self.reporter.say(&self.plan.secrets.scrub(line));
        }
    }

    /// If some step made no request because every record lacked the value that it needs, reports
    /// that as an error and returns true.
    pub fn found_idle_step(&self) -> bool {
        let Some((one, reason)) = self.idle_steps().next() else {
            return false;
        };
        let message = format!("{}every record was skipped: {reason}", self.name(one.step));
        self.reporter.fatal(&self.plan.secrets.scrub(message));
        true
    }

    /// The problems for which a step has made no request, each with a text that says what is lacking.
    fn idle_steps(&self) -> impl Iterator<Item = (&ProblemCount, String)> {
        let problems = &self.records.problems;
        problems.sorted().into_iter().filter_map(|one| {
            let has_seen_address = problems.count(one.step, &Problem::PrivateAddress) > 0;
            if self.plan.program.steps[one.step].question.is_none()
                || !self.never_ran(one.step)
                || has_seen_address
            {
                return None;
            }
            let example = one.example.as_deref().unwrap_or_default();
            let reason = match one.problem {
                Problem::Missing(path) => {
                    format!(
                        "none has a value at {path}{}; the first has {example}",
                        Path::hint_for_nothing_at(path)
                    )
                }
                Problem::NotAnAddress => {
                    format!("--public-ips found no address; the first has {example}")
                }
                _ => return None,
            };
            Some((one, reason))
        })
    }

    /// Names the fields that have never been present, while the run goes on. Otherwise a long job or
    /// a live stream would tell of a misspelt name only at its end.
    pub fn warn_of_absent_fields(&self, matches: &Matches) {
        for (one, reason) in self.idle_steps() {
            if one.count >= RECORDS_TO_WARN {
                let message = format!("every record so far was skipped: {reason}");
                self.say_once(one.step, &message);
            }
        }
        for step in self.plan.program.steps {
            self.advise_on_unmatched(step, matches, false);
        }
    }

    /// Names the expressions of a step that have never matched, since they may be misspelt.
    fn advise_on_unmatched(&self, step: &'static Step, matches: &Matches, has_ended: bool) {
        let counts = &self.records.tally.steps[step.index];
        // No advice is needed if a later step has always set the value that this step left empty.
        if counts.unmatched > 0 && !self.records.problems.has_any(step.index) {
            return;
        }
        for index in step.operations.clone() {
            let planned = &self.plan.program.operations[index];
            let mut parts = matches.never_matched(index);
            let mut tried = counts.records - counts.skipped;
            if !parts.is_empty() && planned.operation.access(step).is_condition {
                if !planned.depends_on.is_empty() {
                    continue;
                }
                tried = counts.records;
                // A condition whose fields are there may rightly never hold, as in a watch for
                // errors. That is told only at the end of the run, and only if stderr is a terminal
                // or `-v` is given.
                if parts.len() > 1 || !has_ended || !self.reporter.is_watched() {
                    parts = parts.strip_prefix(&[WHOLE_CONDITION]).unwrap_or(parts);
                }
            }
            if has_ended || tried >= RECORDS_TO_WARN {
                let advice = |part: &u32| planned.operation.advice(step, *part);
                for advice in parts.iter().filter_map(advice) {
                    self.say_once(step.index, &advice);
                }
            }
        }
    }

    fn say_once(&self, step: usize, text: &str) {
        let message = self.plan.secrets.scrub(self.name(step) + text);
        self.reporter.warn_once(&message, || message.clone());
    }

    /// Prints advice on likely mistakes in the command. `forced` is the number of requests that
    /// were repeated only because of the server's Cache-Control.
    pub fn advise(&self, matches: &Matches, forced: u64) {
        let program = &self.plan.program;
        let problems = &self.records.problems;
        for step in program.steps {
            let say = |advice: &str| {
                self.reporter
                    .say(&format!("{}{advice}", self.name(step.index)))
            };
            let counts = &self.records.tally.steps[step.index];
            self.advise_on_unmatched(step, matches, true);
            if counts.records - counts.skipped > 1 && self.is_constant_by_mistake(step) {
                say(
                    "the request has no placeholder, so every record got the same answer; put the template in single quotes, or the shell expands it",
                );
            }
            let left_out = problems.count(step.index, &Problem::NeedsAnswer);
            if left_out > 0 && step.question.is_some() && !self.plan.estimate {
                say(&format!(
                    "left out for {left_out} record(s), since it depends on an answer that a dry run does not have"
                ));
            }
        }
        if forced > 0 {
            self.reporter.say(&format!("the server's Cache-Control cost {forced} repeated request(s); --cache-ttl reuses answers anyway"));
        }
    }

    /// Whether the step sends the same request for every record, probably because the shell
    /// expanded its placeholders. Such a request is taken to be meant under `--null-input`, in a
    /// step that fetches a credential, in a split, and when it only fills metadata.
    fn is_constant_by_mistake(&self, step: &'static Step) -> bool {
        let program = &self.plan.program;
        let Some(question) = &step.question else {
            return false;
        };
        let fills_metadata = || {
            program
                .targets(step)
                .map(|target| target.in_metadata())
                .reduce(|all, one| all && one)
                == Some(true)
        };
        question.endpoint.template.is_constant()
            && !(self.plan.null_input
                || question.endpoint.rules.is_secret
                || program.is_split(step)
                || fills_metadata())
    }

    fn never_ran(&self, step: usize) -> bool {
        let counts = &self.records.tally.steps[step];
        counts.records == counts.skipped
    }

    fn name(&self, step: usize) -> String {
        match self.plan.program.steps.len() {
            1 => String::new(),
            _ => format!(
                "step {} ({}): ",
                step + 1,
                self.plan.program.steps[step].kind
            ),
        }
    }

    fn describe(&self, one: &ProblemCount) -> String {
        match &one.problem {
            Problem::Failed(_, Some(status)) => format!("failed with {status}"),
            Problem::Failed(kind, None) => format!(
                "failed ({})",
                serde_json::json!(kind).as_str().unwrap_or_default()
            ),
            Problem::Missing(path) => format!(
                "skipped with no value at {path}{}",
                Path::hint_for_nothing_at(path)
            ),
            Problem::NotAnAddress => "skipped with no address for --public-ips".into(),
            Problem::Clash(name) => {
                format!("kept their own {name:?}, which --merge replaces only if it names it")
            }
            Problem::PrivateAddress => "skipped with a private address".into(),
            Problem::NeedsAnswer | Problem::UnknownItems => "left out of the dry run".into(),
            Problem::NoItems if self.plan.program.steps[one.step].question.is_none() => {
                "had an empty array".into()
            }
            Problem::NoItems => "answered with no items".into(),
            Problem::BeforeMark => "came from before the mark, and may be repeats; check that the service filters by ${@since}".into(),
            Problem::ShortRow => "had fewer cells than the header, and got empty ones".into(),
            Problem::NotSentAgain { is_item } => format!(
                "not sent again, since an earlier run got the answer (to send it, delete _enrich from the record{})",
                if *is_item {
                    ", and feed that to only the steps after its split"
                } else {
                    ""
                }
            ),
            Problem::SplitAgain => {
                "fed back from the first step, so items of the earlier run are written again".into()
            }
            Problem::Miss => "unknown to the service".into(),
            Problem::StrayResult => {
                "had no result, though the service answered for a value that was not asked for"
                    .into()
            }
            Problem::Unmatched(source) => {
                let source = &self.plan.program.steps[one.step]
                    .question()
                    .selection
                    .sources()[*source as usize];
                format!("answered with nothing at {}", source.written)
            }
            Problem::LoginForm => {
                "answered with a login form (--response says that such a page is wanted)".into()
            }
            Problem::CredentialInBytes => {
                "got a body that holds a credential, which is not masked in a download".into()
            }
            Problem::ErrorInBody => "answered with an error in the body (see --fail-when)".into(),
        }
    }
}
