//! A condition variable and a lock that suspend a coroutine, and block a thread that runs no
//! coroutines.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::executor::{Waker, park};
use crate::threads::{Guard, lock};

/// A single wait by a coroutine or a thread. Any other coroutine or thread can end the wait.
pub(super) struct Waiter {
    waker: Waker,
    is_notified: AtomicBool,
}

impl Waiter {
    pub fn current() -> Arc<Self> {
        Arc::new(Self {
            waker: Waker::current(),
            is_notified: AtomicBool::new(false),
        })
    }

    pub fn notify(&self) {
        self.is_notified.store(true, Ordering::Release);
        self.waker.wake();
    }

    /// Returns false if the deadline came before the notification.
    pub fn wait(&self, deadline: Option<Instant>) -> bool {
        while !self.is_notified.load(Ordering::Acquire) {
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return false;
            }
            park(deadline);
        }
        true
    }
}

/// A condition variable like the standard library's, which suspends a coroutine instead of blocking
/// its thread. Waiters are woken in the order in which they came.
#[derive(Default)]
pub struct Condvar {
    waiters: std::sync::Mutex<VecDeque<Arc<Waiter>>>,
}

impl Condvar {
    /// Releases the lock and waits, for as long as the condition holds and the deadline has not come.
    pub fn wait_while<'a, T>(
        &self,
        mut guard: Guard<'a, T>,
        deadline: Option<Instant>,
        mut condition: impl FnMut(&mut T) -> bool,
    ) -> Guard<'a, T> {
        let mut was_notified = true;
        while was_notified && condition(&mut guard) {
            let waiter = Waiter::current();
            lock(&self.waiters).push_back(waiter.clone());
            let mutex = guard.unlock();
            was_notified = waiter.wait(deadline);
            if !was_notified {
                lock(&self.waiters).retain(|other| !Arc::ptr_eq(other, &waiter));
            }
            guard = lock(mutex);
        }
        guard
    }

    pub fn notify_one(&self) {
        let waiter = lock(&self.waiters).pop_front();
        if let Some(waiter) = waiter {
            waiter.notify();
        }
    }

    pub fn notify_all(&self) {
        let waiters = std::mem::take(&mut *lock(&self.waiters));
        for waiter in waiters {
            waiter.notify();
        }
    }
}

/// A lock that may be held while its holder waits, as for a socket or in `run_blocking`.
pub struct Mutex<T> {
    /// The protected value. It is `None` while the lock is held, because the guard then owns the
    /// value.
    value: std::sync::Mutex<Option<Box<T>>>,
    released: Condvar,
}

pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    /// The protected value. It is `None` only while the guard is being dropped.
    value: Option<Box<T>>,
}

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self {
            value: Some(Box::new(value)).into(),
            released: Condvar::default(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        let is_held = |value: &mut Option<Box<T>>| value.is_none();
        let mut value = self.released.wait_while(lock(&self.value), None, is_held);
        MutexGuard {
            mutex: self,
            value: value.take(),
        }
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("a guard holds the value")
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("a guard holds the value")
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        *lock(&self.mutex.value) = self.value.take();
        self.mutex.released.notify_one();
    }
}
