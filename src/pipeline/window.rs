//! The records between reading and writing, in input order, bounded in bytes.

use std::collections::VecDeque;

use super::finished::FinishedRecords;
use super::record::Record;
use crate::capsule::Location;

/// Far enough to see past repeats, and past one slow record, to keep every worker busy.
const READ_AHEAD: usize = 16 << 20;

pub enum WindowEntry {
    Record(Box<Record>),
    /// Records in a row that a scanner has finished.
    Finished(Box<FinishedRecords>),
}

impl WindowEntry {
    pub fn is_ready(&self) -> bool {
        self.record().is_none_or(Record::is_ready)
    }

    pub fn record(&self) -> Option<&Record> {
        match self {
            Self::Record(record) => Some(record),
            Self::Finished(_) => None,
        }
    }

    pub fn location(&self) -> Option<&Location> {
        match self {
            Self::Record(record) => Some(&record.capsule.location),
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

pub struct Window {
    /// Under `--unordered`, an entry that has been written leaves a gap.
    entries: VecDeque<Option<Charged>>,
    oldest: u64,
    bytes: usize,
    pub read_ahead: usize,
}

impl Window {
    pub fn new() -> Self {
        Self {
            entries: VecDeque::new(),
            oldest: 0,
            bytes: 0,
            read_ahead: READ_AHEAD,
        }
    }

    /// The position of the oldest entry, or of the next to come.
    pub fn oldest(&self) -> u64 {
        self.oldest
    }

    pub fn end(&self) -> u64 {
        self.oldest + self.entries.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn held(&self) -> usize {
        self.bytes + self.entries.len() * size_of::<Option<Charged>>()
    }

    /// Large records may go past the read-ahead until there are `wanted` of them.
    pub fn has_room(&self, wanted: usize) -> bool {
        self.held() < self.read_ahead || self.entries.len() < wanted && !self.is_over_budget()
    }

    /// Answers have made it so large that only what the oldest record needs may be fetched.
    pub fn is_over_budget(&self) -> bool {
        self.held() > 4 * self.read_ahead
    }

    pub fn push(&mut self, entry: WindowEntry) -> u64 {
        let (weight, answers) = (entry.weight(), 0);
        self.bytes += weight;
        self.entries.push_back(Some(Charged {
            entry,
            weight,
            answers,
        }));
        self.end() - 1
    }

    pub fn get(&self, position: u64) -> Option<&WindowEntry> {
        let charged = self
            .entries
            .get(position.checked_sub(self.oldest)? as usize)?;
        charged.as_ref().map(|charged| &charged.entry)
    }

    fn charged(&mut self, position: u64) -> &mut Charged {
        let charged = self.entries[(position - self.oldest) as usize].as_mut();
        charged.expect("a record stays until nothing is under way for it")
    }

    pub fn record(&mut self, position: u64) -> &mut Record {
        match &mut self.charged(position).entry {
            WindowEntry::Record(record) => record,
            WindowEntry::Finished(_) => unreachable!("finished records wait for nothing"),
        }
    }

    pub fn charge_answer(&mut self, position: u64, bytes: usize) {
        self.charged(position).answers += bytes;
        self.bytes += bytes;
    }

    /// After steps have changed the record.
    pub fn reweigh(&mut self, position: u64) {
        let charged = self.charged(position);
        let after = charged.entry.weight();
        let before = std::mem::replace(&mut charged.weight, after);
        self.bytes = self.bytes - before + after;
    }

    pub fn take(&mut self, position: u64) -> WindowEntry {
        let charged = self.entries[(position - self.oldest) as usize]
            .take()
            .expect("a record is written once");
        self.bytes -= charged.weight + charged.answers;
        while self.entries.pop_front_if(|entry| entry.is_none()).is_some() {
            self.oldest += 1;
        }
        charged.entry
    }
}
