//! One record's way through the steps. Scanners and the window run this same code.

use std::sync::Arc;

use RecordState::*;
use bytes::Bytes;
use smallvec::SmallVec;

use super::changes::Change;
use super::pages::PageQueue;
use super::replay::SideEffectLog;
use crate::capsule::{Capsule, Document, Location, json};
use crate::digest::chain;
use crate::expr::Path;
use crate::failure::{Failure, Kind};
use crate::input::{Decoder, Frame, FrameKind};
use crate::output::ItemPosition;
use crate::problem::{Problem, Remark};
use crate::report::StepResult;
use crate::settings::Plan;
use crate::step::apply_jq;
use crate::step::dependence::note;
use crate::step::{Action, Http, RequestSlot, Start, Step, StepRequests, Workspace};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordState {
    /// It has requests that are not yet asked for. A side effect stays here until its turn.
    Asking,
    /// No slot before `first` is unanswered.
    Waiting {
        unanswered: u32,
        first: u32,
    },
    /// Its answers are not yet applied: it has files to save, or memory is short.
    Answered,
    Saving,
    /// It has pages whose items are not all records yet, and no request under way.
    Splitting,
    /// It needs no more requests. Its answers are applied only as it is written, so that the
    /// records which share one do not each hold a copy.
    LastAnswered,
    Finished,
    Routed(u32),
    Dropped,
    /// Its items stand in its place.
    Split,
    /// Its items would have replaced it, and there were none.
    Empty,
    /// A step failed, and the record takes no more.
    Failed {
        left_out: bool,
    },
    /// `--changed-only` has dropped it before its side effects.
    Unchanged,
}

pub struct Record {
    pub plan: &'static Plan,
    pub capsule: Capsule,
    pub kind: FrameKind,
    pub state: RecordState,
    pub requests: StepRequests,
    /// One for each step that it has been through.
    pub results: SmallVec<[StepResult; 16]>,
    /// Each with its step.
    pub failures: Vec<(usize, Failure)>,
    /// Its problems other than failures, each with its step.
    pub remarks: Vec<(usize, Remark)>,
    /// An answer in it repeats a credential.
    pub has_credential: bool,
    pub side_effects: Option<Box<SideEffectLog>>,
    /// It came in with an error that an earlier run set, which success now removes.
    pub has_old_error: bool,
    /// For an item, the step that made it. Its parent is counted at those before.
    pub first_step: usize,
    /// For an item in the window, its place in each split that it is inside.
    pub item_positions: Vec<ItemPosition>,
    pub pages: Option<Box<PageQueue>>,
    /// A page failed after earlier ones had given items.
    pub is_cut_short: bool,
    /// In a run that sends nothing, a hash of the requests whose answers it lacks.
    pub unknown: Option<u64>,
    pub change: Option<Box<Change>>,
}

impl Record {
    /// It holds nothing until `start` points it at one of the chunk's frames.
    pub fn new(plan: &'static Plan, file: Arc<str>, chunk: Bytes) -> Box<Self> {
        let mut capsule = Capsule::new(Location::new(file, 0, 0), chunk);
        capsule.keeps_quotes = plan.keeps_quotes;
        Box::new(Self {
            plan,
            capsule,
            kind: FrameKind::Whole,
            state: RecordState::Finished,
            requests: StepRequests::default(),
            results: SmallVec::new(),
            failures: Vec::new(),
            remarks: Vec::new(),
            has_credential: false,
            side_effects: None,
            has_old_error: false,
            first_step: 0,
            item_positions: Vec::new(),
            pages: None,
            is_cut_short: false,
            unknown: None,
            change: None,
        })
    }

    /// Runs the steps on a frame until one must wait. One that [`Self::is_plain`] can be used again.
    pub fn start(&mut self, frame: &Frame, number: u64, workspace: &mut Workspace) {
        self.capsule.reset(frame.range.clone());
        (self.capsule.location.line, self.capsule.location.number) = (frame.line, number);
        self.results.clear();
        self.remarks.clear();
        (self.kind, self.has_credential, self.unknown) = (frame.kind, false, None);
        let failure = match frame.kind {
            FrameKind::Whole => {
                if self.plan.has_side_effects {
                    self.take_receipts(workspace);
                }
                match self.decode(workspace) {
                    Ok(()) => return self.advance(workspace),
                    Err(failure) => failure,
                }
            }
            FrameKind::Blank => return self.state = RecordState::Finished,
            FrameKind::Broken(cause) => Failure::new(Kind::Input, cause),
            FrameKind::Oversized { .. } => {
                let limit = self.plan.input.max_record;
                Failure::new(
                    Kind::TooLarge,
                    format!("the record is over {limit} bytes (--max-record)"),
                )
            }
        };
        let left_out = self.plan.steps[0].leaves_out_failures();
        self.state = RecordState::Failed { left_out };
        self.note_failure(failure);
    }

    /// Makes the line as it was read an object, if its format calls for that.
    #[inline]
    fn decode(&mut self, workspace: &mut Workspace) -> Result<(), Failure> {
        workspace
            .decoder
            .as_mut()
            .map_or(Ok(()), |decoder| decoder.decode(&mut self.capsule))
    }

    fn take_receipts(&mut self, workspace: &mut Workspace) {
        let text = self.capsule.data.text();
        if let Some(Decoder::Table(rows)) = &mut workspace.decoder {
            self.side_effects = rows
                .columns
                .receipts
                .and_then(|column| SideEffectLog::from_row(text, rows.reader.cells(text), column));
        } else if let Some((log, rest)) = SideEffectLog::detach(text) {
            (self.capsule.data, self.side_effects) = (Document::new(rest), Some(log));
        }
    }

    /// The stage of the step that it is at.
    pub fn stage(&self) -> usize {
        self.plan.steps[self.step()].stage
    }

    pub fn step(&self) -> usize {
        self.results.len()
    }

    /// The step that it is at.
    pub fn http(&self) -> &'static Http {
        self.plan.steps[self.step()]
            .http()
            .expect("only an http step keeps a record waiting")
    }

    pub fn is_ready(&self) -> bool {
        !matches!(
            self.state,
            Asking | Waiting { .. } | Answered | Saving | Splitting
        )
    }

    /// It is finished, and its fate does not depend on earlier records, as a failure's or a change's does.
    pub fn is_plain(&self) -> bool {
        self.is_ready()
            && self.failures.is_empty()
            && self.change.is_none()
            && self.side_effects.is_none()
    }

    /// The bytes of its frame.
    pub fn as_read(&self) -> &[u8] {
        let with_receipts = self
            .side_effects
            .as_ref()
            .and_then(|log| log.as_read.as_deref());
        with_receipts.unwrap_or(self.capsule.data.original())
    }

    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.capsule.weight() + self.requests.weight()
    }

    /// Runs steps, from the one that it is at, until one must wait.
    pub fn advance(&mut self, workspace: &mut Workspace) {
        self.state = RecordState::Finished;
        while self.state == RecordState::Finished
            && let Some(step) = self.plan.steps.get(self.step())
        {
            match self.run(step, workspace) {
                Ok(Some(result)) => self.results.push(result),
                Ok(None) => {}
                Err(failure) => self.fail(failure, workspace),
            }
        }
    }

    /// `None` if the record must wait at this step.
    fn run(
        &mut self,
        step: &'static Step,
        workspace: &mut Workspace,
    ) -> Result<Option<StepResult>, Failure> {
        if let Some(unknown) = self.unknown
            && (step.dependence.action || step.dependence.condition)
        {
            return self.guess(step, unknown, workspace);
        }
        let capsule = &mut self.capsule;
        if step.wraps_lines && !capsule.data.is_object() {
            capsule.wrap([]);
        }
        let applies = step.applies_to(capsule)?;
        let has_acted = applies
            && match &step.action {
                Action::Http(http) => return self.run_http(step, http, workspace),
                Action::Copy(copy) => copy.apply(capsule, &mut workspace.scratch)?,
                Action::Insert(insert) => insert.apply(capsule, workspace.uuid_seed)?,
                Action::Delete(path) => path.delete(capsule)?,
                Action::Jq(query) => apply_jq(query, capsule)?,
                Action::Route(output) => {
                    self.state = RecordState::Routed(*output as u32);
                    true
                }
                Action::Drop => {
                    self.state = RecordState::Dropped;
                    true
                }
                Action::Pipeline(_) => true,
            };
        if applies
            && !has_acted
            && let Some(path) = step.path_read()
        {
            self.lacks(step, path);
        }
        if let (Action::Pipeline(length), false) = (&step.action, has_acted) {
            self.results
                .extend(std::iter::repeat_n(StepResult::Skipped, *length));
        }
        Ok(Some(if has_acted {
            StepResult::Enriched
        } else {
            StepResult::Skipped
        }))
    }

    /// Takes a step that depends on an answer which the record lacks, so as to make the most requests.
    #[cold]
    fn guess(
        &mut self,
        step: &'static Step,
        unknown: u64,
        workspace: &mut Workspace,
    ) -> Result<Option<StepResult>, Failure> {
        let dependence = &step.dependence;
        note(&dependence.has_guessed);
        let Some(http) = step
            .http()
            .filter(|_| self.plan.bill.estimate || !dependence.action)
        else {
            self.unknown = Some(dependence.identity(&self.capsule, unknown));
            return Ok(Some(StepResult::Skipped));
        };
        if !dependence.condition && !step.applies_to(&self.capsule)? {
            return Ok(Some(StepResult::Skipped));
        }
        if !dependence.action {
            return self.run_http(step, http, workspace);
        }
        if http.each {
            note(&dependence.has_lacked_list);
        }
        let request = dependence.guess(http, &self.capsule, unknown);
        self.requests.clear();
        if let Some(index) = workspace
            .answers
            .find(http.endpoint.step, request.values.bytes())
        {
            self.requests.slots.push(RequestSlot::Shared(index));
            return self.apply_answers(workspace).map(Some);
        }
        self.requests
            .slots
            .push(RequestSlot::Unanswered(request, None));
        self.state = RecordState::Asking;
        Ok(None)
    }

    /// A value that an earlier request did not bring is that step's problem, if it is one.
    fn lacks(&mut self, step: &Step, path: &'static str) {
        let mut earlier = self
            .results
            .iter()
            .zip(&self.plan.steps)
            .filter(|(_, step)| step.http().is_some());
        if !(step.reads_answers && earlier.any(|(result, _)| *result != StepResult::Enriched)) {
            self.remarks
                .push((self.step(), Problem::Missing(path).into()));
        }
    }

    fn run_http(
        &mut self,
        step: &Step,
        http: &'static Http,
        workspace: &mut Workspace,
    ) -> Result<Option<StepResult>, Failure> {
        match http.start(&self.capsule, &mut self.requests, workspace)? {
            Start::Asks => {}
            Start::NoElements(path) => self.lacks(step, path),
            Start::Skipped => return Ok(Some(StepResult::Skipped)),
            Start::NotAnAddress(text) => {
                let example = Some(format!("{text:?}").into());
                self.remarks.push((
                    self.step(),
                    Remark {
                        problem: Problem::NotAnAddress,
                        example,
                    },
                ));
                return Ok(Some(StepResult::Skipped));
            }
            Start::Missing(path) if http.endpoint.policy.side_effects => {
                let failure = Failure::new(
                    Kind::Template,
                    format!(
                        "not sent, since there is no value at {path}{}",
                        Path::hint_for_nothing_at(path)
                    ),
                );
                return Err(failure.with_hint(
                    "give it a default, as in ${.a|or:TEXT}, or skip such records with --when",
                ));
            }
            Start::Missing(path) => {
                self.lacks(step, path);
                return Ok(Some(StepResult::Skipped));
            }
        }
        let slots = &self.requests.slots;
        let must_ask = slots.iter().any(RequestSlot::is_unanswered);
        // A record with no room for an answer fails before it is paid for, and before the step has
        // set one target of several, which would stay. Otherwise setting the answer fails
        // in just the same way, so the check can be saved.
        let would_stay =
            http.targets().len() > 1 && (step.ignore_errors || !self.results.is_empty());
        if must_ask || would_stay || http.targets_overlap || self.plan.dry_run {
            http.targets()
                .iter()
                .try_for_each(|target| target.check_room(&mut self.capsule))?;
        }
        self.has_old_error = self.failures.is_empty() && self.error_in_record(step).is_some();
        let is_hit = |slot: &&RequestSlot| matches!(slot, RequestSlot::Shared(_));
        let hits = slots.iter().filter(is_hit).count() as u64;
        let result = match must_ask {
            true => {
                self.requests.own_answers(&workspace.answers);
                self.state = RecordState::Asking;
                None
            }
            false => Some(self.apply_answers(workspace)?),
        };
        workspace.cache_hits[http.endpoint.step] += hits;
        Ok(result)
    }

    fn apply_answers(&mut self, workspace: &mut Workspace) -> Result<StepResult, Failure> {
        let http = self.http();
        if http.reads_record {
            http.read_answers(&self.capsule, &mut self.requests, workspace);
        }
        let all_matched = self.requests.all_matched(&workspace.answers)?;
        if !(self.plan.dry_run && self.lacks_answers(workspace)) {
            http.apply(&mut self.capsule, &self.requests, workspace)?;
            if http.merge.is_some() {
                let (step, clashes) = (
                    self.step(),
                    http.merge_rest(&mut self.capsule, &self.requests, workspace)?,
                );
                self.remarks.extend(
                    clashes
                        .into_iter()
                        .map(|name| (step, Problem::Clash(name).into())),
                );
            }
            for extraction in self.requests.extractions(&workspace.answers) {
                self.has_credential |= extraction.has_credential;
                if let Some(remark) = &extraction.remark {
                    let step = self.results.len();
                    let is_known = |(at, known): &(usize, Remark)| {
                        (*at, known.problem) == (step, remark.problem)
                    };
                    if !self.remarks.iter().any(is_known) {
                        self.remarks.push((step, Remark::clone(remark)));
                    }
                }
            }
            if self.has_old_error
                && let Some(key) = self.error_in_record(&self.plan.steps[self.step()])
            {
                key.delete(&mut self.capsule)?;
            }
        }
        Ok(if all_matched {
            StepResult::Enriched
        } else {
            StepResult::Unmatched
        })
    }

    /// Notes the answers that a run which sends nothing does not have.
    fn lacks_answers(&mut self, workspace: &Workspace) -> bool {
        let lacking = self
            .requests
            .extractions(&workspace.answers)
            .filter_map(|extraction| extraction.unknown);
        let Some(hash) = lacking.map(|hash| hash.get()).reduce(chain) else {
            return false;
        };
        self.unknown = Some(chain(self.unknown.unwrap_or(0), hash));
        let step = &self.plan.steps[self.step()];
        if step.splits() {
            note(&step.dependence.has_lacked_list);
            self.state = RecordState::Dropped;
        }
        true
    }

    /// Goes on from a step whose requests have their outcomes. `saved` is how its files fared.
    pub fn resume(&mut self, saved: Result<(), Failure>, workspace: &mut Workspace) {
        self.state = RecordState::Finished;
        match saved.and_then(|()| self.apply_answers(workspace)) {
            Ok(result) => self.results.push(result),
            Err(failure) => self.fail(failure, workspace),
        }
        self.requests.clear();
        if self.state == RecordState::Finished {
            self.advance(workspace);
        }
    }

    /// The step's `--error-key`, if an error of ours is there.
    fn error_in_record<'a>(&self, step: &'a Step) -> Option<&'a Path> {
        let holds_error = |key: &&Path| matches!(key.get(&self.capsule), Ok(Some(found)) if json::text_of(&found).is_some_and(|text| Failure::is_its_json(text.as_bytes())));
        step.error_key.as_ref().filter(holds_error)
    }

    fn fail(&mut self, failure: Failure, workspace: &mut Workspace) {
        let step = &self.plan.steps[self.step()];
        if !step.ignore_errors {
            // What earlier steps have brought stays, but the failed file must be fit to feed back in.
            // An item was never read, so it has no such form.
            let keeps_edits = self.plan.failed_output.is_none()
                && self.results.contains(&StepResult::Enriched)
                || self.capsule.location.item > 0;
            if !keeps_edits && self.capsule.revert() {
                match workspace.decoder {
                    Some(_) => drop(self.decode(workspace)),
                    None => self.capsule.wrap([]),
                }
            }
            let left_out = step.leaves_out_failures();
            self.state = RecordState::Failed { left_out };
        }
        if let Some(key) = &step.error_key {
            // Among responses, a bare line could be taken for one.
            if step.replaces_record() && key.is_field() && !self.capsule.data.is_object() {
                self.capsule.wrap([]);
            }
            // A record with no room for the error stays as it is; stderr has it all the same.
            key.set(&mut self.capsule, failure.to_json().to_string().as_bytes())
                .ok();
        }
        self.note_failure(failure);
    }

    fn note_failure(&mut self, failure: Failure) {
        self.failures.push((self.step(), failure));
        self.results.push(StepResult::Failed);
    }

    /// Where there are requests, they say whether a record was enriched; edits around them do not.
    pub fn result(&self) -> StepResult {
        let counts = |(result, step): &(&StepResult, &Step)| {
            **result != StepResult::Enriched
                || step.http().is_some()
                || self.plan.endpoints().next().is_none()
        };
        let results = self.results.iter().zip(&self.plan.steps).filter(counts);
        results
            .map(|(result, _)| *result)
            .max()
            .unwrap_or(StepResult::Skipped)
    }
}
