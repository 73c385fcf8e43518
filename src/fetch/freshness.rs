//! What a response's Cache-Control says about using it again.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::{AGE, CACHE_CONTROL, DATE, EXPIRES};

pub const DEFAULT_TTL: Duration = Duration::from_secs(3600);
/// An answer is reused for at least this long, whatever its server says. Many services forbid all
/// caching out of habit, and obeying them would make the user pay for each of many equal requests.
const LEAST_TTL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct CacheControl {
    /// How long the answer may be reused: from a minute to an hour.
    pub ttl: Duration,
    pub forbids_storing: bool,
}

impl Default for CacheControl {
    fn default() -> Self {
        Self {
            ttl: DEFAULT_TTL,
            forbids_storing: false,
        }
    }
}

impl CacheControl {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut control = Self::default();
        for directive in directives(headers) {
            control.forbids_storing |= directive == "no-store";
            if let Some(seconds) = lifetime(&directive, headers) {
                control.ttl = Duration::from_secs(seconds).clamp(LEAST_TTL, control.ttl);
            }
        }
        control
    }
}

/// Whether a cache that several clients share may answer this request again by itself.
pub fn has_shared_lifetime(headers: &HeaderMap) -> bool {
    let time = |name| httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok();
    let mut has_lifetime =
        time(EXPIRES).is_some_and(|expires| expires > time(DATE).unwrap_or_else(SystemTime::now));
    for directive in directives(headers) {
        if matches!(&*directive, "private" | "no-store" | "no-cache") {
            return false;
        }
        let seconds = directive.strip_prefix("max-age=");
        let seconds = seconds.or(directive.strip_prefix("s-maxage="));
        has_lifetime |= seconds.is_some_and(|seconds| seconds != "0");
    }
    has_lifetime
}

/// The directives of Cache-Control, in lower case.
fn directives(headers: &HeaderMap) -> impl Iterator<Item = String> {
    let values = headers.get_all(CACHE_CONTROL).iter();
    let values = values.filter_map(|value| value.to_str().ok());
    let directives = values.flat_map(|value| value.split(','));
    directives.map(|directive| directive.trim().to_ascii_lowercase())
}

/// For how many more seconds a Cache-Control directive lets the response be used. `None` if the
/// directive is not about that.
fn lifetime(directive: &str, headers: &HeaderMap) -> Option<u64> {
    if matches!(directive, "no-store" | "no-cache") {
        return Some(0);
    }
    let most: u64 = directive
        .strip_prefix("max-age=")?
        .trim_matches('"')
        .parse()
        .ok()?;
    let age = headers
        .get(AGE)
        .and_then(|age| age.to_str().ok()?.parse().ok());
    Some(most.saturating_sub(age.unwrap_or(0)))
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
            CacheControl::of(&HeaderMap::from_iter(headers))
                .ttl
                .as_secs(),
            seconds,
            "{wish}"
        );
    }
}
