//! What all operations have in common.

use super::access::Access;
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::failure::Failure;

pub trait Operation: Send + Sync {
    /// What the operation reads and writes. The plan's analysis knows nothing else about the
    /// operation.
    fn access<'a>(&'a self, _step: &'a Step) -> Access<'a> {
        Access::default()
    }

    /// Runs the operation on one record. An error fails the whole step for that record.
    fn run(&'static self, record: &mut Record, workspace: &mut Workspace) -> Result<Flow, Failure>;

    /// What to tell the user if one part of the operation, such as one of its sources, never
    /// matched in the whole run. See [`Workspace::note_unmatched`].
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
    /// The step's other operations are left out, because a run that sends nothing has no answer for them.
    /// The step counts as done, and the steps that it encloses still run.
    EndStep,
    /// The record waits, and the next operation runs once the wait is over.
    Wait(Wait),
    /// No further operation runs.
    End(Fate),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The record waits until every earlier record has passed this operation. Unless the turn is
    /// strict, it need not wait for a record that is held up by another with the same key.
    Turn { is_strict: bool },
    /// The record waits until it holds the keys of its last [`super::Lock`]. Its turn must come first.
    Lock,
    /// The record waits until it has claimed the [`super::OnceKey`] of its last lock. The step is skipped
    /// if that key's write has been carried out.
    Claim,
    /// The record waits for its mark in the cache file, which says how far earlier runs of
    /// `--since` have read its list.
    Mark,
    /// The record waits until its requests have their outcomes.
    Answers,
    /// The record waits until its files are saved. If a download that it shared with another record
    /// is gone by then, the step starts again.
    Files { overwrite: bool },
    /// Each item of the record's list becomes a record, and goes on from the next operation. The
    /// record itself goes on only if it has no items.
    Items,
}

/// How a record's way through the operations has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The record has been through all the operations.
    Finished,
    /// The record goes to the output of this number.
    Routed(u32),
    Dropped,
    /// The record was split, and its items are written instead of it.
    Split,
    /// The record was to be replaced by its items, and its list had none.
    Empty,
    /// A step failed. `left_out` says that the record must not be written to the main output.
    Failed {
        left_out: bool,
    },
    /// Under `--changed-only`, the record is the same as when it was last written.
    Unchanged,
}
