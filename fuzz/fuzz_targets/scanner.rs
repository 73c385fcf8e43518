//! The record scanner against `serde_json`. The input is a document.
#![no_main]

use std::collections::BTreeMap;

use enrich::fuzzing::{Outline, Shape, json};
use enrich_fuzz::{MAX_DEPTH, compact, depth, is_json};
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let quoted = json::quote(bytes);
    assert!(is_json(&quoted));
    assert_eq!(
        json::text_of(&quoted).as_deref(),
        str::from_utf8(bytes).ok()
    );

    let valid = is_json(bytes) && depth(bytes) <= MAX_DEPTH;
    assert_eq!(json::validate(bytes).is_ok(), valid);
    match Outline::of(bytes) {
        Ok(outline) => {
            assert!(valid);
            assert_eq!(&bytes[outline.span.clone()], bytes.trim_ascii());
            assert_eq!(json::compact(bytes), compact(bytes));
            if let Ok(text) = str::from_utf8(bytes) {
                members_agree(text, &outline);
            }
        }
        Err(error) => {
            assert_eq!(json::validate(bytes), Err(error));
            assert!(error.describe(bytes).contains("column "));
        }
    }
});

fn members_agree(text: &str, outline: &Outline) {
    let values = outline.members.iter().map(|member| &text[member.value()]);
    match outline.shape {
        Shape::Array => {
            let expected: Vec<&RawValue> = serde_json::from_str(text).unwrap();
            assert!(values.eq(expected.iter().map(|raw| raw.get())));
        }
        Shape::Object => {
            let names = outline.members.iter().map(|member| &text[member.name()]);
            let names = names.map(|name| json::text_of(name.as_bytes()).map(String::from));
            let found = names.zip(values).map(|(name, value)| Some((name?, value)));
            // Both refuse a name that holds half a surrogate pair.
            let expected = serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok();
            assert_eq!(
                found.collect::<Option<BTreeMap<_, _>>>(),
                expected.map(|map| map
                    .into_iter()
                    .map(|(name, raw)| (name, raw.get()))
                    .collect())
            );
        }
        Shape::Scalar => {
            assert!(outline.members.is_empty() && !text.trim().starts_with(['[', '{']));
            if text.trim().starts_with('"') {
                let expected = serde_json::from_str::<String>(text).ok();
                let found = json::text_of(text[outline.span.clone()].as_bytes());
                assert_eq!(found.as_deref(), expected.as_deref());
            }
        }
    }
}
