//! How a record that `--split` makes begins, and how the record that it came from ends.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::pages::items_of;
use super::record::{Record, RecordState};
use crate::report::StepResult;
use crate::step::{Items, RequestSlot, Response, Workspace};

impl Record {
    /// It holds nothing until `start_item` gives it an item.
    pub fn new_item(&self) -> Box<Self> {
        Self::new(
            self.plan,
            self.capsule.location.file.clone(),
            Default::default(),
        )
    }

    /// Runs the steps, from the one that `parent` is at, for the item that is the body of `page`.
    pub fn start_item(
        &mut self,
        parent: &Self,
        item: u64,
        page: &Response,
        items: &Items,
        workspace: &mut Workspace,
    ) {
        let (http, from) = (parent.http(), &parent.capsule.location);
        self.capsule.copy_from(&parent.capsule);
        let own = &mut self.capsule.location;
        // With the item's text, so that no `${@uuid}` goes to another item when a list has shifted.
        own.lineage = xxh3_64_with_seed(&page.body, crate::digest::chain(from.lineage, item));
        (own.line, own.number, own.item) = (from.line, from.number, item);
        // A failure that was ignored stays with the parent.
        let inherited = |result: &StepResult| {
            if *result == StepResult::Failed {
                StepResult::Skipped
            } else {
                *result
            }
        };
        self.results.clear();
        self.results.extend(parent.results.iter().map(inherited));
        self.remarks.clear();
        self.unknown = parent.unknown;
        (self.first_step, self.has_credential, self.has_old_error) =
            (parent.step(), parent.has_credential, parent.has_old_error);
        let record = http.reads_record.then(|| parent.capsule.data.as_json());
        let count = items
            .stream
            .as_ref()
            .map(|stream| stream.count)
            .unwrap_or_default();
        let outcome = http
            .endpoint
            .handler
            .handle_item(page, count, record.as_deref());
        self.requests.clear();
        self.requests
            .slots
            .push(RequestSlot::answered(outcome.into()));
        self.resume(Ok(()), workspace);
    }

    /// Every item has been taken. With none, the record goes on as a miss, or has failed.
    pub fn end_split(&mut self, workspace: &mut Workspace) {
        let Some(pages) = self.pages.take() else {
            return;
        };
        let Some(end) = pages.end.clone() else { return };
        let has_items = pages.count() > 0;
        match &*end {
            Err(failure) if has_items => {
                self.is_cut_short = !self.plan.steps[self.step()].ignore_errors;
                self.resume(Err(pages.cut_short(failure)), workspace);
            }
            _ if has_items => self.state = RecordState::Split,
            Ok(extraction)
                if items_of(&end).is_some() && self.plan.steps[self.step()].replaces_record() =>
            {
                let step = self.step();
                self.remarks.extend(
                    extraction
                        .remark
                        .as_deref()
                        .map(|remark| (step, remark.clone())),
                );
                self.results.push(StepResult::Unmatched);
                self.state = RecordState::Empty;
            }
            _ => {
                self.requests.slots.push(RequestSlot::answered(end));
                self.resume(Ok(()), workspace);
            }
        }
    }
}
