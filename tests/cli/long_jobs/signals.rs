//! SIGINT and SIGTERM.

use std::time::Duration;

use rustix::process::Signal;

use super::{enriched, holding_from, records};
use crate::support::{Reply, Scratch, Server, enrich};

#[test]
fn a_request_in_flight_is_finished_and_no_other_is_started() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let (server, latch) = holding_from(3);
        let mut running = enrich(&[&server.url("/${.k}"), "-s", "r", "-X", "POST"])
            .args(&["--stats", "stats"])
            .stdin(records(1..=9))
            .spawn();
        server.wait_for_requests(3);
        running.signal(signal);
        running.wait_for_stderr("interrupt");
        latch.release();
        let output = running.wait();
        output.assert_code(code).assert_stdout(enriched(1..=3));
        output.assert_stderr_has("stdin:4");
        assert!(output.dir.read("stats").contains("\"records\":3"));
        assert_eq!(server.count(), 3);
    }
}

#[test]
fn a_request_that_hangs_gets_five_seconds_and_the_job_can_be_resumed() {
    let (dir, (server, latch)) = (Scratch::new(), holding_from(3));
    let command = || {
        dir.enrich(&[&server.url("/${.k}"), "-s", "r", "-o", "out", "--resume"])
            .stdin(records(1..=4))
    };
    let running = command().spawn();
    server.wait_for_requests(4);
    running.terminate();
    let output = running.wait();
    assert!(output.assert_code(143).elapsed >= Duration::from_secs(5));
    assert_eq!(dir.read("out"), enriched(1..=2));
    latch.release();
    command().run().assert_code(0);
    assert_eq!(dir.read("out"), enriched(1..=4));
}

#[test]
fn a_run_that_waits_for_input_ends_and_half_a_line_is_not_a_record() {
    let server = Server::echo();
    let mut running = enrich(&[&server.url("/${.k}"), "-s", "r"]).spawn();
    running.send(records(1..=1) + "{\"k\":2");
    running.read_line();
    running.interrupt();
    running
        .wait()
        .assert_code(130)
        .assert_stdout(enriched(1..=1));
}

#[test]
fn a_record_that_waits_out_a_pause_is_not_failed() {
    let server = Server::always(Reply::status(429).header("Retry-After", 600));
    let mut running = enrich(&[&server.url("/${.k}"), "-s", "r"])
        .stdin(records(1..=1))
        .spawn();
    running.wait_for_stderr("127.0.0.1");
    running.interrupt();
    running.wait().assert_code(130).assert_stdout("");
    assert_eq!(server.count(), 1);
}

#[test]
fn a_stalled_stdout_does_not_keep_a_signal_from_ending_the_run() {
    let server = Server::always(Reply::text("x".repeat(1 << 20)));
    let (running, _unread) = enrich(&[&server.url("/${.k}")])
        .stdin(records(1..=3))
        .spawn_with_stdout();
    server.wait_for_requests(3);
    running.terminate();
    running.wait().assert_code(143);
}

#[test]
fn a_stop_says_how_far_side_effects_have_gone() {
    let server = Server::start(|request| match super::key_of(request) {
        2 => crate::support::Reply::silence(),
        _ => super::echo(request),
    });
    let mut running = enrich(&[&server.url("/${.k}"), "-X", "POST", "-j", "4"])
        .stdin(records(1..=4))
        .spawn();
    server.wait_for_requests(4);
    running.interrupt();
    running.wait_for_stderr("interrupt again");
    running.interrupt();
    running
        .finish()
        .assert_stderr_has("is stdin:2, and the requests from there to that of stdin:4 may");
}

#[test]
fn a_stop_names_the_last_record_of_a_batch_of_side_effects() {
    let server = Server::always(crate::support::Reply::silence());
    let mut running = enrich(&[
        &server.url("/"),
        "--json",
        "${batch}",
        "-k",
        "k",
        "--batch",
        "3",
    ])
    .stdin(records(1..=6))
    .spawn();
    server.wait_for_requests(1);
    running.interrupt();
    running.wait_for_stderr("interrupt again");
    running.interrupt();
    running
        .finish()
        .assert_stderr_has("is stdin:1, and the requests from there to that of stdin:3 may");
}
