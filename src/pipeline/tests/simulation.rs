//! Plays the runtime's part, with no thread, socket or file.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;
use url::Url;

use super::model::is_unsavable;
use super::service;
use crate::cache::{FileKey, Store};
use crate::client::Hop;
use crate::failure::{Failure, Kind};
use crate::fetch::{Attempt, Endpoint, HopContext, HopObserver, JobEnd, MemoryBudget};
use crate::host::{HostEvent, Policy, Scheduler, Ticket};
use crate::input::{Chunk, Frame, FrameKind};
use crate::output::{Progress, SaveError, SaveJob, WriteBatch};
use crate::pipeline::{Command, EarlierRuns, Event, Pipeline, Pressure, Scanner};
use crate::plan::Plan;
use crate::resolve::{
    Completion, Delivery, Findings, Job, JournalEntry, NewRequest, Question, Requester,
};
use crate::response::{Answer, Response};

/// How often the rarer events have happened, over all seeds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    pub cache_hits: usize,
    pub saves: usize,
    pub lost_downloads: usize,
    pub kills: usize,
    pub shortages: usize,
    pub resumes_inside_records: usize,
    pub claims: usize,
}

/// All the runs of one command, with the files and other state that outlast each run.
pub struct Simulation<'a> {
    plan: &'static Plan,
    records: &'a [Value],
    rng: &'a mut Rng,
    coverage: &'a mut Coverage,
    pub output: Vec<u8>,
    /// The progress that the checkpoint holds, and the length of the output at that point.
    checkpoint: (Progress, usize),
    journal: Vec<JournalEntry>,
    cache_file: HashMap<FileKey, Arc<Answer>>,
    /// The folder of a real cache file, which holds only the keys of `--once`.
    folder: tempfile::TempDir,
    /// By step, the values that the service has got, each with the id of its request.
    pub side_effects: BTreeMap<usize, Vec<(u64, u64)>>,
}

/// Something that another thread would be doing.
enum Task {
    Command(Command),
    Hop(Ticket, Box<Job>),
    Deliver(Event),
}

struct Run {
    pipeline: Pipeline,
    scheduler: Scheduler<Box<Job>>,
    scanner: Scanner,
    store: Option<Store>,
    memory: &'static MemoryBudget,
    tasks: Vec<Task>,
    writes: VecDeque<WriteBatch>,
    now: Instant,
    read: usize,
    chunks: u64,
    requests: u64,
    /// For each step, how many side effects are unfinished, and the order of the latest one.
    unfinished: Vec<(usize, u64)>,
}

struct Unobserved;

impl HopObserver for Unobserved {
    fn may_send(&self, _: &Url) -> bool {
        true
    }

    fn attempted(&self, _: &Attempt) {}

    fn failure_of(&self, _: &crate::response::Answer) -> Option<crate::failure::Failure> {
        None
    }

    fn answered(&self, _: &Response, _: bool) {}
}

impl<'a> Simulation<'a> {
    pub fn new(
        plan: &'static Plan,
        records: &'a [Value],
        rng: &'a mut Rng,
        coverage: &'a mut Coverage,
    ) -> Self {
        Self {
            plan,
            records,
            rng,
            coverage,
            output: Vec::new(),
            checkpoint: Default::default(),
            journal: Vec::new(),
            cache_file: HashMap::new(),
            folder: tempfile::tempdir().unwrap(),
            side_effects: BTreeMap::new(),
        }
    }

    /// Runs from the checkpoint. Says whether the job is done.
    pub fn run(&mut self) -> bool {
        let mut run = self.start();
        let killed_after = if self.plan.resume && self.rng.u8(..4) > 0 {
            self.rng.usize(..150)
        } else {
            usize::MAX
        };
        for _ in 0..killed_after {
            self.tick(&mut run);
            if run.pipeline.is_done()
                && run.writes.is_empty()
                && !run.pipeline.committer.is_writing()
            {
                return true;
            }
            // A pending `Scan` does not count as work. The input may fall silent at any time, so
            // the records in the window must be able to finish without more input.
            let is_busy = run
                .tasks
                .iter()
                .any(|task| !matches!(task, Task::Command(Command::Scan)));
            let wake_at = run
                .pipeline
                .wake_at
                .into_iter()
                .chain(run.scheduler.next_wakeup())
                .min();
            if !is_busy
                && run
                    .pipeline
                    .step_awaited()
                    .is_some_and(|step| run.scheduler.shortage(step).is_some())
            {
                self.coverage.shortages += 1;
                return false;
            }
            assert!(
                is_busy || wake_at.is_some() || run.pipeline.window().is_empty(),
                "the window waits for nothing"
            );
            if run.tasks.is_empty() || wake_at.is_some() && self.rng.u8(..30) == 0 {
                run.now = run.now.max(wake_at.expect("the run waits for nothing"));
                continue;
            }
            let task = run.tasks.swap_remove(self.rng.usize(..run.tasks.len()));
            self.perform(task, &mut run);
        }
        self.coverage.kills += 1;
        false
    }

    fn start(&mut self) -> Run {
        let plan = self.plan;
        let (progress, length) = self.checkpoint.clone();
        self.output.truncate(length);
        if !progress.within.is_empty() {
            self.coverage.resumes_inside_records += 1;
        }
        let is_unwritten = |entry: &&JournalEntry| progress.is_before(entry.record, &entry.item);
        let earlier = EarlierRuns::new(
            &progress,
            None,
            self.journal.iter().filter(is_unwritten).cloned().collect(),
        );
        let pool = &*Box::leak(Box::default());
        let scanner = Scanner::new(plan, &progress, pool);
        let read = progress.records as usize;
        let mut pipeline = Pipeline::new(plan, progress, earlier, pool);
        let window = &mut pipeline.driver.window;
        window.read_ahead = [1, 5_000, 30_000, 1 << 20][self.rng.usize(..4)];
        window.memory_bound = 4 * window.read_ahead;
        for step_queue in pipeline.driver.side_effects.steps.values_mut() {
            step_queue.most_ahead = [1, 3, 256][self.rng.usize(..3)];
        }
        let mut policies = vec![Policy::default(); plan.program.steps.len()];
        for endpoint in plan.program.endpoints() {
            policies[endpoint.step] = endpoint.policy.clone();
        }
        Run {
            pipeline,
            unfinished: vec![(0, 0); policies.len()],
            scheduler: Scheduler::new(policies, plan.allowance, self.rng.u64(..)),
            scanner,
            store: None,
            memory: Box::leak(Box::default()),
            tasks: vec![Task::Command(Command::Scan), Task::Command(Command::Scan)],
            writes: VecDeque::new(),
            now: Instant::now(),
            read,
            chunks: 0,
            requests: 0,
        }
    }

    fn tick(&mut self, run: &mut Run) {
        let pressure = Pressure {
            jobs: run.scheduler.jobs(),
            ..Pressure::default()
        };
        for command in run.pipeline.tick(pressure, true, run.now) {
            match command {
                Command::Fetch(origin, job) => {
                    let step = job.endpoint.step;
                    let policy = &job.endpoint.policy;
                    if policy.side_effects {
                        let (unfinished, last) = run.unfinished[step];
                        assert!(unfinished < policy.jobs, "too many side effects at once");
                        let is_in_order =
                            job.order >= last || may_be_passed(self.plan, job.endpoint);
                        assert!(is_in_order, "side effects are out of order");
                        run.unfinished[step] = (unfinished + 1, job.order);
                    }
                    run.scheduler.submit(step, job.order, origin, job, run.now);
                }
                Command::Write(batch) => {
                    run.writes.push_back(batch);
                    run.tasks.push(Task::Deliver(Event::Written));
                }
                Command::KeepProbe(probe) => run.scheduler.add_probe(
                    probe.endpoint.step,
                    probe.origin().unwrap(),
                    probe,
                    run.now,
                ),
                Command::Report(..) | Command::Log(_) => {}
                // A run that is killed may hold claims.
                Command::Warn(warning) => assert!(
                    self.plan.program.has_claims && warning.contains("may have been sent"),
                    "{warning}"
                ),
                Command::Claim(step, transaction) => {
                    let open = || Store::open(&self.folder.path().join("cache"), 1 << 20).unwrap();
                    let results = run
                        .store
                        .get_or_insert_with(open)
                        .claim(&transaction)
                        .unwrap();
                    if !transaction.wanted.is_empty() {
                        self.coverage.claims += 1;
                        run.tasks.push(Task::Deliver(Event::Claimed(step, results)));
                    }
                }
                Command::Journal(entry) => self.journal.push(entry),
                command => run.tasks.push(Task::Command(command)),
            }
        }
        run.scheduler.set_demand(run.pipeline.demand.clone());
        while let Some((ticket, job)) = run.scheduler.admit(run.now) {
            run.requests += 1;
            assert!(
                self.plan
                    .allowance
                    .max_requests
                    .is_none_or(|most| run.requests <= most)
            );
            run.tasks.push(Task::Hop(ticket, job));
        }
        while let Some(event) = run.scheduler.next_event() {
            match event {
                HostEvent::GaveUp { job, unsent } => {
                    self.complete(job.first().requester.question, job.give_up(unsent), run)
                }
                HostEvent::Wait(_) | HostEvent::Back(..) => {}
                HostEvent::Stop(reason) => panic!("{reason}"),
            }
        }
    }

    fn perform(&mut self, task: Task, run: &mut Run) {
        let event = match task {
            Task::Hop(ticket, job) => return self.send(ticket, job, run),
            Task::Deliver(Event::Written) => {
                let batch = run.writes.pop_front().unwrap();
                self.output.extend(&batch.parts[0]);
                // As in a real run, only some writes move the checkpoint.
                if let Some(progress) = batch.after
                    && self.rng.u8(..4) > 0
                {
                    self.checkpoint = (progress, self.output.len());
                }
                Event::Written
            }
            Task::Deliver(event) => event,
            Task::Command(Command::Scan) => {
                let first = run.read;
                run.read = self.records.len().min(first + self.rng.usize(1..20));
                run.chunks += 1;
                let scan = || {
                    run.scanner.scan(
                        &chunk_of(&self.records[first..run.read]),
                        first as u64,
                        run.now,
                    )
                };
                Event::Scanned(run.chunks - 1, Ok((first < run.read).then(scan)))
            }
            Task::Command(Command::ReadCache(requests)) => Event::CacheRead(self.look_up(requests)),
            Task::Command(Command::Save(jobs)) => Event::Saved(
                jobs.iter()
                    .map(|job| (job.record, self.save(job)))
                    .collect(),
            ),
            Task::Command(Command::Share(answer)) => return run.scanner.learn(&answer),
            Task::Command(_) => panic!("an unexpected command"),
        };
        run.pipeline.handle(event, run.now);
    }

    fn send(&mut self, ticket: Ticket, mut job: Box<Job>, run: &mut Run) {
        job.seal();
        let question = job.first().requester.question;
        let ids = Vec::from_iter(job.requests.iter().map(|request| request.requester.id.0));
        let send = &mut |hop: &Hop| {
            if question.has_side_effects() {
                let sent = self.side_effects.entry(question.step()).or_default();
                sent.extend(ids.iter().copied().zip(service::values_in(hop.url)));
            }
            Ok(service::respond(hop.url))
        };
        let wants_probe = ticket.wants_probe;
        let (result, end) = job.run(&mut HopContext {
            send,
            observer: &Unobserved,
            memory: run.memory,
            wants_probe,
        });
        if let Some(end) = end {
            self.complete(question, end, run);
        }
        run.now += Duration::from_micros(100);
        run.scheduler.finish(ticket, result, run.now);
    }

    fn complete(&mut self, question: &'static Question, mut end: JobEnd<Requester>, run: &mut Run) {
        assert!(
            end.again.is_empty(),
            "the service answers every value of a batch"
        );
        let completion = Completion::of(question, &mut end);
        self.journal.extend(completion.receipts().cloned());
        for (values, answer) in &completion.to_store {
            self.cache_file
                .insert(question.file_key(values, &mut Vec::new()), answer.clone());
        }
        if question.has_side_effects() {
            run.unfinished[question.step()].0 -= 1;
        }
        run.tasks.push(Task::Deliver(Event::Completed(completion)));
    }

    fn look_up(&mut self, requests: Vec<NewRequest>) -> Findings {
        let mut findings = Findings::default();
        for new in requests {
            let question = new.question();
            let Some(answer) = self
                .cache_file
                .get(&question.file_key(&new.request.values, &mut Vec::new()))
            else {
                findings.misses.push((new, false));
                continue;
            };
            self.coverage.cache_hits += 1;
            let outcome = question.read(answer).into();
            let hit = Delivery::new(
                &new.request.requester,
                outcome,
                Some(answer.clone()),
                Duration::from_secs(3600),
            );
            findings.hits.push((new, hit));
        }
        findings
    }

    fn save(&mut self, job: &SaveJob) -> Result<(), SaveError> {
        self.coverage.saves += 1;
        if self.rng.u8(..20) == 0 {
            self.coverage.lost_downloads += 1;
            return Err(SaveError::Lost);
        }
        let mut values = job
            .files
            .iter()
            .map(|(_, path)| path.rsplit('/').next().unwrap().parse().unwrap());
        if values.any(is_unsavable) {
            return Err(SaveError::Failed(Failure::new(Kind::Save, "no room")));
        }
        Ok(())
    }
}

fn chunk_of(records: &[Value]) -> Chunk {
    let mut bytes = Vec::new();
    let mut frames = Vec::new();
    for record in records {
        let start = bytes.len();
        bytes.extend(record.to_string().bytes());
        frames.push(Frame {
            range: start..bytes.len(),
            line: 1,
            kind: FrameKind::Whole,
        });
    }
    Chunk {
        file: "in".into(),
        bytes: bytes.into(),
        frames,
        consumed: 0,
    }
}

/// Whether the side effects of later records may pass those of a record that waits for a lock.
pub fn may_be_passed(plan: &Plan, endpoint: &Endpoint) -> bool {
    let is_upsert = |step: &crate::operation::Step| step.last_upsert_write.is_some();
    (plan.program.steps.iter().any(is_upsert) || plan.program.has_claims)
        && (endpoint.policy.jobs > 1 || endpoint.batching.is_some())
}
