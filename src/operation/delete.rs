//! The `delete` step.

use super::access::{Access, Change};
use super::kind::{Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::expr::Path;
use crate::failure::Failure;

pub struct Delete(pub Path);

impl Operation for Delete {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        let access = Access {
            reads_fields: self.0.is_field(),
            ..Access::default()
        };
        access.writes(self.0.clone(), Change::Delete)
    }

    fn run(&'static self, record: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        let was_there = self.0.delete(&mut record.capsule)?;
        Ok(if was_there { Flow::Next } else { Flow::Skip })
    }
}
