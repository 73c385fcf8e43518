//! Several HTTP steps in time: they overlap, share a host's pace, and keep the order.

use std::time::Duration;

use serde_json::json;

use super::{configured, lookup, step};
use crate::support::{Latch, Reply, Server, wait_until};

fn records(count: usize) -> Vec<String> {
    (0..count).map(|k| format!(r#"{{"k":{k}}}"#)).collect()
}

/// Answers with the key; the answer for `slow` waits for the latch.
fn holding(slow: &'static str, latch: &Latch) -> Server {
    let latch = latch.clone();
    Server::start(move |request| match request.last_segment() {
        key if key == slow => Reply::json(key).held(&latch),
        key => Reply::json(key),
    })
}

#[test]
fn later_records_pass_one_that_waits_and_come_out_in_order() {
    let latch = Latch::new();
    let (first, second) = (holding("1", &latch), Server::echo());
    let config = json!([
        lookup(first.url("/${.k}"), "a"),
        lookup(second.url("/${.a}"), "b")
    ]);
    let running = configured(config).lines(&records(10)).spawn();
    second.wait_for_requests(9);
    latch.release();
    let expected: Vec<_> = (0..10)
        .map(|k| format!(r#"{{"k":{k},"a":{k},"b":{{"key":"{k}"}}}}"#))
        .collect();
    running.finish().assert_code(0).assert_lines(&expected);
}

#[test]
fn a_step_with_side_effects_takes_records_in_input_order() {
    let latch = Latch::new();
    let (first, second) = (holding("1", &latch), Server::always(Reply::status(204)));
    let post = step(
        "http",
        json!({"options": {"url": second.url("/${.a}"), "method": "POST"}}),
    );
    let running = configured(json!([lookup(first.url("/${.k}"), "a"), post]))
        .lines(&records(5))
        .spawn();
    wait_until("the lookups and the first POST", || {
        first.count() == 5 && second.count() > 0
    });
    std::thread::sleep(Duration::from_millis(100));
    latch.release();
    running.finish().assert_code(0);
    assert_eq!(second.targets(), ["/0", "/1", "/2", "/3", "/4"]);
}

#[test]
fn steps_on_one_host_share_its_rate() {
    let server = Server::echo();
    let config = json!([
        lookup(server.url("/a/${.k}"), "a"),
        lookup(server.url("/b/${.k}"), "b")
    ]);
    let output = configured(config)
        .args(&["--rate", "4/s"])
        .lines(&records(4))
        .run();
    output.assert_code(0);
    assert_eq!(server.count(), 8);
    assert!(
        output.elapsed >= Duration::from_secs(1),
        "{:?}",
        output.elapsed
    );
}

#[test]
fn a_pause_that_one_step_meets_holds_the_other() {
    let server = Server::start(|request| match (request.path(), request.repeat) {
        ("/b/0", 0) => Reply::status(429).header("Retry-After", 2),
        _ => Reply::json("1"),
    });
    let config = json!([
        lookup(server.url("/a/${.k}"), "a"),
        lookup(server.url("/b/${.k}"), "b")
    ]);
    let mut running = configured(config).arg("-v").spawn();
    running.send_line(r#"{"k":0}"#);
    running.wait_for_stderr("429");
    running.send_line(r#"{"k":1}"#);
    running.finish().assert_code(0);
    let requests = server.requests();
    let arrival = |path: &str| {
        requests
            .iter()
            .find(|request| request.path() == path)
            .unwrap()
            .arrived
    };
    assert!(arrival("/a/1") - arrival("/b/0") >= Duration::from_secs(2));
}

#[test]
fn a_batched_step_follows_and_feeds_others() {
    let single = Server::start(|request| Reply::json(request.last_segment()));
    let bulk = Server::start(|request| Reply::json(request.text()));
    let options = json!({"url": bulk.url("/"), "lookup": true, "batch": 100, "body": "${batch}", "batch_match": "position"});
    let config = json!([
        lookup(single.url("/a/${.k}"), "a"),
        step(
            "http",
            json!({"key": "a", "set_key": "b", "options": options})
        ),
        lookup(single.url("/c/${.b}"), "c"),
    ]);
    let expected: Vec<_> = (0..30)
        .map(|k| format!(r#"{{"k":{k},"a":{k},"b":{k},"c":{k}}}"#))
        .collect();
    configured(config)
        .lines(&records(30))
        .run()
        .assert_code(0)
        .assert_lines(&expected);
    assert!(bulk.count() < 10, "{} batches", bulk.count());
}

#[test]
fn a_full_window_sends_the_batch_of_another_step_that_its_oldest_record_waits_for() {
    let server = Server::start(|request| Reply::json(request.text()));
    let batched = |key: &str| {
        let options = json!({"url": server.url("/"), "body": "${batch}", "lookup": true, "batch": 100, "batch_match": "position"});
        step(
            "http",
            json!({"key": key, "set_key": format!("{key}_is"), "options": options}),
        )
    };
    // The first two batches are full. The third is not, and holds the first record's `dst`.
    let pairs = || (0..100_000).map(|n| (n % 250, (n + 249) % 250));
    let input: Vec<_> = pairs()
        .map(|(src, dst)| format!(r#"{{"src":{src},"dst":{dst}}}"#))
        .collect();
    let output = configured(json!([batched("src"), batched("dst")]))
        .lines(&input)
        .run();
    let expected = pairs()
        .map(|(src, dst)| format!(r#"{{"src":{src},"dst":{dst},"src_is":{src},"dst_is":{dst}}}"#));
    assert!(expected.eq(output.assert_code(0).lines()));
    assert_eq!(server.count(), 3);
}

#[test]
fn steps_share_a_failure_only_if_they_would_fail_alike() {
    let run = |server: &Server, first_timeout: &str| {
        let hasty = json!({"url": server.url("/${.k}"), "timeout": first_timeout, "retries": 0, "ignore_errors": true});
        let patient = json!({"url": server.url("/${.k}"), "timeout": "1m", "retries": 0});
        let config = [("a", hasty), ("b", patient)]
            .map(|(target, options)| step("http", json!({"set_key": target, "options": options})));
        configured(json!(config)).lines(&[r#"{"k":1}"#; 3]).run()
    };
    let slow = Server::sequence([Reply::silence(), Reply::json(7)]);
    run(&slow, "100ms")
        .assert_code(0)
        .assert_lines(&[r#"{"k":1,"b":7}"#; 3]);
    assert_eq!(slow.count(), 2);
    let (missing, quick) = (
        Server::always(Reply::status(404)),
        Server::always(Reply::json(7)),
    );
    run(&missing, "1m").assert_code(1);
    run(&quick, "30s").assert_lines(&[r#"{"k":1,"a":7,"b":7}"#; 3]);
    assert_eq!([missing.count(), quick.count()], [1, 1]);
}
