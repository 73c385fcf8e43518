//! Request bodies: a block of the record, a template, or a form.

use serde_json::json;

use super::{record, request_for};
use crate::support::{Reply, Server, enrich};

const HOSTILE: &str = "\",\"admin\":true,\"x\":\"\\\n\u{0}</a>&b=c";

#[test]
fn body_key_sends_one_block() {
    let record = r#"{"o":{"n": 1.10},"s":"a\"b\n"}"#;
    for (path, body, media_type) in [
        ("o", r#"{"n": 1.10}"#, "application/json"),
        ("@this", record, "application/json"),
        ("s", "a\"b\n", "text/plain"),
    ] {
        let request = request_for(record, "/", &["--body-key", path]);
        assert_eq!((request.method.as_str(), request.text()), ("POST", body));
        assert!(
            request
                .header("Content-Type")
                .unwrap()
                .starts_with(media_type),
            "{request:?}"
        );
    }
}

#[test]
fn a_json_template_escapes_inside_quotes_and_keeps_types_outside() {
    let record = r#"{"s":"a\"b","n":1.10,"o":{"x":[1]}}"#;
    let request = request_for(
        record,
        "/",
        &[
            "--body",
            r#"{"in":"\"${.s} ${.n} ${.o}\\","out":[${.s},${.n},${.o}]}"#,
        ],
    );
    assert_eq!(
        request.text(),
        r#"{"in":"\"a\"b 1.10 {\"x\":[1]}\\","out":["a\"b",1.10,{"x":[1]}]}"#
    );
    assert_eq!(request.header("Content-Type"), Some("application/json"));
}

#[test]
fn text_never_becomes_json_structure() {
    let template = r#"{"in":"<${.k}>","out":${.k},"lower":${.k|lower},"${.k}":1}"#;
    let request = request_for(
        &json!({"k": HOSTILE}).to_string(),
        "/",
        &["--body", template],
    );
    assert_eq!(
        request.json(),
        json!({"in": format!("<{HOSTILE}>"), "out": HOSTILE, "lower": HOSTILE, HOSTILE: 1})
    );
    assert_eq!(
        request_for(&record("[1]"), "/", &["--body", "[${.k},${.k|trim}]"]).json(),
        json!(["[1]", "[1]"])
    );
}

#[test]
fn a_text_line_in_a_json_body_is_a_string() {
    let request = request_for(r#"1,"admin":true"#, "/", &["--body", r#"{"q":${data}}"#]);
    assert_eq!(request.json(), json!({"q": r#"1,"admin":true"#}));
}

#[test]
fn one_placeholder_is_json() {
    let request = request_for(&record("a"), "/", &["--body", "${.k}"]);
    assert_eq!(
        (request.text(), request.header("Content-Type")),
        (r#""a""#, Some("application/json"))
    );
}

#[test]
fn a_content_type_header_decides_how_text_is_escaped() {
    let record = json!({"k": "<a & \"b\">"}).to_string();
    let sent = |media_type: &str, template| {
        let request = request_for(
            &record,
            "/",
            &[
                "-H",
                &format!("content-type: {media_type}"),
                "--body",
                template,
            ],
        );
        assert_eq!(request.header_values("Content-Type"), [media_type]);
        request.text().to_owned()
    };
    assert_eq!(sent("text/plain", "{${.k}}"), "{<a & \"b\">}");
    assert_eq!(
        sent("application/soap+xml", "<q>${.k}</q>"),
        "<q>&lt;a &amp; &quot;b&quot;&gt;</q>"
    );
    assert_eq!(
        sent("application/vnd.api+json", r#"["${.k}"]"#),
        r#"["<a & \"b\">"]"#
    );
    assert_eq!(
        sent("application/x-www-form-urlencoded", "q=${.k}"),
        "q=%3Ca%20%26%20%22b%22%3E"
    );
}

#[test]
fn any_other_template_is_text() {
    let request = request_for(&record("a"), "/", &["--body", "hello ${.k}"]);
    assert_eq!(request.text(), "hello a");
    assert!(
        request
            .header("Content-Type")
            .unwrap()
            .starts_with("text/plain")
    );
}

#[test]
fn a_template_can_come_from_a_file_however_it_was_saved() {
    for start in ["", "\n  ", "\u{feff}"] {
        let server = Server::always(Reply::status(204));
        enrich(&[&server.url("/"), "--body", "@body.json"])
            .file(
                "body.json",
                format!("{start}{{\r\n  \"q\": \"${{.k}}\"\r\n}}\r\n"),
            )
            .lines(&[json!({"k": HOSTILE}).to_string()])
            .run()
            .assert_code(0);
        assert_eq!(server.only_request().json(), json!({"q": HOSTILE}));
    }
}

#[test]
fn a_form_is_url_encoded() {
    let request = request_for(
        &record("a&b=c +é"),
        "/",
        &["--form", "q=${.k}", "--form", "fixed name=1&2"],
    );
    assert_eq!(request.method, "POST");
    assert_eq!(request.text(), "q=a%26b%3Dc%20%2B%C3%A9&fixed%20name=1%262");
    assert_eq!(
        request.header("Content-Type"),
        Some("application/x-www-form-urlencoded")
    );
}

#[test]
fn a_wrong_body_is_refused_at_start() {
    let server = Server::never_called();
    let run = |args: &[&str]| {
        enrich(&[&server.url("/")])
            .args(args)
            .lines(&[record("a")])
            .run()
    };
    run(&["--body", "@absent.json"]).assert_refused("absent.json");
    run(&["--body", r#"{"q":"${.k}""#]).assert_refused("JSON");
    run(&["--body", "{}", "--form", "a=b"]).assert_refused("--form");
    run(&["--body", "{}", "--body-key", "k"]).assert_refused("--body-key");
}

#[test]
fn a_line_is_sent_the_same_wherever_the_answer_goes() {
    for line in ["12345", "01234", "null", "[1]", r#"{"a":1}"#] {
        let body = ["--lookup", "--body", r#"{"q":${data}}"#];
        let replacing = request_for(line, "/", &body);
        let setting = request_for(line, "/", &[&body[..], &["-s", "r"]].concat());
        assert_eq!(replacing.text(), setting.text());
    }
}

#[test]
fn a_placeholder_cannot_finish_an_escape() {
    let server = Server::never_called();
    for media_type in ["application/json", "application/x-ndjson"] {
        for body in [
            r#"["\${.k}n"]"#,
            r#"["\${@uuid}b"]"#,
            r#"["\u00${@uuid}41"]"#,
        ] {
            enrich(&[
                &server.url("/"),
                "--body",
                body,
                "-H",
                &format!("Content-Type: {media_type}"),
            ])
            .run()
            .assert_refused("inside a backslash escape");
        }
    }
}
