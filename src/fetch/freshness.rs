//! How long an answer may be used again, by the options and by Cache-Control.

use std::time::Duration;

use http::HeaderMap;
use http::header::{AGE, CACHE_CONTROL};

use crate::step::Reuse;

pub const DEFAULT_TTL: Duration = Duration::from_secs(3600);

/// How long an answer may be used again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ttl {
    For(Duration),
    /// The server forbids it.
    NotAtAll,
}

fn directives(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values = headers
        .get_all(CACHE_CONTROL)
        .iter()
        .filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

pub fn may_store(reuse: &Reuse, headers: &HeaderMap) -> bool {
    let is_forbidden =
        || directives(headers).any(|directive| directive.eq_ignore_ascii_case("no-store"));
    reuse.uses_cache_file && (reuse.ttl.is_some() || !is_forbidden())
}

pub fn ttl_of(reuse: &Reuse, headers: &HeaderMap) -> Ttl {
    reuse.ttl.map_or_else(|| allowed_ttl(headers), Ttl::For)
}

fn allowed_ttl(headers: &HeaderMap) -> Ttl {
    let mut ttl = DEFAULT_TTL;
    for directive in directives(headers).map(str::to_ascii_lowercase) {
        if directive == "no-store" || directive == "no-cache" {
            return Ttl::NotAtAll;
        }
        if let Some(seconds) = directive
            .strip_prefix("max-age=")
            .and_then(|text| text.trim_matches('"').parse::<u64>().ok())
        {
            let age = headers
                .get(AGE)
                .and_then(|age| age.to_str().ok()?.parse().ok())
                .unwrap_or(0);
            ttl = ttl.min(Duration::from_secs(seconds.saturating_sub(age)));
        }
    }
    if ttl.is_zero() {
        Ttl::NotAtAll
    } else {
        Ttl::For(ttl)
    }
}
