//! No record can crash, hang or exhaust the process through an expression.

use serde_json::json;

use super::query;
use crate::support::{Reply, Server, enrich};

#[test]
fn what_would_not_end_fails_its_record() {
    let record = json!({"n": 99999999999_u64, "deep": "[".repeat(6000), "path": "a.".repeat(50_000), "text": "3", "date": "2024-01-02"}).to_string();
    for (text, cause) in [
        ("\"1\" * .n", "too much"),
        ("[range(.text)]", "must be numbers"),
        (".deep | fromjson", "invalid JSON"),
        (".deep | tonumber", "number"),
        (".date | tonumber", "number"),
        ("def f: [f]; f", "too much"),
        ("def f: try (1 + f) catch 1; f", "too much"),
        ("reduce range(.n) as $x (1; [.])", "too much"),
        ("reduce range(99) as $x (\"ab\"; . + .)", "too much"),
        ("setpath(.path | split(\".\"); 1)", "too long"),
        (".n as $n | [] | .[$n] = 1", "too much"),
        ("reduce range(200) as $x (1; [.])", "nested too deeply"),
        ("reduce range(99) as $x (2; . * .)", "finite"),
        ("{(.n): 1}", "string"),
        (".n / 0", "cannot calculate"),
    ] {
        query(text, &record).assert_code(1).assert_stderr_has(cause);
    }
}

#[test]
fn an_endless_loop_is_ended() {
    query("until(false; \"x\" * 999)", "{}")
        .assert_code(1)
        .assert_stderr_has("too much");
}

#[test]
fn large_values_take_no_more_than_their_share() {
    let numbers = (0..2000).map(|n| match n % 3 {
        0 => "9007199254740992.0".into(),
        _ => (9007199254740990_u64 + n * 7 % 5).to_string(),
    });
    let record = format!(
        r#"{{"text":"{}","numbers":[{}]}}"#,
        "a ".repeat(100_000),
        Vec::from_iter(numbers).join(",")
    );
    query(
        r#"[(.text | gsub(" "; "") | length), (.numbers | unique | length)]"#,
        &record,
    )
    .assert_lines(&["[100000,5]"]);
}

#[test]
fn an_object_can_be_built_one_member_at_a_time() {
    let record =
        json!({"rows": Vec::from_iter((0..30_000).map(|id| json!({"id": id.to_string()})))});
    for text in [
        "INDEX(.id)",
        "map({key: .id, value: 1}) | from_entries",
        "map({(.id): 1}) | add",
        "reduce .[] as $row ({}; .[$row.id] = 1)",
        "reduce .[] as $row ({}; .[$row.id] += [$row])",
        "reduce .[] as $row ({}; . + {($row.id): 1})",
    ] {
        query(&format!(".rows | {text} | length"), &record.to_string()).assert_lines(&["30000"]);
    }
}

#[test]
fn a_long_chain_of_operators_does_not_overflow_a_worker_s_stack() {
    let server = Server::always(Reply::json("[0]"));
    let source = format!("n={}", vec!["length"; 300].join(" + "));
    let output = enrich(&[&server.url("/"), "--set", &source])
        .lines(&["{}"])
        .run();
    // Whether the chain is within the limit on the stack depends on the size of the build's frames.
    if output.records()[0].get("n").is_some() {
        output.assert_code(0).assert_lines(&[r#"{"n":300}"#]);
    } else {
        output.assert_code(1).assert_stderr_has("too much");
    }
}
