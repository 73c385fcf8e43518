//! Bounds the time, memory and stack of one evaluation. jaq passes no context to the operations on
//! a value, so the count of what is left is kept for each thread.

use std::cell::Cell;
use std::sync::{LazyLock, Mutex};

use crate::coroutine::{self, Condvar};
use crate::threads::lock;

/// How many bytes an evaluation may build, besides `PER_INPUT_BYTE` for each byte of its input.
const BUDGET: usize = 128 << 20;
const PER_INPUT_BYTE: usize = 64;
/// What an evaluation may build at its first attempt on a plain thread (one that runs no
/// coroutines), in place of `BUDGET`. Up to twice this much is too little to be counted toward
/// `SHARED_BUDGET`.
const FIRST_BUDGET: usize = 2 << 20;
/// The sum of the budgets of all the evaluations that run at once. A parsed value takes ten or more
/// times the memory of its text, so without this bound a few large answers would take gigabytes.
const SHARED_BUDGET: usize = 512 << 20;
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

/// How much of `SHARED_BUDGET` is in use.
static TAKEN: Mutex<usize> = Mutex::new(0);
static GIVEN_BACK: LazyLock<Condvar> = LazyLock::new(Condvar::default);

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

/// Returns `None` if the evaluation exceeds its budget. An evaluation first gets a small budget,
/// and starts again with a larger one if that is too little, so it must have no side effects.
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
    let for_input = input_bytes.saturating_mul(PER_INPUT_BYTE);
    let attempt_in_room = |built: usize| {
        let budget = built.saturating_add(for_input);
        let _room = (budget > 2 * FIRST_BUDGET).then(|| Room::take(budget));
        attempt(budget)
    };
    let on_plain_thread = || attempt_in_room(FIRST_BUDGET).or_else(|| attempt_in_room(BUDGET));
    if !coroutine::is_running() || for_input > FIRST_BUDGET {
        return coroutine::run_blocking(on_plain_thread);
    }
    // If no thread can be started, a later attempt runs on the thread of the coroutine that called.
    // The rest of its large budget must not pass to the next first attempt.
    let short = match LEFT.get() {
        0 => COROUTINE_BUDGET,
        left => left.min(COROUTINE_BUDGET),
    };
    attempt(short).or_else(|| coroutine::run_blocking(on_plain_thread))
}

/// A part of `SHARED_BUDGET`, which is given back when this value is dropped.
struct Room(usize);

impl Room {
    /// Waits until the bytes fit. An evaluation that would never fit waits until it is alone.
    fn take(bytes: usize) -> Self {
        let bytes = bytes.min(SHARED_BUDGET);
        let is_full = |taken: &mut usize| *taken + bytes > SHARED_BUDGET;
        *GIVEN_BACK.wait_while(lock(&TAKEN), None, is_full) += bytes;
        Self(bytes)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        *lock(&TAKEN) -= self.0;
        GIVEN_BACK.notify_all();
    }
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
