//! The thread that makes resume points survive a power cut: it syncs the outputs, and then the checkpoint,
//! the file that holds the points. A resume point says how far the outputs had come at one moment, so that a
//! run can continue from there.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Context;
use crossbeam_channel::{RecvTimeoutError, Sender};

use super::checkpoint::{Checkpoint, PointLine, ResumePoint};
use super::journal::Journal;
use super::sink::Sink;
use crate::threads::lock;

const INTERVAL: Duration = Duration::from_millis(200);
/// More output than this in one interval comes from a run that is not waiting on any service.
/// Syncing would halve that run's speed, to save work that is quickly redone, so it waits for `BURST_INTERVAL`.
const BURST: u64 = 16 << 20;
const BURST_INTERVAL: Duration = Duration::from_secs(5);

pub struct Syncer {
    shared: Arc<Mutex<SyncState>>,
    disk: Arc<Mutex<Disk>>,
    /// Nothing is sent on this channel. Dropping the sender stops the thread.
    running: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct SyncState {
    latest: Option<ResumePoint>,
    failure: Option<anyhow::Error>,
}

impl Syncer {
    pub fn start(
        checkpoint: Arc<Checkpoint>,
        journal: Arc<Journal>,
        sinks: Vec<Sink>,
        synced: ResumePoint,
        spare: PointLine,
    ) -> anyhow::Result<Syncer> {
        let shared = Arc::<Mutex<SyncState>>::default();
        let (running, stopped) = crossbeam_channel::bounded(0);
        let disk = Arc::new(Mutex::new(Disk {
            checkpoint,
            sinks,
            synced,
            synced_at: Instant::now(),
            spare,
        }));
        let (state, own_disk) = (shared.clone(), disk.clone());
        let work = move || {
            let mut last = false;
            let mut next = Instant::now();
            while !last {
                next = (next + INTERVAL).max(Instant::now());
                last = stopped.recv_deadline(next) == Err(RecvTimeoutError::Disconnected);
                let latest = lock(&state).latest.clone();
                let mut disk = lock(&own_disk);
                let synced = latest.map_or(Ok(()), |point| disk.sync_if_due(point));
                if let Err(failure) = synced.and_then(|()| journal.sync(&disk.synced.progress)) {
                    lock(&state).failure = Some(failure);
                    return;
                }
            }
            journal.remove_if_done(&lock(&own_disk).synced.progress);
        };
        let thread = thread::Builder::new().name("sync".into()).spawn(work);
        Ok(Syncer {
            shared,
            disk,
            running: Some(running),
            thread: Some(thread.context("cannot start a thread")?),
        })
    }

    /// Hands the latest resume point to the thread. Fails if an earlier sync has failed.
    pub fn offer(&self, point: ResumePoint) -> anyhow::Result<()> {
        let mut shared = lock(&self.shared);
        shared.latest = Some(point);
        shared.failure.take().map_or(Ok(()), Err)
    }

    /// Returns once `point` would survive a power cut.
    pub fn sync_now(&self, point: ResumePoint) -> anyhow::Result<()> {
        lock(&self.disk).sync(point)
    }

    pub fn finish(mut self) -> anyhow::Result<()> {
        self.stop();
        lock(&self.shared).failure.take().map_or(Ok(()), Err)
    }

    fn stop(&mut self) {
        self.running = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Syncer {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Disk {
    checkpoint: Arc<Checkpoint>,
    sinks: Vec<Sink>,
    synced: ResumePoint,
    synced_at: Instant,
    spare: PointLine,
}

impl Disk {
    fn sync_if_due(&mut self, point: ResumePoint) -> anyhow::Result<()> {
        let total = |point: &ResumePoint| point.outputs.iter().map(|out| out.length).sum::<u64>();
        let burst = total(&point).saturating_sub(total(&self.synced)) > BURST;
        if burst && self.synced_at.elapsed() < BURST_INTERVAL {
            return Ok(());
        }
        self.sync(point)
    }

    fn sync(&mut self, point: ResumePoint) -> anyhow::Result<()> {
        if point.serial <= self.synced.serial {
            return Ok(());
        }
        for (index, sink) in self.sinks.iter().enumerate() {
            if point.outputs[index] != self.synced.outputs[index] {
                sink.sync()?;
            }
        }
        let written = self.checkpoint.write_point(self.spare, &point);
        written
            .and_then(|()| self.checkpoint.sync())
            .with_context(|| self.checkpoint.cannot_write())?;
        self.spare = match self.spare {
            PointLine::SyncedA => PointLine::SyncedB,
            _ => PointLine::SyncedA,
        };
        (self.synced, self.synced_at) = (point, Instant::now());
        Ok(())
    }
}
