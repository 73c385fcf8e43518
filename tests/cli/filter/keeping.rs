//! What is there stays there: filled targets, earlier outputs, and secrets that come back.

use serde_json::json;

use crate::support::{Reply, Scratch, Server, enrich};

#[test]
fn skip_existing_never_changes_a_target_that_has_a_value() {
    for (answer, lon) in [(json!({}), ""), (json!({"lat": 1, "lon": 2}), "2")] {
        let server = Server::always(Reply::json(&answer));
        let fill = || enrich(&[&server.url("/"), "--merge", "{lat, lon}", "--skip-existing"]);
        fill()
            .args(&["--from", "csv"])
            .lines(&["lat,lon", "50,"])
            .run()
            .assert_lines(&["lat,lon", &format!("50,{lon}")]);
        let output = fill().lines(&[r#"{"lat":50}"#]).run();
        assert_eq!(output.records(), [json!({"lat": 50, "lon": answer["lon"]})]);
    }
}

#[test]
fn a_secret_in_the_path_or_as_the_url_is_masked_in_records() {
    let server = Server::start(|request| Reply::json(json!({"seen": request.target})));
    let hook = server.url("/hooks/T0123456/s3cr3t99");
    for (url, secret) in [
        (&*server.url("/ip/${SECRETS_ENV:KEY}/x"), "s3cr3t99"),
        (&*server.url("/?api_key=${SECRETS_ENV:KEY}"), "s3cr3t99"),
        ("${SECRETS_ENV:KEY}", &hook),
    ] {
        let output = enrich(&["-n", url, "--set-key", "r"])
            .env("KEY", secret)
            .run();
        output.assert_code(0).assert_nowhere("s3cr3t99");
        assert!(output.text().contains("***"), "{}", output.text());
    }
}

#[test]
fn a_short_literal_is_masked_only_where_it_stands() {
    let server = Server::always(Reply::text("the id 1 is invalid").with_status(400));
    enrich(&[
        "-n",
        &server.url("/?max-keys=1"),
        "--query",
        "primaryKey=id",
    ])
    .args(&["-H", "X-Key: 1"])
    .run()
    .assert_stderr_has("?max-keys=***&primaryKey=***")
    .assert_stderr_has("the id 1 is invalid");
}

#[test]
fn an_expression_sees_no_credential_in_a_header() {
    let server = Server::start(|request| {
        Reply::json("{}").header("x-echo", request.header("authorization").unwrap())
    });
    enrich(&["-n", &server.url("/"), "--bearer", "tok3n-value"])
        .args(&["--set", r#"r=$headers["x-echo"] | ascii_upcase"#])
        .run()
        .assert_lines(&[r#"{"r":"BEARER ***"}"#]);
}

#[test]
fn a_token_url_on_the_replaced_origin_moves_with_it() {
    let production = Server::never_called();
    let staging = Server::always(Reply::json(r#"{"access_token":"for-staging"}"#));
    let login = Server::always(Reply::json(r#"{"access_token":"from-afar"}"#));
    for (token_url, token) in [
        (production.url("/token"), "Bearer for-staging"),
        (login.url("/token"), "Bearer from-afar"),
    ] {
        enrich(&["-n", &production.url("/a"), "--base-url", &staging.origin()])
            .args(&[
                "--oauth2-client",
                "app:secret",
                "--oauth2-token-url",
                &token_url,
            ])
            .run()
            .assert_code(0);
        let last = staging.requests().pop().unwrap();
        assert_eq!(last.header("authorization"), Some(token));
    }
}

#[test]
fn a_run_that_failed_and_wrote_nothing_leaves_the_output_alone() {
    for (reply, left) in [
        (Reply::status(400), "yesterday\n"),
        (Reply::json(r#"{"data":[]}"#), ""),
    ] {
        for flags in [&[][..], &["--failed", "failed"]] {
            let server = Server::always(reply.clone());
            let output = enrich(&["-n", &server.url("/"), "--split", ".data", "-o", "keep"])
                .args(flags)
                .file("keep", "yesterday\n")
                .run();
            assert_eq!(output.dir.read("keep"), left, "{flags:?}");
        }
    }
}

#[test]
fn a_list_of_undelivered_writes_is_moved_aside_by_the_next_run() {
    let (dir, server) = (Scratch::new(), Server::always(Reply::status(409)));
    let run = |method, record| {
        dir.enrich(&[&server.url("/"), "-X", method, "--failed", "failed.jsonl"])
            .lines(&[record])
            .run()
    };
    run("POST", r#"{"k":1}"#).assert_stderr_lacks("moved");
    run("POST", r#"{"k":2}"#).assert_stderr_has("failed.1.jsonl");
    run("POST", r#"{"k":3}"#).assert_stderr_has("failed.2.jsonl");
    for (name, key) in [
        ("failed.1.jsonl", 1),
        ("failed.2.jsonl", 2),
        ("failed.jsonl", 3),
    ] {
        assert!(dir.read(name).starts_with(&format!(r#"{{"k":{key}"#)));
    }
    // A lookup can simply be made again, so its failed file is replaced.
    run("GET", r#"{"k":4}"#);
    assert!(!dir.exists("failed.3.jsonl"));
}

#[test]
fn a_plain_run_makes_a_finished_checkpoint_stale() {
    let (dir, server) = (Scratch::new(), Server::always(Reply::json(1)));
    let run = |flags: &[&str], lines: &[&str]| {
        dir.enrich(&[&server.url("/"), "-X", "POST", "-s", "r", "-o", "out"])
            .args(flags)
            .lines(lines)
            .run()
    };
    run(&["--resume"], &["{}"]).assert_code(0);
    run(&[], &["{}", "{}"]).assert_code(0);
    run(&["--resume"], &["{}", "{}"]).assert_refused("without --resume");
    assert_eq!(server.count(), 3);
}

#[test]
fn a_rotated_log_is_refused_at_its_first_line() {
    let (dir, server) = (Scratch::new(), Server::always(Reply::json(1)));
    let job = || dir.enrich(&[&server.url("/${.k}"), "-s", "r", "-o", "out", "--resume"]);
    job().lines(&[r#"{"k":1}"#; 50]).run().assert_code(0);
    let mut running = job().spawn();
    running.send_line(r#"{"k":2}"#);
    running.wait_for_stderr("the input has changed at its first record");
    running.finish().assert_code(2);
}

#[test]
fn a_record_that_is_fed_back_is_sent_without_its_error() {
    let dir = Scratch::new();
    let server = Server::sequence([Reply::status(409), Reply::json(1)]);
    let post = || dir.enrich(&[&server.url("/"), "--body-key", ".", "--error-key", "err"]);
    let first = post().args(&["--failed", "failed"]).lines(&[r#"{"k":1}"#]);
    first.run().assert_code(1);
    post().arg("failed").run().assert_code(0);
    assert_eq!(server.requests()[1].text(), r#"{"k":1}"#);
}

#[test]
fn a_404_after_the_last_counted_page_gets_a_hint() {
    let server = Server::sequence([Reply::json("[1]"), Reply::status(404)]);
    enrich(&["-n", &server.url("/?page=${@page}"), "--split", "."])
        .run()
        .assert_stderr_has("--miss 404");
}
