//! The `route` and `drop` steps, which take a record out of the stream.

use super::kind::{Fate, Flow, Operation};
use super::record::Record;
use super::workspace::Workspace;
use crate::failure::Failure;

/// Sends the record to the output of this number.
pub struct Route(pub u32);

pub struct DropRecord;

impl Operation for Route {
    fn run(&'static self, _: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        Ok(Flow::End(Fate::Routed(self.0)))
    }
}

impl Operation for DropRecord {
    fn run(&'static self, _: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        Ok(Flow::End(Fate::Dropped))
    }
}
