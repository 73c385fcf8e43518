//! The `route` and `drop` steps, which take a record out of the stream.

use super::access::Access;
use super::kind::{Fate, Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::failure::Failure;

/// Sends the record to the output of this number.
pub struct Route(pub u32);

pub struct DropRecord;

impl Operation for Route {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        Access::ending()
    }

    fn run(&'static self, _: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        Ok(Flow::End(Fate::Routed(self.0)))
    }
}

impl Operation for DropRecord {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        Access::ending()
    }

    fn run(&'static self, _: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        Ok(Flow::End(Fate::Dropped))
    }
}
