//! Skips a step, and all the steps inside it, unless a condition holds for the record.

use super::access::{Access, Need};
use super::kind::{Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::expr::{Expr, Path};
use crate::failure::Failure;

pub enum Test {
    /// `--when`, or a config's `when` or `condition`.
    Holds(Expr),
    /// `--skip-existing`: the step applies only if one of these targets has no value yet.
    LacksTarget(&'static [Path]),
}

impl Operation for Test {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        let access = Access {
            is_condition: true,
            ..Access::default()
        };
        match self {
            Self::Holds(expr) => access.reads(expr, Need::Tested),
            Self::LacksTarget(targets) => targets.iter().fold(access, |access, target| {
                access.reads_path(target.clone(), Need::Optional)
            }),
        }
    }

    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure> {
        let holds = match self {
            Self::Holds(expr) => expr.holds_for(&record.capsule)?,
            Self::LacksTarget(targets) => lacks_any(targets, record)?,
        };
        workspace.note_unmatched(if holds { &[] } else { &[0] });
        Ok(if holds { Flow::Next } else { Flow::Skip })
    }

    fn advice(&self, _: &Step, _: u32) -> Option<String> {
        match self {
            Self::Holds(Expr::Inspectors(_)) | Self::LacksTarget(_) => None,
            Self::Holds(expr) => Some(format!(
                "--when {expr} never matched a record{}",
                Path::hint_for_nothing_at(expr.as_str())
            )),
        }
    }
}

fn lacks_any(targets: &[Path], record: &Record) -> Result<bool, Failure> {
    for target in targets {
        // In a table, an empty cell has no value. A `null` that an earlier step has set is an empty cell too.
        let value = target.get(&record.capsule)?;
        if value.is_none_or(|value| record.capsule.is_row && matches!(&*value, b"\"\"" | b"null")) {
            return Ok(true);
        }
    }
    Ok(false)
}
