//! logfmt. The input is read as a line, and is then cut into the names and values of another.
#![no_main]

use enrich::fuzzing::Decoder;
use enrich_fuzz::{capsule, is_json, token};
use serde_json::{Map, Value};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut record = capsule(input);
    match Decoder::Logfmt.decode(&mut record) {
        Ok(()) => assert!(record.data.is_object() && is_json(record.data.text())),
        Err(_) => assert_eq!(record.data.text(), input),
    }

    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    let (mut line, mut expected) = (String::from("first=1"), Map::new());
    expected.insert("first".into(), "1".into());
    for pair in text.split('~') {
        let (name, value) = match pair.split_once('=') {
            Some((name, value)) => (token(name), Value::from(value)),
            None => (token(pair), Value::from(true)),
        };
        let needs_quotes = |text: &str| text.contains(|next| next <= ' ' || next == '"');
        line += &match value.as_str() {
            Some(text) if needs_quotes(text) => format!(" {name}={value}"),
            Some(text) => format!(" {name}={text}"),
            None => format!(" {name}"),
        };
        expected.insert(name, value);
    }
    let mut record = capsule(&line);
    assert!(Decoder::Logfmt.decode(&mut record).is_ok(), "{line}");
    let found: Map<_, _> = serde_json::from_slice(record.data.text()).unwrap();
    assert_eq!(found, expected, "{line}");
});
