//! The one thread that uses the cache file. Others send it work.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crossbeam_channel::{Receiver, Sender, select};

use super::answers::{CacheFile, to_stored};
use super::codec::{FileKey, StoredAnswer};
use crate::fetch::Completion;
use crate::report::Reporter;
use crate::step::Endpoint;
use crate::threads;

type Task = Box<dyn FnOnce(&mut CacheFile) + Send>;
type Unstored = (Vec<(FileKey, StoredAnswer)>, Completion);

pub struct CacheThread {
    tasks: Sender<Task>,
    writes: Sender<Unstored>,
    unstored: Arc<AtomicUsize>,
    reporter: &'static Reporter,
}

impl CacheThread {
    /// With `room` jobs waiting to be stored, workers wait too. That bounds what a crash can lose.
    pub fn start(
        mut file: CacheFile,
        room: usize,
        deliver: impl Fn(Completion) + Send + 'static,
    ) -> io::Result<Self> {
        let (tasks, task_inbox) = crossbeam_channel::unbounded::<Task>();
        let (writes, write_inbox) = crossbeam_channel::bounded::<Unstored>(room);
        let unstored = Arc::<AtomicUsize>::default();
        let (count, reporter) = (unstored.clone(), file.reporter);
        let store = move |file: &mut CacheFile, first: Unstored, inbox: &Receiver<Unstored>| {
            wait_for_more_writes(inbox);
            let jobs = std::iter::once(first).chain(inbox.try_iter().take(room - 1));
            let (entries, completions): (Vec<_>, Vec<_>) = jobs.unzip();
            let entries: Vec<_> = entries.into_iter().flatten().collect();
            file.or_warn(|store| store.put(&entries));
            for completion in completions {
                deliver(completion);
                count.fetch_sub(1, SeqCst);
            }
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
        Ok(Self {
            tasks,
            writes,
            unstored,
            reporter,
        })
    }

    /// A record gets an answer only once it is stored, so that a crash cannot make a later run pay
    /// for a record that was written.
    pub fn store_and_deliver(&self, endpoint: &Endpoint, mut completion: Completion) {
        let entries = self.entries(endpoint, &mut completion);
        self.unstored.fetch_add(1, SeqCst);
        self.writes.send((entries, completion)).ok();
    }

    /// For a large answer, which would take too much memory while it waited for others.
    pub fn store_now(&self, endpoint: &Endpoint, completion: &mut Completion) {
        let entries = self.entries(endpoint, completion);
        self.call(move |file| file.or_warn(|store| store.put(&entries)));
    }

    fn entries(
        &self,
        endpoint: &Endpoint,
        completion: &mut Completion,
    ) -> Vec<(FileKey, StoredAnswer)> {
        let answers = completion.to_store.drain(..);
        answers
            .filter_map(|(values, answer)| to_stored(self.reporter, endpoint, &values, &answer))
            .collect()
    }

    pub fn is_storing(&self) -> bool {
        self.unstored.load(SeqCst) > 0
    }

    /// Tasks run in the order that they are sent.
    pub fn send(&self, task: impl FnOnce(&mut CacheFile) + Send + 'static) {
        self.tasks.send(Box::new(task)).ok();
    }

    /// Sends a task, and waits for its result.
    pub fn call<T: Default + Send + 'static>(
        &self,
        task: impl FnOnce(&mut CacheFile) -> T + Send + 'static,
    ) -> T {
        let (reply, result) = crossbeam_channel::bounded(1);
        self.send(move |file| drop(reply.send(task(file))));
        result.recv().unwrap_or_default()
    }
}

/// A commit costs as much as twenty answers. Workers that are ready to run get to add theirs; with
/// none, this costs no time.
fn wait_for_more_writes(inbox: &Receiver<Unstored>) {
    let mut before = None;
    while before.replace(inbox.len()) != before && !inbox.is_full() {
        std::thread::yield_now();
    }
}
