//! A record that came with an `_enrich` member, and what is left to do before it can go on.

use std::collections::VecDeque;

use bytes::Bytes;

use super::carried::Carried;
use super::found::Found;
use super::restart::SplitProgress;
use super::side_effect_log::SideEffectLog;
use super::snapshot::Snapshot;
use crate::capsule::{Capsule, Document};
use crate::input::Decoder;
use crate::plan::Program;

pub struct FedBack {
    /// The record as it was read, with the member.
    pub as_read: Bytes,
    pub carried: Carried,
    /// The snapshots that the record has yet to be restored to. All but the last are for logins.
    pub snapshots: VecDeque<Snapshot>,
    /// The step at which the record goes on.
    pub first_step: usize,
    /// The record goes on from where it failed, and does not start over.
    pub goes_on: bool,
    /// The record has failed before it could go on, so it is written again as it was read.
    pub is_untouched: bool,
}

impl FedBack {
    /// Takes the member off a record that has one. A job without side effects leaves the member of a
    /// job with side effects where it is, since the record may yet be fed back to that job.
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

    /// Prepares the record to go on from where it failed.
    pub fn go_on(&mut self) {
        self.goes_on = true;
        if let Some(restart) = &self.carried.restart {
            self.snapshots = restart.snapshots.clone().into();
            self.first_step = restart.snapshots.last().map_or(0, |last| last.step);
        }
    }

    pub fn side_effect_log(&self) -> Box<SideEffectLog> {
        let carried = &self.carried;
        let mut log = Box::<SideEffectLog>::default();
        log.is_unedited = !carried.is_edited;
        log.in_doubt.clone_from(&carried.in_doubt);
        log.receipts.clone_from(&carried.answered);
        // The receipts of the steps that do not run again count as used. Otherwise a later step that
        // makes an equal request would take one of them for its own.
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

    /// What the record found at the upserts that an earlier run has carried out, if the record goes on.
    pub fn found(&self) -> &[Found] {
        match &self.carried.restart {
            Some(restart) if self.goes_on => &restart.found,
            _ => &[],
        }
    }

    pub fn progress_at(&self, step: usize) -> Option<&SplitProgress> {
        self.splits().iter().find(|split| split.step() == step)
    }
}
