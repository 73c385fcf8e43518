//! Large buffers that go from thread to thread, and come back to be used again.
//!
//! Freed, they would go back to the kernel, and cost a page fault for every 4 KiB of the next.

use std::ops::Range;

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};

const MOST_KEPT: usize = 16;
const WORTH_KEEPING: Range<usize> = 32 << 10..2 << 20;

pub struct Pool {
    returns: Sender<Vec<u8>>,
    spare: Receiver<Vec<u8>>,
}

impl Default for Pool {
    fn default() -> Self {
        let (returns, spare) = crossbeam_channel::bounded(MOST_KEPT);
        Self { returns, spare }
    }
}

impl Pool {
    /// A buffer as it came back, or a new and empty one.
    pub fn take(&self) -> Vec<u8> {
        self.spare.try_recv().unwrap_or_default()
    }

    /// Keeps a buffer whose size makes it worth keeping.
    pub fn give(&self, mut buffer: Vec<u8>) {
        if WORTH_KEEPING.contains(&buffer.capacity()) {
            buffer.clear();
            self.returns.try_send(buffer).ok();
        }
    }

    pub fn lend(&self, buffer: Vec<u8>) -> Bytes {
        Bytes::from_owner(Loan {
            buffer,
            lender: self.returns.clone(),
        })
    }
}

struct Loan {
    buffer: Vec<u8>,
    lender: Sender<Vec<u8>>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.lender.try_send(std::mem::take(&mut self.buffer)).ok();
    }
}
