//! Gathers records into entries for the window. Those that have ended are written into one entry
//! together, and only the others are handed over one by one. It also makes records of a list's items.

use super::execution::{Execution, State};
use super::finished::FinishedRecords;
use super::splitting::Splitting;
use super::window::WindowEntry;
use crate::operation::{Slot, Wait, Workspace};
use crate::output::{ItemPosition, Progress};
use crate::plan::Plan;
use crate::pool::Pool;
use crate::response::Items;

/// Small records with large answers, or with many items, must not make the entries grow without
/// bound. Most pages fit in this, so most checkpoints fall between two pages.
const MOST_BYTES: usize = 4 << 20;

pub struct EntryBuilder {
    plan: &'static Plan,
    pool: &'static Pool,
    pub workspace: Workspace,
    entries: Vec<WindowEntry>,
    /// The weight of `entries`.
    bytes: usize,
    /// The records since the last one that was handed over by itself.
    finished: FinishedRecords,
    /// Items that have been written, whose memory serves the next ones.
    #[expect(
        clippy::vec_box,
        reason = "an item that must wait goes into the window in its box"
    )]
    spare_items: Vec<Box<Execution>>,
    /// A record before the one of this number is split only in the window, which knows how many
    /// items `--limit` allows, and which items an earlier run has written.
    first_splittable: u64,
}

impl EntryBuilder {
    pub fn new(plan: &'static Plan, progress: &Progress, pool: &'static Pool) -> Self {
        Self {
            plan,
            pool,
            workspace: plan.workspace(progress.uuid_seed),
            entries: Vec::new(),
            bytes: 0,
            finished: FinishedRecords::new(plan, progress.uuid_seed),
            spare_items: Vec::new(),
            first_splittable: match plan.limit {
                Some(_) => u64::MAX,
                None if progress.within.is_empty() => 0,
                None => progress.records + 1,
            },
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes + self.finished.bytes() >= MOST_BYTES
    }

    /// Returns the execution if nothing holds on to it, so that it can serve another record.
    #[inline]
    pub fn add(&mut self, mut execution: Box<Execution>) -> Option<Box<Execution>> {
        if execution.state == State::Needs(Wait::Items) {
            self.split_lists_at_hand(&mut execution);
        }
        if execution.is_independent() {
            self.finished.add(&execution, false);
            return Some(execution);
        }
        self.close_finished(&execution.item_positions);
        // Out of order, one slow record would hold a whole chunk whose other records are long gone.
        execution
            .record
            .capsule
            .data
            .shrink(self.plan.unordered && execution.location().item == 0);
        self.bytes += execution.weight();
        self.entries.push(WindowEntry::Record(execution));
        None
    }

    fn split_lists_at_hand(&mut self, parent: &mut Execution) {
        while parent.state == State::Needs(Wait::Items)
            && parent.location().number >= self.first_splittable
            && !self.is_full()
            && !parent.record.answers.has_unanswered()
            && let Some(Slot::Answered(list)) = parent.record.answers.slots.pop()
        {
            let mut splitting = Splitting::new(
                None,
                ItemPosition {
                    step: parent.step().index,
                    ..ItemPosition::default()
                },
            );
            splitting.add(list);
            parent.splitting = Some(splitting);
            parent.state = State::Splitting;
            self.take_items(parent, &mut None);
            if parent
                .splitting
                .as_ref()
                .is_some_and(|splitting| splitting.is_done())
            {
                parent.end_split(&mut self.workspace);
            }
        }
    }

    /// Makes records of the items of the parent's first page, until the entries are full or
    /// `items_left` has come down to zero. Returns the weight of the page, if that was its end.
    pub fn take_items(&mut self, parent: &mut Execution, items_left: &mut Option<u64>) -> usize {
        let mut splitting = parent.splitting.take().expect("the record is being split");
        let mut freed = 0;
        if let Some(page) = splitting.first_page().cloned() {
            if self.plan.resume {
                splitting.note_list();
            }
            let (count, count_before) = (
                Items::of(&page).map_or(0, Items::count) as u64,
                splitting.count(),
            );
            let positions =
                |at: &ItemPosition| [&parent.item_positions, std::slice::from_ref(at)].concat();
            while splitting.at.done < count && !self.is_full() && *items_left != Some(0) {
                let new_item = || {
                    Execution::new(
                        self.plan,
                        parent.location().file.clone(),
                        Default::default(),
                    )
                };
                let mut item = self.spare_items.pop().unwrap_or_else(new_item);
                item.start_item(
                    parent,
                    &page,
                    splitting.at.done as u32,
                    splitting.count() + 1,
                    &mut self.workspace,
                );
                if !item.is_independent() {
                    item.item_positions = positions(&splitting.at);
                }
                let spare = self.add(item);
                self.spare_items.extend(spare);
                splitting.at.done += 1;
                *items_left = items_left.map(|left| left - 1);
            }
            if splitting.at.done >= count {
                freed = splitting.pop();
            }
            // A page with no new item must not move the checkpoint, which may be inside a later split.
            if self.plan.resume && splitting.count() > count_before {
                self.finished
                    .first
                    .get_or_insert_with(|| parent.location().clone());
                self.finished.within = Some(positions(&splitting.at));
            }
        }
        parent.splitting = Some(splitting);
        freed
    }

    /// `next` is the position of the item that follows the finished records, if an item does.
    fn close_finished(&mut self, next: &[ItemPosition]) {
        if self.finished.first.is_none() {
            return;
        }
        // A record that is split already has said how far its own items go.
        if self.plan.resume && !next.is_empty() && !self.finished.is_inside(next) {
            self.finished.within = Some(next.to_vec());
        }
        self.bytes += self.finished.bytes();
        let mut records = Box::new(FinishedRecords::new(self.plan, self.workspace.uuid_seed));
        // Hits are counted as their records are committed, or a resumed run would count them again.
        records.tally.add_cache_hits(&mut self.workspace.cache_hits);
        records.take_from(&mut self.finished, self.pool);
        self.finished.refill(self.pool);
        self.entries.push(WindowEntry::Finished(records));
    }

    pub fn take_entries(&mut self) -> Vec<WindowEntry> {
        self.close_finished(&[]);
        self.bytes = 0;
        self.spare_items.clear();
        std::mem::take(&mut self.entries)
    }
}
