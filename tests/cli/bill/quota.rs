//! A long `--rate` is kept in the cache file.

use super::{CACHE, RESUME, answer, enriched, estimate, lookup, records, with_input};
use crate::support::{Latch, Server};

#[test]
fn a_later_run_has_only_what_is_left_unless_its_scope_is_another() {
    let (server, dir) = (Server::start(answer), with_input(0..100));
    let job = |rate| {
        lookup(&dir, &server, &CACHE)
            .args(&RESUME)
            .args(&["--rate", rate])
    };
    for (rate, total) in [("30/d", 30), ("30/d", 30), ("45/d", 45)] {
        job(rate)
            .run()
            .assert_code(3)
            .assert_stderr_has("come back in");
        assert_eq!(
            (dir.read("out"), server.count()),
            (enriched(0..total), total)
        );
    }
    // 45 go after one day, and the last ten after two.
    assert_eq!(
        (estimate(job("45/d"))["seconds"].as_f64().unwrap() / 86_400.0).round(),
        2.0
    );
    job("45/d")
        .args(&["--cache-scope", "other"])
        .run()
        .assert_code(3);
    assert_eq!((dir.read("out"), server.count()), (enriched(0..90), 90));
}

#[test]
fn runs_at_the_same_time_share_it() {
    let (server, dir) = (Server::start(answer), with_input([]));
    let start = || {
        dir.enrich(&[&server.url("/${.k}"), "--set", "v=.v", "--rate", "50/d"])
            .args(&CACHE)
            .spawn()
    };
    let mut runs = [start(), start(), start()];
    // Each has read the quota by the time that it has written a record.
    for (run, first) in runs.iter_mut().zip([0, 100, 200]) {
        run.send(records([first]));
        run.read_line();
    }
    runs.iter_mut()
        .zip([1, 101, 201])
        .for_each(|(run, first)| run.send(records(first..first + 60)));
    for run in runs {
        run.finish()
            .assert_code(3)
            .assert_stderr_has("come back in")
            .assert_stderr_lacks("failed");
    }
    assert_eq!(server.count(), 50);
}

#[test]
fn a_request_is_noted_before_it_is_sent_and_side_effects_count_too() {
    let latch = Latch::new();
    let held = latch.clone();
    let (server, dir) = (
        Server::start(move |request| answer(request).held(&held)),
        with_input(0..9),
    );
    let job = || {
        lookup(
            &dir,
            &server,
            &["-X", "POST", "--cache", "c.db", "--rate", "3/d"],
        )
    };
    let running = job().spawn();
    server.wait_for_requests(1);
    running.kill();
    latch.release();
    job().run().assert_code(3).assert_stdout(enriched(0..2));
    assert_eq!(server.count(), 3);
}

#[test]
fn a_host_that_records_choose_stops_the_run_too() {
    let (server, dir) = (Server::start(answer), with_input([]));
    let urls = Vec::from_iter((0..5).map(|key| server.url(&format!("/{key}"))));
    let output = dir
        .enrich(&["${data}", "--allow-host", "127.0.0.1", "--rate", "2/d"])
        .args(&CACHE)
        .lines(&urls)
        .run();
    assert_eq!(
        output
            .assert_code(3)
            .assert_stderr_lacks("waiting")
            .lines()
            .len(),
        2
    );
}
