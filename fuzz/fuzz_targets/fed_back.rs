//! Failed records whose `_enrich` member has been edited. The input is a byte of options, and lines
//! that each edit the member: a byte chooses one of its values, and the rest is JSON. That replaces
//! the value, except that an object is merged into an object.
#![no_main]

use std::io::Cursor;
use std::sync::LazyLock;

use enrich::fuzzing::{Framing, Input, InputSettings, Runner};
use enrich_fuzz::is_json;
use libfuzzer_sys::Corpus;
use serde_json::Value;

/// An item that has failed at a side effect, and a record whose list was cut short.
const RECORDS: &str = include_str!("../../testdata/restarts/failed.jsonl");
const JOB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/restarts/job.yaml");

static RUNNERS: LazyLock<[Runner; 2]> = LazyLock::new(|| {
    let args = ["enrich", "--config", JOB, "--failed", "unopened"];
    [&args[..3], &args].map(|args| Runner::new(args).unwrap())
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| -> Corpus {
    let [options, edits @ ..] = input else {
        return Corpus::Reject;
    };
    let record = RECORDS.lines().nth(usize::from(options & 1)).unwrap();
    let (start, member) = record.split_once(r#""_enrich":"#).unwrap();
    let mut member = serde_json::from_str(member.strip_suffix('}').unwrap()).unwrap();
    for line in edits.split(|byte| *byte == b'\n') {
        let [choice, json @ ..] = line else { continue };
        let Ok(new) = serde_json::from_slice(json) else {
            return Corpus::Reject;
        };
        let all = pointers(&member);
        let chosen = member.pointer_mut(&all[usize::from(*choice) % all.len()]);
        match (chosen, new) {
            (Some(Value::Object(old)), Value::Object(new)) => old.extend(new),
            (Some(old), new) => *old = new,
            (None, _) => return Corpus::Reject,
        }
    }

    let record = Cursor::new(format!(r#"{start}"_enrich":{member}}}"#));
    let mut input =
        Input::from_reader("stdin", record, InputSettings::new(Framing::Lines, 1 << 20));
    let chunk = input.next_chunk().unwrap().unwrap();
    let failing = ["/none", "/login", "/pages", "/first", "/second"][usize::from(options >> 2) % 5];
    let written = RUNNERS[usize::from(options >> 1 & 1)].run(&chunk, &|url| match url.query() {
        _ if url.path().starts_with(failing) => (400, "{}"),
        Some("page=1" | "page=2" | "page=3") => (200, r#"{"d":[{"id":1},{"id":2}]}"#),
        _ => (200, r#"{"d":[],"token":"a-long-token","key":"k"}"#),
    });
    // The item has no split ahead of it, so it is written whatever becomes of it.
    assert!(options & 1 == 1 || !written.is_empty());
    assert!(written.split_inclusive(|byte| *byte == b'\n').all(is_json));
    Corpus::Keep
});

/// The JSON Pointer of `value`, and of each value in it.
fn pointers(value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(all) => (0..).map(|index: u32| index.to_string()).zip(all).collect(),
        Value::Object(all) => all.keys().cloned().zip(all.values()).collect(),
        _ => Vec::new(),
    };
    let mut all = vec![String::new()];
    for (name, child) in children {
        all.extend(pointers(child).iter().map(|rest| format!("/{name}{rest}")));
    }
    all
}
