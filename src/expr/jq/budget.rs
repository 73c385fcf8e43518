//! Bounds the time, memory and stack of one evaluation. jaq's values have no context, so the count
//! belongs to the thread.

use std::cell::Cell;

use crate::coroutine;

/// In bytes built. A step of a loop counts as a small value.
const ALLOWANCE: usize = 128 << 20;
const PER_INPUT_BYTE: usize = 64;
pub const STEP: usize = 16;
/// Half of a thread's stack.
const MOST_STACK: usize = 1 << 20;
/// A few milliseconds' work. The coroutines of a thread use this up together, over any number of
/// evaluations, and the one that meets its end goes to a plain thread. The others can then run.
const COROUTINE_ALLOWANCE: usize = 256 << 10;
/// The pages of its stack that a coroutine has once touched stay in memory.
const COROUTINE_STACK: usize = 64 << 10;
pub const EXCEEDED: &str = "it loops, nests or builds too much";

thread_local! {
    static LEFT: Cell<usize> = const { Cell::new(0) };
    /// The stack grows downwards, and must stay above this address.
    static STACK_LIMIT: Cell<usize> = const { Cell::new(0) };
}

#[inline(always)]
fn stack_position() -> usize {
    let marker = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// Returns `None` if the evaluation exceeds its budget. An evaluation that is too much for a
/// coroutine starts again on a plain thread, so it must have no side effects.
#[inline(always)]
pub fn run<T: Send>(input_bytes: usize, evaluate: impl Fn() -> T + Sync) -> Option<T> {
    let attempt = |allowance| {
        let stack = if coroutine::is_running() {
            COROUTINE_STACK
        } else {
            MOST_STACK
        };
        STACK_LIMIT.set(stack_position().saturating_sub(stack));
        LEFT.set(allowance);
        let result = evaluate();
        if is_spent() { None } else { Some(result) }
    };
    let whole = ALLOWANCE.saturating_add(input_bytes.saturating_mul(PER_INPUT_BYTE));
    if !coroutine::is_running() {
        return attempt(whole);
    }
    // If no thread can be started, a second attempt runs on the executor. The rest of its large
    // allowance must not pass to the next first attempt.
    let short = match LEFT.get() {
        0 => COROUTINE_ALLOWANCE,
        left => left.min(COROUTINE_ALLOWANCE),
    };
    attempt(short).or_else(|| coroutine::run_blocking(|| attempt(whole)))
}

/// False once the budget is gone, and from then on.
pub fn spend(bytes: usize) -> bool {
    LEFT.set(LEFT.get().saturating_sub(bytes));
    !is_spent()
}

pub fn left() -> usize {
    LEFT.get()
}

fn is_spent() -> bool {
    LEFT.get() == 0
}

/// For each call of a recursive function.
pub fn descend() -> bool {
    let is_too_deep = stack_position() < STACK_LIMIT.get();
    spend(if is_too_deep { usize::MAX } else { STEP })
}
