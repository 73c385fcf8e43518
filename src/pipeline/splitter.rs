//! Splits the records in the window (those between reading and writing): where in its list each begins,
//! when its next page is asked for, and how many items `--limit` still allows.

use super::earlier::EarlierRuns;
use super::entries::EntryBuilder;
use super::execution::{Execution, State};
use super::items::end_with_all_items;
use super::listings;
use super::restart::{SplitProgress, refusal};
use super::splitting::Splitting;
use super::window::{Window, WindowEntry};
use crate::failure::{Failure, Kind};
use crate::operation::{Slot, Wait, Workspace};
use crate::output::{ItemPosition, Progress};
use crate::plan::Plan;
use crate::response::PageRequest;

pub struct Splitter {
    plan: &'static Plan,
    /// Under `--limit`, how many more items the last split may give.
    pub items_left: Option<u64>,
    pub warnings: Vec<String>,
    /// A list has changed since an earlier run stopped inside it, so items may be repeated or missing.
    pub has_resumed_inexactly: bool,
}

impl Splitter {
    /// `written` is how many records earlier runs have counted.
    pub fn new(plan: &'static Plan, progress: &Progress, written: u64) -> Self {
        let mut warnings = Vec::new();
        if progress.is_inexact {
            let warning =
                "a list has changed between two earlier runs, so items may be repeated or missing";
            warnings.push(warning.to_owned());
        }
        Self {
            plan,
            items_left: match plan.limit {
                Some(limit) if plan.program.splits > 0 => Some(limit.saturating_sub(written)),
                _ => None,
            },
            warnings,
            has_resumed_inexactly: progress.is_inexact,
        }
    }

    /// Begins to split a record, at its first item or at the item where an earlier run stopped.
    pub fn begin(
        &mut self,
        execution: &mut Execution,
        earlier: &EarlierRuns,
        workspace: &mut Workspace,
    ) {
        let step = execution.step();
        let listing_start = listings::asked_by(&execution.record).map(|part| {
            let listing = part.listing();
            (listing.id, listing.first_page(self.plan.secrets))
        });
        let is_listing = listing_start.is_some();
        let fed_back = execution.fed_back.as_ref();
        let carried = match fed_back.and_then(|fed_back| fed_back.progress_at(step.index)) {
            // A listing, which is one reading of a list under `--since`, starts from its mark in the cache
            // file. The mark knows the items that have been written.
            _ if is_listing => None,
            Some(SplitProgress::CutShort(at)) => Some(at.clone()),
            Some(_) => return end_with_all_items(execution),
            None => None,
        };
        let record = &mut execution.record;
        let location = &record.capsule.location;
        let mut request = match record.answers.slots.first_mut() {
            Some(Slot::Unanswered(request)) => Some(request),
            _ => None,
        };
        let mut at = ItemPosition {
            step: step.index,
            ..ItemPosition::default()
        };
        if let Some(start) = listing_start {
            (at.request, at.page) = start;
        } else if (self.plan.keeps_positions() || carried.is_some())
            && let Some(request) = &request
        {
            at.request = step
                .question()
                .receipt_key(&request.values, &mut workspace.scratch);
        }
        if let Some(carried) = &carried
            && !carried.is_of_request(at.request)
            && self.plan.program.has_side_effects_after_split()
        {
            let failure = refusal("the request for its list has changed", false);
            return execution.refuse(failure, workspace);
        }
        let stopped_at =
            earlier.position_in(location.number, &execution.item_positions, step.index);
        match stopped_at.or(carried.as_ref()) {
            Some(earlier) if earlier.is_of_request(at.request) => {
                at = ItemPosition {
                    request: at.request,
                    ..earlier.clone()
                }
            }
            Some(_) => {
                at.has_shifted = true;
                self.has_resumed_inexactly = true;
                self.warnings.push(format!(
                    "{location}: its request has changed since the stop, so its items start again"
                ))
            }
            None => {}
        }
        at.page.reveal(self.plan.secrets, &at.request);
        execution.state = State::CanProceed;
        if std::mem::take(&mut at.is_cut_short) {
            let failure = Failure::new(Kind::Pages, "a page failed before the stop");
            record.answers.slots[0] = Slot::Answered(Err(failure).into());
            execution.splitting = Some(Splitting::new(None, at));
            return;
        }
        if is_listing {
            // The page may have other items now. All are taken, and the listing drops those that it knows.
            at.done = 0;
        }
        if let Some(request) = &mut request {
            execution.state = State::Needs(Wait::Answers);
            if step.question().endpoint.streams() {
                request.page = Some(
                    PageRequest {
                        position: at.page.clone(),
                        ..PageRequest::default()
                    }
                    .into(),
                );
            }
        }
        execution.splitting = Some(Splitting::new(request.cloned(), at));
    }

    /// Takes the page that has come for the record at `position`, and asks for the next.
    pub fn take_page(&self, window: &mut Window, position: u64) {
        let execution = window.execution(position);
        if let (Some(splitting), Some(Slot::Answered(page))) = (
            &mut execution.splitting,
            execution.record.answers.slots.pop(),
        ) {
            if let Some(part) = listings::asked_by(&execution.record) {
                part.listing().note_page(&page, self.plan.secrets);
            }
            splitting.add(page);
        }
        execution.state = State::Splitting;
        self.ask_for_page(window, position);
    }

    fn ask_for_page(&self, window: &mut Window, position: u64) {
        let most_pages = match self.items_left {
            // Under `--limit`, no page is asked for until it is known to be needed.
            Some(left) => left.min(1) as usize,
            // The oldest record fetches only one page beyond the page whose items are being taken,
            // so a run that is stopped has paid for little that it did not write. Other records are
            // limited only by the bound on memory.
            None if position == window.oldest_in(window.stage_of(position)) => 2,
            None => usize::MAX,
        };
        let execution = window.execution(position);
        if let Some(request) = execution
            .splitting
            .as_mut()
            .and_then(|splitting| splitting.next_request(most_pages))
        {
            execution
                .record
                .answers
                .slots
                .push(Slot::Unanswered(request));
            execution.state = State::Needs(Wait::Answers);
        }
    }

    /// Makes records of some items of the record at `position`, and returns their entries.
    pub fn take_items(
        &mut self,
        window: &mut Window,
        position: u64,
        builder: &mut EntryBuilder,
    ) -> Vec<WindowEntry> {
        let next_stage = window.stage_of(position) + 1;
        let items_left = if next_stage == window.last_stage() {
            &mut self.items_left
        } else {
            &mut None
        };
        let parent = window.execution(position);
        if (self.plan.keeps_positions() || parent.fed_back.is_some())
            && let Some(splitting) = &mut parent.splitting
            && splitting.note_list()
        {
            if let Some(part) = listings::asked_by(&parent.record) {
                part.listing().note_changed_page(&splitting.at.page);
            } else {
                self.has_resumed_inexactly = true;
                self.warnings.push(format!(
                "{}: its list has changed since the stop, so items around number {} may be repeated or missing",
                parent.record.capsule.location,
                splitting.count() + 1
            ));
            }
        }
        let freed = builder.take_items(parent, items_left);
        let entries = builder.take_entries();
        window.discharge_answer(position, freed);
        self.ask_for_page(window, position);
        entries
    }
}
