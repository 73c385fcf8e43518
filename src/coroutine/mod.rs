//! Runs blocking-style code as coroutines: each has a stack of its own, and many share one thread.
//!
//! An executor is a thread that runs coroutines. A coroutine stays on the executor that started it,
//! and is suspended only inside the functions of this module. Each of those functions also works on
//! a plain thread, where it simply blocks. So the code that calls them need not know where it runs.
//!
//! A coroutine that blocks its thread stalls all the other coroutines of its executor. Code that a
//! coroutine may run therefore keeps three rules:
//!
//! - It waits only with [`Condvar`], [`Mutex`] or [`WatchedSocket`]. `clippy.toml` refuses the
//!   standard library's ways to wait.
//! - It hands file I/O and long computations to [`run_blocking`]. `clippy.toml` refuses the common
//!   file functions, except in modules that only plain threads run.
//! - It is never suspended while it holds a lock from `threads::lock`, because the next coroutine to
//!   ask for that lock would block the thread for ever. A debug build panics if that happens.
//!
//! The crate's only `unsafe` code is in `executor.rs` and `blocking.rs`.

#![expect(
    clippy::disallowed_methods,
    reason = "this module makes the waits that replace the standard ones"
)]

mod address_space;
mod blocking;
mod executor;
mod socket;
mod sync;
#[cfg(test)]
mod tests;

pub use self::blocking::{run_blocking, run_blocking_if};
pub use self::executor::{Executors, is_running, yield_now};
pub use self::socket::{Interest, WatchedSocket};
pub use self::sync::{Condvar, Mutex};
