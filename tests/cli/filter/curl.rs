//! A command that was copied from an API's docs needs few changes.

use super::request_for;
use crate::support::{Reply, Server, enrich};

const RECORD: &str = r#"{"a":"x&y=\"z\""}"#;

#[test]
fn data_is_a_form_unless_it_is_json() {
    let form = request_for(RECORD, "/", &["-d", "a=${.a}&b=1", "--data", "c[d]=2"]);
    assert_eq!(
        (&*form.method, form.text()),
        ("POST", "a=x%26y%3D%22z%22&b=1&c[d]=2")
    );
    assert_eq!(
        form.header("content-type"),
        Some("application/x-www-form-urlencoded")
    );
    let body = r#"{"a":"${.a}"}"#;
    for flags in [
        &["-H", "content-type: application/json", "--data-raw"][..],
        &["-d"],
        &["--json"],
    ] {
        let request = request_for(RECORD, "/", &[flags, &[body]].concat());
        assert_eq!(
            (request.text(), request.header_values("content-type")),
            (RECORD, vec!["application/json"])
        );
        assert_eq!(
            request.header("accept") == Some("application/json"),
            flags == ["--json"]
        );
    }
}

#[test]
fn the_method_and_the_url_may_have_curl_s_flags() {
    let server = Server::always(Reply::json("1"));
    enrich(&["in", "--request", "PUT", "--url", &server.url("/${.n}")])
        .file("in", r#"{"n":7}"#)
        .run()
        .assert_code(0);
    let request = server.only_request();
    assert_eq!((&*request.method, request.path()), ("PUT", "/7"));
}

#[test]
fn switches_that_mean_something_else_here_get_a_hint() {
    let server = Server::never_called();
    for switch in [
        "-sS",
        "-s",
        "-sL",
        "-L",
        "-fsSL",
        "-k",
        "--location",
        "--silent",
        "-G",
        "-i",
    ] {
        enrich(&[switch, &server.url("/")])
            .lines(&["{}"])
            .run()
            .assert_refused("is curl's");
    }
    assert_eq!(request_for("{}", "/", &["-s", "S"]).path(), "/");
}

#[test]
fn the_short_help_is_one_screen() {
    let output = enrich(&["-h"]).run();
    let lines = output.assert_code(0).lines();
    assert!(
        lines.len() <= 45 && lines.iter().all(|line| line.len() <= 100),
        "{output}"
    );
    let starting = |start| {
        lines
            .iter()
            .filter(|line| line.trim_start().starts_with(start))
            .count()
    };
    assert_eq!((starting("enrich "), starting("-")), (3, 24));
    enrich(&[]).run().assert_refused(output.text());
    assert!(!enrich(&["--help"]).run().text().contains("--lookups-only"));
}

#[test]
fn a_secret_in_a_form_is_masked() {
    let output = enrich(&[
        "-n",
        "http://127.0.0.1:1/",
        "-d",
        "a=1&api_key=sesame-42",
        "--dry-run",
    ])
    .run();
    assert_eq!(output.records()[0]["body"], "a=1&api_key=***");
}

#[test]
fn data_from_a_file_is_a_form_without_its_line_ending_or_is_json() {
    for (file, body, media) in [
        ("a=1&b=2\r\n", "a=1&b=2", "urlencoded"),
        ("{}\n", "{}\n", "json"),
    ] {
        let output = enrich(&["-n", "http://127.0.0.1:1/", "-d", "@f", "--dry-run"])
            .file("f", file)
            .run();
        let request = &output.records()[0];
        assert!(
            request["body"] == body
                && request["headers"]["Content-Type"]
                    .as_str()
                    .unwrap()
                    .ends_with(media),
            "{output}"
        );
    }
}

#[test]
fn a_url_inside_an_expression_is_not_taken_for_curl_s() {
    assert_eq!(
        request_for(
            r#"{"u":"https://a"}"#,
            "/${data}",
            &["-k", r#".u | ltrimstr("https://")"#]
        )
        .path(),
        "/a"
    );
}

#[test]
fn a_body_in_a_config_may_hold_jq_with_braces() {
    let config = r#"[{"type":"http","settings":{"options":{"url":"http://127.0.0.1:1/","json":{"q":"\"${{a: .u} | .a + \"s\"}"}}}}]"#;
    let output = enrich(&["--config", "c.json", "--dry-run"])
        .file("c.json", config)
        .lines(&[r#"{"u":"x"}"#])
        .run();
    assert_eq!(output.records()[0]["body"], r#"{"q":"\"xs"}"#);
}

#[test]
fn raw_data_names_no_file_and_binary_data_keeps_its_line_ending() {
    for (flags, body) in [
        (&["--data-raw", "@f"][..], "@f"),
        (&["--data-binary", "@f"], "a=1\n"),
        (
            &["--data-raw", "@f", "-d", "@f", "--data-raw", "z"],
            "@f&a=1&z",
        ),
    ] {
        let server = Server::always(Reply::json("1"));
        let command = enrich(&["-n", &server.url("/")]).file("f", "a=1\n");
        command.args(flags).run().assert_code(0);
        assert_eq!(server.only_request().text(), body);
    }
}

#[test]
fn a_header_with_no_value_removes_any_default() {
    for name in ["user-agent", "accept", "accept-encoding", "content-type"] {
        let flags = ["--body-key", ".", "-H", &format!("{name}:")];
        assert!(request_for("{}", "/", &flags[..2]).header(name).is_some());
        assert_eq!(request_for("{}", "/", &flags).header(name), None);
    }
}
