//! Revalidation, `--changed-only` and `--poll`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;

use super::{key_of, records};
use crate::support::{Command, Reply, Scratch, Server, enrich};

const DATE: &str = "Tue, 15 Nov 1994 12:45:26 GMT";

fn changes(dir: &Scratch, server: &Server) -> Command {
    dir.enrich(&[&server.url("/${.k}"), "-s", "r", "--changed-only"])
        .args(&["--cache", "c.db"])
}

fn versions(versions: &[u32]) -> Server {
    Server::sequence(versions.iter().map(Reply::json).collect::<Vec<_>>())
}

#[test]
fn an_expired_answer_is_revalidated() {
    for (validator, condition, value) in [
        ("ETag", "If-None-Match", "W/\"v1\""),
        ("Last-Modified", "If-Modified-Since", DATE),
    ] {
        let first = Reply::json("1").header(validator, value);
        let server = Server::sequence([first, Reply::status(304), Reply::json("2")]);
        let dir = Scratch::new();
        for answer in ["200,\"r\":1", "200,\"r\":1", "200,\"r\":2"] {
            dir.enrich(&[
                &server.url("/${.k}"),
                "--cache",
                "c.db",
                "--cache-ttl",
                "1ms",
            ])
            .args(&["--set", "s=@status", "--set", "r=@body"])
            .stdin(records(1..=1))
            .run()
            .assert_stdout(format!("{{\"k\":1,\"s\":{answer}}}\n"));
            std::thread::sleep(Duration::from_millis(5));
        }
        let requests = server.requests();
        let sent: Vec<_> = requests.iter().map(|sent| sent.header(condition)).collect();
        assert_eq!(sent, [None, Some(value), Some(value)]);
    }
}

#[test]
fn a_huge_validator_is_not_sent_back() {
    let server = Server::always(Reply::json("1").header("ETag", "e".repeat(20_000)));
    let dir = Scratch::new();
    for _ in 0..2 {
        let output = changes(&dir, &server).stdin(records(1..=1)).run();
        output.assert_code(0);
    }
    assert_eq!(server.requests()[1].header("If-None-Match"), None);
}

#[test]
fn only_changed_records_are_written_with_or_without_validators() {
    for validators in [true, false] {
        let version = Arc::new(AtomicUsize::new(0));
        let current = version.clone();
        let server = Server::start(move |request| {
            let content = current.load(Ordering::SeqCst) * usize::from(key_of(request) == 2);
            let tag = format!("\"{content}\"");
            match validators {
                true if request.header("If-None-Match") == Some(&tag) => Reply::status(304),
                true => Reply::json(content).header("ETag", tag),
                false => Reply::json(content),
            }
        });
        let dir = Scratch::new();
        for (now, written) in [
            (0, &[r#"{"k":1,"r":0}"#, r#"{"k":2,"r":0}"#][..]),
            (0, &[]),
            (1, &[r#"{"k":2,"r":1}"#]),
            (0, &[r#"{"k":2,"r":0}"#]),
        ] {
            version.store(now, Ordering::SeqCst);
            let output = changes(&dir, &server).stdin(records(1..=2)).run();
            output.assert_code(0).assert_lines(written);
        }
        assert_eq!(server.count(), 8);
    }
}

#[test]
fn a_change_outside_the_selection_is_no_change() {
    let server = Server::start(|request| Reply::json(json!({ "a": 1, "at": request.number })));
    let dir = Scratch::new();
    for written in ["{\"k\":1,\"r\":1}\n", ""] {
        let command = changes(&dir, &server).args(&["--select", "a"]);
        command.stdin(records(1..=1)).run().assert_stdout(written);
    }
}

#[test]
fn records_that_share_a_request_each_get_the_change() {
    let (dir, server) = (Scratch::new(), versions(&[1, 2]));
    for version in [1, 2] {
        let lines = [r#"{"k":1,"n":"a"}"#, r#"{"k":1,"n":"b"}"#];
        let output = changes(&dir, &server).lines(&lines).run();
        output.assert_lines(&lines.map(|line| line.replace('}', &format!(",\"r\":{version}}}"))));
    }
}

#[test]
fn a_change_that_another_command_fetched_is_still_written() {
    let (dir, server) = (Scratch::new(), versions(&[1, 2]));
    let run = || changes(&dir, &server).stdin(records(1..=1)).run();
    run().assert_lines(&[r#"{"k":1,"r":1}"#]);
    let other = dir.enrich(&[
        &server.url("/${.k}"),
        "--cache",
        "c.db",
        "--cache-ttl",
        "1ms",
    ]);
    other.stdin(records(1..=1)).run().assert_stdout("2\n");
    run().assert_lines(&[r#"{"k":1,"r":2}"#]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_change_that_could_not_be_written_is_not_lost() {
    let (dir, server) = (Scratch::new(), versions(&[1]));
    let command = || changes(&dir, &server).stdin(records(1..=1));
    command().args(&["-o", "/dev/full"]).run().assert_code(3);
    command().run().assert_lines(&[r#"{"k":1,"r":1}"#]);
}

#[test]
fn a_failure_is_reported_each_time_and_is_no_change() {
    let gone = Reply::status(400);
    let server = Server::sequence([Reply::json("1"), gone.clone(), gone, Reply::json("1")]);
    let dir = Scratch::new();
    let run = || changes(&dir, &server).stdin(records(1..=1)).run();
    run().assert_code(0);
    run().assert_code(1).assert_stdout(records(1..=1));
    run().assert_code(1).assert_stdout(records(1..=1));
    run().assert_code(0).assert_stdout("");
}

#[test]
fn polling_writes_each_change_and_outlives_a_failure() {
    let server = Server::sequence([
        Reply::text("a\n").header("ETag", "\"a\""),
        Reply::status(304),
        Reply::status(400),
        Reply::text("a\n"),
        Reply::text("b\n"),
    ]);
    let mut running = enrich(&[&server.url("/"), "-n", "--changed-only", "--poll", "50ms"]).spawn();
    assert_eq!([running.read_line(), running.read_line()], ["a", "b"]);
    server.wait_for_requests(7);
    running.terminate();
    let output = running.wait();
    output.assert_code(143).assert_stdout("a\nb\n");
    assert!(output.assert_stderr_has("400").dir.files().is_empty());
    let requests = server.requests();
    assert_eq!(requests[1].header("If-None-Match"), Some("\"a\""));
    assert!(requests[6].arrived - requests[1].arrived >= Duration::from_millis(200));
}

#[test]
fn polling_with_a_cache_file_remembers_across_restarts() {
    let (dir, server) = (Scratch::new(), versions(&[1, 1, 1, 1, 2]));
    let poll = |interval| {
        dir.enrich(&[
            &server.url("/"),
            "-n",
            "--select",
            "@this",
            "--changed-only",
        ])
        .args(&["--cache", "c.db", "--poll", interval])
    };
    for (interval, first) in [("1h", "1"), ("10ms", "2")] {
        let mut running = poll(interval).spawn();
        assert_eq!(running.read_line(), first);
        running.interrupt();
        running.wait().assert_code(130);
    }
}

#[test]
fn a_recovery_is_written_if_the_output_showed_the_error() {
    for (options, after) in [
        (&["--error-key", "e"][..], "{\"k\":1,\"r\":1}\n"),
        (&["--error-key", "e", "--failed", "failed"], ""),
    ] {
        let server = Server::sequence([Reply::json(1), Reply::status(400), Reply::json(1)]);
        let dir = Scratch::new();
        let run = || {
            changes(&dir, &server)
                .args(options)
                .stdin(records(1..=1))
                .run()
        };
        run().assert_code(0);
        run().assert_code(1);
        run().assert_code(0).assert_stdout(after);
        run().assert_code(0).assert_stdout("");
    }
}

#[test]
fn a_side_effect_between_lookups_is_refused() {
    let server = Server::never_called();
    let step = |method| json!({"type": "http", "settings": {"set_key": "r", "options": {"url": server.url("/"), "method": method}}});
    enrich(&["--config", "flow.json", "--changed-only", "--cache", "c.db"])
        .file(
            "flow.json",
            json!(["GET", "POST", "GET"].map(step)).to_string(),
        )
        .run()
        .assert_refused("between two lookups");
}
