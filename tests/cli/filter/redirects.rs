//! Which redirects are followed, and what travels with them.

use super::{echo, look_up, record};
use crate::support::{Reply, Server, enrich};

/// Sends `/a` on to `location`, and echoes anything else.
fn redirecting(status: u16, location: &str) -> Server {
    let location = location.to_owned();
    Server::start(move |request| {
        if request.path() == "/a" {
            Reply::redirect(status, &location)
        } else {
            echo(request)
        }
    })
}

#[test]
fn a_lookup_follows_every_kind() {
    for status in [301, 302, 303, 307, 308] {
        let server = redirecting(status, "x/../b?q=1#part");
        look_up(&server)
            .lines(&[record("a")])
            .run()
            .assert_code(0)
            .assert_lines(&[r#"{"k":"a","r":{"key":"b"}}"#]);
        assert_eq!(server.targets(), ["/a", "/b?q=1"]);
    }
}

#[test]
fn the_url_fact_is_where_the_answer_came_from() {
    let server = redirecting(302, "/b");
    enrich(&["-n", &server.url("/a"), "--select", "@url", "-r"])
        .run()
        .assert_code(0)
        .assert_lines(&[server.url("/b")]);
}

#[test]
fn the_same_origin_keeps_headers_and_credentials() {
    let server = redirecting(302, "/b");
    look_up(&server)
        .args(&["-H", "X-Api-Key: k3y-value", "--bearer", "t0ken-value"])
        .lines(&[record("a")])
        .run()
        .assert_code(0);
    let second = &server.requests()[1];
    assert_eq!(second.header("X-Api-Key"), Some("k3y-value"));
    assert_eq!(second.header("Authorization"), Some("Bearer t0ken-value"));
}

#[test]
fn another_origin_gets_only_harmless_headers() {
    let other = Server::echo();
    let server = redirecting(302, &other.url("/b"));
    let headers = [
        "X-Api-Key: private",
        "X-Tenant: private",
        "Cookie: s=private",
        "Accept: text/csv",
        "Accept-Language: nb",
        "User-Agent: mine",
    ];
    look_up(&server)
        .args(&headers.map(|header| ["-H", header]).concat())
        .args(&["--bearer", "private", "--query", "token=private"])
        .lines(&[record("a")])
        .run()
        .assert_code(0);
    let request = other.only_request();
    assert!(!format!("{request:?}").contains("private"), "{request:?}");
    assert_eq!(
        ["Accept", "Accept-Language", "User-Agent"].map(|name| request.header(name).unwrap()),
        ["text/csv", "nb", "mine"]
    );
}

#[test]
fn a_secret_in_a_harmless_header_stays_behind_too() {
    let other = Server::echo();
    let server = redirecting(302, &other.url("/b"));
    look_up(&server)
        .args(&["-H", "User-Agent: app ${SECRETS_ENV:KEY}"])
        .env("KEY", "private")
        .lines(&[record("a")])
        .run()
        .assert_code(0);
    assert!(!format!("{:?}", other.only_request()).contains("private"));
}

#[test]
fn a_body_that_holds_a_secret_does_not_go_to_another_origin() {
    for body in [
        ["--body", r#"{"key":"${SECRETS_ENV:KEY}"}"#],
        ["--form", "key=${SECRETS_ENV:KEY}"],
    ] {
        let other = Server::echo().may_be_idle();
        let server = redirecting(307, &other.url("/b"));
        look_up(&server)
            .args(&body)
            .env("KEY", "private")
            .lines(&[record("a")])
            .run()
            .assert_code(1);
        assert!(
            !format!(
                "{:?}",
                other
                    .requests()
                    .iter()
                    .map(|request| request.text())
                    .collect::<Vec<_>>()
            )
            .contains("private")
        );
    }
}

#[test]
fn side_effects_follow_307_and_308_with_their_body_and_303_with_a_get() {
    for (status, method, body) in [(307, "POST", "[1]"), (308, "POST", "[1]"), (303, "GET", "")] {
        let server = redirecting(status, "/b");
        look_up(&server)
            .args(&["--body", "[1]"])
            .lines(&[record("a")])
            .run()
            .assert_code(0);
        let second = &server.requests()[1];
        assert_eq!((second.method.as_str(), second.text()), (method, body));
        assert_eq!(second.header("Content-Type").is_some(), !body.is_empty());
    }
}

#[test]
fn side_effects_fail_on_a_301_and_on_a_302_that_only_corrects_the_url() {
    for (status, to) in [(301, "/b"), (302, "/a/"), (302, "https://other.invalid/a")] {
        let server = redirecting(status, to);
        look_up(&server)
            .args(&["--body", "[1]"])
            .lines(&[record("a")])
            .run()
            .assert_code(1)
            .assert_stderr_has(&status.to_string());
        assert_eq!(server.targets(), ["/a"]);
    }
}

#[test]
fn a_side_effect_follows_a_302_with_a_get_and_is_in_doubt_at_a_login_page() {
    let page = || Reply::bytes("text/html", "<html>Sign in</html>");
    for (status, body_flag, landing, code) in [
        (302, "--json", Reply::json(7), 0),
        (302, "--body", page(), 1),
        (303, "--json", page(), 1),
        (303, "--body", page(), 0),
    ] {
        let server = Server::sequence([Reply::redirect(status, "/b"), landing]);
        let output = look_up(&server)
            .args(&[body_flag, "[1]", "--failed", "failed"])
            .lines(&[record("a")])
            .run();
        output.assert_code(code);
        let sent = server.requests();
        assert_eq!((&*sent[1].method, sent[1].body.len()), ("GET", 0));
        assert!(!output.dir.read("failed").contains("_enrich"));
    }
}

#[test]
fn a_side_effect_that_is_read_by_a_path_keeps_its_key_after_a_login_page() {
    let server = Server::sequence([
        Reply::redirect(303, "/login"),
        Reply::bytes("text/html", "<html>Sign in</html>"),
        Reply::json(r#"{"id":7}"#),
    ]);
    let post = || {
        enrich(&[&server.url("/a"), "--body", "[1]", "--set", "id=.id"])
            .args(&["-H", "Idempotency-Key: ${@uuid}"])
    };
    let first = post().args(&["--failed", "failed"]).lines(&["{}"]).run();
    first
        .assert_code(1)
        .assert_stderr_has("may not have been acted on");
    let second = post().stdin(first.dir.read("failed")).run();
    second.assert_code(0).assert_lines(&[r#"{"id":7}"#]);
    assert_eq!(server.targets(), ["/a", "/login", "/a"]);
    let sent = server.requests();
    assert_eq!(
        sent[0].header("idempotency-key"),
        sent[2].header("idempotency-key")
    );
}

#[test]
fn a_chain_has_a_limit() {
    for (args, requests) in [(&[][..], 11), (&["--max-redirects", "2"], 3)] {
        let server = Server::start(|request| Reply::redirect(302, format!("/{}", request.number)));
        look_up(&server)
            .args(args)
            .lines(&[record("a")])
            .run()
            .assert_code(1)
            .assert_stderr_has("--max-redirects");
        assert_eq!(server.count(), requests);
    }
}

#[test]
fn a_redirect_that_is_not_followed_can_be_the_answer() {
    let server = redirecting(301, "/b");
    let command = || {
        enrich(&[
            "-n",
            &server.url("/a"),
            "--max-redirects",
            "0",
            "--select",
            "@header.location",
        ])
    };
    command().run().assert_code(1);
    command()
        .args(&["--accept", "3xx"])
        .run()
        .assert_code(0)
        .assert_lines(&[r#""/b""#]);
    assert_eq!(server.targets(), ["/a", "/a"]);
}

#[test]
fn a_redirect_to_nowhere_fails_the_record() {
    for reply in [
        Reply::status(302),
        Reply::redirect(302, "file:///in.jsonl"),
        Reply::redirect(302, "http://["),
    ] {
        let server = Server::always(reply);
        look_up(&server)
            .lines(&[record("a")])
            .run()
            .assert_code(1)
            .assert_lines(&[record("a")]);
        assert_eq!(server.count(), 1);
    }
}

#[test]
fn only_the_hop_that_failed_is_sent_again() {
    let server = Server::sequence([
        Reply::redirect(303, "/b"),
        Reply::status(503),
        Reply::json("1"),
    ]);
    look_up(&server)
        .args(&["-X", "POST"])
        .lines(&[record("a")])
        .run()
        .assert_code(0);
    assert_eq!(server.targets(), ["/a", "/b", "/b"]);
}
