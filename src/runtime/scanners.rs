//! The threads that take turns to read a chunk, and then scan it.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crossbeam_channel::Sender;

use super::context::RunContext;
use super::records::Records;
use crate::pipeline::{Event, ScannedChunk, Scanner, WindowEntry};
use crate::step::SharedAnswer;
use crate::threads::{self, lock};

/// They read one at a time, so more would only wait.
const MOST_SCANNERS: usize = 4;
const CHUNKS_EACH: usize = 3;
const ANSWERS_UNDER_WAY: usize = 2048;

pub struct Scanners {
    permits: Sender<()>,
    answers: Vec<Sender<Arc<SharedAnswer>>>,
}

impl Scanners {
    pub fn start(records: Records, context: &'static RunContext) -> io::Result<Self> {
        let plan = context.plan;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let count = if plan.null_input {
            1
        } else {
            cores.min(MOST_SCANNERS)
        };
        let (permits, granted) = crossbeam_channel::unbounded();
        let mut scanners = Self {
            permits,
            answers: Vec::new(),
        };
        // A poll waits for the one before it.
        (0..plan.poll.map_or(CHUNKS_EACH * count, |_| 1)).for_each(|_| scanners.read_on());
        let records = Arc::new(Mutex::new(records));
        for _ in 0..count {
            let (sender, answers) = crossbeam_channel::bounded(ANSWERS_UNDER_WAY);
            scanners.answers.push(sender);
            let (records, granted) = (records.clone(), granted.clone());
            let read = move |()| lock(&records).next(plan);
            threads::spawn("scanner", move || {
                let mut scanner = Scanner::new(plan, context.attempts.uuid_seed, context.pool);
                for next in granted.iter().map_while(read) {
                    for answer in answers.try_iter() {
                        scanner.workspace.answers.insert(&answer);
                    }
                    let scan = |chunk| {
                        with_marks(
                            scanner.scan(&chunk, next.first_record, Instant::now()),
                            context,
                        )
                    };
                    context.notify(Event::Scanned(
                        next.index,
                        next.chunk.map(|chunk| chunk.map(scan)),
                    ));
                }
            })?;
        }
        Ok(scanners)
    }

    /// Lets them read one more chunk.
    pub fn read_on(&self) {
        self.permits.send(()).ok();
    }

    pub fn share(&self, answer: SharedAnswer) {
        let answer = Arc::new(answer);
        for scanner in &self.answers {
            // A scanner that is waiting for input can do without.
            scanner.try_send(answer.clone()).ok();
        }
    }
}

/// Adds what the cache file knows for `--changed-only`.
fn with_marks(mut chunk: ScannedChunk, context: &RunContext) -> ScannedChunk {
    if let Some(cache) = context.cache.as_ref().filter(|_| context.plan.changed_only) {
        let changes = chunk.entries.iter_mut().filter_map(|entry| match entry {
            WindowEntry::Record(record) => record.change.as_mut(),
            WindowEntry::Finished(_) => None,
        });
        let changes: Vec<_> = changes.collect();
        let keys: Vec<_> = changes.iter().map(|change| change.key).collect();
        let marks = cache.call(move |file| file.or_warn(|store| store.marks(&keys)));
        changes
            .into_iter()
            .zip(marks)
            .for_each(|(change, mark)| change.stored = mark);
    }
    chunk
}
