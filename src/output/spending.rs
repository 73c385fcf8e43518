//! Keeps what a job has spent in its checkpoint (the file from which `--resume` continues), so that
//! `--budget` holds over all of the job's runs.

use std::sync::Arc;

use anyhow::Context;

use super::checkpoint::{Checkpoint, ResumePoint, SpendingLine};
use crate::coroutine::{Mutex, run_blocking};
use crate::host::Spending;

pub struct StoredSpending {
    /// The lock keeps an older figure from being written over a newer one.
    checkpoint: Mutex<Arc<Checkpoint>>,
    began_at: u64,
    /// What earlier runs have spent. `None` if the checkpoint does not say, as an older one does not.
    pub earlier: Option<Spending>,
    /// The job, or its last round, has finished, and nothing has been spent since.
    pub is_finished: bool,
}

impl StoredSpending {
    /// `start` is the moment in the checkpoint from which this run goes on.
    pub(super) fn new(
        checkpoint: Arc<Checkpoint>,
        start: &ResumePoint,
        saved: Option<SpendingLine>,
    ) -> Self {
        // The spending is newer than `start` if the run that stored it began at `start` or later.
        let has_spent = saved
            .as_ref()
            .is_some_and(|line| line.began_at >= start.serial);
        Self {
            checkpoint: Mutex::new(checkpoint),
            began_at: start.serial,
            is_finished: start.progress.is_finished && !has_spent,
            earlier: saved.map(|line| line.spending),
        }
    }

    /// Stores the figures that `current` gives. Returns once they would survive `kill -9`.
    pub fn store(&self, current: impl FnOnce() -> Spending) -> anyhow::Result<()> {
        let checkpoint = self.checkpoint.lock();
        let line = SpendingLine {
            began_at: self.began_at,
            spending: current(),
        };
        let checkpoint = &**checkpoint;
        run_blocking(|| checkpoint.write_spending(&line)).with_context(|| checkpoint.cannot_write())
    }
}
