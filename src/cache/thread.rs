//! The only thread that uses the cache file. Other threads send it their work.

use std::io;
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, Sender, select};

use super::codec::{FileKey, StoredAnswer};
use super::store::Store;
use crate::coroutine::Condvar;
use crate::report::Reporter;
use crate::threads::{self, lock};

type Task = Box<dyn FnOnce(&mut CacheFile) + Send>;
/// The answers of one job, and what to do once they are stored.
type Unstored = (Vec<(FileKey, StoredAnswer)>, Box<dyn FnOnce() + Send>);

pub struct CacheFile {
    pub store: Store,
    pub reporter: &'static Reporter,
}

impl CacheFile {
    /// Runs `work` on the store. If that fails, this warns once for the whole run, and returns the
    /// default value, as if the file held nothing.
    pub fn or_warn<T: Default>(&mut self, work: impl FnOnce(&mut Store) -> anyhow::Result<T>) -> T {
        work(&mut self.store).unwrap_or_else(|error| {
            self.reporter.warn_once("cache", || {
                format!("trouble with the cache file costs requests: {error:#}")
            });
            T::default()
        })
    }
}

pub struct CacheThread {
    tasks: Sender<Task>,
    writes: Sender<Unstored>,
    backlog: Arc<Backlog>,
}

/// The jobs whose answers have come, and have not been stored and delivered yet.
struct Backlog {
    jobs: Mutex<usize>,
    /// The most jobs that are stored in one commit. The same number may wait for the next commit.
    commit_size: usize,
    shrunk: Condvar,
}

impl CacheThread {
    /// Starts the thread. Workers wait while twice `commit_size` jobs are not yet stored, which
    /// bounds the answers that a crash can lose.
    pub fn start(mut file: CacheFile, commit_size: usize) -> io::Result<Self> {
        let (tasks, task_inbox) = crossbeam_channel::unbounded::<Task>();
        let (writes, write_inbox) = crossbeam_channel::unbounded::<Unstored>();
        let backlog = Arc::new(Backlog {
            jobs: Mutex::new(0),
            commit_size,
            shrunk: Condvar::default(),
        });
        let thread = Self {
            tasks,
            writes,
            backlog: backlog.clone(),
        };
        let store = move |file: &mut CacheFile, first: Unstored, inbox: &Receiver<Unstored>| {
            wait_for_more_writes(inbox, commit_size);
            let jobs = std::iter::once(first).chain(inbox.try_iter().take(commit_size - 1));
            let (entries, deliveries): (Vec<_>, Vec<_>) = jobs.unzip();
            let entries: Vec<_> = entries.into_iter().flatten().collect();
            file.or_warn(|store| store.put(&entries));
            let stored = deliveries.len();
            for deliver in deliveries {
                deliver();
            }
            *lock(&backlog.jobs) -= stored;
            backlog.shrunk.notify_all();
        };
        let work = move || loop {
            let served = select! {
                recv(task_inbox) -> task => task.map(|task| task(&mut file)),
                recv(write_inbox) -> first => first.map(|first| store(&mut file, first, &write_inbox)),
            };
            if served.is_err() {
                break;
            }
        };
        threads::spawn("cache", work)?;
        Ok(thread)
    }

    /// Stores a job's answers, and then calls `deliver`. A record gets its answer only after that
    /// is stored. Otherwise a crash could leave a record written whose answer a later run must pay
    /// for again.
    pub fn store_and_deliver(
        &self,
        entries: Vec<(FileKey, StoredAnswer)>,
        deliver: impl FnOnce() + Send + 'static,
    ) {
        let backlog = &self.backlog;
        let is_full = |jobs: &mut usize| *jobs >= 2 * backlog.commit_size;
        let mut jobs = backlog
            .shrunk
            .wait_while(lock(&backlog.jobs), None, is_full);
        *jobs += 1;
        drop(jobs);
        self.writes.send((entries, Box::new(deliver))).ok();
    }

    pub fn is_storing(&self) -> bool {
        *lock(&self.backlog.jobs) > 0
    }

    /// Tasks run in the order that they are sent.
    pub fn send(&self, task: impl FnOnce(&mut CacheFile) + Send + 'static) {
        self.tasks.send(Box::new(task)).ok();
    }

    /// Sends a task, and waits for its result.
    pub fn call<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut CacheFile) -> T + Send + 'static,
    ) -> T {
        let reply = Arc::new((Mutex::new(None), Condvar::default()));
        let shared = reply.clone();
        self.send(move |file| {
            let (result, arrived) = &*shared;
            let value = task(file);
            *lock(result) = Some(value);
            arrived.notify_one();
        });
        let (result, arrived) = &*reply;
        let mut result = arrived.wait_while(lock(result), None, |result| result.is_none());
        result.take().expect("the wait ends with a result")
    }
}

/// Yields the processor for as long as more writes keep arriving, so that they share one commit. A
/// commit costs as much as storing twenty answers. If no worker is ready to run, this returns at
/// once.
#[expect(
    clippy::disallowed_methods,
    reason = "only the cache's thread calls it"
)]
fn wait_for_more_writes(inbox: &Receiver<Unstored>, commit_size: usize) {
    let mut before = None;
    loop {
        let waiting = inbox.len();
        if before == Some(waiting) || waiting >= commit_size {
            return;
        }
        before = Some(waiting);
        std::thread::yield_now();
    }
}
