//! The window of records, and every decision about them: when to read, ask, send and write.
//!
//! It does no I/O and reads no clock. It takes [`Event`]s, and each [`Pipeline::tick`] leaves
//! [`Command`]s for the runtime. While the window holds a record, some command is unanswered or
//! `wake_at` is set; the simulation in `tests.rs` checks that.

mod advance;
mod changes;
mod committer;
mod dispatch;
mod finished;
mod item;
mod message;
mod pages;
mod record;
mod replay;
mod scanner;
mod side_effects;
mod split;
#[cfg(test)]
mod tests;
mod window;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

pub use self::finished::FinishedRecords;
pub use self::message::{Command, Event, StopCause};
pub use self::replay::EarlierRuns;
pub use self::scanner::{ScannedChunk, Scanner};
pub use self::window::WindowEntry;

use self::committer::Committer;
use self::record::RecordState;
use self::side_effects::SideEffectOrder;
use self::window::Window;
use crate::capsule::Location;
use crate::fetch::Completion;
use crate::host::Demand;
use crate::output::{Progress, SaveJob, item_numbers};
use crate::pool::Pool;
use crate::resolve::Resolver;
use crate::settings::Plan;
use crate::step::{JournalEntry, Workspace};

pub struct Pipeline {
    plan: &'static Plan,
    pub window: Window,
    pub resolver: Resolver,
    pub committer: Committer,
    pub input: InputState,
    workspace: Workspace,
    side_effects: Vec<SideEffectOrder>,
    earlier: EarlierRuns,
    /// Answered, and left so while memory is short.
    deferred: BTreeSet<u64>,
    /// By step, how many records wait for answers.
    waiting: Vec<usize>,
    /// Under `--unordered`, the entries in the order that they became ready.
    ready: VecDeque<u64>,
    /// Under `--limit`, how many more items the last split may give.
    items_left: Option<u64>,
    saves: Vec<SaveJob>,
    /// Records whose files are being saved.
    pub saving: usize,
    /// Set by the runtime: the workers have so much to do that reading on would only take memory.
    pub is_saturated: bool,
    /// Set by the runtime: the most requests that may be in flight.
    pub jobs: usize,
    phase: Phase,
    pub commands: Vec<Command>,
    pub demand: Demand,
    /// When to call `tick` even if nothing happens.
    pub wake_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Running,
    /// Nothing more is read or sent, but records that finish are written.
    Draining,
    Stopped,
}

#[derive(Default)]
pub struct InputState {
    /// Scanners finish out of order.
    arrived: BTreeMap<u64, anyhow::Result<Option<ScannedChunk>>>,
    next: u64,
    pub has_ended: bool,
    error: Option<anyhow::Error>,
    busy_at: Option<Instant>,
    /// Under `--poll`, the next chunk is asked for only once the window is empty.
    is_scan_deferred: bool,
    pub records: u64,
    pub consumed: u64,
}

impl Pipeline {
    /// The runtime reads the first chunks unasked. Each that is taken in leads to one `Scan`.
    pub fn new(
        plan: &'static Plan,
        progress: Progress,
        earlier: EarlierRuns,
        pool: &'static Pool,
    ) -> Self {
        let with_side_effects = || {
            plan.endpoints()
                .filter(|endpoint| endpoint.policy.side_effects)
        };
        let committer = Committer::new(plan, progress, pool);
        let (seed, written) = (
            committer.progress.uuid_seed,
            committer.filling.tally.run.records,
        );
        Self {
            plan,
            items_left: plan
                .bill
                .limit
                .filter(|_| plan.splits() > 0)
                .map(|limit| limit.saturating_sub(written)),
            window: Window::new(1 + plan.splits()),
            resolver: Resolver::new(plan),
            workspace: plan.workspace(seed),
            committer,
            input: InputState::default(),
            side_effects: with_side_effects()
                .map(|endpoint| {
                    SideEffectOrder::new(
                        endpoint,
                        plan.steps[endpoint.step].stage,
                        with_side_effects().count(),
                    )
                })
                .collect(),
            earlier,
            deferred: BTreeSet::new(),
            waiting: vec![0; plan.steps.len()],
            ready: VecDeque::new(),
            saves: Vec::new(),
            saving: 0,
            is_saturated: false,
            jobs: plan.jobs(),

            phase: Phase::Running,
            commands: Vec::new(),
            demand: Demand::default(),
            wake_at: None,
        }
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Scanned(index, chunk) => drop(self.input.arrived.insert(index, chunk)),
            Event::Completed(Completion {
                step, deliveries, ..
            }) => {
                let mut orders = self.side_effects.iter_mut();
                if let Some(order) = orders.find(|order| order.endpoint.step == step) {
                    order.unfinished -= 1;
                }
                self.deliver(deliveries, now);
            }
            Event::Requeued(job) => self.resolver.ready.push_back(job),
            Event::CacheRead(findings) => {
                let hits = self
                    .resolver
                    .cache_read(findings, self.window.oldest(), now);
                self.deliver(hits, now);
            }
            Event::Saved(results) => {
                for (position, result) in results {
                    self.saved(position, result, now);
                }
            }
            Event::Written => self.committer.written(),
        }
    }

    /// Does all that the events so far allow. With `flush`, a batch that is not full is written too.
    pub fn tick(&mut self, flush: bool, now: Instant) {
        loop {
            self.commit();
            let is_running = self.phase == Phase::Running;
            if !(self.catch_up(now) || is_running && (self.admit(now) || self.dispatch(now))) {
                break;
            }
        }
        if !self.saves.is_empty() {
            self.commands
                .push(Command::Save(std::mem::take(&mut self.saves)));
        }
        if flush && self.committer.can_send() {
            self.committer.flush(&mut self.commands);
        }
        self.committer.report(&mut self.commands);
        if self.window.is_empty() {
            self.commands
                .extend(std::mem::take(&mut self.input.is_scan_deferred).then_some(Command::Scan));
            if let Some(error) = self.input.error.take() {
                self.commands.push(Command::Stop(
                    StopCause::Unreadable(format!("{error:#}")),
                    None,
                ));
            }
        }
    }

    pub fn halt(&mut self, phase: Phase) {
        self.phase = self.phase.max(phase);
        self.wake_at = None;
    }

    /// Every record has been committed.
    pub fn is_done(&self) -> bool {
        self.input.has_ended && self.window.is_empty()
            || self.items_left == Some(0) && self.window.len_of(self.window.last_stage()) == 0
    }

    fn has_room(&self, stage: usize) -> bool {
        self.window.has_room(stage, 2 * self.jobs)
    }

    /// The oldest record is ready, and waits only for the writer.
    pub fn is_output_stalled(&self) -> bool {
        self.window
            .get(self.window.oldest_in(self.window.last_stage()))
            .is_some_and(WindowEntry::is_ready)
    }

    fn is_reading_blocked(&self) -> bool {
        !self.has_room(0) || self.is_output_stalled()
    }

    pub fn wants_input(&self) -> bool {
        !self.input.has_ended && !self.is_saturated && !self.is_reading_blocked()
    }

    /// Takes in the next chunk, if it has arrived and there is room for it.
    fn admit(&mut self, now: Instant) -> bool {
        let next = self.input.arrived.get(&self.input.next);
        if next.is_none_or(|chunk| matches!(chunk, Ok(Some(_))) && !self.wants_input()) {
            return false;
        }
        let input = &mut self.input;
        let mut chunk = match input.arrived.remove(&input.next) {
            Some(Ok(Some(chunk))) => chunk,
            end => {
                (input.has_ended, input.error) = (true, end.and_then(Result::err));
                return true;
            }
        };
        (input.next, input.records, input.consumed) =
            (input.next + 1, chunk.records, chunk.consumed);
        input.busy_at = chunk.is_busy.then_some(now);
        input.is_scan_deferred = self.plan.poll.is_some();
        self.commands
            .extend((!input.is_scan_deferred).then_some(Command::Scan));
        self.committer
            .filling
            .tally
            .add_cache_hits(&mut chunk.cache_hits);
        for entry in chunk.entries {
            let position = self.window.push(0, entry);
            self.enter(position, now);
        }
        true
    }

    fn commit(&mut self) {
        self.committer
            .filling
            .tally
            .add_cache_hits(&mut self.resolver.cache_hits);
        while self.phase != Phase::Stopped {
            let out_of_order = self
                .ready
                .front()
                .filter(|_| !self.committer.is_inside_record);
            let position = out_of_order
                .copied()
                .unwrap_or(self.window.oldest_in(self.window.last_stage()));
            let next = self.window.get(position).filter(|entry| entry.is_ready());
            if !next.is_some_and(|entry| self.committer.make_room(entry, &mut self.commands)) {
                break;
            }
            self.ready.pop_front_if(|first| *first == position);
            let mut record = match self.window.take(position) {
                WindowEntry::Record(record) => record,
                WindowEntry::Finished(records) => {
                    self.committer.commit_finished(records);
                    continue;
                }
            };
            if record.state == RecordState::LastAnswered {
                record.resume(Ok(()), &mut self.workspace);
            }
            if !record.failures.is_empty() {
                self.earlier.hand_over(
                    record.capsule.location.number,
                    &record.item_positions,
                    &mut record.side_effects,
                );
            }
            if let Err(cause) = self.committer.commit(&record) {
                self.halt(Phase::Stopped);
                // Whoever resumes after `--max-failures` has mended the cause, and wants another try.
                if record.side_effects.is_some() {
                    let (record, step, item) = (
                        record.capsule.location.number,
                        0,
                        item_numbers(&record.item_positions),
                    );
                    self.commands.push(Command::Journal(JournalEntry {
                        record,
                        step,
                        input: 0,
                        item,
                        receipt: None,
                    }));
                }
                self.commands
                    .push(Command::Stop(cause, Some(record.capsule.location)));
            }
        }
    }

    /// The first record that is not known to be written.
    pub fn first_unwritten(&self) -> Option<&Location> {
        let arrived = || {
            self.input
                .arrived
                .get(&self.input.next)?
                .as_ref()
                .ok()?
                .as_ref()?
                .entries
                .first()
        };
        let oldest = || {
            self.window
                .get(self.window.oldest())
                .or_else(arrived)?
                .location()
        };
        self.committer.first_unwritten().or_else(oldest)
    }

    /// The last record, from `first` on, whose side effect may have been sent.
    pub fn last_side_effect(&self, first: &Location) -> Option<Location> {
        let last = self
            .side_effects
            .iter()
            .filter_map(|order| order.last_sent(first));
        last.max_by_key(|record| record.number).cloned()
    }
}
