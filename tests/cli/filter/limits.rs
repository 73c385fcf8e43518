//! Past a limit, one record fails with a message that names it, and the run goes on.

use super::{echo, enriched, look_up, record, records};
use crate::support::{Reply, Server, gzip};

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

/// Gives `/odd` this reply, and echoes anything else.
fn with_odd_reply(reply: Reply) -> Server {
    Server::start(move |request| {
        if request.path() == "/odd" {
            reply.clone()
        } else {
            echo(request)
        }
    })
}

#[test]
fn an_oversized_record_fails_alone() {
    let server = Server::echo();
    let big = format!(r#"{{"k":"big","pad":"{}"}}"#, "x".repeat(200_000));
    let output = look_up(&server)
        .args(&["--max-record", "1KiB", "in"])
        .file("in", [record("a"), big, record("b")].join("\n"))
        .run();
    output
        .assert_code(1)
        .assert_stderr_has("in:2")
        .assert_stderr_has("--max-record");
    let lines = output.lines();
    assert_eq!(
        [lines[0], lines[lines.len() - 1]],
        [enriched("a"), enriched("b")]
    );
    assert_eq!(server.sorted_targets(), ["/a", "/b"]);
}

#[test]
fn a_record_or_a_response_of_exactly_the_limit_passes() {
    let server = Server::echo();
    let run = |args| {
        look_up(&server)
            .args(args)
            .stdin(record("a") + "\r\n")
            .run()
            .code()
    };
    assert_eq!(
        [run(&["--max-record", "9B"]), run(&["--max-record", "8B"])],
        [0, 1]
    );
    assert_eq!(
        [
            run(&["--max-response", "11B"]),
            run(&["--max-response", "10B"])
        ],
        [0, 1]
    );
}

#[test]
fn an_oversized_response_fails_alone_and_is_not_asked_again() {
    let body = "x".repeat(1 << 20);
    let compressed = Reply::bytes("text/plain", gzip(&body)).header("Content-Encoding", "gzip");
    for reply in [Reply::text(&body), Reply::text(&body).chunked(), compressed] {
        let server = with_odd_reply(reply);
        look_up(&server)
            .args(&["--max-response", "64KiB"])
            .lines(&records(["odd", "a"]))
            .run()
            .assert_code(1)
            .assert_lines(&[record("odd"), enriched("a")])
            .assert_stderr_has("--max-response");
        assert_eq!(server.count(), 2);
    }
}

#[test]
fn a_response_is_limited_by_default() {
    let endless = Reply::bytes("text/plain", gzip(vec![b'x'; 1 << 20]).repeat(65))
        .header("Content-Encoding", "gzip");
    look_up(&with_odd_reply(endless))
        .lines(&[record("odd")])
        .run()
        .assert_code(1)
        .assert_stderr_has("--max-response");
}

#[test]
fn a_large_record_and_a_large_response_pass() {
    let text = "x".repeat(11 << 20);
    let server = Server::always(Reply::text(&text));
    let members = format!(r#"{{"pad":"{}","k":"a""#, &text[..3 << 20]);
    look_up(&server)
        .lines(&[format!("{members}}}")])
        .run()
        .assert_code(0)
        .assert_lines(&[format!(r#"{members},"r":"{text}"}}"#)]);
}

#[test]
fn a_huge_error_page_gives_a_short_message() {
    let server = Server::always(Reply::text("é".repeat(100_000)).with_status(400));
    let output = look_up(&server)
        .args(&["--max-response", "1KiB"])
        .lines(&[record("a")])
        .run();
    assert!(
        output
            .assert_code(1)
            .assert_stderr_has(": 400")
            .stderr
            .len()
            < 2000,
        "{output}"
    );
}

#[test]
fn json_that_must_be_parsed_nests_128_deep_at_most() {
    let deep = |depth| format!(r#"{{"k":"a","deep":{}}}"#, nested(depth));
    let server = Server::echo();
    let search = |depth| {
        crate::support::enrich(&[&server.url("/${$..k}"), "-s", "r"])
            .lines(&[deep(depth)])
            .run()
    };
    search(127).assert_code(0);
    search(128)
        .assert_code(1)
        .assert_lines(&[deep(128)])
        .assert_stderr_has("128");
}

#[test]
fn no_depth_crashes_the_run() {
    let server = with_odd_reply(Reply::json(nested(200_000)));
    let deep = format!(r#"{{"k":"b","deep":{}}}"#, nested(200_000));
    for args in [&[][..], &["--select", "$..key"]] {
        let output = look_up(&server)
            .args(args)
            .lines(&[deep.clone(), record("odd"), record("a")])
            .run();
        assert!(
            output.code() <= 1
                && output.lines().len() == 3
                && output.lines()[2].contains(r#""r":"#),
            "{output}"
        );
    }
}

#[test]
fn a_reply_that_is_not_http_fails_alone() {
    let long_header = format!("HTTP/1.1 200 OK\r\nX: {}\r\n\r\n", "x".repeat(1 << 20));
    for reply in [
        "SSH-2.0-server\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: many\r\n\r\n",
        &long_header,
    ] {
        look_up(&with_odd_reply(Reply::raw(reply)))
            .args(&["--retries", "0"])
            .lines(&records(["odd", "a"]))
            .run()
            .assert_code(1)
            .assert_lines(&[record("odd"), enriched("a")]);
    }
}

#[test]
fn a_value_too_long_for_a_url_or_a_header_costs_at_most_its_record() {
    let server = Server::echo();
    let output = look_up(&server)
        .args(&["-H", "X-K: ${.k}"])
        .lines(&[record("x".repeat(200_000)), record("a")])
        .run();
    assert!(
        output.code() <= 1 && output.lines().len() == 2 && output.lines()[1] == enriched("a"),
        "{output}"
    );
    assert!(output.stderr.len() < 2000, "{output}");
}
