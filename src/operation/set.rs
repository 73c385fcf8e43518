//! Sets the selected values in the record.

use super::access::{Access, Change};
use super::kind::{Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::expr::Path;
use crate::failure::Failure;

/// Has one target for each source, and for each member that `--merge` names.
pub struct Set(pub &'static [Path]);

/// Fails a record that has no room for a target, before the record is paid for.
pub struct CheckRoom {
    pub targets: &'static [Path],
    /// With the answer at hand, setting it fails in the same way, so the check can usually be saved.
    /// It cannot if the step could then fail halfway, and leave some targets set.
    pub even_if_answered: bool,
}

impl Operation for Set {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        let targets = self.0.iter().cloned();
        targets.fold(Access::default(), |access, target| {
            access.writes(target, Change::Set)
        })
    }

    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        for (source, target) in self.0.iter().enumerate() {
            let value = record
                .answers
                .value(source, &workspace.answers, &mut workspace.scratch);
            // The object of `--merge` may lack a member that its expression names.
            if !value.is_empty() {
                target.set(&mut record.capsule, value)?;
            }
        }
        Ok(Flow::Next)
    }
}

impl Operation for CheckRoom {
    fn run(&'static self, record: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        if self.even_if_answered || record.answers.has_unanswered() {
            for target in self.targets {
                target.check_room(&mut record.capsule)?;
            }
        }
        Ok(Flow::Next)
    }
}
