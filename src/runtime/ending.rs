//! How a run ends: its last messages, its figures and its exit code.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use super::context::RunContext;
use super::estimate::Figures;
use super::signals;
use super::summary::Summary;
use super::workers::Workers;
use crate::capsule::Location;
use crate::output::Failed;
use crate::pipeline::{Pipeline, StopCause};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success,
    RecordsFailed,
    Usage,
    Stopped,
    Signal(i32),
    Closed,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::RecordsFailed => 1,
            Self::Usage => 2,
            Self::Stopped => 3,
            Self::Signal(signal) => signals::exit_code(signal),
            Self::Closed => signals::exit_code(signal_hook::consts::SIGPIPE),
        }
    }
}

/// Why a run stops before its end.
pub struct Stop {
    pub cause: StopCause,
    pub deadline: Instant,
    pub first_unwritten: Option<Location>,
    pub last_side_effect: Option<Location>,
}

impl Stop {
    pub fn still_writes(&self) -> bool {
        self.first_unwritten.is_none()
            && !matches!(self.cause, StopCause::Unwritable(_) | StopCause::Closed)
    }

    /// Combines this stop with a later one. The first cause is the one reported, unless the later
    /// cause is that the output failed or was closed, which means that less was written.
    pub fn or(self, later: Self) -> Self {
        let deadline = self.deadline.min(later.deadline);
        let first_unwritten = later.first_unwritten.or(self.first_unwritten);
        let cause = match (self.cause, later.cause) {
            // Ctrl-C also ends the program that reads stdout, so the signal is the cause.
            (signal @ StopCause::Signal(_), StopCause::Closed) => signal,
            (_, later @ (StopCause::Unwritable(_) | StopCause::Closed))
            | (StopCause::Closed, later @ StopCause::Signal(_)) => later,
            (earlier, _) => earlier,
        };
        Self {
            cause,
            deadline,
            first_unwritten,
            last_side_effect: None,
        }
    }

    fn exit(&self) -> Exit {
        match self.cause {
            StopCause::Signal(signal) => Exit::Signal(signal),
            StopCause::Closed => Exit::Closed,
            _ => Exit::Stopped,
        }
    }

    fn message(&self, resumable: bool, is_budget_spent: bool) -> Option<String> {
        let reason = match &self.cause {
            StopCause::Closed => return None,
            StopCause::Signal(_) => self.first_unwritten.as_ref().map(|_| "interrupted")?,
            StopCause::TooManyFailures => "--max-failures was reached",
            StopCause::CannotContinue(reason)
            | StopCause::Expression(reason)
            | StopCause::Unreadable(reason)
            | StopCause::Unwritable(reason) => reason,
        };
        let mut message = reason.to_owned();
        if let Some(record) = &self.first_unwritten {
            message.push_str(&format!(
                "\nenrich: stopped; the first record not written is {record}"
            ));
            match &self.last_side_effect {
                Some(last) if last.number == record.number => {
                    message.push_str(", and its request may have been sent")
                }
                Some(last) => message.push_str(&format!(
                    ", and the requests from there to that of {last} may have been sent"
                )),
                None => {}
            }
            if resumable && is_budget_spent {
                message.push_str("; with a higher --budget, the same command continues from there");
            } else if resumable {
                message.push_str("; the same command continues from there");
            }
        }
        Some(message)
    }
}

/// `resumed_at` is the number of records that earlier runs had written, if any.
pub fn conclude(
    context: &RunContext,
    pipeline: &Pipeline,
    workers: &Workers,
    stop: Option<Stop>,
    resumed_at: Option<u64>,
    stats: Option<File>,
    took: Duration,
) -> Exit {
    let plan = context.plan;
    let reporter = context.reporter;
    let records = &pipeline.committer.filling;
    let tally = &records.tally;
    reporter.end_progress();
    reporter.flush_log();
    workers.store_spending();
    let mut exit = match &stop {
        Some(stop) => stop.exit(),
        None if tally.errors > 0 || pipeline.committer.progress.is_inexact => Exit::RecordsFailed,
        None => Exit::Success,
    };
    if let Some(mut file) = stats {
        let mut figures =
            reporter.stats(tally, plan.program.steps.iter().map(|step| step.kind), took);
        figures["unchanged"] = tally.unchanged.into();
        if let Err(error) = file.write_all(format!("{figures}\n").as_bytes()) {
            reporter.fatal(&format!("--stats: cannot write the file: {error}"));
            if stop.is_none() {
                exit = Exit::Stopped;
            }
        }
    }
    if plan.estimate
        && stop.is_none()
        && let Some(estimate) = &pipeline.resolver().estimate
    {
        let figures = Figures::new(context, records, &estimate.steps);
        if let Err(error) = writeln!(std::io::stdout(), "{}", serde_json::json!(figures)) {
            reporter.fatal(&format!("cannot write stdout: {error}"));
            exit = Exit::Stopped;
        } else if std::io::stderr().is_terminal() {
            reporter.say(&figures.sentence());
        }
    }
    if exit == Exit::Closed {
        return exit;
    }
    if stop.is_none() && !plan.dry_run && resumed_at == Some(pipeline.committer.progress.records) {
        reporter.say(&format!(
            "this job is already done; to start it over, delete {}{}",
            plan.checkpoint_path().display(),
            if plan.writes_only_changes {
                ", or leave out --resume to look for changes"
            } else {
                ""
            }
        ));
        let all_were_skipped = tally.missing > 0 && tally.missing == tally.run.records;
        return if all_were_skipped {
            Exit::RecordsFailed
        } else {
            exit
        };
    }
    let summary = Summary {
        plan,
        records,
        reporter,
    };
    summary.advise(pipeline.matches(), pipeline.resolver().forced);
    if stop.is_none() && summary.found_idle_step() && exit == Exit::Success {
        exit = Exit::RecordsFailed;
    }
    if !plan.dry_run {
        summary.print(took, workers.limiting_jobs(took));
    }
    let progress = &pipeline.committer.progress;
    if progress.is_replacing
        && !plan.dry_run
        && (progress.records == 0 || pipeline.committer.failed() == Failed::All)
        && let Some(output) = &plan.output
    {
        let output = output.display();
        reporter.say(&format!(
            "{output} stays as it was until a new output is whole"
        ));
    }
    if let Some(message) =
        stop.and_then(|stop| stop.message(plan.resume, workers.is_budget_spent()))
    {
        reporter.fatal(&message);
    }
    exit
}
