//! Finished records in a row: their bytes for each output, and all that is counted or said of them.

use memchr::memmem;
use xxhash_rust::xxh3::xxh3_64;

use super::record::{Record, RecordState};
use super::replay::SideEffectLog;
use crate::capsule::{Location, json};
use crate::input::FrameKind;
use crate::output::{RecordForm, encode_record};
use crate::pool::Pool;
use crate::problem::Problem;
use crate::report::{Problems, RecordReport, StepResult, Tally};
use crate::secret::MASK;
use crate::settings::Plan;

pub const MAIN: usize = 0;
const LONGEST_EXAMPLE: usize = 300;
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
    pub problems: Problems,
    /// A credential has been masked in a record.
    pub has_masked: bool,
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
            problems: Problems::default(),
            has_masked: false,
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
            self.hashes.push(xxh3_64(record.as_read()));
        }
        if record.kind.starts_record() {
            self.count(record, result, is_unchanged);
        }
        let output = match (result, record.state) {
            _ if is_unchanged || plan.dry_run => return None,
            (StepResult::Failed, _) if plan.failed_output.is_some() => plan.failed_output?,
            (_, RecordState::Failed { left_out: true } | RecordState::Dropped) => return None,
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
        let start = self.parts[output].len();
        encode_record(capsule, form, &mut self.parts[output]);
        if record.has_credential
            || record.side_effects.is_some()
            || !plan.credential_places.is_empty()
        {
            self.amend(record, output, start);
        }
        Some(output)
    }

    /// Masks credentials in the record that was written from `start` on, and adds its receipts.
    #[inline(never)]
    fn amend(&mut self, record: &Record, output: usize, start: usize) {
        let (plan, out) = (self.plan, &mut self.parts[output]);
        let mut text = out.split_off(start);
        let ending = text.pop_if(|last| *last == b'\n');
        if !record.capsule.is_binary {
            let tokens = plan
                .credential_places
                .iter()
                .filter_map(|place| place.get(&record.capsule).ok()?);
            for token in tokens.filter(|token| token.len() > 2 && token.starts_with(b"\"")) {
                // One that came with the input is the user's own.
                let is_own = memmem::find(record.capsule.data.original(), &token).is_some();
                let places = Vec::from_iter(memmem::find_iter(&text, &token).filter(|_| !is_own));
                for at in places.into_iter().rev() {
                    text.splice(at + 1..at + token.len() - 1, MASK.bytes());
                    self.has_masked = true;
                }
            }
            let may_hold_any = record.has_credential || !plan.credential_places.is_empty();
            let is_json = |text: &[u8]| json::validate(text).is_ok();
            if may_hold_any
                && record.capsule.data.is_edited()
                && let Some(masked) =
                    plan.secrets
                        .mask_credentials(&text, record.capsule.data.original(), is_json)
            {
                (text, self.has_masked) = (masked, true);
            }
        }
        let is_fed_back =
            |log: &&SideEffectLog| Some(output) == plan.failed_output || log.as_read.is_some();
        let log = record
            .side_effects
            .as_deref()
            .filter(|_| !record.failures.is_empty())
            .filter(is_fed_back);
        out.extend(log.and_then(|log| log.attach(&text)).unwrap_or(text));
        out.extend(ending);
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
        if !record.remarks.is_empty() || !record.failures.is_empty() {
            self.count_problems(record, result);
        }
        if plan.log.is_some() || result == StepResult::Failed {
            self.reports.push(record.report());
        }
    }

    #[inline(never)]
    fn count_problems(&mut self, record: &Record, result: StepResult) {
        let (capsule, mut lacks_value) = (&record.capsule, false);
        for (step, remark) in &record.remarks {
            let is_missing = matches!(remark.problem, Problem::Missing(_));
            lacks_value |= is_missing && self.plan.steps[*step].http().is_some();
            let example = || match capsule.data.member_names().join(", ").replace('\n', " ") {
                _ if !is_missing => remark.example.clone(),
                names if names.is_empty() => Some("no fields".into()),
                names => Some(
                    format!(
                        "the fields {}",
                        &names[..names.floor_char_boundary(LONGEST_EXAMPLE)]
                    )
                    .into(),
                ),
            };
            self.problems
                .add(*step, remark.problem, &capsule.location, example);
        }
        self.tally.missing += u64::from(lacks_value && result == StepResult::Skipped);
        for (step, failure) in &record.failures {
            let problem = Problem::Failed(failure.kind, failure.status);
            self.problems.add(*step, problem, &capsule.location, || {
                Some(failure.cause.as_str().into())
            });
        }
    }

    /// Moves the records of `other` behind these. It keeps buffers that it can fill again.
    pub fn take_from(&mut self, other: &mut Self, pool: &Pool) {
        self.first = self.first.take().or(other.first.take());
        self.problems.take_from(&mut other.problems);
        self.has_masked |= other.has_masked;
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
