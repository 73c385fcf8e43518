//! A connection's buffers. They start small and grow for a long head or a fast transfer.

use ureq::unversioned::transport::Buffers;

const SMALL: usize = 1 << 10;
/// Larger reads and writes than this no longer speed a transfer up.
const LARGE: usize = 256 << 10;

#[derive(Default)]
pub struct Growing {
    input: Vec<u8>,
    consumed: usize,
    filled: usize,
    /// Whether ureq consumed some input when it last parsed. If so, ureq may be able to use the
    /// rest without another read.
    progress: bool,
    output: Vec<u8>,
    /// How many bytes of output are held back, so that a head and a small body leave in one write.
    queued: usize,
}

impl Growing {
    /// Makes room for a line of the request's head, with its method, version and line ends.
    pub fn fit_line(&mut self, length: usize) {
        let size = self.queued + length + SMALL;
        if self.output.len() < size {
            self.output.resize(size, 0);
        }
    }

    /// Holds back `amount` more bytes of output. Returns whether enough bytes have gathered to be
    /// sent.
    pub fn queue(&mut self, amount: usize) -> bool {
        self.queued += amount;
        if self.queued >= LARGE {
            return true;
        }
        if self.queued == self.output.len() {
            self.output.resize(2 * self.queued, 0);
        }
        false
    }

    pub fn take_queued(&mut self) -> &[u8] {
        &self.output[..std::mem::take(&mut self.queued)]
    }
}

impl Buffers for Growing {
    fn output(&mut self) -> &mut [u8] {
        &mut self.output[self.queued..]
    }

    fn input(&self) -> &[u8] {
        &self.input[self.consumed..self.filled]
    }

    fn input_append_buf(&mut self) -> &mut [u8] {
        let was_full = self.filled == self.input.len();
        if self.consumed > 0 {
            self.input.copy_within(self.consumed..self.filled, 0);
            self.filled -= std::mem::take(&mut self.consumed);
        }
        // A read that filled the buffer suggests a fast transfer, so the buffer doubles up to
        // `LARGE`. It grows beyond that only if unconsumed input leaves no room at all.
        if was_full && self.input.len() < LARGE || self.filled == self.input.len() {
            self.input.resize(SMALL.max(self.input.len() * 2), 0);
        }
        &mut self.input[self.filled..]
    }

    fn input_appended(&mut self, amount: usize) {
        self.filled += amount;
    }

    fn input_consume(&mut self, amount: usize) {
        self.progress = amount > 0;
        self.consumed += amount;
    }

    fn tmp_and_output(&mut self) -> (&mut [u8], &mut [u8]) {
        self.input_append_buf();
        (
            &mut self.input[self.filled..],
            &mut self.output[self.queued..],
        )
    }

    fn can_use_input(&self) -> bool {
        self.progress && self.consumed < self.filled
    }
}
