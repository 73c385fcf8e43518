//! The records between reading and writing, in input order, bounded in bytes.

use std::collections::VecDeque;

use super::changes::Change;
use super::shortcut::Run;
use crate::step::Passage;

/// Far enough to see past repeats, and past one slow record, to keep every worker busy.
const READ_AHEAD: usize = 16 << 20;
/// Over this, only what the oldest record needs is fetched.
const BUDGET: usize = 64 << 20;

pub struct Slot {
    pub passage: Passage,
    pub state: State,
    /// What it is charged, and how much of that is for answers.
    weight: usize,
    answers: usize,
    /// Of its bytes as they were read, under `--resume`.
    pub hash: u64,
    pub piece: Option<Piece>,
    pub change: Option<Box<Change>>,
    /// This record and those after it, ready to be written.
    pub run: Option<Box<Run>>,
}

/// A part of a record that is too large to hold.
#[derive(Clone, Copy)]
pub struct Piece {
    pub first: bool,
    pub last: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Its passage has just moved on.
    Moved,
    /// A side effect waits for the records before it.
    Queuing,
    /// `order` is the latest place in the queue among its requests.
    Waiting {
        unanswered: u32,
        order: u64,
    },
    Answered,
    Saving,
    /// It can be written. The last step's answer is put in only then.
    Finished,
    /// It is dropped by `--changed-only` before its side effects.
    Unchanged,
}

impl Slot {
    pub fn new(passage: Passage, hash: u64) -> Box<Self> {
        Box::new(Self {
            passage,
            state: State::Moved,
            weight: 0,
            answers: 0,
            hash,
            piece: None,
            change: None,
            run: None,
        })
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.state, State::Finished | State::Unchanged)
    }

    fn weigh(&self) -> usize {
        size_of::<Self>()
            + self.passage.capsule.weight()
            + self.passage.need.weight()
            + self.answers
            + self.run.as_ref().map_or(0, |run| run.lines.len())
    }
}

#[derive(Default)]
pub struct Window {
    /// Under `--unordered`, a record that has been written leaves a gap.
    slots: VecDeque<Option<Box<Slot>>>,
    oldest: u64,
    bytes: usize,
}

impl Window {
    /// The place of the oldest record, or of the next to come.
    pub fn oldest(&self) -> u64 {
        self.oldest
    }

    pub fn end(&self) -> u64 {
        self.oldest + self.slots.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    fn held(&self) -> usize {
        self.bytes + self.slots.len() * size_of::<Option<Box<Slot>>>()
    }

    /// Large records may go past the read-ahead until there are `wanted` of them.
    pub fn has_room(&self, wanted: usize) -> bool {
        self.held() < READ_AHEAD || self.slots.len() < wanted && !self.is_over_budget()
    }

    pub fn is_over_budget(&self) -> bool {
        self.held() > BUDGET
    }

    pub fn push(&mut self, mut slot: Box<Slot>) -> u64 {
        slot.weight = slot.weigh();
        self.bytes += slot.weight;
        self.slots.push_back(Some(slot));
        self.end() - 1
    }

    pub fn get(&self, place: u64) -> Option<&Slot> {
        self.slots
            .get(place.checked_sub(self.oldest)? as usize)?
            .as_deref()
    }

    pub fn slot(&mut self, place: u64) -> &mut Slot {
        self.slots[(place - self.oldest) as usize]
            .as_mut()
            .expect("a record stays until nothing is under way for it")
    }

    pub fn charge_answer(&mut self, place: u64, bytes: usize) {
        let slot = self.slot(place);
        slot.answers += bytes;
        slot.weight += bytes;
        self.bytes += bytes;
    }

    /// After its data has changed. Its answers stay charged, as later records may share them.
    pub fn reweigh(&mut self, place: u64) {
        let slot = self.slot(place);
        let (before, after) = (slot.weight, slot.weigh());
        slot.weight = after;
        self.bytes = self.bytes - before + after;
    }

    pub fn take(&mut self, place: u64) -> Box<Slot> {
        let slot = self.slots[(place - self.oldest) as usize]
            .take()
            .expect("a record is written once");
        self.bytes -= slot.weight;
        while self.slots.pop_front_if(|slot| slot.is_none()).is_some() {
            self.oldest += 1;
        }
        slot
    }
}
