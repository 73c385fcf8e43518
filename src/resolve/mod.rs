//! Gets an answer at the least cost: from memory, an equal request under way, the cache file, a
//! place in a batch, or at last a job of its own. It does no I/O and reads no clock.

mod batcher;
mod cache_queue;
mod delivery;
mod estimate;
mod memory;
mod question;
mod receipt;
mod request;
mod resolver;
mod shared;

pub use self::cache_queue::Findings;
pub use self::delivery::{Completion, Delivery};
pub use self::estimate::StepEstimate;
pub use self::question::{MemoryKey, Question, Reading, Reuse};
pub use self::receipt::{JournalEntry, KeptBytes, KeptLookup, RECEIPTS_MEMBER, Receipt};
pub use self::request::{
    Job, JobQueue, NewRequest, RecordRequest, RequestId, Requester, SideEffectId,
};
pub use self::resolver::{Resolution, Resolver, Waiter};
pub use self::shared::{AnswerOffset, AnswerTable, Found, SharedAnswer};
