//! `--rate`, pauses, reported quotas, and limits that give no hint.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::json;

use super::{answer, enriched, key, lookup, records};
use crate::support::{Latch, Reply, Server, enrich};

const SECOND: Duration = Duration::from_secs(1);

/// Load can only delay a request, so each is held against the start of the test.
#[track_caller]
fn assert_spaced(server: &Server, start: Instant, gap: Duration) {
    for request in server.requests() {
        let arrived = request.arrived - start;
        assert!(
            arrived >= gap * request.number as u32,
            "request {} came at {arrived:?}",
            request.number
        );
    }
}

/// A service with `limit` requests for each second-long window, which its first request opens.
/// Later requests are answered sooner. Also returns the count of refusals.
fn with_quota(limit: usize, tell: fn(Reply, usize) -> Reply) -> (Server, Arc<AtomicUsize>) {
    let window = Mutex::new((Instant::now(), 0));
    let refusals = Arc::new(AtomicUsize::new(0));
    let refused = refusals.clone();
    let server = Server::start(move |request| {
        let (opened, used) = &mut *window.lock().unwrap();
        if *used == 0 || opened.elapsed() >= SECOND {
            (*opened, *used) = (Instant::now(), 0);
        }
        *used += 1;
        match limit.checked_sub(*used) {
            Some(left) => tell(answer(request), left).after_ms(left as u64),
            None => {
                refused.fetch_add(1, SeqCst);
                tell(Reply::status(429), 0)
            }
        }
    });
    (server, refusals)
}

#[test]
fn a_cold_cache_costs_one_request_a_key_at_the_rate() {
    let (server, start) = (Server::start(answer), Instant::now());
    lookup(&server, &["--rate", "5/s"])
        .lines(&vec![records(0..20); 50].concat())
        .run()
        .assert_code(0)
        .assert_lines(&vec![enriched(0..20); 50].concat());
    assert_eq!(server.count(), 20);
    assert_spaced(&server, start, SECOND / 5);
}

#[test]
fn a_longer_window_is_spent_at_once_and_then_waited_out() {
    for rate in ["3/m", "3/h", "3/d", "3/30s"] {
        let server = Server::start(answer);
        let mut run = lookup(
            &server,
            &["--rate", "100/s", "--rate", rate, "--max-wait", "1d", "-v"],
        )
        .lines(&records(0..5))
        .spawn();
        assert_eq!([(); 3].map(|()| run.read_line()), *enriched(0..3));
        run.wait_for_stderr(&format!("--rate {rate}"));
        assert_eq!(server.count(), 3);
    }
}

#[test]
fn redirects_and_retries_count_against_the_rate() {
    let start = Instant::now();
    let server = Server::start(|request| match (request.query("moved"), request.repeat) {
        (None, _) => Reply::redirect(302, format!("{}?moved=1", request.path())),
        (_, 0) => Reply::status(500),
        _ => answer(request),
    });
    lookup(&server, &["--rate", "10/s"])
        .lines(&records(0..4))
        .run()
        .assert_lines(&enriched(0..4));
    assert_eq!(server.count(), 12);
    assert_spaced(&server, start, SECOND / 10);
}

#[test]
fn one_steps_rate_binds_every_step_at_that_host() {
    let (server, start) = (Server::start(answer), Instant::now());
    let step = |name: &str, rate: Option<&str>| {
        let options = json!({"url": server.url(&format!("/{name}/${{.k}}")), "rate": rate});
        json!({"type": "http", "settings": {"set_key": name, "options": options}})
    };
    enrich(&["--config", "flow.json"])
        .file(
            "flow.json",
            json!([step("a", None), step("b", Some("10/s"))]).to_string(),
        )
        .lines(&records(0..5))
        .run()
        .assert_code(0);
    assert_eq!(server.count(), 10);
    assert_spaced(&server, start, SECOND / 10);
}

#[test]
fn a_wrong_rate_is_refused() {
    let server = Server::never_called();
    for rate in ["10", "0/s", "ten/s", "5/week"] {
        lookup(&server, &["--rate", rate])
            .lines(&records(0..1))
            .run()
            .assert_refused("--rate");
    }
}

#[test]
fn the_first_request_goes_alone_for_a_second_at_most() {
    let (latch, start) = (Latch::new(), Instant::now());
    let held = latch.clone();
    let server = Server::start(move |request| answer(request).held(&held));
    let run = lookup(&server, &[]).lines(&records(0..40)).spawn();
    server.wait_for_requests(16);
    latch.release();
    run.finish().assert_lines(&enriched(0..40));
    assert!(server.requests()[1].arrived >= start + SECOND);
    assert_eq!(server.most_in_flight(), 16);
}

#[test]
fn a_refusal_that_says_when_pauses_the_whole_host() {
    // The server's clock is years behind, so only its own Date gives these a meaning.
    let date = UNIX_EPOCH + Duration::from_secs(1_600_000_000);
    let http_date = |time: SystemTime| httpdate::fmt_http_date(time);
    let spent = |status| Reply::status(status).header("x-ratelimit-remaining", 0);
    let refusals = [
        Reply::status(429).header("Retry-After", 2),
        Reply::status(429).header("Retry-After", http_date(date + 2 * SECOND)),
        Reply::status(503).header("Retry-After", 2),
        Reply::status(403).header("Retry-After", 2),
        spent(403).header("x-ratelimit-reset", 1_600_000_002),
        spent(429).header("x-ratelimit-reset", "2020-09-13T12:26:42Z"),
    ];
    let runs = refusals.map(|refusal| {
        let refusal = refusal.header("Date", http_date(date));
        let server = Server::start(move |request| match request.number {
            0 => refusal.clone(),
            _ => answer(request).after_ms(50),
        });
        let run = lookup(&server, &["-v"]).spawn();
        (server, run)
    });
    // The rest of the input comes once the pause is known, however slowly the test runs.
    let runs = runs.map(|(server, mut run)| {
        run.send_line(&records(0..1)[0]);
        (server, run)
    });
    let runs = runs.map(|(server, mut run)| {
        run.wait_for_stderr("pause");
        records(1..20)
            .iter()
            .for_each(|record| run.send_line(record));
        (server, run)
    });
    for (server, run) in runs {
        run.finish().assert_code(0).assert_lines(&enriched(0..20));
        let requests = server.requests();
        assert_eq!((requests.len(), key(&requests[1])), (21, 0));
        assert!(requests[1].arrived >= requests[0].arrived + 2 * SECOND);
        assert!(requests[2].arrived >= requests[1].arrived + Duration::from_millis(50));
    }
}

#[test]
fn a_403_that_gives_no_time_fails_after_one_request() {
    let server = Server::start(|request| match key(request) {
        1 => Reply::status(403)
            .header("x-ratelimit-remaining", 50)
            .header("x-ratelimit-reset", 60),
        2 => Reply::status(403),
        _ => answer(request),
    });
    let expected = [enriched(0..1), records(1..3), enriched(3..4)].concat();
    lookup(&server, &[])
        .lines(&records(0..4))
        .run()
        .assert_code(1)
        .assert_lines(&expected);
    let refused = server
        .requests()
        .into_iter()
        .filter(|request| matches!(key(request), 1 | 2));
    assert_eq!(refused.count(), 2);
}

#[test]
fn every_kind_of_quota_is_spent_and_never_hit() {
    let families: [fn(Reply, usize) -> Reply; 6] = [
        |reply, left| {
            reply
                .header("X-RateLimit-Remaining", left)
                .header("X-RateLimit-Reset", 1)
        },
        |reply, left| {
            reply
                .header("RateLimit-Remaining", left)
                .header("RateLimit-Reset", 1)
        },
        |reply, left| reply.header("RateLimit", format!(r#""default";r={left};t=1"#)),
        |reply, left| reply.header("X-Rl", left).header("X-Ttl", 1),
        |reply, left| {
            reply
                .header("x-ratelimit-remaining-requests", left)
                .header("x-ratelimit-reset-requests", "0m1s")
        },
        |reply, left| {
            reply
                .header("Date", "Sun, 13 Sep 2020 12:26:40 GMT")
                .header("anthropic-ratelimit-requests-remaining", left)
                .header("anthropic-ratelimit-requests-reset", "2020-09-13T12:26:41Z")
        },
    ];
    let runs = families.map(|tell| {
        let (server, refusals) = with_quota(25, tell);
        (
            lookup(&server, &[]).lines(&records(0..70)).spawn(),
            server,
            refusals,
        )
    });
    for (run, server, refusals) in runs {
        run.finish().assert_code(0).assert_lines(&enriched(0..70));
        assert_eq!((server.count(), refusals.load(SeqCst)), (70, 0));
    }
}

#[test]
fn a_limit_with_no_hint_is_found_with_few_refusals() {
    let bucket = Mutex::new((Instant::now(), 10.0));
    let server = Server::start(move |request| {
        let (filled, tokens) = &mut *bucket.lock().unwrap();
        let elapsed = std::mem::replace(filled, Instant::now()).elapsed();
        *tokens = f64::min(10.0, *tokens + 100.0 * elapsed.as_secs_f64());
        if *tokens < 1.0 {
            return Reply::status(429);
        }
        *tokens -= 1.0;
        answer(request)
    });
    lookup(&server, &[])
        .lines(&records(0..400))
        .run()
        .assert_code(0)
        .assert_lines(&enriched(0..400));
    assert!(server.count() < 500, "{} requests", server.count());
}

#[test]
fn a_nonsense_header_is_ignored() {
    let server = Server::start(|request| {
        let nonsense = ["-1", "soon", "", "1e999"][key(request)];
        let reply = if request.repeat == 0 {
            Reply::status(429)
        } else {
            answer(request)
        };
        reply
            .header("Retry-After", nonsense)
            .header("X-RateLimit-Remaining", nonsense)
    });
    for k in 0..4 {
        lookup(&server, &[])
            .lines(&records(k..k + 1))
            .run()
            .assert_code(0)
            .assert_lines(&enriched(k..k + 1));
    }
}

#[test]
fn a_pause_is_no_attempt() {
    let server = Server::start(|request| match request.number {
        0..7 => Reply::status(429).header("retry-after-ms", 20),
        _ => answer(request),
    });
    lookup(&server, &["--retries", "1"])
        .lines(&records(0..1))
        .run()
        .assert_lines(&enriched(0..1));
}
