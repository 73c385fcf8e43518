//! Decides where the errors that an earlier run put in a record, at `--error-key`, are taken out of
//! it.

use std::collections::HashSet;
use std::sync::Arc;

use super::analysis::CompiledStep;
use super::path_index::PathIndex;
use crate::expr::Path;
use crate::operation::ClearErrors;

/// Makes each step that uses the record's values clear the errors first, so that no request sends
/// them. That comes after the step's conditions, so a record that no step applies to keeps its
/// error.
pub fn add_clearing(steps: &mut [CompiledStep]) {
    if steps.iter().all(|own| own.step.error_key.is_none()) {
        return;
    }
    let mut named = PathIndex::default();
    let accesses = steps.iter().flat_map(CompiledStep::accesses);
    for read in accesses.flat_map(|access| access.reads) {
        if !read.path.is_whole() {
            named.insert(&read.path, ());
        }
    }
    let mut seen = HashSet::new();
    let keys = steps.iter().filter_map(|own| own.step.error_key.as_ref());
    let unnamed = keys.filter(|key| !named.has_overlap(key) && seen.insert(key.as_str()));
    let unnamed = Arc::<[Path]>::from_iter(unnamed.cloned());
    for own in steps {
        let accesses = Vec::from_iter(own.accesses());
        let last_condition = accesses.iter().rposition(|access| access.is_condition);
        let first = last_condition.map_or(0, |index| index + 1);
        let uses_values = accesses[first..]
            .iter()
            .any(|access| !access.reads.is_empty());
        if uses_values || own.step.question.is_some() {
            own.operations
                .insert(first, Box::new(ClearErrors(unnamed.clone())));
        }
    }
}
