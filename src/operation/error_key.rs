//! Takes out of a record the error that an earlier run put at the step's `--error-key`.

use super::kind::{Flow, Operation};
use super::record::Record;
use super::workspace::Workspace;
use crate::capsule::json;
use crate::failure::Failure;

pub struct ClearError;

impl Operation for ClearError {
    fn run(&'static self, record: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        // If the record has failed in this run, the error at the key may be from an earlier step
        // whose failure was ignored. That error must stay.
        if record.has_failed {
            return Ok(Flow::Next);
        }
        let Some(key) = &record.step.error_key else {
            return Ok(Flow::Next);
        };
        let found = key.get(&record.capsule).ok().flatten();
        let text = found.as_deref().and_then(json::text_of);
        if text.is_some_and(|text| Failure::is_its_json(text.as_bytes())) {
            key.delete(&mut record.capsule)?;
        }
        Ok(Flow::Next)
    }
}
