//! What does not have the shape that the command asks for is no answer.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use super::{all_enriched, echo, enriched, look_up, record, records};
use crate::support::{Reply, Scratch, Server, enrich};

const CACHE: [&str; 4] = ["--cache", "c.db", "--cache-ttl", "1d"];

fn login_page() -> Reply {
    Reply::bytes("text/html", "<html>Log in</html>")
}

#[track_caller]
fn assert_set(reply: Reply, value: &str) {
    let output = look_up(&Server::always(reply)).lines(&[record("a")]).run();
    output
        .assert_code(0)
        .assert_lines(&[format!(r#"{{"k":"a","r":{value}}}"#)]);
}

#[test]
fn a_login_page_fails_where_a_field_is_wanted_and_is_asked_for_again() {
    // The first command of each pair stores the page, or must not.
    for (first, code) in [(&["--select", "key"][..], 1), (&[], 0)] {
        let (dir, server) = (
            Scratch::new(),
            Server::sequence([login_page(), Reply::json(r#"{"key":1}"#)]),
        );
        let command = || {
            look_up(&server)
                .args(&CACHE)
                .in_dir(&dir)
                .lines(&[record("a")])
        };
        command().args(first).run().assert_code(code);
        command()
            .args(&["--select", "key"])
            .run()
            .assert_code(0)
            .assert_lines(&[r#"{"k":"a","r":1}"#]);
    }
}

#[test]
fn html_from_a_host_that_has_answered_in_json_fails_unless_a_format_is_named() {
    let server = Server::start(|request| {
        if request.path() == "/b" {
            login_page()
        } else {
            echo(request)
        }
    });
    let command = || {
        look_up(&server)
            .args(&["-j", "1"])
            .lines(&records(["a", "b"]))
    };
    command()
        .run()
        .assert_code(1)
        .assert_lines(&[enriched("a"), record("b")])
        .assert_stderr_has("Log in");
    command().args(&["--response", "text"]).run().assert_code(0);
}

#[test]
fn a_later_page_without_the_list_fails_and_an_empty_one_is_followed() {
    let run = |second: &str| {
        let pages = [r#"{"items":[1],"next":"/2"}"#, second, r#"{"items":[3]}"#];
        let server = Server::sequence(pages.map(Reply::json));
        enrich(&[
            "-n",
            &server.url("/1"),
            "--next",
            "next",
            "--select",
            "items",
        ])
        .run()
    };
    run(r#"{"errors":["busy"]}"#)
        .assert_code(1)
        .assert_stdout("")
        .assert_stderr_has("page 2 has no list");
    for empty in ["null", "[]"] {
        run(&format!(r#"{{"items":{empty},"next":"/3"}}"#))
            .assert_code(0)
            .assert_lines(&["[1,3]"]);
    }
}

#[test]
fn a_202_to_a_get_is_asked_again_unless_it_is_accepted() {
    for (flags, value) in [(&[][..], "7"), (&["--accept", "202"], "{}")] {
        let server = Server::sequence([Reply::json("{}").with_status(202), Reply::json("7")]);
        let output = look_up(&server).args(flags).lines(&[record("a")]).run();
        output
            .assert_code(0)
            .assert_lines(&[format!(r#"{{"k":"a","r":{value}}}"#)]);
    }
}

#[test]
fn a_slow_job_is_polled_for_longer_than_a_failure_is_retried() {
    let server = Server::start(
        |request| match request.path() == "/slow" && request.repeat < 5 {
            true => Reply::json(r#"{"queued":true}"#),
            false => echo(request),
        },
    );
    let keys = ["a", "slow", "b", "c"];
    let output = look_up(&server)
        .args(&["--retry-when", "@.queued"])
        .lines(&records(keys))
        .run();
    output.assert_code(0).assert_lines(&all_enriched(keys));
    assert_eq!(server.count(), 4 + 5);
}

#[test]
fn text_formats_are_not_taken_for_bytes() {
    assert_set(
        Reply::bytes("application/x-ndjson", "{\"a\": 1}\r\n\n2\n"),
        r#"[{"a":1},2]"#,
    );
    assert_set(Reply::bytes("application/yaml", "a: 1"), r#""a: 1""#);
    assert_set(
        Reply::bytes("application/x-www-form-urlencoded", "a=1&b=2"),
        r#""a=1&b=2""#,
    );
}

#[test]
fn json_that_is_valid_utf8_is_utf8_whatever_its_label() {
    for body in ["\"é\"".as_bytes(), b"\"\xe9\""] {
        assert_set(
            Reply::bytes("application/json; charset=ISO-8859-1", body),
            "\"é\"",
        );
    }
}

#[test]
fn deflate_zstd_and_a_charset_given_as_an_encoding_are_read() {
    let (mut zlib, mut raw) = (
        flate2::write::ZlibEncoder::new(Vec::new(), Default::default()),
        flate2::write::DeflateEncoder::new(Vec::new(), Default::default()),
    );
    zlib.write_all(b"[7]").and(raw.write_all(b"[7]")).unwrap();
    for (encoding, body) in [
        ("UTF-8", b"[7]".to_vec()),
        ("deflate", zlib.finish().unwrap()),
        ("deflate", raw.finish().unwrap()),
        ("zstd", zstd::encode_all(&b"[7]"[..], 0).unwrap()),
    ] {
        assert_set(
            Reply::bytes("application/json", body).header("Content-Encoding", encoding),
            "[7]",
        );
    }
}

#[test]
fn a_response_that_is_sent_twice_is_not_taken_for_the_next() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/${{.k}}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(socket.try_clone().unwrap())
                .lines()
                .map_while(Result::ok);
            for line in lines.filter(|line| line.starts_with("GET /")) {
                let response = format!(
                    "HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n{}",
                    json!({"key": &line[5..6]})
                );
                socket
                    .write_all(
                        response
                            .repeat(if &line[5..6] == "b" { 2 } else { 1 })
                            .as_bytes(),
                    )
                    .ok();
            }
        }
    });
    let keys = ["a", "b", "c", "d"];
    enrich(&[&url, "-s", "r", "-j", "1"])
        .lines(&records(keys))
        .run()
        .assert_code(0)
        .assert_lines(&all_enriched(keys));
}

#[test]
fn max_response_bounds_all_the_answers_of_a_record() {
    let server = Server::always(Reply::text("x".repeat(400)));
    let output = enrich(&[
        &server.url("/${data}"),
        "-k",
        "k",
        "--each",
        "-s",
        "r",
        "--max-response",
        "1KiB",
    ])
    .lines(&[r#"{"k":[1,2]}"#, r#"{"k":[1,2,3]}"#, r#"{"k":[1,1,1]}"#])
    .run();
    output.assert_code(1).assert_stderr_has("--max-response");
    let have_answers = Vec::from_iter(
        output
            .records()
            .iter()
            .map(|record| record.get("r").is_some()),
    );
    assert_eq!(have_answers, [true, false, false]);
}

#[test]
fn a_query_value_skips_its_record_only_when_it_is_wholly_empty() {
    let server = Server::echo();
    enrich(&[
        &server.url("/"),
        "-s",
        "r",
        "--query",
        "q=${.street} ${.flat}",
        "--query",
        "c=${.city}",
    ])
    .lines(&[
        r#"{"street":"High","flat":"","city":"X"}"#,
        r#"{"street":"Low","flat":"1","city":""}"#,
    ])
    .run()
    .assert_code(0);
    assert_eq!(server.only_request().target, "/?q=High%20&c=X");
}

#[test]
fn a_cache_file_that_another_process_has_locked_costs_one_warning() {
    let (dir, server) = (Scratch::new(), Server::echo());
    let command = || look_up(&server).args(&CACHE).in_dir(&dir);
    command().lines(&[record("a")]).run().assert_code(0);
    let other = rusqlite::Connection::open(dir.path("c.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let output = command().lines(&records(0..2000)).run();
    output.assert_code(0).assert_lines(&all_enriched(0..2000));
    assert_eq!(output.stderr.lines().count(), 1, "{output}");
}
