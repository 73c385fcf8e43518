//! Services that report a miss, trouble or "not ready" with a 200.

use serde_json::json;

use super::{column, key, lookup, records};
use crate::support::{Reply, Server};

#[test]
fn a_miss_sent_as_200_is_an_answer_until_miss_when_says_otherwise() {
    let server = Server::always(Reply::json(r#"{"error":"no match"}"#));
    let run = |flags| lookup(&server, flags).lines(&records(0..1)).run();
    run(&[])
        .assert_code(0)
        .assert_lines(&[r#"{"k":0,"v":{"error":"no match"}}"#]);
    run(&["--miss-when", "@.error"])
        .assert_code(0)
        .assert_lines(&[r#"{"k":0,"v":null}"#]);
}

#[test]
fn fail_when_fails_the_record_with_the_body_and_no_retry() {
    let server = Server::start(|request| match key(request) {
        1 => Reply::json(r#"{"ok":false,"why":"key revoked"}"#),
        _ => Reply::json(r#"{"ok":true}"#),
    });
    let output = lookup(&server, &["--fail-when", "@.ok == false"])
        .lines(&records(0..3))
        .run();
    output.assert_code(1).assert_stderr_has("key revoked");
    assert_eq!(
        column(&output, "v"),
        json!([{"ok": true}, "absent", {"ok": true}])
    );
    assert_eq!(server.count(), 3);
}

#[test]
fn retry_when_asks_until_the_answer_is_ready() {
    let server = Server::start(|request| Reply::json(json!({"ready": request.repeat == 2})));
    let output = lookup(&server, &["--retry-when", "@.ready == false"])
        .lines(&records(0..30))
        .run();
    assert_eq!(
        column(output.assert_code(0).assert_stderr_empty(), "v"),
        json!(vec![json!({"ready": true}); 30])
    );
    assert_eq!(server.count(), 90);
}

#[test]
fn an_answer_that_is_never_ready_fails_and_is_not_kept() {
    let server = Server::always(Reply::json(r#"{"state":"queued"}"#));
    let flags = [
        "--retry-when",
        r#"@.state == "queued""#,
        "--retries",
        "2",
        "--cache",
        "c.db",
        "--cache-ttl",
        "1h",
    ];
    let first = lookup(&server, &flags).lines(&records(0..1)).run();
    first
        .assert_code(1)
        .assert_lines(&records(0..1))
        .assert_stderr_has("queued");
    assert_eq!(server.count(), 3);
    lookup(&server, &flags)
        .in_dir(&first.dir)
        .lines(&records(0..1))
        .run()
        .assert_code(1);
    assert_eq!(server.count(), 6);
}

#[test]
fn the_whole_body_is_judged_whatever_is_selected() {
    let server = Server::always(Reply::json(r#"{"status":"fail","city":"unknown"}"#));
    lookup(
        &server,
        &["--select", "city", "--miss-when", r#"@.status == "fail""#],
    )
    .lines(&records(0..1))
    .run()
    .assert_lines(&[r#"{"k":0,"v":null}"#]);
}

#[test]
fn a_side_effect_is_judged_though_its_response_is_not_set() {
    let server = Server::always(Reply::json(r#"{"ok":false}"#));
    crate::support::enrich(&[
        &server.url("/"),
        "--body-key",
        "@this",
        "--fail-when",
        "@.ok == false",
    ])
    .lines(&records(0..1))
    .run()
    .assert_code(1);
    assert_eq!(server.count(), 1);
}
