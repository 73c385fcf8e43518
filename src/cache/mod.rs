//! The cache file: answers, marks (what was last written for a record or a list), quotas and the keys of `--once` in
//! one SQLite database, shared between processes.

mod codec;
mod file;
mod marks;
mod once;
mod run_lock;
mod spending;
mod store;
mod tables;
#[cfg(test)]
mod tests;
mod thread;

pub use self::codec::{FileKey, StoredAnswer};
pub use self::marks::{Mark, RecentMarks, StoredMark};
pub use self::once::{ClaimResult, ClaimTransaction};
pub use self::store::Store;
pub use self::thread::{CacheFile, CacheThread};
