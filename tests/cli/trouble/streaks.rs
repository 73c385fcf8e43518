//! Many failures in a row, which may be the host's fault or the records'.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;

use super::{RESUME, answer, enriched, key, login_page, lookup, records};
use crate::support::{Reply, Scratch, Server};

const POST: [&str; 2] = ["-X", "POST"];

fn no_credit() -> Reply {
    Reply::json(r#"{"error":{"message":"Your credit balance is too low"}}"#).with_status(400)
}

/// The replies by which services say that a key no longer works, each with the flags to go with it.
fn revocations() -> [(Reply, &'static [&'static str], &'static str); 4] {
    [
        (no_credit(), &[], "credit balance"),
        (Reply::json(r#"{"error":"revoked"}"#), &[], "revoked"),
        (
            Reply::json(r#"{"s":"DENIED"}"#),
            &["--fail-when", ".s"],
            "DENIED",
        ),
        (login_page(), &[], "Sign in"),
    ]
}

#[test]
fn a_service_that_starts_to_fail_everything_stops_the_run_and_resume_does_the_rest() {
    for (reply, flags, words) in revocations() {
        let (dir, is_mended) = (Scratch::new(), Arc::new(AtomicBool::new(false)));
        let flag = is_mended.clone();
        let server = Server::start(move |request| {
            if request.number < 5 || flag.load(SeqCst) {
                return answer(request);
            }
            reply.clone()
        });
        let run = || {
            lookup(&dir, &server, flags)
                .args(&RESUME)
                .lines(&records(0..500))
                .run()
        };
        run()
            .assert_code(3)
            .assert_stderr_has("now fails requests that it once answered")
            .assert_stderr_has(words);
        // Each of the five answers may come late, and start the count of eight again.
        assert!(server.count() <= 5 * 8 + 16 + 2, "{}", server.count());
        is_mended.store(true, SeqCst);
        run().assert_code(0);
        assert_eq!(dir.read("out"), enriched(0..500).join("\n") + "\n");
    }
}

#[test]
fn a_secret_is_renewed_however_its_end_is_told() {
    for (reply, flags, _) in revocations() {
        let dir = Scratch::new();
        let keys = dir.clone();
        let server = Server::start(move |request| {
            if request.number < 5 || request.header("x-key") == Some("second-key") {
                return answer(request);
            }
            keys.write("new", "second-key");
            std::fs::rename(keys.path("new"), keys.path("key")).ok();
            reply.clone()
        });
        lookup(&dir, &server, flags)
            .args(&["-H", "X-Key: ${SECRETS_FILE:key}", "-j", "1"])
            .file("key", "first-key")
            .lines(&records(0..50))
            .run()
            .assert_code(0)
            .assert_lines(&enriched(0..50));
    }
}

fn token_endpoint() -> Server {
    Server::start(|request| {
        Reply::json(json!({"access_token": format!("token-{}", request.number)}))
    })
}

fn with_oauth2(dir: &Scratch, server: &Server, tokens: &Server) -> crate::support::Command {
    lookup(dir, server, &["--oauth2-client", "app:hunter2-hunter2"])
        .args(&["--oauth2-token-url", &tokens.url("/")])
}

#[test]
fn a_token_is_renewed_when_a_probe_is_rejected() {
    let tokens = token_endpoint();
    let server = Server::start(|request| {
        if request.number >= 5 && request.header("authorization") == Some("Bearer token-0") {
            return no_credit();
        }
        answer(request)
    });
    with_oauth2(&Scratch::new(), &server, &tokens)
        .lines(&records(0..100))
        .run()
        .assert_code(0)
        .assert_lines(&enriched(0..100));
    assert_eq!(tokens.count(), 2);
}

#[test]
fn records_that_are_always_refused_cost_few_tokens_and_an_expiry_is_still_mended() {
    let tokens = token_endpoint();
    let expired = std::sync::OnceLock::new();
    let server = Server::start(move |request| {
        let token = request.header("authorization").unwrap();
        let is_expired = request.number > 500 && token == expired.get_or_init(|| token.to_owned());
        if is_expired || key(request) % 5 == 4 {
            return Reply::status(401);
        }
        answer(request)
    });
    with_oauth2(&Scratch::new(), &server, &tokens)
        .lines(&records(0..1000))
        .run()
        .assert_code(1)
        .assert_stderr_has("200 failed with 401");
    assert!(tokens.count() <= 5, "{} tokens", tokens.count());
}

#[test]
fn bad_records_fail_once_and_only_long_runs_of_them_cost_probes() {
    for (bad, most_probes) in [(10..17, 0), (193..200, 0), (10..200, 5)] {
        let count = bad.len();
        let server = Server::start(move |request| {
            if bad.contains(&key(request)) {
                return no_credit();
            }
            answer(request)
        });
        lookup(&Scratch::new(), &server, &["-j", "1"])
            .lines(&records(0..200))
            .run()
            .assert_code(1)
            .assert_stderr_has(&format!("{count} failed with 400"));
        assert!(server.count() <= 200 + most_probes, "{}", server.count());
    }
}

#[test]
fn a_bad_record_on_a_live_input_fails_without_waiting_for_the_next() {
    let server = Server::always(no_credit());
    let mut running = lookup(&Scratch::new(), &server, &[]).spawn();
    running.send_line(r#"{"k":1}"#);
    assert_eq!(running.read_line(), r#"{"k":1}"#);
    running.finish().assert_code(1);
}

#[test]
fn a_bad_record_that_takes_the_last_allowed_request_is_written() {
    let server = Server::start(|request| match key(request) {
        4 => no_credit(),
        _ => answer(request),
    });
    let output = lookup(&Scratch::new(), &server, &["--max-requests", "5"])
        .lines(&records(0..20))
        .run();
    assert_eq!(output.assert_code(3).lines().len(), 5);
}

#[test]
fn with_no_probe_a_hundred_equal_failures_stop_the_run() {
    let server = Server::start(|request| {
        let body = json!({"error": "no such model", "id": format!("req-a{}", request.number)});
        Reply::json(body).with_status(400)
    });
    let run = |count, flags: &[&str]| {
        lookup(&Scratch::new(), &server, flags)
            .lines(&records(0..count))
            .run()
    };
    run(5000, &[])
        .assert_code(3)
        .assert_stdout("")
        .assert_stderr_has("no such model")
        .assert_stderr_has("--fail-on")
        .assert_stderr_has("--keep-going");
    assert!((105..=125).contains(&server.count()), "{}", server.count());
    for (count, flags) in [
        (90, &[][..]),
        (300, &["--fail-on", "400"]),
        (300, &["--keep-going"]),
    ] {
        assert_eq!(run(count, flags).assert_code(1).lines().len(), count);
    }
}

#[test]
fn records_from_further_on_show_that_the_first_are_just_bad() {
    let server = Server::start(|request| match key(request) {
        ..130 => no_credit(),
        _ => answer(request),
    });
    lookup(&Scratch::new(), &server, &[])
        .lines(&records(0..2000))
        .run()
        .assert_code(1)
        .assert_stderr_has("130 failed with 400");
}

#[test]
fn ten_side_effects_that_fail_alike_stop_the_run_and_resume_goes_past_them() {
    let dir = Scratch::new();
    let server = Server::start(|request| match key(request) {
        5..20 => no_credit(),
        _ => answer(request),
    });
    let run = || {
        lookup(&dir, &server, &POST)
            .args(&RESUME)
            .lines(&records(0..30))
            .run()
    };
    run()
        .assert_code(3)
        .assert_stderr_has("10 side effects in a row")
        .assert_stderr_has("credit balance");
    assert_eq!(dir.read("out").lines().count(), 15);
    run().assert_code(1);
    assert_eq!((dir.read("out").lines().count(), server.count()), (30, 30));
}

#[test]
fn one_declined_payment_fails_only_its_record() {
    let server = Server::start(|request| match key(request) {
        40 => Reply::status(402),
        _ => answer(request),
    });
    lookup(&Scratch::new(), &server, &POST)
        .lines(&records(0..100))
        .run()
        .assert_code(1)
        .assert_stderr_has("1 failed with 402");
    assert_eq!(server.count(), 100);
}

#[test]
fn a_probe_that_a_cache_may_have_answered_does_not_make_records_fail() {
    for (name, value) in [
        ("Cache-Control", "max-age=600"),
        ("Expires", "Fri, 01 Jan 2100 00:00:00 GMT"),
        ("X-Cache", "Hit from x"),
    ] {
        // The first ten keys are in the cache, and the service behind it fails sixty requests.
        let server = Server::start(move |request| match key(request) {
            ..10 if request.repeat == 0 && name == "X-Cache" => answer(request),
            ..10 => answer(request).header(name, value),
            _ if request.number < 70 => Reply::status(502),
            _ => answer(request),
        });
        lookup(&Scratch::new(), &server, &[])
            .lines(&records(0..20))
            .run()
            .assert_code(0)
            .assert_lines(&enriched(0..20));
    }
}

#[test]
fn a_probe_that_is_never_ready_is_not_sent_for_ever() {
    let server = Server::start(|request| match key(request) {
        _ if request.repeat > 0 => Reply::status(202),
        5..30 => Reply::status(400),
        _ => answer(request),
    });
    lookup(
        &Scratch::new(),
        &server,
        &["-j", "1", "--max-requests", "60"],
    )
    .lines(&records(0..40))
    .run()
    .assert_code(1)
    .assert_stderr_has("15 enriched, 25 failed");
}

#[test]
fn with_no_probe_a_ban_stops_the_run_after_a_hundred() {
    let server = Server::start(|request| match request.number {
        0..5 => answer(request),
        _ => Reply::status(403),
    });
    lookup(&Scratch::new(), &server, &["--retries", "0", "-j", "1"])
        .lines(&records(0..500))
        .run()
        .assert_code(3)
        .assert_lines(&enriched(0..5));
    assert_eq!(server.count(), 5 + 100 + 5);
}

#[test]
fn an_error_that_an_answer_may_have_does_not_fail_its_probe() {
    for (flags, has_error_at_first) in [
        (&["--set", "v=.v"][..], false),
        (&["--set", "v=.v", "--next", "@link"], true),
        (&["--save", "${.k}.json"], true),
    ] {
        let server = Server::start(move |request| {
            let reply = match key(request) {
                5..25 => return Reply::status(400),
                _ if request.repeat == 0 && !has_error_at_first => Reply::json(r#"{"v":[1]}"#),
                _ => Reply::json(r#"{"v":[1],"errors":["no avatar"]}"#),
            };
            match key(request) {
                key @ 0..100 => reply.header("Link", format!("</{}>; rel=next", key + 100)),
                _ => reply,
            }
        });
        Scratch::new()
            .enrich(&[&server.url("/${.k}"), "-j", "1"])
            .args(flags)
            .lines(&records(0..40))
            .run()
            .assert_code(1)
            .assert_stderr_has("20 enriched, 20 failed");
    }
}

#[test]
fn a_streak_that_the_allowance_cuts_short_fails_no_record() {
    for most in 22..32 {
        for allowance in [&["--max-requests"][..], &["--cost", "(1)", "--budget"]] {
            let server = Server::start(|request| match request.number {
                ..20 => answer(request),
                _ => no_credit(),
            });
            let output = lookup(&Scratch::new(), &server, allowance)
                .args(&[&most.to_string(), "-j", "1"])
                .lines(&records(0..100))
                .run();
            output.assert_code(3).assert_lines(&enriched(0..20));
        }
    }
}

#[test]
fn runs_with_a_small_allowance_get_past_bad_records() {
    let server = Server::start(|request| match key(request) {
        2..9 => Reply::status(400),
        _ => answer(request),
    });
    let dir = Scratch::new();
    let has_finished = (0..6).any(|_| {
        let command = lookup(&dir, &server, &RESUME).args(&["--max-requests", "4"]);
        command.lines(&records(0..12)).run().code() == 1
    });
    assert!(has_finished);
    assert_eq!(dir.read("out").matches("\"v\"").count(), 5);
}
