//! The window, which holds the records between reading and writing, and every decision about them: when to read,
//! ask, send and write.
//!
//! It does no I/O and reads no clock. It takes [`Event`]s, and each [`Pipeline::tick`] returns
//! [`Command`]s for the runtime. While the window holds a record, some command is unanswered or
//! `wake_at` is set. The simulation in `tests` checks that.

mod asker;
mod carried;
mod claims;
mod committer;
mod decoding;
mod dispatch;
mod driver;
mod earlier;
mod entries;
mod execution;
mod failed_record;
mod fed_back;
mod finished;
mod found;
mod gaps;
mod intake;
mod items;
mod kept_lookups;
mod listings;
mod locks;
mod masking;
mod message;
mod restart;
mod saves;
mod scanner;
mod side_effect_log;
mod side_effects;
mod snapshot;
mod splitter;
mod splitting;
#[cfg(test)]
mod tests;
mod trail;
mod turns;
mod window;

use std::time::Instant;

pub use self::earlier::EarlierRuns;
pub use self::finished::FinishedRecords;
pub use self::message::{Command, Event, StopCause};
pub use self::scanner::Scanner;
pub use self::window::Pressure;

use self::committer::Committer;
use self::dispatch::Dispatch;
use self::driver::Driver;
use self::execution::{Execution, State};
use self::intake::Intake;
use self::window::{Window, WindowEntry};
use crate::capsule::Location;
use crate::fetch::WindowRoom;
use crate::host::Demand;
use crate::operation::Matches;
use crate::output::{Progress, item_numbers};
use crate::plan::Plan;
use crate::pool::Pool;
use crate::resolve::{JournalEntry, Resolver};

pub struct Pipeline {
    plan: &'static Plan,
    pub intake: Intake,
    driver: Driver,
    pub committer: Committer,
    phase: Phase,
    commands: Vec<Command>,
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

impl Pipeline {
    /// The runtime reads the first few chunks without a `Scan` command. After that, the pipeline
    /// issues one `Scan` for each chunk that it takes in.
    pub fn new(
        plan: &'static Plan,
        progress: Progress,
        earlier: EarlierRuns,
        pool: &'static Pool,
    ) -> Self {
        let committer = Committer::new(plan, progress, pool);
        Self {
            plan,
            intake: Intake::default(),
            driver: Driver::new(
                plan,
                &committer.progress,
                committer.filling.tally.run.records,
                earlier,
                pool,
            ),
            committer,
            phase: Phase::Running,
            commands: Vec::new(),
            demand: Demand::default(),
            wake_at: None,
        }
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        let driver = &mut self.driver;
        match event {
            Event::Scanned(index, chunk) => self.intake.add(index, chunk),
            Event::Completed(completion) => {
                if completion.ends_job {
                    driver.side_effects.job_ended(completion.step);
                }
                driver.deliver(completion.deliveries, false, now);
            }
            Event::Requeued(job) => driver.asker.resolver.ready.push_back(job),
            Event::CacheRead(findings) => {
                let hits = driver
                    .asker
                    .resolver
                    .cache_read(findings, driver.window.oldest(), now);
                driver.deliver(hits, true, now);
            }
            Event::MarksRead(marks) => {
                for (position, stored) in marks {
                    driver.mark_read(position, stored, now);
                }
            }
            Event::Claimed(step, results) => driver.claimed(step, results, now),
            Event::Saved(results) => {
                for (position, result) in results {
                    driver.saved(position, result, now);
                }
            }
            Event::Written => self.committer.written(),
        }
    }

    /// Does all that the events so far allow. With `flush`, the finished records are written even
    /// if they do not fill a batch.
    pub fn tick(&mut self, pressure: Pressure, flush: bool, now: Instant) -> Vec<Command> {
        self.driver.window.pressure = pressure;
        loop {
            self.commit(now);
            let has_moved = self.driver.catch_up(self.phase != Phase::Stopped, now)
                || self.phase == Phase::Running && (self.admit(now) || self.dispatch(now));
            if !has_moved {
                break;
            }
        }
        self.driver.take_commands(&mut self.commands);
        // The transactions go first, so that the cache file is told of a write under `--once` before its record is
        // written.
        let Driver { claims, window, .. } = &mut self.driver;
        let transactions = claims.take_transactions(window, self.phase == Phase::Running, now);
        self.commands.splice(..0, transactions);
        if self.phase == Phase::Running {
            self.wake_at = self.wake_at.into_iter().chain(claims.wake_at()).min();
        }
        if flush && self.committer.can_send() {
            if self.phase != Phase::Running {
                self.committer.prepare_to_stop();
            }
            self.committer.flush(&mut self.commands);
        }
        self.committer.report(&mut self.commands);
        if self.driver.window.is_empty() {
            if self.intake.is_between_rounds
                && self.phase == Phase::Running
                && self.committer.end_round(&mut self.commands)
            {
                self.intake.is_between_rounds = false;
                self.driver.listings.end_round();
                self.commands.push(Command::Scan);
            }
            if let Some(error) = self.intake.error.take() {
                self.commands.push(Command::Stop(
                    StopCause::Unreadable(format!("{error:#}")),
                    None,
                ));
            }
        }
        std::mem::take(&mut self.commands)
    }

    /// Takes in the next chunk, if it has arrived and there is room for it.
    fn admit(&mut self, now: Instant) -> bool {
        if self.intake.take_end() {
            return true;
        }
        if self.driver.window.pressure.is_saturated || !self.has_room_for_input() {
            return false;
        }
        let Some(mut chunk) = self.intake.take_chunk(now) else {
            return false;
        };
        if self.plan.poll.is_some() && chunk.entries.is_empty() {
            self.intake.is_between_rounds = true;
        } else {
            self.commands.push(Command::Scan);
        }
        self.committer
            .filling
            .tally
            .add_cache_hits(&mut chunk.cache_hits);
        self.driver.builder.workspace.matches.merge(&chunk.matches);
        self.driver.push(0, chunk.entries, now);
        true
    }

    /// Issues the cache lookups and jobs that may go. Says whether a job ended without being sent,
    /// in which case its records can move on at once.
    fn dispatch(&mut self, now: Instant) -> bool {
        let mut dispatch = Dispatch {
            plan: self.plan,
            intake: &self.intake,
            driver: &mut self.driver,
            committer: &mut self.committer,
            commands: &mut self.commands,
        };
        dispatch.read_cache();
        self.wake_at = dispatch.release_batches(now);
        let unsent = dispatch.send_jobs();
        self.demand = dispatch.demand();
        let has_unsent = !unsent.is_empty();
        for completion in unsent {
            self.handle(Event::Completed(completion), now);
        }
        has_unsent
    }

    fn commit(&mut self, now: Instant) {
        self.committer.progress.is_inexact = self.driver.splitter.has_resumed_inexactly;
        for step in self.driver.asker.cache_hits.drain(..) {
            self.committer.filling.tally.add_cache_hit(step);
        }
        while self.phase != Phase::Stopped {
            let Driver { window, ready, .. } = &mut self.driver;
            let position = match ready.front() {
                Some(&position) if !self.committer.is_inside_record => position,
                _ => window.oldest_in(window.last_stage()),
            };
            let next = window.get(position).filter(|entry| entry.is_ready());
            if !next.is_some_and(|entry| self.committer.make_room(entry, &mut self.commands)) {
                break;
            }
            ready.pop_front_if(|first| *first == position);
            match window.take(position) {
                WindowEntry::Record(mut execution) => self.commit_record(&mut execution, now),
                WindowEntry::Finished(records) => self.committer.commit_finished(records),
            }
        }
    }

    fn commit_record(&mut self, execution: &mut Execution, now: Instant) {
        for lock in std::mem::take(&mut execution.record.locks) {
            self.driver.release(&lock, now);
        }
        let workspace = &mut self.driver.builder.workspace;
        if execution.state == State::CanProceed {
            execution.proceed(workspace);
        }
        if !execution.failures.is_empty() {
            self.driver.earlier.hand_over(execution);
            failed_record::revert_row_with_ignored_failures(execution, workspace);
        }
        let Err(cause) = self.committer.commit(execution, &mut workspace.marks) else {
            return;
        };
        self.halt(Phase::Stopped);
        // An empty entry cancels this record's failures in the journal, from which a resumed run replays what
        // requests got. A user who resumes has presumably mended the cause, and wants the request sent again, not
        // its failure replayed.
        if execution.side_effects.is_some() {
            self.commands.push(Command::Journal(JournalEntry {
                record: execution.location().number,
                step: 0,
                input: 0,
                item: item_numbers(&execution.item_positions),
                receipt: None,
                lookup: None,
            }));
        }
        self.commands
            .push(Command::Stop(cause, Some(execution.location().clone())));
    }

    pub fn halt(&mut self, phase: Phase) {
        self.phase = self.phase.max(phase);
        self.wake_at = None;
    }

    /// Gives back the keys of `--once` that unfinished records hold at a stop. No request may be in
    /// flight; see [`Driver::end_claims`].
    pub fn end_claims(&mut self, now: Instant) {
        self.driver.end_claims(now);
    }

    pub fn window(&self) -> &Window {
        &self.driver.window
    }

    pub fn resolver(&self) -> &Resolver {
        &self.driver.asker.resolver
    }

    pub fn matches(&self) -> &Matches {
        &self.driver.builder.workspace.matches
    }

    /// Whether every record has been committed: counted, and handed on to be written.
    pub fn is_done(&self) -> bool {
        let window = self.window();
        self.intake.has_ended && window.is_empty()
            || self.driver.splitter.items_left == Some(0) && window.len_of(window.last_stage()) == 0
    }

    pub fn has_room_for_input(&self) -> bool {
        !self.intake.has_ended && !self.window().is_reading_blocked()
    }

    pub fn is_saving(&self) -> bool {
        self.driver.saves.under_way > 0
    }

    /// What the jobs that read large bodies must know of the window, to keep within the bound on
    /// memory.
    pub fn room(&self) -> WindowRoom {
        WindowRoom {
            bytes: self.window().bytes(),
            needed_by_oldest: self.demand.needed_by_oldest,
            waits_for_writer: self.window().is_output_stalled(),
            is_stopping: self.phase != Phase::Running,
        }
    }

    /// The step that must send a request before the oldest record can go on. `None` while the cache
    /// file may yet answer that request.
    pub fn step_awaited(&mut self) -> Option<usize> {
        let Driver { window, asker, .. } = &mut self.driver;
        if asker.resolver.cache_queue.is_reading() {
            return None;
        }
        let id = asker::oldest_request(window, window.oldest_stage())?;
        Some(asker.resolver.first_waiter(id).question.step())
    }

    /// The first record that is not known to be written.
    pub fn first_unwritten(&self) -> Option<&Location> {
        let in_window = || self.window().get(self.window().oldest())?.location();
        self.committer
            .first_unwritten()
            .or_else(in_window)
            .or_else(|| self.intake.next_record())
    }
}
