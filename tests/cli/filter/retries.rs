//! What is tried again, how soon and how often; and what never is.

use std::time::{Duration, SystemTime};

use super::{all_enriched, echo, enriched, look_up, record, records};
use crate::support::{ClosedPort, Reply, Server};

/// Meets the first request with `trouble`, and echoes the rest.
fn once(trouble: Reply) -> Server {
    Server::start(move |request| {
        if request.number == 0 {
            trouble.clone()
        } else {
            echo(request)
        }
    })
}

#[track_caller]
fn assert_retried(args: &[&str], troubles: impl IntoIterator<Item = Reply>) {
    let start = |trouble| {
        let server = once(trouble);
        (
            look_up(&server).args(args).lines(&[record("a")]).spawn(),
            server,
        )
    };
    for (running, server) in troubles.into_iter().map(start).collect::<Vec<_>>() {
        running.wait().assert_code(0).assert_lines(&[enriched("a")]);
        assert_eq!(server.count(), 2);
    }
}

#[track_caller]
fn assert_sent_once(args: &[&str], troubles: impl IntoIterator<Item = Reply>) {
    for trouble in troubles {
        let server = once(trouble);
        look_up(&server)
            .args(args)
            .lines(&[record("a")])
            .run()
            .assert_code(1)
            .assert_lines(&[record("a")]);
        assert_eq!(server.count(), 1);
    }
}

fn broken_connections() -> [Reply; 4] {
    [
        Reply::reset(),
        Reply::hang_up(),
        Reply::text("whole").cut_off(2),
        Reply::text("whole").chunked().cut_off(10),
    ]
}

#[test]
fn a_lookup_is_retried_on_passing_trouble() {
    for args in [&[][..], &["-X", "POST", "--lookup"]] {
        assert_retried(args, [408, 429, 500, 502, 503, 504, 529].map(Reply::status));
        assert_retried(args, broken_connections());
    }
    assert_retried(&["--read-timeout", "1s"], [Reply::silence()]);
}

#[test]
fn a_lookup_is_not_retried_on_a_final_answer() {
    assert_sent_once(
        &[],
        [400, 401, 403, 404, 410, 422, 501, 505].map(Reply::status),
    );
    assert_sent_once(&[], [Reply::json("{broken")]);
}

#[test]
fn a_post_that_timed_out_is_not_sent_again() {
    assert_sent_once(
        &["-X", "POST", "--read-timeout", "200ms"],
        [Reply::silence()],
    );
    assert_sent_once(
        &["-X", "POST", "--read-timeout", "200ms", "--lookup"],
        [Reply::silence()],
    );
}

#[test]
fn side_effects_are_retried_only_when_the_server_did_not_act() {
    assert_retried(&["-X", "POST"], [429, 503].map(Reply::status));
    for method in ["POST", "PUT", "DELETE"] {
        assert_sent_once(&["-X", method], [408, 500, 502, 504].map(Reply::status));
        assert_sent_once(&["-X", method], broken_connections());
    }
}

#[test]
fn a_reset_on_a_kept_connection_does_not_repeat_a_side_effect() {
    let server = Server::start(|request| {
        if request.path() == "/b" {
            Reply::reset()
        } else {
            echo(request)
        }
    });
    look_up(&server)
        .args(&["-X", "POST"])
        .lines(&records(["a", "b", "c"]))
        .run()
        .assert_code(1)
        .assert_lines(&[enriched("a"), record("b"), enriched("c")]);
    assert_eq!(server.targets(), ["/a", "/b", "/c"]);
}

#[test]
fn a_retried_side_effect_keeps_its_turn() {
    let server = Server::start(|request| {
        if request.number == 1 {
            Reply::status(503)
        } else {
            echo(request)
        }
    });
    look_up(&server)
        .args(&["-X", "POST"])
        .lines(&records(["a", "b", "c"]))
        .run()
        .assert_code(0);
    assert_eq!(server.targets(), ["/a", "/b", "/b", "/c"]);
}

#[test]
fn a_refused_connection_is_retried_until_the_service_is_up() {
    for method in ["GET", "POST"] {
        let port = ClosedPort::new();
        let mut running =
            crate::support::enrich(&[&port.url("/${.k}"), "-s", "r", "-v", "-X", method])
                .lines(&[record("a")])
                .spawn();
        running.wait_for_stderr("refused");
        let server = port.open(echo);
        running.wait().assert_code(0).assert_lines(&[enriched("a")]);
        assert_eq!(server.count(), 1);
    }
}

#[test]
fn a_server_that_drops_kept_connections_costs_no_lookup() {
    let server = Server::start(|request| echo(request).then_close());
    look_up(&server)
        .args(&["-j", "2"])
        .lines(&records(0..50))
        .run()
        .assert_code(0)
        .assert_lines(&all_enriched(0..50));
    assert_eq!(server.count(), 50);
}

#[test]
fn the_pauses_grow() {
    let server = Server::always(Reply::status(500));
    look_up(&server)
        .args(&["--retries", "3"])
        .lines(&[record("a")])
        .run()
        .assert_code(1)
        .assert_stderr_has("500 after 4 attempts");
    let requests = server.requests();
    let pauses: Vec<Duration> = requests
        .windows(2)
        .map(|pair| pair[1].arrived - pair[0].arrived)
        .collect();
    assert!(
        pauses[0] >= Duration::from_millis(120) && pauses[2] >= Duration::from_millis(270),
        "{pauses:?}"
    );
}

#[test]
fn retry_for_bounds_the_attempts() {
    let server = Server::always(Reply::status(500));
    look_up(&server)
        .args(&["--retry-for", "1s"])
        .lines(&[record("a")])
        .run()
        .assert_code(1)
        .assert_lines(&[record("a")]);
    assert!(
        (2..=7).contains(&server.count()),
        "{} requests",
        server.count()
    );
}

#[test]
fn retries_zero_asks_once() {
    assert_sent_once(&["--retries", "0"], [Reply::status(500), Reply::reset()]);
}

#[test]
fn retry_on_adds_causes() {
    assert_retried(
        &[
            "--retry-on",
            "404,timeout",
            "-X",
            "POST",
            "--read-timeout",
            "1s",
        ],
        [Reply::status(404), Reply::silence(), Reply::status(503)],
    );
}

#[test]
fn an_accepted_or_final_status_is_not_retried() {
    assert_sent_once(&["--fail-on", "503"], [Reply::status(503)]);
    for flag in ["--accept", "--miss"] {
        let server = once(Reply::status(500));
        look_up(&server)
            .args(&[flag, "500"])
            .lines(&[record("a")])
            .run()
            .assert_code(0)
            .assert_lines(&[r#"{"k":"a","r":null}"#]);
    }
}

#[test]
fn no_request_starts_before_retry_after() {
    let now = SystemTime::now();
    let in_seconds = Reply::status(429).header("Retry-After", 2);
    let as_date = Reply::status(429)
        .header("Date", httpdate::fmt_http_date(now))
        .header(
            "Retry-After",
            httpdate::fmt_http_date(now + Duration::from_secs(2)),
        );
    let runs = [in_seconds, as_date].map(|refusal| {
        let server = once(refusal);
        (
            look_up(&server)
                .args(&["-j", "1"])
                .lines(&records(0..5))
                .spawn(),
            server,
        )
    });
    for (running, server) in runs {
        running
            .wait()
            .assert_code(0)
            .assert_lines(&all_enriched(0..5));
        let requests = server.requests();
        assert!(requests[1].arrived - requests[0].arrived >= Duration::from_secs(2));
    }
}
