//! The thread that writes, so that a stalled pipe stops neither timers nor signals.

use std::collections::VecDeque;
use std::io;

use crossbeam_channel::Sender;

use super::Message;
use crate::cache::{CacheFile, FileKey};
use crate::capsule::Location;
use crate::output::{Outputs, Progress};
use crate::threads;

const FULL_PARCEL: usize = 256 << 10;
const MOST_UNDER_WAY: usize = 4;

/// Records on their way out.
#[derive(Default)]
pub struct WriteBatch {
    /// The bytes for each output.
    parts: Vec<Vec<u8>>,
    marks: Vec<(FileKey, Vec<u8>)>,
    pub after: Option<Progress>,
}

impl WriteBatch {
    fn for_outputs(count: usize) -> Self {
        Self {
            parts: vec![Vec::new(); count],
            ..Self::default()
        }
    }
}

enum Order {
    Write(WriteBatch),
    Finish,
}

pub struct Writer {
    orders: Sender<Order>,
    filling: WriteBatch,
    /// The first record of the parcel that is filling, and of each under way.
    first: Option<Location>,
    under_way: VecDeque<Option<Location>>,
    spare: Vec<WriteBatch>,
}

impl Writer {
    pub fn start(
        mut outputs: Outputs,
        count: usize,
        cache: Option<&'static CacheFile>,
        outbox: &Sender<Message>,
    ) -> io::Result<Self> {
        let (orders, inbox) = crossbeam_channel::unbounded();
        let outbox = outbox.clone();
        threads::spawn("writer", move || {
            let mut is_sound = true;
            while let Ok(Order::Write(batch)) = inbox.recv() {
                // After one failure, a later parcel would leave a gap before it.
                let written = if is_sound {
                    outputs.write(&batch.parts, batch.after.clone())
                } else {
                    Ok(())
                };
                is_sound &= written.is_ok();
                if let Some(cache) = cache.filter(|_| is_sound && !batch.marks.is_empty()) {
                    cache.or_warn(cache.store.set_marks(&batch.marks));
                }
                outbox.send(Message::Written(batch, written)).ok();
            }
            outbox
                .send(Message::Written(WriteBatch::default(), outputs.finish()))
                .ok();
        })?;
        Ok(Self {
            orders,
            filling: WriteBatch::for_outputs(count),
            first: None,
            under_way: VecDeque::new(),
            spare: Vec::new(),
        })
    }

    /// Called before each record.
    pub fn begin(&mut self, record: &Location) {
        self.first.get_or_insert_with(|| record.clone());
    }

    pub fn part(&mut self, output: usize) -> &mut Vec<u8> {
        &mut self.filling.parts[output]
    }

    pub fn marks(&mut self) -> &mut Vec<(FileKey, Vec<u8>)> {
        &mut self.filling.marks
    }

    fn bytes(&self) -> usize {
        self.filling.parts.iter().map(Vec::len).sum()
    }

    pub fn has_parcel(&self) -> bool {
        self.first.is_some() || self.bytes() > 0
    }

    pub fn is_full(&self) -> bool {
        self.bytes() >= FULL_PARCEL
    }

    pub fn can_send(&self) -> bool {
        self.under_way.len() < MOST_UNDER_WAY
    }

    pub fn is_idle(&self) -> bool {
        self.under_way.is_empty()
    }

    pub fn send(&mut self, after: Option<Progress>) {
        let next = self
            .spare
            .pop()
            .unwrap_or_else(|| WriteBatch::for_outputs(self.filling.parts.len()));
        let batch = WriteBatch {
            after,
            ..std::mem::replace(&mut self.filling, next)
        };
        self.under_way.push_back(self.first.take());
        self.orders.send(Order::Write(batch)).ok();
    }

    /// Nothing is sent after this.
    pub fn finish(&mut self) {
        self.under_way.push_back(None);
        self.orders.send(Order::Finish).ok();
    }

    /// The first record that is not known to be written.
    pub fn first_unwritten(&self) -> Option<&Location> {
        self.under_way.iter().flatten().chain(&self.first).next()
    }

    pub fn returned(&mut self, mut batch: WriteBatch) {
        self.under_way.pop_front();
        batch.marks.clear();
        for part in &mut batch.parts {
            part.clear();
            part.shrink_to(4 * FULL_PARCEL);
        }
        self.spare.push(batch);
    }
}
