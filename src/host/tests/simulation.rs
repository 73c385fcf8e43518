//! Plays the runtime's part: feeds records to a scheduler, and carries its hops to a simulated host.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, UNIX_EPOCH};

use http::HeaderMap;

use super::{ms, secs};
use crate::host::event::{
    AttemptResult, Cost, Demand, Denial, Health, HopFailure, HostEvent, Next, Work,
};
use crate::host::headers::RateLimitHeaders;
use crate::host::ledger::{Allowance, Spending};
use crate::host::policy::{Origin, Policy};
use crate::host::scheduler::Scheduler;
use crate::host::ticket::Ticket;

/// A request as its host sees it.
#[derive(Clone, Copy, Debug)]
pub struct Hop {
    pub record: usize,
    pub step: usize,
    pub host: usize,
    /// From 1, over all of the record's hops in this step.
    pub attempt: u32,
    pub sent: Duration,
    pub arrived: Duration,
    /// The others in flight when it was sent.
    pub beside: usize,
    pub status: u16,
    pub is_probe: bool,
    pub size: u64,
}

/// Status 0 is no response, 202 is "not ready", 302 leads to the next host, and 418 shows nothing.
pub struct Reply {
    pub status: u16,
    headers: HeaderMap,
    pub takes: Duration,
    /// The body has a phrase such as "rate limit".
    has_phrase: bool,
    /// Tells apart failures that have the same status.
    wording: u64,
    exchanges: u32,
    cost: Cost,
    /// The request was not sent after all.
    denial: Option<Denial>,
}

pub fn reply(status: u16) -> Reply {
    Reply {
        status,
        headers: HeaderMap::new(),
        takes: Duration::ZERO,
        has_phrase: false,
        wording: 0,
        exchanges: 1,
        cost: Cost::default(),
        denial: None,
    }
}

impl Reply {
    pub fn header(mut self, name: &'static str, value: impl ToString) -> Reply {
        self.headers
            .append(name, value.to_string().parse().unwrap());
        self
    }

    pub fn after(self, takes: Duration) -> Reply {
        Reply { takes, ..self }
    }

    pub fn with_phrase(self) -> Reply {
        Reply {
            has_phrase: true,
            ..self
        }
    }

    pub fn worded(self, wording: u64) -> Reply {
        Reply { wording, ..self }
    }

    pub fn costing(self, sum: f64) -> Reply {
        Reply {
            cost: Cost {
                sum,
                told: 1,
                ..Cost::default()
            },
            ..self
        }
    }

    pub fn timed_out(mut self) -> Reply {
        self.cost.timeouts = 1;
        self
    }

    pub fn denied(self, denial: Denial) -> Reply {
        Reply {
            denial: Some(denial),
            ..self
        }
    }

    pub fn exchanges(self, exchanges: u32) -> Reply {
        Reply { exchanges, ..self }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Answered,
    Failed,
    Unsent(String),
}

pub struct Simulation {
    /// Each record passes these in turn.
    pub steps: Vec<Policy>,
    pub records: usize,
    pub hosts: usize,
    /// A round trip takes this, and each way up to `jitter` more.
    pub latency: Duration,
    pub jitter: Duration,
    /// The time between records in the input.
    pub input_gap: Duration,
    /// How far past the oldest unfinished record the input is read, and how far requests may go.
    pub window: usize,
    pub hold: Option<u64>,
    /// A record whose answer the cache file has, and which so serves as a probe.
    pub cached: Option<usize>,
    pub allowance: Allowance,
    /// What earlier runs of the job have spent.
    pub earlier: Spending,
    /// The size of a record's requests.
    pub size: fn(usize) -> u64,
    pub seed: u64,
}

#[derive(Default)]
pub struct Outcome {
    pub hops: Vec<Hop>,
    pub ends: Vec<Option<End>>,
    pub waits: Vec<String>,
    pub stop: Option<String>,
    pub took: Duration,
    pub spending: Spending,
}

impl Outcome {
    pub fn count(&self, status: u16) -> usize {
        self.hops.iter().filter(|hop| hop.status == status).count()
    }

    pub fn probes(&self) -> usize {
        self.hops.iter().filter(|hop| hop.is_probe).count()
    }

    pub fn answered(&self) -> usize {
        self.ends
            .iter()
            .filter(|end| **end == Some(End::Answered))
            .count()
    }

    pub fn failed(&self) -> usize {
        self.ends.iter().flatten().count() - self.answered()
    }

    pub fn attempts(&self, record: usize) -> Vec<Duration> {
        self.hops
            .iter()
            .filter(|hop| hop.record == record && !hop.is_probe)
            .map(|hop| hop.sent)
            .collect()
    }

    /// Answers a second.
    pub fn speed(&self) -> f64 {
        self.answered() as f64 / self.took.as_secs_f64()
    }

    #[track_caller]
    pub fn assert_all_answered(&self) {
        assert_eq!((self.answered(), &self.stop), (self.ends.len(), &None));
    }

    #[track_caller]
    pub fn assert_stopped(&self, parts: &[&str]) {
        let stop = self.stop.as_ref().expect("the run should have stopped");
        assert!(parts.iter().all(|part| stop.contains(part)), "{stop}");
    }

    #[track_caller]
    pub fn assert_took(&self, range: std::ops::Range<Duration>) {
        assert!(
            range.contains(&self.took),
            "took {:?}, not {range:?}",
            self.took
        );
    }
}

impl Work for Hop {
    fn is_part(&self) -> bool {
        false
    }

    fn has_begun(&self) -> bool {
        self.attempt > 0
    }

    fn size(&self) -> u64 {
        self.size
    }
}

enum Step {
    Arrive(Ticket, Hop, usize),
    Finish(Ticket, Hop, Reply),
}

struct Run<'s> {
    setup: &'s Simulation,
    scheduler: Scheduler<Hop>,
    start: Instant,
    now: Duration,
    steps: BTreeMap<(Duration, usize), Step>,
    random: fastrand::Rng,
    read: usize,
    oldest: usize,
    ended: usize,
    in_flight: Vec<usize>,
    /// By record, the step that it is at.
    reached: Vec<usize>,
    outcome: Outcome,
}

impl Simulation {
    pub fn new(policy: Policy, records: usize) -> Simulation {
        Simulation {
            steps: vec![policy],
            records,
            hosts: 1,
            latency: ms(20),
            jitter: ms(2),
            input_gap: Duration::ZERO,
            window: usize::MAX,
            hold: None,
            cached: None,
            allowance: Allowance::default(),
            earlier: Spending::default(),
            size: |_| 100,
            seed: 1,
        }
    }

    /// Runs to the end or to a stop. Panics if the run hangs, or a record ends twice.
    pub fn run(&self, mut host: impl FnMut(&Hop) -> Reply) -> Outcome {
        let mut run = Run {
            setup: self,
            scheduler: Scheduler::new(self.steps.clone(), self.allowance, self.seed),
            start: Instant::now(),
            now: Duration::ZERO,
            steps: BTreeMap::new(),
            random: fastrand::Rng::with_seed(self.seed),
            read: 0,
            oldest: 0,
            ended: 0,
            in_flight: vec![0; self.steps.len()],
            reached: vec![0; self.records],
            outcome: Outcome {
                ends: vec![None; self.records],
                ..Outcome::default()
            },
        };
        run.scheduler.recall_spending(&self.earlier);
        for step in 1..self.steps.len() {
            (0..self.hosts).for_each(|host| run.scheduler.declare(step, origin(host), run.start));
        }
        if let Some(record) = self.cached {
            let probe = Hop {
                is_probe: true,
                ..run.hop(record, 0)
            };
            run.scheduler
                .add_probe(0, origin(probe.host), probe, run.start);
        }
        loop {
            while run.settle() {}
            // A probe may still be in flight when an earlier request has decided the last record.
            if run.outcome.stop.is_some() || run.ended == self.records && run.steps.is_empty() {
                break;
            }
            run.advance(&mut host);
        }
        if run.outcome.stop.is_none() {
            assert_eq!((run.scheduler.in_flight(), run.scheduler.queued()), (0, 0));
        }
        Outcome {
            took: run.now,
            spending: run.scheduler.spending(),
            ..run.outcome
        }
    }
}

fn origin(host: usize) -> Origin {
    format!("http://host{host}").into()
}

impl Run<'_> {
    fn next_input(&self) -> Option<Duration> {
        let first = &self.setup.steps[0];
        let has_room = self.read - self.oldest < self.setup.window
            && (!first.side_effects || self.read - self.ended < first.jobs);
        (has_room && self.read < self.setup.records)
            .then(|| self.setup.input_gap * self.read as u32)
    }

    fn hop(&self, record: usize, step: usize) -> Hop {
        let (host, never) = (record % self.setup.hosts, Duration::ZERO);
        Hop {
            record,
            step,
            host,
            attempt: 0,
            sent: never,
            arrived: never,
            beside: 0,
            status: 0,
            is_probe: false,
            size: (self.setup.size)(record),
        }
    }

    fn submit(&mut self, record: usize, step: usize) {
        let hop = self.hop(record, step);
        self.reached[record] = step;
        self.scheduler.submit(
            step,
            record as u64,
            origin(hop.host),
            hop,
            self.start + self.now,
        );
    }

    fn one_way(&mut self) -> Duration {
        self.setup.latency / 2 + self.setup.jitter.mul_f64(self.random.f64())
    }

    /// Does all that can be done at this moment. Says whether a record ended, which makes room.
    fn settle(&mut self) -> bool {
        while self.next_input().is_some_and(|at| at <= self.now) {
            self.submit(self.read, 0);
            self.read += 1;
        }
        self.scheduler.set_demand(Demand {
            more_to_come: self.read < self.setup.records,
            open: std::iter::once(self.oldest as u64..self.read as u64).collect(),
            needed_by_oldest: self.oldest as u64,
            last_admissible: self
                .setup
                .hold
                .map_or(u64::MAX, |ahead| self.oldest as u64 + ahead),
        });
        while let Some((ticket, mut hop)) = self.scheduler.admit(self.start + self.now) {
            assert!(self.in_flight[hop.step] < self.setup.steps[hop.step].jobs);
            assert!(!hop.is_probe || self.setup.steps[hop.step].sends_probes());
            (hop.attempt, hop.sent) = (hop.attempt + 1, self.now);
            (hop.arrived, hop.beside) = (self.now + self.one_way(), self.in_flight.iter().sum());
            self.in_flight[hop.step] += 1;
            let index = self.outcome.hops.len();
            self.outcome.hops.push(hop);
            self.steps
                .insert((hop.arrived, index), Step::Arrive(ticket, hop, index));
        }
        let ended = self.ended;
        while let Some(event) = self.scheduler.next_event() {
            match event {
                HostEvent::GaveUp { job, unsent } => {
                    self.end(&job, unsent.map_or(End::Failed, End::Unsent))
                }
                HostEvent::Wait(wait) => self.outcome.waits.push(wait.to_string()),
                HostEvent::Back(..) => {}
                HostEvent::Stop(message) => assert_eq!(self.outcome.stop.replace(message), None),
            }
        }
        if self.outcome.stop.is_none()
            && self.ended == ended
            && self.steps.is_empty()
            && self.oldest < self.read
        {
            self.outcome.stop = self.scheduler.shortage(self.reached[self.oldest]);
        }
        self.ended > ended
    }

    fn advance(&mut self, host: &mut impl FnMut(&Hop) -> Reply) {
        // Real timers fire late.
        let lateness = Duration::from_micros(self.random.u64(50..200));
        let timer = self
            .scheduler
            .next_wakeup()
            .map(|at| at - self.start + lateness);
        let step = self.steps.first_key_value().map(|(&(at, _), _)| at);
        let next = [timer, step, self.next_input()].into_iter().flatten().min();
        let last = &self.outcome.hops[self.outcome.hops.len().saturating_sub(8)..];
        self.now = next.unwrap_or_else(|| panic!("the run hangs after {last:?}"));
        let is_endless = self.outcome.hops.len() > 100_000 + 20 * self.setup.records;
        assert!(
            self.now < secs(100 * 24 * 3600) && !is_endless,
            "the run does not end: {last:?}"
        );
        if step != next {
            return;
        }
        match self.steps.pop_first().unwrap().1 {
            Step::Arrive(ticket, mut hop, index) => {
                let reply = host(&hop);
                (hop.status, self.outcome.hops[index].status) = (reply.status, reply.status);
                let finishes = self.now + reply.takes + self.one_way();
                self.steps
                    .insert((finishes, index), Step::Finish(ticket, hop, reply));
            }
            Step::Finish(ticket, hop, reply) => self.finish(ticket, hop, reply),
        }
    }

    fn finish(&mut self, ticket: Ticket, hop: Hop, reply: Reply) {
        self.in_flight[hop.step] -= 1;
        let mut limits = RateLimitHeaders::read(reply.status, &reply.headers, || UNIX_EPOCH);
        limits.is_cacheable = reply.headers.contains_key("cache-control");
        let side_effects = self.setup.steps[hop.step].side_effects;
        let (health, next) = match reply.status {
            _ if reply.denial.is_some() => (Health::Unknown, Next::Denied(hop)),
            202 => (Health::Pending, Next::Retry(hop)),
            302 => {
                let host = (hop.host + 1) % self.setup.hosts;
                let health = if host == hop.host {
                    Health::Redirected
                } else {
                    Health::Succeeded
                };
                // A probe follows redirects within its hop, so it never hands a next hop back.
                if hop.is_probe {
                    (health, Next::Done)
                } else {
                    (health, Next::Follow(origin(host), Hop { host, ..hop }))
                }
            }
            _ if reply.has_phrase => (Health::Throttled, Next::Retry(hop)),
            429 | 503 | 529 => (Health::Throttled, Next::Retry(hop)),
            400 | 403 if limits.says_when() => (Health::Throttled, Next::Retry(hop)),
            400 | 402 if side_effects => (Health::Rejected, Next::Done),
            400 => (Health::Rejected, Next::Final(hop)),
            401 | 402 => (Health::Refused, Next::Final(hop)),
            403 => (Health::Forbidden, Next::Final(hop)),
            502 if side_effects => (Health::InDoubt, Next::Done),
            0 | 500..600 => (Health::Trouble, Next::Retry(hop)),
            200 => (Health::Succeeded, Next::Done),
            404 => (Health::Answered, Next::Done),
            _ => (Health::Unknown, Next::Done),
        };
        let is_done = matches!(next, Next::Done) && !hop.is_probe;
        let is_kept = health == Health::Succeeded && (ticket.wants_probe || hop.is_probe);
        let probe = is_kept.then_some(Hop {
            is_probe: true,
            ..hop
        });
        let failure = (health != Health::Succeeded).then(|| HopFailure {
            text: format!("status {}", reply.status),
            status: reply.status,
            signature: u64::from(reply.status) + 1000 * reply.wording,
        });
        let result = AttemptResult {
            health,
            failure,
            limits,
            exchanges: reply.exchanges,
            next,
            probe,
            cost: reply.cost,
            denial: reply.denial,
        };
        self.scheduler.finish(ticket, result, self.start + self.now);
        match health {
            _ if !is_done => {}
            Health::Succeeded if hop.step + 1 < self.setup.steps.len() => {
                self.submit(hop.record, hop.step + 1)
            }
            Health::Succeeded => self.end(&hop, End::Answered),
            _ => self.end(&hop, End::Failed),
        }
    }

    fn end(&mut self, hop: &Hop, end: End) {
        assert_eq!(
            self.outcome.ends[hop.record].replace(end),
            None,
            "a record ended twice"
        );
        self.ended += 1;
        while self
            .outcome
            .ends
            .get(self.oldest)
            .is_some_and(Option::is_some)
        {
            self.oldest += 1;
        }
    }
}
