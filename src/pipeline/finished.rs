//! A run of consecutive finished records: their bytes for each output, their counts, and their
//! failures and log lines.

use xxhash_rust::xxh3::xxh3_64;

use super::execution::{Execution, State, StepFailure};
use super::failed_record::to_carry;
use super::masking::masked;
use super::restart::Restart;
use crate::capsule::{Document, Location};
use crate::failure::Failure;
use crate::input::{CellReader, FrameKind};
use crate::operation::Fate;
use crate::output::{Encoder, ItemPosition, Written, item_numbers};
use crate::plan::Plan;
use crate::pool::Pool;
use crate::problem::Problem;
use crate::report::{Problems, StepResult, Tally, outcome_line};

pub const MAIN: usize = 0;
const LONGEST_EXAMPLE: usize = 300;
/// `take_from` copies a buffer that is smaller than this. A larger one may be moved instead.
const LARGE: usize = 32 << 10;

pub struct FinishedRecords {
    plan: &'static Plan,
    pub first: Option<Location>,
    pub parts: Vec<Vec<u8>>,
    pub tally: Tally,
    /// How many input records are completed by these records. Items do not count.
    pub inputs: u64,
    /// Under `--resume`, how far these records reach into the items of the next input record.
    /// `None` if they do not change that position.
    pub within: Option<Vec<ItemPosition>>,
    /// Under `--resume`, a hash of each input record as it was read, by which a later run checks
    /// that its input is the same.
    pub hashes: Vec<u64>,
    pub failures: Vec<(Location, Failure)>,
    /// The lines for `--log`.
    pub log: Vec<u8>,
    uuid_seed: u128,
    pub problems: Problems,
    /// A credential has been masked in a record.
    pub has_masked: bool,
    cells: Option<CellReader>,
}

/// Lists the fields of a record that has no value at `path`, to help the user find the right path.
fn fields_in_place_of(path: &str, record: &Document) -> String {
    let names = record.member_names().join(", ").replace('\n', " ");
    if names.is_empty() {
        return "no fields".into();
    }
    let names = &names[..names.floor_char_boundary(LONGEST_EXAMPLE)];
    let mut words = path.split(|next: char| !next.is_alphanumeric() && !"_-".contains(next));
    let first_name = words.find(|word| !word.is_empty()).unwrap_or_default();
    match record.array_with_name(first_name) {
        Some(array) if names.contains(&*array) => {
            format!("the fields {names} (--records .{array} takes the records from that array)")
        }
        _ => format!("the fields {names}"),
    }
}

impl FinishedRecords {
    pub fn new(plan: &'static Plan, uuid_seed: u128) -> Self {
        Self {
            plan,
            first: None,
            parts: vec![Vec::new(); 1 + plan.side_outputs.len()],
            tally: Tally::new(plan.program.steps.len()),
            hashes: Vec::new(),
            failures: Vec::new(),
            log: Vec::new(),
            uuid_seed,
            problems: Problems::default(),
            has_masked: false,
            inputs: 0,
            within: None,
            cells: None,
        }
    }

    pub fn bytes(&self) -> usize {
        self.parts.iter().map(Vec::len).sum::<usize>() + self.log.len()
    }

    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.bytes() + size_of_val(&*self.hashes) + size_of_val(&*self.failures)
    }

    /// Counts and encodes a record. Returns the number of the output that it went to, if any. A
    /// record that `is_unchanged` is only counted.
    pub fn add(&mut self, execution: &Execution, is_unchanged: bool) -> Option<usize> {
        let plan = self.plan;
        let capsule = &execution.record.capsule;
        let result = execution.result();
        self.first.get_or_insert_with(|| capsule.location.clone());
        if capsule.location.item == 0 {
            if execution.kind.ends_record() {
                self.inputs += 1;
            }
            if plan.resume {
                self.hashes.push(xxh3_64(execution.as_read()));
                self.within = Some(Vec::new());
            }
        } else if plan.resume
            && let Some(own) = execution
                .item_positions
                .iter()
                .rposition(|at| !at.is_cut_short)
        {
            // The output now reaches to just after this item.
            let mut after = execution.item_positions[..=own].to_vec();
            after[own].done += 1;
            self.within = Some(after);
        }
        if execution.kind.starts_record() && execution.kind != FrameKind::Blank {
            self.count(execution, result, is_unchanged);
        }
        let State::Ended(fate) = execution.state else {
            unreachable!("only a record that has ended is written");
        };
        let output = match (result, fate) {
            _ if is_unchanged || plan.dry_run => return None,
            (StepResult::Failed, _) if plan.failed_output.is_some() => plan.failed_output?,
            (_, Fate::Failed { left_out: true } | Fate::Dropped | Fate::Split) => return None,
            (_, Fate::Empty) => plan.unmatched_output?,
            (_, Fate::Routed(output)) => output as usize,
            (StepResult::Unmatched, _) => plan.unmatched_output.unwrap_or(MAIN),
            _ => MAIN,
        };
        // The file of failed records must be fit to feed back in. So a record goes there as it was
        // read, or with only its error added.
        let is_reverted =
            || matches!(fate, Fate::Failed { .. }) && capsule.wrapped_line().is_none();
        let is_untouched = execution
            .fed_back
            .as_ref()
            .is_some_and(|fed_back| fed_back.is_untouched);
        let is_as_read = !capsule.is_row
            && (is_untouched
                || Some(output) == plan.failed_output && !is_reverted() && !execution.is_item());
        // The cell `_enrich` of a row holds what an earlier run needed to go on with it, and is
        // emptied. But a job that only reads leaves it for the job that wrote it, whose requests
        // may not be repeated.
        let owns_receipts = plan.program.has_side_effects
            || execution.fed_back.is_some()
            || capsule.location.item > 0;
        let written = Written {
            capsule,
            kind: execution.kind,
            values: (!is_as_read).then_some(&capsule.data),
            receipts: owns_receipts.then_some(b""),
        };
        if execution.record.has_credential
            || capsule.has_non_finite
            || execution.fed_back.is_some()
            || !execution.failures.is_empty()
            || !plan.program.credential_paths.is_empty()
        {
            self.write_amended(execution, written, output);
        } else {
            plan.encoders[output].encode(written, &mut self.cells, &mut self.parts[output]);
        }
        Some(output)
    }

    /// Writes a record with its credentials masked, and with any `NaN` that the steps saw as `null`
    /// put back. A failed record may gain the member `_enrich`, from which a later run goes on with
    /// it.
    #[inline(never)]
    fn write_amended(&mut self, execution: &Execution, written: Written, output: usize) {
        let plan = self.plan;
        let encoder = &self.plan.encoders[output];
        let masked = written
            .values
            .and_then(|values| masked(plan, &execution.record, values.text()));
        self.has_masked |= masked.is_some();
        let mut amended = masked;
        if let (Encoder::Json, Some(values)) = (encoder, written.values) {
            let text = amended.as_deref().unwrap_or(values.text());
            amended = written.capsule.with_non_finite(text).or(amended);
        }
        let amended = amended.map(|text| Document::new(text.into()));
        let written = Written {
            values: amended.as_ref().or(written.values),
            ..written
        };
        let mut text = Vec::new();
        encoder.encode(written, &mut self.cells, &mut text);
        // The member `_enrich` goes only into a failed record that is likely to be fed back in.
        let mut carried = None;
        if !execution.failures.is_empty()
            && (Some(output) == plan.failed_output || execution.fed_back.is_some())
        {
            carried = to_carry(execution, self.uuid_seed);
            if let Some(count) = own_columns(execution, encoder) {
                let restart = &mut carried.get_or_insert_default().restart;
                let restart = restart.get_or_insert_with(|| Restart::new(&plan.program));
                restart.own_columns = Some(count);
            }
        }
        let out = &mut self.parts[output];
        match (carried, encoder) {
            (None, _) | (_, Encoder::Export(_)) => out.extend(text),
            (Some(carried), Encoder::Json) => {
                let ending = text.pop_if(|last| *last == b'\n');
                out.extend(carried.attach(&text));
                out.extend(ending);
            }
            (Some(carried), Encoder::Table(table)) => {
                let mut reader = CellReader::new(table.dialect);
                let cell =
                    carried.into_cell(reader.cells(&text[..text.len() - table.line_end.len()]));
                let written = Written {
                    receipts: Some(&cell),
                    ..written
                };
                encoder.encode(written, &mut self.cells, out);
            }
        }
    }

    fn count(&mut self, execution: &Execution, result: StepResult, is_unchanged: bool) {
        let plan = self.plan;
        let tally = &mut self.tally;
        // A record that was split is not counted, since each of its items is. It does count if it
        // also failed.
        let is_counted =
            execution.state != State::Ended(Fate::Split) || result == StepResult::Failed;
        if is_counted {
            tally.run.add(result);
        }
        for step in execution.first_step as usize..execution.results.len() {
            tally.steps[step].add(execution.results[step]);
        }
        if is_unchanged {
            tally.unchanged += 1;
        }
        let is_error = |failed: &StepFailure| !plan.program.steps[failed.step].ignore_errors;
        if execution.failures.iter().any(is_error) {
            tally.errors += 1;
        }
        if !execution.record.remarks.is_empty() || !execution.failures.is_empty() {
            self.count_problems(execution, result);
        }
        if plan.log.is_some() && is_counted || result == StepResult::Failed {
            self.report(execution, result);
        }
    }

    #[inline(never)]
    pub fn report(&mut self, execution: &Execution, result: StepResult) {
        let location = execution.location();
        let failures = execution.failures.iter().map(|failed| &failed.failure);
        self.failures.extend(
            failures
                .clone()
                .map(|failure| (location.clone(), failure.clone())),
        );
        if self.plan.log.is_some() {
            outcome_line(
                location,
                result,
                &execution.results,
                failures.clone().next_back(),
                self.uuid_seed,
                &mut self.log,
            );
        }
    }

    #[inline(never)]
    fn count_problems(&mut self, execution: &Execution, result: StepResult) {
        let capsule = &execution.record.capsule;
        let mut lacks_value = false;
        for (step, remark) in &execution.record.remarks {
            let is_missing = matches!(remark.problem, Problem::Missing(_));
            lacks_value |= is_missing && self.plan.program.steps[*step].question.is_some();
            let example = || match remark.problem {
                // A row's fields are not listed. It holds only the columns that the steps read, and
                // the header has already been checked for those.
                Problem::Missing(_) if capsule.is_row => None,
                Problem::Missing(path) => Some(fields_in_place_of(path, &capsule.data).into()),
                _ => remark.example.clone(),
            };
            self.problems
                .add(*step, remark.problem.clone(), &capsule.location, example);
        }
        if lacks_value && result == StepResult::Skipped {
            self.tally.missing += 1;
        }
        for StepFailure { step, failure, .. } in &execution.failures {
            let problem = Problem::Failed(failure.kind, failure.status);
            self.problems.add(*step, problem, &capsule.location, || {
                Some(failure.cause.as_str().into())
            });
        }
        if let Some(fed_back) = &execution.fed_back
            && !execution.failures.is_empty()
        {
            let is_item = execution.is_item();
            let log = execution.side_effects.as_deref();
            for step in
                fed_back.steps_not_sent_again(&execution.plan.program, &execution.results, log)
            {
                let problem = Problem::NotSentAgain { is_item };
                self.problems.add(step, problem, &capsule.location, || None);
            }
        }
    }

    /// Whether the last of these records is an item from a further split of the item at this
    /// position.
    pub fn is_inside(&self, item: &[ItemPosition]) -> bool {
        let within = self.within.as_deref().unwrap_or_default();
        within.len() > item.len() && item_numbers(&within[..item.len()]) == item_numbers(item)
    }

    /// Appends the records of `other` to these. `other` is left empty, and keeps the buffers whose
    /// contents were copied, so that it can be filled again.
    pub fn take_from(&mut self, other: &mut Self, pool: &Pool) {
        self.first = self.first.take().or(other.first.take());
        self.problems.take_from(&mut other.problems);
        self.has_masked |= other.has_masked;
        self.inputs += std::mem::take(&mut other.inputs);
        self.within = other.within.take().or(self.within.take());
        for (own, theirs) in self
            .parts
            .iter_mut()
            .zip(&mut other.parts)
            .chain([(&mut self.log, &mut other.log)])
        {
            if own.is_empty() && theirs.len() >= LARGE.max(theirs.capacity() / 4) {
                pool.give(std::mem::replace(own, std::mem::take(theirs)));
            } else {
                own.append(theirs);
            }
        }
        self.tally.take_from(&mut other.tally);
        self.hashes.append(&mut other.hashes);
        self.failures.append(&mut other.failures);
    }

    /// Replaces the buffers that were moved away with empty ones from the pool.
    pub fn refill(&mut self, pool: &Pool) {
        if self.parts[MAIN].capacity() == 0 {
            self.parts[MAIN] = pool.take();
            self.parts[MAIN].clear();
        }
        if self.plan.log.is_some() && self.log.capacity() == 0 {
            self.log = pool.take();
            self.log.clear();
        }
    }
}

/// How many columns the table of a failed row first had, if the row is written with more. A job that
/// splits gives its failed file the columns that its steps set, since an item keeps its edits.
fn own_columns(execution: &Execution, encoder: &Encoder) -> Option<u32> {
    let Encoder::Table(table) = encoder else {
        return None;
    };
    if execution.plan.program.splits == 0 || !execution.kind.is_decoded() {
        return None;
    }
    let earlier = execution.record.capsule.own_columns;
    earlier.or(table.width_before_added_values())
}
