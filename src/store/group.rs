//! Lets many threads share one commit. The first to arrive leads a group; the rest join it until
//! the commit before is over, and sleep until theirs is.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;

type Outcome = Arc<OnceLock<Result<(), String>>>;

pub struct GroupCommit<T> {
    gathering: Mutex<Option<(Vec<T>, Outcome)>>,
    turn: Mutex<()>,
}

impl<T> Default for GroupCommit<T> {
    fn default() -> Self {
        GroupCommit {
            gathering: Mutex::new(None),
            turn: Mutex::new(()),
        }
    }
}

impl<T> GroupCommit<T> {
    /// Returns once some thread's `commit` has taken `items`.
    pub fn submit(
        &self,
        items: Vec<T>,
        commit: impl FnOnce(&[T]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut gathering = lock(&self.gathering);
        if let Some((group, outcome)) = &mut *gathering {
            group.extend(items);
            let outcome = outcome.clone();
            drop(gathering);
            return outcome.wait().clone().map_err(anyhow::Error::msg);
        }
        let outcome = Outcome::default();
        *gathering = Some((items, outcome.clone()));
        drop(gathering);

        let turn = lock(&self.turn);
        self.let_others_join();
        let group = lock(&self.gathering).take();
        let result = group.map_or(Ok(()), |(items, _)| commit(&items));
        drop(turn);
        outcome.get_or_init(|| match &result {
            Ok(()) => Ok(()),
            Err(error) => Err(format!("{error:#}")),
        });
        result
    }

    /// A commit costs as much as twenty items. Threads that are ready to run get to add theirs;
    /// with none, this costs no time.
    fn let_others_join(&self) {
        let size = || lock(&self.gathering).as_ref().map(|(items, _)| items.len());
        let mut before = None;
        while std::mem::replace(&mut before, size()) != before {
            thread::yield_now();
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
