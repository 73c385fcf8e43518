//! `--poll` with input files.

use super::{lines_of, records};
use crate::support::{Command, Latch, Reply, Scratch, Server, wait_until};

fn poll(dir: &Scratch, server: &Server) -> Command {
    dir.enrich(&[&server.url("/${.k}"), "--set", "v=.key", "--poll", "10ms"])
}

/// Replaces a file in one move, so that no round sees it half written.
fn replace(dir: &Scratch, name: &str, content: &str) {
    dir.write("new", content);
    std::fs::rename(dir.path("new"), dir.path(name)).unwrap();
}

#[test]
fn every_round_reads_all_the_files_and_asks_again() {
    let (server, dir) = (Server::echo(), Scratch::new());
    dir.write("a", "{\"k\":1}\n").write("b", "{\"k\":2}");
    poll(&dir, &server)
        .args(&["a", "b", "--limit", "6"])
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"k":1,"v":"1"}"#, r#"{"k":2,"v":"2"}"#].repeat(3));
    assert_eq!(server.count(), 6);
}

#[test]
fn a_round_does_not_begin_until_the_last_has_ended() {
    let latch = Latch::new();
    let held = latch.clone();
    let server = Server::start(move |_| Reply::json("{}").held(&held).after_ms(50));
    let dir = Scratch::new();
    dir.write("in", "{\"k\":1}\n");
    let running = poll(&dir, &server)
        .args(&["in", "-X", "POST", "-j", "4", "--limit", "3"])
        .spawn();
    server.wait_for_requests(1);
    latch.release();
    running.finish().assert_code(0);
    assert_eq!((server.count(), server.most_in_flight()), (3, 1));
}

#[test]
fn a_record_that_is_added_to_the_file_is_a_change() {
    let (server, dir) = (Server::echo(), Scratch::new());
    dir.write("in", "");
    let mut polling = poll(&dir, &server).args(&["in", "--changed-only"]).spawn();
    for last in 1..=3 {
        replace(&dir, "in", &records((1..=last).rev()).join("\n"));
        assert_eq!(
            polling.read_line(),
            format!(r#"{{"k":{last},"v":"{last}"}}"#)
        );
    }
    server.wait_for_requests(server.count() + 9);
    polling.interrupt();
    assert_eq!(polling.finish().assert_code(130).lines().len(), 3);
}

#[test]
fn a_table_has_one_header_and_must_keep_it() {
    let (server, dir) = (Server::echo(), Scratch::new());
    dir.write("in.csv", "k\n1\n");
    let mut polling = poll(&dir, &server)
        .args(&["in.csv", "--changed-only"])
        .spawn();
    assert_eq!([polling.read_line(), polling.read_line()], ["k,v", "1,1"]);
    replace(&dir, "in.csv", "k\n1\n2\n");
    assert_eq!(polling.read_line(), "2,2");
    replace(&dir, "in.csv", "other,k\n9,3\n");
    polling
        .wait()
        .assert_code(3)
        .assert_stderr_has(r#"in.csv: its columns are "other", "k""#)
        .assert_stdout("k,v\n1,1\n2,2\n");
}

#[test]
fn a_table_without_a_header_yet_is_refused() {
    let (server, dir) = (Server::never_called(), Scratch::new());
    dir.write("in.csv", "");
    poll(&dir, &server)
        .arg("in.csv")
        .run()
        .assert_refused("header");
}

#[test]
fn a_file_that_has_gone_stops_the_run() {
    let (server, dir) = (Server::echo(), Scratch::new());
    dir.write("in", "{\"k\":1}\n");
    let mut polling = poll(&dir, &server).arg("in").spawn();
    polling.read_line();
    std::fs::remove_file(dir.path("in")).unwrap();
    polling
        .wait()
        .assert_code(3)
        .assert_stderr_has("cannot read in");
}

#[test]
fn a_record_that_has_failed_is_tried_in_the_next_round() {
    let server = Server::sequence([Reply::status(400), Reply::json(r#"{"key":1}"#)]);
    let dir = Scratch::new();
    dir.write("in", "{\"k\":1}\n");
    let polling = poll(&dir, &server)
        .args(&["in", "--changed-only", "--failed", "f", "-o", "out"])
        .spawn();
    server.wait_for_requests(4);
    wait_until("the output", || dir.exists("out"));
    polling.interrupt();
    polling.finish().assert_code(130);
    assert_eq!(lines_of(&dir, "f"), records([1]));
    assert_eq!(lines_of(&dir, "out"), [r#"{"k":1,"v":1}"#]);
}

#[test]
fn the_last_batch_of_a_round_does_not_wait_for_the_next() {
    let server = Server::start(|request| Reply::json(request.text()));
    let dir = Scratch::new();
    dir.write("in", records(1..=3).join("\n"));
    let mut polling = dir
        .enrich(&[&server.url("/"), "in", "-k", "k", "--lookup"])
        .args(&["--body", "${batch}", "--batch", "2"])
        .args(&["--batch-match", "position", "--batch-wait", "1h"])
        .args(&["--poll", "10ms"])
        .spawn();
    for value in ["1", "2", "3", "1", "2", "3"] {
        assert_eq!(polling.read_line(), value);
    }
}

#[test]
fn an_input_that_can_be_read_only_once_is_refused() {
    let (server, dir) = (Server::never_called(), Scratch::new());
    for input in [&[][..], &["-"], &["/dev/stdin"]] {
        poll(&dir, &server)
            .args(input)
            .lines(&records([1]))
            .run()
            .assert_refused("--poll needs input files");
    }
}
