//! Stops a run early, and writes what is finished before it ends.

use std::time::{Duration, Instant};

use super::Coordinator;
use crate::capsule::Location;
use crate::runtime::ending::{Stop, StopCause};
use crate::runtime::signals::{GRACE, LAST_WRITE};

impl Coordinator {
    pub(super) fn interrupt(&mut self, signal: i32, now: Instant) {
        // A second signal does not wait for requests.
        let grace = if self.give_up_at.is_some() {
            Duration::ZERO
        } else {
            GRACE
        };
        self.give_up_at = Some(now + grace + LAST_WRITE);
        if self.in_flight > 0 && !grace.is_zero() {
            self.reporter
                .say("interrupted; requests in flight get 5s (interrupt again to stop now)");
        }
        self.stop(StopCause::Signal(signal), grace);
    }

    /// Sends nothing more, and gives what is in flight `grace` to land and be written.
    pub(super) fn stop(&mut self, cause: StopCause, grace: Duration) {
        self.end(Stop {
            cause,
            deadline: Instant::now() + grace,
            first_unwritten: None,
            last_side_effect: None,
        });
    }

    pub(super) fn stop_at(&mut self, cause: StopCause, first_unwritten: Option<Location>) {
        // Answers that are paid for still reach the cache file.
        let grace = if self.plan.cache.is_some() && !matches!(cause, StopCause::Closed) {
            GRACE
        } else {
            Duration::ZERO
        };
        self.end(Stop {
            cause,
            deadline: Instant::now() + grace,
            first_unwritten,
            last_side_effect: None,
        });
    }

    fn end(&mut self, ending: Stop) {
        self.flow.lookups.halt();
        self.ending = Some(match self.ending.take() {
            Some(earlier) => earlier.or(ending),
            None => ending,
        });
    }

    pub(super) fn finish_writing(&mut self) {
        let is_late = |this: &Self| this.give_up_at.is_some_and(|at| Instant::now() >= at);
        let drain = |this: &mut Self| {
            while !this.committer.writer.is_idle() && !is_late(this) {
                this.receive(this.give_up_at);
                this.commit();
            }
        };
        loop {
            drain(self);
            if !self.committer.writer.has_parcel() || is_late(self) {
                break;
            }
            self.flush();
        }
        let committed = self.committer.writer.first_unwritten().cloned();
        let unwritten = committed.or_else(|| self.oldest_record().cloned());
        if let Some(ending) = &mut self.ending {
            ending.first_unwritten = ending.first_unwritten.take().or(unwritten);
            let first = ending.first_unwritten.as_ref();
            ending.last_side_effect =
                first.and_then(|first| self.flow.lookups.last_side_effect(first));
        }
        self.flush();
        self.committer.writer.finish();
        while !self.committer.writer.is_idle() && !is_late(self) {
            self.receive(self.give_up_at);
        }
    }

    fn oldest_record(&self) -> Option<&Location> {
        let read = || {
            self.intake
                .peek()?
                .content
                .as_ref()
                .ok()?
                .as_ref()?
                .slots
                .first()
                .map(Box::as_ref)
        };
        let window = &self.flow.window;
        window
            .get(window.oldest())
            .or_else(read)
            .map(|slot| &slot.passage.capsule.location)
    }
}
