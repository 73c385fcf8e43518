//! Throttling, with whatever status a service tells it.

use std::time::Duration;

use serde_json::json;

use super::{answer, enriched, key, lookup, records};
use crate::support::{Reply, Scratch, Server};

const POST: [&str; 2] = ["-X", "POST"];

fn with_body(status: u16, body: serde_json::Value) -> Reply {
    Reply::json(body).with_status(status)
}

/// Gives `reply` to the first request for each key.
fn throttling_once(reply: Reply) -> Server {
    Server::start(move |request| match request.repeat {
        0 => reply.clone(),
        _ => answer(request),
    })
}

#[test]
fn a_throttle_is_retried_whatever_its_status_and_spelling() {
    let aws = json!({"__type": "ThrottlingException", "message": "Rate exceeded"});
    let dynamo = json!({"__type": "dynamodb.v20120810#ProvisionedThroughputExceededException"});
    let google = json!({"error": {"errors": [{"reason": "userRateLimitExceeded"}], "code": 403}});
    let github = json!({"message": "You have exceeded a secondary rate limit."});
    for reply in [
        with_body(400, aws),
        with_body(400, dynamo),
        with_body(403, google),
        with_body(403, github),
        with_body(
            400,
            json!({"data": null, "error": true, "message": "Rate limit"}),
        ),
        with_body(400, json!({"errors": [], "message": "Rate limit"})),
        Reply::status(400).header("x-amzn-ErrorType", "TooManyRequestsException"),
        Reply::text("Too Many Requests").with_status(409),
        Reply::status(400).header("Retry-After", 0),
        Reply::status(529),
    ] {
        for flags in [&[][..], &POST] {
            let server = throttling_once(reply.clone());
            lookup(&Scratch::new(), &server, flags)
                .lines(&records(0..2))
                .run()
                .assert_code(0)
                .assert_lines(&enriched(0..2));
        }
    }
}

#[test]
fn a_phrase_that_is_no_complaint_is_no_throttle() {
    let menu = format!("<html>{}<a>Rate limits</a>", " ".repeat(2000));
    for (query, reply) in [
        ("", with_body(400, json!({"error": "use separate limits"}))),
        ("", with_body(400, json!({"error": "no", "rateLimit": 9}))),
        (
            "",
            with_body(400, json!({"error": "no", "near": ["Throttle"]})),
        ),
        ("", Reply::bytes("text/html", menu).with_status(404)),
        (
            "q=rate+limit",
            Reply::text("no 'rate limit'").with_status(400),
        ),
        (
            "q=full%20throttle",
            Reply::text("Throttle?").with_status(404),
        ),
    ] {
        let server = Server::always(reply);
        Scratch::new()
            .enrich(&[&server.url(&format!("/?{query}")), "--set-key", "v"])
            .lines(&records(0..1))
            .run()
            .assert_code(1);
        assert_eq!(server.count(), 1, "{query}");
    }
}

#[test]
fn a_throttle_in_a_200_outranks_fail_when_and_pauses_the_host() {
    let limited = json!({"errors": [{"type": "RATE_LIMITED"}]});
    for flags in [&["--fail-when", ".errors"][..], &[]] {
        let server = Server::start({
            let reply = Reply::json(&limited).header("Retry-After", 1);
            move |request| match request.number {
                5 => reply.clone(),
                _ => answer(request),
            }
        });
        lookup(&Scratch::new(), &server, flags)
            .args(&["-j", "1"])
            .lines(&records(0..20))
            .run()
            .assert_code(0)
            .assert_lines(&enriched(0..20));
        let sent = server.requests();
        assert_eq!(key(&sent[6]), 5);
        assert!(sent[6].arrived - sent[5].arrived >= Duration::from_secs(1));
    }
}

#[test]
fn the_users_own_flags_go_before_a_throttle() {
    let throttled = json!({"error": "rate limit"});
    for (status, flags, code) in [
        (400, ["--fail-on", "400"], 1),
        (400, ["--miss", "400"], 0),
        (200, ["--miss-when", ".error"], 0),
        (200, ["--accept", "200"], 0),
    ] {
        let server = Server::always(with_body(status, throttled.clone()));
        let output = lookup(&Scratch::new(), &server, &flags)
            .lines(&records(0..1))
            .run();
        assert_eq!((output.code(), server.count()), (code, 1), "{flags:?}");
    }
}

#[test]
fn a_match_of_retry_when_slows_the_host_only_if_it_has_a_phrase() {
    for (status, opens_circuit) in [("OVER_QUERY_LIMIT", true), ("PENDING", false)] {
        let server = Server::start(move |request| match request.number {
            1..=12 => Reply::json(json!({"status": status})),
            _ => answer(request),
        });
        lookup(&Scratch::new(), &server, &["--retry-when", ".status"])
            .args(&["-j", "1"])
            .lines(&records(0..30))
            .run()
            .assert_code(0)
            .assert_lines(&enriched(0..30));
        // Eight throttled requests in a row make the host pause, and a probe then goes.
        let probes = server.requests().into_iter().skip(1);
        let has_probe = probes.map(|request| key(&request)).any(|key| key == 0);
        assert_eq!(has_probe, opens_circuit, "{status}");
    }
}

#[test]
fn a_side_effect_is_sent_again_only_if_it_cannot_be_half_done() {
    let throttled = json!({"error": "rate limit"});
    for (reply, is_sent_again) in [
        (Reply::status(521), true),
        (Reply::status(529).header("Retry-After", 0), true),
        (with_body(500, throttled.clone()), false),
        (Reply::status(502).header("Retry-After", 1), false),
        (with_body(200, throttled), false),
    ] {
        let server = throttling_once(reply);
        let output = lookup(&Scratch::new(), &server, &POST)
            .lines(&records(0..1))
            .run();
        assert_eq!(output.code() == 0, is_sent_again, "{}", output.stderr);
        assert_eq!(server.count() == 2, is_sent_again);
    }
}
