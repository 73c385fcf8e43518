//! Bounds the time, memory and stack of one evaluation. jaq's values have no context, so the count
//! belongs to the thread.

use std::cell::Cell;

/// In bytes built. A step of a loop counts as a small value.
const ALLOWANCE: usize = 128 << 20;
const PER_INPUT_BYTE: usize = 64;
pub const STEP: usize = 16;
/// Half of a thread's stack.
const MOST_STACK: usize = 1 << 20;
pub const EXCEEDED: &str = "it loops, nests or builds too much";

thread_local! {
    static LEFT: Cell<usize> = const { Cell::new(0) };
    static STACK_BASE: Cell<usize> = const { Cell::new(0) };
}

#[inline(always)]
fn stack_position() -> usize {
    let marker = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

pub fn start(input_bytes: usize) {
    LEFT.set(ALLOWANCE.saturating_add(input_bytes.saturating_mul(PER_INPUT_BYTE)));
    STACK_BASE.set(stack_position());
}

/// False once the budget is gone, and from then on.
pub fn spend(bytes: usize) -> bool {
    LEFT.set(LEFT.get().saturating_sub(bytes));
    !is_spent()
}

pub fn left() -> usize {
    LEFT.get()
}

pub fn is_spent() -> bool {
    LEFT.get() == 0
}

/// For each call of a recursive function.
pub fn descend() -> bool {
    let is_too_deep = STACK_BASE.get().abs_diff(stack_position()) > MOST_STACK;
    spend(if is_too_deep { usize::MAX } else { STEP })
}
