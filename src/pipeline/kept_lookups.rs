//! Puts in the journal of `--resume` what the lookup of an upsert has found, before any write can
//! change that. An upsert is a lookup and the writes that depend on its answer.
//!
//! A resumed run that asked again would see the writes of the earlier run. It would then update what
//! that run has just created, or drop a record that was never written.

use super::execution::Execution;
use super::fed_back::FedBack;
use super::found::{Found, hash_of_requests};
use crate::operation::{Step, Workspace};
use crate::output::item_numbers;
use crate::resolve::{JournalEntry, KeptLookup};

#[derive(Default)]
pub struct KeptLookups {
    /// The entries that have yet to go to the journal.
    pub entries: Vec<JournalEntry>,
}

impl KeptLookups {
    /// Notes that the record is about to write, or to be split into items that may.
    pub fn note_writing(&mut self, execution: &mut Execution, is_split: bool) {
        for index in 0..execution.record.locks.len() {
            let lock = &mut execution.record.locks[index];
            lock.has_written = true;
            let step = lock.step;
            self.note(execution, step, is_split);
        }
    }

    /// Makes an entry for the record's lookup at `step`, unless it has one, or the run keeps no
    /// journal. With `is_final`, a resumed run uses the entry even if the journal has no answer to
    /// a write that followed it.
    pub fn note(&mut self, execution: &mut Execution, step: &Step, is_final: bool) {
        let Some(trail) = &mut execution.trail else {
            return;
        };
        let Some(found) = trail.found.iter().find(|found| found.step == step.index) else {
            return;
        };
        if !execution.plan.resume || trail.stored_lookups.contains(&step.index) {
            return;
        }
        trail.stored_lookups.push(step.index);
        let found = serde_json::to_value(found).expect("what was found is plain data");
        self.entries.push(JournalEntry {
            record: execution.location().number,
            step: step.index,
            input: execution.input_hash(),
            item: item_numbers(&execution.item_positions),
            receipt: None,
            lookup: Some(KeptLookup { found, is_final }),
        });
    }
}

/// Begins the lookup of an upsert. It is answered by what an earlier run has found, if the record
/// has brought that or it is `journalled`.
pub fn open(execution: &mut Execution, journalled: Option<Found>, workspace: &mut Workspace) {
    if !execution.may_be_fed_back() && !execution.plan.resume {
        return;
    }
    let requests = hash_of_requests(&execution.record, &mut workspace.scratch);
    let step = execution.step().index;
    let trail = execution.trail.get_or_insert_default();
    trail.open_lookup = Some(requests);
    let carried = execution
        .fed_back
        .as_deref()
        .map_or(&[][..], FedBack::found);
    let carried = carried.iter().find(|found| found.step == step);
    if carried.is_some() {
        trail.stored_lookups.push(step);
    }
    if let Some(found) = journalled.as_ref().or(carried) {
        found.replay(execution.plan, &mut execution.record, requests);
    }
}
