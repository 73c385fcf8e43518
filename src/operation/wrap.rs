//! Makes a line that is not a JSON object into one, so that it has room for what a step sets.

use super::kind::{Flow, Operation};
use super::record::Record;
use super::workspace::Workspace;
use crate::failure::Failure;

pub struct Wrap;

impl Operation for Wrap {
    fn run(&'static self, record: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        if !record.capsule.data.is_object() {
            record.capsule.wrap([]);
        }
        Ok(Flow::Next)
    }
}
