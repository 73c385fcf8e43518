//! `--budget` over the runs of a job, and what each request reserves of it.

use serde_json::json;

use super::{RESUME, answer, enriched, key, lookup, records, with_input};
use crate::support::{Command, Reply, Scratch, Server};

fn job(dir: &Scratch, server: &Server, budget: &str) -> Command {
    lookup(dir, server, &RESUME).args(&["--cost", ".usage", "--budget", budget])
}

#[test]
fn a_kill_loses_neither_the_unwritten_answers_nor_the_requests_in_flight() {
    let server = Server::start(|request| match (key(request), request.repeat) {
        (5 | 19, 0) => Reply::silence(),
        _ => answer(request),
    });
    let dir = with_input(0..20);
    let running = job(&dir, &server, "1000").spawn();
    server.wait_for_requests(20);
    running.kill();
    job(&dir, &server, "200")
        .run()
        .assert_code(3)
        .assert_stderr_has("200 is spent, and the next may cost 10");
    assert_eq!(server.count(), 20);
    job(&dir, &server, "400").run().assert_code(0);
    assert_eq!(dir.read("out"), enriched(0..20));
}

#[test]
fn a_job_that_has_finished_gets_a_new_budget_once() {
    let server = Server::start(|request| match key(request) {
        3 => Reply::silence(),
        _ => answer(request),
    });
    let dir = with_input(0..3);
    job(&dir, &server, "30").run().assert_code(0);
    dir.write("in", records(0..9));
    // The requests time out, so no record is written, and the checkpoint still says "finished".
    for _ in 0..2 {
        job(&dir, &server, "10")
            .args(&["--timeout", "2s"])
            .run()
            .assert_code(3)
            .assert_stderr_has("10 is spent");
        assert_eq!((dir.read("out"), server.count()), (enriched(0..3), 4));
    }
}

#[test]
fn a_run_without_a_budget_counts_towards_a_later_one() {
    let (server, dir) = (Server::start(answer), with_input(0..20));
    lookup(&dir, &server, &RESUME)
        .args(&["--cost", ".usage", "--max-requests", "6"])
        .run()
        .assert_code(3);
    job(&dir, &server, "80").run().assert_code(3);
    assert_eq!((dir.read("out"), server.count()), (enriched(0..8), 8));
}

#[test]
fn a_checkpoint_without_the_line_for_spending_gives_the_cost_of_its_summary() {
    let (server, dir) = (Server::start(answer), with_input(0..20));
    job(&dir, &server, "60").run().assert_code(3);
    let checkpoint = dir.read("out.checkpoint");
    let older: String = checkpoint.split_inclusive('\n').take(6).collect();
    assert!(older.len() < checkpoint.len());
    dir.write("out.checkpoint", older);
    job(&dir, &server, "80").run().assert_code(3);
    assert_eq!((dir.read("out"), server.count()), (enriched(0..8), 8));
}

#[test]
fn large_bodies_after_small_ones_are_not_sent_together() {
    let server = Server::start(|request| {
        let usage = if request.text().len() < 5000 { 1 } else { 100 };
        Reply::json(json!({"usage": usage})).after_ms(10)
    });
    let dir = Scratch::new();
    let mut input = String::new();
    for number in 100..180 {
        let text = number
            .to_string()
            .repeat(if number < 140 { 1 } else { 2000 });
        let file = format!("{number}.txt");
        dir.write(&file, &text);
        input += &format!("{}\n", json!({"text": text, "file": file}));
    }
    dir.write("in", input);
    for body in [["--body", "${.text}"], ["-T", "${.file}"]] {
        let before = server.count();
        dir.enrich(&[&server.url("/q"), "in", "--lookup", "--set", "u=.usage"])
            .args(&body)
            .args(&["--cost", ".usage", "--budget", "300"])
            .run()
            .assert_code(3)
            .assert_stderr_has("240 is spent");
        assert_eq!(server.count() - before, 42);
    }
}
