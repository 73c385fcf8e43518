//! The cache file: answers and `--changed-only` marks in one SQLite database, shared between processes.
//!
//! It stores what it is given under opaque keys, and judges neither freshness nor secrecy.

mod answers;
mod codec;
mod file;
mod store;
mod tables;
#[cfg(test)]
mod tests;

pub use self::answers::{CacheFile, CacheQuery, Findings, Freshness, not_cached};
pub use self::codec::{FileKey, StoredAnswer};
pub use self::store::Store;
