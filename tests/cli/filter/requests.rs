//! Methods, headers, URLs, timeouts, HTTPS and `--dry-run`.

use std::time::Duration;

use serde_json::json;

use super::{all_enriched, echo, enriched, look_up, record, records, request_for};
use crate::support::{Authority, Reply, Server, enrich};

#[test]
fn a_get_carries_no_body() {
    let request = request_for(&record("a"), "/${.k}", &["-s", "r"]);
    assert_eq!((request.method.as_str(), request.text()), ("GET", ""));
    for name in ["Content-Type", "Content-Length", "Transfer-Encoding"] {
        assert_eq!(request.header(name), None);
    }
    assert_eq!(
        request.header("User-Agent"),
        Some(concat!("enrich/", env!("CARGO_PKG_VERSION")))
    );
}

#[test]
fn any_method_in_any_case() {
    for method in ["get", "Post", "PUT", "patch", "delete", "options", "purge"] {
        assert_eq!(
            request_for("{}", "/", &["-X", method]).method,
            method.to_uppercase()
        );
        let request = request_for("{}", "/", &["--method", method, "--body", "[1]"]);
        assert_eq!(
            (request.text(), request.header("Content-Length")),
            ("[1]", Some("3")),
            "{method}"
        );
    }
}

#[test]
fn a_post_without_a_body_says_that_it_is_empty() {
    assert_eq!(
        request_for("{}", "/", &["-X", "POST"]).header("Content-Length"),
        Some("0")
    );
}

#[test]
fn headers_split_at_the_first_colon_and_repeat() {
    let request = request_for(
        "{}",
        "/",
        &[
            "-H",
            "X-Time: 12:30",
            "--header",
            "X-Two:a",
            "-H",
            "x-two:  b",
        ],
    );
    assert_eq!(request.header("X-Time"), Some("12:30"));
    assert_eq!(request.header_values("X-Two"), ["a", "b"]);
}

#[test]
fn a_header_replaces_the_default_of_that_name() {
    let request = request_for(
        "{}",
        "/",
        &[
            "-H",
            "user-agent: mine",
            "-H",
            "Accept: text/csv",
            "-H",
            "Host: localhost",
        ],
    );
    assert_eq!(request.header_values("User-Agent"), ["mine"]);
    assert_eq!(request.header_values("Accept"), ["text/csv"]);
    assert_eq!(request.header_values("Host"), ["localhost"]);
    assert_eq!(
        request_for("{}", "/", &["-A", "short/1"]).header_values("User-Agent"),
        ["short/1"]
    );
}

#[test]
fn query_pairs_are_appended() {
    let pairs = ["--query", "q=${.k} & more", "--query", "q=2"];
    assert_eq!(
        request_for(&record("a+b"), "/", &pairs).target,
        "/?q=a%2Bb%20%26%20more&q=2"
    );
    assert_eq!(
        request_for("{}", "/p?x=1#part", &pairs[2..]).target,
        "/p?x=1&q=2"
    );
    assert_eq!(request_for("{}", "", &pairs[2..]).target, "/?q=2");
}

#[test]
fn base_url_replaces_the_origin_and_prefixes_the_path() {
    let (written, server) = (Server::never_called(), Server::echo());
    for base in ["", "/", "/stage", "/stage/"] {
        enrich(&[
            &written.url("/v1/${.k}?x=1"),
            "--base-url",
            &server.url(base),
        ])
        .lines(&[record("a")])
        .run()
        .assert_code(0);
    }
    assert_eq!(
        server.targets(),
        [
            "/v1/a?x=1",
            "/v1/a?x=1",
            "/stage/v1/a?x=1",
            "/stage/v1/a?x=1"
        ]
    );
}

#[test]
fn connections_are_kept() {
    let server = Server::echo();
    look_up(&server)
        .args(&["-j", "4"])
        .lines(&records(0..200))
        .run()
        .assert_code(0)
        .assert_lines(&all_enriched(0..200));
    assert!(
        server.connections() <= 4,
        "{} connections",
        server.connections()
    );
}

#[test]
fn silence_meets_the_read_timeout() {
    for reply in [Reply::silence(), Reply::json("[1,2,3]").stalled(2)] {
        let server = Server::always(reply);
        let output = look_up(&server)
            .args(&["--read-timeout", "200ms", "--retries", "0"])
            .lines(&[record("a")])
            .run();
        output
            .assert_code(1)
            .assert_lines(&[record("a")])
            .assert_stderr_has("--read-timeout");
        assert!(output.elapsed >= Duration::from_millis(200));
    }
}

#[test]
fn a_slow_body_that_keeps_coming_meets_only_the_overall_timeout() {
    let server = Server::always(Reply::text("x".repeat(60)).dripped(Duration::from_millis(25)));
    let run = |args| {
        look_up(&server)
            .args(&["--retries", "0"])
            .args(args)
            .lines(&[record("a")])
            .run()
    };
    run(&["--read-timeout", "1s"]).assert_code(0);
    run(&["--timeout", "300ms"])
        .assert_code(1)
        .assert_stderr_has("--timeout");
}

#[test]
fn https_trusts_the_system_s_store() {
    let authority = Authority::new();
    let server = Server::start_tls(authority.server(), echo);
    look_up(&server)
        .file("roots.pem", authority.pem())
        .env("SSL_CERT_FILE", "roots.pem")
        .lines(&[record("a")])
        .run()
        .assert_code(0)
        .assert_lines(&[enriched("a")]);
}

#[test]
fn an_untrusted_certificate_fails_and_is_not_retried() {
    let server = Server::start_tls(Authority::new().server(), echo).may_be_idle();
    look_up(&server)
        .lines(&[record("a")])
        .run()
        .assert_code(1)
        .assert_lines(&[record("a")])
        .assert_stderr_has("certificate");
    assert_eq!((server.connections(), server.count()), (1, 0));
}

#[test]
fn dry_run_prints_requests_and_sends_nothing() {
    let server = Server::never_called();
    let output = look_up(&server)
        .args(&["--dry-run", "-H", "X-Id: ${.k}", "--body", r#"{"k":${.k}}"#])
        .lines(&[record("a b"), "{}".into(), record("c")])
        .run();
    let requests = output
        .assert_code(1)
        .assert_stderr_has("stdin:2: not sent")
        .records();
    assert_eq!(requests.len(), 2, "{output}");
    assert_eq!(requests[0]["method"], "POST");
    assert_eq!(requests[0]["url"], server.url("/a%20b"));
    assert!(
        requests[0]["headers"]
            .to_string()
            .to_lowercase()
            .contains(r#""x-id":"a b""#),
        "{output}"
    );
    assert!(
        [json!({"k": "a b"}), json!(r#"{"k":"a b"}"#)].contains(&requests[0]["body"]),
        "{output}"
    );
    assert_eq!(requests[1]["url"], server.url("/c"));
}

#[test]
fn dry_run_leaves_output_files_alone() {
    let server = Server::never_called();
    let output = look_up(&server)
        .args(&["--dry-run", "-o", "out", "--failed", "failed"])
        .file("out", "paid for")
        .file("failed", "to do")
        .lines(&[record("a")])
        .run();
    output.assert_code(0);
    assert_eq!(
        [output.dir.read("out"), output.dir.read("failed")],
        ["paid for", "to do"]
    );
}
