//! Makes room for a connection for each job.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// For the inputs, the outputs and the cache file.
const OTHERS: usize = 32;

/// Best effort, and only before any thread starts: later, each doubling of the kernel's table
/// would stall every new connection for some 20 ms.
pub fn reserve(jobs: usize) {
    let limit = getrlimit(Resource::Nofile);
    let current = limit.maximum;
    setrlimit(Resource::Nofile, Rlimit { current, ..limit }).ok();
    let highest = i32::try_from(jobs + OTHERS).unwrap_or(i32::MAX);
    rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), highest).ok();
}
