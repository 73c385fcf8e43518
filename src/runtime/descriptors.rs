//! Raises the limit on open files, so that every job (a request in flight, as `--jobs` counts them)
//! can have its connections.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The file descriptors that are set aside for the inputs, the outputs and the cache file.
const OTHERS: usize = 32;
/// The file descriptors that one job may need: connections to a service and to two hosts that it
/// redirects to, and a download.
const MOST_FOR_A_JOB: usize = 4;

/// Raises the limit on open files, and returns how many jobs it has room for.
///
/// This also grows the kernel's table of descriptors to its full size. Call it before any thread
/// starts: once there are threads, each doubling of that table stalls every new connection for some
/// 20 ms.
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
