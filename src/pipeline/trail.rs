//! A record's trail: what is noted of its way through the steps, so that it can be fed back in, as
//! the input of a later run, if it fails. An upsert is a lookup and the writes (side effects) that
//! depend on its answer.

use std::sync::Arc;

use super::fed_back::FedBack;
use super::found::Found;
use super::restart::{Restart, SplitProgress};
use super::snapshot::{LoginValue, Snapshot};
use crate::capsule::Capsule;
use crate::failure::Failure;
use crate::operation::{Record, Step};
use crate::plan::{Plan, Program};
use crate::report::StepResult;

#[derive(Default)]
pub struct Trail {
    /// The record before each of its logins, the steps that fetch a credential. Its items share these.
    before_logins: Vec<Arc<Snapshot>>,
    pub login_values: Vec<LoginValue>,
    /// The login whose values have yet to be noted, so that snapshots can leave them out.
    open_login: Option<&'static Step>,
    /// The record before the lookup of each upsert, with the count of its side effects until then.
    before_lookups: Vec<(Snapshot, usize)>,
    /// While the record is at the lookup of an upsert, the hash of its requests.
    pub open_lookup: Option<[u8; 8]>,
    /// What the record has found at the lookup of each upsert.
    pub found: Vec<Found>,
    /// The steps of `found` that a resumed run knows of, from the journal beside its checkpoint or from
    /// the input.
    pub stored_lookups: Vec<usize>,
    /// Where the record goes on. Its first failure decides that.
    restart: Option<Restart>,
}

/// A record at the moment of its first failure.
pub struct FirstFailure<'a> {
    pub record: &'a Record,
    pub results: &'a [StepResult],
    pub failure: &'a Failure,
    /// How many of its side effects have been carried out before the step that failed.
    pub earlier_receipts: usize,
    /// How many have been carried out, with those of the step that failed.
    pub all_receipts: usize,
    /// If the record is an item, how many splits follow the one that made it.
    pub later_splits: Option<usize>,
    /// The record is an item, and the step that failed is the one that made it.
    pub is_at_own_split: bool,
}

impl Trail {
    /// The trail with which an item of this record starts.
    pub fn for_item(&self) -> Box<Self> {
        Box::new(Self {
            before_logins: self.before_logins.clone(),
            login_values: self.login_values.clone(),
            open_login: self.open_login,
            ..Self::default()
        })
    }

    /// Notes the values of the login that has just ended, if one has.
    pub fn close_login(&mut self, capsule: &Capsule) {
        if let Some(login) = self.open_login.take() {
            self.login_values.extend(LoginValue::all_of(login, capsule));
        }
    }

    /// Notes that the record is about to run a login, which must run again when the record is fed back.
    pub fn open_login(&mut self, plan: &Plan, record: &Record, results: &[StepResult]) {
        let snapshot = if record.step.reads_record {
            Snapshot::take(plan, record, results, &self.login_values)
        } else {
            Snapshot::of_results(results)
        };
        self.before_logins.push(snapshot.into());
        self.open_login = Some(record.step);
    }

    /// Notes that the record is about to run the lookup of an upsert.
    pub fn open_upsert(
        &mut self,
        plan: &Plan,
        record: &Record,
        results: &[StepResult],
        earlier_receipts: usize,
    ) {
        let snapshot = Snapshot::take(plan, record, results, &self.login_values);
        self.before_lookups.push((snapshot, earlier_receipts));
    }

    /// Notes what the record has found at the lookup of an upsert, which is about to end.
    #[cold]
    pub fn close_lookup(&mut self, plan: &Plan, record: &Record) {
        if let Some(requests) = self.open_lookup.take() {
            self.found.extend(Found::of(plan, record, requests));
        }
    }

    pub fn note_first_failure(&mut self, plan: &Plan, failed: FirstFailure) {
        let mut restart = Restart::new(&plan.program);
        restart.later_splits = failed.later_splits;
        // A record that fails inside an upsert, before any of its writes, goes back to the lookup. By
        // the time that it is fed back, another record may have created what it did not find.
        let is_open = |(before, receipts): &(Snapshot, usize)| {
            let last_write = plan.program.steps[before.step].last_upsert_write;
            last_write >= Some(failed.results.len()) && *receipts == failed.all_receipts
        };
        let last = match self.before_lookups.drain(..).find(is_open) {
            Some((before_lookup, _)) => before_lookup,
            None => Snapshot::take(plan, failed.record, failed.results, &self.login_values),
        };
        if failed.is_at_own_split {
            restart.failure = Some(failed.failure.clone());
        } else if needs_snapshot(plan, &failed, last.step) {
            let logins = self.before_logins.iter();
            let earlier = logins.filter(|login| login.step < last.step);
            restart.snapshots = earlier.map(|login| (**login).clone()).collect();
            restart.snapshots.push(last);
            restart.earlier_receipts = failed.earlier_receipts;
        }
        self.restart = Some(restart);
    }

    /// Notes how far a record has come through the items of a split, if it has failed there or before.
    pub fn note_progress(&mut self, progress: SplitProgress) {
        if let Some(restart) = &mut self.restart {
            restart.splits.push(progress);
        }
    }

    /// Where a record with these `results` goes on, unless that is simply its start. What an earlier run
    /// has noted still holds for the splits and upserts that this run did not reach.
    pub fn restart(
        &self,
        program: &Program,
        results: &[StepResult],
        fed_back: Option<&FedBack>,
    ) -> Option<Restart> {
        let mut restart = self.restart.clone()?;
        let first_step = restart.snapshots.last().map_or(0, |last| last.step);
        for found in self.found.iter().filter(|found| found.step >= first_step) {
            if is_carried_out(program, found.step, results, &restart.splits) {
                restart.found.push(found.clone());
            }
        }
        let earlier_found = fed_back.map_or(&[][..], FedBack::found).iter();
        let unreached = earlier_found.filter(|found| found.step >= results.len());
        restart.found.extend(unreached.cloned());
        for earlier in fed_back.map_or(&[][..], FedBack::splits) {
            if restart
                .splits
                .iter()
                .all(|own| own.step() != earlier.step())
            {
                restart.splits.push(earlier.clone());
            }
        }
        restart.is_needed().then_some(restart)
    }
}

/// Whether the upsert whose lookup is the step `lookup` has made a write, or items that write, and no
/// write of its own has failed. Otherwise the lookup is made again, since its answer may be out of date.
fn is_carried_out(
    program: &Program,
    lookup: usize,
    results: &[StepResult],
    splits: &[SplitProgress],
) -> bool {
    let last_write = program.steps[lookup].last_upsert_write.unwrap_or(lookup);
    let upsert = lookup..=last_write;
    let mut has_written = splits.iter().any(|split| upsert.contains(&split.step()));
    for (step, result) in program.steps[upsert].iter().zip(&results[lookup..]) {
        let is_write = step
            .question
            .as_ref()
            .is_some_and(|one| one.has_side_effects());
        match result {
            StepResult::Failed if is_write => return false,
            StepResult::Skipped => {}
            _ => has_written |= is_write,
        }
    }
    has_written
}

/// Whether the record would lose anything by starting at the first step, as it was read, and not at
/// the step with the index `step`.
fn needs_snapshot(plan: &Plan, failed: &FirstFailure, step: usize) -> bool {
    let has_answer = |(result, step): (&StepResult, &Step)| {
        step.question.is_some() && step.login_paths.is_empty() && *result != StepResult::Skipped
    };
    let mut earlier = failed.results[..step].iter().zip(plan.program.steps);
    failed.later_splits.is_some()
        || earlier.any(has_answer)
        || plan.program.has_side_effects && error_leaves_trace(failed.record)
}

/// Whether the record, once our error has been set in it and taken out again, would differ from the
/// record that was read. It would if the error replaces a value of its own. Under `--changed-only`
/// it would also be taken for another record.
fn error_leaves_trace(record: &Record) -> bool {
    let Some(key) = record.step.error_key.as_ref().filter(|key| key.is_field()) else {
        return false;
    };
    let mut capsule = Capsule::new(record.capsule.location.clone(), Default::default());
    capsule.copy_from(&record.capsule);
    key.set(&mut capsule, b"0").ok();
    key.delete_with_empty_parents(&mut capsule).ok();
    record.mark.is_some() || capsule.data.text() != record.capsule.data.text()
}
