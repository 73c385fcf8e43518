//! The bytes that have been read and not yet divided into records.

use std::io::{self, Read};

use bytes::Bytes;

use crate::pool::Pool;

/// The size of a read, of a chunk (a block of input that is handed on), and of the pieces of a
/// record that is over `--max-record`.
pub const CHUNK: usize = 128 << 10;

pub struct ReadBuffer {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    pool: Pool,
    /// The input has ended, so no bytes will follow those that `text` returns.
    pub ended: bool,
}

impl ReadBuffer {
    pub fn new() -> Self {
        Self {
            buffer: vec![0; CHUNK],
            start: 0,
            end: 0,
            pool: Pool::default(),
            ended: false,
        }
    }

    pub fn text(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Reads from `source` only once, since a second read could wait on a live stream while records are at hand.
    pub fn fill(&mut self, source: &mut impl Read) -> io::Result<()> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
        if self.buffer.len() - self.end < CHUNK / 2 {
            self.buffer.resize(self.end + CHUNK, 0);
        }
        let limit = self.buffer.len().min(self.end + CHUNK);
        let count = source.read(&mut self.buffer[self.end..limit])?;
        self.end += count;
        self.ended = count == 0;
        Ok(())
    }

    pub fn skip(&mut self, count: usize) {
        self.start += count;
    }

    /// Takes `count` bytes off the front. If they nearly fill the buffer, the buffer itself is handed
    /// over. Fewer bytes are copied, or a few waiting records would keep a whole buffer in memory.
    pub fn take(&mut self, count: usize) -> Bytes {
        if self.start > 0 || count < self.buffer.len() / 8 * 7 {
            let taken = Bytes::copy_from_slice(&self.text()[..count]);
            self.skip(count);
            return taken;
        }
        let rest = &self.buffer[count..self.end];
        let mut next = self.pool.take();
        next.resize(rest.len().max(CHUNK), 0);
        next[..rest.len()].copy_from_slice(rest);
        self.end = rest.len();
        let mut taken = std::mem::replace(&mut self.buffer, next);
        if taken.capacity() == CHUNK {
            return self.pool.lend(taken).slice(..count);
        }
        taken.truncate(count);
        taken.shrink_to_fit();
        taken.into()
    }
}
