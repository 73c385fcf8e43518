//! The commit point: finished records are counted, reported and gathered into batches to write.

use std::collections::VecDeque;

use super::changes::ChangeDigests;
use super::finished::{FinishedRecords, MAIN};
use super::message::{Command, StopCause};
use super::record::{Record, RecordState};
use super::window::WindowEntry;
use crate::cache::FileKey;
use crate::capsule::Location;
use crate::digest::chain;
use crate::failure::{Failure, Kind};
use crate::output::{Progress, WriteBatch, encode_preview};
use crate::pool::Pool;
use crate::secret::MASK;
use crate::settings::Plan;

const FULL_BATCH: usize = 256 << 10;
const MOST_UNDER_WAY: usize = 4;

pub struct Committer {
    plan: &'static Plan,
    pool: &'static Pool,
    /// The next batch. Its tally is that of the whole run.
    pub filling: FinishedRecords,
    new_marks: Vec<(FileKey, Vec<u8>)>,
    pub marks: ChangeDigests,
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
            marks: ChangeDigests::new(progress.uuid_seed),
            progress,
            under_way: VecDeque::new(),
            is_inside_record: false,
            has_told_of_masking: false,
        }
    }

    /// Sends the batch if `entry` would overfill it. False if the writer is too far behind for that.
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

    /// An error is why the run stops at this record, which is not written.
    pub fn commit(&mut self, record: &Record) -> Result<(), StopCause> {
        let (plan, mut failures) = (self.plan, record.failures.iter());
        if let Some((_, failure)) = failures.find(|(_, failure)| failure.kind == Kind::DiskFull) {
            return Err(StopCause::Unwritable(failure.to_string()));
        }
        let is_hopeless = |(step, failure): &&(usize, Failure)| {
            failure.kind == Kind::Expression
                && plan.steps[*step]
                    .http()
                    .is_some_and(|http| http.endpoint.handler.always_fails())
        };
        if let Some((_, failure)) = record.failures.iter().find(is_hopeless) {
            return Err(StopCause::Expression(format!(
                "an expression has failed on every answer so far, as in {}",
                failure.cause
            )));
        }
        // As a failure it would end the job, and only starting over could get the rest.
        if let Some((_, failure)) = record.failures.last().filter(|_| {
            record.is_cut_short
                && plan.resume
                && plan.null_input
                && record.item_positions.is_empty()
        }) {
            return Err(StopCause::CannotContinue(failure.to_string()));
        }
        let has_failed = !record.failures.is_empty();
        if has_failed && record.kind.starts_record() && self.next_failure_stops() {
            self.filling.report(record, record.result());
            return Err(StopCause::TooManyFailures);
        }
        let change = record.change.as_deref();
        let is_unchanged = record.state == RecordState::Unchanged
            || change.is_some_and(|change| self.marks.is_unchanged(change));
        let output = self.filling.add(record, is_unchanged && !has_failed);
        change.inspect(|change| self.marks.settle(change));
        if let Some((change, output)) = change.zip(output) {
            // Whoever was shown an error must be shown the recovery too.
            let shows_error = |(step, _): &(usize, _)| plan.steps[*step].error_key.is_some();
            if !has_failed || output == MAIN && record.failures.iter().any(shows_error) {
                self.new_marks.push(self.marks.mark(change, has_failed));
            }
        }
        self.is_inside_record = !record.kind.ends_record();
        Ok(())
    }

    pub fn preview(&mut self, request: &serde_json::Value) {
        encode_preview(request, &mut self.filling.parts[MAIN]);
    }

    /// Hands on what is to be said of the records so far.
    pub fn report(&mut self, commands: &mut Vec<Command>) {
        let filling = &mut self.filling;
        commands.extend(
            filling
                .failures
                .drain(..)
                .map(|(record, failure)| Command::Report(record, failure)),
        );
        commands.extend(
            (!filling.log.is_empty()).then(|| Command::Log(std::mem::take(&mut filling.log))),
        );
    }

    /// Hands what has been committed to the writer.
    pub fn flush(&mut self, commands: &mut Vec<Command>) {
        self.report(commands);
        let filling = &mut self.filling;
        if filling.has_masked && !std::mem::replace(&mut self.has_told_of_masking, true) {
            commands.push(Command::Warn(format!(
                "an answer holds a credential, which is written as {MASK}"
            )));
        }
        if filling.first.is_none() && filling.bytes() == 0 {
            return;
        }
        self.progress.input_hash = filling
            .hashes
            .drain(..)
            .fold(self.progress.input_hash, chain);
        self.progress.records += std::mem::take(&mut filling.inputs);
        if let Some(mut within) = filling.within.take().filter(|_| self.plan.resume) {
            within
                .iter_mut()
                .for_each(|at| at.page.conceal(self.plan.secrets, &at.request));
            self.progress.within = within;
        }
        let can_resume = !self.is_inside_record
            && self
                .progress
                .within
                .iter()
                .all(|at| at.page.can_be_stored(self.plan.secrets));
        self.progress.counters = filling.tally.to_counters();
        self.under_way.push_back(filling.first.take());
        commands.push(Command::Write(WriteBatch {
            parts: filling.parts.iter_mut().map(std::mem::take).collect(),
            marks: std::mem::take(&mut self.new_marks),
            after: can_resume.then(|| self.progress.clone()),
        }));
        filling.refill(self.pool);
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
