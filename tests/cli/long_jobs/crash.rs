//! Kills a job at random moments until it finishes, and compares it with an unbroken run.
//!
//! `ENRICH_CRASH_ROUNDS` sets the number of rounds of each test. A round's number is its seed.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use serde_json::json;

use super::assert_sound;
use crate::support::{Command, Reply, Request, Scratch, Server};

const RECORDS: usize = 120;
const JOBS: usize = 4;
const OUTPUTS: [&str; 3] = ["out", "failed", "unmatched"];

pub fn rounds() -> u64 {
    std::env::var("ENRICH_CRASH_ROUNDS").map_or(4, |rounds| rounds.parse().unwrap())
}

/// Has repeated keys, skipped records, a broken line, and records larger than a page.
fn input() -> String {
    let record = |line: usize| match line {
        50 => "{\"k\":".to_owned(),
        _ if line.is_multiple_of(17) => json!({ "line": line }).to_string(),
        _ => {
            json!({ "line": line, "k": line % 90, "pad": "x".repeat(line % 5 * 1500) }).to_string()
        }
    };
    (1..=RECORDS).map(|line| record(line) + "\n").collect()
}

fn answer(request: &Request) -> Reply {
    let key = super::key_of(request);
    let reply = match key % 10 {
        3 => Reply::status(404),
        7 if request.method == "POST" => Reply::status(400),
        _ => super::echo(request),
    };
    reply.after(Duration::from_micros(key as u64 % 7 * 300))
}

fn job(dir: &Scratch, server: &Server, args: &[&str]) -> Command {
    dir.enrich(&[&server.url("/${.k}"), "in", "-s", "r", "--miss", "404"])
        .args(&[
            "-o",
            "out",
            "--failed",
            "failed",
            "--unmatched",
            "unmatched",
        ])
        .args(args)
}

struct Round {
    dir: Scratch,
    requests: Vec<Request>,
    stderr: String,
    kills: usize,
}

/// Runs every round, checks its outputs, and leaves the rest to `check`.
fn crash_and_resume(args: impl Fn(u64) -> Vec<&'static str>, check: impl Fn(u64, Round)) {
    let unbroken = Scratch::new();
    unbroken.write("in", input());
    let server = Server::start(answer);
    job(&unbroken, &server, &args(0)).run().assert_code(1);
    assert!(OUTPUTS.iter().all(|name| !unbroken.bytes(name).is_empty()));

    let mut all_kills = 0;
    for seed in 0..rounds() {
        let mut random = fastrand::Rng::with_seed(seed);
        let (dir, server) = (Scratch::new(), Server::start(answer));
        dir.write("in", input());
        let command = || job(&dir, &server, &args(seed)).arg("--resume");
        let (mut stderr, mut kills) = (String::new(), 0);
        for _ in 0..random.usize(1..=5) {
            // Waiting for no request puts the kill in the start-up, or in the recovery from the last.
            let requests = if random.u8(..3) == 0 {
                0
            } else {
                random.usize(1..60)
            };
            let goal = server.count() + requests;
            let mut running = command().spawn();
            while server.count() < goal && running.is_running() {
                std::thread::sleep(Duration::from_micros(200));
            }
            let longest = if requests == 0 { 30_000 } else { 3_000 };
            std::thread::sleep(Duration::from_micros(random.u64(..longest)));
            let output = running.kill();
            assert!([1, 137].contains(&output.code()), "seed {seed}{output}");
            kills += usize::from(output.code() == 137);
            stderr += &output.stderr;
        }
        let output = command().run();
        assert_eq!(output.code(), 1, "seed {seed}{output}");
        stderr += &output.stderr;
        for name in OUTPUTS {
            assert!(
                dir.bytes(name) == unbroken.bytes(name),
                "seed {seed}: {name}"
            );
        }
        all_kills += kills;
        let requests = server.requests();
        check(
            seed,
            Round {
                dir,
                requests,
                stderr,
                kills,
            },
        );
    }
    assert!(all_kills > 0);
    println!("{} rounds, {all_kills} kills", rounds());
}

#[test]
fn lookups_end_as_an_unbroken_run_and_only_the_last_few_are_repeated() {
    let args = |_| vec!["--cache", "c.db", "--cache-ttl", "1d", "-j", "4"];
    crash_and_resume(args, |seed, round| {
        assert_sound(&round.dir, "c.db");
        let repeats = round.requests.iter().filter(|request| request.repeat > 0);
        // In flight, waiting to be stored, and being stored.
        assert!(repeats.count() <= round.kills * 3 * JOBS, "seed {seed}");
    });
}

#[test]
fn posts_end_as_an_unbroken_run_and_each_repeat_is_named() {
    let args = |seed| {
        let jobs = if seed % 2 == 0 { "1" } else { "4" };
        vec!["--body-key", "line", "-H", "X-Id: ${@uuid}", "-j", jobs]
    };
    crash_and_resume(args, |seed, round| {
        let mut ids = HashMap::new();
        for request in &round.requests {
            let (line, id) = (request.text(), request.header("X-Id"));
            assert_eq!(*ids.entry(line).or_insert(id), id, "seed {seed}");
            let named = |message: &&str| {
                message.contains(&format!("in:{line}:")) && message.contains("sent again")
            };
            assert!(
                round.stderr.lines().filter(named).count() >= request.repeat,
                "seed {seed}: line {line} was sent again unnamed\n{}",
                round.stderr
            );
        }
    });
}

/// A POST followed by a slow lookup, or else `--each` with DELETEs.
fn writing_job(dir: &Scratch, server: &Server, is_each: bool, jobs: usize) -> Command {
    let http = |settings| json!({"type": "http", "settings": settings});
    let config = match is_each {
        true => json!([http(
            json!({"key": "ids", "set_key": "r", "options": {"url": server.url("/write/${data}"), "method": "DELETE", "each": true, "jobs": jobs}})
        )]),
        false => json!([
            http(
                json!({"set_key": "job", "options": {"url": server.url("/write/${.n}"), "method": "POST", "jobs": jobs}})
            ),
            http(
                json!({"set_key": "r", "options": {"url": server.url("/slow/${.job.key}"), "jobs": 2}})
            ),
        ]),
    };
    let record = |n| json!({"n": n, "ids": [3 * n, 3 * n + 1, 3 * n + 2]}).to_string() + "\n";
    dir.write("c.json", config.to_string())
        .write("in", String::from_iter((0..40).map(record)));
    dir.enrich(&[
        "--config",
        "c.json",
        "in",
        "-o",
        "out",
        "--resume",
        "--max-wait",
        "1s",
    ])
}

#[test]
fn however_a_job_is_stopped_only_a_write_in_flight_is_sent_again() {
    let (mut stops, mut all_repeats) = ([0; 3], 0);
    for seed in 0..rounds() {
        let mut random = fastrand::Rng::with_seed(seed);
        let (is_each, jobs) = (seed % 2 == 0, [1, JOBS][seed as usize / 2 % 2]);
        let down_from = Arc::new(AtomicUsize::new(usize::MAX));
        let (limit, acted_on) = (down_from.clone(), Arc::new(AtomicUsize::new(0)));
        let writes = acted_on.clone();
        let server = Server::start(move |request| {
            if request.number >= limit.load(SeqCst) {
                return Reply::status(503);
            }
            let is_write = request.method != "GET";
            writes.fetch_add(is_write.into(), SeqCst);
            super::echo(request).after_ms(if is_write { 1 } else { 8 })
        });
        let (unbroken, dir) = (Scratch::new(), Scratch::new());
        writing_job(&unbroken, &server, is_each, jobs)
            .run()
            .assert_code(0);
        let (needed, mut kills) = (acted_on.swap(0, SeqCst), 0);
        let mut ways = [0, 1, 2];
        random.shuffle(&mut ways);
        for way in ways {
            let goal = server.count() + random.usize(1..25);
            down_from.store(if way == 2 { goal } else { usize::MAX }, SeqCst);
            let mut running = writing_job(&dir, &server, is_each, jobs).spawn();
            while server.count() < goal && running.is_running() {
                std::thread::sleep(Duration::from_micros(200));
            }
            std::thread::sleep(Duration::from_micros(random.u64(..3_000)));
            if way == 0 && running.is_running() {
                running.interrupt();
            }
            let output = if way == 1 {
                running.kill()
            } else {
                running.wait()
            };
            assert!(
                [0, [130, 137, 3][way]].contains(&output.code()),
                "seed {seed}{output}"
            );
            stops[way] += usize::from(output.code() != 0);
            kills += usize::from(output.code() == 137);
        }
        down_from.store(usize::MAX, SeqCst);
        writing_job(&dir, &server, is_each, jobs)
            .run()
            .assert_code(0);
        assert!(dir.bytes("out") == unbroken.bytes("out"), "seed {seed}");
        // Only a kill leaves requests in flight without an answer.
        let repeats = acted_on.load(SeqCst) - needed;
        assert!(repeats <= kills * jobs, "seed {seed}: {repeats} repeats");
        all_repeats += repeats;
    }
    assert!(stops.iter().all(|count| *count > 0));
    println!(
        "{} rounds, {stops:?} SIGINTs, SIGKILLs and outages, {all_repeats} repeats",
        rounds()
    );
}
