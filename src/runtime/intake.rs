//! The threads that take turns to read a chunk and then scan it, and the order of their work.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use crossbeam_channel::Sender;

use super::Message;
use super::records::Records;
use super::scanner::{Scanner, Slots};
use super::shortcut::Tipster;
use crate::resolve::Context;
use crate::settings::Plan;
use crate::threads;

/// They read one at a time, so more would only wait.
const MOST_SCANNERS: usize = 4;

/// The `index`th thing that the input gave.
pub struct Scanned {
    index: u64,
    pub content: Result<Option<Slots>>,
}

/// The coordinator's end: it puts the scanners' work back in order, and says when to read on.
pub struct Intake {
    arrived: BTreeMap<u64, Scanned>,
    next: u64,
    permits: Sender<()>,
    pub size: Option<u64>,
}

impl Intake {
    pub fn start(
        records: Records,
        plan: &'static Plan,
        context: &'static Context,
        tipster: &mut Option<Tipster>,
        outbox: &Sender<Message>,
    ) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let scanners = if plan.null_input {
            1
        } else {
            cores.min(MOST_SCANNERS)
        };
        let (permits, granted) = crossbeam_channel::unbounded();
        let intake = Self {
            arrived: BTreeMap::new(),
            next: 0,
            permits,
            size: records.size(),
        };
        // A poll waits for the one before it.
        (0..if plan.poll.is_some() { 1 } else { 3 * scanners }).for_each(|_| intake.read_on());
        let records = Arc::new(Mutex::new(records));
        for _ in 0..scanners {
            let shortcut = tipster.as_mut().map(Tipster::new_shortcut);
            let mut scanner = Scanner::new(plan, context, shortcut);
            let (records, granted, outbox) = (records.clone(), granted.clone(), outbox.clone());
            let read = move || {
                records
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .next(plan)
            };
            threads::spawn("scanner", move || {
                for reading in granted.iter().map_while(|()| read()) {
                    let scan = |chunk| scanner.scan(&chunk, reading.first_record);
                    let scanned = Scanned {
                        index: reading.index,
                        content: reading.chunk.map(|chunk| chunk.map(scan)),
                    };
                    outbox.send(Message::Scanned(scanned)).ok();
                }
            })?;
        }
        Ok(intake)
    }

    pub fn receive(&mut self, scanned: Scanned) {
        self.arrived.insert(scanned.index, scanned);
    }

    pub fn peek(&self) -> Option<&Scanned> {
        self.arrived.get(&self.next)
    }

    pub fn take(&mut self) -> Option<Scanned> {
        self.arrived.remove(&self.next).inspect(|_| self.next += 1)
    }

    /// Lets the scanners read one more chunk.
    pub fn read_on(&self) {
        self.permits.send(()).ok();
    }
}
