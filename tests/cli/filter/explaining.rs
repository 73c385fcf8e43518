//! What a job says of itself while it runs, and when it says nothing.

use serde_json::{Value, json};

use crate::support::{Reply, Scratch, Server, enrich};

#[test]
fn the_log_has_the_url_and_age_of_each_answer_from_the_cache_file() {
    let server = Server::always(Reply::json("1"));
    let dir = Scratch::new();
    let run = || {
        dir.enrich(&[&server.url("/${.k}?key=${SECRETS_ENV:K}"), "-s", "r"])
            .args(&["--cache", "c", "--cache-ttl", "1d", "--log", "log", "-v"])
            .env("K", "hunter2hunter2")
            .lines(&[r#"{"k":"a"}"#])
            .run()
    };
    let first_line =
        || -> Value { serde_json::from_str(dir.read("log").lines().next().unwrap()).unwrap() };
    run().assert_code(0);
    assert_eq!(first_line()["event"], "attempt");
    assert_eq!(first_line()["step"], 1);

    std::thread::sleep(std::time::Duration::from_secs(1));
    run()
        .assert_stderr_has("from the cache file")
        .assert_nowhere("hunter2");
    let line = first_line();
    assert_eq!(
        json!([line["event"], line["step"], line["line"], line["url"]]),
        json!(["cached", 1, 1, server.url("/a?key=***")])
    );
    assert!(line["age_seconds"].as_u64().unwrap() >= 1);
}

#[test]
fn twice_verbose_shows_headers_with_secrets_masked() {
    let server = Server::always(
        Reply::json("1")
            .header("Set-Cookie", "id=hunter2new")
            .header("X-Echo", "got hunter2env")
            .header("X-RateLimit-Remaining-Tokens", "900"),
    );
    let run = |flag| {
        enrich(&["-n", &server.url("/"), flag, "--bearer", "hunter2bearer"])
            .args(&["-H", "X-Team: ${SECRETS_ENV:K}", "-H", "X-Api-Key: hunter2"])
            .args(&["-H", "Accept: text/plain"])
            .env("K", "hunter2env")
            .run()
    };
    let output = run("-vv");
    for line in [
        "> accept: text/plain",
        "> x-team: ***",
        "> x-api-key: ***",
        "> authorization: Bearer ***",
        "< set-cookie: ***",
        "< x-echo: got ***",
        "< x-ratelimit-remaining-tokens: 900",
    ] {
        output.assert_stderr_has(&format!("\n  {line}\n"));
    }
    output.assert_code(0).assert_nowhere("hunter2");
    run("-v").assert_stderr_lacks("accept");
}

#[test]
fn twice_verbose_masks_what_a_login_step_gets_and_passes_on() {
    let server = Server::start(|request| match request.path() {
        "/login" => Reply::json("{}").header("X-Session", "hunter2hunter2"),
        _ => Reply::json("1"),
    });
    let job = json!([
        {"url": server.url("/login"), "set": {"!metadata token": "@header.X-Session"}},
        {"url": server.url("/data"), "bearer": "${!metadata token}", "headers": {"X-S": "${!metadata token}"}},
    ]);
    enrich(&["-n", "-vv", "--config", "job.json"])
        .file("job.json", job.to_string())
        .run()
        .assert_code(0)
        .assert_stderr_has("< x-session: ***")
        .assert_stderr_lacks("hunter2");
}

const NEEDS_SECRETS: &str = r#"
- url: https://${SECRETS_ENV:HOST}/${SECRETS_ENV:PART}/x
  user: ${SECRETS_FILE:absent}
  set_key: a
- url: ${SECRETS_ENV:HOOK}
  json: {key: "${SECRET:T}", again: "${SECRETS_ENV:PART}"}
  proxy: ${SECRETS_ENV:PROXY}
  aws_sigv4: aws:amz:us-east-1:s3
  set_key: b
"#;

#[test]
fn all_missing_secrets_are_named_at_once_and_a_dry_run_needs_none() {
    let job = || {
        enrich(&["-n", "--config", "job.yaml"])
            .file("job.yaml", NEEDS_SECRETS)
            .env("AWS_ACCESS_KEY_ID", "id")
    };
    let output = job().run();
    for cause in [
        "${SECRETS_ENV:HOST}: the variable HOST is not set",
        "${SECRETS_ENV:PART}",
        "${SECRETS_FILE:absent}",
        "${SECRETS_ENV:HOOK}",
        "${SECRET:T}: it needs --secret-command",
        "${SECRETS_ENV:PROXY}",
        "AWS_SECRET_ACCESS_KEY",
    ] {
        output.assert_refused(cause);
    }

    let output = job()
        .args(&["--dry-run", "--cache", "new", "--cache-ttl", "1d"])
        .run();
    output.assert_code(0).assert_nowhere("stand0in");
    let urls = Vec::from_iter(
        output
            .records()
            .iter()
            .map(|request| request["url"].clone()),
    );
    assert_eq!(urls, ["https://***/***/x", "***"]);
    job().arg("--estimate").run().assert_code(0);
    job()
        .args(&["--dry-run", "--cache", "old", "--cache-ttl", "1d"])
        .file("old", "")
        .run()
        .assert_refused("only to read old");
}

#[test]
fn a_short_pause_is_told_only_to_someone_who_watches() {
    let run = |flags: &[&str]| {
        let server = Server::start(|request| match request.repeat {
            0 => Reply::status(429).header("Retry-After", "2"),
            _ => Reply::json("1"),
        });
        enrich(&["-n", &server.url("/")]).args(flags).run()
    };
    run(&[]).assert_code(0).assert_stderr_empty();
    run(&["-v"]).assert_stderr_has("asked for a pause");
}

#[test]
fn a_field_that_has_never_been_present_is_named_after_a_hundred_records() {
    let server = Server::always(Reply::json(r#"{"name":1}"#));
    for (path, flags, warning) in [
        ("/${.pi}", &["-s", "r"][..], "none has a value at .pi"),
        ("/", &["--when", ".pi > 1"], "reads .pi, which no record"),
        ("/${.ip}", &["--set", "r=.nmae"], ".nmae never matched"),
    ] {
        let mut running = enrich(&[&server.url(path)]).args(flags).spawn();
        for number in 1..=100 {
            assert_eq!(running.stderr_so_far(), "", "before record {number}");
            running.send_line(r#"{"ip":1}"#);
            running.read_line();
        }
        running.wait_for_stderr(warning);
        running.send("{\"ip\":1}\n".repeat(300));
        for _ in 0..300 {
            running.read_line();
        }
        assert_eq!(running.stderr_so_far().lines().count(), 1);
        running.finish();
    }
}

#[test]
fn a_condition_that_never_holds_is_no_news_if_its_fields_are_there() {
    let server = Server::never_called();
    let run = |condition, flags: &[&str]| {
        enrich(&[&server.url("/${.ip}"), "-s", "r", "--when", condition])
            .args(flags)
            .lines(&[r#"{"ip":1}"#, r#"{"ip":2,"status":200}"#])
            .run()
    };
    run(".status >= 500", &[])
        .assert_code(0)
        .assert_stderr_empty();
    run(".status >= 500", &["-v"]).assert_stderr_has("never matched a record");
    run(".ip > 0 and .sttus >= 500", &[]).assert_stderr_has("reads .sttus, which no record");
}

#[test]
fn records_inside_an_array_bring_a_hint() {
    let server = Server::never_called();
    let run = |input| {
        enrich(&[&server.url("/${.sourceIPAddress}"), "-s", "r"])
            .lines(&[input])
            .run()
    };
    run(r#"{"Records":[{"sourceIPAddress":"192.0.2.1"}]}"#)
        .assert_code(1)
        .assert_stderr_has("--records .Records");
    run(r#"{"tags":[{"name":"a"}]}"#).assert_stderr_lacks("--records");
}

#[test]
fn a_refused_checkpoint_says_which_part_of_the_command_has_changed() {
    let server = Server::echo();
    let dir = Scratch::new();
    let run = |flags: &[&str]| {
        dir.enrich(&[&server.url("/${.k}"), "-s", "r", "-o", "out", "--resume"])
            .args(flags)
            .lines(&[r#"{"k":1}"#])
            .run()
    };
    run(&[]).assert_code(0);
    run(&["--query", "a=b"]).assert_refused("in its requests");
    run(&["--query", "a=b", "--dry-run"]).assert_refused("in its requests");
    run(&["--when", ".k > 1"]).assert_refused("what it reads, tests or sets");
    run(&["--failed", "failed"]).assert_refused("in its outputs");
}
