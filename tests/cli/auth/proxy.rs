//! Choosing a proxy, and its refusals. Tunnels and SOCKS meet real proxies in `tests/interop`.

use super::{basic, numbers};
use crate::support::{Authority, ClosedPort, Reply, Server, enrich};

fn with_login(proxy: &Server) -> String {
    proxy.origin().replace("//", "//ann:hunter2%2F@")
}

#[test]
fn http_is_forwarded_with_the_login() {
    let (proxy, origin) = (Server::echo(), Server::never_called());
    enrich(&[&origin.url("/a?b"), "-n", "--proxy", &with_login(&proxy)])
        .env("http_proxy", ClosedPort::new().url(""))
        .run()
        .assert_code(0);
    let request = proxy.only_request();
    assert_eq!(request.target, origin.url("/a?b"));
    assert_eq!(
        request.header("proxy-authorization").unwrap(),
        basic("ann:hunter2/")
    );
}

#[test]
fn a_long_login_is_forwarded_whole() {
    for length in [1000, 10_000] {
        let (proxy, origin) = (Server::echo(), Server::never_called());
        let login = format!("ann:{}", "x".repeat(length));
        let proxy_url = proxy.origin().replace("//", &format!("//{login}@"));
        enrich(&[&origin.url("/a"), "-n", "--proxy", &proxy_url])
            .run()
            .assert_code(0);
        let request = proxy.only_request();
        assert_eq!(
            request.header("proxy-authorization").unwrap(),
            basic(&login)
        );
    }
}

#[test]
fn no_proxy_keeps_a_host_from_the_proxy() {
    let (proxy, origin) = (Server::never_called(), Server::echo());
    for (list, host) in [
        ("localhost", "localhost"),
        ("a.test, .localhost", "api.localhost"),
        ("127.0.0.0/8", "127.0.0.1"),
        ("*", "127.0.0.1"),
    ] {
        let url = origin.url("/a").replace("127.0.0.1", host);
        enrich(&[&url, "-n"])
            .env("http_proxy", with_login(&proxy))
            .env("NO_PROXY", list)
            .run()
            .assert_code(0);
    }
    assert_eq!(proxy.connections(), 0);
    assert!(
        origin
            .requests()
            .iter()
            .all(|request| request.header("proxy-authorization").is_none())
    );
}

#[test]
fn only_the_variables_that_curl_reads_count() {
    for (variable, proxied) in [
        ("http_proxy", 1),
        ("ALL_PROXY", 1),
        ("HTTP_PROXY", 0),
        ("https_proxy", 0),
    ] {
        let (proxy, origin) = (Server::echo().may_be_idle(), Server::echo().may_be_idle());
        enrich(&[&origin.url("/a"), "-n"])
            .env(variable, proxy.origin())
            .run()
            .assert_code(0);
        assert_eq!(
            (proxy.count(), origin.count()),
            (proxied, 1 - proxied),
            "{variable}"
        );
    }
}

#[test]
fn each_hop_of_a_redirect_chooses_again() {
    let direct = Server::echo();
    let proxy = Server::always(Reply::redirect(
        302,
        direct.url("/b").replace("127.0.0.1", "localhost"),
    ));
    enrich(&[&direct.url("/a"), "-n"])
        .env("http_proxy", with_login(&proxy))
        .env("no_proxy", "localhost")
        .run()
        .assert_code(0);
    assert_eq!(direct.only_request().header("proxy-authorization"), None);
}

#[test]
fn a_tunnel_is_asked_for_with_none_of_the_request() {
    let (proxy, origin) = (
        Server::sequence([Reply::status(503), Reply::status(403)]),
        ClosedPort::new(),
    );
    let url = origin.url("/a").replace("http", "https");
    enrich(&[&url, "-n", "--bearer", "t0ken-text"])
        .env("HTTPS_PROXY", with_login(&proxy))
        .run()
        .assert_code(1)
        .assert_stderr_has("does not allow");
    assert_eq!(proxy.count(), 2, "the 503 is retried, and the 403 is not");
    let request = &proxy.requests()[0];
    assert_eq!(
        format!("{} https://{}/a", request.method, request.target),
        format!("CONNECT {url}")
    );
    assert_eq!(
        request.header("proxy-authorization").unwrap(),
        basic("ann:hunter2/")
    );
    assert_eq!(request.header("authorization"), None);
}

#[test]
fn a_refused_login_stops_the_run_and_is_never_shown() {
    for scheme in ["http", "https"] {
        let proxy = Server::start(|request| {
            Reply::text(request.header("proxy-authorization").unwrap()).with_status(407)
        });
        let origin = ClosedPort::new();
        enrich(&[
            &origin.url("/${data}").replace("http", scheme),
            "-v",
            "--log",
            "log",
        ])
        .env("all_proxy", with_login(&proxy))
        .lines(&numbers(200))
        .run()
        .assert_code(3)
        .assert_stderr_has("login")
        .assert_stderr_has("--proxy")
        .assert_nowhere("hunter2")
        .assert_nowhere(&basic("ann:hunter2/")[6..]);
        assert!(proxy.count() <= 20 + 16, "{} tries", proxy.count());
    }
}

#[test]
fn a_proxy_that_is_down_is_named_and_not_gone_around() {
    let (proxy, origin) = (ClosedPort::new(), Server::never_called());
    for scheme in ["http", "socks5"] {
        enrich(&[
            &origin.url("/a"),
            "-n",
            "--retries",
            "0",
            "--proxy",
            &proxy.url("").replace("http", scheme),
        ])
        .run()
        .assert_code(1)
        .assert_stderr_has(&proxy.url("").replace("http://", "proxy "));
    }
}

#[test]
fn a_malformed_proxy_is_refused_at_start() {
    let origin = Server::never_called();
    for proxy in [
        "ftp://ann:hunter2@127.0.0.1",
        "http://ann:hunter2@127.0.0.1:99999",
    ] {
        enrich(&[&origin.url("/a"), "-n", "--proxy", proxy])
            .run()
            .assert_refused("--proxy")
            .assert_nowhere("hunter2");
    }
}

#[test]
fn an_empty_proxy_ignores_the_variables() {
    let (proxy, origin) = (Server::never_called(), Server::echo());
    enrich(&[&origin.url("/a"), "-n", "--proxy", ""])
        .env("http_proxy", proxy.origin())
        .run()
        .assert_code(0);
}

#[test]
fn a_proxy_reached_over_tls_must_be_trusted() {
    let authority = Authority::new();
    let proxy = Server::start_tls(authority.server(), |request| Reply::text(&request.target));
    let url = ClosedPort::new().url("/a");
    let command = || enrich(&[&url, "-n", "--proxy", &with_login(&proxy)]);
    command()
        .run()
        .assert_code(1)
        .assert_stderr_has("not trusted");
    command()
        .args(&["--cacert", "ca.pem"])
        .file("ca.pem", authority.pem())
        .run()
        .assert_code(0)
        .assert_stdout(&url);
    assert_eq!(proxy.count(), 1);
}
