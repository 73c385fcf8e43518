//! The thread that writes, so that a stalled pipe stops neither timers nor signals.

use std::collections::VecDeque;
use std::io;

use crossbeam_channel::Sender;

use super::Message;
use crate::capsule::Provenance;
use crate::lookup::CacheFile;
use crate::store::Key;
use crate::stream::output::{Outputs, Progress};
use crate::threads;

const FULL_PARCEL: usize = 256 << 10;
const MOST_UNDER_WAY: usize = 4;

/// Records on their way out.
#[derive(Default)]
pub struct Parcel {
    /// The bytes for each output.
    parts: Vec<Vec<u8>>,
    marks: Vec<(Key, Vec<u8>)>,
    pub after: Option<Progress>,
}

impl Parcel {
    fn for_outputs(count: usize) -> Self {
        Self {
            parts: vec![Vec::new(); count],
            ..Self::default()
        }
    }
}

enum Order {
    Write(Parcel),
    Finish,
}

pub struct Writer {
    orders: Sender<Order>,
    filling: Parcel,
    /// The first record of the parcel that is filling, and of each under way.
    first: Option<Provenance>,
    under_way: VecDeque<Option<Provenance>>,
    spare: Vec<Parcel>,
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
            while let Ok(Order::Write(parcel)) = inbox.recv() {
                // After one failure, a later parcel would leave a gap before it.
                let written = if is_sound {
                    outputs.write(&parcel.parts, parcel.after.clone())
                } else {
                    Ok(())
                };
                is_sound &= written.is_ok();
                if let Some(cache) = cache.filter(|_| is_sound && !parcel.marks.is_empty()) {
                    cache.despite(cache.store.set_marks(&parcel.marks));
                }
                outbox.send(Message::Written(parcel, written)).ok();
            }
            outbox
                .send(Message::Written(Parcel::default(), outputs.finish()))
                .ok();
        })?;
        Ok(Self {
            orders,
            filling: Parcel::for_outputs(count),
            first: None,
            under_way: VecDeque::new(),
            spare: Vec::new(),
        })
    }

    /// Called before each record.
    pub fn begin(&mut self, record: &Provenance) {
        self.first.get_or_insert_with(|| record.clone());
    }

    pub fn part(&mut self, output: usize) -> &mut Vec<u8> {
        &mut self.filling.parts[output]
    }

    pub fn marks(&mut self) -> &mut Vec<(Key, Vec<u8>)> {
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
            .unwrap_or_else(|| Parcel::for_outputs(self.filling.parts.len()));
        let parcel = Parcel {
            after,
            ..std::mem::replace(&mut self.filling, next)
        };
        self.under_way.push_back(self.first.take());
        self.orders.send(Order::Write(parcel)).ok();
    }

    /// Nothing is sent after this.
    pub fn finish(&mut self) {
        self.under_way.push_back(None);
        self.orders.send(Order::Finish).ok();
    }

    /// The first record that is not known to be written.
    pub fn first_unwritten(&self) -> Option<&Provenance> {
        self.under_way.iter().flatten().chain(&self.first).next()
    }

    pub fn returned(&mut self, mut parcel: Parcel) {
        self.under_way.pop_front();
        parcel.marks.clear();
        for part in &mut parcel.parts {
            part.clear();
            part.shrink_to(4 * FULL_PARCEL);
        }
        self.spare.push(parcel);
    }
}
