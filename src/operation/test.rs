//! Skips a step, and all the steps inside it, unless a condition holds for the record.

use smallvec::SmallVec;

use super::access::{Access, Need};
use super::kind::{Flow, Operation};
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::capsule::Place;
use crate::expr::{Expr, Jq, Path};
use crate::failure::Failure;

/// The number that stands for the whole condition in [`Workspace::note_unmatched`]. The fields that
/// the condition reads are numbered from 1. The user is warned of a part that never matches.
pub const WHOLE_CONDITION: u32 = 0;
/// The number that stands for all the fields of a JSONPath condition, which are not known one by one.
const UNKNOWN_FIELDS: u32 = u32::MAX;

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
        if holds {
            workspace.note_unmatched(&[]);
            return Ok(Flow::Next);
        }
        let mut unmatched = SmallVec::<[u32; 4]>::from_slice(&[WHOLE_CONDITION]);
        for (part, field) in (1..).zip(self.fields()) {
            if !workspace.has_matched(part) && !has_field(record, field) {
                unmatched.push(part);
            }
        }
        if matches!(self, Self::Holds(Expr::Filter(..))) {
            unmatched.push(UNKNOWN_FIELDS);
        }
        workspace.note_unmatched(&unmatched);
        Ok(Flow::Skip)
    }

    fn advice(&self, _: &Step, part: u32) -> Option<String> {
        let expr = match self {
            Self::Holds(Expr::Inspectors(_)) | Self::LacksTarget(_) => return None,
            Self::Holds(expr) => expr,
        };
        if matches!(part, WHOLE_CONDITION | UNKNOWN_FIELDS) {
            return Some(format!("--when {expr} never matched a record"));
        }
        let field = Path::at(self.fields().nth(part as usize - 1)?.clone());
        Some(format!(
            "--when {expr} reads {}, which no record has had{}",
            field.as_str(),
            Path::hint_for_nothing_at(expr.as_str())
        ))
    }
}

impl Test {
    /// The fields of the record that a path or a jq condition names.
    fn fields(&self) -> impl Iterator<Item = &Place> {
        let (path, jq) = match self {
            Self::Holds(Expr::Path(path)) if path.is_field() => (Some(path.place()), None),
            Self::Holds(expr) => (None, expr.as_jq()),
            Self::LacksTarget(_) => (None, None),
        };
        path.into_iter().chain(jq.into_iter().flat_map(Jq::fields))
    }
}

fn has_field(record: &Record, field: &Place) -> bool {
    let data = &record.capsule.data;
    (data.outline()).is_ok_and(|outline| field.read(data.text(), outline).is_some())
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
