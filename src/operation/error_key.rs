//! Takes out of a record the errors that an earlier run put at `--error-key`, so that no request
//! sends them.

use std::sync::Arc;

use super::kind::{Flow, Operation};
use super::record::Record;
use super::workspace::Workspace;
use crate::capsule::{Capsule, json};
use crate::expr::Path;
use crate::failure::Failure;

/// The first of these operations that a record reaches clears the keys of all the steps, except
/// those that some step reads by name, as in `--when '.error != null'`. Each also clears the key of
/// its own step.
pub struct ClearErrors(pub Arc<[Path]>);

impl Operation for ClearErrors {
    fn run(&'static self, record: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        // If the record has failed in this run, an error may be from an earlier step whose failure
        // was ignored. That error must stay.
        if record.has_failed {
            return Ok(Flow::Next);
        }
        if !record.has_cleared_errors {
            record.has_cleared_errors = true;
            for key in &*self.0 {
                clear(key, &mut record.capsule)?;
            }
        }
        let step = record.step;
        if step.question.is_some()
            && let Some(key) = &step.error_key
        {
            clear(key, &mut record.capsule)?;
        }
        Ok(Flow::Next)
    }
}

fn clear(key: &Path, capsule: &mut Capsule) -> Result<(), Failure> {
    let found = key.get(capsule).ok().flatten();
    let text = found.as_deref().and_then(json::text_of);
    // A file of failed rows has a column for each error key. The cell is empty if it was another
    // step that failed, and is cleared too.
    let is_ours =
        |text: &str| capsule.is_row && text.is_empty() || Failure::is_its_json(text.as_bytes());
    if text.is_some_and(|text| is_ours(&text)) {
        key.delete_with_empty_parents(capsule)?;
    }
    Ok(())
}
