//! Waits on a file descriptor.

use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Waits until `fd` is ready for `events`, hung up or in error, and says which. Empty at the timeout.
pub fn wait_for(
    fd: impl AsFd,
    events: PollFlags,
    timeout: Option<Duration>,
) -> std::io::Result<PollFlags> {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let mut fds = [PollFd::new(&fd, events)];
    rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref()))?;
    Ok(fds[0].revents())
}
