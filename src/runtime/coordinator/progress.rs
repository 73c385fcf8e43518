//! Tells the reporter how far the run is, and why it waits.

use std::time::Instant;

use super::{Coordinator, InputState, REPORT_EVERY};
use crate::report::Snapshot;
use crate::runtime::window::Slot;

impl Coordinator {
    pub(super) fn report(&mut self, now: Instant) {
        if now < self.report_at {
            return;
        }
        self.report_at = now + REPORT_EVERY;
        self.reporter.flush_log();
        if !self.reporter.shows_progress() {
            return;
        }
        let InputState {
            has_ended,
            records,
            consumed,
            ..
        } = self.input;
        let estimate = |size: u64| (records as f64 * size as f64 / consumed.max(1) as f64) as u64;
        let is_stalled = !self.committer.writer.can_send()
            && self
                .flow
                .window
                .get(self.flow.window.oldest())
                .is_some_and(Slot::is_ready);
        let wait = self
            .flow
            .lookups
            .waiting()
            .map(|wait| self.plan.secrets.scrub(wait.brief()));
        self.reporter.show(&Snapshot {
            counts: &self.committer.tally.run,
            total: if has_ended {
                Some(records)
            } else {
                self.intake.size.filter(|_| records > 0).map(estimate)
            },
            wait: wait.or_else(|| is_stalled.then(|| "waiting for the output to be read".into())),
        });
    }
}
