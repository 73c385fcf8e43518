//! Moves the records in the window forward: starts whatever a record's operation waits for, and
//! runs its next operations once that has come. The window holds the records between reading and
//! writing, each at a numbered position. It has a queue for each stage: the steps up to a split, or
//! those after the last split.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use super::asker::Asker;
use super::claims::{Claims, LONGEST_WAIT};
use super::earlier::{EarlierRuns, repeat_warning};
use super::entries::EntryBuilder;
use super::execution::State;
use super::items::end_split;
use super::kept_lookups::{self, KeptLookups};
use super::listings::{self, ListingStarts};
use super::locks::Locks;
use super::message::Command;
use super::saves::Saves;
use super::side_effects::SideEffects;
use super::splitter::Splitter;
use super::turns::Turns;
use super::window::{Window, WindowEntry};
use crate::cache::{ClaimResult, FileKey, StoredMark};
use crate::failure::{Failure, Kind};
use crate::input::FrameKind;
use crate::operation::{Lock, Wait};
use crate::output::{Progress, SaveError};
use crate::plan::Plan;
use crate::pool::Pool;
use crate::resolve::Delivery;

pub struct Driver {
    plan: &'static Plan,
    pub window: Window,
    pub asker: Asker,
    pub side_effects: SideEffects,
    turns: Turns,
    locks: Locks,
    pub claims: Claims,
    lookups: KeptLookups,
    pub earlier: EarlierRuns,
    pub listings: ListingStarts,
    pub builder: EntryBuilder,
    /// The positions of records that have what they waited for, but are held back while memory is
    /// short.
    deferred: BTreeSet<u64>,
    /// Under `--unordered`, the positions of the entries that are ready to write, the earliest to
    /// be ready first.
    pub ready: VecDeque<u64>,
    pub splitter: Splitter,
    pub saves: Saves,
    unread_marks: Vec<(u64, FileKey)>,
    warnings: Vec<String>,
}

impl Driver {
    /// `written` is how many records earlier runs have counted.
    pub fn new(
        plan: &'static Plan,
        progress: &Progress,
        written: u64,
        mut earlier: EarlierRuns,
        pool: &'static Pool,
    ) -> Self {
        Self {
            plan,
            window: Window::new(1 + plan.program.splits),
            asker: Asker::new(plan),
            side_effects: SideEffects::new(plan),
            turns: Turns::default(),
            locks: Locks::default(),
            claims: Claims::new(plan),
            lookups: KeptLookups::default(),
            listings: ListingStarts::new(std::mem::take(&mut earlier.listings)),
            earlier,
            builder: EntryBuilder::new(plan, progress, pool),
            deferred: BTreeSet::new(),
            ready: VecDeque::new(),
            splitter: Splitter::new(plan, progress, written),
            saves: Saves::default(),
            unread_marks: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Moves into `commands` all that the records have come to need since the last call.
    pub fn take_commands(&mut self, commands: &mut Vec<Command>) {
        commands.extend(self.splitter.warnings.drain(..).map(Command::Warn));
        commands.extend(self.warnings.drain(..).map(Command::Warn));
        commands.extend(self.lookups.entries.drain(..).map(Command::Journal));
        commands.extend(self.asker.to_share.drain(..).map(Command::Share));
        commands.extend(self.saves.take_command());
        if !self.unread_marks.is_empty() {
            commands.push(Command::ReadMarks(std::mem::take(&mut self.unread_marks)));
        }
    }

    pub fn push(&mut self, stage: usize, entries: Vec<WindowEntry>, now: Instant) {
        for mut entry in entries {
            if let WindowEntry::Record(execution) = &mut entry
                && let Some(mark) = &mut execution.record.mark
            {
                match self.plan.cache {
                    Some(_) => self
                        .unread_marks
                        .push((self.window.end_of(stage), mark.key)),
                    None => mark.stored = StoredMark::Read(None),
                }
            }
            let position = self.window.push(stage, entry);
            self.advance(position, now);
        }
    }

    /// Takes an entry as far as it can go without waiting.
    fn advance(&mut self, position: u64, now: Instant) {
        let stage = self.window.stage_of(position);
        while let Some(execution) = self.window.get(position).and_then(WindowEntry::execution) {
            if let Some(index) = execution.finished_lock() {
                let execution = self.window.execution(position);
                let lock = execution.record.locks.remove(index);
                self.lookups.note(execution, lock.step, true);
                self.release(&lock, now);
                continue;
            }
            if execution.is_ready() {
                // The pieces of an oversized record must be written together, and a record that
                // holds a lock for its items must be committed after them. So these are kept out of
                // `ready`, and are written only when they are the oldest entry.
                if matches!(execution.kind, FrameKind::Oversized { .. })
                    || !execution.record.locks.is_empty()
                {
                    return;
                }
                break;
            }
            // A record waits here if its mark (what the cache file remembers of it) has not been read
            // yet, or if its next operation belongs to a later stage. In that case it goes on when
            // `feed` has moved it to that stage's queue.
            if execution.awaits_mark() || execution.stage() != stage {
                return;
            }
            match execution.state {
                State::Needs(Wait::Turn { is_strict }) => {
                    if !self.turns.arrive(execution, is_strict, position) {
                        return;
                    }
                    self.proceed(position);
                }
                State::Needs(Wait::Lock) => {
                    self.locks.ask(self.window.execution(position), position)
                }
                State::Needs(Wait::Mark) => self.read_mark(position),
                State::Needs(Wait::Claim) => self.claim(position, now),
                State::Needs(Wait::Answers) => self.ask(position, now),
                State::Needs(Wait::Items) => {
                    let execution = self.window.execution(position);
                    self.lookups.note_writing(execution, true);
                    self.splitter
                        .begin(execution, &self.earlier, &mut self.builder.workspace);
                }
                State::Needs(Wait::Files { overwrite }) => {
                    let seed = self.builder.workspace.uuid_seed;
                    self.saves
                        .begin(self.window.execution(position), position, overwrite, seed);
                }
                State::CanProceed if execution.splitting.is_some() => {
                    self.splitter.take_page(&mut self.window, position)
                }
                State::CanProceed if self.must_defer(position) => {
                    self.deferred.insert(position);
                    return;
                }
                State::CanProceed => self.proceed(position),
                State::Locked
                | State::Claiming
                | State::Asking(_)
                | State::ReadingMark
                | State::Saving
                | State::Splitting
                | State::Ended(_) => return,
            }
        }
        // Only the last stage lets records pass each other.
        if self.plan.unordered && stage == self.window.last_stage() {
            self.ready.push_back(position);
        }
    }

    /// Moves on the records that were waiting for memory, for room in the next stage, for a lock or
    /// for their turn in input order. Says whether any moved. `may_feed` allows records and items to
    /// pass from one stage to the next.
    pub fn catch_up(&mut self, may_feed: bool, now: Instant) -> bool {
        let mut has_moved = false;
        while let Some(&position) = self.deferred.first()
            && !self.must_defer(position)
        {
            self.deferred.remove(&position);
            self.advance(position, now);
            has_moved = true;
        }
        for stage in (0..self.window.last_stage()).rev() {
            while may_feed && self.feed(stage, now) {
                has_moved = true;
            }
        }
        while let Some(position) = self.locks.granted.pop_front() {
            self.advance(position, now);
            has_moved = true;
        }
        while let Some(position) = self.turns.next_turn(&self.window) {
            self.window
                .execution(position)
                .proceed(&mut self.builder.workspace);
            self.advance(position, now);
            has_moved = true;
        }
        has_moved
    }

    /// Whether a record must wait before it applies its answers. Applying an answer copies it into
    /// the record, so while memory is short only the oldest record of each stage may do so.
    fn must_defer(&self, position: u64) -> bool {
        let stage = self.window.stage_of(position);
        self.window.is_over_budget(stage) && position != self.window.oldest_in(stage)
    }

    fn proceed(&mut self, position: u64) {
        let execution = self.window.execution(position);
        execution.proceed(&mut self.builder.workspace);
        execution.record.capsule.data.shrink(false);
        self.window.reweigh(position);
    }

    fn ask(&mut self, position: u64, now: Instant) {
        let execution = self.window.execution(position);
        let workspace = &mut self.builder.workspace;
        if execution.step().question().has_side_effects() {
            self.lookups.note_writing(execution, false);
            let warning = self.earlier.replay(execution, workspace);
            let is_skipped = execution.skips_writes_until >= Some(execution.step().index)
                || execution
                    .record
                    .once_key()
                    .is_some_and(|once| once.was_done);
            if is_skipped && execution.record.answers.has_unanswered() {
                execution.skip_step(workspace);
                return self.window.reweigh(position);
            }
            self.warnings.extend(warning);
        } else if execution.step().last_upsert_write.is_some() {
            let journalled = self.earlier.kept_lookup(execution, &mut self.warnings);
            kept_lookups::open(execution, journalled, workspace);
        }
        self.asker.ask(&mut self.window, position, now);
    }

    fn claim(&mut self, position: u64, now: Instant) {
        let execution = self.window.execution(position);
        // The record has a receipt (a stored answer) from an earlier run. So if its key of `--once`
        // is done, its own request did that, and it must get that answer and not be skipped.
        if self.earlier.has_receipt(execution) {
            execution.state = State::CanProceed;
            return;
        }
        execution.state = State::Claiming;
        let step = execution.step();
        let once = execution.record.once_key().expect("a claim follows a lock");
        if let Some(result) = self.claims.ask(step, once, position, now) {
            self.take_claim(position, result);
        }
    }

    pub fn claimed(&mut self, step: usize, results: Vec<ClaimResult>, now: Instant) {
        for (position, result) in self.claims.answered(step, results, now) {
            self.take_claim(position, result);
            self.advance(position, now);
        }
    }

    fn take_claim(&mut self, position: u64, result: ClaimResult) {
        let execution = self.window.execution(position);
        let workspace = &mut self.builder.workspace;
        let log = execution.side_effects.as_ref();
        let has_receipts = log.is_some_and(|log| !log.carried.is_empty());
        let once = execution.record.once_key().expect("a claim follows a lock");
        match result {
            // A record that was edited since an earlier run may have sent the write itself. It goes
            // on, to see whether one of its receipts is for an equal request.
            ClaimResult::Done(_) if has_receipts => {
                once.was_done = true;
                execution.proceed(workspace);
            }
            ClaimResult::Done(_) => execution.skip_step(workspace),
            ClaimResult::Granted { is_repeat } => {
                once.is_claimed = true;
                // If a stopped run of this job may have sent the request, `ask` gives this warning
                // instead.
                if is_repeat && !self.earlier.may_have_sent(execution.location()) {
                    self.warnings.push(repeat_warning(execution.location()));
                }
                execution.proceed(workspace);
            }
            ClaimResult::Held => {
                let cause = format!(
                    "not sent, since another run has been sending for the same value for {} minutes",
                    LONGEST_WAIT.as_secs() / 60
                );
                execution.proceed_with_failure(Failure::new(Kind::Outage, cause), workspace);
            }
        }
        self.window.reweigh(position);
    }

    /// Gives back the claims (keys of `--once` held in the cache file) of the records that a stop
    /// has left in the window. This must be called only if no request is in flight, since a claim
    /// that is left behind makes a later run warn that the request may have been sent.
    pub fn end_claims(&mut self, now: Instant) {
        let window = &mut self.window;
        for stage in 0..=window.last_stage() {
            for position in window.oldest_in(stage)..window.end_of(stage) {
                if window
                    .get(position)
                    .and_then(WindowEntry::execution)
                    .is_none()
                {
                    continue;
                }
                for lock in &mut window.execution(position).record.locks {
                    if let Some(once) = &mut lock.once {
                        self.claims.end(lock.step, once, now);
                        once.is_claimed = false;
                    }
                }
            }
        }
    }

    /// Gives the keys of a lock to the records that wait for them.
    pub fn release(&mut self, lock: &Lock, now: Instant) {
        if let Some(once) = &lock.once {
            self.claims.end(lock.step, once, now);
        }
        if lock.has_written {
            for key in &lock.keys {
                self.asker.resolver.forget(key, lock.step.question());
            }
        }
        self.locks.release(lock, &mut self.window);
    }

    /// `is_hit` says that the deliveries come from the cache file.
    pub fn deliver(&mut self, deliveries: Vec<Delivery>, is_hit: bool, now: Instant) {
        for position in self
            .asker
            .deliver(&mut self.window, deliveries, is_hit, now)
        {
            self.advance(position, now);
        }
    }

    fn read_mark(&mut self, position: u64) {
        let execution = self.window.execution(position);
        let part = listings::asked_by(&execution.record).expect("only a listing waits for a mark");
        let key = part.listing().key;
        if self.plan.cache.is_some() {
            execution.state = State::ReadingMark;
            self.unread_marks.push((position, key));
        } else {
            self.listings
                .begin(execution, None, &mut self.builder.workspace);
        }
    }

    pub fn mark_read(&mut self, position: u64, stored: Option<Vec<u8>>, now: Instant) {
        let execution = self.window.execution(position);
        if execution.state == State::ReadingMark {
            self.listings
                .begin(execution, stored, &mut self.builder.workspace);
        } else if let Some(mark) = &mut execution.record.mark {
            mark.stored = StoredMark::Read(stored);
        }
        self.advance(position, now);
    }

    pub fn saved(&mut self, position: u64, result: Result<(), SaveError>, now: Instant) {
        let execution = self.window.execution(position);
        self.saves
            .end(execution, result, &mut self.builder.workspace);
        self.advance(position, now);
    }

    /// Passes the oldest entry of `stage` to the next stage, or some of that entry's items if it is
    /// being split. Says whether anything moved.
    fn feed(&mut self, stage: usize, now: Instant) -> bool {
        let position = self.window.oldest_in(stage);
        let is_wanted = self.window.has_room(stage + 1)
            && !self.window.is_output_stalled()
            && self.splitter.items_left != Some(0);
        if !is_wanted {
            return false;
        }
        let Some(entry) = self.window.get(position) else {
            return false;
        };
        match entry.execution() {
            Some(execution) if execution.awaits_mark() => return false,
            Some(execution) if !execution.is_ready() && execution.stage() == stage => {
                match &execution.splitting {
                    Some(splitting) if splitting.first_page().is_some() => {
                        self.take_items(position, now)
                    }
                    Some(splitting) if splitting.is_done() => {
                        end_split(self.window.execution(position), &mut self.builder.workspace)
                    }
                    _ => return false,
                }
            }
            _ => {
                let position = self.window.move_on(stage);
                self.advance(position, now);
            }
        }
        true
    }

    fn take_items(&mut self, position: u64, now: Instant) {
        let next_stage = self.window.stage_of(position) + 1;
        let entries = self
            .splitter
            .take_items(&mut self.window, position, &mut self.builder);
        self.advance(position, now);
        self.push(next_stage, entries, now);
    }
}
