//! Gathers records into entries for the window (the queue between reading and writing), and makes
//! records out of a list's items. Consecutive records that have ended are encoded into one shared
//! entry. Every other record gets an entry of its own.

use super::execution::{Execution, State};
use super::finished::FinishedRecords;
use super::items::{end_split, start_item};
use super::splitting::Splitting;
use super::window::WindowEntry;
use crate::operation::{Slot, Wait, Workspace};
use crate::output::{ItemPosition, Progress};
use crate::plan::Plan;
use crate::pool::Pool;
use crate::response::Items;

/// The most bytes of entries to build at once. Without a bound, small records with large answers or
/// many items could fill the memory. Most pages fit within it, so a stopped run can mostly resume
/// between two pages.
const MOST_BYTES: usize = 4 << 20;

pub struct EntryBuilder {
    plan: &'static Plan,
    pool: &'static Pool,
    pub workspace: Workspace,
    entries: Vec<WindowEntry>,
    /// The weight of `entries`.
    bytes: usize,
    /// The records that have ended since the last record that got an entry of its own.
    finished: FinishedRecords,
    /// Executions of items that have ended, kept so that later items can reuse their allocations.
    #[expect(
        clippy::vec_box,
        reason = "an item that must wait goes into the window in its box"
    )]
    spare_items: Vec<Box<Execution>>,
    /// Records with a lower number than this are not split by [`Self::add`]. They are split in the
    /// window, which alone knows how many items `--limit` still allows, and which items an earlier
    /// run has written.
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

    /// Adds a record. If the record could be encoded at once, its execution is returned, so that
    /// the caller can reuse it for another record.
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
        // Under `--unordered` the record's text is copied out of its chunk. Otherwise one slow
        // record would keep the whole chunk in memory, long after the chunk's other records were
        // written.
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
            && parent.fed_back.is_none()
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
                end_split(parent, &mut self.workspace);
            }
        }
    }

    /// Makes records of the items in the parent's first page, until the entries are full or
    /// `items_left` has come down to zero. Returns the weight of the page if all its items have now
    /// been taken, and otherwise 0.
    pub fn take_items(&mut self, parent: &mut Execution, items_left: &mut Option<u64>) -> usize {
        let mut splitting = parent.splitting.take().expect("the record is being split");
        let mut freed = 0;
        if let Some(page) = splitting.first_page() {
            let count = Items::of(page).map_or(0, Items::count) as u64;
            if self.plan.keeps_positions() {
                splitting.note_list();
            }
            let count_before = splitting.count();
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
                start_item(&mut item, parent, &splitting, &mut self.workspace);
                if !item.is_independent() {
                    item.item_positions = positions(&splitting.at);
                }
                let spare = self.add(item);
                self.spare_items.extend(spare);
                splitting.at.done += 1;
                *items_left = items_left.map(|left| left - 1);
            }
            let in_this_page = splitting.at.clone();
            if splitting.at.done >= count {
                freed = splitting.pop();
            }
            // The position from which `--resume` goes on moves only if an item was taken. Otherwise
            // it could overwrite a more exact position, inside the split of one of the items.
            if self.plan.resume && splitting.count() > count_before {
                self.finished
                    .first
                    .get_or_insert_with(|| parent.location().clone());
                // If pages are asked for by number, a resumed run can tell that the list has
                // shifted only from a page that it has seen before. So the position stays at the
                // end of this page, which that run asks for again.
                let at = if splitting.at.page.is_numbered() {
                    &in_this_page
                } else {
                    &splitting.at
                };
                self.finished.within = Some(positions(at));
            }
        }
        parent.splitting = Some(splitting);
        freed
    }

    /// Makes an entry of the records in `finished`. `next` is the position of the item that follows
    /// them, or is empty if no item does.
    fn close_finished(&mut self, next: &[ItemPosition]) {
        if self.finished.first.is_none() {
            return;
        }
        // If the finished records end among the items of `next` itself, they already have a more
        // exact position, which must stay.
        if self.plan.resume && !next.is_empty() && !self.finished.is_inside(next) {
            self.finished.within = Some(next.to_vec());
        }
        self.bytes += self.finished.bytes();
        let mut records = Box::new(FinishedRecords::new(self.plan, self.workspace.uuid_seed));
        // The cache hits travel with the entry, and are counted when it is committed. If they were
        // counted sooner, a resumed run would count the hits of unwritten records twice.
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
