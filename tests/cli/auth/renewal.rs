//! Secrets that are read again after a 401.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use super::{aws, basic, numbers};
use crate::support::{Command, Latch, Output, Reply, Request, Scratch, Server, enrich};

/// Prints `s3cret/value-1`, `s3cret/value-2`...
const NEXT: &str = "echo >>runs; echo s3cret/value-$(grep -c '' runs)";

pub fn command(args: &[&str]) -> Command {
    enrich(args).args(&["--secret-command", &format!("T={NEXT}")])
}

fn with_bearer(api: &Server) -> Command {
    command(&[&api.url("/${data}"), "--bearer", "${SECRET:T}"])
}

fn runs(output: &Output) -> usize {
    output.dir.read("runs").len()
}

fn has_value(request: &Request, number: usize) -> bool {
    let value = format!("value-{number}");
    request.target.contains(&value)
        || request
            .headers
            .iter()
            .any(|(_, text)| text.ends_with(&value))
}

fn refusing_first_value() -> Server {
    Server::start(|request| match has_value(request, 1) {
        true => Reply::status(401),
        false => Reply::json(1),
    })
}

#[test]
fn one_renewal_serves_every_job_that_was_refused() {
    let latch = Latch::new();
    let held = latch.clone();
    let api = Server::start(
        move |request| match has_value(request, 1) && request.number >= 20 {
            true => Reply::status(401).held(&held),
            false => Reply::text(request.last_segment()),
        },
    );
    let running = with_bearer(&api)
        .args(&["--stats", "stats"])
        .lines(&numbers(100))
        .spawn();
    api.wait_for_requests(20 + 16);
    latch.release();
    let output = running.finish();
    output.assert_code(0).assert_lines(&numbers(100));
    assert_eq!((runs(&output), api.count()), (2, 116));
    let stats: serde_json::Value = serde_json::from_str(&output.dir.read("stats")).unwrap();
    assert_eq!(stats["requests"], 116);
}

#[test]
fn the_new_value_is_escaped_for_each_place() {
    let api = refusing_first_value();
    command(&[
        "-n",
        &api.url("/${SECRET:T}?q=${SECRET:T}"),
        "-u",
        "ann:${SECRET:T}",
    ])
    .args(&[
        "-H",
        "X-Id: ${SECRET:T|base64}",
        "--body",
        r#"{"t":${SECRET:T}}"#,
    ])
    .run()
    .assert_code(0);
    let request = &api.requests()[1];
    assert_eq!(request.target, "/s3cret/value-2?q=s3cret%2Fvalue-2");
    assert_eq!(
        request.header("authorization").unwrap(),
        basic("ann:s3cret/value-2")
    );
    assert_eq!(
        request.header("x-id").unwrap(),
        &basic("s3cret/value-2")[6..]
    );
    assert_eq!(request.json(), json!({"t": "s3cret/value-2"}));
}

#[test]
fn a_side_effect_is_sent_once_more_with_the_same_uuid() {
    let api = refusing_first_value();
    with_bearer(&api)
        .args(&["-X", "POST", "-H", "Idempotency-Key: ${@uuid}"])
        .lines(&["a", "b"])
        .run()
        .assert_code(0);
    assert_eq!(api.targets(), ["/a", "/a", "/b"]);
    let requests = api.requests();
    assert_eq!(
        requests[0].header("idempotency-key"),
        requests[1].header("idempotency-key")
    );
}

#[test]
fn a_service_that_refuses_every_value_costs_one_renewal_and_sees_none_shown() {
    let api = Server::start(|request| {
        Reply::text(request.header("authorization").unwrap()).with_status(401)
    });
    for (flags, code) in [(&[][..], 3), (&["--keep-going"], 1)] {
        let output = with_bearer(&api)
            .args(flags)
            .args(&["-v", "--log", "log"])
            .lines(&numbers(100))
            .run();
        output
            .assert_code(code)
            .assert_nowhere("value-")
            .assert_stderr_has("Bearer ***");
        assert_eq!(runs(&output), 2);
    }
}

#[test]
fn records_that_are_always_refused_cost_one_renewal() {
    let api = Server::start(|request| match request.path().ends_with('3') {
        true => Reply::status(401),
        false => Reply::json(1),
    });
    let output = with_bearer(&api)
        .args(&["-j", "1"])
        .lines(&numbers(100))
        .run();
    output.assert_code(1);
    assert_eq!(runs(&output), 2);
}

#[test]
fn an_expiry_soon_after_a_useless_renewal_loses_no_record() {
    let has_expired = AtomicBool::new(false);
    let api = Server::start(move |request| {
        has_expired.fetch_or(request.path() == "/20", SeqCst);
        match request.path() == "/3" || has_expired.load(SeqCst) && has_value(request, 2) {
            true => Reply::status(401),
            false => Reply::json(1),
        }
    });
    let output = with_bearer(&api)
        .args(&["-j", "1", "--failed", "failed"])
        .lines(&numbers(60))
        .run();
    assert_eq!(output.dir.read("failed"), "3\n", "{}", output.stderr);
    assert_eq!((output.lines().len(), runs(&output)), (59, 3));
}

#[test]
fn values_that_expire_in_quick_succession_lose_no_record() {
    let accepted = Mutex::new(0);
    let api = Server::start(move |request| {
        let mut accepted = accepted.lock().unwrap();
        if !has_value(request, *accepted / 25 + 1) {
            return Reply::status(401);
        }
        *accepted += 1;
        Reply::text(request.last_segment())
    });
    let output = with_bearer(&api).lines(&numbers(490)).run();
    output.assert_code(0).assert_lines(&numbers(490));
    assert_eq!(runs(&output), 20);
}

#[test]
fn a_renewal_that_fails_says_why() {
    for (second_run, cause) in [
        (
            "echo signed out: s3cret >&2; exit 4",
            "the command failed with exit status 4: signed out: ***",
        ),
        (r"printf 'a\nb'", "the secret holds a control character"),
    ] {
        let api = Server::always(Reply::status(401));
        let script =
            format!("T=if test -e ran; then {second_run}; else touch ran; echo s3cret; fi");
        enrich(&[
            "-n",
            &api.url("/"),
            "--bearer",
            "${SECRET:T}",
            "--secret-command",
            &script,
        ])
        .run()
        .assert_code(1)
        .assert_stderr_has(&format!("cannot renew ${{SECRET:T}}: {cause}"));
        assert_eq!(api.count(), 1);
    }
}

#[test]
fn a_file_is_read_again_and_a_password_that_is_the_same_is_not_sent_again() {
    let dir = Scratch::new();
    let rotated = dir.clone();
    let api = Server::start(move |request| {
        if request.path() == "/rotate" && request.repeat == 0 {
            rotated.write("login", "bob:new\n");
        }
        match request.header("authorization").unwrap() == basic("bob:new") {
            true => Reply::json(1),
            false => Reply::status(401),
        }
    });
    dir.write("login", "ann:old\n");
    let run = |path| {
        dir.enrich(&["-n", &api.url(path), "-u", "${SECRETS_FILE:login}"])
            .run()
    };
    run("/same").assert_code(1);
    run("/rotate").assert_code(0);
    assert_eq!(api.targets(), ["/same", "/rotate", "/rotate"]);
}

#[test]
fn a_pipe_is_not_read_again() {
    let api = Server::always(Reply::status(401));
    let script = format!(
        "mkfifo pipe; echo s3cret >pipe & enrich -n {} --bearer '${{SECRETS_FILE:pipe}}'",
        api.url("/")
    );
    Command::bash(&script)
        .run()
        .assert_code(1)
        .assert_stderr_lacks("renew");
}

#[test]
fn a_secret_from_aws_is_read_again() {
    let dir = aws::stand_in(r#"echo "{\"SecretString\":\"value-$(grep -c SecretId arguments)\"}""#);
    let api = refusing_first_value();
    dir.enrich(&["-n", &api.url("/"), "--bearer", "${SECRETS_AWS:id}"])
        .env("PATH", format!("{}:/usr/bin:/bin", dir.root().display()))
        .run()
        .assert_code(0);
    assert!(has_value(&api.requests()[1], 2));
}

#[test]
fn pages_go_on_from_the_one_that_was_refused() {
    let by_link = ["--next", ".link"];
    let by_cursor = ["--next", ".next", "--query", "page=${@cursor}"];
    for (flags, splits) in [
        (&by_link[..], false),
        (&by_link, true),
        (&by_cursor, false),
        (&by_cursor, true),
    ] {
        let api = Server::start(|request| {
            let page: usize = request
                .query("page")
                .map_or(1, |page| page.parse().unwrap());
            let next = (page < 3).then_some(page + 1);
            let link =
                next.map(|next| format!("/?token={}&page={next}", request.query("token").unwrap()));
            match page > 1 && has_value(request, 1) {
                true => Reply::status(401),
                false => Reply::json(json!({"items": [page], "next": next, "link": link})),
            }
        });
        command(&["-n", &api.url("/?token=${SECRET:T}")])
            .args(flags)
            .args(&[if splits { "--split" } else { "--select" }, ".items"])
            .run()
            .assert_code(0)
            .assert_stdout(if splits { "1\n2\n3\n" } else { "[1,2,3]\n" });
        assert_eq!(api.count(), 4);
    }
}

#[test]
fn after_a_303_only_the_lookup_is_sent_again() {
    let api = Server::start(|request| match request.path() {
        "/a" => Reply::redirect(303, "/result"),
        _ if has_value(request, 1) => Reply::status(401),
        _ => Reply::json(1),
    });
    with_bearer(&api)
        .args(&["--body", "{}"])
        .lines(&["a"])
        .run()
        .assert_code(0);
    assert_eq!(api.targets(), ["/a", "/result", "/result"]);
    assert_eq!(api.requests()[2].method, "GET");
}

#[test]
fn a_401_from_another_origin_renews_nothing() {
    let other = Server::always(Reply::status(401));
    let api = Server::always(Reply::redirect(302, other.url("/")));
    let output = with_bearer(&api).lines(&["a"]).run();
    output.assert_code(1);
    assert_eq!((runs(&output), other.count()), (1, 1));
}

#[test]
fn a_renewal_keeps_the_keys_and_a_scope_keeps_them_between_runs() {
    let api = Server::start(
        |request| match request.path() == "/b" && has_value(request, 1) {
            true => Reply::status(401),
            false => Reply::json(1),
        },
    );
    let requests_of = |dir: &Scratch, flags: &[&str]| {
        let before = api.count();
        command(&[
            &api.url("/${data}"),
            "-H",
            "X-Session: ${SECRET:T}",
            "-j",
            "1",
        ])
        .in_dir(dir)
        .args(&["--cache", "cache", "--cache-ttl", "1d"])
        .args(flags)
        .lines(&["a", "b", "c", "a"])
        .run()
        .assert_code(0);
        api.count() - before
    };
    let dir = Scratch::new();
    assert_eq!(requests_of(&dir, &[]), 4);
    assert_eq!(requests_of(&dir, &[]), 3);
    // With the first value again, it finds what was stored after the renewal too.
    assert_eq!(requests_of(dir.write("runs", ""), &[]), 0);
    assert_eq!(requests_of(&dir, &["--cache-scope", "ann"]), 3);
    assert_eq!(requests_of(&dir, &["--cache-scope", "ann"]), 0);
}

#[test]
fn a_new_value_that_an_answer_repeats_is_in_no_record_or_file() {
    let api = Server::start(|request| match has_value(request, 1) {
        true => Reply::status(401),
        false => Reply::json(json!(request.header("authorization"))),
    });
    for flags in [
        &["--cache", "cache", "--cache-ttl", "1d"][..],
        &["-X", "POST", "--resume"],
    ] {
        let output = command(&[
            &api.url("/${.k}"),
            "--bearer",
            "${SECRET:T}",
            "-s",
            "r",
            "-o",
            "out",
            "in",
        ])
        .args(flags)
        .file("in", "{\"k\":1}\n")
        .run();
        output.assert_code(0).assert_nowhere("value-");
        assert_eq!(output.dir.read("out"), "{\"k\":1,\"r\":\"Bearer ***\"}\n");
    }
}
