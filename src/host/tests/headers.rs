//! Every family of rate-limit headers, and every format of a reset.

use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderMap, HeaderName, HeaderValue};

use super::{ms, secs};
use crate::duration::FOREVER;
use crate::host::headers::RateLimitHeaders;

/// 1,800,000,000 seconds after the epoch. The local clock is 100 seconds behind it.
const DATE: &str = "date: Fri, 15 Jan 2027 08:00:00 GMT";

fn read(status: u16, lines: &[&str]) -> RateLimitHeaders {
    let mut headers = HeaderMap::new();
    for line in lines {
        let (name, value) = line.split_once(": ").unwrap();
        headers.append(
            name.parse::<HeaderName>().unwrap(),
            HeaderValue::from_bytes(value.as_bytes()).unwrap(),
        );
    }
    RateLimitHeaders::read(status, &headers, || UNIX_EPOCH + secs(1_799_999_900))
}

fn quota(lines: &[&str]) -> Option<(u64, Option<Duration>)> {
    read(200, lines)
        .quota
        .map(|allowance| (allowance.remaining, allowance.reset))
}

#[test]
fn every_family_is_read() {
    let families: [&[&str]; 13] = [
        &[
            "X-RateLimit-Limit: 60",
            "X-RateLimit-Remaining: 7",
            "X-RateLimit-Reset: 30",
        ],
        &["X-Rate-Limit-Remaining: 7.0", "X-Rate-Limit-Reset: 30"],
        &["RateLimit-Remaining: 7;w=60", "RateLimit-Reset: 30"],
        &["RateLimit: limit=60, remaining=7, reset=30"],
        &[r#"RateLimit: "day";r=900;t=80000, "burst";r=7;t=30"#],
        &[
            r#"RateLimit: "burst"; r=7; t=30"#,
            r#"RateLimit: "day";r=900"#,
        ],
        &["X-Rl: 7", "X-Ttl: 30"],
        &[
            "x-ratelimit-remaining-requests: 7",
            "x-ratelimit-reset-requests: 30s",
        ],
        &[
            "anthropic-ratelimit-requests-remaining: 7",
            "anthropic-ratelimit-requests-reset: 30",
        ],
        &[
            "X-RateLimit-Remaining: 7",
            "X-RateLimit-Reset-After: 30",
            "X-RateLimit-Reset: 99",
        ],
        &["X-RateLimit-Remaining: 900, 7", "X-RateLimit-Reset: 1, 30"],
        &[
            "X-RateLimit-Limit: 9, 0",
            "X-RateLimit-Remaining: 7, 0",
            "X-RateLimit-Reset: 30, 99",
        ],
        &[
            "X-RateLimit-Remaining-Minute: 7",
            "RateLimit-Remaining: 7",
            "RateLimit-Reset: 30",
        ],
    ];
    for lines in families {
        assert_eq!(quota(lines), Some((7, Some(secs(30)))), "{lines:?}");
    }
}

#[test]
fn every_format_of_a_time_is_read_against_the_date() {
    for (text, expected) in [
        ("360", secs(360)),
        ("1.5", ms(1500)),
        ("1800000360", secs(360)),
        ("1800000360000", secs(360)),
        ("6m0s", secs(360)),
        ("1h2m3.5s", ms(3_723_500)),
        ("20ms", ms(20)),
        ("2027-01-15T08:06:00Z", secs(360)),
        ("2027-01-15T09:06:00.250+01:00", ms(360_250)),
        ("Fri, 15 Jan 2027 08:06:00 GMT", secs(360)),
        ("Friday, 15-Jan-27 08:06:00 GMT", secs(360)),
        ("Fri Jan 15 08:06:00 2027", secs(360)),
        ("Mon, 1 Feb 2027 08:00:00 GMT", secs(17 * 86_400)),
        ("Fri, 15 Jan 2027 07:00:00 GMT", secs(0)),
    ] {
        let reset = format!("x-ratelimit-reset: {text}");
        assert_eq!(
            quota(&[DATE, "x-ratelimit-remaining: 0", &reset]),
            Some((0, Some(expected))),
            "{text}"
        );
        assert_eq!(
            read(503, &[DATE, &format!("retry-after: {text}")]).come_back(),
            Some(expected)
        );
    }
    assert_eq!(
        read(429, &["retry-after: 1800000000"]).come_back(),
        Some(secs(100))
    );
    assert_eq!(
        read(429, &["retry-after: 1", "retry-after-ms: 250"]).come_back(),
        Some(ms(250))
    );
}

#[test]
fn tokens_count_only_when_they_have_run_out() {
    let with_tokens = |tokens: &str| {
        quota(&[
            "x-ratelimit-remaining-requests: 50",
            "x-ratelimit-reset-requests: 1s",
            &format!("x-ratelimit-remaining-tokens: {tokens}"),
            "x-ratelimit-reset-tokens: 6m0s",
        ])
    };
    assert_eq!(with_tokens("9"), Some((50, Some(secs(1)))));
    assert_eq!(with_tokens("0"), Some((0, Some(secs(360)))));
}

#[test]
fn only_a_spent_quota_or_retry_after_says_when() {
    let reset = "x-ratelimit-reset: 60";
    assert!(read(403, &["x-ratelimit-remaining: 0", reset]).says_when());
    assert!(read(429, &[reset]).says_when());
    assert!(!read(403, &[reset]).says_when());
    assert!(!read(403, &["x-ratelimit-remaining: 4000", reset]).says_when());
    assert!(!read(403, &["x-ratelimit-remaining: 0"]).says_when());
    let both = read(429, &["x-ratelimit-remaining: 0", reset, "retry-after: 2"]);
    assert_eq!(both.quota.unwrap().reset, Some(secs(2)));
}

#[test]
fn nonsense_is_ignored() {
    for text in [
        "-1",
        "",
        "soon",
        "NaN",
        "inf",
        "1e999",
        "-5s",
        "1 2",
        "0x10",
        ";",
        "Fri, 99 Jan",
    ] {
        let lines = [
            "retry-after",
            "retry-after-ms",
            "x-ratelimit-remaining",
            "x-rl",
            "ratelimit",
        ]
        .map(|name| format!("{name}: {text}"));
        let limits = read(429, &lines.each_ref().map(String::as_str));
        assert_eq!((limits.retry_after, limits.quota), (None, None), "{text}");
    }
}

#[test]
fn no_header_gives_a_span_that_could_overflow() {
    let names = [
        "retry-after",
        "retry-after-ms",
        "ratelimit",
        "ratelimit-",
        "x-ratelimit-remaining",
        "x-ratelimit-reset",
        "date",
    ];
    let pieces = [
        "0",
        "99999999999",
        "1e308",
        ".",
        "-",
        ",",
        ";",
        "r=",
        "t=",
        "h",
        "s",
        "PT",
        "é",
        "9999-12-30T00:00:00Z",
        "-009999-01-03T00:00:00Z",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut spans = 0;
    for _ in 0..5000 {
        let lines = names.map(|name| {
            let value: String = (0..random.u8(..4))
                .map(|_| random.choice(pieces).unwrap())
                .collect();
            format!("{name}: {value}")
        });
        let span = read(429, &lines.each_ref().map(String::as_str)).come_back();
        assert!(span <= Some(FOREVER), "{lines:?}");
        spans += usize::from(span.is_some());
    }
    assert!(spans > 500);
}

#[test]
fn quotas_with_different_prefixes_stay_apart() {
    let lines = [
        "X-Day-RateLimit-Remaining: 900",
        "X-Day-RateLimit-Reset: 80000",
        "X-Minute-RateLimit-Remaining: 0",
        "X-Minute-RateLimit-Reset: 30",
    ];
    assert_eq!(quota(&lines), Some((0, Some(secs(30)))));
}

#[test]
fn the_quota_in_a_cached_answer_is_ignored() {
    let aged = |age| quota(&["x-ratelimit-remaining: 0", "x-ratelimit-reset: 30", age]);
    assert_eq!(
        [aged("age: 500"), aged("age: 0")],
        [None, Some((0, Some(secs(30))))]
    );
}
