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
use crate::output::Progress;
use crate::pipeline::{Event, Scanner};
use crate::resolve::SharedAnswer;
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
    pub fn start(
        records: Records,
        progress: &Progress,
        context: &'static RunContext,
    ) -> io::Result<Self> {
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
        // Under `--poll`, reading ahead would start a round before the last one has ended.
        (0..plan.poll.map_or(CHUNKS_EACH * count, |_| 1)).for_each(|_| scanners.read_on());
        let records = Arc::new(Mutex::new(records));
        for _ in 0..count {
            let (sender, answers) = crossbeam_channel::bounded(ANSWERS_UNDER_WAY);
            scanners.answers.push(sender);
            let (records, granted) = (records.clone(), granted.clone());
            let read = move |()| lock(&records).next(plan);
            let mut scanner = Scanner::new(plan, progress, context.pool);
            threads::spawn("scanner", move || {
                for next in granted.iter().map_while(read) {
                    answers.try_iter().for_each(|answer| scanner.learn(&answer));
                    let scan = |chunk| scanner.scan(&chunk, next.first_record, Instant::now());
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
