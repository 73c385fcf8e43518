//! What the checkpoint and the journal say of the records that earlier runs did not finish writing.

use std::collections::HashMap;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::execution::Execution;
use super::replay::is_receipt_of;
use crate::capsule::json;
use crate::operation::{Slot, Workspace};
use crate::output::{ItemPosition, Progress, item_numbers};
use crate::resolve::{JournalEntry, Question, Receipt, SideEffectId};

#[derive(Default)]
pub struct EarlierRuns {
    /// The highest record for which a side effect may have been sent.
    sent_before: Option<u64>,
    /// By step, how many items have been warned of as perhaps sent before.
    items_warned_of: HashMap<usize, usize>,
    /// By the number of their record.
    entries: HashMap<u64, Vec<JournalEntry>>,
    /// The first record that is not written, and how far into it the output goes.
    record: u64,
    within: Vec<ItemPosition>,
}

impl EarlierRuns {
    pub fn new(written: &Progress, sent_before: Option<u64>, journal: Vec<JournalEntry>) -> Self {
        let mut entries = HashMap::<_, Vec<JournalEntry>>::new();
        for entry in journal {
            let of_record = entries.entry(entry.record).or_default();
            match entry.receipt {
                Some(_) => of_record.push(entry),
                None => of_record
                    .retain(|entry| entry.receipt.as_ref().is_some_and(|receipt| receipt.acted)),
            }
        }
        Self {
            sent_before,
            items_warned_of: HashMap::new(),
            entries,
            record: written.records,
            within: written.within.clone(),
        }
    }

    /// Where the output ends among the items that this record has at this step.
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

    /// Names each side effect that the record is about to ask for, and answers from a receipt those
    /// that an earlier run has sent. Returns a warning if one of the rest may have been sent too.
    pub fn replay(
        &mut self,
        execution: &mut Execution,
        workspace: &mut Workspace,
    ) -> Option<String> {
        let question = execution.step().question();
        let (capsule, answers) = (&execution.record.capsule, &mut execution.record.answers);
        let location = &capsule.location;
        let input = xxh3_64(capsule.data.original()) ^ location.lineage;
        let mut elements = json::elements(&answers.array).into_iter().flatten();
        let log = execution.side_effects.get_or_insert_default();
        for (index, slot) in (0..).zip(&mut answers.slots) {
            let element = elements.next();
            let Slot::Unanswered(request) = slot else {
                continue;
            };
            let id = SideEffectId {
                request: question.receipt_key(&request.values, &mut workspace.scratch),
                input,
                place: origin_hash(question, element),
                item: item_numbers(&execution.item_positions),
            };
            // A header may hold an idempotency key, which no two side effects of a record may share.
            if log.has_started
                && let Some(uuids) = &mut request.uuids
            {
                uuids.in_header = location.uuid_within(workspace.uuid_seed, question.step(), index);
            }
            log.has_started = true;
            match self
                .take(location.number, question, &id)
                .or_else(|| log.take_carried(&id))
            {
                Some(receipt) => {
                    *slot = Slot::Answered(receipt.outcome(question).into());
                    log.receipts.push(receipt);
                }
                None => request.side_effect = Some(id.into()),
            }
        }
        let may_be_repeat = self.sent_before.is_some_and(|last| location.number <= last);
        if !may_be_repeat || question.endpoint.rules.is_secret || !answers.has_unanswered() {
            return None;
        }
        // The checkpoint does not say which of a record's items were in flight, only that at most `--jobs` were.
        if location.item > 0 {
            let warned_of = self.items_warned_of.entry(question.step()).or_default();
            *warned_of += 1;
            if *warned_of > question.endpoint.policy.jobs {
                return None;
            }
        }
        Some(format!(
            "{location}: its request may have been sent before the stop, and is sent again"
        ))
    }

    fn take(&mut self, record: u64, question: &Question, id: &SideEffectId) -> Option<Receipt> {
        let entries = self.entries.get_mut(&record)?;
        let is_for_request = |entry: &JournalEntry| {
            let is_same = |receipt| is_receipt_of(receipt, id, entry.input == id.input);
            entry.step == question.step() && entry.receipt.as_ref().is_some_and(is_same)
        };
        // Several items may make equal requests, so an item takes the receipt that has its own number.
        // If the list has shifted since the stop, its receipt has another number. But with `${@uuid}` the
        // request of a later item only looks equal, so that item keeps its receipt.
        let is_own = |entry: &JournalEntry| is_for_request(entry) && entry.item == id.item;
        let may_be_own = |entry: &JournalEntry| {
            is_for_request(entry) && !(question.has_uuid && entry.item > id.item)
        };
        let index = entries
            .iter()
            .position(is_own)
            .or_else(|| entries.iter().position(may_be_own))?;
        entries.remove(index).receipt
    }

    /// A record that failed before it came to its side effects must still carry their receipts.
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

/// See [`SideEffectId::place`]. The hash is part of the stored receipts.
fn origin_hash(question: &Question, element: Option<&[u8]>) -> [u8; 8] {
    let step = xxh3_64(&question.reuse.receipt_prefix).wrapping_add(question.step() as u64);
    let element = element.map(|element| crate::expr::Value::Json(element.into()));
    let text = element
        .as_ref()
        .and_then(|element| element.text().ok())
        .unwrap_or_default();
    xxh3_64_with_seed(text.as_bytes(), step).to_le_bytes()
}
