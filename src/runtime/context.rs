//! What the threads of a run share, and how they reach the coordinator.

use std::sync::Arc;

use crossbeam_channel::Sender;

use crate::cache::CacheThread;
use crate::fetch::MemoryBudget;
use crate::output::{Journal, StoredSpending, WriteError};
use crate::pipeline::Event;
use crate::plan::Plan;
use crate::pool::Pool;
use crate::report::Reporter;
use crate::resolve::JournalEntry;

/// A message in the coordinator's inbox. Apart from its timers, the coordinator waits for nothing
/// else.
pub enum Message {
    Event(Event),
    Written(Result<(), WriteError>),
    /// The scheduler's next timer is earlier than the coordinator knows.
    Wake,
    CannotContinue(String),
    Signal(i32),
    StdoutClosed,
}

pub struct RunContext {
    pub plan: &'static Plan,
    pub reporter: &'static Reporter,
    pub journal: Option<Arc<Journal>>,
    /// Where the job's spending is stored for later runs. Only under `--resume`, if some step has
    /// `--cost`.
    pub spending: Option<StoredSpending>,
    pub memory: MemoryBudget,
    pub cache: Option<CacheThread>,
    /// Buffers for output.
    pub pool: &'static Pool,
    pub coordinator: Sender<Message>,
}

impl RunContext {
    pub fn send(&self, message: Message) {
        self.coordinator.send(message).ok();
    }

    pub fn notify(&self, event: Event) {
        self.send(Message::Event(event));
    }

    /// Under `--resume`, the entry will be in the journal, which a resumed run replays, before
    /// another side effect (a request that may not be repeated) is sent.
    pub fn queue_for_journal(&self, entry: &JournalEntry) {
        if let Some(journal) = &self.journal {
            journal.queue(entry.record, entry);
        }
    }

    /// Appends receipts, which say what side effects got, to the journal, if there is one. A write
    /// error stops the run: further side effects would have no receipts, and a resumed run would
    /// send them all again.
    pub fn journal<'a>(&self, entries: impl Iterator<Item = &'a JournalEntry>) {
        let mut has_entries = false;
        for entry in entries {
            self.queue_for_journal(entry);
            has_entries = true;
        }
        if let Some(journal) = &self.journal
            && has_entries
            && let Err(error) = journal.append()
        {
            self.send(Message::CannotContinue(format!("{error:#}")));
        }
    }
}
