//! What the threads of a run share, and how they reach the coordinator.

use crossbeam_channel::Sender;

use crate::cache::CacheThread;
use crate::fetch::AttemptContext;
use crate::output::WriteError;
use crate::pipeline::Event;
use crate::pool::Pool;
use crate::settings::Plan;
use crate::step::JournalEntry;

/// All that the coordinator ever waits for.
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
    pub attempts: AttemptContext,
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

    /// If answers cannot be kept, no more side effects may go: a resumed run would repeat them all.
    pub fn journal<'a>(&self, entries: impl Iterator<Item = &'a JournalEntry>) {
        if let Some(Err(error)) = self
            .attempts
            .journal
            .as_ref()
            .map(|journal| journal.append(entries.map(|entry| (entry.record, entry))))
        {
            self.send(Message::CannotContinue(format!("{error:#}")));
        }
    }
}
