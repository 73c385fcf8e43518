//! `--stats`, `--log` and the summary.

use serde_json::{Value, json};

use super::{echo, key_of, lines_in, records};
use crate::support::{Output, Reply, Server, enrich, wait_until};

/// An answer, its repeat, a retry, a miss, a failure and a skip.
fn mixed_run(args: &[&str]) -> Output {
    let server = Server::start(|request| match (key_of(request), request.repeat) {
        (2, 0) => Reply::status(500),
        (3, _) => Reply::status(404),
        (4, _) => Reply::status(400),
        _ => echo(request).after_ms(20),
    });
    let input = records(1..=1) + &records(1..=4) + "{}\n";
    let command = enrich(&[&server.url("/${.k}"), "-s", "r", "--miss", "404"]);
    let output = command.args(args).stdin(input).run();
    output.assert_code(1);
    assert_eq!(server.count(), 5);
    output
}

fn events(log: &str) -> Vec<Value> {
    let events = log.lines().map(serde_json::from_str);
    events.collect::<Result<_, _>>().unwrap()
}

#[test]
fn stats_count_each_record_and_request_once() {
    let output = mixed_run(&["--stats", "stats"]);
    let stats: Value = serde_json::from_str(&output.dir.read("stats")).unwrap();
    assert_eq!(stats["steps"].as_array().unwrap().len(), 1);
    for figures in [&stats, &stats["steps"][0]] {
        let outcomes = ["records", "enriched", "skipped", "unmatched", "failed"];
        assert_eq!(outcomes.map(|name| &figures[name]), [6, 3, 1, 1, 1]);
        let traffic = ["requests", "retries", "cache_hits"];
        assert_eq!(traffic.map(|name| &figures[name]), [5, 1, 1]);
        assert!(figures["seconds"].as_f64().unwrap() >= 0.04);
        let latency = ["p50", "p90", "p99", "max"].map(|name| figures["latency_ms"][name].as_f64());
        assert!(latency.is_sorted() && latency[0].is_some() && latency[3] > Some(18.0));
    }
}

#[test]
fn the_log_has_each_attempt_and_outcome_under_the_record_s_uuid() {
    let output = mixed_run(&["--log", "log", "-q"]);
    let events = events(&output.assert_stderr_empty().dir.read("log"));
    let story = |line: u64| -> Value {
        let own: Vec<_> = events
            .iter()
            .filter(|event| event["line"] == line)
            .collect();
        assert!(own.iter().all(|event| event["uuid"] == own[0]["uuid"]));
        let told = own.iter().map(|event| match event["event"].as_str() {
            Some("attempt") => event["status"].clone(),
            _ => event["outcome"].clone(),
        });
        told.collect()
    };
    assert_eq!(
        Value::from_iter((1..=6).map(story)),
        json!([
            [200, "enriched"],
            ["enriched"],
            [500, 200, "enriched"],
            [404, "unmatched"],
            [400, "failed"],
            ["skipped"]
        ])
    );
}

#[test]
fn the_log_can_be_followed_and_its_uuid_is_the_one_sent() {
    let server = Server::echo();
    let mut running = enrich(&[&server.url("/${.k}?id=${@uuid}"), "--log", "log"]).spawn();
    running.send(records(1..=1));
    wait_until("the log", || lines_in(&running.dir, "log") == 2);
    let sent = server.only_request().query("id").unwrap();
    assert_eq!(events(&running.dir.read("log"))[1]["uuid"], sent);
}

#[test]
fn a_failure_brings_the_summary_and_no_progress_line_reaches_a_pipe() {
    mixed_run(&[])
        .assert_stderr_has("6 records: 3 enriched, 1 skipped, 1 unmatched, 1 failed; 5 requests")
        .assert_stderr_lacks("\r")
        .assert_stderr_lacks("\x1b");
}
