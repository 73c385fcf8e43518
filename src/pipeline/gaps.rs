//! A step that found nothing is not counted as unmatched if a later step makes up for it.

use crate::capsule::{Capsule, json};
use crate::expr::Path;
use crate::operation::{Record, Step};
use crate::problem::Problem;
use crate::report::StepResult;

/// Notes the targets that an unmatched step has left empty, and that later steps may fill.
#[inline]
pub fn note(step: &Step, record: &mut Record) {
    for (index, target) in step.rewritten_targets.iter().enumerate() {
        if is_empty(target, &record.capsule) {
            record.gaps.push((step.index, index));
        }
    }
}

/// Stops counting a step as unmatched if later steps have filled all the targets that it left
/// empty.
#[cold]
pub fn make_up_for_filled(steps: &[Step], record: &mut Record, results: &mut [StepResult]) {
    let gaps = std::mem::take(&mut record.gaps);
    for of_step in gaps.chunk_by(|(one, _), (other, _)| one == other) {
        let is_filled = |&(step, index): &(usize, usize)| {
            !is_empty(&steps[step].rewritten_targets[index], &record.capsule)
        };
        if of_step.iter().all(is_filled) {
            make_up_for(of_step[0].0, record, results);
        }
    }
}

/// Stops counting the step with the index `step` as unmatched, and drops the problems that were
/// noted for it. A short row is no fault of the step, so that problem stays.
pub fn make_up_for(step: usize, record: &mut Record, results: &mut [StepResult]) {
    if results[step] == StepResult::Unmatched {
        results[step] = StepResult::MadeUpFor;
        record
            .remarks
            .retain(|(at, remark)| *at != step || remark.problem == Problem::ShortRow);
    }
}

fn is_empty(target: &Path, capsule: &Capsule) -> bool {
    let value = target.get(capsule).ok().flatten();
    value.is_none_or(|value| *value == *json::NULL || *value == *b"[]")
}
