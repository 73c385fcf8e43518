//! What the checkpoint of `--resume` and the journal beside it say of the records that earlier runs
//! did not finish writing. The journal holds a receipt for each side effect (a request that may not
//! be repeated): what it got, in a form that can be replayed.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::execution::Execution;
use super::found::Found;
use super::side_effect_log::{is_receipt_of, leaves_in_doubt};
use crate::capsule::{Location, json};
use crate::expr::Uuids;
use crate::operation::{Lock, Slot, Workspace};
use crate::output::{ItemPosition, Progress, item_numbers};
use crate::resolve::{JournalEntry, Question, Receipt, SideEffectId};
use crate::response::Extraction;
use crate::since::UnfinishedListings;

#[derive(Default)]
pub struct EarlierRuns {
    /// The number of the last record for which an earlier run may have sent a side effect.
    sent_before: Option<u64>,
    /// For each step, how many warnings have said that an item's request may have been sent before.
    items_warned_of: HashMap<usize, usize>,
    /// The journal's entries, by the number of their record.
    entries: HashMap<u64, Vec<JournalEntry>>,
    /// The failed requests that are to be sent again, though the server may have acted on them.
    /// Each is the hash of a record, with that of its request.
    in_doubt: HashSet<(u64, [u8; 16])>,
    /// The receipts of the written items of `record`, by their step and their request.
    of_written_items: HashMap<(usize, [u8; 16]), Vec<Receipt>>,
    /// The number of the first record that is not wholly written. `within` says how many of its
    /// items are.
    record: u64,
    within: Vec<ItemPosition>,
    pub listings: UnfinishedListings,
}

impl EarlierRuns {
    pub fn new(written: &Progress, sent_before: Option<u64>, journal: Vec<JournalEntry>) -> Self {
        let mut entries = HashMap::<_, Vec<JournalEntry>>::new();
        let mut of_written_items = HashMap::<_, Vec<Receipt>>::new();
        let mut in_doubt = HashSet::new();
        for entry in without_superseded(journal) {
            if !written.is_before(entry.record, &entry.item) {
                if let Some(receipt) = entry.receipt {
                    let key = (entry.step, receipt.request);
                    of_written_items.entry(key).or_default().push(receipt);
                }
                continue;
            }
            let of_record = entries.entry(entry.record).or_default();
            if entry.receipt.is_some() || entry.lookup.is_some() {
                of_record.push(entry);
            } else {
                for earlier in of_record.extract_if(.., |one| is_cancelled(one, &entry.item)) {
                    if let Some(receipt) = earlier.receipt.filter(is_in_doubt) {
                        in_doubt.insert((earlier.input, receipt.request));
                    }
                }
            }
        }
        Self {
            sent_before,
            items_warned_of: HashMap::new(),
            entries,
            in_doubt,
            of_written_items,
            record: written.records,
            within: written.within.clone(),
            listings: UnfinishedListings::new(),
        }
    }

    /// The item at which an earlier run stopped, if it stopped inside the split of this record at
    /// `step`. `item_positions` identifies the record if it is itself an item of an outer split.
    pub fn position_in(
        &self,
        record: u64,
        item_positions: &[ItemPosition],
        step: usize,
    ) -> Option<&ItemPosition> {
        let (above, [own, ..]) = self.within.split_at_checked(item_positions.len())? else {
            return None;
        };
        let is_its_own = record == self.record
            && own.step == step
            && item_numbers(above) == item_numbers(item_positions);
        is_its_own.then_some(own)
    }

    /// What the record found at its current step in an earlier run, if that step is the lookup of an
    /// upsert, whose answer decides what a later step writes. `None` also if the write that followed has
    /// no receipt: only asking again can tell whether that write was carried out.
    pub fn kept_lookup(&self, execution: &Execution, warnings: &mut Vec<String>) -> Option<Found> {
        let step = execution.step();
        let last_write = step.last_upsert_write?;
        let entries = self.entries.get(&execution.location().number)?;
        let input = execution.input_hash();
        let own = || entries.iter().filter(|entry| entry.input == input);
        let kept = own()
            .rfind(|entry| entry.step == step.index)?
            .lookup
            .as_ref()?;
        let is_of_write = |entry: &JournalEntry| {
            entry.receipt.is_some() && (step.index..=last_write).contains(&entry.step)
        };
        if !kept.is_final && !own().any(is_of_write) {
            let location = execution.location();
            if self.may_have_sent(location) {
                warnings.push(format!(
                    "{location}: its write may have been sent before the stop, so it is looked up again"
                ));
            }
            return None;
        }
        Found::deserialize(&kept.found).ok()
    }

    /// Whether an earlier run of this job may have sent a side effect for the record.
    pub fn may_have_sent(&self, location: &Location) -> bool {
        self.sent_before >= Some(location.number)
    }

    /// Whether the record has a receipt for its current step, in the journal or in the member
    /// `_enrich` that it got when it failed in an earlier run.
    pub fn has_receipt(&self, execution: &Execution) -> bool {
        let question = execution.step().question();
        let is_own = |entry: &JournalEntry| {
            entry.step == question.step() && entry.input == execution.input_hash()
        };
        let is_of_step = |receipt: &Receipt| receipt.template_hash == template_hash(question, None);
        let entries = self.entries.get(&execution.location().number);
        let log = execution.side_effects.as_ref();
        entries.is_some_and(|entries| entries.iter().any(is_own))
            || log.is_some_and(|log| log.is_unedited && log.carried.iter().any(is_of_step))
    }

    /// Gives an id to each side effect that the record is about to ask for. A side effect that an
    /// earlier run has sent is answered from its receipt. Returns a warning if a side effect
    /// without a receipt may have been sent too.
    pub fn replay(
        &mut self,
        execution: &mut Execution,
        workspace: &mut Workspace,
    ) -> Option<String> {
        let question = execution.step().question();
        let input = execution.input_hash();
        let is_upsert = |lock: &Lock| lock.step.last_upsert_write.is_some();
        let is_in_upsert = execution.record.locks.iter().any(is_upsert);
        let answers = &mut execution.record.answers;
        let location = &execution.record.capsule.location;
        let positions = &execution.item_positions;
        let mut elements = json::elements(&answers.array).into_iter().flatten();
        let log = execution.side_effects.get_or_insert_default();
        log.begin_step(question.step());
        let mut sends_any = false;
        for (index, slot) in (0..).zip(&mut answers.slots) {
            let element = elements.next();
            let Slot::Unanswered(request) = slot else {
                continue;
            };
            let mut id = SideEffectId {
                request: question.receipt_key(&request.values, &mut workspace.scratch),
                input,
                template_hash: template_hash(question, element),
                item: item_numbers(positions),
                redirect: None,
            };
            // `${@uuid}` in a header may be an idempotency key. So each side effect after the
            // record's first gets a UUID of its own, or the server would ignore it as a repeat. So does
            // each write of an upsert, where a resumed run may update what the stopped run was creating.
            if (log.has_started || is_in_upsert)
                && let Some(uuids) = &mut request.uuids
            {
                uuids.in_header = location.uuid_within(workspace.uuid_seed, question.step(), index);
            }
            log.has_started = true;
            if execution.plan.program.uses_uuid {
                // The ids are noted so that a request which is sent again can have the same ones. A
                // request without `${@uuid}` is noted too, since an earlier step may have put the
                // record's id into one of its values.
                let own = location.uuid(workspace.uuid_seed);
                let mut unused = Uuids {
                    in_header: own,
                    elsewhere: own,
                };
                let uuids = request.uuids.as_deref_mut().unwrap_or(&mut unused);
                let was_in_doubt = self.in_doubt.contains(&(input, id.request));
                log.note_asked(index as usize, id.request, uuids, was_in_doubt);
            }
            let receipt = self
                .take(location.number, positions, question, &id)
                .or_else(|| log.take_carried(question.step(), &id))
                .or_else(|| self.take_written(location.number, positions, question, &id));
            id.redirect = (receipt.as_ref()).and_then(|one| one.redirect_to_follow(question));
            match receipt {
                None => {
                    sends_any = true;
                    request.side_effect = Some(id.into());
                }
                // The side effect was redirected, and only the GET of its result remains. A dry run
                // leaves that out, since it would show the side effect itself instead.
                Some(_) if id.redirect.is_some() && execution.plan.dry_run => {
                    *slot = Slot::Answered(Ok(Extraction::Unknown).into());
                }
                Some(_) if id.redirect.is_some() => request.side_effect = Some(id.into()),
                Some(receipt) => {
                    *slot = Slot::Answered(receipt.outcome(question).into());
                    log.receipts.push(receipt);
                }
            }
        }
        log.may_be_repeat = self.may_have_sent(location);
        if !log.may_be_repeat || question.endpoint.rules.is_secret || !sends_any {
            return None;
        }
        // The checkpoint does not say which of a record's items were in flight at the stop. At most
        // `--jobs` requests were, so only as many items as those can hold get a warning.
        if location.item > 0 {
            let warned_of = self.items_warned_of.entry(question.step()).or_default();
            *warned_of += 1;
            let batching = question.endpoint.batching.as_ref();
            let batch_size = batching.map_or(1, |batching| batching.size);
            if *warned_of > question.endpoint.policy.jobs.saturating_mul(batch_size) {
                return None;
            }
        }
        Some(repeat_warning(location))
    }

    fn take(
        &mut self,
        record: u64,
        positions: &[ItemPosition],
        question: &Question,
        id: &SideEffectId,
    ) -> Option<Receipt> {
        let entries = self.entries.get_mut(&record)?;
        let is_for_request = |entry: &JournalEntry| {
            let is_same = |receipt| is_receipt_of(receipt, id, entry.input == id.input);
            entry.step == question.step() && entry.receipt.as_ref().is_some_and(is_same)
        };
        // Several items may make equal requests, so an item prefers the receipt that has its own
        // item number. Otherwise it takes any receipt for an equal request, since the list may have
        // shifted since the stop. The exception is a request with `${@uuid}`, which differs between
        // items even when the hashes are equal. There a later item's receipt is left for that item,
        // unless the list is known to have shifted.
        let is_for_later_item = |entry: &JournalEntry| {
            question.has_uuid && entry.item > id.item && !has_shifted(positions)
        };
        let is_own = |entry: &JournalEntry| is_for_request(entry) && entry.item == id.item;
        let may_be_own = |entry: &JournalEntry| is_for_request(entry) && !is_for_later_item(entry);
        let index = entries
            .iter()
            .position(is_own)
            .or_else(|| entries.iter().position(may_be_own))?;
        entries.remove(index).receipt
    }

    /// The receipt of a written item that made the same request. Only a list that has shifted brings
    /// an item twice. In any other list, an item that makes an equal request is another item.
    fn take_written(
        &mut self,
        record: u64,
        positions: &[ItemPosition],
        question: &Question,
        id: &SideEffectId,
    ) -> Option<Receipt> {
        if record != self.record || !has_shifted(positions) {
            return None;
        }
        let key = (question.step(), id.request);
        self.of_written_items.get_mut(&key)?.pop()
    }

    /// Moves the record's unused receipts from the journal into the record. A record that failed
    /// before reaching its side effects must still carry their receipts, or feeding it back in
    /// would send them again.
    pub fn hand_over(&mut self, execution: &mut Execution) {
        let Some(entries) = self.entries.get_mut(&execution.location().number) else {
            return;
        };
        let item = item_numbers(&execution.item_positions);
        for entry in entries.extract_if(.., |entry| entry.item == item) {
            execution
                .side_effects
                .get_or_insert_default()
                .carried
                .extend(entry.receipt);
        }
    }
}

/// Whether an entry is cancelled by a later one with no receipt, which says that the run has
/// stopped at the item `stopped_at` of the record. The record's failures so far are then tried
/// again. A request of another item is not, if the server may have acted on it, since the user has
/// been told of only the one failure.
fn is_cancelled(entry: &JournalEntry, stopped_at: &[u64]) -> bool {
    let Some(receipt) = &entry.receipt else {
        return false;
    };
    !receipt.acted && (entry.item == stopped_at || !is_in_doubt(receipt))
}

fn is_in_doubt(receipt: &Receipt) -> bool {
    receipt.failure.as_ref().is_some_and(leaves_in_doubt)
}

pub fn repeat_warning(location: &Location) -> String {
    format!("{location}: its request may have been sent before the stop, and is sent again")
}

/// A side effect that was redirected has an entry for the redirect, and later ones for what its GET
/// got. This keeps the last of them.
fn without_superseded(mut journal: Vec<JournalEntry>) -> Vec<JournalEntry> {
    let mut seen = HashSet::new();
    journal.reverse();
    journal.retain(|entry| {
        let redirect = (entry.receipt.as_ref()).and_then(|receipt| receipt.redirect.as_ref());
        redirect.is_none_or(|redirect| seen.insert(redirect.id))
    });
    journal.reverse();
    journal
}

fn has_shifted(positions: &[ItemPosition]) -> bool {
    positions.iter().any(|at| at.has_shifted)
}

/// A hash that still identifies a side effect if the values in its request have changed; see
/// [`SideEffectId::template_hash`]. Receipts store this hash, so the way that it is computed must
/// not change.
fn template_hash(question: &Question, element: Option<&[u8]>) -> [u8; 8] {
    let step = xxh3_64(&question.reuse.receipt_prefix).wrapping_add(question.step() as u64);
    let element = element.map(|element| crate::expr::Value::Json(element.into()));
    let text = element
        .as_ref()
        .and_then(|element| element.text().ok())
        .unwrap_or_default();
    xxh3_64_with_seed(text.as_bytes(), step).to_le_bytes()
}
