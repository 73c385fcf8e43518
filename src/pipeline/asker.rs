//! Passes the requests of the records in the window to the resolver, and puts each outcome in its slot.

use std::time::Instant;

use super::execution::{Asking, State};
use super::window::{Window, WindowEntry};
use crate::operation::Slot;
use crate::plan::Plan;
use crate::resolve::{Delivery, Question, RequestId, Resolution, Resolver, SharedAnswer, Waiter};
use crate::response::Extraction;

pub struct Asker {
    pub resolver: Resolver,
    /// By step, how many records wait for answers.
    pub waiting: Vec<usize>,
    /// The step of each request that was not sent, since the tally last took them.
    pub cache_hits: Vec<usize>,
    /// The answers that the scanners are yet to get.
    pub to_share: Vec<SharedAnswer>,
}

/// A record with many lookups has only so many under way, so that few are wasted if one of them fails.
/// A batch must fill, and side effects are sent whatever becomes of the others.
fn most_under_way(question: &Question) -> Option<u32> {
    let is_bounded = !question.has_side_effects() && question.endpoint.batching.is_none();
    is_bounded.then_some(2 * question.endpoint.policy.jobs as u32)
}

impl Asker {
    pub fn new(plan: &Plan) -> Self {
        let steps = plan.program.steps.len();
        Self {
            resolver: Resolver::new(steps, plan.cache_memory, plan.cache.is_some(), plan.dry_run),
            waiting: vec![0; steps],
            cache_hits: Vec::new(),
            to_share: Vec::new(),
        }
    }

    /// Begins to ask for the record's unanswered slots. The record is then asking, or resumable.
    pub fn ask(&mut self, window: &mut Window, position: u64, now: Instant) {
        self.waiting[window.execution(position).step().index] += 1;
        self.ask_more(window, position, Asking::default(), now);
    }

    /// Says whether the record has all the outcomes that it needs.
    fn ask_more(
        &mut self,
        window: &mut Window,
        position: u64,
        mut asking: Asking,
        now: Instant,
    ) -> bool {
        let execution = window.execution(position);
        let (question, slots) = (
            execution.step().question(),
            execution.record.answers.slots.len() as u32,
        );
        let most = most_under_way(question);
        while asking.asked < slots
            && most.is_none_or(|most| asking.under_way < most && !asking.has_failed)
        {
            let waiter = Waiter {
                question,
                record: position,
                slot: asking.asked,
            };
            asking.asked += 1;
            asking.under_way += 1;
            self.resolve(window, waiter, Resolution::AskAgain, &mut asking, now);
        }
        if asking.under_way > 0 {
            window.execution(position).state = State::Asking(asking);
            return false;
        }
        self.waiting[question.step()] -= 1;
        window.execution(position).state = State::Resumable;
        true
    }

    /// Does what `resolution` says with a slot that counts as under way.
    fn resolve(
        &mut self,
        window: &mut Window,
        waiter: Waiter,
        resolution: Resolution,
        asking: &mut Asking,
        now: Instant,
    ) {
        let oldest = window.oldest();
        let execution = window.execution(waiter.record);
        let (answers, location) = (
            &mut execution.record.answers,
            &execution.record.capsule.location,
        );
        let is_list = answers.is_list();
        let slot = &mut answers.slots[waiter.slot as usize];
        let Slot::Unanswered(request) = slot else {
            asking.under_way -= 1;
            return;
        };
        let mut answered = match resolution {
            Resolution::Answered(answered) => answered,
            Resolution::Pending(id) => {
                request.awaited = Some(id);
                return;
            }
            Resolution::AskAgain => {
                let resolution = self.resolver.ask(request, waiter, location, oldest, now);
                return self.resolve(window, waiter, resolution, asking, now);
            }
        };
        let step = waiter.question.step();
        if let Some(expires) = answered.share_until {
            self.to_share.extend(SharedAnswer::new(
                step,
                &request.values,
                &answered.outcome,
                expires,
                now,
            ));
        }
        if answered.is_hit {
            self.cache_hits.push(step);
        } else {
            execution.has_paid = true;
        }
        if is_list {
            let selected = (*answered.outcome)
                .as_ref()
                .ok()
                .and_then(Extraction::selected);
            let bytes =
                asking.bytes as usize + selected.map_or(0, |selected| selected.value_bytes());
            asking.bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
            // Past its bound the record will fail, so it holds on to no more answers.
            if let Err(failure) = waiter.question.check_list_size(bytes) {
                answered.outcome = Err(failure).into();
                answered.bytes = 0;
            }
        }
        asking.has_failed |= answered.outcome.is_err();
        asking.under_way -= 1;
        *slot = Slot::Answered(answered.outcome);
        window.charge_answer(waiter.record, answered.bytes);
    }

    /// Returns the positions of the records that now have all their outcomes. `is_hit` says that the
    /// deliveries come from the cache file.
    pub fn deliver(
        &mut self,
        window: &mut Window,
        deliveries: Vec<Delivery>,
        is_hit: bool,
        now: Instant,
    ) -> Vec<u64> {
        let mut resolved = Vec::new();
        for mut delivery in deliveries {
            if let Some(receipt) = delivery.receipt.take().and_then(|entry| entry.receipt) {
                let position = self.resolver.first_waiter(delivery.id).record;
                window.charge_answer(position, receipt.weight());
                window
                    .execution(position)
                    .side_effects
                    .get_or_insert_default()
                    .receipts
                    .push(receipt);
            }
            self.resolver.deliver(delivery, is_hit, now, &mut resolved);
        }
        let mut answered = Vec::new();
        for (waiter, resolution) in resolved {
            let State::Asking(mut asking) = window.execution(waiter.record).state else {
                unreachable!("a record asks until none of its requests is under way");
            };
            self.resolve(window, waiter, resolution, &mut asking, now);
            if self.ask_more(window, waiter.record, asking, now) {
                answered.push(waiter.record);
            }
        }
        answered
    }
}

/// The request that the oldest record of a stage waits for. Of several, it is the first.
pub fn oldest_request(window: &mut Window, stage: usize) -> Option<RequestId> {
    let oldest = window.oldest_in(stage);
    window.get(oldest).and_then(WindowEntry::execution)?;
    let execution = window.execution(oldest);
    let State::Asking(asking) = &mut execution.state else {
        return None;
    };
    loop {
        match &execution.record.answers.slots[asking.first as usize] {
            Slot::Unanswered(request) => return request.awaited,
            _ => asking.first += 1,
        }
    }
}
