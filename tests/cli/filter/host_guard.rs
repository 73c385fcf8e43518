//! When a record chooses the host. Every address here is a spelling of the test's own server.

use super::{enriched, record};
use crate::support::{Command, Reply, Server, enrich};

fn by_host(server: &Server) -> Command {
    enrich(&[
        &format!("http://${{.k}}:{}/${{.k}}", server.port()),
        "-s",
        "r",
    ])
}

fn by_url(url: &str) -> Command {
    enrich(&["${.k}", "--select", "key", "-r"]).lines(&[record(url)])
}

#[test]
fn an_address_that_is_not_public_is_refused_in_any_spelling() {
    let server = Server::never_called();
    for host in [
        "127.0.0.1",
        "localhost",
        "LOCALHOST",
        "127.1",
        "2130706433",
        "0x7f.0.0.1",
        "0177.0.0.1",
        "[::ffff:127.0.0.1]",
    ] {
        by_host(&server)
            .lines(&[record(host)])
            .run()
            .assert_code(1)
            .assert_lines(&[record(host)])
            .assert_stderr_has("--allow-host");
        by_url(&format!("http://{host}:{}/", server.port()))
            .run()
            .assert_code(1)
            .assert_stderr_has("--allow-host");
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn part_of_a_host_is_still_a_choice() {
    let server = Server::never_called();
    let url = format!("http://127.0.0.${{.k}}:{}/", server.port());
    enrich(&[&url])
        .lines(&[record(1)])
        .run()
        .assert_code(1)
        .assert_stderr_has("--allow-host");
}

#[test]
fn a_record_cannot_extend_the_authority_unguarded() {
    let server = Server::never_called();
    for (url, text) in [
        ("http://127.0.0.1:${.k}/", server.port().to_string()),
        ("http://127.0.0.1${.k|raw}", format!(":{}/", server.port())),
    ] {
        let output = enrich(&[url]).lines(&[record(text)]).run();
        assert!(matches!(output.code(), 1 | 2), "{output}");
    }
}

#[test]
fn allow_host_lifts_the_guard() {
    let server = Server::echo();
    for (pattern, host) in [
        ("127.0.0.1", "127.0.0.1"),
        ("*", "127.0.0.1"),
        ("LocalHost", "localhost"),
    ] {
        by_host(&server)
            .args(&["--allow-host", pattern])
            .lines(&[record(host)])
            .run()
            .assert_code(0)
            .assert_lines(&[enriched(host)]);
    }
}

#[test]
fn then_only_those_hosts_are_reached() {
    let server = Server::never_called();
    for pattern in ["127.0.0.1", "*.localhost", "host", "*.host"] {
        by_host(&server)
            .args(&["--allow-host", pattern])
            .lines(&[record("localhost")])
            .run()
            .assert_code(1)
            .assert_stderr_has("--allow-host");
    }
}

#[test]
fn every_hop_is_checked() {
    let inner = Server::never_called();
    let server = Server::always(Reply::redirect(
        302,
        format!("http://localhost:{}/", inner.port()),
    ));
    by_url(&server.url("/"))
        .args(&["--allow-host", "127.0.0.1"])
        .run()
        .assert_code(1)
        .assert_stderr_has("--allow-host");
}

#[test]
fn a_placeholder_at_the_very_start_is_the_url() {
    let server = Server::echo();
    by_url(&server.url("/a%2Fb/c d?x=1&y=é"))
        .args(&["--allow-host", "127.0.0.1"])
        .run()
        .assert_code(0)
        .assert_lines(&["c d"]);
    assert_eq!(server.targets(), ["/a%2Fb/c%20d?x=1&y=%C3%A9"]);
}

#[test]
fn text_that_is_not_an_http_url_fails_the_record() {
    for url in ["file:///in.jsonl", "just words", "/relative", "http://"] {
        by_url(url)
            .args(&["--allow-host", "127.0.0.1"])
            .run()
            .assert_code(1)
            .assert_stdout("");
    }
}

#[test]
fn text_that_is_not_a_host_fails_the_record() {
    let (server, other) = (Server::never_called(), Server::never_called());
    let elsewhere = format!("127.0.0.1:{}", other.port());
    let tails = ["/", "#", "?", r"\\"].map(|tail| format!("{elsewhere}{tail}"));
    for host in tails.iter().map(String::as_str).chain([
        "user@127.0.0.1",
        "127.0.0.1 ",
        r"127.0.\n0.1",
        "127.0.0.%31",
    ]) {
        by_host(&server)
            .args(&["--allow-host", "127.0.0.1"])
            .lines(&[record(host)])
            .run()
            .assert_code(1)
            .assert_lines(&[record(host)]);
    }
}

#[test]
fn international_names_become_punycode_and_ipv6_gets_brackets() {
    let server = Server::never_called();
    let output = by_host(&server)
        .args(&["--dry-run", "--allow-host", "*"])
        .lines(&[record("Bücher.localhost"), record("::ffff:7f00:1")])
        .run();
    let requests = output.assert_code(0).records();
    assert!(
        requests[0]["url"]
            .as_str()
            .unwrap()
            .starts_with("http://xn--bcher-kva.localhost:"),
        "{output}"
    );
    assert!(
        requests[1]["url"]
            .as_str()
            .unwrap()
            .starts_with("http://[::ffff:7f00:1]:"),
        "{output}"
    );
}

#[test]
fn secrets_and_proxies_need_named_hosts() {
    let server = Server::never_called();
    let risky = [
        ["-H", "X-A: ${SECRETS_ENV:KEY}"],
        ["-H", "X-Api-Key: literal"],
        ["--query", "token=literal"],
        ["--body", r#"["${SECRETS_ENV:KEY}"]"#],
        ["--bearer", "literal"],
        ["-u", "user:literal"],
        ["--proxy", &server.origin()],
    ];
    let command = || {
        by_host(&server)
            .env("KEY", "private")
            .lines(&[record("127.0.0.1")])
    };
    for args in risky {
        command().args(&args).run().assert_refused("--allow-host");
    }
    command()
        .env("http_proxy", server.origin())
        .run()
        .assert_refused("--allow-host");
}

#[test]
fn an_allowed_host_gets_the_secret() {
    let server = Server::echo();
    by_host(&server)
        .args(&["--allow-host", "127.0.0.1", "-H", "X-Api-Key: private"])
        .lines(&[record("127.0.0.1")])
        .run()
        .assert_code(0);
    assert_eq!(server.only_request().header("X-Api-Key"), Some("private"));
}

#[test]
fn a_malformed_host_does_not_let_a_value_choose_one() {
    let server = Server::never_called();
    let host = format!("127.0.0.1:{}", server.port());
    for url in [
        "http:///${.k}",
        "http://\\/${.k}",
        "http://\t/${.k}",
        "http://\\${.k|raw}",
        "http://${.k}\\ann:hunter2@example.invalid/",
    ] {
        enrich(&[url])
            .lines(&[super::record(&host)])
            .run()
            .assert_refused("its host ");
    }
}
