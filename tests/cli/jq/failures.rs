//! Expressions that fail on an answer, wherever they stand, and what they may show of it.

use serde_json::json;

use crate::support::{Command, Reply, Server, enrich};

fn keys(count: usize) -> Vec<String> {
    (0..count).map(|k| json!({"k": k}).to_string()).collect()
}

#[test]
fn a_retry_when_that_cannot_judge_fails_the_record() {
    let server = Server::always(Reply::json(r#"{"state":"queued","parts":[false,true]}"#));
    for (condition, cause) in [
        (".state + 1 > 0", "cannot calculate"),
        (".parts[]", "several outputs"),
    ] {
        enrich(&[
            &server.url("/${.k}"),
            "--retry-when",
            condition,
            "--set",
            "s=.state",
        ])
        .lines(&keys(1))
        .run()
        .assert_code(1)
        .assert_lines(&keys(1))
        .assert_stderr_has(cause);
    }
    assert_eq!(server.count(), 2);
}

#[test]
fn an_expression_that_always_fails_stops_the_run_wherever_it_stands() {
    const BAD: &str = ".text + 1";
    let server = Server::always(Reply::json(r#"{"text":"a","list":[{"text":"a"}]}"#));
    let batch = ["/?k=${batch}", "-k", ".k", "--batch", "2"];
    for args in [
        &["/${.k}", "--next", BAD][..],
        &["/${.k}?p=${@page}", "--while", BAD],
        &["/${.k}", "--split", BAD],
        &["/${.k}?p=${@page}", "--split", BAD],
        &["/${.k}", "--retry-when", BAD],
        &["/${.k}", "--fail-when", BAD, "--set", "r=$record.k"],
        &[
            &batch[..],
            &["--batch-results", BAD, "--batch-match", "position"],
        ]
        .concat(),
        &[
            &batch[..],
            &["--batch-results", ".list", "--batch-match", BAD],
        ]
        .concat(),
    ] {
        enrich(&[&server.url(args[0]), "--set", "l=.list"])
            .args(&args[1..])
            .lines(&keys(100))
            .run()
            .assert_code(3)
            .assert_stderr_has("failed on every answer");
    }
}

#[test]
fn an_expression_does_not_bring_a_credential_past_the_mask() {
    let server = Server::start(|request| {
        Reply::json(json!({"auth": request.header("Authorization"), "n": 1}))
    });
    let command = |flags: &[&str]| -> Command {
        enrich(&[
            &server.url("/${.k}"),
            "--bearer",
            "${SECRETS_ENV:T}",
            "--error-key",
            "e",
        ])
        .args(flags)
        .env("T", "S3CRET-0123456789ABCDEF")
        .lines(&keys(1))
    };
    command(&[
        "--set",
        "a=.auth|lower",
        "--set",
        "b=.auth[0:20]",
        "--merge",
        "{auth, n}",
    ])
    .run()
    .assert_lines(&[r#"{"k":0,"a":"bearer ***","b":"Bearer ***","auth":"Bearer ***","n":1}"#])
    .assert_stderr_has("holds a credential");
    for flags in [
        ["--set", "a=.auth[0:20] | tonumber"],
        ["--fail-when", "error(.auth | lower)"],
        [
            "--next",
            "if .auth[12:] == \"\" then null else error(.auth[12:]) end",
        ],
    ] {
        command(&flags).run().assert_code(1).assert_nowhere("0123");
    }
}
