//! What the scripted server sends back, and the ways in which it can go wrong.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::DEADLINE;

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    /// Sent in place of a well-formed response.
    raw: Option<Vec<u8>>,
    delay: Duration,
    latch: Option<Latch>,
    chunked: bool,
    drip: Option<Duration>,
    body_bytes_sent: Option<usize>,
    pub(super) ending: Ending,
}

/// What becomes of the connection after the reply.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    KeepAlive,
    Close,
    Reset,
    Silence,
}

impl Reply {
    /// That status, with no body.
    pub fn status(status: u16) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: Vec::new(),
            raw: None,
            delay: Duration::ZERO,
            latch: None,
            chunked: false,
            drip: None,
            body_bytes_sent: None,
            ending: Ending::KeepAlive,
        }
    }

    /// 200 with JSON, given as text or as a `serde_json::Value`.
    pub fn json(body: impl Display) -> Self {
        Self::bytes("application/json", body.to_string())
    }

    pub fn text(body: impl Display) -> Self {
        Self::bytes("text/plain; charset=utf-8", body.to_string())
    }

    pub fn bytes(content_type: &str, body: impl AsRef<[u8]>) -> Self {
        Self::status(200)
            .header("Content-Type", content_type)
            .body(body)
    }

    pub fn redirect(status: u16, location: impl Display) -> Self {
        Self::status(status).header("Location", location)
    }

    /// Exactly these bytes, then the connection is closed.
    pub fn raw(bytes: impl AsRef<[u8]>) -> Self {
        Self {
            raw: Some(bytes.as_ref().to_vec()),
            ending: Ending::Close,
            ..Self::status(200)
        }
    }

    /// No answer: the connection is closed.
    pub fn hang_up() -> Self {
        Self::raw("")
    }

    /// No answer: the connection is reset.
    pub fn reset() -> Self {
        Self {
            ending: Ending::Reset,
            ..Self::raw("")
        }
    }

    /// No answer: the connection stays open until the client gives up.
    pub fn silence() -> Self {
        Self {
            ending: Ending::Silence,
            ..Self::raw("")
        }
    }

    pub fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn header(mut self, name: &str, value: impl Display) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn body(self, body: impl AsRef<[u8]>) -> Self {
        Self {
            body: body.as_ref().to_vec(),
            ..self
        }
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub fn after_ms(self, milliseconds: u64) -> Self {
        self.after(Duration::from_millis(milliseconds))
    }

    /// Sent only once the latch is released.
    pub fn held(self, latch: &Latch) -> Self {
        Self {
            latch: Some(latch.clone()),
            ..self
        }
    }

    pub fn chunked(self) -> Self {
        Self {
            chunked: true,
            ..self
        }
    }

    /// The body goes a byte at a time, with this pause before each.
    pub fn dripped(self, pause: Duration) -> Self {
        Self {
            drip: Some(pause),
            ..self
        }
    }

    /// Promises the whole body, sends this many bytes, and closes.
    pub fn cut_off(self, bytes: usize) -> Self {
        Self {
            body_bytes_sent: Some(bytes),
            ending: Ending::Close,
            ..self
        }
    }

    /// Promises the whole body, sends this many bytes, and goes silent.
    pub fn stalled(self, bytes: usize) -> Self {
        Self {
            body_bytes_sent: Some(bytes),
            ending: Ending::Silence,
            ..self
        }
    }

    /// Closes the connection afterwards, without a header that says so.
    pub fn then_close(self) -> Self {
        Self {
            ending: Ending::Close,
            ..self
        }
    }

    pub(super) fn wait(&self) {
        if let Some(latch) = &self.latch {
            latch.wait();
        }
        std::thread::sleep(self.delay);
    }

    pub(super) fn write(&self, method: &str, stream: &mut impl Write) -> io::Result<()> {
        if let Some(raw) = &self.raw {
            stream.write_all(raw)?;
            return stream.flush();
        }
        let mut message = self.head().into_bytes();
        let body = if method == "HEAD" {
            Vec::new()
        } else {
            self.framed_body()
        };
        let body = &body[..self.body_bytes_sent.unwrap_or(usize::MAX).min(body.len())];
        if let Some(pause) = self.drip {
            stream.write_all(&message)?;
            for byte in body {
                stream.flush()?;
                std::thread::sleep(pause);
                stream.write_all(&[*byte])?;
            }
        } else {
            message.extend_from_slice(body);
            stream.write_all(&message)?;
        }
        stream.flush()
    }

    fn head(&self) -> String {
        let status = http::StatusCode::from_u16(self.status).ok();
        let reason = status
            .and_then(|status| status.canonical_reason())
            .unwrap_or("Unknown");
        let mut head = format!("HTTP/1.1 {} {reason}\r\n", self.status);
        for (name, value) in &self.headers {
            head += &format!("{name}: {value}\r\n");
        }
        let states_length = self
            .headers
            .iter()
            .any(|(name, _)| name.eq_ignore_ascii_case("content-length"));
        if self.chunked {
            head += "Transfer-Encoding: chunked\r\n";
        } else if !states_length && !matches!(self.status, 204 | 304) {
            head += &format!("Content-Length: {}\r\n", self.body.len());
        }
        head + "\r\n"
    }

    fn framed_body(&self) -> Vec<u8> {
        if !self.chunked {
            return self.body.clone();
        }
        let chunks = self.body.chunks(1000).chain([&[][..]]);
        chunks
            .flat_map(|chunk| {
                [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat()
            })
            .collect()
    }
}

/// Holds replies back until a test releases it; it then stays open.
#[derive(Clone, Default)]
pub struct Latch(Arc<(Mutex<bool>, Condvar)>);

impl Latch {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn release(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    /// Outlasts the binary's deadline, so that a test that hangs on a latch fails.
    fn wait(&self) {
        let (released, changed) = &*self.0;
        drop(
            changed.wait_timeout_while(released.lock().unwrap(), DEADLINE * 2, |released| {
                !*released
            }),
        );
    }
}
