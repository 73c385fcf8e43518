//! The cache file among other processes, after a crash, and when it fails.

use super::{assert_sound, enriched, holding_from, records};
use crate::support::{Command, Scratch, Server};

const CACHE: [&str; 6] = ["-s", "r", "--cache", "c.db", "--cache-ttl", "1d"];

fn cached(dir: &Scratch, server: &Server) -> Command {
    dir.enrich(&[&server.url("/${.k}")]).args(&CACHE)
}

#[test]
fn processes_that_start_together_share_a_new_file() {
    let (dir, server) = (Scratch::new(), Server::echo());
    let keys = |process| process * 100 + 1..=process * 100 + 100;
    let start = |process| cached(&dir, &server).stdin(records(keys(process))).spawn();
    let running: Vec<_> = (0..6).map(start).collect();
    for (process, running) in running.into_iter().enumerate() {
        let output = running.finish();
        output.assert_stdout(enriched(keys(process)));
        output.assert_code(0).assert_stderr_empty();
    }
    let all = cached(&dir, &server).stdin(records(1..=600)).run();
    all.assert_stdout(enriched(1..=600));
    assert_eq!(server.count(), 600);
    assert_sound(&dir, "c.db");
}

#[test]
fn running_processes_see_each_other_s_answers() {
    let (dir, server) = (Scratch::new(), Server::echo());
    let mut live = cached(&dir, &server).spawn();
    live.send(records(1..=1));
    live.read_line();
    let other = cached(&dir, &server).stdin(records(1..=2)).run();
    other.assert_stdout(enriched(1..=2));
    live.send(records(2..=3));
    live.finish().assert_stdout(enriched(1..=3));
    assert_eq!(server.targets(), ["/1", "/2", "/3"]);
}

#[test]
fn after_a_crash_only_the_requests_in_flight_are_repeated() {
    let (dir, (server, latch)) = (Scratch::new(), holding_from(101));
    let command = || {
        cached(&dir, &server)
            .args(&["-j", "4"])
            .stdin(records(1..=200))
    };
    let mut running = command().spawn();
    server.wait_for_requests(104);
    // Until its record is written, an answer may still be on its way into the file.
    for _ in 0..100 {
        running.read_line();
    }
    running.kill();
    latch.release();
    command().run().assert_stdout(enriched(1..=200));
    assert_eq!(server.count(), 204);
    assert_sound(&dir, "c.db");
}

#[test]
fn a_cache_that_cannot_grow_warns_once_and_costs_no_record() {
    let server = Server::echo();
    let output = Command::bash(r#"ulimit -f 100; exec enrich "$@""#)
        .args(&["enrich", &server.url("/${.k}")])
        .args(&CACHE)
        .stdin(records(1..=1000))
        .run();
    output.assert_code(0).assert_stdout(enriched(1..=1000));
    assert_eq!(output.stderr.lines().count(), 1, "{output}");
    output.assert_stderr_has("c.db");
    assert_sound(&output.dir, "c.db");
}
