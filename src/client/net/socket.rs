//! A TCP socket whose timeouts cost no system call from one request to the next.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use socket2::{Domain, TcpKeepalive, Type};
use ureq::Error;
use ureq::unversioned::transport::NextTimeout;

/// The kernel's timeout stays at this, and longer waits are made of several.
const SLICE: Duration = Duration::from_secs(1);
/// How long one address has before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Socket {
    stream: TcpStream,
    timeout: NextTimeout,
    timeout_set: Instant,
    /// The timeout that the kernel has.
    armed: Duration,
}

impl Socket {
    /// Connects to whichever of the addresses answers first.
    pub fn connect(addresses: &[SocketAddr], timeout: NextTimeout) -> Result<Socket, Error> {
        let started = Instant::now();
        let mut untried = addresses.iter();
        let mut pending = Vec::new();
        let mut failure = io::Error::from(ErrorKind::AddrNotAvailable);
        loop {
            match untried.next().map(start) {
                Some(Ok(socket)) => pending.push(socket),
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
            if let Some(index) = first_ready(&pending, PollFlags::OUT, left.min(HEAD_START))? {
                let socket = pending.swap_remove(index);
                match socket.take_error()? {
                    Some(error) => failure = error,
                    None => return Ok(Socket::new(socket, timeout)?),
                }
            }
        }
    }

    fn new(stream: TcpStream, timeout: NextTimeout) -> io::Result<Socket> {
        stream.set_nonblocking(false)?;
        Ok(Socket {
            stream,
            timeout,
            timeout_set: Instant::now(),
            armed: Duration::ZERO,
        })
    }

    pub fn set_timeout(&mut self, timeout: NextTimeout) {
        self.timeout = timeout;
        self.timeout_set = Instant::now();
    }

    pub fn is_quiet(&self) -> bool {
        let ready = first_ready(
            std::slice::from_ref(&self.stream),
            PollFlags::IN,
            Duration::ZERO,
        );
        matches!(ready, Ok(None))
    }

    /// Repeats a blocking call until it does something or time is up.
    fn with_timeout(
        &mut self,
        mut call: impl FnMut(&mut TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let started = Instant::now();
        let mut timeout = self.timeout;
        timeout.after = timeout
            .after
            .saturating_sub(started - self.timeout_set)
            .into();
        // Reads and writes have the same limit on silence.
        let timeout = timeout.for_read();
        let mut left = *timeout.after;
        while !left.is_zero() {
            let slice = left.min(SLICE);
            if slice != self.armed {
                self.stream.set_read_timeout(Some(slice))?;
                self.stream.set_write_timeout(Some(slice))?;
                self.armed = slice;
            }
            match call(&mut self.stream) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return result,
            }
            left = timeout.after.saturating_sub(started.elapsed());
        }
        Err(Error::Timeout(timeout.reason).into_io())
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.with_timeout(|stream| stream.read(buffer))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with_timeout(|stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn start(address: &SocketAddr) -> io::Result<TcpStream> {
    let socket = socket2::Socket::new(Domain::for_address(*address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true)?;
    // Keeps a firewall from forgetting the connection while a slow answer is worked out.
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
    match socket.connect(&(*address).into()) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => Err(error),
        _ => Ok(socket.into()),
    }
}

fn first_ready(
    sockets: &[TcpStream],
    event: PollFlags,
    wait: Duration,
) -> io::Result<Option<usize>> {
    let mut polled: Vec<_> = sockets
        .iter()
        .map(|socket| PollFd::new(socket, event))
        .collect();
    let wait = Timespec::try_from(wait).map_err(io::Error::other)?;
    rustix::io::retry_on_intr(|| poll(&mut polled, Some(&wait)))?;
    Ok(polled
        .iter()
        .position(|socket| !socket.revents().is_empty()))
}
