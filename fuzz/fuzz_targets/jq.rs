//! What we add to jaq. The input is a letter and a text: `e` and an expression, `d` and a format of
//! dates, or `p` and a pattern. After a format or a pattern come a line break and a text to read.
#![no_main]

use std::sync::LazyLock;

use enrich::fuzzing::{Expr, Secrets, Side, Vault};
use enrich_fuzz::{capsule, is_json};
use serde_json::json;

const RECORD: &str =
    r#"{"a":{"b":1,"c":[2,"x",null]},"b":1.0,"c":"é","d":[{"a":false},{"a":-3}],"e":""}"#;

static SECRETS: LazyLock<Secrets> = LazyLock::new(Secrets::default);
/// Each of these must hold for any `.rule`, `.text` and `.time`.
static DATES: LazyLock<Expr> = LazyLock::new(|| {
    compile(
        r#". as {$rule, $text, $time}
        | [try ($text | strptime($rule) | mktime), try ($time | strftime($rule))]
        | all("%FT%TZ", "%c", "%s", "%Y %j %r", "%A %e %B %Y %R:%S %z %Z";
            . as $format | $time | strftime($format) | strptime($format) | mktime == $time)"#,
    )
    .unwrap()
});
static PATTERNS: LazyLock<Expr> = LazyLock::new(|| {
    compile(
        r#". as {$rule, $text} | $text
        | all(try match($rule; "g", "gx") | ., .captures[] | select(.string);
            .string == $text[.offset:.offset + .length])"#,
    )
    .unwrap()
});

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((letter, rest)) = input.split_at_checked(1) else {
        return;
    };
    let (rule, text) = rest.split_once('\n').unwrap_or((rest, ""));
    let time = rest
        .bytes()
        .fold(0, |time, byte| (time * 31 + u64::from(byte)) % (1 << 37));
    let record = capsule(json!({"rule": rule, "text": text, "time": time}).to_string());
    match letter {
        "e" => check_rewriting(rest),
        "d" => assert!(DATES.holds_for(&record).unwrap()),
        // A pattern may use up the evaluation's budget, which `try` does not catch.
        "p" => assert!(PATTERNS.holds_for(&record).unwrap_or(true)),
        _ => {}
    }
});

fn compile(text: &str) -> Option<Expr> {
    Expr::jq(text, Side::Record, &Vault::new(&SECRETS)).ok()
}

/// An expression gives the same when it reads single fields as when it is given the whole record.
fn check_rewriting(text: &str) {
    let Some(rewritten) = compile(text) else {
        return;
    };
    let record = capsule(RECORD);
    let outputs = |expr: &Expr| expr.as_jq().unwrap().all(&record).ok();
    let found = outputs(&rewritten);
    assert!(found.iter().flatten().all(|output| is_json(output)));
    // A field inside a value that has none is null where jq fails, and these could catch that failure.
    if ["?", "try", "//", "now"]
        .iter()
        .any(|word| text.contains(word))
    {
        return;
    }
    let whole = compile(&format!("[.] | first | ({text}\n)"));
    let Some(expected) = whole.as_ref().and_then(outputs) else {
        return;
    };
    assert_eq!(found.as_ref(), Some(&expected));
    if let [only] = &expected[..] {
        // Numbers that JSON cannot hold are written as null, and are true.
        let holds = rewritten.holds_for(&record).unwrap();
        assert!(only == b"null" || holds == (only != b"false"));
    }
}
