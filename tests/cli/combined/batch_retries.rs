//! `--retry-when` on the single results of a batch.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use serde_json::{Value, json};

use super::{CACHE, RESUME, batches, lines_of, records, values};
use crate::support::{Command, Reply, Scratch, Server};

/// Gives each value the status 429 for as many times as `refusals` says, and then 201.
fn throttling(refusals: impl Fn(usize) -> usize + Send + Sync + 'static) -> Server {
    let seen = Mutex::new(HashMap::<usize, usize>::new());
    Server::start(move |request| {
        let mut seen = seen.lock().unwrap();
        let result = |key| {
            let times = seen.entry(key).or_default();
            *times += 1;
            let status = if *times <= refusals(key) { 429 } else { 201 };
            json!({"id": key, "status": status})
        };
        Reply::json(Value::from_iter(values(request).into_iter().map(result)))
    })
}

fn bulk(dir: &Scratch, server: &Server, tie: &str) -> Command {
    dir.enrich(&[&server.url("/"), "-k", "k", "--body", "${batch}"])
        .args(&["--batch", "4", "--batch-match", tie, "--set", "s=.status"])
        .args(&["--retry-when", ".status == 429"])
}

fn done(keys: impl IntoIterator<Item = usize>) -> Vec<String> {
    keys.into_iter()
        .map(|key| json!({"k": key, "s": 201}).to_string())
        .collect()
}

#[test]
fn only_the_values_that_match_are_sent_again_and_before_any_later_write() {
    for tie in ["position", ".id"] {
        let server = throttling(|key| [0, 1, 0, 2, 0, 0][key]);
        bulk(&Scratch::new(), &server, tie)
            .args(&["-H", "Idempotency-Key: ${@uuid}"])
            .lines(&records(0..6))
            .run()
            .assert_code(0)
            .assert_stderr_empty()
            .assert_lines(&done(0..6));
        assert_eq!(
            batches(&server),
            [&[0, 1, 2, 3][..], &[1, 3], &[3], &[4, 5]]
        );
        let requests = server.requests();
        let keys = requests.iter().map(|sent| sent.header("Idempotency-Key"));
        assert_eq!(keys.collect::<HashSet<_>>().len(), 4);
    }
}

#[test]
fn a_batch_that_is_sent_again_whole_has_another_idempotency_key() {
    let server = throttling(|_| 1);
    bulk(&Scratch::new(), &server, "position")
        .args(&["-H", "Idempotency-Key: ${@uuid}"])
        .lines(&records(0..2))
        .run()
        .assert_lines(&done(0..2));
    let sent = server.requests();
    assert_ne!(
        sent[0].header("Idempotency-Key"),
        sent[1].header("Idempotency-Key")
    );
}

#[test]
fn a_value_that_always_matches_fails_alone_and_can_be_fed_back() {
    let (server, dir) = (
        throttling(|key| if key == 1 { 2 } else { 0 }),
        Scratch::new(),
    );
    bulk(&dir, &server, "position")
        .args(&["--retries", "1", "--failed", "f"])
        .lines(&records(0..3))
        .run()
        .assert_code(1)
        .assert_stderr_has("stdin:2")
        .assert_stderr_has("--retry-when")
        .assert_lines(&done([0, 2]));
    bulk(&dir, &server, "position")
        .arg("f")
        .run()
        .assert_code(0)
        .assert_lines(&done([1]));
    assert_eq!(batches(&server), [&[0, 1, 2][..], &[1], &[1]]);
}

#[test]
fn a_resumed_run_sends_only_the_values_that_were_not_taken() {
    let (server, dir) = (throttling(|key| usize::from(key == 1)), Scratch::new());
    dir.write("in.csv", "k\n0\n1\n2\n3\n4\n");
    let job = || {
        dir.enrich(&[&server.url("/"), "in.csv", "--body", "${batch}"])
            .args(&["--batch", "4", "--batch-item", "${.k | tonumber}"])
            .args(&["--batch-match", "position", "--set", "s=.status"])
            .args(&["--retry-when", ".status == 429"])
            .args(&RESUME)
    };
    job().args(&["--max-requests", "1"]).run().assert_code(3);
    assert_eq!(dir.read("out"), "k,s\n0,201\n");
    job().run().assert_code(0);
    assert_eq!(dir.read("out"), "k,s\n0,201\n1,201\n2,201\n3,201\n4,201\n");
    assert_eq!(batches(&server).concat(), [0, 1, 2, 3, 1, 4]);
}

#[test]
fn only_final_results_are_cached() {
    let (server, dir) = (throttling(|key| usize::from(key == 1)), Scratch::new());
    let job = || {
        bulk(&dir, &server, ".id")
            .args(&["--lookup", "-o", "out"])
            .args(&CACHE)
            .lines(&records([0, 1, 2, 1]))
    };
    job().args(&["--retries", "0"]).run().assert_code(1);
    for _ in 0..2 {
        job().run().assert_code(0);
        assert_eq!(lines_of(&dir, "out"), done([0, 1, 2, 1]));
    }
    assert_eq!(batches(&server), [&[0, 1, 2][..], &[1]]);
}

#[test]
fn a_response_that_matches_as_a_whole_has_the_whole_batch_sent_again() {
    let server = Server::sequence([
        Reply::json(r#"{"status":429}"#),
        Reply::json(r#"[{"status":201},{"status":201}]"#),
    ]);
    bulk(&Scratch::new(), &server, "position")
        .lines(&records(0..2))
        .run()
        .assert_code(0)
        .assert_lines(&done(0..2));
    assert_eq!(batches(&server), [[0, 1], [0, 1]]);
}

#[test]
fn a_failure_of_the_smaller_batch_is_only_that_of_its_values() {
    let server = Server::sequence([
        Reply::json(r#"[{"status":429},{"status":201}]"#),
        Reply::status(400),
    ]);
    bulk(&Scratch::new(), &server, "position")
        .args(&["--failed", "f"])
        .lines(&records(0..2))
        .run()
        .assert_code(1)
        .assert_stderr_has("1 failed with 400")
        .assert_lines(&done([1]));
}

#[test]
fn a_batch_that_is_sent_again_after_a_kill_keeps_its_key_only_with_the_same_values() {
    for (count, is_same) in [(2, true), (1, false), (3, false)] {
        let results = Value::from_iter((0..count).map(|_| json!({"status": 201})));
        let server = Server::sequence([Reply::silence(), Reply::json(results)]);
        let dir = Scratch::new();
        let job = |count| {
            bulk(&dir, &server, "position")
                .args(&["-H", "Idempotency-Key: ${@uuid}"])
                .args(&RESUME)
                .lines(&records(0..count))
        };
        let running = job(2).spawn();
        server.wait_for_requests(1);
        running.kill();
        job(count).run().assert_code(0);
        let sent = server.requests();
        let key = |index: usize| sent[index].header("Idempotency-Key").unwrap();
        assert_eq!(key(0) == key(1), is_same, "{count} values");
    }
}
