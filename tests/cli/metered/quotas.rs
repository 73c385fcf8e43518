//! Quotas whose headers are easy to misread, and waits that are too long.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{answer, enriched, lookup, records};
use crate::support::{Reply, Server, enrich};

/// `limit` requests in each `length`, which the first of them starts. Gives what remains, if the
/// request is allowed, and the time to the reset.
fn window(limit: usize, length: Duration) -> impl Fn() -> (Option<usize>, Duration) {
    let state = Mutex::new((Instant::now(), 0));
    move || {
        let (opened, used) = &mut *state.lock().unwrap();
        if *used == 0 || opened.elapsed() >= length {
            (*opened, *used) = (Instant::now(), 0);
        }
        *used += 1;
        (
            limit.checked_sub(*used),
            length.saturating_sub(opened.elapsed()),
        )
    }
}

#[test]
fn a_rate_that_would_wait_past_max_wait_stops_the_run_and_says_when_to_come_back() {
    let server = Server::start(answer);
    lookup(&server, &["--rate", "2/d", "--max-wait", "2s"])
        .lines(&records(0..3))
        .run()
        .assert_code(3)
        .assert_lines(&enriched(0..2))
        .assert_stderr_has("come back in 1d");
}

#[test]
fn a_days_reset_is_not_paired_with_a_minutes_count() {
    let minute = window(5, Duration::from_secs(1));
    let server = Server::start(move |request| {
        let (left, _) = minute();
        left.map_or(Reply::status(429), |_| answer(request))
            .header("X-Day-RateLimit-Remaining", 900)
            .header("X-Day-RateLimit-Reset", 80_000)
            .header("X-Minute-RateLimit-Remaining", left.unwrap_or(0))
            .header("X-Minute-RateLimit-Reset", 1)
    });
    lookup(&server, &[])
        .lines(&records(0..12))
        .run()
        .assert_code(0)
        .assert_lines(&enriched(0..12));
    assert_eq!(server.count(), 12);
}

#[test]
fn two_steps_at_one_origin_keep_to_separate_quotas() {
    for header in ["x-ratelimit-resource", "X-RateLimit-Bucket"] {
        let quotas = [5000, 8].map(|limit| window(limit, Duration::from_secs(1)));
        let server = Server::start(move |request| {
            let bucket = usize::from(request.path().starts_with("/search"));
            let (left, _) = quotas[bucket]();
            left.map_or(Reply::status(429), |_| answer(request).after_ms(10))
                .header(header, bucket)
                .header("x-ratelimit-remaining", left.unwrap_or(0))
                .header("x-ratelimit-reset", 1)
        });
        let step = |name: &str| json!({"type": "http", "settings": {"set_key": name, "options": {"url": server.url(&format!("/{name}/${{.k}}"))}}});
        enrich(&["--config", "flow.json"])
            .file(
                "flow.json",
                json!([step("core"), step("search")]).to_string(),
            )
            .lines(&records(0..24))
            .run()
            .assert_code(0);
        assert_eq!(server.count(), 48);
    }
}

#[test]
fn an_empty_bucket_allows_a_request_as_soon_as_one_token_is_back() {
    let server = Server::start(|request| {
        answer(request)
            .header("x-ratelimit-limit-requests", 100_000)
            .header("x-ratelimit-remaining-requests", 0)
            .header("x-ratelimit-reset-requests", "24h0m0s")
    });
    lookup(&server, &[])
        .lines(&records(0..3))
        .run()
        .assert_code(0)
        .assert_lines(&enriched(0..3));
    let requests = server.requests();
    assert!(requests[2].arrived - requests[0].arrived >= 2 * Duration::from_millis(864));
}

#[test]
fn a_reset_in_milliseconds_does_not_stop_the_run() {
    let quota = window(4, Duration::from_secs(2));
    let server = Server::start(move |request| {
        let (left, reset) = quota();
        left.map_or(Reply::status(429), |_| answer(request))
            .header("x-ratelimit-remaining", left.unwrap_or(0))
            .header("x-ratelimit-reset", reset.as_millis() + 1)
    });
    lookup(&server, &["--max-wait", "1m"])
        .lines(&records(0..10))
        .run()
        .assert_code(0)
        .assert_lines(&enriched(0..10));
}

#[test]
fn the_quota_on_an_answer_from_a_cache_is_ignored() {
    let server = Server::start(|request| {
        answer(request)
            .header("Age", 500)
            .header("x-ratelimit-remaining", 0)
            .header("x-ratelimit-reset", 600)
    });
    lookup(&server, &[])
        .lines(&records(0..40))
        .run()
        .assert_code(0)
        .assert_lines(&enriched(0..40));
}
