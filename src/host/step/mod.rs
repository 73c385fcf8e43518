//! One step at one host: the jobs that wait, which of them goes next, and when a wait is too long.
//!
//! Each step has its own circuit breaker, since one endpoint of a host can be down, or refuse a key,
//! while another is well.

mod attempt;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::breaker::{Choices, CircuitBreaker, FAIL_FAST_PAUSE, FIRST_THRESHOLD, WaitLimit};
use super::event::{Health, HopFailure, HostEvent};
use super::notice;
use super::pace::Pace;
use super::policy::Policy;
use super::probes::Probes;
use super::queue::{HostQueue, QueuedJob};
use super::retry::Delays;
use super::ticket::{HostId, Rank, Ticket, Trial};
use super::wait::Reason;

/// How long a step's first request goes alone, so that its headers can set the pace.
const FIRST_ALONE: Duration = Duration::from_secs(1);
/// A job that has failed is parked until a response shows its host to be well. This is how long parked
/// jobs wait for another record, which would show for free whether the host is well.
const IDLE_BEFORE_JUDGING: Duration = Duration::from_millis(200);
/// Parked jobs wait this long while other jobs are in flight or in a backoff, so that one probe
/// (a repeat of a request that once succeeded) serves for all of the jobs.
const IDLE_AMID_OTHERS: Duration = Duration::from_secs(1);
/// A `--rate` that holds a request back for less than this is not reported as a wait.
const LONG_INTERVAL: Duration = Duration::from_millis(1500);

/// Which jobs a host can count on getting.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Supply {
    /// Only jobs of this order (rank in the input) or less may go, because the run is short of
    /// memory or of what it may spend, or is near `--limit`.
    pub last_admissible: u64,
    /// What `last_admissible` would be if the run could spend without limit.
    pub last_with_room: u64,
    /// See [`super::Demand::more_to_come`].
    pub more_to_come: bool,
    /// Some step has reached a limit on what it may spend, so the run is about to stop.
    pub is_short: bool,
}

/// What all hosts share.
pub(super) struct HostContext<J> {
    pub delays: Delays,
    pub supply: Supply,
    pub events: VecDeque<HostEvent<J>>,
    /// The jobs that are neither done nor given up, and the probes in flight.
    pub unfinished: usize,
    pub has_stopped: bool,
}

impl<J> HostContext<J> {
    fn give_up(&mut self, job: J, unsent: Option<String>) {
        self.unfinished -= 1;
        self.events.push_back(HostEvent::GaveUp { job, unsent });
    }

    fn stop(&mut self, message: String) {
        if !self.has_stopped {
            self.has_stopped = true;
            self.events.push_back(HostEvent::Stop(message));
        }
    }
}

pub(super) struct HostStep<J> {
    pub step: usize,
    pub policy: Arc<Policy>,
    /// The rank under which the scheduler lists the step as ready at this host.
    pub listed: Option<Rank>,
    pub queue: HostQueue<J>,
    pub breaker: CircuitBreaker,
    pub probes: Probes<J>,
    in_flight: usize,
    /// When the step's first request was sent. It is cleared once any request has finished.
    first_sent: Option<Instant>,
    last_finished: Option<Instant>,
    /// Which of the host's quotas the latest response named, as a hash. The step's next request is
    /// expected to draw on the same one.
    bucket: u64,
    evidence: Evidence,
}

/// What the requests of a step have shown of its host.
#[derive(Default)]
struct Evidence {
    /// The host has given a response that was no failure, or a failure about its own request.
    has_answered: bool,
    /// A request has succeeded that no HTTP cache in front of the host answered. From then on, a
    /// cached response is no sign that the host is well.
    has_reached_origin: bool,
    /// The highest serial (a request's number among those sent to the host) among the requests that
    /// showed the host to be well.
    well: u64,
    /// The serial of the request that ended the latest outage.
    recovered: u64,
    successes: u64,
    /// The failed attempts of requests that then succeeded. They show how often the host fails by
    /// chance, and so how many attempts a request needs.
    cured: u64,
    /// The last outage was ended by a probe, and no job has passed since. So the jobs that wait may
    /// all be bad.
    jobs_look_bad: bool,
    last_failure: HopFailure,
    /// How many failures in a row have been the same as `last_failure`, apart from ids and numbers.
    equal_failures: u32,
    /// The credentials have been accepted at least once.
    was_accepted: bool,
    /// The refusals since the credentials were last accepted.
    refusals: u32,
    /// The serial of the host's latest request at the last refusal. Accounts lock after a few wrong
    /// passwords, so requests go one at a time until a later request is accepted.
    refused_at: Option<u64>,
}

impl<J> HostStep<J> {
    pub fn new(step: usize, policy: Arc<Policy>) -> Self {
        Self {
            step,
            listed: None,
            queue: HostQueue::new(),
            breaker: CircuitBreaker::new(policy.clone()),
            policy,
            probes: Probes::new(),
            in_flight: 0,
            first_sent: None,
            last_finished: None,
            bucket: 0,
            evidence: Evidence::default(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight == 0 && self.queue.is_empty()
    }

    pub fn push(&mut self, job: QueuedJob<J>, now: Instant) {
        if self.is_idle()
            && let Some(finished) = &mut self.last_finished
        {
            self.breaker.skip(now - *finished);
            *finished = now;
        }
        self.queue.push(job);
    }

    /// Whether the host is known to have worked for this step, in this run or in the cache file.
    fn has_answered(&self) -> bool {
        self.evidence.has_answered || self.probes.exist()
    }

    fn choices(&self) -> Choices {
        Choices {
            has_probes: self.probes.exist(),
            has_several_probes: self.probes.count() > 1,
            has_untried: self.queue.has_untried(),
            is_behind_cache: self.probes.have_met_cache && !self.probes.exist(),
        }
    }

    fn deadline(&self) -> Option<(Instant, WaitLimit)> {
        let choices = self.choices();
        // If an HTTP cache would answer a probe, and every job has been tried, nothing can show
        // that the host is down. So there is no deadline: each job gets its retries, and then
        // fails.
        if choices.is_behind_cache && !choices.has_untried && !self.breaker.is_paused() {
            return None;
        }
        self.breaker.deadline(self.has_answered())
    }

    /// Whether the circuit is open, so that only trials go: single requests that test the host. Once
    /// every job has been tried, and nothing can show that the host is down, each job has its own
    /// retries instead.
    fn sends_trials(&self, supply: Supply) -> bool {
        if self.breaker.open.is_none() {
            return false;
        }
        let choices = self.choices();
        let can_tell = !choices.is_behind_cache && (self.has_answered() || supply.more_to_come);
        can_tell || choices.has_untried || self.breaker.is_paused() || self.policy.fails_fast()
    }

    fn has_trial(&self) -> bool {
        self.queue.has_untried() || self.queue.has_tried() || self.probes.can_send()
    }

    fn trial_opens(&self) -> Option<Instant> {
        let deadline = self.deadline().map(|(at, _)| at);
        self.breaker.open.as_ref()?.trial_opens(deadline)
    }

    /// When the step may send. `None` when a request must finish first.
    pub fn opens(&self, pace: &Pace, supply: Supply, now: Instant) -> Option<Instant> {
        let goes_alone = self.evidence.refused_at.is_some()
            || self.policy.counts_logins() && !self.evidence.was_accepted;
        if goes_alone && self.in_flight > 0 {
            return None;
        }
        let mut opens = pace.opens(self.bucket, now)?;
        if let Some(sent) = self.first_sent {
            opens = opens.max(sent + FIRST_ALONE);
        }
        if self.sends_trials(supply) {
            opens = opens.max(self.trial_opens()?);
        }
        // While the host is down, the circuit breaker alone times the requests.
        if !self.breaker.is_down()
            && let Some(at) = pace.limit.opens(pace.in_flight, pace.latest.at)
        {
            opens = opens.max(at.min(pace.latest.at + self.policy.max_wait));
        }
        Some(opens)
    }

    /// The rank of what the step would send next, if it has anything to send.
    pub fn next_rank(&self, host: HostId, supply: Supply) -> Option<Rank> {
        // The host's id keeps apart the ranks of trials at different hosts.
        let first = Rank {
            order: 0,
            submission: host,
        };
        // A trial goes even when memory is short, since the oldest records may be the ones that fail.
        if self.sends_trials(supply) {
            return self.has_trial().then_some(first);
        }
        // When the run may spend little more, the rest is kept for the records that have begun. If
        // their jobs are parked, the next job goes all the same, since it shows whether the host is
        // well.
        let oldest = self.queue.oldest()?;
        let is_needed = oldest.order > supply.last_admissible
            && oldest.order <= supply.last_with_room
            && self.in_flight == 0
            && self.queue.has_parked()
            && self.queue.has_only_rejections();
        Some(if is_needed { first } else { oldest })
    }

    /// Sends the next request. The step must have a [`Self::next_rank`].
    pub fn take(
        &mut self,
        host: HostId,
        pace: &mut Pace,
        context: &mut HostContext<J>,
        now: Instant,
    ) -> (Ticket, J) {
        let sent = pace.send(self.bucket, now);
        let taken = if self.sends_trials(context.supply) {
            let taken = self.take_trial(context, now);
            if let Some(open) = &mut self.breaker.open {
                open.trial = Some(sent);
            }
            taken.map(|(trial, job)| (Some(trial), job))
        } else {
            let oldest = self.queue.oldest().and_then(|rank| self.queue.take(rank));
            oldest.map(|job| (None, job))
        };
        let (trial, queued) = taken.expect("a ready step has something to send");
        self.in_flight += 1;
        if self.last_finished.is_none() {
            self.first_sent.get_or_insert(now);
        }
        let ticket = Ticket {
            host,
            step: self.step,
            rank: queued.rank,
            budget: queued.budget,
            sent,
            bucket: self.bucket,
            trial,
            size: 0,
            wants_probe: self.policy.sends_probes() && self.probes.wants(sent),
        };
        (ticket, queued.job)
    }

    fn take_trial(
        &mut self,
        context: &mut HostContext<J>,
        now: Instant,
    ) -> Option<(Trial, QueuedJob<J>)> {
        let is_last_chance = self.deadline().is_some_and(|(at, _)| at <= now);
        let random = &mut context.delays.random;
        for trial in self
            .breaker
            .candidates(self.choices(), is_last_chance, random)
        {
            if let Some(rank) = self.queue.find(trial, random) {
                return Some((trial, self.queue.take(rank)?));
            }
            if trial == Trial::Probe
                && let Some(job) = self.probes.send()
            {
                context.unfinished += 1;
                return Some((trial, QueuedJob::new(Rank::default(), job)));
            }
        }
        None
    }

    /// Lets parked jobs go on once the host has been seen well. If no other request will show that,
    /// the jobs get a probe or fail. Returns the time of that decision, if it is not yet due.
    pub fn judge_parked(
        &mut self,
        pace: &Pace,
        context: &mut HostContext<J>,
        now: Instant,
    ) -> Option<Instant> {
        self.unpark(self.evidence.well, context, now);
        let supply = context.supply;
        // Once a step has reached a limit on what it may spend, the jobs that wait to be sent may
        // never go.
        let is_short = supply.is_short && self.breaker.open.is_none();
        let next = self.next_rank(0, supply);
        // Several failures after successes may be the host's, so they are left for the next run to
        // judge. A run that has had no success must judge them, or no run would get past them.
        let can_leave = self.breaker.streak > 1 && self.evidence.successes > 0;
        let will_send = (!is_short || can_leave)
            && next.is_some_and(|rank| rank.order <= supply.last_admissible);
        if !self.queue.has_parked() || will_send {
            return None;
        }
        // A few rejections are no reason to pay for a probe, or to wait for a slow request.
        let is_doubtful =
            self.breaker.streak >= FIRST_THRESHOLD || !self.queue.has_only_rejections();
        if is_doubtful && self.in_flight > 0 {
            return None;
        }
        let mut due = self.last_finished?;
        if self.in_flight > 0 || self.queue.backoff_ends().is_some() && !is_short {
            due += IDLE_AMID_OTHERS;
        } else if (supply.more_to_come || self.policy.sends_batches) && !is_short {
            // The parts of a batch that was taken apart may still be on their way here.
            due += IDLE_BEFORE_JUDGING;
        }
        if due > now {
            return Some(due);
        }
        let can_check = self.probes.exist() || self.queue.has_untried() && self.queue.has_tried();
        if is_doubtful && can_check {
            self.breaker.trip(Health::Trouble, pace.latest.serial, now);
        } else {
            self.unpark(u64::MAX, context, now);
        }
        None
    }

    fn unpark(&mut self, well: u64, context: &mut HostContext<J>, now: Instant) {
        while let Some(ended) = self.queue.unpark(well) {
            context.give_up(ended.job, None);
        }
        self.queue.wake(now);
    }

    /// Ends a wait that is too long, by stopping the run or by failing the step's jobs. Otherwise
    /// returns when the wait will be too long.
    pub fn end_long_wait(
        &mut self,
        pace: &Pace,
        context: &mut HostContext<J>,
        now: Instant,
    ) -> Option<Instant> {
        let origin = &pace.origin;
        let policy = &*self.policy;
        let last = &self.evidence.last_failure;
        let left = |until: Option<Instant>| until.map_or(Duration::ZERO, |until| until - now);
        let told = left(pace.told_until);
        let spent = left(pace.spent_until(self.bucket));
        let too_slow = pace.slowest_limiter().filter(|(limiter, opens)| {
            pace.in_flight == 0 && *opens - now > limiter.longest_wait(policy.max_wait)
        });
        let awaits_later_run = too_slow.is_some() && policy.has_stored_quota && !policy.keep_going;
        if policy.fails_fast() && !awaits_later_run {
            let why = if told > FAIL_FAST_PAUSE.min(policy.max_wait) || spent > policy.max_wait {
                notice::unsent_while_paused(origin, told.max(spent))
            } else if let Some((_, opens)) = too_slow {
                notice::unsent_while_paused(origin, opens - now)
            } else {
                match self.breaker.sheds_at(now)? {
                    at if at > now => return Some(at),
                    _ => notice::unsent_while_down(origin, last),
                }
            };
            for queued in self.queue.drain() {
                let unsent = queued.budget.is_untouched().then(|| why.clone());
                context.give_up(queued.job, unsent);
            }
            return None;
        }
        let reason = if told > policy.max_wait {
            notice::pause_too_long(origin, told, policy, Some(&pace.told_by))
        } else if spent > policy.max_wait {
            notice::pause_too_long(origin, spent, policy, None)
        } else if let Some((limiter, opens)) = too_slow {
            notice::rate_too_low(origin, limiter.rate, opens - now, policy)
        } else {
            let (deadline, limit) = self.deadline()?;
            let open = self.breaker.open.as_ref()?;
            let stops_at = open.stops_at(deadline);
            if stops_at > now {
                return Some(stops_at);
            }
            notice::waited_too_long(origin, open.cause, limit, policy, last)
        };
        context.stop(reason);
        None
    }

    /// Why the step is waiting, and until when. The short gap between evenly spaced requests is no wait.
    pub fn wait(&self, pace: &Pace, supply: Supply, now: Instant) -> Option<(Reason, Instant)> {
        let ahead = |until: Option<Instant>| until.filter(|&until| until > now);
        let last = || self.evidence.last_failure.text.clone();
        if let Some(until) = ahead(pace.told_until) {
            return Some((Reason::Told, until));
        }
        if self.sends_trials(supply)
            && let Some((until, _)) = self.deadline()
        {
            match self.breaker.cause() {
                Some(Health::Trouble) => return Some((Reason::Down(last()), until)),
                Some(Health::Forbidden) => return Some((Reason::Forbidden(last()), until)),
                _ => {}
            }
        }
        if let Some(until) = ahead(pace.spent_until(self.bucket)) {
            return Some((Reason::Quota, until));
        }
        // A wait for a rate that is longer than `--max-wait` is not waited out.
        if let Some((limiter, until)) = pace.slowest_limiter()
            && (LONG_INTERVAL..=limiter.longest_wait(self.policy.max_wait)).contains(&(until - now))
        {
            return Some((Reason::Rate(limiter.rate), until));
        }
        if pace.in_flight > 0 {
            None
        } else if self.breaker.is_paused() {
            Some((Reason::Throttled, ahead(self.trial_opens())?))
        } else if self.queue.oldest().is_none() {
            Some((Reason::Backoff(last()), ahead(self.queue.backoff_ends())?))
        } else {
            None
        }
    }
}
