//! What a response's headers say about coming back: `Retry-After` and the rate-limit families.

use std::cell::LazyCell;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;
use http::header::{DATE, RETRY_AFTER};
use xxhash_rust::xxh3::xxh3_64;

use crate::duration::FOREVER;

/// A number this large is a time since the epoch, not a span: 31 years, or September 2001.
const EPOCH_SECONDS: f64 = 1e9;
const EPOCH_MILLISECONDS: f64 = 1e12;
const SECOND: Duration = Duration::from_secs(1);

/// The pace that a response asks for. Values that make no sense are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RateLimitHeaders {
    pub(super) retry_after: Option<Duration>,
    pub(super) quota: Option<ReportedQuota>,
    /// A hash of the name of the quota that the request drew on, since a host may have several
    /// quotas. It is zero if the response names none.
    pub(super) bucket: u64,
    /// A cache gave the response, so it says nothing of how the host is now.
    pub(super) is_cached: bool,
    /// A shared cache may keep the response, and not every cache says when it has answered.
    pub is_cacheable: bool,
}

/// The tightest of the quotas that a response reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ReportedQuota {
    pub remaining: u64,
    pub reset: Option<Duration>,
    pub kind: ResetKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ResetKind {
    Exact,
    /// A number with no unit, which may be seconds or milliseconds.
    Bare,
    /// The reset is when a bucket that refills steadily has its `missing` tokens back.
    UntilFull {
        missing: u64,
    },
}

type FamilyName<'h> = (&'h str, &'h str);

/// The headers that describe one quota. Each may hold a list, with an item for each window.
#[derive(Default)]
struct Family<'h> {
    /// The words that tell this quota's headers from another's: the one before `ratelimit` and the
    /// one beside `remaining`, such as `tokens` in `x-ratelimit-remaining-tokens`. Either may be
    /// empty.
    name: FamilyName<'h>,
    limit: &'h str,
    remaining: &'h str,
    reset: &'h str,
}

impl RateLimitHeaders {
    /// `clock` is asked only for an absolute time in a response that has no `Date`.
    pub fn read(
        status: u16,
        headers: &HeaderMap,
        clock: impl FnOnce() -> SystemTime,
    ) -> RateLimitHeaders {
        let text = |name| headers.get(name)?.to_str().ok();
        let date = LazyCell::new(|| {
            let sent = text(DATE).and_then(date_in);
            sent.unwrap_or_else(clock)
        });
        let span = |text: &str| time_until(text, || *date);

        let mut families = Vec::new();
        let mut retry_after = None;
        let mut bucket = 0;
        let mut is_cached = false;
        for (name, value) in headers {
            let name = name.as_str();
            let value = || value.to_str().unwrap_or_default();
            match name {
                "retry-after-ms" => retry_after = number(value()).map(|ms| seconds(ms / 1e3)),
                "age" => is_cached |= number(value()).is_some_and(|age| age > 0.0),
                "x-cache" | "x-cache-status" | "cf-cache-status" | "cache-status" => {
                    is_cached |= value().to_ascii_lowercase().contains("hit")
                }
                "ratelimit" => read_structured(value(), &mut families),
                "x-rl" => family(&mut families, ("", "")).remaining = value(),
                "x-ttl" => family(&mut families, ("", "")).reset = value(),
                _ => match rate_limit_field(name) {
                    Some((_, "resource" | "bucket")) => bucket = xxh3_64(value().as_bytes()),
                    Some((prefix, field)) => read_field(prefix, field, value(), &mut families),
                    None => {}
                },
            }
        }
        retry_after = retry_after.or_else(|| span(text(RETRY_AFTER)?));

        // A cached response reports the quota as it was when the response was stored.
        let mut quota = None;
        if !is_cached {
            quota = tightest(&families, span);
        }
        // Some services send only a reset with their 429, and no count of what remains.
        if status == 429 && retry_after.is_none() && quota.is_none() {
            let bare = families.iter().filter(|family| family.remaining.is_empty());
            retry_after = bare.filter_map(|family| span(family.reset)).min();
        }
        // `Retry-After` replaces the reset of a spent quota. It says when one request may go, while
        // the reset may be the later time when the quota is whole again.
        if let (Some(quota), Some(_)) = (&mut quota, retry_after)
            && quota.remaining == 0
        {
            quota.reset = retry_after;
            quota.kind = ResetKind::Exact;
        }
        RateLimitHeaders {
            retry_after,
            quota,
            bucket,
            is_cached,
            is_cacheable: false,
        }
    }

    pub fn has_retry_after(&self) -> bool {
        self.retry_after.is_some()
    }

    /// Whether the response says when to come back.
    pub fn says_when(&self) -> bool {
        self.come_back().is_some()
    }

    /// A pause that something other than the host asks for, such as its OAuth2 token endpoint.
    pub fn pause(retry_after: Duration) -> Self {
        Self {
            retry_after: Some(retry_after),
            ..Self::default()
        }
    }

    /// How long to wait: as `Retry-After` says, or else until a spent quota is reset.
    pub fn come_back(&self) -> Option<Duration> {
        let spent = self.quota.filter(|quota| quota.remaining == 0);
        self.retry_after.or_else(|| spent?.reset)
    }
}

/// What stands before and after `ratelimit` in a header's name, less any `x-`.
fn rate_limit_field(name: &str) -> Option<(&str, &str)> {
    // This test is only for speed: most headers of most responses have a shorter name.
    if name.len() < "ratelimit-limit".len() {
        return None;
    }
    let mut hyphens = name.bytes().enumerate().filter(|&(_, byte)| byte == b'-');
    hyphens.find_map(|(at, _)| {
        let before = &name[..at];
        let prefix = before
            .strip_suffix("ratelimit")
            .or_else(|| before.strip_suffix("rate-limit"))?;
        Some((prefix.trim_start_matches("x-"), &name[at + 1..]))
    })
}

fn family<'f, 'h>(families: &'f mut Vec<Family<'h>>, name: FamilyName<'h>) -> &'f mut Family<'h> {
    let known = families.iter().position(|family| family.name == name);
    let at = known.unwrap_or_else(|| {
        families.push(Family {
            name,
            ..Family::default()
        });
        families.len() - 1
    });
    &mut families[at]
}

/// Reads `remaining`, `remaining-requests`, `requests-remaining` and their kin.
fn read_field<'h>(prefix: &'h str, field: &'h str, value: &'h str, families: &mut Vec<Family<'h>>) {
    let unit_beside = |role| {
        let unit = field
            .strip_prefix(role)
            .or_else(|| field.strip_suffix(role));
        unit.map(|unit: &'h str| unit.trim_matches('-'))
    };
    if field == "reset-after" {
        family(families, (prefix, "")).reset = value;
    } else if let Some(unit) = unit_beside("remaining") {
        family(families, (prefix, unit)).remaining = value;
    } else if let Some(unit) = unit_beside("limit") {
        family(families, (prefix, unit)).limit = value;
    } else if let Some(unit) = unit_beside("reset") {
        let family = family(families, (prefix, unit));
        if family.reset.is_empty() {
            family.reset = value;
        }
    }
}

/// Reads both drafts of `RateLimit`: `remaining=5, reset=9` and `"burst";r=5;t=9, "day";r=70`.
fn read_structured<'h>(value: &'h str, families: &mut Vec<Family<'h>>) {
    for item in value.split(',') {
        let policy = item.split(';').next().unwrap_or_default().trim();
        for (key, value) in item.split(';').filter_map(|pair| pair.split_once('=')) {
            match key.trim() {
                "r" => family(families, ("", policy)).remaining = value,
                "t" => family(families, ("", policy)).reset = value,
                "remaining" => family(families, ("", "")).remaining = value,
                "reset" => family(families, ("", "")).reset = value,
                _ => {}
            }
        }
    }
}

/// The quota with the fewest requests left. Of equal quotas, the one that is reset last counts.
fn tightest(families: &[Family], span: impl Fn(&str) -> Option<Duration>) -> Option<ReportedQuota> {
    let mut quotas = Vec::new();
    for family in families {
        let is_list = family.remaining.contains(',');
        let mut limits = family.limit.split(',');
        // A reset is split at commas only in a list, since an HTTP date holds a comma too.
        let mut resets = family.reset.split(|letter| is_list && letter == ',');
        for remaining in family.remaining.split(',') {
            let limit = limits.next().and_then(number);
            let reset = resets.next();
            let Some(remaining) = number(remaining) else {
                continue;
            };
            // A limit of 0 means that there is no limit. A count of tokens does not say how many
            // requests may go, until no token is left.
            let is_tokens = family.name.1.ends_with("tokens");
            if limit == Some(0.0) || is_tokens && remaining >= 1.0 {
                continue;
            }
            let missing = limit.map_or(0.0, |limit| limit - remaining) as u64;
            let kind = match reset.and_then(number) {
                Some(count) if count < EPOCH_SECONDS => ResetKind::Bare,
                None if (is_tokens || family.name.1 == "requests") && missing > 0 => {
                    ResetKind::UntilFull { missing }
                }
                _ => ResetKind::Exact,
            };
            // A window with "0 seconds" left may have most of a second to go.
            let reset = reset.and_then(|reset| match reset.trim() {
                "0" => Some(SECOND),
                reset => span(reset),
            });
            quotas.push(ReportedQuota {
                remaining: remaining as u64,
                reset,
                kind,
            });
        }
    }
    quotas
        .into_iter()
        .min_by_key(|quota| (quota.remaining, std::cmp::Reverse(quota.reset)))
}

/// A number that is not negative, less any `;parameters`.
fn number(text: &str) -> Option<f64> {
    let number: f64 = text.split(';').next()?.trim().parse().ok()?;
    (number.is_finite() && number >= 0.0).then_some(number)
}

fn seconds(count: f64) -> Duration {
    Duration::from_secs_f64(count.min(FOREVER.as_secs_f64()))
}

/// Reads seconds from now, a time since the epoch, `6m0s`, an HTTP date or RFC 3339.
fn time_until(text: &str, date: impl FnOnce() -> SystemTime) -> Option<Duration> {
    let text = text.trim();
    let moment = match number(text) {
        Some(count) if count >= EPOCH_MILLISECONDS => UNIX_EPOCH + seconds(count / 1e3),
        Some(count) if count >= EPOCH_SECONDS => UNIX_EPOCH + seconds(count),
        Some(count) => return Some(seconds(count)),
        None => {
            if let Some(span) = crate::duration::parse(text) {
                return Some(span.min(FOREVER));
            }
            date_in(text)?
        }
    };
    Some(
        moment
            .duration_since(date())
            .unwrap_or_default()
            .min(FOREVER),
    )
}

/// RFC 3339, one of the three forms that HTTP has, or RFC 2822, which allows a day of one digit.
fn date_in(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text).ok().or_else(|| {
        let parser = jiff::fmt::rfc2822::DateTimeParser::new();
        let time = parser.parse_timestamp(text).or_else(|_| text.parse());
        time.ok().map(SystemTime::from)
    })
}
