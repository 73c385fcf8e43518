//! Moves the records in the window from step to step, as their answers arrive.

use std::time::Instant;

use super::message::Command;
use super::record::RecordState;
use super::window::WindowEntry;
use super::{Phase, Pipeline};
use crate::expr::Source;
use crate::failure::Failure;
use crate::fetch::Delivery;
use crate::input::FrameKind;
use crate::output::{SaveError, SaveJob, item_numbers};
use crate::resolve::{Resolution, Waiter};
use crate::step::{Extraction, RequestId, RequestKey, RequestSlot, SharedAnswer, SideEffectId};
use xxhash_rust::xxh3::xxh3_64;

impl Pipeline {
    /// For an entry that is new in its stage.
    pub(super) fn enter(&mut self, position: u64, now: Instant) {
        match self.window.get(position).and_then(WindowEntry::record) {
            Some(_) => self.advance(position, now),
            None => self
                .ready
                .extend(self.is_unordered(position).then_some(position)),
        }
    }

    /// Only the last stage lets records pass each other.
    fn is_unordered(&self, position: u64) -> bool {
        self.plan.unordered && self.window.stage_of(position) == self.window.last_stage()
    }

    /// Takes a record as far as it can go without waiting.
    pub(super) fn advance(&mut self, position: u64, now: Instant) {
        let (stage, is_unordered) = (self.window.stage_of(position), self.is_unordered(position));
        loop {
            let record = self.window.record(position);
            match record.state {
                _ if record.is_ready() => {
                    // The pieces of an oversized record must stay together.
                    let is_whole = !matches!(record.kind, FrameKind::Oversized { .. });
                    self.ready
                        .extend((is_unordered && is_whole).then_some(position));
                    return;
                }
                // It asks once it has moved on.
                _ if record.stage() != stage => return,
                RecordState::Asking
                    if record.pages.is_none() && self.plan.steps[record.step()].splits() =>
                {
                    self.begin_split(position)
                }
                RecordState::Asking if !record.http().endpoint.policy.side_effects => {
                    self.ask(position, now)
                }
                RecordState::Answered if record.pages.is_some() => self.take_page(position),

                RecordState::Answered if !self.deferred.contains(&position) => {
                    self.take_answers(position)
                }
                _ => return,
            }
        }
    }

    /// Moves what was waiting for memory or for its turn, and says whether anything moved.
    pub(super) fn catch_up(&mut self, now: Instant) -> bool {
        let mut has_moved = false;
        while let Some(&position) = self.deferred.first()
            && !self.must_defer(position)
        {
            self.deferred.remove(&position);
            self.advance(position, now);
            has_moved = true;
        }
        for stage in (0..self.window.last_stage()).rev() {
            while self.phase != Phase::Stopped && self.feed(stage, now) {
                has_moved = true;
            }
        }
        for index in 0..self.side_effects.len() {
            while let Some(position) = self.side_effects[index].next_turn(&self.window) {
                self.start_side_effect(index, position, now);
                self.advance(position, now);
                has_moved = true;
            }
        }
        has_moved
    }

    fn start_side_effect(&mut self, order: usize, position: u64, now: Instant) {
        let record = self.window.record(position);
        if !self
            .committer
            .marks
            .calls_for_action(record.change.as_deref())
        {
            record.state = RecordState::Unchanged;
            return;
        }
        let (endpoint, location) = (record.http().endpoint, &record.capsule.location);
        let (input, places) = (
            xxh3_64(record.capsule.data.original()) ^ location.lineage,
            record.http().places(&record.capsule),
        );
        let has_uuid = record
            .http()
            .placeholders()
            .any(|used| matches!(used.source, Source::Uuid));
        let log = record.side_effects.get_or_insert_default();
        for (element, slot) in (0..).zip(&mut record.requests.slots) {
            let RequestSlot::Unanswered(
                request @ RequestKey {
                    is_guess: false, ..
                },
                _,
            ) = slot
            else {
                continue;
            };
            let id = SideEffectId {
                request: endpoint.receipt_key(&request.values, &mut self.workspace.scratch),
                element,
                is_first: log.started == 0,
                input,
                place: places[element as usize],
                item: item_numbers(&record.item_positions),
            };
            log.started += 1;
            match self
                .earlier
                .take(location.number, endpoint.step, &id, has_uuid)
                .or_else(|| log.take_carried(&id))
            {
                Some(receipt) => {
                    *slot = RequestSlot::answered(receipt.outcome(endpoint).into());
                    log.receipts.push(receipt);
                }
                None => request.side_effect = Some(id.into()),
            }
        }
        let in_doubt = &mut self.side_effects[order].items_in_doubt;
        let may_be_repeat = self
            .earlier
            .sent_before
            .is_some_and(|last| location.number <= last);
        if may_be_repeat
            && !endpoint.handler.is_secret
            && record.requests.slots.iter().any(RequestSlot::is_unanswered)
            && (location.item == 0 || *in_doubt > 0)
        {
            *in_doubt -= usize::from(location.item > 0);
            let warning = format!(
                "{location}: its request may have been sent before the stop, and is sent again"
            );
            self.commands.push(Command::Warn(warning));
        }
        self.ask(position, now);
    }

    fn ask(&mut self, position: u64, now: Instant) {
        let record = self.window.record(position);
        let (step, slots) = (record.step() as u32, record.requests.slots.len() as u32);
        let is_unanswered = |slot| {
            !self.resolve(
                Waiter {
                    record: position,
                    slot,
                    step,
                },
                Resolution::AskAgain,
                now,
            )
        };
        let unanswered = (0..slots).map(is_unanswered).map(u32::from).sum();
        self.waiting[step as usize] += usize::from(unanswered > 0);
        self.window.record(position).state = match unanswered {
            0 => RecordState::Answered,
            _ => RecordState::Waiting {
                unanswered,
                first: 0,
            },
        };
    }

    /// Does what `resolution` says with a slot, and says whether that leaves it answered.
    fn resolve(&mut self, waiter: Waiter, resolution: Resolution, now: Instant) -> bool {
        let oldest = self.window.oldest();
        let record = self.window.record(waiter.record);
        let http = record.http();
        let slot = &mut record.requests.slots[waiter.slot as usize];
        let RequestSlot::Unanswered(request, awaited) = slot else {
            return true;
        };
        match resolution {
            Resolution::AskAgain => {
                let resolution =
                    self.resolver
                        .ask(request, waiter, &record.capsule.location, oldest, now);
                return self.resolve(waiter, resolution, now);
            }
            Resolution::Pending(id) => {
                *awaited = Some(id);
                return false;
            }
            Resolution::Answered {
                outcome,
                bytes,
                share_until,
            } => {
                let shared = |expires| {
                    SharedAnswer::new(
                        waiter.step as usize,
                        &request.values,
                        &outcome,
                        expires,
                        now,
                    )
                };
                self.commands
                    .extend(share_until.and_then(shared).map(Command::Share));
                // Past its bound the record will fail, so it holds on to no more answers.
                let added = (*outcome).as_ref().map_or(0, Extraction::value_bytes);
                let total = record.requests.answer_bytes as usize + added;
                record.requests.answer_bytes = u32::try_from(total).unwrap_or(u32::MAX);
                let (outcome, bytes) = match record.requests.is_list.then(|| http.check_size(total))
                {
                    Some(Err(failure)) => (Err(failure).into(), 0),
                    _ => (outcome, bytes),
                };
                *slot = RequestSlot::answered(outcome);
                self.window.charge_answer(waiter.record, bytes);
            }
        }
        true
    }

    pub(super) fn deliver(&mut self, deliveries: Vec<Delivery>, now: Instant) {
        let mut resolved = Vec::new();
        for mut delivery in deliveries {
            let (entry, own) = (delivery.receipt.take(), resolved.len());
            self.resolver.deliver(delivery, now, &mut resolved);
            if let Some(entry) = entry {
                let record = self.window.record(resolved[own].0.record);
                record
                    .side_effects
                    .get_or_insert_default()
                    .receipts
                    .extend(entry.receipt);
            }
        }
        for (waiter, resolution) in resolved {
            if !self.resolve(waiter, resolution, now) {
                continue;
            }
            match &mut self.window.record(waiter.record).state {
                RecordState::Waiting {
                    unanswered: unanswered @ 2..,
                    ..
                } => *unanswered -= 1,
                state => {
                    *state = RecordState::Answered;
                    self.waiting[waiter.step as usize] -= 1;
                    self.advance(waiter.record, now);
                }
            }
        }
    }

    fn take_answers(&mut self, position: u64) {
        let (plan, must_defer) = (self.plan, self.must_defer(position));
        let record = self.window.record(position);
        let http = record.http();
        let save = http
            .save
            .as_ref()
            .zip(http.endpoint.staging.as_ref())
            .filter(|_| !plan.dry_run);
        let is_last = save.is_none()
            && plan.steps[record.step() + 1..]
                .iter()
                .all(|step| step.http().is_none());
        if must_defer && !is_last {
            self.deferred.insert(position);
            return;
        }
        if let Some(change) = record
            .change
            .as_mut()
            .filter(|_| !http.endpoint.policy.side_effects)
        {
            change.add_answers(&record.requests);
        }
        if is_last {
            record.state = RecordState::LastAnswered;
            return;
        }
        let Some((save, staging)) = save else {
            return self.resume(position, Ok(()));
        };
        let (requests, seed) = (&mut record.requests, self.workspace.uuid_seed);
        let files = requests
            .all_matched(&self.workspace.answers)
            .and_then(|_| http.name_files(&save.template, &record.capsule, requests, seed));
        let is_unchanged = self
            .committer
            .marks
            .is_unchanged_so_far(record.change.as_deref());
        match files {
            Ok(files) if !files.is_empty() && !is_unchanged => {
                record.state = RecordState::Saving;
                let owner = || format!("{}/{}", record.capsule.location.uuid(seed), record.step());
                self.saving += 1;
                self.saves.push(SaveJob {
                    record: position,
                    files,
                    staging,
                    overwrite: save.overwrite,
                    owner: plan.resume.then(owner),
                });
            }
            files => self.resume(position, files.map(drop)),
        }
    }

    pub(super) fn saved(&mut self, position: u64, result: Result<(), SaveError>, now: Instant) {
        self.saving -= 1;
        match result {
            Ok(()) => self.resume(position, Ok(())),
            Err(SaveError::Failed(failure)) => self.resume(position, Err(failure)),
            // Only a lookup shares its download, so the step may start again.
            Err(SaveError::Lost) => {
                let record = self.window.record(position);
                if let Some(change) = &mut record.change {
                    change.remove_answers(&record.requests);
                }
                record.advance(&mut self.workspace);
            }
        }
        self.advance(position, now);
    }

    fn resume(&mut self, position: u64, saved: Result<(), Failure>) {
        let record = self.window.record(position);
        record.resume(saved, &mut self.workspace);
        record.capsule.data.shrink(false);
        self.window.reweigh(position);
    }

    /// Applying answers copies them, so while memory is short only the oldest record does.
    fn must_defer(&self, position: u64) -> bool {
        let stage = self.window.stage_of(position);
        self.window.is_over_budget(stage) && position != self.window.oldest_in(stage)
    }

    /// The request that the oldest record of a stage waits for; of several, the first.
    pub(super) fn oldest_request(&mut self, stage: usize) -> Option<RequestId> {
        let oldest = self.window.oldest_in(stage);
        self.window.get(oldest)?.record()?;
        let record = self.window.record(oldest);
        let RecordState::Waiting { first, .. } = &mut record.state else {
            return None;
        };
        loop {
            match record.requests.slots[*first as usize] {
                RequestSlot::Unanswered(_, id) => return id,
                _ => *first += 1,
            }
        }
    }
}
