//! Lets records pass an operation in input order, as they must before they send a request that may
//! not be repeated, or lock a key.

use std::collections::{BTreeMap, BTreeSet};

use super::execution::{Execution, State};
use super::window::{Window, WindowEntry};
use crate::operation::Wait;

#[derive(Default)]
pub struct Turns {
    by_operation: BTreeMap<usize, Turn>,
    /// The operations at which a record may be waiting for its turn.
    with_waiters: BTreeSet<usize>,
}

/// How far the records have come at one operation.
struct Turn {
    operation: usize,
    stage: usize,
    is_strict: bool,
    /// The position, in input order, of the record whose turn it is.
    next: u64,
}

impl Turns {
    /// Notes that a record waits for its turn. Returns true if the record need not wait, since later
    /// records have passed it.
    pub fn arrive(&mut self, execution: &Execution, is_strict: bool, position: u64) -> bool {
        let operation = execution.operation;
        let turn = self.by_operation.entry(operation).or_insert(Turn {
            operation,
            stage: execution.stage(),
            is_strict,
            next: 0,
        });
        if position < turn.next {
            return true;
        }
        self.with_waiters.insert(operation);
        false
    }

    /// The position of a record whose turn it is.
    pub fn next_turn(&mut self, window: &Window) -> Option<u64> {
        let mut from = 0;
        while let Some(&operation) = self.with_waiters.range(from..).next() {
            let turn = self.by_operation.get_mut(&operation)?;
            if let Some(position) = turn.take_next(window) {
                return Some(position);
            }
            if turn.next == window.end_of(turn.stage) {
                self.with_waiters.remove(&operation);
            }
            from = operation + 1;
        }
        None
    }
}

impl Turn {
    /// The position of the next record that may pass the operation. `None` if no record is waiting,
    /// or if an earlier record has yet to reach the operation.
    fn take_next(&mut self, window: &Window) -> Option<u64> {
        self.next = self.next.max(window.oldest_in(self.stage));
        while self.next < window.end_of(self.stage) {
            let position = self.next;
            let execution = window.get(position).and_then(WindowEntry::execution);
            if let Some(execution) =
                execution.filter(|execution| !matches!(execution.state, State::Ended(_)))
            {
                let is_behind = execution.operation < self.operation || execution.awaits_mark();
                if is_behind && (self.is_strict || !execution.has_waited_for_lock) {
                    return None;
                }
                if !is_behind
                    && execution.operation == self.operation
                    && matches!(execution.state, State::Needs(Wait::Turn { .. }))
                {
                    self.next += 1;
                    return Some(position);
                }
            }
            self.next += 1;
        }
        None
    }
}
