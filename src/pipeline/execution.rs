//! One record's way through the operations. The threads that read the input run this code, and so does the window,
//! which holds the records that must wait before they are written.

use std::sync::Arc;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::decoding::{decode, reject, revert};
use super::fed_back::FedBack;
use super::gaps;
use super::side_effect_log::SideEffectLog;
use super::splitting::Splitting;
use super::trail::{FirstFailure, Trail};
use crate::cache::StoredMark;
use crate::capsule::{Capsule, Location};
use crate::failure::{Failure, Kind};
use crate::input::{Decoder, Frame, FrameKind};
use crate::operation::{Fate, Flow, Record, Step, Wait, Workspace};
use crate::output::ItemPosition;
use crate::plan::Plan;
use crate::problem::Problem;
use crate::report::StepResult;

/// A record, with how far it has come and how it has fared at each step.
pub struct Execution {
    pub plan: &'static Plan,
    pub record: Record,
    pub kind: FrameKind,
    pub state: State,
    /// The index of the record's current operation.
    pub operation: usize,
    /// The result of each step that the record has been through.
    pub results: Vec<StepResult>,
    pub failures: Vec<StepFailure>,
    /// A request was sent for this record at its current step.
    pub has_paid: bool,
    /// If the lookup of an upsert (a lookup, and the writes that depend on its answer) has failed and that was ignored,
    /// the index of the upsert's last write. Its writes are skipped: their conditions would take the failure for "not
    /// found", and create what may exist.
    pub skips_writes_until: Option<usize>,
    pub has_waited_for_lock: bool,
    pub side_effects: Option<Box<SideEffectLog>>,
    pub fed_back: Option<Box<FedBack>>,
    /// What a later run would need to go on with the record. `None` until there is something to note, which for most
    /// records is never.
    pub trail: Option<Box<Trail>>,
    /// For an item, the index of the step that made it. The earlier steps count the parent, and
    /// must not count the item too.
    pub first_step: u32,
    /// For an item in the window, its position in each of the lists that it comes from, the
    /// outermost first.
    pub item_positions: Vec<ItemPosition>,
    pub splitting: Option<Box<Splitting>>,
    /// A page failed after earlier pages had given items.
    pub is_cut_short: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// The current operation has said what it waits for, and the pipeline has not started that yet.
    Needs(Wait),
    /// An earlier record holds a key of the record's last lock.
    Locked,
    /// The cache file has yet to say whether the record may have its key.
    Claiming,
    ReadingMark,
    Asking(Asking),
    Saving,
    /// The record is being split: it has no request under way, and some of its items have yet to
    /// become records.
    Splitting,
    /// What the current operation waited for has come, so the next operation can run.
    CanProceed,
    Ended(Fate),
}

/// How far a record has come with its requests at one step, each of which has a slot for its outcome.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Asking {
    /// How many slots have been asked for.
    pub asked: u32,
    pub under_way: u32,
    /// No slot before this one is under way.
    pub first: u32,
    /// The total size of the values that have been answered so far.
    pub bytes: u32,
    pub has_failed: bool,
}

pub struct StepFailure {
    pub step: usize,
    pub failure: Failure,
    /// The failure came after a request that was sent for this record.
    pub was_paid_for: bool,
}

impl Execution {
    /// Makes an execution that holds no record until it is started, from a frame or as an item.
    pub fn new(plan: &'static Plan, file: Arc<str>, chunk: Bytes) -> Box<Self> {
        let mut capsule = Capsule::new(Location::new(file, 0, 0), chunk);
        capsule.keeps_quotes = plan.keeps_quotes;
        Box::new(Self {
            plan,
            record: Record::new(capsule, &plan.program.steps[0]),
            kind: FrameKind::Whole,
            state: State::Ended(Fate::Finished),
            operation: 0,
            results: Vec::new(),
            failures: Vec::new(),
            has_paid: false,
            skips_writes_until: None,
            has_waited_for_lock: false,
            side_effects: None,
            fed_back: None,
            trail: None,
            first_step: 0,
            item_positions: Vec::new(),
            splitting: None,
            is_cut_short: false,
        })
    }

    /// Makes a record of a frame of the execution's chunk, and runs the operations until one must
    /// wait. This may be called again for another frame once the record [is
    /// independent](Self::is_independent).
    pub fn start(&mut self, frame: &Frame, number: u64, workspace: &mut Workspace) {
        self.record.reset();
        let capsule = &mut self.record.capsule;
        capsule.reset(frame.range.clone());
        capsule.location.line = frame.line;
        capsule.location.number = number;
        self.kind = frame.kind;
        self.operation = 0;
        self.results.clear();
        self.trail = None;
        let failure = match frame.kind {
            FrameKind::Whole | FrameKind::Short => {
                if frame.kind == FrameKind::Short {
                    self.record.remarks.push((0, Problem::ShortRow.into()));
                }
                match self.open(workspace) {
                    Ok(()) => return self.run(workspace),
                    Err(failure) => failure,
                }
            }
            FrameKind::Blank => {
                let fate = if self.plan.writes_only_changes {
                    Fate::Dropped
                } else {
                    Fate::Finished
                };
                self.state = State::Ended(fate);
                return;
            }
            FrameKind::Broken(cause) => {
                reject(self.plan, &mut self.record.capsule, cause, workspace)
            }
            FrameKind::Oversized { .. } => {
                let limit = self.plan.input.max_record;
                Failure::new(
                    Kind::TooLarge,
                    format!("the record is over {limit} bytes (--max-record)"),
                )
            }
        };
        self.state = State::Ended(self.fail_untouched(&self.plan.program.steps[0], failure));
    }

    /// Makes the text that was read ready for its first step.
    #[inline]
    fn open(&mut self, workspace: &mut Workspace) -> Result<(), Failure> {
        // A record that failed in an earlier run may have the member `_enrich`, which says where it goes on. Every row
        // of a table is checked, since that name stands only in the header, and not in each chunk.
        if workspace.may_be_fed_back || matches!(workspace.decoder, Some(Decoder::Table(_))) {
            let capsule = &mut self.record.capsule;
            self.fed_back = FedBack::take_from(capsule, &mut workspace.decoder, &self.plan.program);
            if let Some(fed_back) = &mut self.fed_back {
                self.side_effects = Some(fed_back.open(self.plan, &mut self.record, workspace)?);
                return Ok(());
            }
        }
        decode(self.plan, &mut self.record.capsule, workspace)
    }

    /// Fails a record on which no step has had any effect.
    fn fail_untouched(&mut self, step: &'static Step, failure: Failure) -> Fate {
        if let Some(fed_back) = &mut self.fed_back {
            fed_back.is_untouched = true;
        }
        self.note_failure(step, failure);
        Fate::Failed {
            left_out: step.leaves_out_failures(),
        }
    }

    /// Goes on after the operation that waited.
    pub fn proceed(&mut self, workspace: &mut Workspace) {
        self.operation += 1;
        self.run(workspace);
    }

    /// Fails the step whose operation waited.
    pub fn proceed_with_failure(&mut self, failure: Failure, workspace: &mut Workspace) {
        let fate = self.fail(self.step(), failure, workspace);
        self.go_on_unless(fate, workspace);
    }

    /// Skips the step whose operation waited.
    pub fn skip_step(&mut self, workspace: &mut Workspace) {
        self.end_step(self.step(), StepResult::Skipped);
        self.run(workspace);
    }

    /// Ends the record if it has a fate, and otherwise runs its next operations.
    pub fn go_on_unless(&mut self, fate: Option<Fate>, workspace: &mut Workspace) {
        match fate {
            Some(fate) => self.state = State::Ended(fate),
            None => self.run(workspace),
        }
    }

    /// Ends a record that was fed back (an earlier run's failure, given as input) and cannot go on. It is written
    /// again as it was read.
    pub fn refuse(&mut self, failure: Failure, workspace: &mut Workspace) {
        revert(self.plan, &mut self.record.capsule, workspace);
        self.state = State::Ended(self.fail_untouched(self.step(), failure));
    }

    pub fn restart_step(&mut self, workspace: &mut Workspace) {
        self.record.answers.clear();
        self.operation = self.step().operations.start;
        self.run(workspace);
    }

    fn run(&mut self, workspace: &mut Workspace) {
        let fate = loop {
            let Some(mut step) = self.plan.program.steps.get(self.results.len()) else {
                break Fate::Finished;
            };
            self.record.step = step;
            if (step.is_noted || self.fed_back.is_some()) && self.operation == step.operations.start
            {
                step = self.begin_step();
            }
            let flow = self.run_step(step, workspace);
            let result = if self.record.is_unmatched {
                StepResult::Unmatched
            } else {
                StepResult::Enriched
            };
            match flow {
                Ok(Flow::Next) if step.last_upsert_write.is_some() => {
                    if let Some(trail) = &mut self.trail {
                        trail.close_lookup(self.plan, &self.record);
                    }
                    self.end_step(step, result);
                }
                Ok(Flow::Next | Flow::EndStep) => self.end_step(step, result),
                Ok(Flow::Skip) => {
                    self.end_step(step, StepResult::Skipped);
                    self.skip_enclosed(step);
                }
                Ok(Flow::Wait(wait)) => {
                    self.state = State::Needs(wait);
                    return;
                }
                Ok(Flow::End(Fate::Unchanged)) => break Fate::Unchanged,
                Ok(Flow::End(fate)) => {
                    self.end_step(step, result);
                    break fate;
                }
                Err(failure) => {
                    if let Some(fate) = self.fail(step, failure, workspace) {
                        break fate;
                    }
                }
            }
        };
        self.state = State::Ended(fate);
        if !self.record.gaps.is_empty() {
            gaps::make_up_for_filled(self.plan.program.steps, &mut self.record, &mut self.results);
        }
    }

    /// Takes the snapshots (copies of the record) that a later run may need at the start of a step. Returns the step
    /// to run, which is a later one if the record goes on from a snapshot.
    #[inline(never)]
    fn begin_step(&mut self) -> &'static Step {
        if !self.may_be_fed_back() {
            return self.step();
        }
        if let Some(trail) = &mut self.trail {
            trail.close_login(&self.record.capsule);
        }
        let fed_back = self.fed_back.as_mut();
        if let Some(snapshot) = fed_back.and_then(|fed_back| fed_back.snapshots.pop_front()) {
            let logins = self
                .trail
                .as_ref()
                .map_or(&[][..], |trail| &trail.login_values);
            snapshot.restore(self.plan, &mut self.record, &mut self.results, logins);
            self.operation = self.step().operations.start;
            if !self.is_logging_in_again() {
                self.first_step = snapshot.step as u32;
            }
        }
        if !self.step().login_paths.is_empty() {
            let trail = self.trail.get_or_insert_default();
            trail.open_login(self.plan, &self.record, &self.results);
        }
        if self.step().last_upsert_write.is_some() {
            let receipts = self.side_effects.as_ref().map_or(0, |log| log.acted());
            let trail = self.trail.get_or_insert_default();
            trail.open_upsert(self.plan, &self.record, &self.results, receipts);
        }
        self.step()
    }

    /// Whether the record would get an `_enrich` member if it failed, from which a later run could go on with it.
    pub fn may_be_fed_back(&self) -> bool {
        self.plan.failed_output.is_some() || self.fed_back.is_some()
    }

    /// Whether the record is fed back, and is at a login (a step that fetches a credential) that comes before the
    /// step where it failed.
    fn is_logging_in_again(&self) -> bool {
        let fed_back = self.fed_back.as_ref();
        fed_back.is_some_and(|fed_back| !fed_back.snapshots.is_empty())
    }

    /// If the record is an item, in this run or in the one that it is fed back from, how many splits
    /// follow the one that made it.
    fn later_splits(&self) -> Option<usize> {
        let program = &self.plan.program;
        if self.location().item > 0 {
            return Some(program.splits - program.stage_of(self.first_step as usize) - 1);
        }
        self.fed_back.as_ref()?.later_splits()
    }

    pub fn is_item(&self) -> bool {
        self.later_splits().is_some()
    }

    #[inline(always)]
    fn run_step(
        &mut self,
        step: &'static Step,
        workspace: &mut Workspace,
    ) -> Result<Flow, Failure> {
        for planned in &self.plan.program.operations[self.operation..step.operations.end] {
            if self.record.unknown_steps.overlaps(planned.depends_on) {
                return Ok(self.leave_out(step));
            }
            workspace.operation = self.operation;
            // The result is tested where it lies. Moving it out, as `?` does, would read whole
            // words where the operation has just written one byte, which stalls the processor.
            let flow = planned.operation.run(&mut self.record, workspace);
            if !matches!(flow, Ok(Flow::Next)) {
                return flow;
            }
            self.operation += 1;
        }
        Ok(Flow::Next)
    }

    /// Leaves out a step that depends on an earlier answer, when that answer is unknown because the
    /// run sends nothing.
    #[cold]
    fn leave_out(&mut self, step: &'static Step) -> Flow {
        self.record.remark(Problem::NeedsAnswer);
        self.record.unknown_steps.insert(step.index);
        if !self.plan.program.is_split(step) {
            return Flow::EndStep;
        }
        self.record.remark(Problem::UnknownItems);
        Flow::End(Fate::Dropped)
    }

    #[inline(always)]
    pub fn end_step(&mut self, step: &'static Step, result: StepResult) {
        self.results.push(result);
        self.operation = step.operations.end;
        self.record.answers.clear();
        self.record.is_unmatched = false;
        self.has_paid = false;
        if result == StepResult::Enriched {
            for &earlier in &step.conditional_on {
                gaps::make_up_for(earlier, &mut self.record, &mut self.results);
            }
            return;
        }
        self.record.lacks_answer |= step.question.is_some();
        if result == StepResult::Unmatched {
            gaps::note(step, &mut self.record);
        }
    }

    fn skip_enclosed(&mut self, step: &Step) {
        for inner in &self.plan.program.steps[step.index + 1..][..step.encloses] {
            self.end_step(inner, StepResult::Skipped);
        }
    }

    /// Returns the record's fate, unless the step's failures are ignored.
    #[cold]
    pub fn fail(
        &mut self,
        step: &'static Step,
        failure: Failure,
        workspace: &mut Workspace,
    ) -> Option<Fate> {
        if self.is_logging_in_again() {
            revert(self.plan, &mut self.record.capsule, workspace);
            return Some(self.fail_untouched(step, failure));
        }
        if self.may_be_fed_back() {
            self.note_for_feeding_back(step, &failure);
        }
        // A failed record is reverted to what was read, so that it can be fed back in. It keeps its
        // edits if the failure is ignored, or if it is an item, which has no form that was read. It
        // also keeps what earlier steps have added, unless it goes to a file of failed records.
        let has_acted =
            |result: &StepResult| !matches!(result, StepResult::Skipped | StepResult::Failed);
        let keeps_edits = step.ignore_errors
            || self.is_item()
            || self.plan.failed_output.is_none() && self.results.iter().any(has_acted);
        if !keeps_edits {
            revert(self.plan, &mut self.record.capsule, workspace);
        }
        step.set_error(&mut self.record.capsule, &failure);
        self.note_failure(step, failure);
        if !step.ignore_errors {
            return Some(Fate::Failed {
                left_out: step.leaves_out_failures(),
            });
        }
        // The failure may be that of the step's condition, which then does not hold. So the steps
        // inside this one must not run.
        self.skip_enclosed(step);
        None
    }

    /// Notes what a record needs to go on from the step that is failing.
    fn note_for_feeding_back(&mut self, step: &'static Step, failure: &Failure) {
        let mut earlier_receipts = 0;
        let mut all_receipts = 0;
        if let Some(log) = &mut self.side_effects {
            log.note_failures(step.index, &self.record.answers.slots);
            earlier_receipts = log.acted_before(step.index);
            all_receipts = log.acted();
        }
        if !self.failures.is_empty() {
            return;
        }
        let failed = FirstFailure {
            record: &self.record,
            results: &self.results,
            failure,
            earlier_receipts,
            all_receipts,
            later_splits: self.later_splits(),
            is_at_own_split: self.location().item > 0 && step.index == self.first_step as usize,
        };
        let trail = self.trail.get_or_insert_default();
        trail.note_first_failure(self.plan, failed);
    }

    fn note_failure(&mut self, step: &'static Step, failure: Failure) {
        // A 404 or 410 does say that nothing was found, so the writes that depend on this lookup need not be skipped.
        if !matches!(failure.status, Some(404 | 410)) {
            self.skips_writes_until = self.skips_writes_until.max(step.last_upsert_write);
        }
        self.failures.push(StepFailure {
            step: step.index,
            failure,
            was_paid_for: self.has_paid,
        });
        self.record.has_failed = true;
        self.end_step(step, StepResult::Failed);
    }

    pub fn step(&self) -> &'static Step {
        self.record.step
    }

    /// The stage of the record's current operation, which is how many splits come before it. The record must not have
    /// ended.
    pub fn stage(&self) -> usize {
        self.plan.program.operations[self.operation].stage
    }

    pub fn location(&self) -> &Location {
        &self.record.capsule.location
    }

    /// Whether the record's stored mark, which says what was last written for it, has yet to be read from the cache
    /// file. Until it has been, the window does nothing for the record.
    pub fn awaits_mark(&self) -> bool {
        let mark = self.record.mark.as_ref();
        mark.is_some_and(|mark| !matches!(mark.stored, StoredMark::Read(_)))
    }

    /// Whether the record waits for nothing more, and so can be committed: counted, and put in the next write. Its
    /// last operations may still have to run. They are left until the commit, so that records which share an answer
    /// do not each hold a copy while they wait in the window.
    pub fn is_ready(&self) -> bool {
        let has_all = match self.state {
            State::Ended(_) => true,
            State::CanProceed => {
                self.operation >= self.plan.program.last_wait && self.splitting.is_none()
            }
            _ => false,
        };
        has_all && !self.awaits_mark()
    }

    /// The index of a lock (keys for which other records wait) that the record no longer needs. If it is split before
    /// the lock's last step, its items need the lock, and it keeps that until it is committed.
    pub fn finished_lock(&self) -> Option<usize> {
        let program = &self.plan.program;
        self.record.locks.iter().position(|lock| {
            let is_for_items = lock.has_written
                && program.stage_of(lock.last_step) > program.stage_of(lock.step.index);
            !is_for_items && (self.results.len() > lock.last_step || self.is_ready())
        })
    }

    /// Whether the record has ended, and what is written for it does not depend on the records
    /// before it.
    pub fn is_independent(&self) -> bool {
        matches!(self.state, State::Ended(_))
            && self.failures.is_empty()
            && self.record.mark.is_none()
            && self.record.listing.is_none()
            && self.side_effects.is_none()
    }

    /// A hash by which the journal of `--resume` knows the record, or the item, in a later run.
    pub fn input_hash(&self) -> u64 {
        xxh3_64(self.record.capsule.data.original()) ^ self.location().lineage
    }

    /// The record's bytes exactly as they were read, including any `_enrich` member.
    pub fn as_read(&self) -> &[u8] {
        match &self.fed_back {
            Some(fed_back) => &fed_back.as_read,
            None => self.record.capsule.data.original(),
        }
    }

    pub fn weight(&self) -> usize {
        // The member of a record that is fed back is held as text, and again as it was parsed.
        let member = self
            .fed_back
            .as_ref()
            .map_or(0, |fed_back| 3 * fed_back.as_read.len());
        size_of::<Self>() + self.record.capsule.weight() + self.record.answers.weight() + member
    }

    /// The result of the record as a whole. If the plan makes requests, only its `http` steps can
    /// make a record count as enriched. A step such as `copy` cannot.
    pub fn result(&self) -> StepResult {
        let program = &self.plan.program;
        let counted = |(result, step): (&StepResult, &Step)| match result {
            StepResult::Enriched if program.has_requests && step.question.is_none() => {
                StepResult::Skipped
            }
            StepResult::MadeUpFor => StepResult::Enriched,
            result => *result,
        };
        let results = self.results.iter().zip(program.steps).map(counted);
        results.max().unwrap_or(StepResult::Skipped)
    }
}
