//! The commit point: each finished record is counted, reported and put into its output.

use super::changes::Marks;
use super::ending::StopCause;
use super::records::chain;
use super::shortcut::Run;
use super::window::{Slot, State};
use super::writer::Writer;
use crate::failure::Kind;
use crate::output::Progress;
use crate::report::{Reporter, Tally};
use crate::settings::Plan;
use crate::step::{Passage, Stage, StepResult, Workspace};

const MAIN: usize = 0;

pub struct Committer {
    plan: &'static Plan,
    reporter: &'static Reporter,
    pub writer: Writer,
    pub tally: Tally,
    progress: Progress,
    /// The rest of an oversized record is still to come.
    pub is_inside_record: bool,
    /// Of the first record that was skipped for want of a value: the path, and its fields.
    pub first_missing: Option<(&'static str, String)>,
    asks_anything: bool,
}

impl Committer {
    pub fn new(
        plan: &'static Plan,
        reporter: &'static Reporter,
        writer: Writer,
        tally: Tally,
        progress: Progress,
    ) -> Self {
        let asks_anything = plan.endpoints().next().is_some();
        Self {
            plan,
            reporter,
            writer,
            tally,
            progress,
            is_inside_record: false,
            first_missing: None,
            asks_anything,
        }
    }

    /// An error is why the run stops at this record, which is not written.
    pub fn commit(
        &mut self,
        slot: &mut Slot,
        marks: &mut Marks,
        workspace: &mut Workspace,
    ) -> Result<(), StopCause> {
        self.writer.begin(&slot.passage.capsule.location);
        if let Some(run) = &slot.run {
            self.commit_run(slot.hash, run);
            return Ok(());
        }
        let is_unchanged = slot.state == State::Unchanged || marks.is_unchanged(slot);
        let mut is_written = false;
        if slot.passage.stage == Stage::AtStep && slot.state == State::Finished {
            is_written = !is_unchanged
                && slot
                    .passage
                    .write_answered(&self.plan.steps, self.writer.part(MAIN));
            if !is_written {
                slot.passage.resume(Ok(()), workspace);
            }
        }
        let mut failures = slot.passage.failures.iter();
        if let Some((_, failure)) = failures.find(|(_, failure)| failure.kind == Kind::DiskFull) {
            return Err(StopCause::Unwritable(failure.to_string()));
        }
        let result = self.result(&slot.passage);
        let is_unchanged = is_unchanged && result != StepResult::Failed;
        if slot.piece.is_none_or(|piece| piece.first) {
            self.reporter.outcome(&slot.passage, result);
            if result == StepResult::Failed
                && self
                    .plan
                    .max_failures
                    .is_some_and(|most| self.tally.run.failed + 1 >= most)
            {
                return Err(StopCause::TooManyFailures);
            }
            self.count(&slot.passage, result, is_unchanged);
        }
        let output = self
            .output_for(slot.passage.stage, result)
            .filter(|_| !is_unchanged);
        if let Some(output) = output.filter(|_| !is_written && !self.plan.dry_run) {
            self.write(slot, output);
        }
        let has_failed = result == StepResult::Failed;
        // Whoever was shown an error must be shown the recovery too.
        let shows_error = || {
            let mut failures = slot.passage.failures.iter();
            failures.any(|(step, _)| {
                self.plan
                    .steps
                    .get(*step)
                    .is_some_and(|step| step.error_key.is_some())
            })
        };
        if output.is_some_and(|output| !has_failed || output == MAIN && shows_error()) {
            self.writer.marks().extend(marks.mark(slot, has_failed));
        }
        self.is_inside_record = slot.piece.is_some_and(|piece| !piece.last);
        self.progress.input_hash = chain(self.progress.input_hash, slot.hash);
        Ok(())
    }

    fn commit_run(&mut self, first_hash: u64, run: &Run) {
        self.writer.part(MAIN).extend_from_slice(&run.lines);
        for counts in [&mut self.tally.run, &mut self.tally.steps[0]] {
            counts.records += run.records;
            counts.enriched += run.records;
            counts.cache_hits += run.records;
        }
        let first = chain(self.progress.input_hash, first_hash);
        self.progress.input_hash = run.hashes.iter().copied().fold(first, chain);
    }

    /// Where there are requests, they say whether a record was enriched; edits around them do not.
    fn result(&self, passage: &Passage) -> StepResult {
        let counts = |(step, result): &(usize, StepResult)| {
            *result != StepResult::Enriched
                || !self.asks_anything
                || self.plan.steps[*step].http().is_some()
        };
        let results = passage.results.iter().copied().enumerate().filter(counts);
        results
            .map(|(_, result)| result)
            .max()
            .unwrap_or(StepResult::Skipped)
    }

    fn count(&mut self, passage: &Passage, result: StepResult, is_unchanged: bool) {
        let tally = &mut self.tally;
        tally.run.add(result);
        tally
            .steps
            .iter_mut()
            .zip(&passage.results)
            .for_each(|(counts, result)| counts.add(*result));
        tally.unchanged += u64::from(is_unchanged);
        let is_ignored = |step: usize| {
            self.plan
                .steps
                .get(step)
                .is_some_and(|step| step.ignore_errors)
        };
        tally.errors += u64::from(passage.failures.iter().any(|(step, _)| !is_ignored(*step)));
        if let (StepResult::Skipped, Some(path)) = (result, passage.missing) {
            tally.missing += 1;
            self.first_missing.get_or_insert_with(|| {
                (
                    path,
                    passage
                        .capsule
                        .view()
                        .field_names()
                        .join(", ")
                        .replace('\n', " "),
                )
            });
        }
    }

    fn output_for(&self, stage: Stage, result: StepResult) -> Option<usize> {
        let plan = self.plan;
        match (result, stage) {
            (StepResult::Failed, _) if plan.failed_output.is_some() => plan.failed_output,
            (_, Stage::Failed { left_out: true }) => None,
            (_, Stage::Routed(route)) => Some(route as usize),
            (StepResult::Unmatched, _) => plan.unmatched_output.or(Some(MAIN)),
            _ => Some(MAIN),
        }
    }

    fn write(&mut self, slot: &Slot, output: usize) {
        let (capsule, stage) = (&slot.passage.capsule, slot.passage.stage);
        let out = self.writer.part(output);
        // The failed file must be fit to feed back in, so at most the error is added there.
        let is_as_read = matches!(stage, Stage::Failed { .. }) && capsule.wrapped_line().is_none();
        if slot.piece.is_none() && (Some(output) != self.plan.failed_output || is_as_read) {
            return capsule.write_line(out);
        }
        out.extend_from_slice(capsule.original());
        if slot.piece.is_none_or(|piece| piece.last) {
            out.push(b'\n');
        }
    }

    pub fn print_request(&mut self, request: &serde_json::Value) {
        self.writer
            .part(MAIN)
            .extend_from_slice(format!("{request}\n").as_bytes());
    }

    /// Hands what has been committed to the writer.
    pub fn flush(&mut self) {
        self.reporter.count_traffic(&mut self.tally);
        if self.writer.has_parcel() {
            if self.plan.resume {
                // A resumed run will not log these records again.
                self.reporter.flush_log();
            }
            self.progress.records = self.tally.run.records;
            self.progress.counters = self.tally.to_counters();
            self.writer
                .send((!self.is_inside_record).then(|| self.progress.clone()));
        }
    }
}
