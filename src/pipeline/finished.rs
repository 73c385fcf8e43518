//! Finished records in a row: their bytes for each output, and all that is counted or said of them.

use xxhash_rust::xxh3::xxh3_64;

use super::record::{Record, RecordState};
use crate::capsule::Location;
use crate::input::FrameKind;
use crate::output::{RecordForm, encode_record};
use crate::pool::Pool;
use crate::report::{RecordReport, StepResult, Tally};
use crate::settings::Plan;

pub const MAIN: usize = 0;
/// From this size on, a buffer changes hands rather than being copied.
const LARGE: usize = 32 << 10;

pub struct FinishedRecords {
    plan: &'static Plan,
    pub first: Option<Location>,
    pub parts: Vec<Vec<u8>>,
    pub tally: Tally,
    /// Of each record as it was read, under `--resume`.
    pub hashes: Vec<u64>,
    pub reports: Vec<RecordReport>,
    /// Of the first record that was skipped for want of a value: the path, and its fields.
    pub first_missing: Option<(&'static str, String)>,
}

impl FinishedRecords {
    pub fn new(plan: &'static Plan) -> Self {
        Self {
            plan,
            first: None,
            parts: vec![Vec::new(); 1 + plan.side_outputs.len()],
            tally: Tally::new(plan.steps.len()),
            hashes: Vec::new(),
            reports: Vec::new(),
            first_missing: None,
        }
    }

    pub fn bytes(&self) -> usize {
        self.parts.iter().map(Vec::len).sum()
    }

    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.bytes() + size_of_val(&*self.hashes) + size_of_val(&*self.reports)
    }

    /// Returns the output that the record went to. One that `is_unchanged` is only counted.
    pub fn add(&mut self, record: &Record, is_unchanged: bool) -> Option<usize> {
        let (plan, capsule, result) = (self.plan, &record.capsule, record.result());
        self.first.get_or_insert_with(|| capsule.location.clone());
        if plan.resume {
            self.hashes.push(xxh3_64(capsule.data.original()));
        }
        if record.kind.starts_record() {
            self.count(record, result, is_unchanged);
        }
        let output = match (result, record.state) {
            _ if is_unchanged || plan.dry_run => return None,
            (StepResult::Failed, _) if plan.failed_output.is_some() => plan.failed_output?,
            (_, RecordState::Failed { left_out: true }) => return None,
            (_, RecordState::Routed(output)) => output as usize,
            (StepResult::Unmatched, _) => plan.unmatched_output.unwrap_or(MAIN),
            _ => MAIN,
        };
        // The failed file must be fit to feed back in, so at most the error is added there.
        let is_reverted = || {
            matches!(record.state, RecordState::Failed { .. }) && capsule.wrapped_line().is_none()
        };
        let form = match record.kind {
            FrameKind::Oversized { last: false, .. } => RecordForm::Unfinished,
            FrameKind::Oversized { .. } => RecordForm::AsRead,
            _ if Some(output) == plan.failed_output && !is_reverted() => RecordForm::AsRead,
            _ => RecordForm::Edited,
        };
        encode_record(capsule, form, &mut self.parts[output]);
        Some(output)
    }

    fn count(&mut self, record: &Record, result: StepResult, is_unchanged: bool) {
        let (plan, tally) = (self.plan, &mut self.tally);
        tally.run.add(result);
        for (counts, result) in tally.steps.iter_mut().zip(&record.results) {
            counts.add(*result);
        }
        tally.unchanged += u64::from(is_unchanged);
        tally.errors += u64::from(
            record
                .failures
                .iter()
                .any(|(step, _)| !plan.steps[*step].ignore_errors),
        );
        if let (StepResult::Skipped, Some(path)) = (result, record.missing) {
            tally.missing += 1;
            let names = || {
                record
                    .capsule
                    .data
                    .member_names()
                    .join(", ")
                    .replace('\n', " ")
            };
            self.first_missing.get_or_insert_with(|| (path, names()));
        }
        if plan.log.is_some() || result == StepResult::Failed {
            self.reports.push(record.report());
        }
    }

    /// Moves the records of `other` behind these. It keeps buffers that it can fill again.
    pub fn take_from(&mut self, other: &mut Self, pool: &Pool) {
        self.first = self.first.take().or(other.first.take());
        self.first_missing = self.first_missing.take().or(other.first_missing.take());
        for (own, theirs) in self.parts.iter_mut().zip(&mut other.parts) {
            if own.is_empty() && theirs.len() >= LARGE.max(theirs.capacity() / 4) {
                pool.give(std::mem::replace(own, std::mem::take(theirs)));
            } else {
                own.append(theirs);
            }
        }
        self.tally.take_from(&mut other.tally);
        self.hashes.append(&mut other.hashes);
        self.reports.append(&mut other.reports);
    }

    /// Puts buffers from the pool in place of those that were handed on.
    pub fn refill(&mut self, pool: &Pool) {
        if self.parts[MAIN].capacity() == 0 {
            self.parts[MAIN] = pool.take();
            self.parts[MAIN].clear();
        }
    }
}
