//! Waits until a non-blocking socket can be read or written.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::Instant;

use mio::Token;
use mio::unix::SourceFd;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::executor::{Executor, LOCAL, RUNNING, Running, SocketEvents, park};

#[derive(Clone, Copy, PartialEq)]
pub enum Interest {
    Read,
    Write,
}

impl Interest {
    fn flags(self) -> PollFlags {
        match self {
            Self::Read => PollFlags::IN,
            Self::Write => PollFlags::OUT,
        }
    }
}

/// A socket that coroutines and ordinary threads may use one after another.
pub struct WatchedSocket {
    pub stream: TcpStream,
    /// The executor (a thread that runs coroutines) that gets the socket's events. It is the
    /// executor of the coroutine that last waited for the socket.
    watcher: Option<&'static Executor>,
}

impl WatchedSocket {
    /// The stream must be non-blocking.
    pub fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            watcher: None,
        }
    }

    /// Returns the index of a socket that may be ready, or `None` at the deadline.
    ///
    /// A coroutine is told only of changes. So after a socket has been reported, it must be read or
    /// written until it has no more data or room, before it is waited for again.
    pub fn wait_for_any(
        sockets: &mut [Self],
        interest: Interest,
        deadline: Option<Instant>,
    ) -> io::Result<Option<usize>> {
        let running = RUNNING.get();
        for socket in sockets.iter_mut() {
            socket.move_to(running.map(|running| running.executor))?;
        }
        let Some(running) = running else {
            return block_for_any(sockets, interest, deadline);
        };
        loop {
            let take_event = |socket: &Self| socket.take_event_or_subscribe(interest, running);
            if let Some(index) = sockets.iter().position(take_event) {
                return Ok(Some(index));
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                // The executor may have been too busy to look at its sockets. What has arrived
                // meanwhile is not late, so the kernel is asked. This does not block.
                return block_for_any(sockets, interest, deadline);
            }
            park(deadline);
        }
    }

    /// Says whether the socket has become ready. If not, its next event wakes the coroutine.
    fn take_event_or_subscribe(&self, interest: Interest, running: Running) -> bool {
        LOCAL.with_borrow_mut(|local| {
            let events = local.socket(self.stream.as_raw_fd() as usize);
            let became_ready = match interest {
                Interest::Read => &mut events.became_readable,
                Interest::Write => &mut events.became_writable,
            };
            // A socket that the peer has closed may still have no room for a write, so the kernel
            // is asked. Otherwise the caller would try again for ever, and never be suspended.
            let is_ready = std::mem::take(became_ready)
                || events.has_ended && crate::poll::is_ready(&self.stream, interest.flags());
            if !is_ready {
                events.waiter = Some(running.id);
            }
            is_ready
        })
    }

    /// Registers the socket with `executor`, which is the caller's executor, or `None` for a plain
    /// thread. The socket is removed from its former executor, which would otherwise be woken for
    /// every packet.
    fn move_to(&mut self, executor: Option<&'static Executor>) -> io::Result<()> {
        if self.watcher.map(std::ptr::from_ref) == executor.map(std::ptr::from_ref) {
            return Ok(());
        }
        let descriptor = self.stream.as_raw_fd();
        let mut source = SourceFd(&descriptor);
        if let Some(former) = self.watcher.take() {
            former.registry.deregister(&mut source)?;
        }
        if let Some(executor) = executor {
            // The stored events may be left over from a closed socket that had the same descriptor,
            // so they are cleared. No event is lost, since the kernel reports a socket's present
            // state when it is registered.
            LOCAL.with_borrow_mut(|local| {
                *local.socket(descriptor as usize) = SocketEvents::default();
            });
            let interests = mio::Interest::READABLE | mio::Interest::WRITABLE;
            let token = Token(descriptor as usize);
            executor.registry.register(&mut source, token, interests)?;
            self.watcher = Some(executor);
        }
        Ok(())
    }
}

fn block_for_any(
    sockets: &[WatchedSocket],
    interest: Interest,
    deadline: Option<Instant>,
) -> io::Result<Option<usize>> {
    let flags = interest.flags();
    let polled = sockets.iter();
    let mut polled = Vec::from_iter(polled.map(|socket| PollFd::new(&socket.stream, flags)));
    rustix::io::retry_on_intr(|| {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        poll(&mut polled, timeout.as_ref())
    })?;
    Ok(polled.iter().position(|one| !one.revents().is_empty()))
}
