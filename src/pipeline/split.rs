//! `--split`: makes the items of a record's pages into the records of the next stage.

use std::time::Instant;

use xxhash_rust::xxh3::xxh3_64;

use super::Pipeline;
use super::finished::FinishedRecords;
use super::message::Command;
use super::pages::{PageQueue, items_of};
use super::record::RecordState;
use super::window::WindowEntry;
use crate::output::ItemPosition;
use crate::step::{Items, PageRequest, RequestSlot};

/// The records that are made at once. Most pages fit, so most checkpoints fall between two pages.
const MOST_BYTES: usize = 4 << 20;

impl Pipeline {
    /// Points the record's request at its first page, or at the one that an earlier run was in.
    pub(super) fn begin_split(&mut self, position: u64) {
        let record = self.window.record(position);
        let (endpoint, location) = (record.http().endpoint, &record.capsule.location);
        let Some(RequestSlot::Unanswered(request, _)) = record.requests.slots.first_mut() else {
            return;
        };
        let key = if request.is_guess {
            [0; 16]
        } else {
            endpoint.receipt_key(&request.values, &mut self.workspace.scratch)
        };
        let mut at = ItemPosition {
            step: endpoint.step,
            request: key,
            ..ItemPosition::default()
        };
        match self
            .earlier
            .place_in(location.number, &record.item_positions, endpoint.step)
        {
            Some(earlier) if earlier.request == key => at = earlier.clone(),
            Some(_) => self.commands.push(Command::Warn(format!(
                "{location}: its request has changed since the stop, so its items start again"
            ))),
            None => {}
        }
        at.page.reveal(self.plan.secrets, &key);
        request.page = endpoint.streams().then(|| {
            PageRequest {
                position: at.page.clone(),
                ..PageRequest::default()
            }
            .into()
        });
        record.pages = Some(PageQueue::new(request.clone(), at));
    }

    pub(super) fn take_page(&mut self, position: u64) {
        let record = self.window.record(position);
        if let (Some(pages), Some(RequestSlot::Answered { outcome, .. })) =
            (&mut record.pages, record.requests.slots.pop())
        {
            pages.add(outcome);
        }
        record.state = RecordState::Splitting;
        self.ask_for_page(position);
    }

    fn ask_for_page(&mut self, position: u64) {
        let is_oldest = position == self.window.oldest_in(self.window.stage_of(position));
        let record = self.window.record(position);
        // Under `--limit` no page is asked for until it is known to be needed.
        let is_needed = |pages: &&mut Box<PageQueue>| {
            self.items_left
                .is_none_or(|left| left > 0 && pages.front().is_none())
        };
        if let Some(request) = record
            .pages
            .as_mut()
            .filter(is_needed)
            .and_then(|pages| pages.next_request(is_oldest))
        {
            record
                .requests
                .slots
                .push(RequestSlot::Unanswered(request, None));
            record.state = RecordState::Asking;
        }
    }

    /// Gives the next stage what it can take from the oldest entry of this one. Says whether anything moved.
    pub(super) fn feed(&mut self, stage: usize, now: Instant) -> bool {
        let position = self.window.oldest_in(stage);
        let Some(entry) = self.window.get(position).filter(|_| {
            self.has_room(stage + 1) && !self.is_output_stalled() && self.items_left != Some(0)
        }) else {
            return false;
        };
        let Some(record) = entry
            .record()
            .filter(|record| !record.is_ready() && record.stage() == stage)
        else {
            let position = self.window.move_on(stage);
            self.enter(position, now);
            return true;
        };
        let Some(pages) = &record.pages else {
            return false;
        };
        match (pages.front(), &pages.end) {
            (Some(page), _) => items_of(&page)
                .into_iter()
                .for_each(|items| self.take_items(position, items, now)),
            (None, Some(_)) => self.window.record(position).end_split(&mut self.workspace),
            (None, None) => return false,
        }
        true
    }

    fn take_items(&mut self, position: u64, items: &Items, now: Instant) {
        let (plan, stage) = (self.plan, self.window.stage_of(position));
        let is_last = stage + 1 == self.window.last_stage();
        let parent = self.window.record(position);
        let Some(mut pages) = parent.pages.take() else {
            return;
        };
        if pages.at.done == 0 || std::mem::take(&mut pages.is_resumed) {
            let earlier = std::mem::replace(&mut pages.at.hash, xxh3_64(&items.list));
            if earlier != 0 && earlier != pages.at.hash {
                let location = &parent.capsule.location;
                let warning = format!(
                    "{location}: its list has changed since the stop, so items around number {} may be repeated or missing",
                    pages.count() + 1
                );
                self.commands.push(Command::Warn(warning));
            }
        }
        let mut page = items.page.clone();
        let (mut entries, mut finished, mut bytes) = (
            Vec::new(),
            FinishedRecords::new(plan, self.workspace.uuid_seed),
            0,
        );
        let mut child = parent.new_item();
        while bytes + finished.bytes() < MOST_BYTES
            && self.items_left != Some(0)
            && let Some((member, page)) = items
                .outline
                .members
                .get(pages.at.done as usize)
                .zip(page.as_mut())
        {
            page.body = items.list.slice(member.value());
            child.start_item(parent, pages.count() + 1, page, items, &mut self.workspace);
            if child.is_plain() {
                finished.add(&child, false);
            } else {
                child.item_positions =
                    [&parent.item_positions, std::slice::from_ref(&pages.at)].concat();
                if finished.first.is_some() {
                    finished.within = Some(child.item_positions.clone());
                    bytes += finished.bytes();
                    entries.push(WindowEntry::Finished(
                        std::mem::replace(
                            &mut finished,
                            FinishedRecords::new(plan, self.workspace.uuid_seed),
                        )
                        .into(),
                    ));
                }
                child.capsule.data.shrink(false);
                bytes += child.weight();
                entries.push(WindowEntry::Record(std::mem::replace(
                    &mut child,
                    parent.new_item(),
                )));
            }
            pages.at.done += 1;
            self.items_left = self.items_left.map(|left| left - u64::from(is_last));
        }
        let passed = if pages.at.done as usize >= items.outline.members.len() {
            pages.pop()
        } else {
            0
        };
        finished
            .first
            .get_or_insert_with(|| parent.capsule.location.clone());
        finished.within = Some([&parent.item_positions, std::slice::from_ref(&pages.at)].concat());
        entries.push(WindowEntry::Finished(finished.into()));
        parent.pages = Some(pages);
        self.window.discharge_answer(position, passed);
        self.ask_for_page(position);
        self.advance(position, now);
        for entry in entries {
            let position = self.window.push(stage + 1, entry);
            self.enter(position, now);
        }
    }
}
