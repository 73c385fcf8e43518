//! One host: its pace, the steps that ask it, and which of their waits are worth a message.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::event::HostEvent;
use super::pace::Pace;
use super::policy::{Origin, Policy};
use super::step::{HostContext, HostStep, Supply};
use super::wait::{Reason, Wait};

/// A pause that the host imposes is announced if it is this long.
const LONG_PAUSE: Duration = Duration::from_millis(1500);
/// A wait for `--rate` or for a backoff is announced if it is this long.
const LONG_DELAY: Duration = Duration::from_secs(3);
/// An outage is announced once it has lasted this long. A shorter run of failures is more likely
/// the search for a rate limit.
const LONG_OUTAGE: Duration = Duration::from_secs(1);
/// Waits of one kind at one host are announced no more often than this.
const ANNOUNCE_EVERY: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Copy, PartialEq)]
struct WaitKind {
    reason: Discriminant<Reason>,
    /// A routine wait (a short one that is no outage) is shown only if somebody watches the run, so
    /// it must not hold back the message for a long one.
    is_routine: bool,
}

pub(super) struct Host<J> {
    pub pace: Pace,
    /// The steps that may have jobs here. The scheduler looks only at these, since a job file may
    /// have thousands of steps.
    #[expect(
        clippy::vec_box,
        reason = "steps move between `busy` and `idle` with every job"
    )]
    pub busy: Vec<Box<HostStep<J>>>,
    pub idle: HashMap<usize, Box<HostStep<J>>>,
    /// When the scheduler will look at this host again.
    pub timer: Option<Instant>,
    /// A step names this host, so what was learnt of it is kept for the whole run.
    pub is_pinned: bool,
    /// The kind of wait that was last announced, and when.
    announced: Option<(WaitKind, Instant)>,
    /// When the outage began, if one has been announced and the host is not yet back.
    down_since: Option<Instant>,
}

impl<J> Host<J> {
    pub fn new(origin: Origin, now: Instant) -> Self {
        Self {
            pace: Pace::new(origin, now),
            busy: Vec::with_capacity(1),
            idle: HashMap::default(),
            timer: None,
            is_pinned: false,
            announced: None,
            down_since: None,
        }
    }

    /// Moves a step to `busy`, and returns it. The first call binds the host to the step's rates.
    pub fn step(&mut self, step: usize, policy: &Arc<Policy>) -> (&mut HostStep<J>, &mut Pace) {
        let known = self.busy.iter().position(|busy| busy.step == step);
        let index = known.unwrap_or_else(|| {
            self.busy.push(self.idle.remove(&step).unwrap_or_else(|| {
                self.pace.add_rates(&policy.rates);
                Box::new(HostStep::new(step, policy.clone()))
            }));
            self.busy.len() - 1
        });
        (&mut self.busy[index], &mut self.pace)
    }

    /// Whether the host can be dropped to save memory: no step names it or has jobs here, and it
    /// has no wait that a new request would have to keep.
    pub fn can_be_forgotten(&self, now: Instant) -> bool {
        let circuits = self.idle.values().flat_map(|step| &step.breaker.open);
        let mut waits = (circuits.map(|open| open.next_trial)).chain(self.pace.remembers_until());
        !self.is_pinned && self.busy.is_empty() && waits.all(|until| until <= now)
    }

    /// Whether the scheduler must look at this host again when the [`Supply`] changes, which says
    /// what further jobs can come. A step that is testing the host, or holds failed jobs, may be
    /// waiting for those jobs.
    pub fn depends_on_supply(&self) -> bool {
        let mut steps = self.busy.iter();
        steps.any(|step| step.breaker.open.is_some() || step.queue.has_parked())
    }

    /// Why requests are waiting here.
    pub fn waiting(&self, supply: Supply, now: Instant) -> Option<Wait> {
        let mut steps = self.busy.iter().filter(|step| !step.queue.is_empty());
        let (reason, until) = steps.find_map(|step| step.wait(&self.pace, supply, now))?;
        Some(Wait {
            origin: self.pace.origin.clone(),
            reason,
            left: until - now,
        })
    }

    /// Tells the user of a long wait, unless a wait of its kind has been announced lately.
    pub fn announce(&mut self, context: &mut HostContext<J>, now: Instant) {
        let Some(wait) = self.waiting(context.supply, now) else {
            return;
        };
        let circuits = self.busy.iter().flat_map(|step| &step.breaker.open);
        let opened = circuits.map(|open| open.began).min();
        let is_long = match wait.reason {
            Reason::Down(_) => opened.is_some_and(|opened| now >= opened + LONG_OUTAGE),
            Reason::Forbidden(_) => true,
            Reason::Quota | Reason::Told | Reason::Throttled => wait.left >= LONG_PAUSE,
            Reason::Rate(_) | Reason::Backoff(_) => wait.left >= LONG_DELAY,
        };
        let kind = WaitKind {
            reason: discriminant(&wait.reason),
            is_routine: wait.is_routine(),
        };
        let is_repeat = self
            .announced
            .is_some_and(|(last, at)| last == kind && now < at + ANNOUNCE_EVERY);
        if is_long && !is_repeat {
            self.announced = Some((kind, now));
            if wait.is_outage() {
                self.down_since = self.down_since.or(opened);
            }
            context.events.push_back(HostEvent::Wait(wait));
        }
    }

    /// Tells the user that an announced outage is over, once every circuit has closed.
    pub fn announce_return(&mut self, context: &mut HostContext<J>, now: Instant) {
        let Some(since) = self.down_since else { return };
        let mut steps = self.busy.iter().chain(self.idle.values());
        if steps.all(|step| step.breaker.open.is_none()) {
            self.down_since = None;
            // If the host goes down again, that must be announced too, or the last message would
            // still say that it is back.
            self.announced = None;
            let origin = self.pace.origin.clone();
            context
                .events
                .push_back(HostEvent::Back(origin, now - since));
        }
    }
}
