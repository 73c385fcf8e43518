//! Records with `NaN` and `Infinity`. The input is a record, a line break, and what steps made of it.
#![no_main]

use enrich::fuzzing::Nulled;
use enrich_fuzz::is_json;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (record, edited) = input.split_once('\n').unwrap_or((input, "{}"));
    let Some(nulled) = Nulled::of(record.as_bytes()) else {
        return;
    };
    assert!(is_json(&nulled.text));
    let restored = |text: &str| String::from_utf8(nulled.restored(text.as_bytes())).unwrap();
    let seen = str::from_utf8(&nulled.text).unwrap();
    assert_eq!(restored(seen), record);

    // A new member leaves every word in its place.
    let extended = |text: &str| {
        format!(
            "{},\"a new name\":null}}",
            text.trim_end().strip_suffix('}').unwrap()
        )
    };
    assert_eq!(restored(&extended(seen)), extended(record));

    // Whatever the edit, nothing changes but some `null`.
    let without_words = |text: &str| {
        text.replace("-Infinity", "null")
            .replace("Infinity", "null")
            .replace("NaN", "null")
    };
    assert_eq!(without_words(&restored(edited)), without_words(edited));
});
