//! `--allow-host`: the only hosts that a step may reach.

use anyhow::{Context, Result};
use url::{Host, Url};

use crate::failure::{Failure, Kind};

/// The patterns of `--allow-host`. With no patterns every name passes, and if records choose the
/// host, the client then refuses addresses that are not public.
pub struct HostGuard(Vec<HostPattern>);

enum HostPattern {
    Any,
    /// `*.example.com`, held as the suffix `.example.com`.
    Below(String),
    Exactly(String),
}

impl HostGuard {
    pub fn new(patterns: &[String]) -> Result<Self> {
        let parse = |pattern: &String| {
            let parsed = match pattern.strip_prefix("*.") {
                _ if pattern == "*" => Some(HostPattern::Any),
                Some(domain) => {
                    canonical(domain).map(|domain| HostPattern::Below(format!(".{domain}")))
                }
                None => canonical(pattern).map(HostPattern::Exactly),
            };
            parsed.with_context(|| {
                format!("--allow-host {pattern}: expected a host with no port, *.domain or *")
            })
        };
        patterns.iter().map(parse).collect::<Result<_>>().map(Self)
    }

    pub fn check(&self, url: &Url) -> Result<(), Failure> {
        let host = url.host_str().unwrap_or_default().trim_end_matches('.');
        let allows = |pattern: &HostPattern| match pattern {
            HostPattern::Any => true,
            HostPattern::Below(suffix) => host.ends_with(suffix),
            HostPattern::Exactly(name) => host == name,
        };
        if self.0.is_empty() || self.0.iter().any(allows) {
            return Ok(());
        }
        Err(Failure::new(
            Kind::Blocked,
            "no --allow-host pattern matches this host",
        ))
    }
}

fn canonical(host: &str) -> Option<String> {
    let parsed = host
        .parse()
        .map(Host::Ipv6)
        .or_else(|_| Host::parse(host.trim_end_matches('.')));
    parsed
        .ok()
        .map(|host| host.to_string())
        .filter(|host| !host.contains('*'))
}
