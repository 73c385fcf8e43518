//! Moves the records in the window from step to step.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use crossbeam_channel::Sender;

use super::changes::{self, Marks};
use super::saver::SaveJob;
use super::shortcut::Tipster;
use super::window::{Slot, State, Window};
use crate::failure::Failure;
use crate::resolve::{Asked, Context, Lookups, Notice, Resolution, Waiter};
use crate::settings::Plan;
use crate::step::{RequestSlot, Stage, Workspace};

pub struct Flow {
    plan: &'static Plan,
    context: &'static Context,
    pub window: Window,
    pub lookups: Lookups,
    pub workspace: Workspace,
    pub marks: Marks,
    tipster: Option<Tipster>,
    saver: Sender<SaveJob>,
    pub saving: usize,
    /// Each step with side effects, and the record whose turn it is there.
    turns: Vec<(usize, u64)>,
    /// Answered, and left so while memory is short, since going on copies the answer.
    deferred: BTreeSet<u64>,
    /// By lane, how many records wait.
    waiting: Vec<usize>,
    /// Under `--unordered`, the records in the order that they finished.
    pub finished: VecDeque<u64>,
    resolved: Vec<Resolution>,
}

impl Flow {
    pub fn new(
        plan: &'static Plan,
        context: &'static Context,
        lookups: Lookups,
        saver: Sender<SaveJob>,
        tipster: Option<Tipster>,
    ) -> Self {
        Self {
            plan,
            context,
            window: Window::default(),
            lookups,
            workspace: Workspace::new(&plan.steps, context.uuid_seed),
            marks: Marks::new(context.uuid_seed),
            tipster,
            saver,
            saving: 0,
            turns: plan
                .endpoints()
                .filter(|endpoint| endpoint.policy.side_effects)
                .map(|endpoint| (endpoint.step, 0))
                .collect(),
            deferred: BTreeSet::new(),
            waiting: plan.endpoints().map(|_| 0).collect(),
            finished: VecDeque::new(),
            resolved: Vec::new(),
        }
    }

    pub fn admit(&mut self, slot: Box<Slot>, now: Instant) {
        let place = self.window.push(slot);
        self.drive(place, now);
    }

    /// Returns the reason, if the run must stop.
    pub fn receive(&mut self, notice: Notice, now: Instant) -> Option<String> {
        let mut resolved = std::mem::take(&mut self.resolved);
        let stop = self.lookups.receive(notice, now, &mut resolved);
        for resolution in resolved.drain(..) {
            let waiter = match resolution {
                Resolution::Answered {
                    waiter,
                    outcome,
                    bytes,
                } => {
                    self.window.charge_answer(waiter.slot, bytes);
                    self.window.slot(waiter.slot).passage.need.cells[waiter.cell as usize] =
                        RequestSlot::answered(outcome);
                    waiter
                }
                Resolution::AskAgain(waiter) if self.ask_cell(waiter, now).is_some() => continue,
                Resolution::AskAgain(waiter) => waiter,
            };
            let slot = self.window.slot(waiter.slot);
            if let State::Waiting {
                unanswered: unanswered @ 2..,
                ..
            } = &mut slot.state
            {
                *unanswered -= 1;
            } else {
                slot.state = State::Answered;
                self.waiting[waiter.lane as usize] -= 1;
                self.drive(waiter.slot, now);
            }
        }
        self.resolved = resolved;
        stop
    }

    pub fn saved(&mut self, place: u64, result: Result<(), Failure>, now: Instant) {
        self.saving -= 1;
        self.resume(place, result);
        self.drive(place, now);
    }

    /// Moves what was waiting for its turn or for memory, and says whether anything moved.
    pub fn catch_up(&mut self, now: Instant) -> bool {
        let mut moved = false;
        while let Some(place) = self
            .deferred
            .first()
            .copied()
            .filter(|place| !self.must_defer(*place))
        {
            self.deferred.remove(&place);
            self.drive(place, now);
            moved = true;
        }
        for index in 0..self.turns.len() {
            let (step, from) = self.turns[index];
            let mut place = from.max(self.window.oldest());
            while place < self.window.end() && self.pass_turn(step, place, now) {
                place += 1;
                moved = true;
            }
            self.turns[index].1 = place;
        }
        moved
    }

    /// False while this record has yet to reach the step.
    fn pass_turn(&mut self, step: usize, place: u64, now: Instant) -> bool {
        let Some(slot) = self
            .window
            .get(place)
            .filter(|slot| !slot.is_ready() && slot.passage.step() <= step)
        else {
            return true;
        };
        if slot.state != State::Queuing || slot.passage.step() < step {
            return false;
        }
        if self.marks.is_unchanged_so_far(slot) {
            self.finish(place, State::Unchanged);
            return true;
        }
        let record = &slot.passage.capsule.location;
        if self
            .context
            .journal
            .as_ref()
            .and_then(|journal| journal.sent_before())
            .is_some_and(|last| record.number <= last)
        {
            self.context.reporter.say(&format!(
                "{record}: its request may have been sent before the stop, and is sent again"
            ));
        }
        self.ask(place, now);
        self.drive(place, now);
        true
    }

    /// Takes a record as far as it can go without waiting.
    fn drive(&mut self, place: u64, now: Instant) {
        let steps = &self.plan.steps;
        loop {
            let slot = self.window.slot(place);
            match slot.state {
                State::Moved if slot.passage.stage != Stage::AtStep => {
                    return self.finish(place, State::Finished);
                }
                State::Moved if slot.passage.http(steps).endpoint.policy.side_effects => {
                    slot.state = State::Queuing
                }
                State::Moved => self.ask(place, now),
                State::Answered => {
                    if !self.take_answers(place) {
                        return;
                    }
                }
                _ => return,
            }
        }
    }

    fn ask(&mut self, place: u64, now: Instant) {
        let passage = &self.window.slot(place).passage;
        let (lane, cells) = (
            passage.http(&self.plan.steps).endpoint.lane,
            passage.need.cells.len(),
        );
        let (mut unanswered, mut order) = (0, place);
        for cell in 0..cells as u32 {
            if let Some(queued) = self.ask_cell(
                Waiter {
                    slot: place,
                    cell,
                    lane: lane as u32,
                },
                now,
            ) {
                unanswered += 1;
                order = order.max(queued);
            }
        }
        self.waiting[lane] += usize::from(unanswered > 0);
        self.window.slot(place).state = if unanswered > 0 {
            State::Waiting { unanswered, order }
        } else {
            State::Answered
        };
    }

    /// Returns the request's place in the queue, if the cell must wait.
    fn ask_cell(&mut self, waiter: Waiter, now: Instant) -> Option<u64> {
        let passage = &mut self.window.slot(waiter.slot).passage;
        let cell = &mut passage.need.cells[waiter.cell as usize];
        let RequestSlot::Asking(ask) = cell else {
            return None;
        };
        match self
            .lookups
            .ask(ask, waiter, &passage.capsule.location, now)
        {
            Asked::Known {
                outcome,
                popular_until,
            } => {
                if let (Some(tipster), Some(expires)) = (&self.tipster, popular_until) {
                    tipster.tip(passage.capsule.data(), &outcome, expires, now);
                }
                *cell = RequestSlot::answered(outcome);
            }
            Asked::Pending { order } => return Some(order),
        }
        None
    }

    /// Says whether the record has moved on to its next step.
    fn take_answers(&mut self, place: u64) -> bool {
        let (plan, must_defer) = (self.plan, self.must_defer(place));
        let slot = self.window.slot(place);
        let http = slot.passage.http(&plan.steps);
        let is_last =
            slot.passage.step() + 1 == plan.steps.len() && http.save.is_none() && !plan.dry_run;
        if must_defer && !is_last {
            self.deferred.insert(place);
            return false;
        }
        if !http.endpoint.policy.side_effects {
            changes::note_answers(slot);
        }
        if is_last {
            self.finish(place, State::Finished);
            return false;
        }
        if plan.dry_run {
            slot.passage.pass_over(&mut self.workspace);
            slot.state = State::Moved;
            return true;
        }
        match (slot.passage.name_files(&self.workspace), &http.save) {
            (Ok(files), Some(save))
                if !files.is_empty() && !self.marks.is_unchanged_so_far(slot) =>
            {
                slot.state = State::Saving;
                self.saving += 1;
                let owner = plan.resume.then(|| {
                    let id = slot.passage.capsule.location.uuid(self.context.uuid_seed);
                    format!("{id}/{}", slot.passage.step())
                });
                self.saver
                    .send(SaveJob {
                        slot: place,
                        files,
                        overwrite: save.overwrite,
                        owner,
                    })
                    .ok();
                false
            }
            (files, _) => {
                self.resume(place, files.map(drop));
                true
            }
        }
    }

    fn resume(&mut self, place: u64, saved: Result<(), Failure>) {
        let slot = self.window.slot(place);
        slot.passage.resume(saved, &mut self.workspace);
        slot.state = State::Moved;
        self.window.reweigh(place);
    }

    fn must_defer(&self, place: u64) -> bool {
        self.window.is_over_budget() && place != self.window.oldest()
    }

    fn finish(&mut self, place: u64, state: State) {
        let slot = self.window.slot(place);
        slot.state = state;
        // The pieces of an oversized record must stay together.
        if self.plan.unordered && slot.piece.is_none() {
            self.finished.push_back(place);
        }
    }

    /// The lane that the oldest record waits on, and its latest place in the queue.
    pub fn oldest_wait(&self) -> Option<(usize, u64)> {
        let slot = self.window.get(self.window.oldest())?;
        let State::Waiting { order, .. } = slot.state else {
            return None;
        };
        Some((slot.passage.http(&self.plan.steps).endpoint.lane, order))
    }

    pub fn first_waiting_lane(&self) -> usize {
        self.waiting.iter().take_while(|count| **count == 0).count()
    }
}
