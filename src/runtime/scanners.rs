//! The scanners: threads that take turns to read a chunk, and then scan it.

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

/// Only one scanner can read the input at a time, so more scanners than this would only wait.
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
        // Under `--poll`, reading ahead would start a pass over the input before the last one has
        // ended.
        let chunks_ahead = if plan.poll.is_some() {
            1
        } else {
            CHUNKS_EACH * count
        };
        for _ in 0..chunks_ahead {
            scanners.read_on();
        }
        let records = Arc::new(Mutex::new(records));
        for _ in 0..count {
            let (sender, answers) = crossbeam_channel::bounded(ANSWERS_UNDER_WAY);
            scanners.answers.push(sender);
            let records = records.clone();
            let granted = granted.clone();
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

    /// Lets the scanners read one more chunk.
    pub fn read_on(&self) {
        self.permits.send(()).ok();
    }

    pub fn share(&self, answer: SharedAnswer) {
        let answer = Arc::new(answer);
        for scanner in &self.answers {
            // If a scanner's channel is full, as when it is blocked on the input, it misses this
            // answer. That is harmless: its records then get the answer later, from the pipeline.
            scanner.try_send(answer.clone()).ok();
        }
    }
}
