//! Gets an answer at the least cost: from memory, an equal request under way, the cache file, a
//! place in a batch, or at last a job of its own. It does no I/O and reads no clock.

mod batcher;
mod cache_queue;
mod estimate;
mod memory;

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use smallvec::SmallVec;

pub use self::estimate::{Estimate, StepEstimate};

use self::batcher::Batcher;
use self::cache_queue::CacheQueue;
use self::memory::{CacheEntry, MemoryCache, weight};
use crate::cache::Findings;
use crate::capsule::Location;
use crate::fetch::{
    Completion, DEFAULT_TTL, Delivery, Job, JobQueue, JobRequest, NewRequest, StaleAnswer,
};
use crate::host::PROBES_KEPT;
use crate::settings::Plan;
use crate::step::{Endpoint, MemoryKey, Outcome, RequestId, RequestKey, Step};

pub struct Resolver {
    plan: &'static Plan,
    memory: MemoryCache,
    pending: HashMap<RequestId, Pending>,
    /// The pending requests that equal ones may join.
    joinable: HashMap<MemoryKey, RequestId>,
    last_id: u64,
    pub cache_queue: CacheQueue,
    /// By step.
    batchers: Vec<Batcher>,
    /// Jobs that wait for nothing here.
    pub ready: JobQueue,
    /// Requests that the cache file had answers to, for their hosts to keep as probes.
    pub probes: Vec<NewRequest>,
    /// By step.
    probes_wanted: Vec<usize>,
    /// By step: requests that were not sent, since this was last taken.
    pub cache_hits: Vec<u64>,
    /// Requests that only the server's Cache-Control made necessary.
    pub forced: u64,
    /// In a run that sends nothing.
    pub estimate: Option<Estimate>,
}

struct Pending {
    endpoint: &'static Endpoint,
    /// `None` if its outcome is for its own waiter alone.
    key: Option<MemoryKey>,
    waiters: SmallVec<[Waiter; 1]>,
}

/// One slot of one record.
#[derive(Clone, Copy)]
pub struct Waiter {
    /// The record's position in the window.
    pub record: u64,
    pub slot: u32,
    pub step: u32,
}

pub enum Resolution {
    Answered {
        outcome: Arc<Outcome>,
        /// Of the records that wait for one outcome, the last is charged its bytes.
        bytes: usize,
        /// The scanners should have it until then.
        share_until: Option<Instant>,
    },
    Pending(RequestId),
    /// The request that it joined gave nothing that it may use.
    AskAgain,
}

/// A failure is kept apart from answers, where only steps that would fail alike find it.
fn failure_key((high, low): MemoryKey, endpoint: &Endpoint) -> MemoryKey {
    (high, low ^ endpoint.reuse.failure_class)
}

impl Resolver {
    pub fn new(plan: &'static Plan) -> Self {
        let sends_probes = |step: &Step| {
            step.http()
                .is_some_and(|http| http.endpoint.policy.sends_probes() && !plan.dry_run)
        };
        Self {
            plan,
            memory: MemoryCache::new(plan.cache_memory),
            pending: HashMap::default(),
            joinable: HashMap::default(),
            last_id: 0,
            cache_queue: CacheQueue::default(),
            batchers: plan.steps.iter().map(|_| Batcher::default()).collect(),
            ready: JobQueue::new(),
            probes: Vec::new(),
            probes_wanted: plan
                .steps
                .iter()
                .map(|step| if sends_probes(step) { PROBES_KEPT } else { 0 })
                .collect(),
            cache_hits: vec![0; plan.steps.len()],
            forced: 0,
            estimate: plan.dry_run.then(|| Estimate::new(plan.steps.len())),
        }
    }

    /// `oldest` is the position of the oldest record in the window.
    pub fn ask(
        &mut self,
        request: &RequestKey,
        waiter: Waiter,
        record: &Location,
        oldest: u64,
        now: Instant,
    ) -> Resolution {
        let endpoint = self.plan.endpoint(waiter.step as usize);
        let (key, mut earlier) = (endpoint.shares_requests().then_some(request.key), None);
        if key.is_some() {
            let mut keys = [request.key, failure_key(request.key, endpoint)].into_iter();
            let fresh = keys.find(|key| self.memory.is_fresh(key, now));
            let entry = self.memory.get(&fresh.unwrap_or(request.key));
            let was_shortened = entry.as_ref().is_some_and(|entry| entry.shortened);
            match entry {
                Some(entry) if fresh.is_some() => {
                    let (outcome, is_popular) = entry.hit(endpoint);
                    self.cache_hits[endpoint.step] += 1;
                    let share_until = is_popular.then_some(entry.expires);
                    return Resolution::Answered {
                        outcome,
                        bytes: 0,
                        share_until,
                    };
                }
                stale => earlier = stale.and_then(|entry| entry.answer.clone()),
            }
            if let Some(&id) = key.and_then(|key| self.joinable.get(&key)) {
                self.pending
                    .entry(id)
                    .and_modify(|pending| pending.waiters.push(waiter));
                return Resolution::Pending(id);
            }
            if self
                .estimate
                .as_ref()
                .is_some_and(|estimate| estimate.has_counted(request.key))
            {
                let (outcome, share_until) =
                    (estimate::unknown(request.key.0), Some(now + DEFAULT_TTL));
                return Resolution::Answered {
                    outcome,
                    bytes: 0,
                    share_until,
                };
            }
            self.forced += u64::from(was_shortened);
        }
        self.last_id += 1;
        let (id, waiters) = (RequestId(self.last_id), [waiter].into());
        self.joinable.extend(key.map(|key| (key, id)));
        self.pending.insert(
            id,
            Pending {
                endpoint,
                key,
                waiters,
            },
        );
        let may_be_cached =
            self.plan.cache.is_some() && endpoint.reuse.uses_cache_file && !request.is_guess;
        let request = NewRequest {
            endpoint,
            order: waiter.record,
            record: record.clone(),
            item: JobRequest {
                id,
                values: request.values.clone(),
                record: record.number,
                side_effect: request.side_effect.clone(),
                page: request.page.clone(),
            },
        };
        match earlier {
            Some(answer) => self.enqueue(request, StaleAnswer::Known(answer), oldest, now),
            None if may_be_cached => self.cache_queue.add(request),
            None => self.enqueue(request, StaleAnswer::None, oldest, now),
        }
        Resolution::Pending(id)
    }

    fn enqueue(&mut self, request: NewRequest, earlier: StaleAnswer, oldest: u64, now: Instant) {
        if let Some(estimate) = &mut self.estimate {
            estimate.count(
                request.endpoint.step,
                self.pending[&request.item.id].key,
                false,
            );
        }
        match request.endpoint.batching {
            Some(_) => {
                self.batchers[request.endpoint.step].add(request, oldest, now, &mut self.ready)
            }
            None => self.ready.push_back(Job::new(request, earlier)),
        }
    }

    /// Makes jobs of the misses, and returns the hits to be delivered.
    pub fn cache_read(&mut self, findings: Findings, oldest: u64, now: Instant) -> Vec<Delivery> {
        self.cache_queue.finished(&findings);
        for (request, is_stale) in findings.misses {
            let earlier = if is_stale {
                StaleAnswer::InCacheFile
            } else {
                StaleAnswer::None
            };
            self.enqueue(request, earlier, oldest, now);
        }
        let deliver = |(request, hit): (NewRequest, Delivery)| {
            let step = request.endpoint.step;
            self.cache_hits[step] += 1;
            if let Some(estimate) = &mut self.estimate {
                estimate.count(step, self.pending[&hit.id].key, true);
            }
            if self.probes_wanted[step] > 0 {
                self.probes_wanted[step] -= 1;
                self.probes.push(request);
            }
            hit
        };
        findings.hits.into_iter().map(deliver).collect()
    }

    /// Adds to `resolved` what becomes of everyone who waits for this request.
    pub fn deliver(
        &mut self,
        delivery: Delivery,
        now: Instant,
        resolved: &mut Vec<(Waiter, Resolution)>,
    ) {
        let Delivery {
            id,
            outcome,
            answer,
            ttl,
            ..
        } = delivery;
        let Pending {
            endpoint,
            key,
            waiters,
        } = self
            .pending
            .remove(&id)
            .expect("a request is delivered once");
        let bytes = weight(&outcome);
        let own = (
            waiters[0],
            Resolution::Answered {
                outcome: outcome.clone(),
                bytes: 0,
                share_until: None,
            },
        );
        resolved.push(own);
        let mut last = resolved.len() - 1;
        let mut popular = None;
        if let Some(key) = key {
            self.joinable.remove(&key);
            let has_failed = outcome.is_err() && answer.is_none();
            let reuse = &endpoint.reuse;
            let shortened = outcome.is_ok()
                && reuse.ttl.is_none()
                && !reuse.always_revalidates
                && ttl < DEFAULT_TTL;
            let mut entry = CacheEntry::new(endpoint.step, outcome, answer, now + ttl, shortened);
            for &waiter in &waiters[1..] {
                let theirs = self.plan.endpoint(waiter.step as usize);
                if has_failed && theirs.reuse.failure_class != endpoint.reuse.failure_class {
                    resolved.push((waiter, Resolution::AskAgain));
                    continue;
                }
                let (outcome, is_popular) = entry.hit(theirs);
                self.cache_hits[theirs.step] += 1;
                // Once is enough for each step, however many of its records waited.
                let is_first_for_step =
                    is_popular && popular.replace(theirs.step) != Some(theirs.step);
                let share_until = is_first_for_step.then_some(entry.expires);
                last = resolved.len();
                resolved.push((
                    waiter,
                    Resolution::Answered {
                        outcome,
                        bytes: 0,
                        share_until,
                    },
                ));
            }
            let key = if has_failed {
                failure_key(key, endpoint)
            } else {
                key
            };
            // Its key is remembered in less room.
            if self
                .estimate
                .as_ref()
                .is_none_or(|estimate| !estimate.has_counted(key))
            {
                self.memory.insert(key, entry);
            }
        }
        if let Resolution::Answered { bytes: charged, .. } = &mut resolved[last].1 {
            *charged = bytes;
        }
    }

    /// Counts a job that is not sent, and ends it with outcomes that say only that.
    pub fn leave_unsent(&mut self, mut job: Job) -> Completion {
        job.seal();
        self.estimate
            .iter_mut()
            .for_each(|estimate| estimate.steps[job.endpoint.step].requests += 1);
        let deliver = |item: &JobRequest| {
            let hash = self.pending[&item.id]
                .key
                .map_or(item.id.0 << 1, |key| key.0);
            Delivery::new(
                item.id,
                job.endpoint,
                estimate::unknown(hash),
                None,
                Duration::ZERO,
            )
        };
        Completion {
            deliveries: job.items.iter().map(deliver).collect(),
            ..Completion::none(job.endpoint)
        }
    }

    /// The position of the record that first asked, by which the request is ranked.
    pub fn order_of(&self, id: RequestId) -> u64 {
        self.pending[&id].waiters[0].record
    }

    pub fn step_of(&self, id: RequestId) -> usize {
        self.pending[&id].endpoint.step
    }

    /// Stops holding this request back for a fuller batch. That batch may be another step's.
    pub fn expedite(&mut self, id: RequestId) {
        let step = self.step_of(id);
        if self.batchers[step].holds(id) {
            self.release_batch(step);
        }
    }

    /// When the step's part-filled batch has waited for `--batch-wait`.
    pub fn batch_due(&self, step: usize) -> Option<Instant> {
        self.batchers[step].due()
    }

    pub fn release_batch(&mut self, step: usize) {
        self.ready.extend(self.batchers[step].release());
    }
}
