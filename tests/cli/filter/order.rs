//! Concurrency, order, and writing each record as soon as it is finished.

use std::io::{BufRead, BufReader};

use super::{all_enriched, echo, enriched, look_up, record, records};
use crate::support::{Latch, Server};

/// Echoes, but holds the answers to the keys that `is_held` picks.
fn holding(is_held: fn(&str) -> bool) -> (Server, Latch) {
    let latch = Latch::new();
    let held = latch.clone();
    let server = Server::start(move |request| {
        if is_held(&request.last_segment()) {
            echo(request).held(&held)
        } else {
            echo(request)
        }
    });
    (server, latch)
}

#[test]
fn records_come_out_in_input_order() {
    let server = Server::start(|request| echo(request).after_ms(request.number as u64 * 7 % 20));
    look_up(&server)
        .lines(&records(0..300))
        .run()
        .assert_code(0)
        .assert_lines(&all_enriched(0..300))
        .assert_stderr_empty();
    assert_eq!(server.count(), 300);
}

#[test]
fn jobs_is_how_many_lookups_are_in_flight() {
    for (args, jobs) in [
        (&[][..], 16),
        (&["-j", "3"], 3),
        (&["--jobs", "40"], 40),
        (&["-X", "POST", "--lookup"], 16),
        (&["-X", "POST", "-j", "5"], 5),
    ] {
        let (server, latch) = holding(|key| key != "0");
        let running = look_up(&server).args(args).lines(&records(0..100)).spawn();
        server.wait_for_requests(1 + jobs);
        latch.release();
        running
            .wait()
            .assert_code(0)
            .assert_lines(&all_enriched(0..100));
        assert_eq!(server.most_in_flight(), jobs, "{args:?}");
    }
}

#[test]
fn side_effects_go_one_at_a_time_in_input_order() {
    let server = Server::start(|request| echo(request).after_ms(2));
    look_up(&server)
        .args(&["-X", "PUT"])
        .lines(&records(0..40))
        .run()
        .assert_code(0)
        .assert_lines(&all_enriched(0..40));
    assert_eq!(server.most_in_flight(), 1);
    assert_eq!(
        server.targets(),
        (0..40).map(|key| format!("/{key}")).collect::<Vec<_>>()
    );
}

#[test]
fn one_slow_record_does_not_stop_the_requests_behind_it() {
    let (server, latch) = holding(|key| key == "1");
    let mut running = look_up(&server).lines(&records(0..1000)).spawn();
    server.wait_for_requests(1000);
    running.read_line();
    assert_eq!(running.stdout_so_far(), enriched(0) + "\n");
    latch.release();
    running
        .wait()
        .assert_code(0)
        .assert_lines(&all_enriched(0..1000));
}

#[test]
fn unordered_writes_records_as_they_finish() {
    let (server, latch) = holding(|key| key == "slow");
    let mut running = look_up(&server)
        .arg("--unordered")
        .lines(&records(["first", "slow", "last"]))
        .spawn();
    let mut early = [running.read_line(), running.read_line()];
    early.sort();
    assert_eq!(early, [enriched("first"), enriched("last")]);
    latch.release();
    assert_eq!(
        running.wait().assert_code(0).lines()[2..],
        [enriched("slow")]
    );
}

#[test]
fn it_works_as_a_coprocess() {
    let server = Server::echo();
    let mut running = look_up(&server).spawn();
    for (line, expected) in [
        (record("a"), enriched("a")),
        (record("a"), enriched("a")),
        ("{}".into(), "{}".into()),
        ("oops".into(), "oops".into()),
    ] {
        running.send_line(&line);
        assert_eq!(running.read_line(), expected);
    }
    running.finish().assert_code(1);
}

#[test]
fn a_first_line_of_one_character_is_not_kept_waiting() {
    let server = Server::echo();
    let mut running = crate::support::enrich(&[&server.url("/${data}")]).spawn();
    running.send_line("a");
    assert_eq!(running.read_line(), r#"{"key":"a"}"#);
    running.finish().assert_code(0);
}

#[test]
fn half_a_line_does_not_hold_back_the_one_before() {
    let server = Server::echo();
    let mut running = look_up(&server).spawn();
    running.send("{\"k\":\"a\"}\n{\"k\":");
    assert_eq!(running.read_line(), enriched("a"));
    running.send("\"b\"}\n");
    running
        .finish()
        .assert_code(0)
        .assert_lines(&all_enriched(["a", "b"]));
}

#[test]
fn a_closed_pipe_stops_the_requests_without_a_word() {
    let server = Server::start(|request| echo(request).after_ms(20));
    let (running, stdout) = look_up(&server)
        .lines(&records(0..100_000))
        .spawn_with_stdout();
    assert_eq!(
        BufReader::new(stdout).lines().next().unwrap().unwrap(),
        enriched(0)
    );
    let sent_before = server.count();
    running.wait().assert_code(141).assert_stderr_empty();
    assert!(
        server.count() < sent_before + 1000,
        "{} requests",
        server.count()
    );
}

#[test]
fn a_low_soft_limit_on_open_files_does_not_bound_the_jobs() {
    let latch = Latch::new();
    let held = latch.clone();
    let server = Server::start(move |request| echo(request).held(&held));
    let url = server.url("/${.k}");
    let running =
        crate::support::Command::bash(&format!("ulimit -Sn 32; exec enrich '{url}' -s r -j 60"))
            .lines(&records(0..60))
            .spawn();
    server.wait_for_requests(60);
    latch.release();
    running
        .finish()
        .assert_code(0)
        .assert_lines(&all_enriched(0..60));
}
