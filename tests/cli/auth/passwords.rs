//! Basic and bearer credentials, `.netrc`, and what follows a refusal.

use super::{PASSWORD, basic, challenge, numbers};
use crate::support::{Latch, Reply, Server, enrich};

#[test]
fn basic_goes_with_the_first_request() {
    let server = Server::echo();
    enrich(&[&server.url("/a"), "-n", "-u", "ann:${SECRETS_ENV:PASSWORD}"])
        .env("PASSWORD", PASSWORD)
        .run()
        .assert_code(0);
    assert_eq!(
        server.only_request().header_values("authorization"),
        [basic(&format!("ann:{PASSWORD}"))]
    );
}

#[test]
fn credentials_in_the_url_are_decoded_and_never_shown() {
    let server = Server::always(Reply::status(404));
    let url = server
        .url("/a")
        .replace("//", "//ann%40corp:hunter2%2F%3A@");
    enrich(&[&url, "-n", "-v", "--log", "log"])
        .run()
        .assert_code(1)
        .assert_nowhere("hunter2");
    let request = server.only_request();
    assert_eq!(
        request.header_values("authorization"),
        [basic("ann@corp:hunter2/:")]
    );
    assert_eq!(request.target, "/a");
}

#[test]
fn an_echoed_basic_header_is_masked() {
    let server = Server::start(|request| {
        Reply::text(request.header("authorization").unwrap()).with_status(400)
    });
    let header = basic("ann:hunter2");
    enrich(&[&server.url("/a"), "-n", "-u", "ann:hunter2"])
        .run()
        .assert_code(1)
        .assert_stderr_has("Basic ")
        .assert_nowhere(&header[6..]);
}

#[test]
fn a_bearer_token_is_sent_and_never_shown() {
    let server = Server::start(|request| {
        Reply::text(request.header("authorization").unwrap()).with_status(401)
    });
    enrich(&[&server.url("/a"), "-n", "--bearer", "t0ken-text"])
        .run()
        .assert_code(1)
        .assert_stderr_has("--bearer")
        .assert_nowhere("t0ken-text");
    assert_eq!(
        server.only_request().header("authorization"),
        Some("Bearer t0ken-text")
    );
}

#[test]
fn netrc_is_read_only_when_asked_for_and_only_for_its_host() {
    let netrc = "\u{feff}machine localhost login other password elsewhere\r\nmachine 127.0.0.1\r\n login ann\r\n password \"two words\"\r\n";
    let server = Server::echo();
    let command = || enrich(&[&server.url("/a"), "-n"]);
    command().file(".netrc", netrc).run().assert_code(0);
    command()
        .arg("--netrc")
        .file(".netrc", netrc)
        .run()
        .assert_code(0);
    command()
        .arg("--netrc")
        .file("logins", netrc)
        .env("NETRC", "logins")
        .run()
        .assert_code(0);
    command()
        .arg("--netrc")
        .file(".netrc", "machine localhost login other password elsewhere")
        .run()
        .assert_code(0);
    let sent: Vec<_> = server
        .requests()
        .iter()
        .map(|request| request.header("authorization").map(str::to_owned))
        .collect();
    let login = Some(basic("ann:two words"));
    assert_eq!(sent, [None, login.clone(), login, None]);
}

#[test]
fn a_missing_or_broken_netrc_is_refused_at_start() {
    let server = Server::never_called();
    let command = || enrich(&[&server.url("/a"), "-n", "--netrc"]);
    command().run().assert_refused(".netrc");
    command()
        .file(".netrc", "machine a\npassword \"hunter2\n")
        .run()
        .assert_refused("line 2")
        .assert_stderr_lacks("hunter2");
}

#[test]
fn credentials_follow_a_redirect_only_on_their_origin() {
    for credentials in [["-u", "ann:hunter2"], ["--bearer", "t0ken-text"]] {
        let other = Server::echo();
        let away = other.url("/c");
        let server = Server::start(move |request| {
            Reply::redirect(302, if request.path() == "/a" { "/b" } else { &away })
        });
        enrich(&[&server.url("/a"), "-n"])
            .args(&credentials)
            .run()
            .assert_code(0);
        assert_eq!(server.targets(), ["/a", "/b"]);
        assert!(
            server
                .requests()
                .iter()
                .all(|request| request.header("authorization").is_some())
        );
        assert_eq!(other.only_request().header("authorization"), None);
    }
}

#[test]
fn another_origin_gets_no_answer_to_its_challenge() {
    for scheme in ["digest", "ntlm"] {
        let other = Server::always(challenge(r#"NTLM, Digest realm="r", nonce="n""#));
        let server = Server::always(Reply::redirect(302, other.url("/b")));
        enrich(&[
            &server.url("/a"),
            "-n",
            "-u",
            "ann:hunter2",
            "--auth",
            scheme,
        ])
        .run()
        .assert_code(1);
        assert_eq!(other.only_request().header("authorization"), None);
    }
}

#[test]
fn a_wrong_password_is_tried_by_one_request_at_a_time_and_then_the_run_stops() {
    let server = Server::always(challenge(r#"Basic realm="staff""#).after_ms(10));
    let mut running = enrich(&[&server.url("/${data}"), "-u", "ann:hunter2"]).spawn();
    running.send_line("first");
    running.wait_for_stderr("401");
    running.send(numbers(200).join("\n"));
    running
        .finish()
        .assert_code(3)
        .assert_stderr_has("password was refused")
        .assert_stderr_has("-u")
        .assert_nowhere("hunter2");
    assert_eq!(server.most_in_flight(), 1);
    assert!(server.requests().iter().all(|request| request.repeat == 0));
    assert!(
        (20..=21).contains(&server.count()),
        "{} tries",
        server.count()
    );
}

#[test]
fn a_password_that_works_again_is_used_by_many_requests_at_once() {
    let latch = Latch::new();
    let held = latch.clone();
    let server = Server::start(move |request| match request.number {
        0 => challenge("Basic"),
        1 => Reply::json(1),
        _ => Reply::json(1).held(&held),
    });
    let mut running = enrich(&[&server.url("/${data}"), "-u", "ann:hunter2"]).spawn();
    running.send_line("first");
    running.wait_for_stderr("401");
    running.send(numbers(20).join("\n") + "\n");
    server.wait_for_requests(10);
    latch.release();
    running.finish().assert_code(1);
}

#[test]
fn a_password_is_not_sent_in_the_clear_to_a_server_that_offers_only_basic() {
    let server = Server::always(challenge(r#"Basic realm="staff""#));
    enrich(&[
        &server.url("/a"),
        "-n",
        "-u",
        "ann:hunter2",
        "--auth",
        "digest",
    ])
    .run()
    .assert_code(1)
    .assert_stderr_has("--auth basic");
    assert_eq!(server.only_request().header("authorization"), None);
}

#[test]
fn max_failures_stops_at_the_first_wrong_password() {
    // Slower than the second for which a first request otherwise goes alone.
    let server = Server::always(challenge("Basic").after_ms(1200));
    enrich(&[
        &server.url("/${data}"),
        "-u",
        "ann:hunter2",
        "--max-failures",
        "1",
    ])
    .lines(&numbers(100))
    .run()
    .assert_code(3);
    assert_eq!(server.count(), 1);
}

#[test]
fn refusals_before_the_last_that_is_allowed_are_written() {
    let server = Server::always(challenge("Basic"));
    let output = enrich(&[&server.url("/${data}"), "-s", "r", "-u", "ann:hunter2"])
        .args(&["--max-failures", "3"])
        .lines(&numbers(100))
        .run();
    assert_eq!(
        (output.assert_code(3).lines().len(), server.count()),
        (2, 3)
    );
}
