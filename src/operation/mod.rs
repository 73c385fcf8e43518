//! The small operations that flags and configs compile to, one to a file.
//!
//! An operation changes one record, and says how the record goes on. It does no I/O. An operation
//! that needs I/O returns what the record must wait for, and the pipeline sees to that.

mod access;
mod answers;
mod ask;
mod changed;
mod copy;
mod delete;
mod each;
mod error_key;
mod insert;
mod jq;
mod kind;
mod lock;
mod merge;
mod once;
mod public_ips;
mod record;
mod replace;
mod route;
mod save;
mod select;
mod set;
mod since;
mod split;
mod step;
mod step_set;
mod take;
mod test;
mod upsert;
mod workspace;
mod wrap;

pub use self::access::{Access, Change, Need};
pub use self::answers::Slot;
pub use self::ask::{Ask, Prepare, TakeTurn};
pub use self::changed::{Changed, Digest, Identify, KeepFilesIfUnchanged};
pub use self::copy::CopyValue;
pub use self::delete::Delete;
pub use self::each::Each;
pub use self::error_key::ClearErrors;
pub use self::insert::{Insert, Inserted};
pub use self::jq::RunJq;
pub use self::kind::{Fate, Flow, Operation, Wait};
pub use self::lock::{Lock, OnceKey};
pub use self::merge::{Merge, RequireObject};
pub use self::once::{Claim, LockValue};
pub use self::public_ips::PublicIps;
pub use self::record::Record;
pub use self::replace::Replace;
pub use self::route::{DropRecord, Route};
pub use self::save::{CheckFileNames, NameFiles, Save};
pub use self::select::Select;
pub use self::set::{CheckRoom, Set};
pub use self::since::{FindMark, KeepIfNew};
pub use self::split::{ReadArray, Split};
pub use self::step::Step;
pub use self::step_set::StepSet;
pub use self::take::TakeAnswers;
pub use self::test::{Test, WHOLE_CONDITION};
pub use self::upsert::LockLookups;
pub use self::workspace::{Matches, Workspace};
pub use self::wrap::Wrap;
