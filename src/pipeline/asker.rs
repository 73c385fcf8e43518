//! Passes the requests of the records in the window to the resolver, and puts each outcome in its slot.
//! The window holds the records between reading and writing, and a record has one slot for each request
//! that it makes at a step.

use std::time::Instant;

use super::execution::{Asking, Execution, State};
use super::side_effect_log::SideEffectLog;
use super::window::{Window, WindowEntry};
use crate::operation::Slot;
use crate::plan::Plan;
use crate::resolve::{Delivery, Question, RequestId, Resolution, Resolver, SharedAnswer, Waiter};
use crate::response::Extraction;

pub struct Asker {
    pub resolver: Resolver,
    /// By step, how many records wait for answers.
    pub waiting: Vec<usize>,
    /// One step index for each request that was answered without being sent. The pipeline drains
    /// this into the tally.
    pub cache_hits: Vec<usize>,
    /// Often-used answers that have yet to be sent to the scanners, the threads that read the input.
    pub to_share: Vec<SharedAnswer>,
}

/// The most requests that one record may have under way at once. Lookups are limited, so that few
/// are wasted if one fails and so fails the record. There is no limit for batches, which need many
/// values to fill, or for side effects (requests that may not be repeated), which are all sent even if
/// one fails.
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

    /// Begins to ask for the record's unanswered slots. Its state is then `Asking`, or `CanProceed`
    /// if every outcome was at hand.
    pub fn ask(&mut self, window: &mut Window, position: u64, now: Instant) {
        self.waiting[window.execution(position).step().index] += 1;
        self.ask_more(window, position, Asking::default(), now);
    }

    /// Asks for as many more of the record's slots as may be under way. Says whether the record now
    /// has all the outcomes that it needs.
    fn ask_more(
        &mut self,
        window: &mut Window,
        position: u64,
        mut asking: Asking,
        now: Instant,
    ) -> bool {
        let execution = window.execution(position);
        let question = execution.step().question();
        let slots = execution.record.answers.slots.len() as u32;
        let most = most_under_way(question);
        while asking.asked < slots
            && most.is_none_or(|most| asking.under_way < most && !asking.has_failed)
        {
            let waiter = Waiter {
                question,
                position,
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
        let execution = window.execution(position);
        execution.state = State::CanProceed;
        if question.has_side_effects() {
            note_outcomes(execution);
        }
        true
    }

    /// Applies `resolution` to the waiter's slot: stores the outcome, notes the request to wait
    /// for, or asks the resolver. The caller has already counted the slot in `asking.under_way`.
    fn resolve(
        &mut self,
        window: &mut Window,
        waiter: Waiter,
        resolution: Resolution,
        asking: &mut Asking,
        now: Instant,
    ) {
        let oldest = window.oldest();
        let execution = window.execution(waiter.position);
        let answers = &mut execution.record.answers;
        let location = &execution.record.capsule.location;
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
        if let Some(expires) = answered.share_until
            && !waiter.question.reuse.is_changed_by_writes
        {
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
            // Once its answers together exceed `--max-response`, the record will fail. So further
            // answers are dropped here, and take no memory.
            if let Err(failure) = waiter.question.check_list_size(bytes) {
                answered.outcome = Err(failure).into();
                answered.bytes = 0;
            }
        }
        asking.has_failed |= answered.outcome.is_err();
        asking.under_way -= 1;
        *slot = Slot::Answered(answered.outcome);
        window.charge_answer(waiter.position, answered.bytes);
    }

    /// Returns the positions in the window of the records that now have all their outcomes. `is_hit`
    /// says that the deliveries come from the cache file.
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
                let position = self.resolver.first_waiter(delivery.id).position;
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
            let State::Asking(mut asking) = window.execution(waiter.position).state else {
                unreachable!("a record asks until none of its requests is under way");
            };
            self.resolve(window, waiter, resolution, &mut asking, now);
            if self.ask_more(window, waiter.position, asking, now) {
                answered.push(waiter.position);
            }
        }
        answered
    }
}

/// The request that holds up the oldest record of a stage, which is a part of the steps that ends at a
/// split or at the last step. If the record waits for several requests, this is the first of them.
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

/// Notes whether the service has done all that the current step asked. It may have, though the
/// step fails on the answers, and `--once` must not send the request again then.
fn note_outcomes(execution: &mut Execution) {
    let answers = &execution.record.answers;
    let acted = |log: &SideEffectLog| log.acted() - log.acted_before(execution.record.step.index);
    let is_carried_out = answers.failure().is_none()
        || execution.side_effects.as_deref().map_or(0, acted) >= answers.slots.len();
    if let Some(once) = execution.record.once_key() {
        once.is_carried_out |= is_carried_out;
    }
}
