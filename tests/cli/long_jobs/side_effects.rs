//! A write is sent or its record fails, and one that was answered is never sent again.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};

use super::{echo, enriched, holding_from, records};
use crate::support::{Command, Latch, Reply, Request, Scratch, Server, enrich};

/// Submits each record as a job, then asks `poller` about the id that it got.
fn submit_and_poll(dir: &Scratch, submitter: &Server, poller: &Server) -> Command {
    let config = json!([
        {"type": "http", "settings": {"set_key": "job", "options": {"url": submitter.url("/${.k}"), "method": "POST"}}},
        {"type": "http", "settings": {"set_key": "r", "options": {"url": poller.url("/${.job.key}")}}},
    ]);
    dir.write("c.json", config.to_string())
        .enrich(&["--config", "c.json"])
}

fn polled(keys: std::ops::RangeInclusive<usize>) -> String {
    keys.map(|k| format!("{{\"k\":{k},\"job\":{{\"key\":\"{k}\"}},\"r\":{{\"key\":\"{k}\"}}}}\n"))
        .collect()
}

/// Answers `key` with a 400 until the flag is set.
fn failing_until_mended(key: &'static str) -> (Server, Arc<AtomicBool>) {
    let is_mended = Arc::new(AtomicBool::new(false));
    let flag = is_mended.clone();
    let server =
        Server::start(
            move |request| match request.last_segment() == key && !flag.load(SeqCst) {
                true => Reply::status(400),
                false => echo(request),
            },
        );
    (server, is_mended)
}

fn delete_each(server: &Server) -> Command {
    enrich(&[
        &server.url("/${data}"),
        "-X",
        "DELETE",
        "-k",
        "ids",
        "--each",
    ])
}

#[test]
fn null_is_sent_and_a_missing_value_fails_the_record() {
    let server = Server::echo();
    let input = [r#"{"p":1}"#, r#"{"p":null}"#, "{}"];
    let output = enrich(&[&server.url("/"), "--body", r#"{"p":${.p}}"#])
        .lines(&input)
        .run();
    output
        .assert_code(1)
        .assert_lines(&input)
        .assert_stderr_has("stdin:3: not sent")
        .assert_stderr_has("--when");
    assert_eq!(
        Vec::from_iter(server.requests().iter().map(Request::json)),
        [json!({"p": 1}), json!({"p": null})]
    );
}

#[test]
fn only_a_condition_skips_a_write() {
    let server = Server::never_called();
    for args in [
        ["-H", "X-V: ${.v}"],
        ["--query", "v=${.v}"],
        ["--form", "v=${.v}"],
        ["--body-key", "v"],
    ] {
        let command = || {
            enrich(&[&server.url("/"), "-X", "POST"])
                .args(&args)
                .lines(&["{}"])
        };
        command().run().assert_code(1).assert_stderr_has("not sent");
        command().args(&["--when", "@.v"]).run().assert_code(0);
    }
}

#[test]
fn a_job_that_was_submitted_is_polled_again_and_not_submitted_again() {
    let (dir, submitter, (poller, latch)) = (Scratch::new(), Server::echo(), holding_from(3));
    let command = || {
        submit_and_poll(&dir, &submitter, &poller)
            .args(&["-o", "out", "--resume"])
            .stdin(records(1..=1000))
    };
    let running = command().spawn();
    submitter.wait_for_requests(256);
    std::thread::sleep(Duration::from_millis(300));
    assert!(
        submitter.count() <= 2 + 256,
        "{} ran ahead",
        submitter.count()
    );
    running.kill();
    assert!(dir.exists("out.journal"));
    latch.release();
    command().run().assert_code(0);
    assert_eq!(dir.read("out"), polled(1..=1000));
    assert_eq!(submitter.count(), 1000);
    assert!(!dir.exists("out.journal"));
}

#[test]
fn side_effects_stay_close_to_an_output_that_is_not_read() {
    let server = Server::always(Reply::status(204));
    let record = format!("{}\n", json!({"pad": "x".repeat(1000)}));
    let (_running, _unread) = enrich(&[&server.url("/"), "-X", "POST", "-j", "4", "in"])
        .file("in", record.repeat(3000))
        .spawn_with_stdout();
    server.wait_for_requests(256);
    std::thread::sleep(Duration::from_secs(1));
    // A pipe holds 64 KiB.
    assert!(server.count() <= 256 + 66, "{}", server.count());
}

#[test]
fn each_side_effect_of_a_record_has_its_own_idempotency_key() {
    let server = Server::start(|request| match request.repeat {
        0 => Reply::status(503),
        _ => Reply::status(204),
    });
    let flags = ["-H", "Idempotency-Key: ${@uuid}", "--body", "${@uuid}"];
    delete_each(&server)
        .args(&flags)
        .lines(&[r#"{"ids":["a","b","c"]}"#])
        .run()
        .assert_code(0);
    let requests = server.requests();
    let keys = Vec::from_iter(
        requests
            .iter()
            .map(|request| request.header("Idempotency-Key").unwrap()),
    );
    assert!(keys.chunks(2).all(|attempts| attempts[0] == attempts[1]));
    assert_eq!(HashSet::<_>::from_iter(&keys).len(), 3);
    assert!(requests.iter().all(|request| request.json() == keys[0]));
}

#[test]
fn a_failed_file_that_is_fed_back_in_sends_only_what_failed() {
    let (server, is_mended) = failing_until_mended("c");
    let record = r#"{"ids":["a","b","c","d"] }"#;
    let run = |input: &str| {
        delete_each(&server)
            .args(&["-s", "r", "--select", "key", "--failed", "failed"])
            .stdin(input)
            .run()
    };
    let failed = run(record).assert_code(1).dir.read("failed");
    let failed = run(&failed).assert_code(1).dir.read("failed");
    is_mended.store(true, SeqCst);
    run(&failed)
        .assert_code(0)
        .assert_lines(&[r#"{"ids":["a","b","c","d"],"r":["a","b","c","d"] }"#]);
    assert_eq!(server.targets(), ["/a", "/b", "/c", "/d", "/c", "/c"]);
}

#[test]
fn a_receipt_serves_only_the_request_that_earned_it_and_no_template_sees_it() {
    let (dir, submitter, (poller, is_mended)) =
        (Scratch::new(), Server::echo(), failing_until_mended("1"));
    let command = || submit_and_poll(&dir, &submitter, &poller);
    command()
        .args(&["--failed", "failed"])
        .stdin(records(1..=1))
        .run()
        .assert_code(1);
    is_mended.store(true, SeqCst);
    command()
        .arg("failed")
        .run()
        .assert_code(0)
        .assert_stdout(polled(1..=1));
    assert_eq!(submitter.targets(), ["/1"]);

    let edited = dir.read("failed").replace(r#"{"k":1"#, r#"{"k":2"#);
    command()
        .stdin(edited)
        .run()
        .assert_code(0)
        .assert_stdout(polled(2..=2));
    let server = Server::echo();
    dir.enrich(&[&server.url("/"), "--body-key", "@this", "failed"])
        .run()
        .assert_code(0);
    assert_eq!(server.only_request().text(), r#"{"k":1}"#);
}

#[test]
fn the_last_failure_allowed_stops_the_rest_of_its_record() {
    let (server, _) = failing_until_mended("1");
    let record = json!({"ids": Value::from_iter(0..200)}).to_string();
    delete_each(&server)
        .args(&["--max-failures", "1"])
        .lines(&[record])
        .run()
        .assert_code(3);
    assert_eq!(server.targets(), ["/0", "/1"]);
}

#[test]
fn a_207_fails_a_write_unless_the_command_judges_it() {
    let server = Server::always(Reply::json(r#"{"errors":false}"#).with_status(207));
    let run = |flags: &[&str]| {
        enrich(&[
            &server.url("/"),
            "-k",
            "k",
            "--batch",
            "9",
            "--body",
            "${batch}",
        ])
        .args(flags)
        .stdin(records(1..=2))
        .run()
    };
    run(&[]).assert_code(1).assert_stderr_has("--accept 207");
    run(&["--accept", "207"]).assert_code(0);
    let judged = enrich(&[
        &server.url("/"),
        "--body-key",
        "@this",
        "--fail-when",
        "@.errors",
    ]);
    judged.stdin(records(1..=2)).run().assert_code(0);
}

#[test]
fn an_unfinished_job_is_not_started_over_and_a_finished_one_says_so() {
    let (dir, (server, is_mended)) = (Scratch::new(), failing_until_mended("3"));
    let command = || {
        dir.enrich(&[
            &server.url("/${.k}"),
            "-s",
            "r",
            "-o",
            "out",
            "--max-failures",
            "1",
        ])
        .stdin(records(1..=4))
    };
    command().arg("--resume").run().assert_code(3);
    command().run().assert_refused("--resume");
    assert_eq!(dir.read("out"), enriched(1..=2));
    is_mended.store(true, SeqCst);
    command().arg("--resume").run().assert_code(0);
    command()
        .arg("--resume")
        .run()
        .assert_code(0)
        .assert_stderr_has("already done");
    command().run().assert_code(0);
    assert_eq!(dir.read("out"), enriched(1..=4));
}

#[test]
fn an_old_output_stays_until_there_is_a_record_or_the_input_has_ended() {
    let (dir, server) = (Scratch::new(), Server::always(Reply::status(401)));
    let command = || dir.enrich(&[&server.url("/${.k}"), "-s", "r", "-o", "out"]);
    dir.write("out", "yesterday\n");
    command().stdin(records(1..=100)).run().assert_code(3);
    assert_eq!(dir.read("out"), "yesterday\n");
    command().stdin("").run().assert_code(0);
    assert_eq!(dir.read("out"), "");
}

#[test]
fn a_record_that_is_fed_back_unedited_is_known_though_its_requests_differ() {
    let (server, is_mended) = failing_until_mended("b");
    let flags = [
        "--body-key",
        "@this",
        "-H",
        "X-Line: ${@line}",
        "--error-key",
        "error",
        "--failed",
        "failed",
    ];
    let run = |input: &str| delete_each(&server).args(&flags).stdin(input).run();
    let failed = run("{\"ids\":[]}\n{\"ids\":[\"a\",\"b\",\"c\"]}")
        .assert_code(1)
        .dir
        .read("failed");
    is_mended.store(true, SeqCst);
    run(&failed).assert_code(0);
    assert_eq!(server.targets(), ["/a", "/b", "/c", "/b"]);
}

#[test]
fn a_receipt_hides_a_secret_and_gives_it_back_to_later_steps() {
    let server = Server::start(|request| match (&*request.method, request.repeat) {
        ("POST", _) => Reply::json(json!({"id": "job-0123456789", "key": request.query("token")})),
        (_, 0) => Reply::status(400),
        _ => Reply::json("1"),
    });
    let config = json!([
        {"type": "http", "settings": {"set_key": "job", "options": {"url": server.url("/${.k}?token=${SECRETS_ENV:T}"), "method": "POST"}}},
        {"type": "http", "settings": {"set_key": "r", "options": {"url": server.url("/${.job.key}?token=${.job.id}")}}},
    ]);
    let command = || {
        enrich(&["--config", "c.json", "--failed", "failed"])
            .file("c.json", config.to_string())
            .env("T", "s3cret-0123456789")
    };
    let failed = command()
        .stdin(records(1..=1))
        .run()
        .assert_code(1)
        .dir
        .read("failed");
    assert!(!failed.contains("s3cret"));
    command()
        .stdin(failed)
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"k":1,"job":{"id":"job-0123456789","key":"***"},"r":1}"#]);
    assert_eq!(
        server.targets()[1..],
        ["/s3cret-0123456789?token=job-0123456789"; 2]
    );
}

#[test]
fn a_jsonpath_that_finds_nothing_is_a_gap_unless_its_list_is_empty() {
    let server = Server::never_called();
    let command = |method| {
        enrich(&[
            &server.url("/${data}"),
            "-X",
            method,
            "--each",
            "-k",
            "$.hosts[*].ipp",
            "-s",
            "r",
        ])
    };
    for (method, code) in [("POST", 1), ("GET", 0)] {
        command(method)
            .lines(&[r#"{"hosts":[{"ip":1}]}"#])
            .run()
            .assert_code(code)
            .assert_stderr_has("no value at $.hosts[*].ipp");
        command(method)
            .lines(&[r#"{"hosts":[]}"#])
            .run()
            .assert_code(0)
            .assert_stderr_empty();
    }
}

#[test]
fn a_stop_at_one_item_sends_no_other_item_again_that_is_in_doubt() {
    // After a 422 the server has not acted, so the other items are tried again too.
    for (status, sent_again) in [(504, "[1]"), (422, "[1,2,3]")] {
        let server = Server::sequence([Reply::status(status), Reply::json("{}")]);
        let dir = Scratch::new();
        let job = json!({"steps": [
            {"split": ".items"},
            {"url": server.url("/"), "batch": 3, "body": "${batch}"},
        ]});
        dir.write("job.json", job.to_string());
        let command = || {
            dir.enrich(&["--config", "job.json", "-o", "out", "--resume"])
                .lines(&[r#"{"items":[1,2,3]}"#])
        };
        let first = command().args(&["--max-failures", "1"]).run();
        first.assert_code(3);
        let resumed = command().run();
        let named = resumed.stderr.matches("and is sent again").count();
        assert_eq!(named, sent_again.split(',').count(), "{resumed}");
        let bodies = Vec::from_iter(server.requests().iter().map(|one| one.text().to_owned()));
        assert_eq!(bodies, ["[1,2,3]", sent_again]);
    }
}

#[test]
fn a_stop_by_max_failures_waits_for_the_receipts_of_writes_in_flight() {
    let has_arrived = Latch::new();
    let server = Server::start(move |request| {
        if request.path() == "/1" && request.repeat == 0 {
            return Reply::status(422).held(&has_arrived);
        }
        has_arrived.release();
        Reply::json("{}").after_ms(300)
    });
    let dir = Scratch::new();
    let command = || {
        dir.enrich(&[&server.url("/${data}"), "-X", "POST", "-j", "2"])
            .args(&["-o", "out", "--resume", "--max-failures", "1"])
            .lines(&["1", "2"])
    };
    command().run().assert_code(3);
    command().run().assert_code(0);
    assert_eq!(server.sorted_targets(), ["/1", "/1", "/2"]);
}

#[test]
fn a_write_that_was_in_flight_at_a_crash_stays_in_doubt_when_its_repeat_is_rejected() {
    for stops_again in [false, true] {
        let server = Server::start(|request| match (request.path(), request.repeat) {
            ("/write", 0) => Reply::silence(),
            // A service says this while it is still working on the first request with the key.
            ("/write", 1) => Reply::status(409),
            _ => Reply::json("{}"),
        });
        let dir = Scratch::new();
        let job = json!({"steps": [
            {"url": server.url("/write"), "method": "POST", "headers": {"key": "${@uuid}"}, "ignore_errors": true},
            {"url": server.url("/check"), "set_key": "checked"},
        ]});
        dir.write("job.json", job.to_string());
        let job = || dir.enrich(&["--config", "job.json"]);
        let resumed = || {
            job()
                .args(&["-o", "out", "--resume", "--failed", "failed"])
                .lines(&["{}"])
        };
        let running = resumed().spawn();
        server.wait_for_requests(1);
        running.kill();
        if stops_again {
            let stopped = resumed().args(&["--max-requests", "1"]).run();
            stopped.assert_code(3);
        }
        resumed().run().assert_code(0);
        job().arg("failed").run().assert_code(0);
        let requests = server.requests();
        let keys = Vec::from_iter(requests.iter().filter_map(|one| one.header("key")));
        assert_eq!(keys, [keys[0]; 3]);
    }
}

#[test]
fn a_write_in_doubt_that_stopped_the_run_stays_in_doubt_when_its_repeat_is_rejected() {
    let server = Server::sequence([Reply::status(504), Reply::status(422), Reply::json("{}")]);
    let dir = Scratch::new();
    let post = || dir.enrich(&[&server.url("/"), "-X", "POST", "-H", "key: ${@uuid}"]);
    let resumed = || {
        post()
            .args(&["-o", "out", "--resume", "--failed", "failed"])
            .lines(&["{}"])
    };
    let stopped = resumed().args(&["--max-failures", "1"]).run();
    stopped.assert_code(3);
    resumed().run().assert_code(1);
    post().arg("failed").run().assert_code(0);
    let requests = server.requests();
    let keys = Vec::from_iter(requests.iter().filter_map(|one| one.header("key")));
    assert_eq!(keys, [keys[0]; 3]);
}
