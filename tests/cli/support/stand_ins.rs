//! Points the manual's examples and the recipes at servers on loopback, and keeps them from any other.

use regex::Regex;

use super::{ClosedPort, Command};

pub struct StandIns {
    replacements: Vec<(String, String)>,
    dead_proxy: ClosedPort,
}

impl StandIns {
    pub fn new() -> Self {
        Self {
            replacements: Vec::new(),
            dead_proxy: ClosedPort::new(),
        }
    }

    pub fn add(&mut self, text: &str, replacement: &str) {
        self.replacements
            .push((text.to_owned(), replacement.to_owned()));
    }

    pub fn rewrite(&self, text: &str) -> String {
        self.replacements
            .iter()
            .fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
    }

    /// The text, rewritten. This fails the test if the text still names a host other than loopback.
    #[track_caller]
    pub fn on_loopback(&self, text: &str, place: &str) -> String {
        let text = self.rewrite(text);
        if let Some(host) = foreign_host(&text) {
            panic!("{place}: {host} has no stand-in, so this is not run");
        }
        text
    }

    /// A host that `on_loopback` cannot see, as in a file or without a scheme, meets a proxy that is not there.
    pub fn bash(&self, script: &str) -> Command {
        let proxy = self.dead_proxy.url("");
        Command::bash(script)
            .env("http_proxy", &proxy)
            .env("https_proxy", &proxy)
            .env("no_proxy", "127.0.0.1,localhost,::1")
    }
}

/// The first host in a URL that is not loopback. A placeholder counts, since it could be any host.
fn foreign_host(text: &str) -> Option<&str> {
    let authorities = Regex::new(r#"://(?:[^/\s'"]*@)?([^/?#\s'"]*)"#).unwrap();
    let loopback = Regex::new(r"^(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$").unwrap();
    let mut hosts = authorities
        .captures_iter(text)
        .map(|found| found.get(1).unwrap().as_str());
    hosts.find(|host| !loopback.is_match(host))
}

#[test]
fn only_loopback_hosts_may_be_named() {
    assert_eq!(
        foreign_host("enrich 'http://u:p@127.0.0.1:80/${.a}' --proxy socks5://localhost:1"),
        None
    );
    assert_eq!(
        foreign_host("enrich http://127.0.0.1:80/ https://a.example/x"),
        Some("a.example")
    );
    assert_eq!(
        foreign_host("enrich http://127.0.0.1.example/"),
        Some("127.0.0.1.example")
    );
    assert_eq!(
        foreign_host("enrich http://localhost@a.example/"),
        Some("a.example")
    );
    assert_eq!(foreign_host("enrich 'https://${.host}/'"), Some("${.host}"));
}
