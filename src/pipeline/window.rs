//! The records between reading and writing, in input order, bounded in bytes.
//!
//! Each stage has a queue, whose oldest record goes on to the next stage, or gives it its items. So a
//! later stage holds older records, and its positions are lower.

use std::collections::VecDeque;

use super::execution::Execution;
use super::finished::FinishedRecords;
use crate::capsule::Location;
use crate::fetch::MEMORY_BOUND;

/// Far enough to see past repeats, and past one slow record, to keep every worker busy.
const READ_AHEAD: usize = 16 << 20;
/// The bits of a position below those that tell its stage.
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
    /// Records in a row that a scanner has finished.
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
    /// Answers stay charged until the record is written, as later records may share them.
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
    /// By stage.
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

    /// The position of the entry that has so many older ones, if there is one.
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

    /// Large records may go past the read-ahead until there are enough to keep the workers busy.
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

    /// Whether the stage and the jobs hold so much that only what its oldest record needs may be fetched.
    pub fn is_over_budget(&self, stage: usize) -> bool {
        let queue = &self.queues[stage];
        !queue.entries.is_empty() && queue.held() + self.pressure.body_bytes > self.memory_bound
    }

    pub fn last_over_budget(&self) -> Option<usize> {
        (0..self.queues.len()).rfind(|stage| self.is_over_budget(*stage))
    }

    pub fn push(&mut self, stage: usize, entry: WindowEntry) -> u64 {
        let (queue, weight, answers) = (&mut self.queues[stage], entry.weight(), 0);
        queue.bytes += weight;
        queue.entries.push_back(Some(Charged {
            entry,
            weight,
            answers,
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

    /// An entry, and the bytes of its queue.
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

    /// For a page whose items have all moved on.
    pub fn discharge_answer(&mut self, position: u64, bytes: usize) {
        let (charged, total) = self.charged(position);
        let bytes = bytes.min(charged.answers);
        charged.answers -= bytes;
        *total -= bytes;
    }

    /// After steps have changed the record.
    pub fn reweigh(&mut self, position: u64) {
        let (charged, total) = self.charged(position);
        let after = charged.entry.weight();
        *total = *total - std::mem::replace(&mut charged.weight, after) + after;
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
