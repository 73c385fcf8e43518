//! Makes room for a connection for each job.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// For the inputs, the outputs and the cache file.
const OTHERS: usize = 32;
/// A job keeps connections to a service and two hosts that it redirects to, and may have a download.
const MOST_FOR_A_JOB: usize = 4;

/// Returns how many jobs there is room for. Call it before any thread starts: later, each doubling
/// of the kernel's table would stall every new connection for some 20 ms.
#[expect(clippy::disallowed_methods, reason = "it runs at start")]
pub fn reserve(jobs: usize) -> usize {
    let limit = getrlimit(Resource::Nofile);
    let current = limit.maximum;
    setrlimit(Resource::Nofile, Rlimit { current, ..limit }).ok();
    let highest = i32::try_from(jobs + OTHERS).unwrap_or(i32::MAX);
    rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), highest).ok();
    let files = getrlimit(Resource::Nofile)
        .current
        .and_then(|files| usize::try_from(files).ok());
    (files.unwrap_or(usize::MAX).saturating_sub(OTHERS) / MOST_FOR_A_JOB).max(1)
}
