//! Runs a call that would stall an executor (a thread that runs coroutines) on a plain thread, which
//! runs none. The call's coroutine waits meanwhile.
//!
//! A call never waits for a thread to become free, since the calls that are running may take any
//! time. A new thread is started instead. Each coroutine makes one call at a time, so there is at
//! most one thread for each coroutine.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use super::address_space;
use super::executor::is_running;
use super::sync::{Condvar, Waiter};
use crate::threads::{self, ExitOnPanic, lock};

/// A thread that has had no call for this long ends.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// No thread is started if less address space than this is free.
const FREE_FOR_A_THREAD: u64 = 32 << 20;

static POOL: LazyLock<ThreadPool> = LazyLock::new(ThreadPool::default);

#[derive(Default)]
struct ThreadPool {
    state: Mutex<PoolState>,
    call_arrived: Condvar,
}

#[derive(Default)]
struct PoolState {
    /// The calls that no thread has taken yet. They never outnumber the idle threads.
    calls: VecDeque<Call>,
    idle_threads: usize,
}

struct Call {
    work: &'static mut (dyn FnMut() + Send),
    caller: Arc<Waiter>,
}

/// Runs `work` on a thread of the pool while the calling coroutine waits, and returns its result.
/// If the caller is a plain thread, it runs `work` itself. So does a coroutine, as a last resort,
/// if no thread can be started.
#[allow(unsafe_code)]
pub fn run_blocking<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    if !is_running() {
        return work();
    }
    let mut work = Some(work);
    let mut result = None;
    let mut run = || result = work.take().map(|work| work());
    let borrowed: &mut (dyn FnMut() + Send) = &mut run;
    let _no_unwinding = ExitOnPanic;
    let caller = Waiter::current();
    // SAFETY: Only the lifetime changes, so the closure and all that it borrows must outlive its use
    // by the pool. If `submit` fails, the pool has dropped the reference unused. If it succeeds, the
    // pool notifies `caller` after its last use, and this function waits for that with no deadline.
    // Its frame cannot go away sooner: `ExitOnPanic` ends the process if it unwinds, and an executor
    // never frees the stack of a coroutine.
    let work: &'static mut (dyn FnMut() + Send) = unsafe { std::mem::transmute(borrowed) };
    let call = Call {
        work,
        caller: caller.clone(),
    };
    match POOL.submit(call) {
        Ok(()) => {
            caller.wait(None);
        }
        Err(_) => run(),
    }
    result.expect("the work has been done")
}

/// Like [`run_blocking`] if `may_be_long`, and otherwise runs `work` directly. This suits work that
/// is usually too short to be worth a switch of threads.
pub fn run_blocking_if<T: Send>(may_be_long: bool, work: impl FnOnce() -> T + Send) -> T {
    if may_be_long {
        run_blocking(work)
    } else {
        work()
    }
}

impl ThreadPool {
    fn submit(&'static self, call: Call) -> std::io::Result<()> {
        let mut state = lock(&self.state);
        if state.calls.len() >= state.idle_threads {
            address_space::ensure_free(FREE_FOR_A_THREAD)?;
            // The call goes through the queue even for a new thread. If the call were an argument
            // of `serve`, its reference would have to stay valid until the thread ends, but it is
            // valid only until the caller is notified.
            threads::spawn("blocking", move || self.serve())?;
            state.idle_threads += 1;
        }
        state.calls.push_back(call);
        drop(state);
        self.call_arrived.notify_one();
        Ok(())
    }

    fn serve(&self) {
        while let Some(Call { work, caller }) = self.next_call() {
            work();
            // The thread counts itself as idle before it notifies the caller. Otherwise the
            // caller's next call could find no idle thread, and start a needless one.
            lock(&self.state).idle_threads += 1;
            caller.notify();
        }
    }

    /// Returns `None` if no call came in time. Either way, the thread no longer counts as idle.
    fn next_call(&self) -> Option<Call> {
        let deadline = Some(Instant::now() + KEEP_ALIVE);
        let has_no_call = |state: &mut PoolState| state.calls.is_empty();
        let state = lock(&self.state);
        let mut state = self.call_arrived.wait_while(state, deadline, has_no_call);
        state.idle_threads -= 1;
        state.calls.pop_front()
    }
}
