//! The values of `--since`, and the mark log. Each line of the input is read as a line of a log, and
//! as the value of an item.
#![no_main]

use std::sync::LazyLock;

use enrich::fuzzing::{Listing, LogLine, Secrets, SinceValue, json};
use enrich_fuzz::is_json;

static SECRETS: LazyLock<Secrets> = LazyLock::new(Secrets::default);

libfuzzer_sys::fuzz_target!(|input: &str| {
    let mut log = Vec::new();
    let mut values = Vec::new();
    for text in input.lines() {
        if let Ok(line) = serde_json::from_str::<LogLine>(text) {
            let written = written(&line);
            log.push(serde_json::from_slice(&written).unwrap());
            assert_eq!(self::written(log.last().unwrap()), written);
        }
        let value = if is_json(text.as_bytes()) {
            SinceValue::parse(text.trim().as_bytes())
        } else {
            SinceValue::parse(&json::quote(text))
        };
        values.extend(value);
    }

    let limit = "2027-01-02T03:04:05Z";
    let limit_value = SinceValue::parse(&json::quote(limit)).unwrap();
    for (value, next) in values.iter().zip(values.iter().cycle().skip(1)) {
        assert_eq!(value.compare(next), next.compare(value).reverse());
        let stored = SinceValue::parse(value.json.as_bytes()).unwrap();
        assert!(stored.compare(value).is_eq());
        if let Some(cut) = value.cut_to(limit.parse().unwrap()) {
            assert!(cut.compare(&limit_value).is_eq() && cut.compare(value).is_lt());
        }
    }

    // The next run does not write again an item that this one has written.
    let mut listing = Listing::default();
    listing.replay(log);
    let digest = input.len() as u128 * 0x9E37_79B9_7F4A_7C15_F39C;
    if listing.take(digest, values.pop()) {
        let mut next = Listing::default();
        next.begin(listing.new_mark(&SECRETS).as_deref()).unwrap();
        assert!(!next.take(digest, None) || input.contains("lost"));
    }
});

fn written(line: &LogLine) -> Vec<u8> {
    let mut text = Vec::new();
    line.append_to(&mut text);
    text
}
