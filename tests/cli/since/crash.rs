//! Kills nightly jobs at random moments, while their lists grow.
//!
//! `ENRICH_CRASH_ROUNDS` sets the number of rounds of each test. A round's number is its seed.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};

use crate::long_jobs::crash_rounds;
use crate::support::{Command, Output, Reply, Request, Scratch, Server};

const NIGHTS: usize = 4;
const PAGE: u64 = 5;

/// A service with the items from 1 to `count`, of which three at a time have the same `at`.
struct Service {
    server: Server,
    count: Arc<AtomicU64>,
    /// Each full page that is served adds an item, until there are this many.
    grows_to: Arc<AtomicU64>,
    dir: Scratch,
    random: fastrand::Rng,
    kills: usize,
}

impl Service {
    fn new(seed: u64) -> Self {
        let (count, grows_to) = (Arc::<AtomicU64>::default(), Arc::<AtomicU64>::default());
        let (shared, most) = (count.clone(), grows_to.clone());
        let server = Server::start(move |request| {
            let count = shared.load(SeqCst);
            let body = answer(request, count);
            let is_full_page = body["items"].get(PAGE as usize - 1).is_some();
            if is_full_page && count < most.load(SeqCst) {
                shared.fetch_add(1, SeqCst);
            }
            Reply::json(body).after(Duration::from_micros(request.number as u64 % 5 * 300))
        });
        Self {
            server,
            count,
            grows_to,
            dir: Scratch::new(),
            random: fastrand::Rng::with_seed(seed),
            kills: 0,
        }
    }

    fn command(&self, job: &Value) -> Command {
        self.dir.write("job.json", job.to_string());
        let base = self.server.origin();
        self.dir
            .enrich(&["-n", "--config", "job.json", "--base-url", &base])
    }

    /// Runs the job until it is killed, unless it finishes first.
    fn crash(&mut self, job: &Value) -> Output {
        // Waiting for no request puts the kill in the start-up, or in the recovery from the last.
        let requests = self.random.usize(..4).min(1) * self.random.usize(1..12);
        let goal = self.server.count() + requests;
        let mut running = self.command(job).spawn();
        while self.server.count() < goal && running.is_running() {
            std::thread::sleep(Duration::from_micros(200));
        }
        let longest = [1_000, 5_000, 30_000][self.random.usize(..3)];
        std::thread::sleep(Duration::from_micros(self.random.u64(..longest)));
        let output = running.kill();
        assert!([0, 137].contains(&output.code()), "{output}");
        self.kills += usize::from(output.code() == 137);
        output
    }

    /// Runs the nights, any of which may be left unfinished, and then the job twice on a list that
    /// stands still. Returns what all the runs printed, less any line that a kill cut short.
    fn nights(&mut self, job: &Value) -> String {
        let mut printed = String::new();
        let mut keep = |output: Output| {
            printed.extend(
                output
                    .text()
                    .split_inclusive('\n')
                    .filter(|line| line.ends_with('\n')),
            )
        };
        for _ in 0..NIGHTS {
            let count = self.count.fetch_add(self.random.u64(5..30), SeqCst);
            self.grows_to.store(count + 40, SeqCst);
            for _ in 0..self.random.usize(1..=3) {
                keep(self.crash(job));
            }
        }
        self.grows_to.store(0, SeqCst);
        for _ in 0..2 {
            let output = self.command(job).run();
            output.assert_code(0);
            keep(output);
        }
        printed
    }

    fn all_ids(&self) -> Vec<u64> {
        Vec::from_iter(1..=self.count.load(SeqCst))
    }
}

fn answer(request: &Request, count: u64) -> Value {
    let number = |name| request.query(name).map_or(0, |text| text.parse().unwrap());
    let item = |id: u64| json!({"id": id, "at": id / 3});
    match request.path() {
        "/newest" => {
            let ids = (1..=count).rev().filter(|id| id / 3 >= number("since"));
            let page = ids.skip(number("offset") as usize).take(PAGE as usize);
            json!({"items": Vec::from_iter(page.map(item))})
        }
        "/log" => {
            let last = count.min(number("after") + PAGE);
            let page = (number("after") + 1..=last).map(item);
            json!({"items": Vec::from_iter(page), "next": last})
        }
        _ => json!(["a", "b"]),
    }
}

fn newest_first() -> Value {
    json!({
        "url": "/newest?offset=${@offset}",
        "query": "since=${@since}", "split": ".items", "since": ".at",
    })
}

fn log() -> Value {
    json!({
        "url": "/log", "query": "after=${@cursor}",
        "next": ".next", "split": ".items", "since": "@cursor",
    })
}

fn to_file(steps: Value) -> Value {
    json!({"steps": steps, "cache": "c.db", "output": "out", "resume": true})
}

fn sorted_ids(lines: &str) -> Vec<u64> {
    let mut ids = super::ids(lines);
    ids.sort();
    ids
}

fn for_each_round(check: impl Fn(u64, &mut Service)) {
    let mut kills = 0;
    for seed in 0..crash_rounds() {
        let mut service = Service::new(seed);
        check(seed, &mut service);
        kills += service.kills;
    }
    assert!(kills > 0);
    println!("{} rounds, {kills} kills", crash_rounds());
}

#[test]
fn a_file_gets_each_item_exactly_once() {
    for_each_round(|seed, service| {
        let list = if seed % 2 == 0 { newest_first() } else { log() };
        service.nights(&to_file(json!([list])));
        let written = sorted_ids(&service.dir.read("out"));
        assert_eq!(written, service.all_ids(), "seed {seed}");
    });
}

#[test]
fn a_file_gets_each_child_exactly_once() {
    for_each_round(|seed, service| {
        let list = if seed % 2 == 0 { newest_first() } else { log() };
        let children =
            json!({"url": "/children/${.id}", "split": ".", "set_key": "child", "jobs": 2});
        service.nights(&to_file(json!([list, children])));
        let twice = Vec::from_iter(service.all_ids().into_iter().flat_map(|id| [id, id]));
        let written = service.dir.read("out");
        assert_eq!(sorted_ids(&written), twice, "seed {seed}");
        assert_eq!(written.matches("\"b\"").count(), twice.len() / 2);
    });
}

#[test]
fn only_a_write_in_flight_is_sent_again() {
    for_each_round(|seed, service| {
        let list = if seed % 2 == 0 { newest_first() } else { log() };
        let write = json!({"url": "/post/${.id}", "method": "POST", "set_key": "r"});
        service.nights(&to_file(json!([list, write])));
        let written = sorted_ids(&service.dir.read("out"));
        assert_eq!(written, service.all_ids(), "seed {seed}");
        let mut posts = HashMap::<_, usize>::new();
        for request in service.server.requests() {
            if request.method == "POST" {
                *posts.entry(request.target).or_default() += 1;
            }
        }
        assert_eq!(posts.len(), written.len(), "seed {seed}");
        let repeats = posts.values().sum::<usize>() - posts.len();
        assert!(repeats <= service.kills, "seed {seed}: {repeats} repeats");
    });
}

#[test]
fn stdout_loses_no_item() {
    for_each_round(|seed, service| {
        let list = if seed % 2 == 0 { newest_first() } else { log() };
        let printed = service.nights(&json!({"steps": [list], "cache": "c.db"}));
        let mut ids = sorted_ids(&printed);
        ids.dedup();
        assert_eq!(ids, service.all_ids(), "seed {seed}");
    });
}

#[test]
fn a_job_that_starts_over_always_leaves_a_whole_output() {
    let job = json!({
        "url": "/log", "query": "after=${@cursor}",
        "next": ".next", "split": ".items", "output": "out", "resume": true,
    });
    for_each_round(|seed, service| {
        service.count.store(20, SeqCst);
        service.command(&job).run().assert_code(0);
        for night in 2..=NIGHTS as u64 {
            service.count.store(20 * night, SeqCst);
            for _ in 0..3 {
                service.crash(&job);
                let ids = super::ids(&service.dir.read("out"));
                let is_whole = [20 * night - 20, 20 * night].contains(&(ids.len() as u64));
                assert!(is_whole && ids.is_sorted_by(|a, b| a < b), "seed {seed}");
            }
            service.command(&job).run().assert_code(0);
            assert_eq!(super::ids(&service.dir.read("out")), service.all_ids());
        }
    });
}
