//! Random jobs against a plain model. Each job meets faults, is stopped and resumed at random, and
//! has its failed file fed back until that is empty. A *round* is all the runs on one input file.
//!
//! `ENRICH_MODEL_SEEDS` names other seeds than the usual ones, as `17` or `0..2000`.

mod checks;
mod expected;
mod job;
mod job_file;
mod service;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::support::{DEADLINE, Output, Scratch};
use checks::{Round, records_of};
use job::Job;
use service::Service;
use world::World;

const USUAL_SEEDS: Range<u64> = 0..36;
/// A job mostly waits, so several run at once.
const THREADS: usize = 6;
/// These bounds are far above what any job needs. They end one that makes no progress.
const MOST_ROUNDS: usize = 12;
const MOST_RUNS_IN_A_ROUND: usize = 40;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("ENRICH_MODEL_SEEDS") else {
        return USUAL_SEEDS;
    };
    let number = |text: &str| text.parse().expect("ENRICH_MODEL_SEEDS is N or N..M");
    match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn random_jobs_write_and_send_what_the_model_says() {
    let (remaining, failed) = (Mutex::new(seeds()), Mutex::new(Vec::new()));
    let totals = Mutex::new(Totals::default());
    let next_seed = || remaining.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next_seed() {
            let mut case = Case::new(seed);
            match catch_unwind(AssertUnwindSafe(|| case.run_and_check())) {
                Ok(()) => totals.lock().unwrap().add(&case),
                Err(panic) => {
                    let cause = panic.downcast_ref::<String>().map_or("", String::as_str);
                    println!(
                        "=== seed {seed}\n{}\n=== seed {seed} failed: {cause}\n",
                        case.transcript
                    );
                    failed.lock().unwrap().push(seed);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(work);
        }
    });
    println!("{:?}", totals.lock().unwrap());
    let mut failed = failed.into_inner().unwrap();
    failed.sort();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

/// How much the jobs that passed have been through.
#[derive(Debug, Default)]
struct Totals {
    jobs: usize,
    rounds: usize,
    runs: usize,
    kills: usize,
    writes: usize,
}

impl Totals {
    fn add(&mut self, case: &Case) {
        let service = case.service.state();
        self.jobs += 1;
        self.rounds += service.runs.last().unwrap().round + 1;
        self.runs += service.runs.len();
        self.kills += service.runs.iter().filter(|run| run.was_killed).count();
        self.writes += service.log.len();
    }
}

/// How a run is stopped early.
#[derive(Clone, Copy, Debug)]
enum Stop {
    Kill {
        after_requests: usize,
    },
    Interrupt {
        after_requests: usize,
    },
    /// A flag such as `--max-requests`, with its value.
    Flag(&'static str, usize),
}

/// One job, from its first run to its last.
struct Case {
    job: Job,
    world: World,
    random: Rng,
    service: Service,
    dir: Scratch,
    /// The files, commands and messages so far, to be shown if the job fails.
    transcript: String,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (job, world) = (Job::random(&mut random), World { seed });
        let service = Service::start(world, job.has_login);
        let text = job_file::job_file(&job, &service.server.origin());
        let dir = Scratch::new();
        dir.write("job.json", &text);
        Self {
            job,
            world,
            random,
            service,
            dir,
            transcript: format!("--- job.json\n{text}"),
        }
    }

    fn run_and_check(&mut self) {
        let rounds = self.feed_back_until_nothing_fails();
        let service = self.service.state();
        let expected = expected::expected(&self.job, self.world, &checks::lost_batches(&service));
        checks::check_bodies(&expected, &service);
        checks::check_repeats(&expected, &service);
        checks::check_idempotency_keys(&service);
        checks::check_outputs(&self.job, &expected, &rounds);
    }

    fn feed_back_until_nothing_fails(&mut self) -> Vec<Round> {
        let (extension, output_extension) =
            (self.job.input_extension(), self.job.output_extension());
        let mut input = format!("input.{extension}");
        self.dir.write(&input, self.job.input());
        let mut rounds = Vec::new();
        for round in 0..MOST_ROUNDS {
            self.transcript += &format!("--- {input}\n{}", self.dir.read(&input));
            let output = format!("output-{round}.{output_extension}");
            let failed = format!("failed-{round}.{extension}");
            let unmatched = format!("unmatched-{round}.{output_extension}");
            let mut files = vec![&input, "-o", &output, "--failed", &failed];
            if self.job.takes_out_unmatched {
                files.extend(["--unmatched", &unmatched]);
            }
            let last = self.run_round(round, &files);
            // The job file names the file of routed records, so each round has the same one.
            let routed = format!("routed.{output_extension}");
            rounds.push(Round {
                output: self.text_of(&output),
                routed: self.text_of(&routed),
                unmatched: self.text_of(&unmatched),
            });
            std::fs::remove_file(self.dir.path(&routed)).ok();
            if records_of(&self.text_of(&failed), extension).is_empty() {
                last.assert_code(0);
                return rounds;
            }
            if !self.job.ignores_errors {
                last.assert_code(1);
            }
            input = failed;
        }
        panic!("records still fail after {MOST_ROUNDS} rounds");
    }

    fn text_of(&self, name: &str) -> String {
        if !self.dir.exists(name) {
            return String::new();
        }
        self.dir.read(name)
    }

    /// Runs the job on one input until it reaches the end, and returns the last run.
    fn run_round(&mut self, round: usize, files: &[&str]) -> Output {
        let mut stops = self.random_stops();
        for _ in 0..MOST_RUNS_IN_A_ROUND {
            let stop = stops.pop();
            let output = self.run(round, files, stop);
            // Even a run that is left alone stops after ten side effects in a row have failed alike.
            match (output.code(), stop) {
                (0 | 1, Some(Stop::Flag("--limit", _))) => {}
                (0 | 1, _) => return output,
                (3, _) | (137, Some(Stop::Kill { .. })) | (130, Some(Stop::Interrupt { .. })) => {}
                _ => panic!("an unexpected exit{output}"),
            }
        }
        panic!("round {round} has not ended after {MOST_RUNS_IN_A_ROUND} runs");
    }

    fn random_stops(&mut self) -> Vec<Stop> {
        if self.random.u8(..6) > 0 {
            let count = self.random.choice([0, 1, 1, 2, 4]).unwrap();
            return Vec::from_iter((0..count).map(|_| self.random_stop()));
        }
        // The job creeps on by a record at a time. In between, a run stops while it is still finding
        // its place, and must not spoil the checkpoint. Stops are taken from the end.
        let mut stops = Vec::new();
        for limit in (1..=4).rev() {
            stops.push(Stop::Flag("--max-requests", self.random.usize(1..=4)));
            stops.push(Stop::Flag("--limit", limit));
        }
        stops
    }

    fn random_stop(&mut self) -> Stop {
        let most = self.random.choice([4, 12, 40]).unwrap();
        let after_requests = self.random.usize(..most);
        match self.random.u8(..9) {
            0..4 => Stop::Kill { after_requests },
            4 | 5 => Stop::Interrupt { after_requests },
            6 => Stop::Flag("--max-requests", after_requests + 1),
            7 => Stop::Flag("--limit", after_requests + 1),
            _ => Stop::Flag("--max-failures", self.random.usize(1..=3)),
        }
    }

    fn run(&mut self, round: usize, files: &[&str], stop: Option<Stop>) -> Output {
        let mut args = [
            &["--config", "job.json", "--resume"],
            files,
            &self.job.flags,
        ]
        .concat();
        let value;
        if let Some(Stop::Flag(flag, number)) = stop {
            value = number.to_string();
            args.extend([flag, &value]);
        }
        self.transcript += &format!("$ enrich {}  # stop: {stop:?}\n", args.join(" "));
        self.service.start_run(round);
        let (server, started) = (&self.service.server, Instant::now());
        let before = server.count();
        let mut running = self.dir.enrich(&args).spawn();
        if let Some(Stop::Kill { after_requests } | Stop::Interrupt { after_requests }) = stop {
            while server.count() < before + after_requests && running.is_running() {
                assert!(started.elapsed() < DEADLINE, "the run hangs");
                std::thread::sleep(Duration::from_micros(200));
            }
            // With no request to wait for, the stop comes during the start, or the recovery from the last.
            let longest = if after_requests == 0 { 30_000 } else { 2_000 };
            std::thread::sleep(Duration::from_micros(self.random.u64(..longest)));
        }
        let output = match stop {
            Some(Stop::Kill { .. }) => running.kill(),
            Some(Stop::Interrupt { .. }) if running.is_running() => {
                running.interrupt();
                running.finish()
            }
            _ => running.finish(),
        };
        let mut service = self.service.state();
        let run = service.runs.len() - 1;
        service.runs[run].was_killed = output.code() == 137;
        service.runs[run].reached_max_failures =
            output.stderr.contains("--max-failures was reached");
        self.transcript += &format!("{}run {run}: exit {}\n", output.stderr, output.code());
        output
    }
}
