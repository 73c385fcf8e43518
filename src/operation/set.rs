//! Sets in the record the values that the step has selected from its answer.

use super::access::{Access, Change};
use super::kind::{Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::expr::Path;
use crate::failure::Failure;

/// Sets each selected value at its target. There is one target for each source (an expression on
/// the answer), and one for each member that `--merge` names.
pub struct Set {
    pub targets: &'static [Path],
    /// `--skip-existing`: a target that has a value keeps it, though another target is being filled.
    pub keeps_values: bool,
}

/// Fails a record in which a target cannot be set, before any request is paid for.
pub struct CheckRoom {
    pub targets: &'static [Path],
    /// Check the record even if its answers are already at hand. Usually that is needless, since
    /// nothing would be paid for and `Set` would fail in the same way. It is needed if `Set` could
    /// fail halfway, and leave only some targets set.
    pub even_if_answered: bool,
}

impl Operation for Set {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        let targets = self.targets.iter().cloned();
        targets.fold(Access::default(), |access, target| {
            access.writes(target, Change::Set)
        })
    }

    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        for (source, target) in self.targets.iter().enumerate() {
            if self.keeps_values && has_value(target, record)? {
                continue;
            }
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

fn has_value(target: &Path, record: &Record) -> Result<bool, Failure> {
    let is_empty_cell = |value: &[u8]| record.capsule.is_row && value == b"\"\"";
    let value = target.get(&record.capsule)?;
    Ok(value.is_some_and(|value| *value != *b"null" && !is_empty_cell(&value)))
}
