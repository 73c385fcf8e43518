//! The cache file: answers and `--changed-only` marks in one SQLite database, shared between processes.

mod answers;
mod codec;
mod file;
mod spending;
mod store;
mod tables;
#[cfg(test)]
mod tests;
mod thread;

pub use self::answers::{CacheFile, Findings, Freshness};
pub use self::codec::FileKey;
pub use self::store::Store;
pub use self::thread::CacheThread;
