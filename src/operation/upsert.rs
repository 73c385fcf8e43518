//! Makes records that ask an equal lookup go through an upsert (the lookup, and the writes that
//! depend on it) one after another. Otherwise two of them could both find nothing, and both create
//! it.

use super::access::Access;
use super::answers::Slot;
use super::kind::{Flow, Operation, Wait};
use super::lock::Lock;
use super::record::Record;
use super::step::Step;
use super::workspace::Workspace;
use crate::failure::Failure;

/// Waits until no earlier record holds the keys of the record's lookups.
pub struct LockLookups {
    /// The index of the last write that is conditional on the answers.
    pub last_write: usize,
}

impl Operation for LockLookups {
    fn access<'a>(&'a self, _: &'a Step) -> Access<'a> {
        Access::waiting()
    }

    fn run(&'static self, record: &mut Record, _: &mut Workspace) -> Result<Flow, Failure> {
        // A step whose download was lost starts again, and the record must not wait for itself.
        if record
            .locks
            .last()
            .is_some_and(|lock| lock.step.index == record.step.index)
        {
            return Ok(Flow::Next);
        }
        let mut keys = Vec::new();
        for slot in &record.answers.slots {
            if let Slot::Unanswered(request) = slot {
                keys.push(request.key);
            }
        }
        // Under `--each` a record may ask twice for one thing.
        keys.sort_unstable();
        keys.dedup();
        record
            .locks
            .push(Lock::new(keys, record.step, self.last_write));
        Ok(Flow::Wait(Wait::Lock))
    }
}
