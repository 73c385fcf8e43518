//! Remembers how far side effects may have been sent, so that a resumed run can name the repeats.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::checkpoint::Checkpoint;
use crate::threads::lock;

pub struct Journal {
    checkpoint: Arc<Checkpoint>,
    sent_before: Option<u64>,
    /// The highest record that anyone waits to have noted, so that one sync serves them all.
    wanted: AtomicU64,
    durable: Mutex<Option<u64>>,
}

impl Journal {
    pub(super) fn new(checkpoint: Arc<Checkpoint>, sent_before: Option<u64>) -> Journal {
        Journal {
            checkpoint,
            sent_before,
            wanted: AtomicU64::new(0),
            durable: Mutex::new(sent_before),
        }
    }

    /// The highest record number that an earlier run may have sent a side effect for.
    pub fn sent_before(&self) -> Option<u64> {
        self.sent_before
    }

    /// Call before sending. Returns once the number would survive a power cut.
    pub fn note(&self, record: u64) -> io::Result<()> {
        self.wanted.fetch_max(record, Ordering::Relaxed);
        let mut durable = lock(&self.durable);
        if *durable < Some(record) {
            let wanted = self.wanted.load(Ordering::Relaxed);
            let written = self.checkpoint.write_sent(wanted);
            written
                .and_then(|()| self.checkpoint.sync())
                .map_err(|error| {
                    let message = format!("{}: {error}", self.checkpoint.cannot_write());
                    io::Error::new(error.kind(), message)
                })?;
            *durable = Some(wanted);
        }
        Ok(())
    }
}
