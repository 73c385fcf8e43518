//! An open connection as ureq sees it. A small request costs one write and one read.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustls::ClientConnection;
use ureq::Error;
use ureq::unversioned::transport::{Buffers, NextTimeout, Transport};

use super::activity::{AUTHORIZATION_ALIAS, Activity};
use super::buffers::Growing;
use super::wire::Wire;
use crate::client::error::{Cause, TransportError, cause};
use crate::client::tls;
use crate::coroutine;

pub const MAX_RESPONSE_HEAD: usize = 256 << 10;
/// A request that may not be repeated does not use a connection that has been idle for longer than
/// this. If the server closed the connection just as the request was sent, nobody could tell whether
/// the request took effect. This time is well below any server's keep-alive time.
const RECENT: Duration = Duration::from_millis(100);

pub struct Connection {
    wire: Box<dyn Wire>,
    tls: Option<Box<ClientConnection>>,
    buffers: Growing,
    activity: Arc<Activity>,
    last_read: Instant,
    /// Whether a write failed because the server had stopped reading. That is not yet an error,
    /// since the server may have sent a response that says why, such as a 413.
    write_refused: bool,
    /// The error of a write that is reported only if no response follows it.
    write_failure: Option<io::Error>,
}

impl Connection {
    pub fn new(
        wire: Box<dyn Wire>,
        tls: Option<Box<ClientConnection>>,
        activity: Arc<Activity>,
    ) -> Connection {
        Connection {
            wire,
            tls,
            buffers: Growing::default(),
            activity,
            last_read: Instant::now(),
            write_refused: false,
            write_failure: None,
        }
    }

    fn flush(&mut self) -> Result<(), Error> {
        let bytes = self.buffers.take_queued();
        if bytes.is_empty() || self.write_refused {
            return Ok(());
        }
        self.activity.written.set(true);
        let result = match &mut self.tls {
            Some(tls) => write_tls(tls, &mut *self.wire, bytes),
            None => self.wire.write_all(bytes),
        };
        let Err(error) = result else {
            return Ok(());
        };
        if !matches!(
            error.kind(),
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
        ) {
            // A server that has refused the request may leave the connection open, and the write then
            // times out although a response has come.
            if self.wire.is_quiet() {
                return Err(failure(error));
            }
            self.write_failure = Some(error);
        }
        self.write_refused = true;
        self.activity.cut_short.set(true);
        Ok(())
    }

    fn restore_authorization(&mut self, amount: usize) {
        let mut lines = self.buffers.output()[..amount].split_mut(|byte| *byte == b'\n');
        if let Some(line) = lines.find(|line| line.starts_with(AUTHORIZATION_ALIAS.as_bytes())) {
            line[..AUTHORIZATION_ALIAS.len()].copy_from_slice(b"authorization");
            self.activity.has_alias.set(false);
        }
    }
}

impl Transport for Connection {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.buffers
            .fit_line(self.activity.longest_line.load(Relaxed));
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        if self.activity.has_alias.get() {
            self.restore_authorization(amount);
        }
        if self.buffers.queue(amount) {
            self.wire.set_timeout(timeout);
            self.flush()?;
        }
        Ok(())
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.wire.set_timeout(timeout);
        self.flush()?;
        // ureq sets no limit on a chunk's size line or on a trailer, and would buffer an endless
        // line for ever.
        if self.buffers.input().len() > MAX_RESPONSE_HEAD {
            let message = "the response is not valid HTTP: a line of it has no end";
            return Err(TransportError::sent(Cause::Connection, message).into_ureq());
        }
        let buffer = self.buffers.input_append_buf();
        let result = match &mut self.tls {
            Some(tls) => read_tls(tls, &mut *self.wire, buffer),
            None => self.wire.read(buffer),
        };
        let amount = match (result, self.write_failure.take()) {
            (Ok(0) | Err(_), Some(error)) | (Err(error), None) => return Err(failure(error)),
            (Ok(amount), _) => amount,
        };
        self.buffers.input_appended(amount);
        self.last_read = Instant::now();
        if amount > 0 {
            self.activity.received.set(true);
        }
        self.activity.ended.set(amount == 0);
        Ok(amount > 0)
    }

    /// Whether the connection can carry another request. ureq calls this before it sends a request
    /// on a kept connection, and again after the response.
    fn is_open(&mut self) -> bool {
        // `wants_read` is false when rustls holds unread text, or when the peer has sent
        // close_notify.
        let has_unread_input = !self.buffers.input().is_empty()
            || self.tls.as_ref().is_some_and(|tls| !tls.wants_read());
        if self.write_refused || has_unread_input {
            return false;
        }
        if self.activity.is_to_proxy {
            return self.wire.is_quiet();
        }
        // This is the call after the response. The socket is checked before the next request
        // instead.
        if self.activity.written.get() {
            return true;
        }
        // Yielding lets the other coroutines of this thread build their requests before any is sent.
        // The yield is here and not at the write, so that no other coroutine runs between the checks
        // below and the sending of the request.
        coroutine::yield_now();
        if self.activity.needs_recent.get() && self.last_read.elapsed() > RECENT {
            return false;
        }
        // If bytes have arrived before the request is sent, they would be taken for its response.
        self.wire.is_quiet()
    }

    fn is_tls(&self) -> bool {
        self.tls.is_some()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connection")
    }
}

fn write_tls(tls: &mut ClientConnection, wire: &mut dyn Wire, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[tls.writer().write(bytes)?..];
        while tls.wants_write() {
            tls.write_tls(wire)?;
        }
    }
    Ok(())
}

fn read_tls(
    tls: &mut ClientConnection,
    wire: &mut dyn Wire,
    buffer: &mut [u8],
) -> io::Result<usize> {
    loop {
        match tls.reader().read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // Many servers close without close_notify, so this counts as a normal end. A body that
            // was cut off is still detected by its Content-Length or its chunks.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
            result => return result,
        }
        tls.read_tls(wire)?;
        tls.process_new_packets().map_err(io::Error::other)?;
    }
}

/// Wraps an I/O error so that ureq passes it on. Otherwise ureq would take a reset for the normal
/// end of a body that has no length, and a cut-off body would seem complete.
fn failure(error: io::Error) -> Error {
    match Error::from(error) {
        Error::Io(error) => tls::late_refusal(&error)
            .unwrap_or_else(|| TransportError::sent(Cause::Connection, cause(&error)))
            .into_ureq(),
        other => other,
    }
}
