//! The keys that records hold, and the records that wait for them.
//!
//! Records ask for keys in input order, and get them in that order. So a record only ever waits for
//! an earlier one, and the oldest record never waits.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::execution::{Execution, State};
use super::window::Window;
use crate::operation::Lock;
use crate::resolve::MemoryKey;

#[derive(Default)]
pub struct Locks {
    /// Each key that is held, with the records that wait for it, by their positions in input order.
    held: HashMap<MemoryKey, VecDeque<u64>>,
    /// The positions of records that have been given the last key that they waited for.
    pub granted: VecDeque<u64>,
}

impl Locks {
    /// Takes the free keys of the record's last lock (a set of keys that it needs together), and
    /// queues the record for the others.
    pub fn ask(&mut self, execution: &mut Execution, position: u64) {
        let lock = execution.record.locks.last_mut();
        let lock = lock.expect("the record waits for a lock");
        for key in &lock.keys {
            match self.held.entry(*key) {
                Entry::Vacant(free) => {
                    free.insert(VecDeque::new());
                }
                Entry::Occupied(mut waiting) => {
                    waiting.get_mut().push_back(position);
                    lock.awaited += 1;
                }
            }
        }
        if lock.awaited == 0 {
            execution.state = State::CanProceed;
        } else {
            execution.state = State::Locked;
            execution.has_waited_for_lock = true;
        }
    }

    /// Passes each key on to the next record that waits for it.
    pub fn release(&mut self, lock: &Lock, window: &mut Window) {
        for key in &lock.keys {
            let Some(position) = self.held.get_mut(key).and_then(VecDeque::pop_front) else {
                self.held.remove(key);
                continue;
            };
            let execution = window.execution(position);
            let awaited = execution.record.locks.last_mut();
            let awaited = awaited.expect("the record has asked for the key");
            awaited.awaited -= 1;
            if awaited.awaited == 0 {
                execution.state = State::CanProceed;
                self.granted.push_back(position);
            }
        }
    }
}
