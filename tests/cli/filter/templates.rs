//! Placeholders and filters, and a record's text staying data in URLs and headers.

use std::collections::HashSet;

use serde_json::json;

use super::{echo, enriched, look_up, record, records, request_for};
use crate::support::{Reply, Server, enrich};

/// The target that is requested when `.k` holds this text.
#[track_caller]
fn target(text: &str, path: &str) -> String {
    request_for(&json!({"k": text}).to_string(), path, &[]).target
}

#[test]
fn text_in_a_path_stays_one_segment() {
    assert_eq!(
        target("../a/b?c#d", "/x/${.k}/y"),
        "/x/..%2Fa%2Fb%3Fc%23d/y"
    );
    assert_eq!(
        target("a b+%41\\é;=&\r\n\0", "/${.k}"),
        "/a%20b%2B%2541%5C%C3%A9%3B%3D%26%0D%0A%00"
    );
    assert_eq!(target("2001:db8::1@a-._~", "/${.k}"), "/2001:db8::1@a-._~");
    assert_eq!(target("%2e%2e", "/x/${.k}/y"), "/x/%252e%252e/y");
    assert_eq!(target("..", "/x/${.k}.json"), "/x/...json");
}

#[test]
fn a_segment_that_would_climb_fails_the_record() {
    let server = Server::never_called();
    let cases = [
        (".", "/x/${.k}/y"),
        ("..", "/x/${.k}"),
        ("..", "/x/${.k}?q=1"),
        (".", "/x/${.k}${.k}/y"),
        (".", "/x/.${.k}/y"),
        (" .. ", "/x/${.k|trim}/y"),
        ("a/../../b", "/x/${.k|path}"),
    ];
    for (text, path) in cases {
        enrich(&[&server.url(path), "-s", "r"])
            .lines(&[record(text)])
            .run()
            .assert_code(1)
            .assert_lines(&[record(text)]);
    }
}

#[test]
fn text_in_a_query_stays_one_value() {
    assert_eq!(target("+15550100", "/q?key=${.k}"), "/q?key=%2B15550100");
    assert_eq!(
        target("a&b#c=d :@/'", "/q?key=${.k}&z=1"),
        "/q?key=a%26b%23c%3Dd%20%3A%40%2F%27&z=1"
    );
    assert_eq!(target("..", "/q?p=/${.k}/"), "/q?p=/../");
}

#[test]
fn text_that_looks_like_a_placeholder_is_sent_as_text() {
    let text = "${SECRETS_ENV:HOME}${.other}$${data}";
    let args = [
        "-H",
        "X-Text: ${.k}",
        "--query",
        "q=${.k}",
        "--body",
        r#"{"in":"${.k}","out":${.k}}"#,
    ];
    let request = request_for(&json!({"k": text, "other": 1}).to_string(), "/${.k}", &args);
    assert_eq!(request.last_segment(), text);
    assert_eq!(request.query("q").unwrap(), text);
    assert_eq!(request.header("X-Text"), Some(text));
    assert_eq!(request.json(), json!({"in": text, "out": text}));
}

#[test]
fn a_control_character_in_a_header_fails_the_record() {
    let server = Server::echo();
    for text in [r"a\r\nX-Admin: 1", r"a\n", r"a\u0000", r"a\u007f"] {
        enrich(&[&server.url("/ok"), "-H", "X-User: ${.k}", "-s", "r"])
            .lines(&[record(text), record("ok")])
            .run()
            .assert_code(1)
            .assert_lines(&[record(text), enriched("ok")])
            .assert_stderr_has("control character");
    }
    assert!(
        server
            .requests()
            .iter()
            .all(|request| request.header("X-User") == Some("ok"))
    );
}

#[test]
fn strings_go_in_without_quotes_and_other_values_as_written() {
    let record = r#"{"s":"a\u0062\"","n":1.50,"t":true,"o":{"x": [1]}}"#;
    let request = request_for(record, "/", &["-H", "X-All: ${.s} ${.n} ${.t} ${.o}"]);
    assert_eq!(request.header("X-All"), Some(r#"ab" 1.50 true {"x": [1]}"#));
}

#[test]
fn a_doubled_dollar_is_a_literal_one() {
    let request = request_for(
        &record("a"),
        "/$metadata?$top=1",
        &["-H", "X-Text: $${.k} $5 ${.k}"],
    );
    assert_eq!(request.target, "/$metadata?$top=1");
    assert_eq!(request.header("X-Text"), Some("${.k} $5 a"));
}

#[test]
fn an_escape_between_a_dollar_and_a_brace_opens_no_placeholder() {
    let request = request_for(&record("x"), "/", &["--query", "$$${{a=${.k}"]);
    assert_eq!(request.target, "/?%24%24%7B%7Ba=x");
}

#[test]
fn what_the_user_wrote_in_a_url_is_encoded_only_where_it_must_be() {
    assert_eq!(
        target("a", "/a%2Fb/é x/${.k}?f=a,b&g=%20#part"),
        "/a%2Fb/%C3%A9%20x/a?f=a,b&g=%20"
    );
}

#[test]
fn filters_change_a_value() {
    assert_eq!(target(" MiXÉd\t", "/${.k|trim|lower}"), "/mix%C3%A9d");
    assert_eq!(target("??>?", "/?v=${.k|base64}"), "/?v=Pz8%2BPw%3D%3D");
    assert_eq!(target("??>?", "/${.k|base64url}"), "/Pz8-Pw");
    assert_eq!(target("a\"b", "/?v=${.k|json}"), "/?v=%22a%5C%22b%22");
    assert_eq!(target("a/b c?d", "/${.k|path}"), "/a/b%20c%3Fd");
    assert_eq!(target("a/b c?d=%41&e", "/${.k|raw}"), "/a/b%20c?d=%41&e");
}

#[test]
fn or_gives_a_default() {
    for record in ["{}", r#"{"k":null}"#] {
        assert_eq!(
            request_for(record, "/${.k|or:a/b:c}", &[]).target,
            "/a%2Fb:c"
        );
    }
    assert_eq!(
        request_for(r#"{"k":false}"#, "/${.k|or:x}", &[]).target,
        "/false"
    );
}

#[test]
fn an_option_s_separator_is_looked_for_outside_placeholders() {
    let request = request_for(
        r#"{"a=b":"v"}"#,
        "/",
        &[
            "--query",
            r#"q=${."a=b"}=${.x|or:1=2}"#,
            "-H",
            "X-A: ${.x|or:b:c}",
        ],
    );
    assert_eq!(request.query("q").unwrap(), "v=1=2");
    assert_eq!(request.header("X-A"), Some("b:c"));
}

#[test]
fn a_record_knows_its_file_and_line() {
    let server = Server::echo();
    enrich(&[
        &server.url("/${@file}:${@line}"),
        "--select",
        "key",
        "-r",
        "one",
        "two",
    ])
    .file("one", "{}\n\n{}\n")
    .file("two", "{}\n")
    .run()
    .assert_code(0)
    .assert_lines(&["one:1", "one:3", "two:1"]);
}

#[test]
fn a_uuid_belongs_to_one_record_over_all_its_attempts() {
    let server = Server::start(|request| {
        if request.number == 0 {
            Reply::status(503)
        } else {
            echo(request)
        }
    });
    for _ in 0..2 {
        look_up(&server)
            .args(&["-X", "POST", "-H", "Idempotency-Key: ${@uuid}"])
            .lines(&records(["a", "a"]))
            .run()
            .assert_code(0);
    }
    let ids: Vec<uuid::Uuid> = server
        .requests()
        .iter()
        .map(|request| request.header("Idempotency-Key").unwrap().parse().unwrap())
        .collect();
    assert_eq!(ids[0], ids[1]);
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 4);
}

#[test]
fn a_wrong_template_is_refused_at_start() {
    let server = Server::never_called();
    for (template, named) in [
        ("${.k", "${.k has no closing }"),
        ("${}", "${}"),
        ("${.k|uper}", "uper"),
        ("${@nope}", "@nope"),
        ("${$.a[}", "$.a["),
        ("${SECRETS_VAULT:x}", "SECRETS_"),
    ] {
        enrich(&[&server.url(&format!("/{template}"))])
            .lines(&[record("a")])
            .run()
            .assert_refused(named);
    }
    look_up(&server)
        .args(&["-H", "X-A: ${.k|raw}"])
        .lines(&[record("a")])
        .run()
        .assert_refused("raw");
}
