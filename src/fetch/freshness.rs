//! How long an answer may be used again, by the options and by Cache-Control.

use std::time::Duration;

use http::HeaderMap;
use http::header::{AGE, CACHE_CONTROL};

use crate::step::Reuse;

pub const DEFAULT_TTL: Duration = Duration::from_secs(3600);
/// Many services forbid all caching out of habit, and equal records would each be paid for.
const LEAST_TTL: Duration = Duration::from_secs(60);

fn directives(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values = headers
        .get_all(CACHE_CONTROL)
        .iter()
        .filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

/// How one response may be used again.
#[derive(Clone, Copy)]
pub struct Reusable {
    pub ttl: Duration,
    pub in_cache_file: bool,
}

impl Reusable {
    pub fn by(reuse: &Reuse, headers: &HeaderMap) -> Self {
        Self {
            ttl: ttl_of(reuse, headers),
            in_cache_file: may_store(reuse, headers),
        }
    }
}

fn may_store(reuse: &Reuse, headers: &HeaderMap) -> bool {
    let is_forbidden =
        || directives(headers).any(|directive| directive.eq_ignore_ascii_case("no-store"));
    reuse.uses_cache_file && (reuse.ttl.is_some() || !is_forbidden())
}

/// The records of a file are all from before the run, so no answer is too old for them.
fn ttl_of(reuse: &Reuse, headers: &HeaderMap) -> Duration {
    match reuse.ttl {
        Some(ttl) => ttl,
        None if reuse.has_live_input => allowed_ttl(headers),
        None => DEFAULT_TTL,
    }
}

fn allowed_ttl(headers: &HeaderMap) -> Duration {
    let age = || {
        headers
            .get(AGE)
            .and_then(|age| age.to_str().ok()?.parse().ok())
            .unwrap_or(0)
    };
    let seconds = |directive: String| match directive.as_str() {
        "no-store" | "no-cache" => Some(0),
        other => Some(
            other
                .strip_prefix("max-age=")?
                .trim_matches('"')
                .parse::<u64>()
                .ok()?
                .saturating_sub(age()),
        ),
    };
    let lifetimes = directives(headers)
        .map(str::to_ascii_lowercase)
        .filter_map(seconds);
    lifetimes
        .map(Duration::from_secs)
        .fold(DEFAULT_TTL, Duration::min)
        .max(LEAST_TTL)
}

#[test]
fn the_lifetime_that_a_server_gives_counts_from_a_minute_to_an_hour() {
    for (wish, seconds) in [
        ("private, No-Cache", 60),
        ("max-age=1", 60),
        ("max-age=600", 590),
        ("max-age=9999", 3600),
        ("public", 3600),
    ] {
        let headers = [(CACHE_CONTROL, wish), (AGE, "10")]
            .map(|(name, value)| (name, value.parse().unwrap()));
        assert_eq!(
            allowed_ttl(&HeaderMap::from_iter(headers)).as_secs(),
            seconds,
            "{wish}"
        );
    }
}
