//! What stderr says.

use super::{echo, enriched, look_up, record, records, status_server};
use crate::support::{Reply, Server};

#[test]
fn a_failure_is_one_line_with_the_place_the_request_and_the_cause() {
    let server = Server::start(|request| match request.path() {
        "/b" => Reply::text("no\r\nsuch \u{1b}[31mthing").with_status(404),
        _ => echo(request),
    });
    let output = look_up(&server)
        .arg("events.jsonl")
        .file("events.jsonl", records(["a", "b", "c"]).join("\n"))
        .run();
    output
        .assert_code(1)
        .assert_lines(&[enriched("a"), record("b"), enriched("c")]);
    let line = output.stderr.lines().next().unwrap();
    assert!(
        line.starts_with(&format!(
            "enrich: events.jsonl:2: GET {}: 404",
            server.url("/b")
        )) && line.contains("thing"),
        "{output}"
    );
    output
        .assert_stderr_has("--accept")
        .assert_stderr_has("--miss")
        .assert_stderr_has("1 failed")
        .assert_stderr_lacks("\u{1b}");
}

#[test]
fn many_failures_of_a_kind_are_thinned_without_hiding_another_kind() {
    let server =
        Server::start(|request| Reply::status(if request.path() == "/last" { 400 } else { 404 }));
    let input = [records(0..500), vec![record("last")]].concat();
    let output = look_up(&server).lines(&input).run();
    output
        .assert_code(1)
        .assert_lines(&input)
        .assert_stderr_has("/last: 400")
        .assert_stderr_has("501 failed");
    assert!(
        (11..40).contains(&output.stderr.lines().count()),
        "{output}"
    );
}

#[test]
fn quiet_silences_all_but_fatal_errors() {
    let server = status_server();
    look_up(&server)
        .args(&["-q", "--select", "absent"])
        .lines(&records([200, 400]))
        .run()
        .assert_code(1)
        .assert_stderr_empty();
    look_up(&server)
        .args(&["-q", "--max-failures", "1"])
        .lines(&[record(400)])
        .run()
        .assert_code(3)
        .assert_stderr_has("--max-failures");
}

#[test]
fn verbose_shows_each_attempt() {
    let server = Server::sequence([Reply::status(502), Reply::json("1")]);
    let output = look_up(&server).arg("-v").lines(&[record("a")]).run();
    let request = format!("GET {}", server.url("/a"));
    let attempts: Vec<&str> = output
        .assert_code(0)
        .stderr
        .lines()
        .filter_map(|line| Some(line.split_once(&request)?.1))
        .collect();
    assert!(
        attempts.len() == 2 && attempts[0].contains("502") && attempts[1].contains("200"),
        "{output}"
    );
}
