//! The event loop: it feeds the pipeline, and hands its commands to the other threads. It waits on
//! nothing but its inbox and its timers.

#![expect(
    clippy::disallowed_methods,
    reason = "only plain threads run this file"
)]

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::context::{Message, RunContext};
use super::ending::Stop;
use super::scanners::Scanners;
use super::signals::{GRACE, LAST_WRITE};
use super::stored;
use super::summary::{RECORDS_TO_WARN, Summary};
use super::workers::{Load, Workers};
use super::writers::WriterMessage;
use crate::cache::CacheThread;
use crate::capsule::Location;
use crate::output::{SaveJob, WriteError};
use crate::pipeline::{Command, Event, Phase, Pipeline, Pressure, StopCause};
use crate::report::RunStatus;

/// While the workers have a backlog, the coordinator sleeps this long between looks at its inbox.
/// That costs less than being woken for every answer.
const COLLECT_EVERY: Duration = Duration::from_millis(1);
const REPORT_EVERY: Duration = Duration::from_millis(200);
const STOPPING_CHECK: Duration = Duration::from_millis(10);
const MESSAGES_AT_ONCE: usize = 1024;

pub struct Coordinator {
    pub context: &'static RunContext,
    pub inbox: Receiver<Message>,
    pub pipeline: Pipeline,
    pub scanners: Scanners,
    pub workers: &'static Workers,
    pub writer: Sender<WriterMessage>,
    pub saver: Sender<Vec<SaveJob>>,
    /// The size of the input in bytes, if it is known.
    pub input_size: Option<u64>,
    pub state: LoopState,
}

#[derive(Default)]
pub struct LoopState {
    load: Load,
    stop: Option<Stop>,
    stdout_closed: bool,
    /// After a signal, the time at which the run ends even if the writer has not finished.
    give_up_at: Option<Instant>,
    report_at: Option<Instant>,
    /// How many records had finished when `warn_of_absent_fields` last looked.
    records_checked: u64,
    is_closing_outputs: bool,
}

impl Coordinator {
    /// Returns why the run stopped, unless it finished.
    pub fn run(&mut self) -> Option<Stop> {
        let mut was_settled = false;
        loop {
            let now = Instant::now();
            let was_saturated = self.state.load.is_saturated();
            self.tick(self.inbox.is_empty(), now);
            if let Some(stop) = &self.state.stop {
                let is_settled = self.is_settled();
                // The run must be seen settled twice in a row. The parts of `is_settled` are read
                // at different moments, so one look could miss an answer that is passing between
                // threads.
                if is_settled && was_settled {
                    self.pipeline.end_claims(now);
                    break;
                }
                if now >= stop.deadline {
                    break;
                }
                was_settled = is_settled;
            } else if self.pipeline.is_done() {
                break;
            } else if let Some(reason) = self.shortage() {
                self.stop(StopCause::CannotContinue(reason), None);
            }
            self.warn_of_absent_fields();
            self.report(now);
            // If the workers have just stopped being saturated, the loop ticks again without
            // waiting. The pipeline can now take more input, and no message would come to say so.
            if self.state.load.is_saturated() || !was_saturated {
                self.wait(now);
            }
        }
        self.finish_writing();
        self.state.stop.take()
    }

    /// Whether no answer is on its way: no hop (HTTP request) is in flight, nothing is being stored
    /// or saved, and the inbox is empty.
    fn is_settled(&self) -> bool {
        self.state.load.in_flight == 0
            && !self.state.load.is_delivering
            && !self
                .context
                .cache
                .as_ref()
                .is_some_and(CacheThread::is_storing)
            && !self.pipeline.is_saving()
            && self.inbox.is_empty()
    }

    /// Why the run must stop, if the oldest record needs a request that `--max-requests`, `--budget`
    /// or a quota does not permit. Until then the run goes on, since cached answers may still finish
    /// records.
    fn shortage(&mut self) -> Option<String> {
        if !self.state.load.is_short || !self.is_settled() {
            return None;
        }
        let step = self.pipeline.step_awaited()?;
        self.workers.shortage(step)
    }

    fn tick(&mut self, flush: bool, now: Instant) {
        let context = self.context;
        let reporter = self.context.reporter;
        reporter.count_traffic(&mut self.pipeline.committer.filling.tally);
        let pressure = Pressure {
            jobs: self.state.load.jobs,
            is_saturated: self.state.load.is_saturated(),
            body_bytes: context.memory.body_bytes(),
        };
        let mut jobs = Vec::new();
        for command in self.pipeline.tick(pressure, flush, now) {
            match command {
                Command::Scan => self.scanners.read_on(),
                Command::Fetch(origin, job) => jobs.push((origin, job)),
                Command::ReadCache(requests) => {
                    let freshness = context
                        .plan
                        .cache
                        .as_ref()
                        .expect("the plan has a cache file")
                        .freshness;
                    self.cache().send(move |file| {
                        context.notify(Event::CacheRead(stored::look_up(file, requests, freshness)))
                    });
                }
                Command::ReadMarks(marks) => {
                    let are_needed = context.plan.is_incremental();
                    self.cache().send(move |file| {
                        match stored::read_marks(file, marks, are_needed) {
                            Ok(marks) => context.notify(Event::MarksRead(marks)),
                            Err(error) => {
                                context.send(Message::CannotContinue(format!("{error:#}")))
                            }
                        }
                    });
                }
                Command::Claim(step, transaction) => {
                    self.cache()
                        .send(move |file| match file.store.claim(&transaction) {
                            Ok(_) if transaction.wanted.is_empty() => {}
                            Ok(results) => context.notify(Event::Claimed(step, results)),
                            Err(error) => {
                                context.send(Message::CannotContinue(format!("--once: {error:#}")))
                            }
                        });
                }
                Command::Save(saves) => {
                    self.saver.send(saves).ok();
                }
                Command::Write(mut batch) => {
                    batch.awaits_input =
                        self.pipeline.window().is_empty() && !self.pipeline.intake.has_ended;
                    if context.plan.resume {
                        // `--log` is flushed before the checkpoint says that these records are
                        // written. A resumed run does not log these records again, so a kill could
                        // otherwise lose their lines.
                        reporter.flush_log();
                    }
                    self.writer.send(WriterMessage::Write(batch.into())).ok();
                }
                Command::Share(answer) => self.scanners.share(answer),
                Command::KeepProbe(probe) => self.workers.keep_probe(probe),
                Command::Journal(entry) => context.queue_for_journal(&entry),
                Command::Report(record, failure) => reporter.failure(&record, &failure),
                Command::Log(mut lines) => {
                    reporter.log_outcomes(&mut lines);
                    context.pool.give(lines);
                }
                Command::Warn(warning) => reporter.say(&warning),
                Command::Stop(cause, first_unwritten) => self.stop(cause, first_unwritten),
            }
        }
        if self.state.stdout_closed && !self.pipeline.window().is_empty() {
            self.stop(StopCause::Closed, None);
        }
        context.memory.set_room(self.pipeline.room());
        self.state.load = self.workers.tick(jobs, self.pipeline.demand.clone());
    }

    fn cache(&self) -> &'static CacheThread {
        self.context
            .cache
            .as_ref()
            .expect("the plan has a cache file")
    }

    fn wait(&mut self, now: Instant) {
        let LoopState {
            load,
            stop,
            report_at,
            ..
        } = &self.state;
        // A run that is stopping, or may have to stop, polls. No message tells the coordinator when
        // the last hop has ended.
        let stopping = (stop.is_some() || load.is_short && !self.pipeline.window().is_empty())
            .then(|| now + STOPPING_CHECK);
        let wake_at = [load.wake_at, self.pipeline.wake_at, stopping, *report_at]
            .into_iter()
            .flatten()
            .min();
        let has_backlog = load.in_flight > 0 && load.queued > load.in_flight;
        let wants_input = !load.is_saturated() && self.pipeline.has_room_for_input();
        if has_backlog && !wants_input && self.inbox.is_empty() {
            std::thread::sleep(wake_at.map_or(COLLECT_EVERY, |at| {
                COLLECT_EVERY.min(at.saturating_duration_since(now))
            }));
        }
        self.receive(wake_at);
    }

    fn receive(&mut self, until: Option<Instant>) {
        let inbox = self.inbox.clone();
        let first = until.map_or_else(|| inbox.recv().ok(), |at| inbox.recv_deadline(at).ok());
        let now = Instant::now();
        for message in first
            .into_iter()
            .chain(inbox.try_iter().take(MESSAGES_AT_ONCE))
        {
            match message {
                Message::Event(event) => self.pipeline.handle(event, now),
                Message::Written(result) => self.written(result, now),
                Message::Wake => {}
                Message::CannotContinue(reason) => {
                    self.stop(StopCause::CannotContinue(reason), None)
                }
                Message::Signal(signal) => self.interrupt(signal, now),
                Message::StdoutClosed => self.state.stdout_closed = true,
            }
        }
    }

    fn written(&mut self, result: Result<(), WriteError>, now: Instant) {
        if let Err(error) = result {
            let cause = match error {
                WriteError::Closed => StopCause::Closed,
                WriteError::Failed(error) => StopCause::Unwritable(format!("{error:#}")),
            };
            self.stop(cause, self.pipeline.committer.first_unwritten().cloned());
        }
        // If no batch is being written, this is the writer's reply to `Close`.
        if !self.pipeline.committer.is_writing() {
            self.state.is_closing_outputs = false;
        }
        self.pipeline.handle(Event::Written, now);
    }

    fn interrupt(&mut self, signal: i32, now: Instant) {
        if self.state.load.in_flight > 0 && self.state.give_up_at.is_none() {
            let notice = "interrupted; requests in flight get 5s (interrupt again to stop now)";
            self.context.reporter.say(notice);
        }
        let cause = StopCause::Signal(signal);
        let give_up_at = now + self.grace(&cause) + LAST_WRITE;
        self.stop(cause, None);
        self.state.give_up_at = Some(give_up_at);
    }

    /// How long requests in flight get to finish.
    fn grace(&self, cause: &StopCause) -> Duration {
        let waits = match cause {
            StopCause::CannotContinue(_) => true,
            StopCause::Signal(_) => self.state.give_up_at.is_none(),
            // No more records will be written. The wait is still worthwhile if there is a cache
            // file, which then keeps the answers that have been paid for, or a journal, without which
            // a resumed run would repeat the writes that are in flight.
            StopCause::TooManyFailures | StopCause::Expression(_) | StopCause::Unwritable(_) => {
                self.context.cache.is_some() || self.context.journal.is_some()
            }
            StopCause::Unreadable(_) | StopCause::Closed => false,
        };
        if waits { GRACE } else { Duration::ZERO }
    }

    fn stop(&mut self, cause: StopCause, first_unwritten: Option<Location>) {
        let later = Stop {
            deadline: Instant::now() + self.grace(&cause),
            cause,
            first_unwritten,
            last_side_effect: None,
        };
        let stop = match self.state.stop.take() {
            Some(earlier) => earlier.or(later),
            None => later,
        };
        self.workers.halt();
        self.pipeline.halt(if stop.still_writes() {
            Phase::Draining
        } else {
            Phase::Stopped
        });
        self.state.stop = Some(stop);
    }

    fn is_late(&self) -> bool {
        self.state.give_up_at.is_some_and(|at| Instant::now() >= at)
    }

    fn finish_writing(&mut self) {
        loop {
            self.tick(true, Instant::now());
            if !self.pipeline.committer.is_writing() || self.is_late() {
                break;
            }
            self.receive(self.state.give_up_at);
        }
        self.pipeline.halt(Phase::Stopped);
        if let Some(stop) = &mut self.state.stop {
            let first = stop
                .first_unwritten
                .take()
                .or_else(|| self.pipeline.first_unwritten().cloned());
            stop.last_side_effect = first
                .as_ref()
                .and_then(|first| self.workers.last_side_effect(first));
            stop.first_unwritten = first;
        }
        self.writer
            .send(WriterMessage::Close {
                is_finished: self.state.stop.is_none(),
                failed: self.pipeline.committer.failed(),
            })
            .ok();
        self.state.is_closing_outputs = true;
        while self.state.is_closing_outputs && !self.is_late() {
            self.receive(self.state.give_up_at);
        }
    }

    /// Warns of fields that no record has had, which may be misspelt. It looks again whenever the
    /// count of records has doubled, since a later step may see only some of them.
    fn warn_of_absent_fields(&mut self) {
        let records = &self.pipeline.committer.filling;
        let count = records.tally.run.records;
        if count < RECORDS_TO_WARN.max(2 * self.state.records_checked) {
            return;
        }
        self.state.records_checked = count;
        let summary = Summary {
            plan: self.context.plan,
            records,
            reporter: self.context.reporter,
        };
        summary.warn_of_absent_fields(self.pipeline.matches());
    }

    /// Tells the reporter how far the run is, and why it waits.
    fn report(&mut self, now: Instant) {
        let plan = self.context.plan;
        let reporter = self.context.reporter;
        if !reporter.shows_progress() && plan.log.is_none() {
            return;
        }
        let due = self.state.report_at.get_or_insert(now + REPORT_EVERY);
        if now < *due {
            return;
        }
        *due = now + REPORT_EVERY;
        reporter.flush_log();
        let intake = &self.pipeline.intake;
        let total = if plan.program.splits > 0 {
            // The progress counts items, and the input does not tell how many there will be.
            None
        } else if intake.has_ended {
            Some(intake.records)
        } else if intake.records > 0 {
            let estimate =
                |size: u64| intake.records as f64 * size as f64 / intake.consumed.max(1) as f64;
            self.input_size.map(|size| estimate(size) as u64)
        } else {
            None
        };
        let stall = || {
            self.pipeline
                .window()
                .is_output_stalled()
                .then(|| "waiting for the output to be read".into())
        };
        let wait = self
            .workers
            .waiting()
            .map(|wait| plan.secrets.scrub(wait.brief()));
        reporter.show(&RunStatus {
            counts: &self.pipeline.committer.filling.tally.run,
            total: total.map(|total| total.min(plan.limit.unwrap_or(total))),
            wait: wait.or_else(stall),
        });
    }
}
