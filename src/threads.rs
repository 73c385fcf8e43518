//! Starts threads that nothing joins, and locks what they share.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, process, thread};

/// Ends the process if it is dropped by a panic.
pub struct ExitOnPanic;

impl Drop for ExitOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            process::exit(101);
        }
    }
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let guarded = move || {
        // A panic must end the whole process. If only this thread died, the run would wait for it
        // for ever.
        let _guard = ExitOnPanic;
        work();
    };
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(guarded)
        .map(drop)
}

thread_local! {
    /// How many guards this thread has. Only a debug build counts them.
    static GUARDS: Cell<usize> = const { Cell::new(0) };
}

/// A lock that this thread holds.
pub struct Guard<'a, T> {
    mutex: &'a Mutex<T>,
    value: MutexGuard<'a, T>,
}

/// Takes a lock that is only ever held for a moment, so that a coroutine may block its thread for
/// it. A lock that is held during I/O or a wait must be a `coroutine::Mutex`.
#[expect(clippy::disallowed_methods, reason = "this is the replacement")]
pub fn lock<T>(mutex: &Mutex<T>) -> Guard<'_, T> {
    if cfg!(debug_assertions) {
        GUARDS.set(GUARDS.get() + 1);
    }
    // Poisoning is ignored. A panic ends the process, so no thread goes on to use a poisoned lock.
    let value = mutex.lock().unwrap_or_else(PoisonError::into_inner);
    Guard { mutex, value }
}

/// Whether this thread holds a lock from [`lock`]. It is always false in a release build, which
/// does not count the guards.
pub fn holds_lock() -> bool {
    GUARDS.get() > 0
}

impl<'a, T> Guard<'a, T> {
    /// Returns the mutex, so that it can be locked again.
    pub fn unlock(self) -> &'a Mutex<T> {
        self.mutex
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            GUARDS.set(GUARDS.get() - 1);
        }
    }
}
