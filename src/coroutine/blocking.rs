//! Runs a call that would stall an executor on a plain thread, while its coroutine waits.
//!
//! A call never waits for a thread, since the calls before it may take any time. So there are as
//! many threads as there have lately been calls at once, which is at most one for each coroutine.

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
    /// There are never more of these than there are idle threads.
    calls: VecDeque<Call>,
    idle_threads: usize,
}

struct Call {
    work: &'static mut (dyn FnMut() + Send),
    caller: Arc<Waiter>,
}

/// Returns what `work` returns. A plain thread does the work itself. So does a coroutine, as a last
/// resort, when the system has no more threads.
#[allow(unsafe_code)]
pub fn run_blocking<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    if !is_running() {
        return work();
    }
    let (mut work, mut result) = (Some(work), None);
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
        Ok(()) => drop(caller.wait(None)),
        Err(_) => run(),
    }
    result.expect("the work has been done")
}

/// For work that is usually too short to be worth the switch of threads.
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
            // A new thread takes its first call from the queue too. As an argument of `serve`, the
            // call's reference would have to stay valid until the thread ends, and it does not.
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
            // The thread counts as idle first, so that the caller's next call starts no other thread.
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
