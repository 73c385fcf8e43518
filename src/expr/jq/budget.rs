//! Bounds the time, memory and stack of one evaluation. jaq passes no context to the operations on
//! a value, so the count of what is left is kept for each thread.

use std::cell::Cell;

use crate::coroutine;

/// How many bytes an evaluation may build, besides `PER_INPUT_BYTE` for each byte of its input.
const BUDGET: usize = 128 << 20;
const PER_INPUT_BYTE: usize = 64;
/// The cost of one small value. Each turn of a loop costs as much, so that time is bounded too.
pub const VALUE_COST: usize = 16;
/// The stack that an evaluation may use on a plain thread, which is half of that thread's stack.
const MOST_STACK: usize = 1 << 20;
/// A few milliseconds' work. The coroutines of a thread use this up together, over any number of
/// evaluations. The evaluation that exhausts it moves to a plain thread, which lets the other
/// coroutines run.
const COROUTINE_BUDGET: usize = 256 << 10;
/// The stack that an evaluation may use on a coroutine. It is small, because the pages that a
/// coroutine has once touched stay in memory.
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
    let attempt = |budget| {
        let stack = if coroutine::is_running() {
            COROUTINE_STACK
        } else {
            MOST_STACK
        };
        STACK_LIMIT.set(stack_position().saturating_sub(stack));
        LEFT.set(budget);
        let result = evaluate();
        if is_spent() { None } else { Some(result) }
    };
    let whole = BUDGET.saturating_add(input_bytes.saturating_mul(PER_INPUT_BYTE));
    if !coroutine::is_running() {
        return attempt(whole);
    }
    // If no thread can be started, a second attempt runs on the executor. The rest of its large
    // budget must not pass to the next first attempt.
    let short = match LEFT.get() {
        0 => COROUTINE_BUDGET,
        left => left.min(COROUTINE_BUDGET),
    };
    attempt(short).or_else(|| coroutine::run_blocking(|| attempt(whole)))
}

/// Takes `bytes` from the budget. Returns false if the budget is spent, as do all later calls in
/// this evaluation.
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

/// Pays for one call of a recursive function. Returns false if the budget is spent or the stack is
/// too deep.
pub fn descend() -> bool {
    let is_too_deep = stack_position() < STACK_LIMIT.get();
    spend(if is_too_deep { usize::MAX } else { VALUE_COST })
}
