//! The commit point: finished records are counted, reported and gathered into batches to write.

use std::collections::VecDeque;

use super::execution::{Execution, State, StepFailure};
use super::finished::{FinishedRecords, MAIN};
use super::listings::ListingCommits;
use super::message::{Command, StopCause};
use super::window::WindowEntry;
use crate::cache::{FileKey, RecentMarks};
use crate::capsule::Location;
use crate::digest::chain;
use crate::failure::Kind;
use crate::operation::Fate;
use crate::output::{Failed, NextRun, Progress, WriteBatch, encode_preview};
use crate::plan::Plan;
use crate::pool::Pool;
use crate::problem::Problem;
use crate::secret::MASK;
use crate::since::LogLine;

/// A run stops when an expression has failed on this many answers of a step, and has worked on none.
const EXPRESSION_FAILURES_TO_STOP: u32 = 20;
const FULL_BATCH: usize = 256 << 10;
const MOST_UNDER_WAY: usize = 4;

pub struct Committer {
    plan: &'static Plan,
    pool: &'static Pool,
    /// The next batch to write. Its tally is never reset, and so covers the whole run.
    pub filling: FinishedRecords,
    new_marks: Vec<(FileKey, Vec<u8>)>,
    listings: ListingCommits,
    /// The last batch of a round of `--poll` (one pass over the input) has been handed to the writer.
    has_ended_round: bool,
    /// For each step, how many answers were paid for and then made an expression fail.
    expression_failures: Vec<u32>,
    pub progress: Progress,
    /// The first record of each batch that is being written.
    under_way: VecDeque<Option<Location>>,
    /// The rest of an oversized record is still to come.
    pub is_inside_record: bool,
    has_told_of_masking: bool,
}

impl Committer {
    pub fn new(plan: &'static Plan, progress: Progress, pool: &'static Pool) -> Self {
        let mut filling = FinishedRecords::new(plan, progress.uuid_seed);
        filling.tally.restore(&progress.counters);
        Self {
            plan,
            pool,
            filling,
            new_marks: Vec::new(),
            listings: ListingCommits::default(),
            has_ended_round: false,
            expression_failures: vec![0; plan.program.steps.len()],
            progress,
            under_way: VecDeque::new(),
            is_inside_record: false,
            has_told_of_masking: false,
        }
    }

    /// Hands the current batch to the writer if `entry` would overfill it. Returns false if that is
    /// needed but the writer is too far behind, in which case `entry` must wait.
    pub fn make_room(&mut self, entry: &WindowEntry, commands: &mut Vec<Command>) -> bool {
        let bytes = self.filling.bytes();
        if bytes > 0 && bytes + entry.weight() > FULL_BATCH {
            if !self.can_send() {
                return false;
            }
            self.flush(commands);
        }
        true
    }

    pub fn commit_finished(&mut self, mut records: Box<FinishedRecords>) {
        self.filling.take_from(&mut records, self.pool);
    }

    pub fn next_failure_stops(&self) -> bool {
        self.plan
            .max_failures
            .is_some_and(|most| self.filling.tally.run.failed + 1 >= most)
    }

    /// Commits one record. An error means that the run must stop at this record, which is then not
    /// written.
    pub fn commit(
        &mut self,
        execution: &Execution,
        marks: &mut RecentMarks,
    ) -> Result<(), StopCause> {
        let has_failed = !execution.failures.is_empty();
        if has_failed {
            self.check_failures(execution)?;
        }
        let mark = execution.record.mark.as_deref();
        let is_unchanged = execution.state == State::Ended(Fate::Unchanged)
            || mark.is_some_and(|mark| marks.is_unchanged(mark));
        let length_before = self.filling.parts[MAIN].len();
        let output = self.filling.add(execution, is_unchanged && !has_failed);
        let steps = self.plan.program.steps;
        let has_error_key = |failed: &StepFailure| steps[failed.step].error_key.is_some();
        let shows_error = output == Some(MAIN) && execution.failures.iter().any(has_error_key);
        if let Some(mark) = mark {
            marks.end_change(mark);
            // A failure that is written to the main output with its error also updates the mark, by
            // which `--changed-only` remembers the record. The record then counts as changed when it
            // next succeeds, so the user who saw the error sees the recovery too.
            if output.is_some() && !has_failed || shows_error {
                self.new_marks.push(marks.record(mark, has_failed));
            }
        }
        if let Some(part) = &execution.record.listing {
            let is_lost = matches!(execution.state, State::Ended(Fate::Failed { .. }))
                && self.plan.failed_output.is_none()
                && !shows_error;
            if is_lost {
                // The next run tries the record again, and the output would then have it twice.
                self.filling.parts[MAIN].truncate(length_before);
            }
            let mark = self
                .listings
                .commit(part, execution.location(), is_lost, self.plan);
            self.new_marks.extend(mark);
        }
        self.is_inside_record = !execution.kind.ends_record();
        Ok(())
    }

    fn check_failures(&mut self, execution: &Execution) -> Result<(), StopCause> {
        for StepFailure {
            step,
            failure,
            was_paid_for,
        } in &execution.failures
        {
            if failure.kind == Kind::DiskFull {
                return Err(StopCause::Unwritable(failure.to_string()));
            }
            if failure.kind == Kind::Expression && *was_paid_for && self.is_hopeless(*step) {
                let cause = &failure.cause;
                return Err(StopCause::Expression(format!(
                    "an expression has failed on every answer so far, as in {cause}"
                )));
            }
        }
        // Under `--null-input` there is only one record. Writing it as failed after a lost page
        // would mark the job as done, and the user could get the remaining pages only by starting
        // over. Stopping here lets `--resume` continue from that page.
        let is_only_record = self.plan.null_input && execution.location().item == 0;
        // A listing (one reading of a list under `--since`) that has got no further in this run is not
        // stopped again, since its cursor may have expired. The next run then asks from where this
        // listing began.
        let listing = execution.record.listing.as_ref();
        if execution.is_cut_short
            && self.plan.poll.is_none()
            && listing.is_none_or(|part| part.listing().has_advanced)
            && self.plan.resume
            && is_only_record
            && let Some(last) = execution.failures.last()
        {
            return Err(StopCause::CannotContinue(last.failure.to_string()));
        }
        if execution.kind.starts_record() && self.next_failure_stops() {
            self.filling.report(execution, execution.result());
            return Err(StopCause::TooManyFailures);
        }
        Ok(())
    }

    /// Counts one more answer that an expression has failed on. Says whether the run should stop,
    /// because the step's expressions have failed many times and never worked.
    fn is_hopeless(&mut self, step: usize) -> bool {
        self.expression_failures[step] += 1;
        let counts = &self.filling.tally.steps[step];
        // Misses (answers that say "not found") are among the unmatched records, but no expression is
        // tried on them, so they do not show that the expression works.
        let has_worked =
            counts.enriched + counts.unmatched > self.filling.problems.count(step, &Problem::Miss);
        !has_worked && self.expression_failures[step] >= EXPRESSION_FAILURES_TO_STOP
    }

    pub fn preview(&mut self, request: &serde_json::Value) {
        encode_preview(request, &mut self.filling.parts[MAIN]);
    }

    /// Turns the failures and log lines of the records committed so far into commands.
    pub fn report(&mut self, commands: &mut Vec<Command>) {
        commands.extend(self.listings.warnings.drain(..).map(Command::Warn));
        let filling = &mut self.filling;
        commands.extend(
            filling
                .failures
                .drain(..)
                .map(|(record, failure)| Command::Report(record, failure)),
        );
        if !filling.log.is_empty() {
            commands.push(Command::Log(std::mem::take(&mut filling.log)));
        }
    }

    /// Has the next batch store which items of an unfinished `--since` list are written. Otherwise, if the
    /// run ends now, the next run would send their side effects again.
    pub fn prepare_to_stop(&mut self) {
        self.new_marks.extend(self.listings.mark_at_stop());
    }

    /// Hands what has been committed to the writer.
    pub fn flush(&mut self, commands: &mut Vec<Command>) {
        self.report(commands);
        let filling = &mut self.filling;
        if filling.has_masked && !self.has_told_of_masking {
            self.has_told_of_masking = true;
            commands.push(Command::Warn(format!(
                "an answer holds a credential, which is written as {MASK}"
            )));
        }
        if filling.first.is_none() && filling.bytes() == 0 && self.new_marks.is_empty() {
            return;
        }
        if self.progress.input_hash == 0 {
            self.progress.first_hash = filling.hashes.first().copied();
        }
        self.progress.input_hash = filling
            .hashes
            .drain(..)
            .fold(self.progress.input_hash, chain);
        self.progress.records += std::mem::take(&mut filling.inputs);
        if let Some(mut within) = filling.within.take() {
            for at in &mut within {
                at.page.conceal(self.plan.secrets, &at.request);
            }
            self.progress.within = within;
        }
        // A later run cannot resume inside an item of a `--since` list. The list may have shifted
        // by then, and the position would be taken for one inside another item.
        let can_resume = !self.is_inside_record
            && !self.listings.is_inside_item
            && self
                .progress
                .within
                .iter()
                .all(|at| at.page.can_be_stored(self.plan.secrets));
        self.progress.counters = filling.tally.to_counters();
        self.under_way.push_back(filling.first.take());
        let mut parts = Vec::from_iter(filling.parts.iter_mut().map(std::mem::take));
        if self.plan.next_run() == NextRun::Appends {
            let mut log = std::mem::take(&mut self.listings.log);
            for (key, mark) in self.new_marks.drain(..) {
                LogLine::Mark(key, mark).append_to(&mut log);
            }
            parts.push(log);
        }
        commands.push(Command::Write(WriteBatch {
            parts,
            marks: std::mem::take(&mut self.new_marks),
            after: can_resume.then(|| self.progress.clone()),
            awaits_input: false,
            ends_round: false,
        }));
        filling.refill(self.pool);
    }

    /// Ends a round of `--poll`, all of whose records have been committed. Returns whether the next
    /// round may begin. If it will read this round's marks, which say how far `--since` has read,
    /// it must wait until they are stored.
    pub fn end_round(&mut self, commands: &mut Vec<Command>) -> bool {
        if !self.plan.is_incremental() {
            return true;
        }
        if !self.has_ended_round {
            self.flush(commands);
            self.progress.begin_round();
            self.under_way.push_back(None);
            let outputs = self.filling.parts.len() + usize::from(self.plan.resume);
            commands.push(Command::Write(WriteBatch {
                parts: vec![Vec::new(); outputs],
                marks: Vec::new(),
                after: None,
                awaits_input: false,
                ends_round: true,
            }));
        }
        self.has_ended_round = self.is_writing();
        !self.has_ended_round
    }

    pub fn failed(&self) -> Failed {
        let counts = &self.filling.tally.run;
        match counts.failed {
            0 => Failed::None,
            failed if failed == counts.records => Failed::All,
            _ => Failed::Some,
        }
    }

    pub fn written(&mut self) {
        self.under_way.pop_front();
    }

    pub fn can_send(&self) -> bool {
        self.under_way.len() < MOST_UNDER_WAY
    }

    pub fn is_writing(&self) -> bool {
        !self.under_way.is_empty()
    }

    /// The first record that is committed and not known to be written.
    pub fn first_unwritten(&self) -> Option<&Location> {
        self.under_way
            .iter()
            .flatten()
            .chain(&self.filling.first)
            .next()
    }
}
