//! Why a host's requests are waiting, and when that is worth a message.

use std::mem::discriminant;
use std::time::{Duration, Instant};

use super::step::HostStep;
use super::{Host, HostContext};
use crate::host::breaker::Cause;
use crate::host::event::HostEvent;
use crate::host::notice::{Reason, Wait};

/// A wait is long from here on: one that the host imposes, and one that is our own doing.
const LONG_PAUSE: Duration = Duration::from_millis(1500);
const LONG_DELAY: Duration = Duration::from_secs(3);
/// A shorter outage is more likely a limit that is being found.
const LONG_OUTAGE: Duration = Duration::from_secs(1);
/// Waits of one kind at one host are announced no more often.
const ANNOUNCE_EVERY: Duration = Duration::from_secs(10 * 60);

impl<J> Host<J> {
    pub(super) fn announce(&mut self, index: usize, context: &mut HostContext<J>, now: Instant) {
        let step = &self.steps[index];
        let Some(wait) = self.wait(step, context, now) else {
            return;
        };
        let is_long = match wait.reason {
            Reason::Down(_) => step
                .breaker
                .open
                .as_ref()
                .is_some_and(|open| now >= open.began + LONG_OUTAGE),
            Reason::Forbidden(_) => true,
            Reason::Quota | Reason::Told | Reason::Throttled => wait.left >= LONG_PAUSE,
            // A longer one is not waited out.
            Reason::Rate(_) => self.slowest_limiter().is_some_and(|(limiter, _)| {
                let longest = limiter.longest_wait(context.policies[step.step].max_wait);
                (LONG_DELAY..=longest).contains(&wait.left)
            }),
            Reason::Backoff(_) => wait.left >= LONG_DELAY,
        };
        let kind = discriminant(&wait.reason);
        let is_repeat = self
            .announced
            .is_some_and(|(last, at)| last == kind && now < at + ANNOUNCE_EVERY);
        if is_long && !is_repeat {
            self.announced = Some((kind, now));
            context.events.events.push_back(HostEvent::Wait(wait));
        }
    }

    /// Why requests are waiting here.
    pub fn waiting(&self, context: &HostContext<J>, now: Instant) -> Option<Wait> {
        let mut steps = self.steps.iter().filter(|step| !step.queue.is_empty());
        steps.find_map(|step| self.wait(step, context, now))
    }

    /// Why a step is waiting, unless it is only for its turn at an even pace.
    fn wait(&self, step: &HostStep<J>, context: &HostContext<J>, now: Instant) -> Option<Wait> {
        let policy = &context.policies[step.step];
        let ahead = |until: Option<Instant>| until.filter(|&until| until > now);
        let last = || step.last_failure.text.clone();
        let cause = step
            .breaker
            .open
            .as_ref()
            .filter(|_| step.sends_trials(policy, context.supply.more_to_come))
            .map(|open| open.cause);
        let deadline = step.deadline(policy).map(|(at, _)| at);
        let (reason, until) = if let Some(until) = ahead(self.told_until) {
            (Reason::Told, until)
        } else if let (Some(Cause::Trouble), Some(until)) = (cause, deadline) {
            (Reason::Down(last()), until)
        } else if let (Some(Cause::Refused), Some(until)) = (cause, deadline) {
            (Reason::Forbidden(last()), until)
        } else if let Some(until) = ahead(self.spent_until(step)) {
            (Reason::Quota, until)
        } else if cause == Some(Cause::Throttled) {
            (
                Reason::Throttled,
                ahead(step.trial_opens(policy)).filter(|_| self.in_flight == 0)?,
            )
        } else if let Some((limiter, until)) = self
            .slowest_limiter()
            .filter(|&(_, at)| at > now + LONG_PAUSE)
        {
            (Reason::Rate(limiter.rate), until)
        } else {
            let is_all = self.in_flight == 0 && step.queue.oldest().is_none();
            (
                Reason::Backoff(last()),
                ahead(step.queue.backoff_ends()).filter(|_| is_all)?,
            )
        };
        Some(Wait {
            origin: self.origin.clone(),
            reason,
            left: until - now,
        })
    }
}
