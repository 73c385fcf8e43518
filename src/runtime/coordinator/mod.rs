//! The loop that owns the run's state. It waits on nothing but its inbox and its timers.

mod progress;
mod stopping;

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::Message;
use super::committer::Committer;
use super::ending::{Stop, StopCause};
use super::flow::Flow;
use super::intake::Intake;
use super::scanner::Slots;
use super::signals::GRACE;
use super::window::Slot;
use crate::output::WriteError;
use crate::report::Reporter;
use crate::resolve::{Load, Situation};
use crate::settings::Plan;

/// While workers have a backlog, answers are collected this often rather than woken for.
const NAP: Duration = Duration::from_millis(1);
const REPORT_EVERY: Duration = Duration::from_millis(200);
const STOPPING_CHECK: Duration = Duration::from_millis(10);
/// With this many requests waiting for a worker, reading further would only take memory.
const BACKLOG: usize = 512;
const MESSAGES_AT_ONCE: usize = 1024;

pub struct Coordinator {
    pub plan: &'static Plan,
    pub reporter: &'static Reporter,
    inbox: Receiver<Message>,
    intake: Intake,
    pub flow: Flow,
    pub committer: Committer,
    input: InputState,
    jobs: usize,
    in_flight: usize,
    /// Every worker is busy, and has plenty more to do.
    is_saturated: bool,
    stdout_closed: bool,
    ending: Option<Stop>,
    /// When a signal's time is up, for the writer too.
    give_up_at: Option<Instant>,
    report_at: Instant,
    poll_is_out: bool,
}

#[derive(Default)]
struct InputState {
    has_ended: bool,
    error: Option<anyhow::Error>,
    busy_at: Option<Instant>,
    records: u64,
    consumed: u64,
}

impl Coordinator {
    pub fn new(
        plan: &'static Plan,
        reporter: &'static Reporter,
        inbox: Receiver<Message>,
        intake: Intake,
        flow: Flow,
        committer: Committer,
    ) -> Self {
        Self {
            plan,
            reporter,
            inbox,
            intake,
            flow,
            committer,
            input: InputState::default(),
            jobs: plan.jobs(),
            in_flight: 0,
            is_saturated: false,
            stdout_closed: false,
            ending: None,
            give_up_at: None,
            report_at: Instant::now() + REPORT_EVERY,
            poll_is_out: false,
        }
    }

    /// Returns why the run stopped, unless it finished.
    pub fn run(&mut self) -> Option<Stop> {
        let mut was_settled = false;
        loop {
            let now = Instant::now();
            let was_saturated = self.is_saturated;
            self.move_records(now);
            let load = self.dispatch(now);
            if self.committer.writer.can_send() && self.inbox.is_empty() {
                self.flush();
            }
            if let Some(ending) = &self.ending {
                // Twice in a row, since a worker delivers just before it lands.
                let is_settled = load.in_flight == 0
                    && !load.is_storing
                    && self.flow.saving == 0
                    && self.inbox.is_empty();
                if is_settled && was_settled || now >= ending.deadline {
                    break;
                }
                was_settled = is_settled;
            } else if self.input.has_ended && self.flow.window.is_empty() {
                if let Some(error) = self.input.error.take() {
                    self.stop(StopCause::Unreadable(format!("{error:#}")), Duration::ZERO);
                }
                break;
            }
            self.report(now);
            if self.is_saturated || !was_saturated {
                self.wait(load, now);
            }
        }
        self.finish_writing();
        self.ending.take()
    }

    fn move_records(&mut self, now: Instant) {
        loop {
            self.commit();
            if !self.flow.catch_up(now) && !self.admit(now) {
                break;
            }
        }
        if self.poll_is_out && self.flow.window.is_empty() {
            self.poll_is_out = false;
            self.intake.read_on();
        }
        if self.stdout_closed && !self.flow.window.is_empty() {
            self.stop(StopCause::Closed, Duration::ZERO);
        }
    }

    fn window_has_room(&self) -> bool {
        self.flow.window.has_room(2 * self.jobs)
    }

    fn wants_records(&self) -> bool {
        let window = &self.flow.window;
        // With popular answers only the writer is behind, and more records would only take memory.
        let is_ahead = window
            .get(window.oldest())
            .is_some_and(|slot| slot.run.is_some());
        !self.is_saturated && !is_ahead && self.window_has_room()
    }

    /// Takes in one chunk, if there is one and room for it.
    fn admit(&mut self, now: Instant) -> bool {
        let is_end = self
            .intake
            .peek()
            .is_some_and(|next| !matches!(next.content, Ok(Some(_))));
        let may_admit = self.ending.is_none() && (is_end || self.wants_records());
        let Some(scanned) = may_admit.then(|| self.intake.take()).flatten() else {
            return false;
        };
        let Ok(Some(Slots {
            slots,
            records,
            consumed,
            is_busy,
        })) = scanned.content
        else {
            (self.input.has_ended, self.input.error) = (true, scanned.content.err());
            return false;
        };
        self.input = InputState {
            records,
            consumed,
            busy_at: is_busy.then_some(now),
            ..InputState::default()
        };
        match self.plan.poll {
            Some(_) => self.poll_is_out = true,
            None => self.intake.read_on(),
        }
        for slot in slots {
            self.flow.admit(slot, now);
        }
        true
    }

    fn commit(&mut self) {
        while self.ending.as_ref().is_none_or(Stop::still_writes) {
            if self.committer.writer.is_full() {
                if !self.committer.writer.can_send() {
                    return;
                }
                self.flush();
            }
            let Some(place) = self.next_to_write() else {
                return;
            };
            let mut slot = self.flow.window.take(place);
            if let Err(cause) =
                self.committer
                    .commit(&mut slot, &mut self.flow.marks, &mut self.flow.workspace)
            {
                self.stop_at(cause, Some(slot.passage.capsule.location));
            }
        }
    }

    fn next_to_write(&mut self) -> Option<u64> {
        let Flow {
            window, finished, ..
        } = &mut self.flow;
        let in_order = window
            .get(window.oldest())
            .is_some_and(Slot::is_ready)
            .then(|| window.oldest());
        if self.committer.is_inside_record {
            in_order
        } else {
            finished.pop_front().or(in_order)
        }
    }

    fn dispatch(&mut self, now: Instant) -> Load {
        let (window, oldest_wait) = (&self.flow.window, self.flow.oldest_wait());
        let situation = Situation {
            oldest: window.oldest(),
            one_by_one: self.plan.max_failures.is_some(),
            hold_after: window
                .is_over_budget()
                .then(|| oldest_wait.map_or(window.oldest(), |(_, order)| order)),
            more_to_come: !self.input.has_ended,
            input_busy_at: self.input.busy_at,
            window_full: !self.window_has_room() && !self.input.has_ended,
            oldest_lane: oldest_wait.map(|(lane, _)| lane),
            first_lane: self.flow.first_waiting_lane(),
        };
        let load = self.flow.lookups.tick(&situation, now);
        self.in_flight = load.in_flight;
        self.is_saturated = load.in_flight >= self.jobs && load.queued >= BACKLOG + self.jobs;
        for request in self
            .flow
            .lookups
            .previews
            .iter_mut()
            .flat_map(|previews| previews.drain(..))
        {
            self.committer.print_request(&request);
        }
        load
    }

    pub fn flush(&mut self) {
        for (endpoint, reused) in self.plan.endpoints().zip(&mut self.flow.lookups.reused) {
            self.committer.tally.run.cache_hits += *reused;
            self.committer.tally.steps[endpoint.step].cache_hits += std::mem::take(reused);
        }
        self.committer.flush();
    }

    fn wait(&mut self, load: Load, now: Instant) {
        let stopping = self.ending.as_ref().map(|_| now + STOPPING_CHECK);
        let reporting =
            (self.reporter.shows_progress() || self.plan.log.is_some()).then_some(self.report_at);
        let wake_at = [load.wake_at, stopping, reporting]
            .into_iter()
            .flatten()
            .min();
        let has_backlog = load.in_flight > 0 && load.queued > load.in_flight;
        let can_read_on = !self.input.has_ended && self.wants_records();
        if has_backlog && !can_read_on && self.inbox.is_empty() {
            std::thread::sleep(
                wake_at.map_or(NAP, |at| NAP.min(at.saturating_duration_since(now))),
            );
        }
        self.receive(wake_at);
    }

    fn receive(&mut self, until: Option<Instant>) {
        let first = until.map_or_else(
            || self.inbox.recv().ok(),
            |at| self.inbox.recv_deadline(at).ok(),
        );
        let (inbox, now) = (self.inbox.clone(), Instant::now());
        for message in first
            .into_iter()
            .chain(inbox.try_iter().take(MESSAGES_AT_ONCE))
        {
            self.handle(message, now);
        }
    }

    fn handle(&mut self, message: Message, now: Instant) {
        match message {
            Message::Scanned(scanned) => self.intake.receive(scanned),
            Message::Lookup(notice) => {
                if let Some(reason) = self.flow.receive(notice, now) {
                    self.stop(StopCause::Outage(reason), GRACE);
                }
            }
            Message::Saved { slot, result } => self.flow.saved(slot, result, now),
            Message::Written(batch, result) => {
                let first = self.committer.writer.first_unwritten().cloned();
                match result {
                    Ok(()) => {}
                    Err(WriteError::Closed) => self.stop_at(StopCause::Closed, first),
                    Err(WriteError::Failed(error)) => {
                        self.stop_at(StopCause::Unwritable(format!("{error:#}")), first)
                    }
                }
                self.committer.writer.returned(batch);
            }
            Message::Signal(signal) => self.interrupt(signal, now),
            Message::StdoutClosed => self.stdout_closed = true,
        }
    }
}
