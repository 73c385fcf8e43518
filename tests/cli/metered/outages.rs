//! Waiting for a host, stopping early, and records that only look like an outage.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use serde_json::json;

use super::{answer, column, enriched, key, lookup, records};
use crate::support::{ClosedPort, Reply, Server, enrich};

/// A service that gives 503 from its request `from` on, until the flag is set.
fn failing_from(from: usize) -> (Server, Arc<AtomicBool>) {
    let is_back = Arc::new(AtomicBool::new(false));
    let flag = is_back.clone();
    let server = Server::start(
        move |request| match request.number < from || flag.load(SeqCst) {
            true => answer(request),
            false => Reply::text("maintenance").with_status(503),
        },
    );
    (server, is_back)
}

fn poisoned(poison: Range<usize>) -> Server {
    Server::start(move |request| match poison.contains(&key(request)) {
        true => Reply::status(500),
        false => answer(request),
    })
}

fn out_of_credit() -> Reply {
    Reply::json(r#"{"error":{"code":"insufficient_quota"}}"#).with_status(429)
}

#[test]
fn records_wait_out_an_outage_longer_than_their_retries() {
    for method in ["GET", "POST"] {
        let (server, is_back) = failing_from(20);
        let mut run = lookup(&server, &["-X", method, "--retry-for", "500ms"])
            .lines(&records(0..300))
            .spawn();
        run.wait_for_stderr("is down");
        server.wait_for_requests(server.count() + 2);
        assert!(server.count() < 150, "{} requests", server.count());
        assert!(!run.stderr_so_far().contains("is back"));
        is_back.store(true, SeqCst);
        let output = run.finish();
        output.assert_code(0).assert_lines(&enriched(0..300));
        output.assert_stderr_has(&format!("{} is back after", server.origin()));
    }
}

#[test]
fn a_service_that_starts_late_is_waited_for() {
    let port = ClosedPort::new();
    let mut run = enrich(&[&port.url("/${.k}"), "-s", "v"])
        .lines(&records(0..100))
        .spawn();
    run.wait_for_stderr("is down");
    let _server = port.open(answer);
    run.finish().assert_code(0).assert_lines(&enriched(0..100));
}

#[test]
fn max_wait_stops_the_run_before_the_first_record_with_no_answer() {
    let (server, _) = failing_from(5);
    let output = lookup(&server, &["-j", "1", "--max-wait", "1s", "in.jsonl"])
        .file("in.jsonl", records(0..100).join("\n"))
        .run();
    output.assert_code(3).assert_lines(&enriched(0..5));
    for part in ["in.jsonl:6", "maintenance", "--max-wait", "--fail-on 503"] {
        output.assert_stderr_has(part);
    }
    assert!(output.elapsed >= Duration::from_secs(1));
}

#[test]
fn a_dead_service_stops_the_run_after_one_retry_period() {
    let server = Server::always(Reply::silence());
    lookup(&server, &["--read-timeout", "300ms", "--retry-for", "2s"])
        .lines(&records(0..10_000))
        .run()
        .assert_code(3)
        .assert_stdout("")
        .assert_stderr_has("--retry-for");
    assert!(server.count() < 50, "{} requests", server.count());
}

#[test]
fn a_429_that_never_clears_stops_the_run_with_the_reason() {
    for refusal in [out_of_credit(), out_of_credit().header("Retry-After", -1)] {
        let server = Server::always(refusal);
        lookup(&server, &["--retry-for", "1s"])
            .lines(&records(0..100))
            .run()
            .assert_code(3)
            .assert_stdout("")
            .assert_stderr_has("insufficient_quota");
    }
}

#[test]
fn what_was_finished_before_the_quota_ran_out_is_kept() {
    for (refusal, max_wait) in [
        (out_of_credit(), "1s"),
        (out_of_credit().header("Retry-After", 40_000), "1h"),
    ] {
        let server = Server::start(move |request| {
            if request.number < 30 {
                answer(request)
            } else {
                refusal.clone()
            }
        });
        lookup(&server, &["-j", "1", "--max-wait", max_wait])
            .lines(&records(0..100))
            .run()
            .assert_code(3)
            .assert_lines(&enriched(0..30))
            .assert_stderr_has("insufficient_quota");
    }
}

#[test]
fn a_quota_spent_for_longer_than_max_wait_is_checked_once_and_stops_the_run_unless_it_is_done() {
    for (count, code, requests) in [(3, 0, 3), (10, 3, 4)] {
        let server = Server::start(|request| {
            let reply = if key(request) < 3 {
                answer(request)
            } else {
                Reply::status(429)
            };
            reply
                .header(
                    "X-RateLimit-Remaining",
                    2_usize.saturating_sub(key(request)),
                )
                .header("X-RateLimit-Reset", 4000)
        });
        lookup(&server, &["-j", "1"])
            .lines(&records(0..count))
            .run()
            .assert_code(code)
            .assert_lines(&enriched(0..3));
        assert_eq!(server.count(), requests);
    }
}

#[test]
fn poison_records_in_a_row_fail_and_the_rest_succeed() {
    let runs = [0..200, 100..300, 380..400].map(|poison| {
        let server = poisoned(poison.clone());
        (
            lookup(&server, &["--retry-for", "2s"])
                .lines(&records(0..400))
                .spawn(),
            server,
            poison,
        )
    });
    for (run, _server, poison) in runs {
        let expected = [
            enriched(0..poison.start),
            records(poison.clone()),
            enriched(poison.end..400),
        ];
        run.finish().assert_code(1).assert_lines(&expected.concat());
    }
}

#[test]
fn poison_records_that_fill_the_window_are_no_outage() {
    let server = poisoned(10..40);
    let padding = "x".repeat(1 << 20);
    let lines: Vec<_> = (0..50)
        .map(|k| format!(r#"{{"k":{k},"text":"{padding}"}}"#))
        .collect();
    let output = lookup(&server, &["--retry-for", "500ms"])
        .lines(&lines)
        .run();
    let answered = output
        .assert_code(1)
        .lines()
        .into_iter()
        .filter(|line| !line.ends_with("x\"}"));
    assert_eq!((answered.count(), output.lines().len()), (20, 50));
}

#[test]
fn a_poison_tail_is_no_outage_when_a_step_follows() {
    let (first, second) = (poisoned(30..50), Server::start(answer));
    let step = |server: &Server, name: &str| json!({"type": "http", "settings": {"set_key": name, "options": {"url": server.url("/${.k}")}}});
    let output = enrich(&["--config", "flow.json", "--retry-for", "1s"])
        .file(
            "flow.json",
            json!([step(&first, "a"), step(&second, "b")]).to_string(),
        )
        .lines(&records(0..50))
        .run();
    assert_eq!(
        (output.assert_code(1).lines().len(), second.count()),
        (50, 30)
    );
}

#[test]
fn even_the_last_side_effect_waits_for_a_host_that_is_down() {
    let (server, _) = failing_from(2);
    lookup(
        &server,
        &["-X", "POST", "--retry-for", "500ms", "--max-wait", "1s"],
    )
    .lines(&records(0..3))
    .run()
    .assert_code(3)
    .assert_lines(&enriched(0..2));
    assert!(
        server.requests()[2..]
            .iter()
            .all(|request| key(request) == 2)
    );
}

#[test]
fn a_status_in_fail_on_is_no_sign_of_an_outage() {
    for status in [500, 429, 403] {
        let server = Server::always(Reply::status(status));
        lookup(&server, &["--fail-on", &status.to_string()])
            .lines(&records(0..100))
            .run()
            .assert_code(1)
            .assert_lines(&records(0..100));
        assert_eq!(server.count(), 100);
    }
}

#[test]
fn a_wrong_key_stops_the_run_after_twenty_requests() {
    for status in [401, 403] {
        let server = Server::always(Reply::text("bad key").with_status(status));
        lookup(&server, &[])
            .lines(&records(0..1000))
            .run()
            .assert_code(3)
            .assert_stdout("")
            .assert_stderr_has("bad key");
        assert_eq!(server.count(), 20);
    }
}

#[test]
fn fewer_refusals_only_fail_their_records() {
    let server = Server::start(|request| {
        if key(request) < 19 {
            Reply::status(403)
        } else {
            answer(request)
        }
    });
    for count in [19, 40] {
        let expected = [records(0..19), enriched(19..count)].concat();
        lookup(&server, &[])
            .lines(&records(0..count))
            .run()
            .assert_code(1)
            .assert_lines(&expected);
    }
}

#[test]
fn a_refused_record_in_a_stream_is_written_at_once() {
    let server = Server::always(Reply::status(403));
    let mut run = lookup(&server, &[]).spawn();
    run.send_line(r#"{"k":1}"#);
    assert_eq!(run.read_line(), r#"{"k":1}"#);
    run.finish().assert_code(1);
}

#[test]
fn keep_going_fails_records_instead_of_stopping() {
    for refusal in [
        Reply::status(503),
        Reply::status(401),
        out_of_credit().header("Retry-After", 40_000),
    ] {
        let server = Server::always(refusal);
        lookup(&server, &["--keep-going"])
            .lines(&records(0..200))
            .run()
            .assert_code(1)
            .assert_lines(&records(0..200));
    }
}

#[test]
fn under_keep_going_records_succeed_as_soon_as_the_host_does() {
    let (server, is_back) = failing_from(0);
    let mut run = lookup(&server, &["--keep-going", "--error-key", "error"]).spawn();
    records(0..100)
        .iter()
        .for_each(|record| run.send_line(record));
    let mut lines = (0..100)
        .map(|_| run.read_line())
        .collect::<Vec<_>>()
        .into_iter();
    assert!(lines.any(|line| line.contains("is down") && line.contains(r#""attempts":0"#)));
    is_back.store(true, SeqCst);
    records(100..200)
        .iter()
        .for_each(|record| run.send_line(record));
    assert_eq!(
        (100..200).map(|_| run.read_line()).collect::<Vec<_>>(),
        enriched(100..200)
    );
    // A record that failed unsent is not remembered as a failure.
    let unsent = run
        .stdout_so_far()
        .lines()
        .position(|line| line.contains("is down"))
        .unwrap();
    run.send_line(&records(unsent..unsent + 1)[0]);
    assert_eq!(run.read_line(), enriched(unsent..unsent + 1)[0]);
    run.finish().assert_code(1);
}

#[test]
fn a_dead_host_that_a_record_chose_gets_two_attempts() {
    let (well, dead) = (Server::start(answer), Server::always(Reply::status(500)));
    let urls = [well.url("/1"), dead.url("/2"), well.url("/3")];
    let output = enrich(&["${.url}", "-s", "v", "--allow-host", "127.0.0.1"])
        .lines(&urls.map(|url| json!({"url": url}).to_string()))
        .run();
    assert_eq!(column(output.assert_code(1), "v"), json!([1, "absent", 3]));
    assert_eq!(dead.count(), 2);
}

#[test]
fn retries_bound_a_side_effect_that_the_server_may_have_acted_on() {
    for (cause, reply) in [
        ("500", Reply::status(500)),
        ("connection", Reply::hang_up()),
    ] {
        let server = Server::start(move |request| match key(request) {
            1 => reply.clone(),
            _ => answer(request),
        });
        lookup(
            &server,
            &["-X", "POST", "--retry-on", cause, "--retries", "1"],
        )
        .lines(&records(0..3))
        .run()
        .assert_code(1)
        .assert_lines(&[enriched(0..1), records(1..2), enriched(2..3)].concat());
        assert_eq!(server.count(), 4);
    }
}
