//! The coordinator's side of the lookups: who waits for what.

use std::collections::hash_map::Entry;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::memory::{self, CacheEntry, MemoryCache};
use super::queue::JobQueue;
use super::reader::CacheReader;
use super::workers::{Load, Orders, Workers};
use super::{Claim, Context, Notice, Waiter};
use crate::cache::{CacheQuery, Freshness, not_cached};
use crate::capsule::Location;
use crate::fetch::{Delivery, Job, JobItem, StaleAnswer};
use crate::host::Wait;
use crate::step::{DEFAULT_TTL, Endpoint, MemoryKey, Outcome, RequestKey, Ttl};

/// An input that gave a full chunk this recently is not idle.
const BUSY_INPUT: Duration = Duration::from_millis(100);

pub struct Lookups {
    endpoints: Vec<&'static Endpoint>,
    context: &'static Context,
    memory: MemoryCache,
    pending: FxHashMap<MemoryKey, Pending>,
    outboxes: Vec<JobQueue>,
    reader: Option<CacheReader>,
    workers: &'static Workers,
    /// Under `--dry-run`, the requests to print.
    pub previews: Option<Vec<serde_json::Value>>,
    /// By lane: asks that needed no request.
    pub reused: Vec<u64>,
    /// Requests that only the server's Cache-Control made necessary.
    pub forced: u64,
    oldest: u64,
}

struct Pending {
    order: u64,
    waiters: SmallVec<[Waiter; 1]>,
}

pub enum Asked {
    Known {
        outcome: Arc<Outcome>,
        /// When it expires. Given now and then, for an outcome that keeps being asked for.
        popular_until: Option<Instant>,
    },
    /// `order` is where the request stands in the queue.
    Pending { order: u64 },
}

pub enum Resolution {
    /// Of the records that share an outcome, the last is charged its `bytes`.
    Answered {
        waiter: Waiter,
        outcome: Arc<Outcome>,
        bytes: usize,
    },
    AskAgain(Waiter),
}

/// How things stand in the window.
pub struct Situation {
    pub oldest: u64,
    /// Under `--max-failures`, a side effect waits until the records before it are written.
    pub one_by_one: bool,
    /// Memory is short, and only requests up to this order may go.
    pub hold_after: Option<u64>,
    /// Records may still come that have not asked yet.
    pub more_to_come: bool,
    /// When the input last gave all that was asked of it.
    pub input_busy_at: Option<Instant>,
    pub window_full: bool,
    /// The lane that the oldest record waits on.
    pub oldest_lane: Option<usize>,
    /// The first lane that any record waits on.
    pub first_lane: usize,
}

impl Lookups {
    pub fn new(
        endpoints: Vec<&'static Endpoint>,
        context: &'static Context,
        memory: usize,
        dry_run: bool,
    ) -> io::Result<Self> {
        Ok(Self {
            context,
            memory: MemoryCache::new(memory),
            pending: FxHashMap::default(),
            outboxes: endpoints.iter().copied().map(JobQueue::new).collect(),
            reader: context
                .cache
                .map(|cache| CacheReader::start(cache, context))
                .transpose()?,
            workers: Box::leak(Workers::new(&endpoints, context)?.into()),
            previews: dry_run.then(Vec::new),
            reused: vec![0; endpoints.len()],
            forced: 0,
            oldest: 0,
            endpoints,
        })
    }

    pub fn ask(
        &mut self,
        ask: &RequestKey,
        waiter: Waiter,
        record: &Location,
        now: Instant,
    ) -> Asked {
        let endpoint = self.endpoints[waiter.lane as usize];
        let mut claim = Claim::Own {
            waiter,
            record: record.number,
        };
        let mut earlier = StaleAnswer::None;
        if endpoint.merges() {
            let kept = self.memory.get(&ask.key);
            let shortened = kept.as_ref().is_some_and(|kept| kept.shortened);
            match kept {
                Some(kept) if kept.holds(now) => {
                    if let Some(outcome) = kept.outcome_for(endpoint) {
                        self.reused[endpoint.lane] += 1;
                        return Asked::Known {
                            outcome,
                            popular_until: kept.count_hit(),
                        };
                    }
                }
                expired => {
                    earlier = expired
                        .and_then(|kept| kept.answer.clone())
                        .map_or(StaleAnswer::None, StaleAnswer::Known);
                    match self.pending.entry(ask.key) {
                        Entry::Occupied(mut pending) => {
                            pending.get_mut().waiters.push(waiter);
                            return Asked::Pending {
                                order: pending.get().order,
                            };
                        }
                        Entry::Vacant(place) => place.insert(Pending {
                            order: waiter.slot,
                            waiters: [waiter].into(),
                        }),
                    };
                    claim = Claim::Shared(ask.key);
                }
            }
            self.forced += u64::from(shortened);
        }
        let query = CacheQuery {
            endpoint,
            order: waiter.slot,
            record: record.clone(),
            item: JobItem {
                claim,
                values: ask.values.clone(),
            },
        };
        match &mut self.reader {
            Some(reader)
                if endpoint.reuse.uses_cache_file && matches!(earlier, StaleAnswer::None) =>
            {
                reader.add(query)
            }
            _ => self.outboxes[endpoint.lane].add(query, earlier, self.oldest, now),
        }
        Asked::Pending { order: waiter.slot }
    }

    /// Returns the reason, if the run must stop.
    pub fn receive(
        &mut self,
        notice: Notice,
        now: Instant,
        resolved: &mut Vec<Resolution>,
    ) -> Option<String> {
        let deliveries = match notice {
            Notice::AlarmMoved => return None,
            Notice::Stop(reason) => return Some(reason),
            Notice::Delivered(deliveries) => {
                self.outboxes[deliveries[0].endpoint.lane].unfinished -= 1;
                deliveries
            }
            Notice::Found(findings) => {
                self.reader
                    .iter_mut()
                    .for_each(|reader| reader.finished(&findings));
                for (query, expired) in findings.misses {
                    let earlier = if expired && query.endpoint.batching.is_none() {
                        StaleAnswer::InCacheFile
                    } else {
                        StaleAnswer::None
                    };
                    let oldest = self.oldest.min(query.order);
                    self.outboxes[query.endpoint.lane].add(query, earlier, oldest, now);
                }
                findings.hits
            }
        };
        deliveries
            .into_iter()
            .for_each(|delivery| self.share(delivery, now, resolved));
        None
    }

    fn share(&mut self, delivery: Delivery, now: Instant, resolved: &mut Vec<Resolution>) {
        let Delivery {
            claim,
            endpoint,
            outcome,
            answer,
            life,
            from_cache_file,
            ..
        } = delivery;
        let bytes = memory::weight(&outcome);
        self.reused[endpoint.lane] += u64::from(from_cache_file);
        let key = match claim {
            Claim::Own { waiter, .. } => {
                return resolved.push(Resolution::Answered {
                    waiter,
                    outcome,
                    bytes,
                });
            }
            Claim::Shared(key) => key,
        };
        let waiters = self
            .pending
            .remove(&key)
            .expect("a shared claim is pending until it is delivered")
            .waiters;
        let Ttl::For(life) = life else {
            resolved.push(Resolution::Answered {
                waiter: waiters[0],
                outcome,
                bytes,
            });
            resolved.extend(waiters[1..].iter().copied().map(Resolution::AskAgain));
            return self
                .memory
                .keep(key, CacheEntry::forbidden(now + DEFAULT_TTL));
        };
        let shortened = outcome.is_ok()
            && endpoint.reuse.ttl.is_none()
            && !endpoint.reuse.always_revalidates
            && life < DEFAULT_TTL;
        let mut kept = CacheEntry::new(endpoint.lane, outcome, answer, now + life, shortened);
        for (index, waiter) in waiters.iter().copied().enumerate() {
            let outcome = kept
                .outcome_for(self.endpoints[waiter.lane as usize])
                .expect("it was just given one");
            self.reused[waiter.lane as usize] += u64::from(index > 0);
            resolved.push(Resolution::Answered {
                waiter,
                outcome,
                bytes: if index + 1 == waiters.len() { bytes } else { 0 },
            });
        }
        self.memory.keep(key, kept);
    }

    /// Sends on its way whatever may go now.
    pub fn tick(&mut self, situation: &Situation, now: Instant) -> Load {
        self.oldest = situation.oldest;
        self.reader
            .iter_mut()
            .for_each(|reader| reader.send(situation.hold_after));
        let reading = self.reader.as_ref().is_some_and(CacheReader::is_busy);
        let (mut jobs, mut batch_due, mut more_to_come) =
            (Vec::new(), None, situation.more_to_come || reading);
        for lane in 0..self.outboxes.len() {
            let due = self.close_batch_if_due(lane, situation, reading, now);
            batch_due = batch_due.into_iter().chain(due).min();
            while let Some(job) =
                self.outboxes[lane].release(situation.one_by_one.then_some(situation.oldest))
            {
                jobs.extend(self.route(job));
            }
            more_to_come |= self.outboxes[lane].has_ready() || self.outboxes[lane].due().is_some();
        }
        let load = self.workers.tick(Orders {
            jobs: &mut jobs,
            hold_after: situation.hold_after,
            more_to_come,
            window_is_full: situation.window_full,
        });
        Load {
            wake_at: load.wake_at.into_iter().chain(batch_due).min(),
            ..load
        }
    }

    /// Returns when to look again, if a batch keeps waiting.
    fn close_batch_if_due(
        &mut self,
        lane: usize,
        situation: &Situation,
        reading: bool,
        now: Instant,
    ) -> Option<Instant> {
        let outbox = &mut self.outboxes[lane];
        let due = outbox
            .due()?
            .max(situation.input_busy_at.map_or(now, |at| at + BUSY_INPUT));
        let at_the_end = !situation.more_to_come && !reading && situation.first_lane >= lane;
        // A full window gets more values only by sending what the oldest record waits for.
        let stuck =
            situation.window_full && situation.oldest_lane == Some(lane) && outbox.unfinished == 0;
        let waited = !situation.window_full && now >= due;
        if at_the_end || (stuck || waited) && (!reading || situation.hold_after.is_some()) {
            outbox.stop_waiting();
            return None;
        }
        (now < due).then_some(due)
    }

    /// Gives the job back with its origin, unless it ends here without a request.
    fn route(&mut self, job: Box<Job>) -> Option<(Arc<str>, Box<Job>)> {
        let offline = self
            .context
            .cache
            .is_some_and(|cache| cache.freshness == Freshness::Always);
        let deliveries = match (&mut self.previews, job.origin()) {
            (_, Err(failure)) => job.fail(failure),
            (Some(previews), _) => {
                let (request, deliveries) = job.preview(self.context);
                previews.extend(request);
                deliveries
            }
            (None, _) if offline => job.fail(not_cached()),
            (None, Ok(origin)) => return Some((origin, job)),
        };
        (self.context.notify)(Notice::Delivered(deliveries));
        None
    }

    pub fn halt(&self) {
        self.workers.halt();
    }

    pub fn waiting(&self) -> Option<Wait> {
        self.workers.waiting()
    }

    /// The last record, from `first` on, whose side effect may have been sent.
    pub fn last_side_effect(&self, first: &Location) -> Option<Location> {
        let last = self.outboxes.iter().filter_map(|outbox| {
            let last = outbox.last_released.as_ref()?;
            // An open batch is named for a record that may be written already.
            let open = (outbox.unfinished > 0).then_some(first);
            (last.number >= first.number).then_some(last).or(open)
        });
        last.max_by_key(|record| record.number).cloned()
    }
}
