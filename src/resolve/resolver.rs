//! Decides where each request gets its answer, and gives that answer to all who wait for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::batcher::Batcher;
use super::cache_queue::{CacheQueue, Findings};
use super::delivery::{Completion, Delivery};
use super::estimate::Estimate;
use super::memory::{CacheEntry, MemoryCache, weight};
use super::question::{MemoryKey, Question};
use super::request::{Job, JobQueue, NewRequest, RecordRequest, RequestId, Requester};
use crate::capsule::Location;
use crate::fetch::{DEFAULT_TTL, EndpointState, JobRequest, StaleAnswer};
use crate::host::PROBES_KEPT;
use crate::response::{Extraction, Outcome};

pub struct Resolver {
    memory: MemoryCache,
    pending: HashMap<RequestId, Pending>,
    /// The pending requests that equal ones may join.
    joinable: HashMap<MemoryKey, RequestId>,
    last_id: u64,
    has_cache_file: bool,
    pub cache_queue: CacheQueue,
    /// What the run has learnt of each step's service.
    states: &'static [EndpointState],
    /// The batcher of each step that has had a request to batch, by the step's index.
    batchers: BTreeMap<usize, Batcher>,
    /// Jobs that are ready for the pipeline to send.
    pub ready: JobQueue,
    /// Jobs for lookups that the cache file answered. Those are known to have succeeded, so their
    /// hosts keep them as probes, to send when a host must be tested.
    pub probes: JobQueue,
    /// How many probes have been made for each step.
    probes_made: Vec<usize>,
    /// How many requests were sent again only because the server's Cache-Control made their answers
    /// expire early. The advice at the end of the run names this number, since `--cache-ttl` would
    /// have saved those requests.
    pub forced: u64,
    /// The count of what would be sent, if the run sends nothing.
    pub estimate: Option<Estimate>,
}

struct Pending {
    /// `None` if the request is not shared, so that its outcome is not kept in memory.
    key: Option<MemoryKey>,
    /// The records that wait for the outcome, each with the slot in which it goes. The first caused
    /// the request, and the others joined it.
    waiters: SmallVec<[Waiter; 1]>,
}

/// One slot of one record.
#[derive(Clone, Copy)]
pub struct Waiter {
    pub question: &'static Question,
    /// The record's position among those between reading and writing.
    pub position: u64,
    pub slot: u32,
}

pub enum Resolution {
    Answered(Answered),
    Pending(RequestId),
    /// The resolver must be asked for this slot. That is so at first, and again if the waiter
    /// joined a request whose failure it may not share.
    AskAgain,
}

pub struct Answered {
    pub outcome: Arc<Outcome>,
    /// No request was sent for this waiter.
    pub is_hit: bool,
    /// The bytes of memory to charge to this waiter's record. Of all the waiters for one outcome,
    /// only the last is charged, so that the outcome counts once.
    pub bytes: usize,
    /// If the outcome is often used, the time at which it expires. Until then the threads that read the
    /// input get a copy, so that they can finish equal records without asking the resolver.
    pub share_until: Option<Instant>,
}

impl Resolution {
    fn answered(outcome: Arc<Outcome>, is_hit: bool, share_until: Option<Instant>) -> Self {
        Self::Answered(Answered {
            outcome,
            is_hit,
            bytes: 0,
            share_until,
        })
    }
}

/// The key under which memory keeps a failure. It differs from the key of the answer, and is the
/// same only for steps with the same timeouts and retries.
fn failure_key((high, low): MemoryKey, question: &Question) -> MemoryKey {
    (high, low ^ question.reuse.failure_class)
}

impl Resolver {
    pub fn new(steps: usize, memory: usize, has_cache_file: bool, sends_nothing: bool) -> Self {
        Self {
            memory: MemoryCache::new(memory),
            pending: HashMap::default(),
            joinable: HashMap::default(),
            last_id: 0,
            has_cache_file,
            cache_queue: CacheQueue::default(),
            // The states are leaked, since workers use them until the process ends.
            states: Vec::from_iter((0..steps).map(|_| EndpointState::default())).leak(),
            batchers: BTreeMap::new(),
            ready: JobQueue::new(),
            probes: JobQueue::new(),
            probes_made: vec![0; steps],
            forced: 0,
            estimate: sends_nothing.then(|| Estimate::new(steps)),
        }
    }

    /// `oldest` is the position of the oldest record in progress.
    pub fn ask(
        &mut self,
        request: &RecordRequest,
        waiter: Waiter,
        record: &Location,
        oldest: u64,
        now: Instant,
    ) -> Resolution {
        let question = waiter.question;
        let key = question.shares_requests().then_some(request.key);
        let mut earlier = StaleAnswer::None;
        if let Some(key) = key {
            if let Some(resolution) = self.reuse(key, waiter, now) {
                return resolution;
            }
            if let Some(expired) = self.memory.get(&key) {
                if expired.shortened {
                    self.forced += 1;
                }
                earlier = expired
                    .answer
                    .clone()
                    .map_or(StaleAnswer::None, StaleAnswer::Known);
            }
        }
        self.last_id += 1;
        let id = RequestId(self.last_id);
        if let Some(key) = key {
            self.joinable.insert(key, id);
        }
        self.pending.insert(
            id,
            Pending {
                key,
                waiters: [waiter].into(),
            },
        );
        let new = NewRequest {
            order: waiter.position,
            request: JobRequest {
                values: request.values.clone(),
                uuids: request.uuids.clone(),
                page: request.page.clone(),
                failure: None,
                requester: Requester {
                    question,
                    id,
                    record: record.clone(),
                    side_effect: request.side_effect.clone(),
                },
            },
        };
        if self.has_cache_file
            && question.reuse.uses_cache_file
            && matches!(earlier, StaleAnswer::None)
        {
            self.cache_queue.add(new);
        } else {
            self.enqueue(new, earlier, oldest, now);
        }
        Resolution::Pending(id)
    }

    /// Takes a fresh outcome from memory, or joins an equal request that is under way.
    fn reuse(&mut self, key: MemoryKey, waiter: Waiter, now: Instant) -> Option<Resolution> {
        let keys = [key, failure_key(key, waiter.question)];
        if let Some(fresh) = keys.iter().find(|key| self.memory.is_fresh(key, now)) {
            let entry = self.memory.get(fresh)?;
            let (outcome, is_popular) = entry.hit(waiter.question);
            return Some(Resolution::answered(
                outcome,
                true,
                is_popular.then_some(entry.expires),
            ));
        }
        if let Some(&id) = self.joinable.get(&key) {
            self.pending.get_mut(&id)?.waiters.push(waiter);
            return Some(Resolution::Pending(id));
        }
        let unknown = || {
            Resolution::answered(
                Ok(Extraction::Unknown).into(),
                false,
                Some(now + DEFAULT_TTL),
            )
        };
        self.estimate.as_ref()?.has_counted(key).then(unknown)
    }

    fn enqueue(&mut self, new: NewRequest, earlier: StaleAnswer, oldest: u64, now: Instant) {
        let question = new.question();
        let step = new.question().step();
        if let Some(estimate) = &mut self.estimate {
            estimate.count(step, self.pending[&new.id()].key, false);
        }
        if question.endpoint.batching.is_some() {
            let batcher = self.batchers.entry(step).or_default();
            batcher.add(new, &self.states[step], oldest, now, &mut self.ready);
        } else {
            let mut job = new.into_job(&self.states[step]);
            job.earlier = earlier;
            self.ready.push_back(job);
        }
    }

    /// Makes jobs of the requests that the cache file lacks, and returns the hits to be delivered.
    pub fn cache_read(&mut self, findings: Findings, oldest: u64, now: Instant) -> Vec<Delivery> {
        self.cache_queue.finished(&findings);
        for (new, is_stale) in findings.misses {
            let earlier = if is_stale {
                StaleAnswer::InCacheFile
            } else {
                StaleAnswer::None
            };
            self.enqueue(new, earlier, oldest, now);
        }
        let mut deliveries = Vec::with_capacity(findings.hits.len());
        for (new, hit) in findings.hits {
            let question = new.question();
            let step = new.question().step();
            if let Some(estimate) = &mut self.estimate {
                estimate.count(step, self.pending[&hit.id].key, true);
            } else if question.endpoint.policy.sends_probes()
                && self.probes_made[step] < PROBES_KEPT
                // A value that a batch had no result for makes a bad probe, since it may draw an
                // error when it is asked alone.
                && !(question.endpoint.batching.is_some() && hit.is_miss())
            {
                self.probes_made[step] += 1;
                self.probes
                    .extend(new.into_job(&self.states[step]).as_probe());
            }
            deliveries.push(hit);
        }
        deliveries
    }

    /// Adds to `resolved` a resolution for each waiter of the delivered request, and keeps the
    /// outcome in memory. `is_hit` says that the outcome came from the cache file.
    pub fn deliver(
        &mut self,
        delivery: Delivery,
        is_hit: bool,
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
        let Pending { key, waiters } = self
            .pending
            .remove(&id)
            .expect("a request is delivered once");
        let question = waiters[0].question;
        let bytes = weight(&outcome);
        resolved.push((
            waiters[0],
            Resolution::answered(outcome.clone(), is_hit, None),
        ));
        let mut last_answered = resolved.len() - 1;
        if let Some(key) = key {
            self.joinable.remove(&key);
            let reuse = &question.reuse;
            let has_failed = outcome.is_err() && answer.is_none();
            let shortened = outcome.is_ok()
                && reuse.ttl.is_none()
                && !reuse.always_revalidates
                && ttl < DEFAULT_TTL;
            let mut entry = CacheEntry::new(question.step(), outcome, answer, now + ttl, shortened);
            let mut shared_with = None;
            for &waiter in &waiters[1..] {
                if has_failed && waiter.question.reuse.failure_class != reuse.failure_class {
                    resolved.push((waiter, Resolution::AskAgain));
                    continue;
                }
                let (outcome, is_popular) = entry.hit(waiter.question);
                // Sharing once is enough for each step, however many of its records waited.
                let step = waiter.question.step();
                let is_shared = is_popular && shared_with.replace(step) != Some(step);
                last_answered = resolved.len();
                resolved.push((
                    waiter,
                    Resolution::answered(outcome, true, is_shared.then_some(entry.expires)),
                ));
            }
            // A request that was only counted, and not sent, is not kept in memory. The estimate
            // already remembers its key, in fewer bytes.
            if !self
                .estimate
                .as_ref()
                .is_some_and(|estimate| estimate.has_counted(key))
            {
                let key = if has_failed {
                    failure_key(key, question)
                } else {
                    key
                };
                self.memory.insert(key, entry);
            }
        }
        if let Resolution::Answered(answered) = &mut resolved[last_answered].1 {
            answered.bytes = bytes;
        }
    }

    /// Counts a job in a run that sends nothing, and gives each of its requests the outcome
    /// `Unknown`.
    pub fn leave_unsent(&mut self, mut job: Job) -> Completion {
        job.seal();
        let step = job.endpoint.step;
        if let Some(estimate) = &mut self.estimate {
            estimate.steps[step].requests += 1;
        }
        let deliver = |request: &JobRequest<Requester>| {
            Delivery::new(
                &request.requester,
                Ok(Extraction::Unknown).into(),
                None,
                Duration::ZERO,
            )
        };
        Completion {
            step,
            ends_job: true,
            deliveries: job.requests.iter().map(deliver).collect(),
            to_store: Vec::new(),
        }
    }

    /// Drops the answer to a lookup, or its failure, since a write may have made it untrue.
    pub fn forget(&mut self, key: &MemoryKey, question: &Question) {
        self.memory.remove(key);
        self.memory.remove(&failure_key(*key, question));
    }

    /// The waiter that a request was made for. The request is ranked by the position of its record.
    pub fn first_waiter(&self, id: RequestId) -> Waiter {
        self.pending[&id].waiters[0]
    }

    /// Releases the batch that holds this request, even if it is not full. The batch belongs to the
    /// step that first asked, which need not be the step of every waiter.
    pub fn expedite(&mut self, id: RequestId) {
        let step = self.first_waiter(id).question.step();
        if let Some(batcher) = self.batchers.get_mut(&step) {
            batcher.expedite(id, &mut self.ready);
        }
    }

    /// Releases the batches that are not full, and for which `is_due` holds. `is_due` is given a
    /// batch's step, and the time at which the batch will have waited for `--batch-wait`.
    pub fn release_batches(&mut self, mut is_due: impl FnMut(usize, Instant) -> bool) {
        for (&step, batcher) in &mut self.batchers {
            while batcher.due().is_some_and(|due| is_due(step, due)) {
                batcher.release_earliest(&mut self.ready);
            }
        }
    }

    /// Whether any request still waits for the cache file, or in a batch that is held back.
    pub fn holds_requests(&self) -> bool {
        self.cache_queue.is_busy()
            || self
                .batchers
                .values()
                .any(|batcher| batcher.due().is_some())
    }
}
