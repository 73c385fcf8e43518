//! Checks the outcomes of a record's requests before any is used, and notes their problems. If one
//! request has failed, the step fails for the record.

use super::kind::{Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::expr::{Expr, Path};
use crate::failure::Failure;
use crate::response::Extraction;

/// The number that stands for `--next` and `--while` in [`Workspace::note_unmatched`]. Any other number is the
/// index of a source, which is an expression on the answer.
const NEXT: u32 = u32::MAX;

pub struct TakeAnswers;

impl Operation for TakeAnswers {
    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let step = record.step;
        if record
            .answers
            .slots
            .iter()
            .all(|slot| slot.outcome().is_none())
            && !record.answers.is_list()
        {
            workspace.note_unmatched(&[]);
            return Ok(Flow::Next);
        }
        if let Some(failure) = record.answers.failure() {
            return Err(failure.clone());
        }
        if record.answers.is_list() {
            let sizes = record
                .answers
                .slots
                .iter()
                .map(|slot| slot.value_bytes(&workspace.answers));
            step.question().check_list_size(sizes.sum())?;
        }
        for index in 0..record.answers.slots.len() {
            let slot = &record.answers.slots[index];
            if let Some(Ok(Extraction::Unknown)) = slot.outcome() {
                record.unknown_steps.insert(step.index);
                return Ok(Flow::EndStep);
            }
            let Some(details) = slot.details() else {
                workspace.note_unmatched(&[]);
                continue;
            };
            if !details.is_miss {
                let mut unmatched = details.unmatched_sources.clone();
                // Under `--since`, later runs ask only for what is new, which often fits one page.
                // That it names no next page is then no sign of a misspelt `--next`.
                let listing = record.listing.as_ref();
                if details.lacks_next && listing.is_none_or(|part| part.listing().is_first()) {
                    unmatched.push(NEXT);
                }
                workspace.note_unmatched(&unmatched);
            }
            record.is_unmatched |= details.is_unmatched;
            record.has_credential |= details.has_credential;
            if let Some(remark) = details.remark.clone() {
                record.remark(remark);
            }
        }
        Ok(Flow::Next)
    }

    fn advice(&self, step: &Step, part: u32) -> Option<String> {
        let question = step.question.as_ref()?;
        let written = match (part, &question.endpoint.paging) {
            (NEXT, Some(paging)) => {
                let next = paging.next.iter().map(|next| next.written.as_str());
                let goes_on = paging.goes_on.iter().map(Expr::as_str);
                &Vec::from_iter(next.chain(goes_on)).join(" or ")
            }
            (index, _) => &question.selection.sources().get(index as usize)?.written,
        };
        Some(format!(
            "{written} never matched in a response{}",
            Path::hint_for_nothing_at(written)
        ))
    }
}
