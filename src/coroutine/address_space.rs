//! Keeps stacks from taking the last of the address space that `ulimit -v` allows.
//!
//! Refusing a stack only makes the run slower, whereas a failed allocation of memory would end the
//! process.

use std::io;

use rustix::process::{Resource, getrlimit};

/// Fails if fewer than `bytes` of address space are free. Succeeds if there is no limit, or if the
/// space in use is unknown.
pub(super) fn ensure_free(bytes: u64) -> io::Result<()> {
    if free_bytes().is_some_and(|free| free < bytes) {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    Ok(())
}

fn free_bytes() -> Option<u64> {
    let limit = getrlimit(Resource::As).current?;
    // The kernel generates this file from memory, so reading it does not block the thread's
    // coroutines.
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let size = status.split_once("VmSize:")?.1.split_whitespace().next()?;
    Some(limit.saturating_sub(size.parse::<u64>().ok()? << 10))
}
