//! What is said at the end of a run. Silence means that all went well.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::io::IsTerminal;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::expr::Path;
use crate::pipeline::FinishedRecords;
use crate::problem::Problem;
use crate::report::{ProblemCount, Reporter};
use crate::settings::Plan;
use crate::step::Http;

/// Only after a run this long is it worth saying that more jobs would have been faster.
const LONG_RUN: Duration = Duration::from_secs(10);

pub struct Summary<'a> {
    pub plan: &'a Plan,
    pub records: &'a FinishedRecords,
    pub reporter: &'a Reporter,
}

impl Summary<'_> {
    /// `limiting_jobs` is the `--jobs` that alone held the run back.
    pub fn print(&self, took: Duration, limiting_jobs: Option<usize>) {
        let tally = &self.records.tally;
        // An edit often has nothing to copy, so only one that never had is worth a line.
        let is_told = |one: &&ProblemCount| {
            self.plan.steps[one.step].http().is_some()
                || !matches!(one.problem, Problem::Missing(_))
                || self.never_ran(one.step)
        };
        let problems: Vec<_> = self
            .records
            .problems
            .sorted()
            .into_iter()
            .filter(is_told)
            .collect();
        // The totals also cover the runs before a resumed one.
        let all_went_well =
            problems.is_empty() && tally.run.failed + tally.run.unmatched + tally.missing == 0;
        if all_went_well && !std::io::stderr().is_terminal() {
            return;
        }
        let hint = limiting_jobs.filter(|_| took >= LONG_RUN).map(|jobs| {
            format!("; only -j {jobs} held it back, so try -j auto if the service allows more")
        });
        let seconds = took.as_secs_f64();
        self.reporter.say(&format!(
            "{} in {seconds:.1}s{}",
            tally.run,
            hint.unwrap_or_default()
        ));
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

    /// Says so, and returns true, if some step made no request because every record lacked its value.
    pub fn found_idle_step(&self) -> bool {
        let mut problems = self.records.problems.sorted().into_iter();
        let message = problems.find_map(|one| {
            let http = self.plan.steps[one.step]
                .http()
                .filter(|_| self.never_ran(one.step))?;
            let example = one.example.as_deref().unwrap_or_default();
            let reason = match one.problem {
                _ if http.has_seen_address.load(Relaxed) => return None,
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
            Some(format!(
                "{}every record was skipped: {reason}",
                self.name(one.step)
            ))
        });
        message
            .inspect(|message| self.reporter.fatal(&self.plan.secrets.scrub(message)))
            .is_some()
    }

    /// `forced` counts the requests that only Cache-Control made necessary.
    pub fn advise(&self, forced: u64) {
        for (index, step) in self.plan.steps.iter().enumerate() {
            let say = |advice: String| self.reporter.say(&format!("{}{advice}", self.name(index)));
            if let Some(when) = step.when.as_ref().filter(|when| when.never_matched()) {
                say(format!(
                    "--when {} never matched a record{}",
                    when.written,
                    Path::hint_for_nothing_at(&when.written)
                ));
            }
            let Some(http) = step.http() else { continue };
            let next = http
                .endpoint
                .paging
                .as_ref()
                .and_then(|paging| paging.next.as_ref());
            let sources = http.endpoint.handler.sources().iter().chain(next);
            for source in sources.filter(|source| source.never_matched()) {
                say(format!(
                    "{} never matched in a response{}",
                    source.written,
                    Path::hint_for_nothing_at(&source.written)
                ));
            }
            let counts = &self.records.tally.steps[index];
            if counts.records - counts.skipped > 1 && !step.splits() && self.is_constant(http) {
                say("the request has no placeholder, so every record got the same answer; put the template in single quotes, or the shell expands it".into());
            }
        }
        if forced > 0 {
            self.reporter.say(&format!("the server's Cache-Control cost {forced} repeated request(s); --cache-ttl reuses answers anyway"));
        }
    }

    /// A request that is the same for every record is on purpose in a poll, or to fill metadata.
    fn is_constant(&self, http: &Http) -> bool {
        let template = &http.endpoint.template;
        let fills_metadata =
            !http.targets().is_empty() && http.targets().iter().all(|target| target.in_metadata());
        template.placeholders().next().is_none()
            && template.body_key().is_none()
            && !(self.plan.null_input || fills_metadata || http.endpoint.handler.is_secret)
    }

    fn never_ran(&self, step: usize) -> bool {
        let counts = &self.records.tally.steps[step];
        counts.records == counts.skipped
    }

    fn name(&self, step: usize) -> String {
        match self.plan.steps.len() {
            1 => String::new(),
            _ => format!("step {} ({}): ", step + 1, self.plan.steps[step].kind()),
        }
    }

    fn describe(&self, one: &ProblemCount) -> String {
        match one.problem {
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
            Problem::NoItems => "answered with no items".into(),
            Problem::Miss => "unknown to the service".into(),
            Problem::Unmatched(source) => {
                let source = &self.plan.endpoint(one.step).handler.sources()[source as usize];
                format!("answered with nothing at {}", source.written)
            }
            Problem::ErrorInBody => "answered with an error in the body (see --fail-when)".into(),
        }
    }
}
