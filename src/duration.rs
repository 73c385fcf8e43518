//! Durations as users write them and as messages show them: `500ms`, `1h 5m`, `7d`.

use std::time::Duration;

use jiff::fmt::friendly::SpanPrinter;
use jiff::{Span, SpanRelativeTo, SpanRound, Unit};

/// The longest duration. A longer one is cut to this, so that adding it to an `Instant` cannot
/// overflow.
pub const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

pub fn parse(text: &str) -> Option<Duration> {
    // Months and years vary in length, so they can be measured only from a date. A fixed date gives
    // the same length in every run.
    let length = text
        .parse::<Span>()
        .ok()?
        .to_duration(jiff::civil::date(2001, 1, 1))
        .ok()?;
    length.try_into().ok()
}

pub fn show(duration: Duration) -> String {
    let in_days = SpanRound::new()
        .largest(Unit::Day)
        .relative(SpanRelativeTo::days_are_24_hours());
    match Span::try_from(duration).and_then(|span| span.round(in_days)) {
        Ok(span) => SpanPrinter::new().span_to_string(&span),
        Err(_) => format!("{}s", duration.as_secs()),
    }
}

/// Shows a duration rounded to whole seconds, or in milliseconds if it is under a second.
pub fn show_roughly(duration: Duration) -> String {
    show(match duration.as_millis() as u64 {
        millis @ ..1000 => Duration::from_millis(millis),
        millis => Duration::from_secs((millis + 500) / 1000),
    })
}

#[test]
fn every_unit_is_read_and_shown() {
    for (text, seconds, shown) in [
        ("500ms", 0.5, "500ms"),
        ("1.5s", 1.5, "1s 500ms"),
        ("6m0s", 360.0, "6m"),
        ("90min", 5400.0, "1h 30m"),
        ("7d", 604_800.0, "7d"),
        ("2 weeks", 1_209_600.0, "14d"),
        ("1y", 31_536_000.0, "365d"),
    ] {
        assert_eq!(
            parse(text).map(|span| (span.as_secs_f64(), show(span))),
            Some((seconds, shown.into()))
        );
    }
    assert_eq!([parse("-1s"), parse("soon"), parse("")], [None; 3]);
}
