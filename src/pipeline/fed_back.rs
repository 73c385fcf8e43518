//! A record that is fed back: it failed in an earlier run, and is now input again. Its member
//! `_enrich` says where it goes on, and which requests have been answered.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::carried::Carried;
use super::decoding::decode;
use super::found::Found;
use super::restart::{Decision, SplitProgress};
use super::side_effect_log::SideEffectLog;
use super::snapshot::Snapshot;
use crate::capsule::{Capsule, Document};
use crate::failure::Failure;
use crate::input::Decoder;
use crate::operation::{Record, Step, Workspace};
use crate::plan::{Plan, Program};
use crate::problem::Problem;
use crate::report::StepResult;

pub struct FedBack {
    /// The record as it was read, with the member.
    pub as_read: Bytes,
    pub carried: Carried,
    /// The snapshots (earlier states of the record) that it has yet to be restored to. All but the last
    /// are for logins, the steps that fetch a credential.
    pub snapshots: VecDeque<Snapshot>,
    /// The step at which the record goes on.
    first_step: usize,
    /// The record goes on from where it failed, and does not start over.
    goes_on: bool,
    /// The record has failed before it could go on, so it is written again as it was read.
    pub is_untouched: bool,
}

impl FedBack {
    /// Takes the member off a record that has one. A job without side effects (requests that may not be
    /// repeated) leaves the member of a job with side effects where it is, since the record may yet be
    /// fed back to that job.
    pub fn take_from(
        capsule: &mut Capsule,
        decoder: &mut Option<Decoder>,
        program: &Program,
    ) -> Option<Box<Self>> {
        let text = capsule.data.text();
        let (carried, rest) = match decoder {
            Some(Decoder::Table(rows)) => {
                let column = rows.columns.receipts?;
                (Carried::from_row(rows.reader.cells(text), column)?, None)
            }
            _ => Carried::detach(text).map(|(carried, rest)| (carried, Some(rest)))?,
        };
        if carried.guards_side_effects() && !program.has_side_effects {
            return None;
        }
        let as_read = Bytes::copy_from_slice(text);
        if let Some(restart) = &carried.restart {
            capsule.own_columns = restart.own_columns;
        }
        if let Some(rest) = rest {
            capsule.data = Document::new(rest);
        }
        Some(Box::new(Self {
            as_read,
            carried,
            snapshots: VecDeque::new(),
            first_step: 0,
            goes_on: false,
            is_untouched: false,
        }))
    }

    /// Decides whether a record that is fed back in goes on from where it failed, or starts over.
    /// Returns what earlier runs have done of its side effects.
    #[cold]
    pub fn open(
        &mut self,
        plan: &Plan,
        record: &mut Record,
        workspace: &mut Workspace,
    ) -> Result<Box<SideEffectLog>, Failure> {
        let program = &plan.program;
        let is_edited = self.carried.is_edited;
        let restart = self.carried.restart.as_ref();
        let writes_all_columns = !program.lacks_columns && !plan.dry_run;
        let decision = restart.map_or(Decision::GoOn, |restart| {
            restart.decide(program, is_edited, writes_all_columns)
        });
        let is_item = restart.is_some_and(|restart| restart.is_item());
        // An item of a split was written as JSON even if its parent was a line of text, so only one
        // that is a row needs the input's decoder.
        if !is_item || matches!(workspace.decoder, Some(Decoder::Table(_)) | None) {
            decode(plan, &mut record.capsule, workspace)?;
        }
        match decision {
            Decision::GoOn => self.go_on(),
            Decision::StartOver {
                repeats_items: false,
            } => {}
            Decision::StartOver {
                repeats_items: true,
            } => record.remarks.push((0, Problem::SplitAgain.into())),
            Decision::Fail(failure) => return Err(failure),
        }
        let mut log = self.side_effect_log();
        if !is_edited && let Some(uuid) = &self.carried.uuid {
            record.capsule.location.kept_uuid = uuid.parse().ok().map(Arc::new);
            log.has_started = true;
        }
        Ok(log)
    }

    /// Prepares the record to go on from where it failed.
    fn go_on(&mut self) {
        self.goes_on = true;
        if let Some(restart) = &self.carried.restart {
            self.snapshots = restart.snapshots.clone().into();
            self.first_step = restart.snapshots.last().map_or(0, |last| last.step);
        }
    }

    fn side_effect_log(&self) -> Box<SideEffectLog> {
        let carried = &self.carried;
        let mut log = Box::<SideEffectLog>::default();
        log.is_unedited = !carried.is_edited;
        log.in_doubt.clone_from(&carried.in_doubt);
        log.receipts.clone_from(&carried.answered);
        // The receipts (stored answers) of the steps that do not run again count as used. Otherwise a
        // later step that makes an equal request would take one of them for its own.
        let used = match &carried.restart {
            Some(restart) if self.goes_on => restart.earlier_receipts,
            _ => 0,
        };
        log.carried = log.receipts.split_off(used.min(log.receipts.len()));
        log
    }

    /// If the record goes on as an item, how many splits follow the one that made it.
    pub fn later_splits(&self) -> Option<usize> {
        match &self.carried.restart {
            Some(restart) if self.goes_on => restart.later_splits,
            _ => None,
        }
    }

    /// How far an earlier run came through the items of the record's splits, if the record goes on.
    pub fn splits(&self) -> &[SplitProgress] {
        match &self.carried.restart {
            Some(restart) if self.goes_on => &restart.splits,
            _ => &[],
        }
    }

    /// What the record found at the lookups that decided an earlier run's writes, if the record goes
    /// on.
    pub fn found(&self) -> &[Found] {
        match &self.carried.restart {
            Some(restart) if self.goes_on => &restart.found,
            _ => &[],
        }
    }

    pub fn progress_at(&self, step: usize) -> Option<&SplitProgress> {
        self.splits().iter().find(|split| split.step() == step)
    }

    /// The steps that the record has not sent again, since it had their answers.
    pub fn steps_not_sent_again(
        &self,
        program: &Program,
        results: &[StepResult],
        log: Option<&SideEffectLog>,
    ) -> Vec<usize> {
        // The summary advises deleting `_enrich` to send these steps again. That is bad advice for
        // a record that has given items, which would give them all again.
        if self.is_untouched || !self.splits().is_empty() {
            return Vec::new();
        }
        let own_stage = self
            .later_splits()
            .map_or(0, |later| program.splits - later);
        let was_answered = |step: &&Step| {
            step.question.is_some()
                && step.login_paths.is_empty()
                && program.stage_of(step.index) >= own_stage
                && results[step.index] != StepResult::Skipped
        };
        let earlier = program.steps[..self.first_step].iter().filter(was_answered);
        let replayed = log.iter().flat_map(|log| &log.replayed_steps);
        earlier
            .map(|step| step.index)
            .chain(replayed.copied())
            .collect()
    }
}
