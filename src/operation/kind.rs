//! What all operations have in common.

use super::access::Access;
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::failure::Failure;

pub trait Operation: Send + Sync {
    /// What it reads and writes. The plan's analysis knows nothing else of it.
    fn access<'a>(&'a self, _step: &'a Step) -> Access<'a> {
        Access::default()
    }

    /// A failure fails the whole step.
    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure>;

    /// What to tell the user if one of its parts has matched no record in the whole run. See
    /// [`Workspace::note_unmatched`].
    fn advice(&self, _step: &Step, _part: u32) -> Option<String> {
        None
    }
}

/// How a record goes on after an operation.
#[derive(Clone, Copy)]
pub enum Flow {
    Next,
    /// The step does not apply to the record, and neither do the steps that it encloses.
    Skip,
    /// The step has done all that it can for the record.
    EndStep,
    /// The next operation runs once the pipeline has brought this.
    Wait(Wait),
    /// No further operation runs.
    End(Fate),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Until every earlier record has passed this operation.
    Turn,
    /// Until the record's requests have their outcomes.
    Answers,
    /// Until the record's files are saved. If a download is lost meanwhile, the step starts again.
    Files { overwrite: bool },
    /// Each item of the record's list becomes a record, and goes on from the next operation. The
    /// record itself goes on only if it has no items.
    Items,
}

/// Where a record ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It has been through all the operations.
    Finished,
    /// It goes to the output of this number.
    Routed(u32),
    Dropped,
    /// Its items stand in its place.
    Split,
    /// Its items would have replaced it, and there were none.
    Empty,
    /// A step failed. `left_out` says that the record must not stand in the main output.
    Failed {
        left_out: bool,
    },
    /// It is as an earlier run or record wrote it.
    Unchanged,
}
