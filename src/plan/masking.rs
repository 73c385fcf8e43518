//! Finds the values from answers that go only to the output, and has credentials masked before
//! those values are made.
//!
//! The writer masks a credential only while it is whole, and an expression may cut or change it. But
//! a value that a later request or condition depends on must be made from the real text.

use super::analysis::CompiledStep;
use super::path_index::PathIndex;
use crate::resolve::{Question, Reading};

pub fn hide_credentials(steps: &mut [CompiledStep]) {
    // The paths that later steps read, and those of them that a request or a condition depends on.
    let mut read_later = PathIndex::default();
    let mut needed = PathIndex::default();
    for own in steps.iter_mut().rev() {
        let writes = own.accesses().flat_map(|access| access.writes);
        let targets = Vec::from_iter(writes.map(|(path, _)| path));
        let are_needed = Vec::from_iter(targets.iter().map(|path| needed.has_overlap(path)));
        let is_any_needed = are_needed.contains(&true);
        if let Some(question) = &mut own.step.question {
            hide_from_expressions(question, &are_needed);
            question.selection.masks_at_once =
                !is_any_needed && targets.iter().any(|path| read_later.has_overlap(path));
        }
        for access in own.accesses() {
            for read in access.reads {
                read_later.insert(&read.path, ());
                if own.step.question.is_some() || access.is_condition || is_any_needed {
                    needed.insert(&read.path, ());
                }
            }
        }
    }
}

/// `are_needed` has an entry for each target of the step. The targets are in the order of the
/// sources (the step's expressions on its answer), and only the last source, which may be that of
/// `--merge`, can have several.
fn hide_from_expressions(question: &Question, are_needed: &[bool]) {
    if let Some((last, earlier)) = question.selection.sources().split_last() {
        for (source, is_needed) in earlier.iter().zip(are_needed) {
            if !is_needed {
                source.hide_credentials();
            }
        }
        if !are_needed.iter().skip(earlier.len()).any(|is| *is) {
            last.hide_credentials();
        }
    }
    if let Reading::List(list) = question.reading
        && !are_needed.contains(&true)
    {
        list.hide_credentials();
    }
}
