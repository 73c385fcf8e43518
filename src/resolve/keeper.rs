//! The thread that stores answers in the cache file, and only then lets their records have them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crossbeam_channel::{Receiver, Sender};

use super::{Context, Notice};
use crate::cache::CacheFile;
use crate::fetch::Delivery;
use crate::threads;

pub struct CacheWriter {
    /// One message for each job.
    queue: Sender<Vec<Delivery>>,
    unstored: Arc<AtomicUsize>,
}

impl CacheWriter {
    /// With `room` jobs waiting to be stored, workers wait too. That bounds what a crash can lose.
    pub fn start(
        cache: &'static CacheFile,
        context: &'static Context,
        room: usize,
    ) -> io::Result<Self> {
        let (queue, inbox) = crossbeam_channel::bounded::<Vec<Delivery>>(room);
        let unstored = Arc::<AtomicUsize>::default();
        let count = unstored.clone();
        threads::spawn("cache writer", move || {
            while let Ok(first) = inbox.recv() {
                let_others_join(&inbox);
                let mut jobs = vec![first];
                jobs.extend(inbox.try_iter().take(room - 1));
                let deliveries = jobs.iter_mut().flatten();
                let entries: Vec<_> = deliveries
                    .filter_map(|delivery| delivery.entry.take())
                    .map(|entry| *entry)
                    .collect();
                cache.or_warn(cache.store.put(&entries));
                for deliveries in jobs {
                    (context.notify)(Notice::Delivered(deliveries));
                    count.fetch_sub(1, SeqCst);
                }
            }
        })?;
        Ok(Self { queue, unstored })
    }

    pub fn store_and_deliver(&self, deliveries: Vec<Delivery>) {
        self.unstored.fetch_add(1, SeqCst);
        self.queue.send(deliveries).ok();
    }

    pub fn is_busy(&self) -> bool {
        self.unstored.load(SeqCst) > 0
    }
}

/// A commit costs as much as twenty answers. Workers that are ready to run get to add theirs; with
/// none, this costs no time.
fn let_others_join(inbox: &Receiver<Vec<Delivery>>) {
    let mut before = None;
    while before.replace(inbox.len()) != before && !inbox.is_full() {
        std::thread::yield_now();
    }
}
