//! Files that a release wrote still serve: not only their layout, but the hashes in them.
//!
//! `testdata/first-release` is what `job` left, given two records and `--cache answers.cache
//! --cache-ttl 1d -o out --resume`. A release that fails here makes its users pay twice.

use super::{echo, enriched, records};
use crate::support::{Command, Reply, Scratch, Server, project_file};

/// A copy of a folder in `testdata`.
fn fixture(name: &str) -> Scratch {
    let dir = Scratch::new();
    for entry in std::fs::read_dir(project_file("testdata").join(name)).unwrap() {
        let entry = entry.unwrap();
        std::fs::copy(entry.path(), dir.root().join(entry.file_name())).unwrap();
    }
    dir
}

/// The URL is part of the hashes, so it is fixed, and the server stands in as a proxy.
fn job(server: &Server) -> Command {
    fixture("first-release")
        .enrich(&["http://lookup.invalid/${.k}", "-s", "r"])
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
    let (dir, server) = (fixture("side-effects"), Server::echo());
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
    let dir = fixture("several-steps");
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

/// `testdata/failed-records` has what the first release wrote to `--failed` for JSON and for CSV,
/// when the lookup after a POST had failed.
#[test]
fn its_failed_files_feed_back_and_repeat_no_write() {
    for (failed, expected) in [
        ("failed.jsonl", "{\"k\":2,\"job\":\"2\",\"r\":\"2\"}\n"),
        ("failed.csv", "k,note,err,_enrich,job,r\n2,\"b, c\",,,2,2\n"),
    ] {
        let server = Server::echo();
        fixture("failed-records")
            .enrich(&["--config", "steps.json", failed])
            .env("http_proxy", server.origin())
            .run()
            .assert_code(0)
            .assert_stdout(expected);
        assert_eq!(server.targets(), ["http://jobs.invalid/read/2"]);
    }
}

/// `testdata/stopped-table` is what the first release left of two lookups after three of five rows.
/// Its failed file lacks the column `_enrich`, which today's release would give it.
#[test]
fn its_table_of_failed_rows_goes_on_with_the_columns_that_it_has() {
    let server = Server::start(|request| match request.target.ends_with("/read/5") {
        true => Reply::status(400),
        false => echo(request),
    });
    let dir = fixture("stopped-table");
    let run = |input| {
        dir.enrich(&["--config", "steps.json", "--from", "csv"])
            .args(&["--failed", "failed.csv", "-o", "out.csv", "--resume"])
            .env("http_proxy", server.origin())
            .stdin(input)
            .run()
    };
    run("k\n1\n2\n3\n4\n").assert_code(1);
    run("k\n1\n2\n3\n4\n5\n").assert_code(1);
    assert_eq!(dir.read("out.csv"), "k,a,b\n1,1,1\n3,3,3\n4,4,4\n");
    assert_eq!(dir.read("failed.csv"), "k\n2\n5\n");
    assert_eq!(server.count(), 4);
}

/// `testdata/restarts` has the `_enrich` member with a restart, which came after the first release.
/// One record is an item whose second POST was left in doubt, and the other is its parent, whose
/// third page failed.
#[test]
fn a_stored_restart_goes_on_at_its_step_and_at_its_page() {
    let server = Server::start(|request| match request.query("page").as_deref() {
        Some("3") => Reply::json(r#"{"d":[{"id":"a31"}]}"#),
        Some(_) => Reply::json(r#"{"d":[]}"#),
        None if request.target.ends_with("/login") => Reply::json(r#"{"token":"new-token"}"#),
        None => echo(request),
    });
    fixture("restarts")
        .enrich(&["--config", "job.yaml", "failed.jsonl"])
        .env("http_proxy", server.origin())
        .run()
        .assert_code(0)
        .assert_lines(&[
            r#"{"k":"a","id":"a12","job":"a12","r":"a12"}"#,
            r#"{"k":"a","id":"a31","job":"a31","r":"a31"}"#,
        ]);
    let mut targets = server.sorted_targets();
    targets.retain(|target| !target.ends_with("/login"));
    assert_eq!(
        targets.join(" ").replace("http://jobs.invalid/", ""),
        "first/a31 pages/a?page=3 pages/a?page=4 second/a12 second/a31"
    );
    let requests = server.requests();
    let in_doubt = requests.iter().find(|one| one.target.ends_with("/a12"));
    assert_eq!(
        in_doubt.unwrap().header("Idempotency-Key"),
        Some("9a275522-c0b8-42fb-a7b9-02e40c4fd8fd")
    );
}

#[test]
fn a_restart_with_an_impossible_count_is_taken_for_an_edit() {
    let (dir, server) = (fixture("restarts"), Server::never_called());
    for name in ["later_splits", "before", "items", "first", "done"] {
        let member = format!("\"{name}\":");
        let failed = dir.read("failed.jsonl");
        let split = failed.lines().find_map(|line| line.split_once(&member));
        let (before, after) = split.unwrap();
        dir.enrich(&["--config", "job.yaml"])
            .env("http_proxy", server.origin())
            .stdin(format!("{before}{member}{}{}\n", u64::MAX, &after[1..]))
            .run()
            .assert_stderr_has("not fed back, since it was edited");
    }
}

#[test]
fn its_cache_takes_a_mark_and_keeps_its_answers() {
    let (dir, list) = (fixture("first-release"), Server::always(Reply::json("[7]")));
    for printed in ["7\n", ""] {
        dir.enrich(&["-n", &list.url("/?since=${@since}"), "--split", "."])
            .args(&["--since", ".", "--cache", "answers.cache"])
            .run()
            .assert_code(0)
            .assert_stdout(printed);
    }
    let command = dir.enrich(&["http://lookup.invalid/${.k}", "-s", "r"]);
    let command = command.args(&["--cache", "answers.cache", "--offline"]);
    let output = command.stdin(records(1..=2)).run();
    output.assert_code(0).assert_stdout(enriched(1..=2));
}

/// `testdata/once/answers.cache` is the first release's cache file, after this job has sent the keys 1 and 2.
#[test]
fn its_cache_takes_the_keys_of_once_and_those_are_still_known() {
    for (name, requests) in [("first-release", 3), ("once", 1)] {
        let (dir, server) = (fixture(name), Server::echo());
        dir.enrich(&[
            "http://write.invalid/${.k}?key=${SECRETS_ENV:KEY}",
            "-X",
            "POST",
        ])
        .args(&["--once", ".k", "--cache", "answers.cache"])
        .env("KEY", "any-secret-at-all")
        .env("http_proxy", server.origin())
        .stdin(records(1..=3))
        .run()
        .assert_code(0);
        assert_eq!(server.count(), requests);
        let command = dir.enrich(&["http://lookup.invalid/${.k}", "-s", "r"]);
        let command = command.args(&["--cache", "answers.cache", "--offline"]);
        let output = command.stdin(records(1..=2)).run();
        output.assert_code(0).assert_stdout(enriched(1..=2));
    }
}

/// `testdata/upsert` has a job that was killed when neither record had been found, and only the second
/// one's POST had been answered. This server finds every record.
#[test]
fn what_an_upsert_found_is_still_replayed_from_its_journal() {
    let (dir, server) = (fixture("upsert"), Server::echo());
    dir.enrich(&["--config", "job.yaml", "-o", "out", "--resume"])
        .env("http_proxy", server.origin())
        .stdin(records(1..=2))
        .run()
        .assert_code(0);
    assert_eq!(
        dir.read("out"),
        "{\"k\":1,\"id\":\"1\"}\n{\"k\":2,\"id\":null,\"created\":\"2\"}\n"
    );
    assert_eq!(server.count(), 1);
}
