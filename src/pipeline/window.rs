//! The window: the records between reading and writing, in input order, bounded in bytes.
//!
//! A stage is the steps up to and including a split, or those after the last split. Each stage has
//! a queue, and an entry's position is its number there. The oldest record of a stage either moves
//! on to the next stage, or is split into items that do. So a later stage holds older records, and
//! is given lower positions.

use std::collections::VecDeque;

use super::execution::Execution;
use super::finished::FinishedRecords;
use crate::capsule::Location;
use crate::fetch::MEMORY_BOUND;

/// How many bytes of records a stage takes in. This is enough to find work for every worker, even
/// when many records repeat a request or one record is slow.
const READ_AHEAD: usize = 16 << 20;
/// The bits of a position from this one up tell its stage. The lower bits count the entries of that
/// stage.
const STAGE_SHIFT: u32 = 48;

/// How busy the workers are.
#[derive(Clone, Copy, Default)]
pub struct Pressure {
    /// The most requests that may be in flight.
    pub jobs: usize,
    /// The workers have so much to do that reading on would only take memory.
    pub is_saturated: bool,
    /// The bytes of the large bodies that jobs hold.
    pub body_bytes: usize,
}

pub enum WindowEntry {
    Record(Box<Execution>),
    /// Consecutive records that ended without waiting, and are already encoded.
    Finished(Box<FinishedRecords>),
}

impl WindowEntry {
    pub fn is_ready(&self) -> bool {
        self.execution().is_none_or(Execution::is_ready)
    }

    pub fn execution(&self) -> Option<&Execution> {
        match self {
            Self::Record(record) => Some(record),
            Self::Finished(_) => None,
        }
    }

    pub fn location(&self) -> Option<&Location> {
        match self {
            Self::Record(record) => Some(record.location()),
            Self::Finished(records) => records.first.as_ref(),
        }
    }

    pub fn weight(&self) -> usize {
        match self {
            Self::Record(record) => record.weight(),
            Self::Finished(records) => records.weight(),
        }
    }
}

struct Charged {
    entry: WindowEntry,
    weight: usize,
    /// The bytes of the answers that the record has received. They count until the record is
    /// written, since later records may share them until then.
    answers: usize,
}

struct Queue {
    /// Under `--unordered`, an entry that has been written leaves a gap.
    entries: VecDeque<Option<Charged>>,
    oldest: u64,
    bytes: usize,
}

impl Queue {
    fn held(&self) -> usize {
        self.bytes + self.entries.len() * size_of::<Option<Charged>>()
    }
}

pub struct Window {
    /// One queue for each stage.
    queues: Vec<Queue>,
    pub read_ahead: usize,
    pub memory_bound: usize,
    pub pressure: Pressure,
}

impl Window {
    pub fn new(stages: usize) -> Self {
        let queue = |later: u64| Queue {
            entries: VecDeque::new(),
            oldest: later << STAGE_SHIFT,
            bytes: 0,
        };
        Self {
            queues: (0..stages as u64).rev().map(queue).collect(),
            read_ahead: READ_AHEAD,
            memory_bound: MEMORY_BOUND,
            pressure: Pressure::default(),
        }
    }

    pub fn last_stage(&self) -> usize {
        self.queues.len() - 1
    }

    pub fn stage_of(&self, position: u64) -> usize {
        self.last_stage() - (position >> STAGE_SHIFT) as usize
    }

    /// The last stage that has an entry, or else the first.
    pub fn oldest_stage(&self) -> usize {
        self.queues
            .iter()
            .rposition(|queue| !queue.entries.is_empty())
            .unwrap_or(0)
    }

    /// The position of the oldest entry, or of the next to come.
    pub fn oldest(&self) -> u64 {
        self.oldest_in(self.oldest_stage())
    }

    pub fn oldest_in(&self, stage: usize) -> u64 {
        self.queues[stage].oldest
    }

    pub fn end_of(&self, stage: usize) -> u64 {
        self.oldest_in(stage) + self.len_of(stage)
    }

    pub fn len_of(&self, stage: usize) -> u64 {
        self.queues[stage].entries.len() as u64
    }

    /// The position of the entry that has exactly `count` older entries in the window, if there is
    /// such an entry.
    pub fn position_after(&self, mut count: u64) -> Option<u64> {
        for queue in self.queues.iter().rev() {
            match count.checked_sub(queue.entries.len() as u64) {
                Some(rest) => count = rest,
                None => return Some(queue.oldest + count),
            }
        }
        None
    }

    pub fn is_empty(&self) -> bool {
        self.is_empty_before(self.queues.len())
    }

    pub fn is_empty_before(&self, stage: usize) -> bool {
        self.queues[..stage]
            .iter()
            .all(|queue| queue.entries.is_empty())
    }

    pub fn bytes(&self) -> usize {
        self.queues.iter().map(Queue::held).sum()
    }

    /// Whether a stage can take more entries. If records are large, a stage may exceed `read_ahead`
    /// until it has enough records to keep the workers busy.
    pub fn has_room(&self, stage: usize) -> bool {
        let queue = &self.queues[stage];
        queue.held() < self.read_ahead
            || queue.entries.len() < 2 * self.pressure.jobs && !self.is_over_budget(stage)
    }

    /// Whether the oldest record is ready, and waits only for the writer.
    pub fn is_output_stalled(&self) -> bool {
        self.get(self.oldest_in(self.last_stage()))
            .is_some_and(WindowEntry::is_ready)
    }

    pub fn is_reading_blocked(&self) -> bool {
        !self.has_room(0) || self.is_output_stalled()
    }

    /// Whether the stage's entries and the jobs' bodies together exceed the bound on memory. Then
    /// only the requests that the stage's oldest record needs may be sent.
    pub fn is_over_budget(&self, stage: usize) -> bool {
        let queue = &self.queues[stage];
        !queue.entries.is_empty() && queue.held() + self.pressure.body_bytes > self.memory_bound
    }

    pub fn last_over_budget(&self) -> Option<usize> {
        (0..self.queues.len()).rfind(|stage| self.is_over_budget(*stage))
    }

    pub fn push(&mut self, stage: usize, entry: WindowEntry) -> u64 {
        let queue = &mut self.queues[stage];
        let weight = entry.weight();
        queue.bytes += weight;
        queue.entries.push_back(Some(Charged {
            entry,
            weight,
            answers: 0,
        }));
        self.end_of(stage) - 1
    }

    pub fn get(&self, position: u64) -> Option<&WindowEntry> {
        let queue = &self.queues[self.stage_of(position)];
        let charged = queue
            .entries
            .get(position.checked_sub(queue.oldest)? as usize)?;
        charged.as_ref().map(|charged| &charged.entry)
    }

    /// The entry at a position, and the count of bytes in its queue.
    fn charged(&mut self, position: u64) -> (&mut Charged, &mut usize) {
        let stage = self.stage_of(position);
        let queue = &mut self.queues[stage];
        let charged = queue.entries[(position - queue.oldest) as usize].as_mut();
        (
            charged.expect("a record stays until nothing is under way for it"),
            &mut queue.bytes,
        )
    }

    pub fn execution(&mut self, position: u64) -> &mut Execution {
        match &mut self.charged(position).0.entry {
            WindowEntry::Record(record) => record,
            WindowEntry::Finished(_) => unreachable!("finished records wait for nothing"),
        }
    }

    pub fn charge_answer(&mut self, position: u64, bytes: usize) {
        let (charged, total) = self.charged(position);
        charged.answers += bytes;
        *total += bytes;
    }

    /// Stops counting the bytes of a page, once all its items have become records.
    pub fn discharge_answer(&mut self, position: u64, bytes: usize) {
        let (charged, total) = self.charged(position);
        let bytes = bytes.min(charged.answers);
        charged.answers -= bytes;
        *total -= bytes;
    }

    /// Updates the weight of a record that operations have changed.
    pub fn reweigh(&mut self, position: u64) {
        let (charged, total) = self.charged(position);
        let after = charged.entry.weight();
        *total = *total - charged.weight + after;
        charged.weight = after;
    }

    pub fn take(&mut self, position: u64) -> WindowEntry {
        self.take_charged(position).entry
    }

    /// Moves the oldest entry of a stage on to the next, and gives its new position.
    pub fn move_on(&mut self, stage: usize) -> u64 {
        let charged = self.take_charged(self.oldest_in(stage));
        let next = &mut self.queues[stage + 1];
        next.bytes += charged.weight + charged.answers;
        next.entries.push_back(Some(charged));
        self.end_of(stage + 1) - 1
    }

    fn take_charged(&mut self, position: u64) -> Charged {
        let stage = self.stage_of(position);
        let queue = &mut self.queues[stage];
        let charged = queue.entries[(position - queue.oldest) as usize]
            .take()
            .expect("a record is written once");
        queue.bytes -= charged.weight + charged.answers;
        while queue
            .entries
            .pop_front_if(|entry| entry.is_none())
            .is_some()
        {
            queue.oldest += 1;
        }
        charged
    }
}
