//! Makes a record of an item of a list, and ends the parent once all its items are records.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::execution::{Execution, State};
use super::restart::SplitProgress;
use super::splitting::Splitting;
use super::trail::Trail;
use crate::digest::chain;
use crate::operation::{Fate, Slot, Workspace};
use crate::output::ItemPosition;
use crate::problem::Problem;
use crate::report::StepResult;
use crate::response::Extraction;

/// Makes `item` a copy of `parent` that holds the next item of `splitting`, and runs
/// the operations after the parent's current one.
pub fn start_item(
    item: &mut Execution,
    parent: &Execution,
    splitting: &Splitting,
    workspace: &mut Workspace,
) {
    item.record.copy_from(&parent.record);
    let list = splitting.first_page().expect("the item is in a page");
    let slot = Slot::Item(list.clone(), splitting.at.done as u32);
    let number = splitting.count() + 1;
    let from = parent.location();
    let own = &mut item.record.capsule.location;
    // `${@uuid}` is derived from this hash, so the item's text is part of it. Otherwise, if a
    // resumed run found the list shifted, an item would get the UUID that was already sent for
    // another.
    own.lineage = xxh3_64_with_seed(slot.item().unwrap_or_default(), chain(from.lineage, number));
    own.line = from.line;
    own.number = from.number;
    own.item = number;
    item.record.answers.slots.push(slot);
    item.results.clear();
    for &result in &parent.results {
        // A failure that was ignored is counted for the parent, and not again for each item.
        item.results.push(if result == StepResult::Failed {
            StepResult::Skipped
        } else {
            result
        });
    }
    item.trail = parent.trail.as_deref().map(Trail::for_item);
    item.item_positions.clear();
    item.first_step = parent.results.len() as u32;
    item.has_paid = parent.has_paid;
    item.skips_writes_until = parent.skips_writes_until;
    item.operation = parent.operation;
    item.proceed(workspace);
}

/// Ends the wait of a record whose items have all become records. If it had none, the record
/// itself goes on with the last outcome.
pub fn end_split(parent: &mut Execution, workspace: &mut Workspace) {
    let splitting = parent.splitting.take().expect("the record is being split");
    let has_items = splitting.count() > 0;
    match splitting.last_outcome().as_ref() {
        Err(failure) if has_items => {
            if parent.step().ignore_errors {
                // The record goes on, and is written after its own items. Its position says so, in
                // case `--resume` has to go on from between the two.
                parent.item_positions.push(ItemPosition {
                    is_cut_short: true,
                    ..splitting.at.clone()
                });
            } else {
                parent.is_cut_short = true;
            }
            let fate = parent.fail(parent.step(), splitting.cut_short(failure), workspace);
            let progress = SplitProgress::cut_short(&splitting.at, parent.plan.secrets);
            note_progress(parent, progress);
            parent.go_on_unless(fate, workspace);
        }
        _ if has_items => end_with_all_items(parent),
        Ok(Extraction::Unknown) => {
            let step = parent.step();
            parent.record.remark(Problem::UnknownItems);
            parent.end_step(step, StepResult::Enriched);
            parent.state = State::Ended(Fate::Dropped);
        }
        _ => {
            parent
                .record
                .answers
                .slots
                .push(Slot::Answered(splitting.last_outcome().clone()));
            parent.proceed(workspace);
        }
    }
}

/// Ends a record whose items have all become records, in this run or in an earlier one.
pub fn end_with_all_items(parent: &mut Execution) {
    let step = parent.step().index;
    note_progress(parent, SplitProgress::Done { step });
    parent.record.mark = None;
    parent.state = State::Ended(Fate::Split);
}

fn note_progress(parent: &mut Execution, progress: SplitProgress) {
    if let Some(trail) = &mut parent.trail {
        trail.note_progress(progress);
    }
}
