//! Asks the kernel whether a file descriptor is ready.

#![expect(
    clippy::disallowed_methods,
    reason = "only `wait_for` waits, and it is disallowed too"
)]

use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Blocks until `fd` is ready for `events`, hung up or in error, and says which.
pub fn wait_for(fd: impl AsFd, events: PollFlags) -> std::io::Result<PollFlags> {
    let mut fds = [PollFd::new(&fd, events)];
    rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
    Ok(fds[0].revents())
}

/// Whether `wait_for` would return at once.
pub fn is_ready(fd: impl AsFd, events: PollFlags) -> bool {
    let mut fds = [PollFd::new(&fd, events)];
    rustix::io::retry_on_intr(|| poll(&mut fds, Some(&Timespec::default()))) != Ok(0)
}
