//! Which proxy a URL goes through: `--proxy` and the environment, read as curl reads them.

use std::net::IpAddr;

use anyhow::{Context, anyhow, ensure};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use ureq::{Proxy, ProxyProtocol};
use url::{Host, Url};

use super::credentials::basic_token;

pub struct Proxies {
    http: Option<Proxy>,
    https: Option<Proxy>,
    /// The entries of `NO_PROXY`, in lower case.
    exceptions: Vec<String>,
}

impl Proxies {
    pub fn new(
        flag: Option<&str>,
        env: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Proxies> {
        let first = |names: &[&'static str]| {
            names
                .iter()
                .find_map(|&name| Some((name, env(name).filter(|value| !value.is_empty())?)))
        };
        let no_proxy = first(&["no_proxy", "NO_PROXY"])
            .unwrap_or_default()
            .1
            .to_lowercase();
        let choose = |names: &[&'static str]| {
            let chosen = flag
                .map(|url| ("--proxy", url.to_owned()))
                .or_else(|| first(names));
            chosen
                .filter(|(_, url)| !url.is_empty() && no_proxy != "*")
                .map(|(source, url)| parse(&url).context(source))
                .transpose()
        };
        Ok(Proxies {
            // HTTP_PROXY in upper case is not read. Under CGI, whoever sends a request can set that
            // variable with a `Proxy` header.
            http: choose(&["http_proxy", "all_proxy", "ALL_PROXY"])?,
            https: choose(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"])?,
            exceptions: no_proxy
                .split([',', ' ', '\t'])
                .filter(|entry| !entry.is_empty())
                .map(str::to_owned)
                .collect(),
        })
    }

    pub fn any(&self) -> bool {
        self.http.is_some() || self.https.is_some()
    }

    pub fn for_url(&self, url: &Url) -> Option<&Proxy> {
        let proxy = if url.scheme() == "https" {
            &self.https
        } else {
            &self.http
        };
        let host = url.host()?;
        let proxy = proxy.as_ref()?;
        if self.exceptions.iter().any(|entry| covers(entry, &host)) {
            return None;
        }
        Some(proxy)
    }

    /// The texts to mask: each proxy's password, and its login in base64 as that is sent.
    pub fn secrets(&self) -> Vec<String> {
        let logins = self
            .http
            .iter()
            .chain(&self.https)
            .filter_map(|proxy| proxy.username().zip(proxy.password()));
        logins
            .filter(|(_, password)| !password.is_empty())
            .flat_map(|(user, password)| [password.to_owned(), basic_token(user, password)])
            .collect()
    }
}

pub fn is_socks(proxy: &Proxy) -> bool {
    !matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https)
}

/// Parses a proxy's URL. Errors never quote the text, since it may hold a password.
fn parse(text: &str) -> anyhow::Result<Proxy> {
    const SHAPE: &str =
        "write SCHEME://USER:PASSWORD@HOST:PORT, and percent-encode any / ? # in the login";
    let (scheme, rest) = text
        .trim()
        .split_once("://")
        .unwrap_or(("http", text.trim()));
    let protocol = ProxyProtocol::try_from(scheme).map_err(|_| {
        anyhow!("a proxy's scheme is http, https, socks5, socks5h, socks4 or socks4a")
    })?;
    // The parser drops the default port of a scheme that it knows, and then `http://host:80` would
    // get the port 1080 below. A made-up scheme has no default port.
    let url =
        Url::parse(&format!("proxy://{rest}")).map_err(|error| anyhow!("{error}; {SHAPE}"))?;
    ensure!(
        !url[url::Position::BeforePath..].contains('@'),
        "not a proxy's URL; {SHAPE}"
    );
    let host = Host::parse(url.host_str().unwrap_or_default())
        .map_err(|error| anyhow!("{error}; {SHAPE}"))?;
    let default_port = if protocol == ProxyProtocol::Https {
        443
    } else {
        1080
    };
    let mut proxy = Proxy::builder(protocol)
        .host(&host.to_string())
        .port(url.port().unwrap_or(default_port));
    if !url.username().is_empty() || url.password().is_some() {
        let decode = |text| {
            percent_decode_str(text)
                .decode_utf8()
                .map_err(|_| anyhow!("the login is not UTF-8; {SHAPE}"))
        };
        proxy = proxy
            .username(&decode(url.username())?)
            .password(&decode(url.password().unwrap_or_default())?);
    }
    proxy
        .build()
        .map_err(|_| anyhow!("not a proxy's URL; {SHAPE}"))
}

/// Whether an entry of `NO_PROXY` names the host, a domain above it, or a network that holds it.
fn covers(entry: &str, host: &Host<&str>) -> bool {
    let address = match *host {
        Host::Domain(name) => {
            let above = name
                .trim_end_matches('.')
                .strip_suffix(entry.trim_matches('.'));
            return above.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
        }
        Host::Ipv4(address) => IpAddr::from(address),
        Host::Ipv6(address) => IpAddr::from(address),
    };
    entry.trim_matches(['[', ']']).parse() == Ok(address)
        || entry
            .parse::<IpNet>()
            .is_ok_and(|network| network.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxies(flag: Option<&str>, env: &[(&str, &str)]) -> anyhow::Result<Proxies> {
        Proxies::new(flag, |name| {
            env.iter()
                .find(|pair| pair.0 == name)
                .map(|pair| pair.1.to_owned())
        })
    }

    fn chosen(flag: Option<&str>, env: &[(&str, &str)], url: &str) -> Option<String> {
        let proxies = proxies(flag, env).unwrap();
        let proxy = proxies.for_url(&url.parse().unwrap())?;
        Some(format!("{}:{}", proxy.host(), proxy.port()))
    }

    #[test]
    fn each_scheme_has_its_variables() {
        let env = [
            ("HTTP_PROXY", "ignored"),
            ("HTTPS_PROXY", "upper:1"),
            ("ALL_PROXY", "socks5://all"),
        ];
        assert_eq!(chosen(None, &env, "http://a.test").unwrap(), "all:1080");
        assert_eq!(chosen(None, &env, "https://a.test").unwrap(), "upper:1");
        assert_eq!(
            chosen(
                None,
                &[env[1], ("https_proxy", "http://lower:80/")],
                "https://a.test"
            )
            .unwrap(),
            "lower:80"
        );
        assert_eq!(chosen(None, &env[..2], "http://a.test"), None);
        assert_eq!(
            chosen(Some("[::1]:3"), &env, "https://a.test").unwrap(),
            "[::1]:3"
        );
        assert_eq!(chosen(Some(""), &env, "https://a.test"), None);
    }

    #[test]
    fn no_proxy_covers_domains_and_networks() {
        for (list, host, direct) in [
            ("*", "a.test", true),
            ("example.test", "example.test:8080", true),
            ("example.test", "api.example.test", true),
            (".Example.test", "example.test.", true),
            ("example.test", "notexample.test", false),
            ("a.test, b.test c.test", "c.test", true),
            (",", "a.test", false),
            ("localhost", "127.0.0.1", false),
            ("0.1", "127.0.0.1", false),
            ("10.0.0.0/8", "10.2.3.4", true),
            ("10.0.0.0/8", "11.2.3.4", false),
            ("::1", "[::1]", true),
            ("fd00::/8", "[fd12::1]", true),
        ] {
            let proxy = chosen(
                Some("proxy"),
                &[("NO_PROXY", list)],
                &format!("http://{host}"),
            );
            assert_eq!(proxy.is_none(), direct, "{list} and {host}");
        }
    }

    #[test]
    fn a_login_is_decoded() {
        let proxies = proxies(Some(r"http://CORP\ann:p%2Fw:@d@proxy:1"), &[]).unwrap();
        let proxy = proxies.http.unwrap();
        assert_eq!(
            (proxy.username(), proxy.password()),
            (Some(r"CORP\ann"), Some("p/w:@d"))
        );
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for url in [
            "ftp://u:hunter2@p",
            "http://u:hunter2@p:99999",
            "u:hunter2/x@p",
            "u:12#hunter2@p",
            "http://",
        ] {
            let error = format!(
                "{:#}",
                proxies(None, &[("http_proxy", url)]).err().expect(url)
            );
            assert!(
                error.starts_with("http_proxy: ") && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
