//! A TCP socket with ureq's timeouts, which waits without blocking a coroutine's thread.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::Errno;
use socket2::{Domain, TcpKeepalive, Type};
use ureq::Error;
use ureq::unversioned::transport::NextTimeout;

use super::wire::Wire;
use crate::coroutine::{self, Interest, WatchedSocket};

/// How long an attempt to connect runs before the next address is tried in parallel (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Socket {
    socket: WatchedSocket,
    timeout: NextTimeout,
    timeout_set: Instant,
    /// Whether the last read took all the input that had arrived. The next read then waits first,
    /// which saves a system call that would find nothing.
    is_drained: bool,
    has_just_written: bool,
}

impl Socket {
    /// Connects to whichever address answers first.
    pub fn connect(addresses: &[SocketAddr], timeout: NextTimeout) -> Result<Socket, Error> {
        let started = Instant::now();
        let mut untried = addresses.iter();
        let mut pending = Vec::new();
        let mut failure = io::Error::from(ErrorKind::AddrNotAvailable);
        loop {
            match untried.next().map(start) {
                Some(Ok(stream)) => pending.push(WatchedSocket::new(stream)),
                Some(Err(error)) => {
                    failure = error;
                    continue;
                }
                None if pending.is_empty() => return Err(failure.into()),
                None => {}
            }
            let left = timeout.after.saturating_sub(started.elapsed());
            if left.is_zero() {
                return Err(Error::Timeout(timeout.reason));
            }
            let deadline = Some(Instant::now() + left.min(HEAD_START));
            let Some(index) = WatchedSocket::wait_for_any(&mut pending, Interest::Write, deadline)?
            else {
                continue;
            };
            if let Some(error) = pending[index].stream.take_error()? {
                pending.swap_remove(index);
                failure = error;
            } else {
                return Ok(Socket {
                    socket: pending.swap_remove(index),
                    timeout,
                    timeout_set: Instant::now(),
                    is_drained: true,
                    has_just_written: false,
                });
            }
        }
    }

    /// Waits until the socket may be ready. Fails when the limit on silence (`--read-timeout`) or
    /// the overall timeout is reached.
    fn wait(&mut self, interest: Interest) -> io::Result<()> {
        let now = Instant::now();
        let mut timeout = self.timeout;
        timeout.after = timeout.after.saturating_sub(now - self.timeout_set).into();
        // Reads and writes have the same limit on silence, so the limit for reads serves for both.
        let timeout = timeout.for_read();
        let socket = std::slice::from_mut(&mut self.socket);
        let deadline = now.checked_add(*timeout.after);
        if timeout.after.is_zero()
            || WatchedSocket::wait_for_any(socket, interest, deadline)?.is_none()
        {
            return Err(Error::Timeout(timeout.reason).into_io());
        }
        Ok(())
    }
}

impl Wire for Socket {
    fn set_timeout(&mut self, timeout: NextTimeout) {
        self.timeout = timeout;
        self.timeout_set = Instant::now();
    }

    fn is_quiet(&mut self) -> bool {
        !crate::poll::is_ready(&self.socket.stream, PollFlags::IN)
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.has_just_written = false;
        loop {
            if self.is_drained {
                self.wait(Interest::Read)?;
            }
            match self.socket.stream.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_drained = true,
                Err(error) => return Err(error),
                Ok(size) => {
                    self.is_drained = size < buffer.len();
                    // Yielding lets the other coroutines of this thread read their sockets before
                    // any response is parsed. Running the same code many times in a row is faster.
                    coroutine::yield_now();
                    return Ok(size);
                }
            }
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // If the peer reads as fast as this coroutine writes, no write ever has to wait. Yielding
        // between writes keeps a large upload from starving the other coroutines.
        if std::mem::replace(&mut self.has_just_written, true) {
            coroutine::yield_now();
        }
        loop {
            match self.socket.stream.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.wait(Interest::Write)?
                }
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn start(address: &SocketAddr) -> io::Result<TcpStream> {
    let socket = socket2::Socket::new(Domain::for_address(*address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true)?;
    // Keep-alive packets stop a firewall from dropping the connection while the server takes long
    // to answer.
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
    match socket.connect(&(*address).into()) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => Err(error),
        _ => Ok(socket.into()),
    }
}
