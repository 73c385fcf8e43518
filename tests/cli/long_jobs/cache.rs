//! What the cache file keeps, and when it is used.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{echo, enriched, key_of, records};
use crate::support::{Command, Reply, Scratch, Server, enrich};

fn cached(dir: &Scratch, server: &Server, args: &[&str]) -> Command {
    dir.enrich(&[&server.url("/${.k}"), "--cache", "c.db"])
        .args(args)
}

const DAY: [&str; 4] = ["--cache-ttl", "1d", "-s", "r"];

#[test]
fn a_second_run_asks_only_for_what_is_new() {
    let (dir, server) = (Scratch::new(), Server::echo());
    for last in [50, 50, 60] {
        let output = cached(&dir, &server, &DAY).stdin(records(1..=last)).run();
        output.assert_code(0).assert_stdout(enriched(1..=last));
        output.assert_stderr_empty();
        assert_eq!(server.count(), last);
    }
    assert_eq!(dir.files(), ["c.db"]);
    let mode = dir.path("c.db").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn the_cache_flags_say_what_they_lack() {
    let server = Server::never_called();
    let url = server.url("/${.k}");
    for (args, named) in [
        (&["--cache", "c.db"][..], "--cache-ttl"),
        (&["--offline"], "--cache"),
        (&["--changed-only"], "--cache"),
        (&["--poll", "1s", "--changed-only"], "-n"),
        (&["--cache", "no/c.db", "--cache-ttl", "1d"], "no/c.db"),
    ] {
        let output = enrich(&[&url]).args(args).stdin(records(1..=1)).run();
        output.assert_refused(named);
        assert!(output.dir.files().is_empty());
    }
}

#[test]
fn a_failure_is_asked_again_and_an_accepted_status_or_a_miss_is_not() {
    let server = Server::start(|request| match (key_of(request), request.repeat) {
        (1, 0) => Reply::status(503),
        (1, _) => echo(request),
        (2, _) => echo(request).with_status(404),
        _ => Reply::status(410),
    });
    let dir = Scratch::new();
    let args = ["--accept", "404", "--miss", "410", "--retries", "0"];
    let run = || {
        cached(&dir, &server, &DAY)
            .args(&args)
            .stdin(records(1..=3))
    };
    run().run().assert_code(1);
    let expected = enriched(1..=2) + "{\"k\":3,\"r\":null}\n";
    run().run().assert_code(0).assert_stdout(expected);
    assert_eq!(server.sorted_targets(), ["/1", "/1", "/2", "/3"]);
}

#[test]
fn each_command_judges_and_selects_from_the_whole_answer() {
    let reply = Reply::json(r#"{"a":1.10,"b":2}"#).header("X-Tag", "t");
    let (dir, server) = (Scratch::new(), Server::always(reply.with_status(404)));
    let run = |args: &[&str]| {
        let command = cached(&dir, &server, &["--cache-ttl", "1d"]).args(args);
        command.stdin(records(1..=1)).run()
    };
    run(&["--accept", "404", "--select", "b"]).assert_stdout("2\n");
    let sets = [
        "--set",
        "a=a",
        "--set",
        "t=@header.x-tag",
        "--set",
        "s=@status",
    ];
    run(&[&sets[..], &["--accept", "404"]].concat())
        .assert_lines(&[r#"{"k":1,"a":1.10,"t":"t","s":404}"#]);
    run(&["--miss", "404", "-s", "r"]).assert_lines(&[r#"{"k":1,"r":null}"#]);
    assert_eq!(server.count(), 1);
    run(&["-s", "r"]).assert_code(1).assert_stderr_has("404");
}

#[test]
fn an_answer_is_as_fresh_as_this_command_wants() {
    let (dir, server) = (Scratch::new(), Server::echo());
    for (ttl, requests) in [("1ms", 1), ("1d", 1), ("1ms", 2), ("0", 3)] {
        let command = cached(&dir, &server, &["--cache-ttl", ttl, "-s", "r"]);
        let output = command.stdin(records(1..=1)).run();
        output.assert_stdout(enriched(1..=1));
        assert_eq!(server.count(), requests, "--cache-ttl {ttl}");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

#[test]
fn offline_answers_from_the_file_at_any_age_and_fails_the_rest() {
    let (dir, server) = (Scratch::new(), Server::echo());
    let fill = cached(&dir, &server, &DAY).stdin(records(1..=2));
    fill.run().assert_code(0);
    for ttl in [&[][..], &["--cache-ttl", "1ms"]] {
        let offline = cached(&dir, &server, &["--offline", "-s", "r"]).args(ttl);
        let output = offline.stdin(records(1..=3)).run();
        output.assert_stdout(enriched(1..=2) + &records(3..=3));
        output.assert_code(1).assert_stderr_has("stdin:3");
        output.assert_stderr_has("--offline");
    }
    assert_eq!(server.count(), 2);
}

#[test]
fn side_effects_are_never_answered_from_the_file_or_sent_offline() {
    let (dir, server) = (Scratch::new(), Server::echo());
    let post = |args: &[&str]| {
        let command = cached(&dir, &server, &DAY).args(&["--body-key", "k"]);
        command.args(args).stdin(records(1..=1)).run()
    };
    post(&["--lookup"]).assert_code(0);
    post(&["--lookup"]).assert_stdout(enriched(1..=1));
    assert_eq!(server.count(), 1);
    assert_ne!(post(&["--offline"]).code(), 0);
    assert_eq!(server.count(), 1);
    let sent = post(&[]).code() == 0;
    assert_eq!(server.count(), 1 + usize::from(sent));
}

#[test]
fn other_credentials_get_their_own_answers_unless_a_scope_is_named() {
    for credential in [
        ["--bearer", "${SECRETS_ENV:KEY}"],
        ["-u", "me:${SECRETS_ENV:KEY}"],
        ["-H", "X-Key: ${SECRETS_ENV:KEY}"],
        ["--query", "token=${SECRETS_ENV:KEY}"],
    ] {
        let (dir, server) = (Scratch::new(), Server::echo());
        for (key, scope, requests) in [
            ("first-key", &[][..], 1),
            ("second-key", &[], 2),
            ("first-key", &[], 2),
            ("first-key", &["--cache-scope", "a"], 3),
            ("second-key", &["--cache-scope", "a"], 3),
            ("second-key", &["--cache-scope", "b"], 4),
        ] {
            let command = cached(&dir, &server, &DAY).args(&credential).args(scope);
            let output = command.env("KEY", key).stdin(records(1..=1)).run();
            output.assert_stdout(enriched(1..=1));
            assert_eq!(server.count(), requests, "{credential:?} {key} {scope:?}");
        }
    }
}

#[test]
fn no_secret_is_stored_even_when_the_server_repeats_it() {
    let server = Server::start(|request| {
        let reply = match key_of(request) {
            1 => Reply::json(json!({ "n": 1, "asked": request.target })),
            _ => Reply::json(r#"{"n":2}"#),
        };
        let reply = reply.header("Content-Location", &request.target);
        reply.header("Set-Cookie", "session=cookie-value")
    });
    let args = ["--cache-ttl", "1d", "--query", "t=${SECRETS_ENV:KEY}"];
    let output = cached(&Scratch::new(), &server, &args)
        .args(&["--select", "n", "-o", "out", "--resume", "--log", "log"])
        .args(&["--stats", "stats", "--bearer", "typed-token"])
        .env("KEY", "hunter2/+&")
        .stdin(records(1..=2))
        .run();
    assert_eq!(output.assert_code(0).dir.read("out"), "1\n2\n");
    for secret in ["hunter2", "typed-token", "cookie-value"] {
        output.assert_nowhere(secret);
    }
}

#[test]
fn a_batch_is_cached_by_value_with_its_misses() {
    let server = Server::start(|request| {
        let values = request.json().as_array().unwrap().clone();
        let known = values.iter().filter(|value| **value != 2);
        let results = known.map(|value| (value.to_string(), json!({ "key": value.to_string() })));
        Reply::json(Value::from_iter(results))
    });
    let dir = Scratch::new();
    for (last, size) in [(3, "10"), (5, "20")] {
        dir.enrich(&[&server.url("/"), "-k", "k", "--lookup", "--cache", "c.db"])
            .args(&[
                "--batch",
                size,
                "--body",
                "${batch}",
                "--batch-match",
                "keys",
            ])
            .args(&DAY)
            .stdin(records(1..=last))
            .run()
            .assert_stdout(enriched(1..=1) + "{\"k\":2,\"r\":null}\n" + &enriched(3..=last));
    }
    let bodies: Vec<_> = server.requests().iter().map(|sent| sent.json()).collect();
    assert_eq!(bodies, [json!([1, 2, 3]), json!([2]), json!([4, 5])]);
}

#[test]
fn all_pages_are_cached_and_a_first_page_does_not_pass_for_them() {
    let server = Server::start(|request| match request.path() {
        "/1" => Reply::json("[1]").header("Link", "</more>; rel=next"),
        _ => Reply::json("[2]"),
    });
    let dir = Scratch::new();
    let paged = &["--next", "@link"][..];
    for (args, answer) in [(&[][..], "[1]"), (paged, "[1,2]"), (paged, "[1,2]")] {
        let command = cached(&dir, &server, &DAY).args(args);
        let output = command.stdin(records(1..=1)).run();
        output.assert_stdout(format!("{{\"k\":1,\"r\":{answer}}}\n"));
    }
    assert_eq!(server.count(), 3);
}

#[test]
fn the_file_stays_within_its_size_and_keeps_the_newest() {
    let server = Server::always(Reply::json(json!({ "n": 1, "pad": "x".repeat(20_000) })));
    let dir = Scratch::new();
    let args = ["--cache-ttl", "1d", "--cache-size", "1MiB", "--select", "n"];
    for (keys, requests) in [(1..=200, 200), (195..=200, 200), (1..=1, 201)] {
        let command = cached(&dir, &server, &args).args(&["-j", "1"]);
        command.stdin(records(keys)).run().assert_code(0);
        assert_eq!(server.count(), requests);
        let sizes = dir.files().into_iter().map(|file| dir.bytes(&file).len());
        assert!(sizes.sum::<usize>() <= 1 << 20);
    }
}

#[test]
fn a_file_that_is_not_ours_or_is_newer_is_refused_untouched() {
    let server = Server::never_called();
    let database = |start: Vec<u8>, sql| {
        let dir = Scratch::new();
        let path = dir.write("db", start).path("db");
        let connection = rusqlite::Connection::open(path).unwrap();
        connection.execute_batch(sql).unwrap();
        drop(connection);
        dir.bytes("db")
    };
    let ours = include_bytes!("../../../testdata/format-1.cache").to_vec();
    for (content, cause) in [
        (records(1..=50).into_bytes(), "not a cache file"),
        (database(vec![], "CREATE TABLE t (a)"), "not a cache file"),
        (database(ours, "PRAGMA user_version = 2"), "newer release"),
    ] {
        let dir = Scratch::new();
        dir.write("c.db", &content).write("out", "kept");
        let command = cached(&dir, &server, &DAY).args(&["-o", "out"]);
        command.stdin(records(1..=1)).run().assert_refused(cause);
        assert!(dir.bytes("c.db") == content);
        assert_eq!(dir.files(), ["c.db", "out"]);
        assert_eq!(dir.read("out"), "kept");
    }
}

#[test]
fn a_masked_value_that_is_no_credential_makes_another_request() {
    for (flag, name, requests) in [
        ("--query", "projectKey=", 2),
        ("-H", "X-Partition-Key: ", 2),
        ("--query", "api_key=", 1),
        ("-H", "X-Api-Key: ", 1),
    ] {
        let (dir, server) = (Scratch::new(), Server::echo());
        let command = |value: &str| {
            dir.enrich(&[
                &server.url("/${.k}"),
                "-s",
                "r",
                flag,
                &format!("{name}{value}"),
            ])
            .args(&[
                "--cache",
                "c.db",
                "--cache-ttl",
                "1d",
                "--cache-scope",
                "me",
            ])
            .stdin(records(1..=1))
        };
        command("ALPHA")
            .args(&["-o", "out", "--resume"])
            .run()
            .assert_code(0);
        command("BRAVO").run().assert_code(0);
        assert_eq!(server.count(), requests, "{name}");
        let resumed = command("BRAVO").args(&["-o", "out", "--resume"]).run();
        resumed.assert_code(if requests == 2 { 2 } else { 0 });
    }
}
