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
    /// The last look at the input used some of it, so the rest may be usable as it is.
    progress: bool,
    output: Vec<u8>,
    /// Output held back, so that a head and a small body leave in one write.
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

    /// Holds back output. Returns whether enough has gathered to be sent.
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
