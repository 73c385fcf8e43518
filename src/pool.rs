//! Large buffers that go from thread to thread, and come back to be used again.
//!
//! Freed, they would go back to the kernel, and cost a page fault for every 4 KiB of the next.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use crate::threads::lock;

const MOST_KEPT: usize = 16;
const WORTH_KEEPING: Range<usize> = 32 << 10..8 << 20;

/// The buffer that came back last is taken first, as it is the likeliest to be in a core's cache.
#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Vec<Vec<u8>>>>);

impl Pool {
    /// A buffer as it came back, or a new and empty one.
    pub fn take(&self) -> Vec<u8> {
        lock(&self.0).pop().unwrap_or_default()
    }

    pub fn give(&self, buffer: Vec<u8>) {
        let mut spare = lock(&self.0);
        if WORTH_KEEPING.contains(&buffer.capacity()) && spare.len() < MOST_KEPT {
            spare.push(buffer);
        }
    }

    /// It comes back when the last clone is dropped.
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
