//! Files that a release wrote still serve: not only their layout, but the hashes in them.
//!
//! `testdata/first-release` is what `job` left, given two records and `--cache answers.cache
//! --cache-ttl 1d -o out --resume`. A release that fails here makes its users pay twice.

use super::{enriched, records};
use crate::support::{Command, Reply, Scratch, Server, project_file};

/// The URL is part of the hashes, so it is fixed, and the server stands in as a proxy.
fn job(server: &Server) -> Command {
    let dir = Scratch::new();
    for name in ["answers.cache", "out", "out.checkpoint"] {
        let fixture = project_file("testdata/first-release").join(name);
        dir.write(name, std::fs::read(fixture).unwrap());
    }
    dir.enrich(&["http://lookup.invalid/${.k}", "-s", "r"])
        .env("http_proxy", server.origin())
}

#[test]
fn its_cache_still_answers() {
    let server = Server::never_called();
    let command = job(&server).args(&["--cache", "answers.cache", "--offline"]);
    let output = command.stdin(records(1..=2)).run();
    output.assert_code(0).assert_stdout(enriched(1..=2));
}

#[test]
fn its_job_still_resumes() {
    let server = Server::echo();
    let command = job(&server).args(&["-o", "out", "--resume"]);
    let output = command.stdin(records(1..=3)).run();
    assert_eq!(output.assert_code(0).dir.read("out"), enriched(1..=3));
    assert_eq!(server.count(), 1);
}

/// `testdata/side-effects` has a job that was killed after both its POSTs and one of its lookups,
/// and the `--failed` file of a run whose second lookup failed.
#[test]
fn receipts_in_a_journal_and_in_a_failed_record_are_still_replayed() {
    let (dir, server) = (Scratch::new(), Server::echo());
    for name in [
        "steps.json",
        "out",
        "out.checkpoint",
        "out.journal",
        "failed",
    ] {
        dir.write(
            name,
            std::fs::read(project_file("testdata/side-effects").join(name)).unwrap(),
        );
    }
    let command = || {
        dir.enrich(&["--config", "steps.json"])
            .env("http_proxy", server.origin())
    };
    let second = "{\"k\":2,\"job\":{\"key\":\"2\"},\"r\":{\"key\":\"2\"}}\n";
    command()
        .args(&["-o", "out", "--resume"])
        .stdin(records(1..=2))
        .run()
        .assert_code(0);
    assert_eq!(dir.read("out"), second.replace('2', "1") + second);
    command()
        .arg("failed")
        .run()
        .assert_code(0)
        .assert_stdout(second);
    assert!(
        server
            .requests()
            .iter()
            .all(|request| request.method == "GET")
    );
}

/// In `testdata/several-steps`, `both.cache` has the answers of `answers.json`, and the marks that
/// `marks.json` left under `--changed-only`. The configs have pages, a batch and `each`.
#[test]
fn the_answers_and_marks_of_several_steps_still_serve() {
    let server = Server::start(|request| match request.query("page").as_deref() {
        Some("1") => Reply::json(r#"{"d":[1]}"#),
        _ => Reply::json(r#"{"d":[]}"#),
    });
    let dir = Scratch::new();
    for name in ["answers.json", "marks.json", "both.cache"] {
        let fixture = project_file("testdata/several-steps").join(name);
        dir.write(name, std::fs::read(fixture).unwrap());
    }
    let job = |config, flag| {
        dir.enrich(&["--config", config, "--cache", "both.cache", flag])
            .env("http_proxy", server.origin())
    };
    job("answers.json", "--offline")
        .stdin(records(2..=2))
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"k":2,"d":[1],"b":2,"e":[[]]}"#]);
    job("marks.json", "--changed-only")
        .stdin(records(1..=3))
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"k":3,"d":[1],"e":[[]]}"#]);
}
