//! Large buffers that go from thread to thread, and come back to be used again.
//!
//! A large buffer that is freed goes back to the kernel. The next buffer would then cost a page
//! fault for every 4 KiB.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use crate::threads::lock;

const MOST_KEPT: usize = 16;
const WORTH_KEEPING: Range<usize> = 32 << 10..8 << 20;

/// The spare buffers. The buffer that was returned last is taken first, since it is the likeliest
/// to be in a processor's cache.
#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Vec<Vec<u8>>>>);

impl Pool {
    /// Returns a spare buffer, which still has its old content, or else a new and empty buffer.
    pub fn take(&self) -> Vec<u8> {
        lock(&self.0).pop().unwrap_or_default()
    }

    pub fn give(&self, buffer: Vec<u8>) {
        let mut spare = lock(&self.0);
        if WORTH_KEEPING.contains(&buffer.capacity()) && spare.len() < MOST_KEPT {
            spare.push(buffer);
        }
    }

    /// Wraps the buffer as `Bytes`. The buffer returns to the pool when the last clone of those
    /// bytes is dropped.
    pub fn lend(&self, buffer: Vec<u8>) -> Bytes {
        Bytes::from_owner(PooledBuffer(buffer, self.clone()))
    }
}

struct PooledBuffer(Vec<u8>, Pool);

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        self.1.give(std::mem::take(&mut self.0));
    }
}
