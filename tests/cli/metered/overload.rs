//! Hosts that show overload with 503s, resets or timeouts, and the number of jobs.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::{answer, enriched, key, lookup, records};
use crate::support::{Command, Reply, Server};

#[test]
fn a_rate_limit_that_answers_503_fails_no_record() {
    let last = Mutex::new(None::<Instant>);
    let server = Server::start(move |request| {
        let mut last = last.lock().unwrap();
        if last.is_some_and(|last| last.elapsed() < Duration::from_millis(20)) {
            return Reply::status(503);
        }
        *last = Some(Instant::now());
        answer(request)
    });
    lookup(&server, &[])
        .lines(&records(0..300))
        .run()
        .assert_code(0)
        .assert_lines(&enriched(0..300));
    assert!(server.count() < 450, "{} requests", server.count());
}

#[test]
fn a_limit_on_requests_at_once_fails_no_record() {
    for refusal in [Reply::status(503), Reply::reset()] {
        let busy = AtomicUsize::new(0);
        let server = Server::start(move |request| {
            let is_admitted = busy.fetch_add(1, SeqCst) < 4;
            if is_admitted {
                std::thread::sleep(Duration::from_millis(20));
            }
            busy.fetch_sub(1, SeqCst);
            if is_admitted {
                answer(request)
            } else {
                refusal.clone()
            }
        });
        lookup(&server, &[])
            .lines(&records(0..500))
            .run()
            .assert_code(0)
            .assert_lines(&enriched(0..500));
        assert!(server.count() < 750, "{} requests", server.count());
    }
}

#[test]
fn a_server_that_resets_all_but_four_connections_fails_no_record() {
    let server = Server::start(|request| match request.connection {
        0..4 => answer(request).after_ms(10),
        _ => Reply::reset(),
    });
    lookup(&server, &[])
        .lines(&records(0..500))
        .run()
        .assert_code(0)
        .assert_lines(&enriched(0..500));
}

#[test]
fn a_server_that_takes_one_request_at_a_time_fails_no_record() {
    let worker = Mutex::new(());
    let server = Server::start(move |request| {
        let _busy = worker.lock().unwrap();
        std::thread::sleep(Duration::from_millis(50));
        answer(request)
    });
    lookup(&server, &["--read-timeout", "400ms"])
        .lines(&records(0..120))
        .run()
        .assert_code(0)
        .assert_lines(&enriched(0..120));
    assert!(server.count() < 240, "{} requests", server.count());
}

#[test]
fn auto_climbs_past_sixteen_jobs_but_keeps_side_effects_in_order() {
    let server = Server::start(|request| answer(request).after_ms(100));
    lookup(&server, &["-j", "auto"])
        .lines(&records(0..800))
        .run()
        .assert_lines(&enriched(0..800));
    assert!(server.most_in_flight() > 16);

    let server = Server::start(|request| answer(request).after_ms(5));
    lookup(&server, &["-j", "auto", "-X", "POST"])
        .lines(&records(0..40))
        .run()
        .assert_code(0);
    assert_eq!(server.most_in_flight(), 1);
}

#[test]
fn the_summary_says_when_only_jobs_held_a_long_run_back() {
    let runs = [&["-j", "2"][..], &["--rate", "2/s"]].map(|flags| {
        let server = Server::start(|request| match key(request) {
            0 => Reply::status(400),
            _ => answer(request).after_ms(900),
        });
        (
            lookup(&server, flags).lines(&records(0..25)).spawn(),
            server,
        )
    });
    let [few_jobs, low_rate] = runs.map(|(run, _server)| run.finish());
    few_jobs.assert_stderr_has("only -j 2 held it back");
    low_rate
        .assert_stderr_has("24 enriched")
        .assert_stderr_lacks("held it back");
}

#[test]
fn jobs_are_fitted_to_the_limit_on_open_files() {
    let server = Server::start(|request| answer(request).after_ms(20));
    let script = format!(
        "ulimit -n 256; enrich '{}' -s v -j 4096",
        server.url("/${.k}")
    );
    Command::bash(&script)
        .lines(&records(0..2000))
        .run()
        .assert_code(0)
        .assert_lines(&enriched(0..2000))
        .assert_stderr_has("allows only 56 jobs");
    assert_eq!(server.count(), 2000);
}
