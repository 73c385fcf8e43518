//! Rate-limit headers. The input is read once as `name:value` lines, and once as a quota's numbers.
#![no_main]

use std::cell::Cell;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use enrich::fuzzing::RateLimitHeaders;
use http::{HeaderMap, HeaderName, HeaderValue};
use httpdate::fmt_http_date;
use libfuzzer_sys::arbitrary::{Result, Unstructured};

const NOW: u64 = 1_800_000_000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let status = if input.len().is_multiple_of(2) {
        429
    } else {
        200
    };
    let mut headers = headers(input);
    let hints = RateLimitHeaders::read(status, &headers, || time(NOW));

    headers.insert("x-unrelated-remaining", HeaderValue::from(0));
    assert_eq!(
        RateLimitHeaders::read(status, &headers, || time(NOW)),
        hints
    );

    // The server's clock replaces ours.
    let own_date = headers.get("date").and_then(|date| date.to_str().ok());
    if own_date.is_none_or(|date| httpdate::parse_http_date(date).is_err()) {
        headers.insert("date", fmt_http_date(time(NOW)).parse().unwrap());
    }
    let asked = Cell::new(false);
    let clock = || {
        asked.set(true);
        UNIX_EPOCH
    };
    assert_eq!(RateLimitHeaders::read(status, &headers, clock), hints);
    assert!(!asked.get());

    // No nonsense elsewhere hides a plain Retry-After.
    headers.insert("retry-after", HeaderValue::from(3));
    assert!(RateLimitHeaders::read(status, &headers, || time(NOW)).says_when());

    dialects_agree(status, &mut Unstructured::new(input)).ok();
});

fn time(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

fn headers(text: &[u8]) -> HeaderMap {
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        Some((
            HeaderName::from_bytes(name).ok()?,
            HeaderValue::from_bytes(&value[1..]).ok()?,
        ))
    };
    text.split(|byte| *byte == b'\n')
        .filter_map(header)
        .collect()
}

/// One quota, or one wait, means the same however a service spells it.
fn dialects_agree(status: u16, recipe: &mut Unstructured) -> Result<()> {
    let dialect = recipe.choose_index(12)?;
    let left: u64 = recipe.int_in_range(0..=1_000_000)?;
    let wait: u64 = recipe.int_in_range(1..=31 * 86_400)?;
    let (epoch, more) = (NOW + wait, left + 1);
    let date = fmt_http_date(time(epoch));
    let reset = "x-ratelimit-reset";
    let remaining = format!("x-ratelimit-remaining:{left}");
    let spelled = match dialect {
        0 => format!("retry-after:{date}"),
        1 => format!("retry-after-ms:{wait}000"),
        2 => format!("{remaining}\n{reset}:{epoch}"),
        3 => format!("{remaining}\n{reset}:{epoch}000"),
        4 => format!("{remaining}\n{reset}:{date}"),
        5 => format!("{reset}:1\n{remaining}\n{reset}-after:{wait}"),
        6 => format!(
            "x-ratelimit-remaining-requests:{left}\n{reset}-requests:{}m{}s",
            wait / 60,
            wait % 60
        ),
        7 => format!("x-rate-limit-remaining:{more}, {left}\nx-rate-limit-reset:1, {wait}"),
        8 => format!("ratelimit:limit={more}, remaining={left}, reset={wait}"),
        9 => format!("ratelimit:\"day\";r={more};t=1, \"burst\";r={left};t={wait}"),
        10 => format!("ratelimit-remaining:{left}\nratelimit-reset:{wait}"),
        _ => format!("x-rl:{left}\nx-ttl:{wait}"),
    };
    let plain = match dialect {
        0 | 1 => format!("retry-after:{wait}"),
        // A time or a span with units is exact, while a bare number may turn out to be milliseconds.
        2 | 3 | 4 | 6 => format!("{remaining}\n{reset}:{wait}s"),
        _ => format!("{remaining}\n{reset}:{wait}"),
    };
    let read = |text: &str| RateLimitHeaders::read(status, &headers(text.as_bytes()), || time(NOW));
    assert_eq!(read(&spelled), read(&plain), "{spelled}");
    assert_eq!(read(&spelled).says_when(), dialect < 2 || left == 0);
    Ok(())
}
