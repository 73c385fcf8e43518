//! What jq 1.8 gives, where jaq alone would give something else. `tests/interop` compares generated
//! expressions with jq itself.

use serde_json::{Value, json};

use super::query;
use crate::support::{Reply, Server, enrich};

/// Each row is an expression, its input, and the array of its outputs or else `fails`.
fn assert_rows(rows: &[(&str, &str, &str)]) {
    for (text, input, wanted) in rows {
        let output = query(&format!(".v | [{text}]"), &format!(r#"{{"v":{input}}}"#));
        if *wanted == "fails" {
            output.assert_code(1);
        } else {
            output.assert_code(0).assert_lines(&[wanted]);
        }
    }
}

#[test]
fn an_update_finds_its_paths_before_it_changes_anything() {
    assert_rows(&[
        (
            "(.email | strings) |= ascii_downcase",
            r#"{"id":7}"#,
            r#"[{"id":7}]"#,
        ),
        (".tags[]? |= ascii_downcase", r#"{"id":7}"#, r#"[{"id":7}]"#),
        ("(.a.b | values) |= 1", r#"{"id":7}"#, r#"[{"id":7}]"#),
        ("(.a | numbers) += 1, .a[]? = 1", "{}", "[{},{}]"),
        ("del(.[-1, -2])", "[1,2,3,4]", "[[1,2]]"),
        (".[0,1] |= empty", "[1,2,3,4]", "[[3,4]]"),
        ("del(.[0:2], .[3])", "[1,2,3,4,5]", "[[3,5]]"),
        (".[:length/2]", "[1,2,3,4,5]", "[[1,2,3]]"),
    ]);
}

#[test]
fn lists_and_folds_are_jq_s() {
    assert_rows(&[
        ("flatten(1), transpose", "[]", "[[],[]]"),
        (".tags | flatten", "{}", "fails"),
        ("flatten", r#"{"a":[1]}"#, "[[1]]"),
        ("from_entries", r#"[{"value":1},{"value":2}]"#, "fails"),
        (
            "reduce .[] as $x (0; select($x > 1) | . + $x)",
            "[1,2,3]",
            "[5]",
        ),
        (
            "foreach .[] as $x (0; select($x > 1) | . + $x)",
            "[1,2,3]",
            "[2,5]",
        ),
        ("nth(1,2; .[])", "[1,2,3]", "[2,3]"),
        ("nth(-1; .[])", "[1]", "fails"),
        ("limit(-1; .[])", "[1]", "fails"),
        ("skip(-1; .[])", "[1]", "fails"),
        ("flatten(-1)", "[1]", "fails"),
        ("(1,2) + (10,20)", "0", "[11,12,21,22]"),
        (". as {$a: [$b]} | $a, $b", r#"{"a":[1]}"#, "[[1],1]"),
    ]);
}

#[test]
fn strings_and_patterns_are_jq_s() {
    assert_rows(&[
        (
            r#"gsub("[^[:alnum:]]"; "")"#,
            r#""São Paulo""#,
            r#"["SãoPaulo"]"#,
        ),
        (r#"test("^yes$")"#, r#""yes\n""#, "[true]"),
        (r#"gsub("\\<[^>]*\\>"; "")"#, r#""<b>a</b>""#, r#"["a"]"#),
        (
            r#"test("x*"; "n"), match("a??"; "n").string"#,
            r#""a""#,
            r#"[false,"a"]"#,
        ),
        (r#"trimstr("-")"#, r#""-a-""#, r#"["a"]"#),
        (r#""\ud83d\ude00", "\\ud83d""#, "0", r#"["😀","\\ud83d"]"#),
        (r#""\(. / 100000)""#, "1", r#"["1e-05"]"#),
    ]);
}

#[test]
fn dates_are_jq_s() {
    assert_rows(&[
        (
            r#".[] | strptime("%FT%T%z") | mktime"#,
            r#"["2024-01-02T03:04:05+02:00","2024-01-02T03:04:05Z"]"#,
            "[1704164645,1704164645]",
        ),
        (
            r#"strptime("%a, %d %b %Y %T %Z")"#,
            r#""Tue, 02 Jan 2024 03:04:05 GMT""#,
            "[[2024,0,2,3,4,5,2,1]]",
        ),
        (r#"strftime("%c")"#, "0", r#"["Thu Jan  1 00:00:00 1970"]"#),
        ("todate", "1e18", "fails"),
    ]);
}

#[test]
fn a_constant_pattern_that_does_not_compile_is_refused() {
    for text in [r#"test("(")"#, r#"gsub("\\d["; "")"#, r#"match("a"; "q")"#] {
        query(text, "{}").assert_refused("regular expression");
    }
    query(r#"def test(f): f; [test("(")]"#, "{}").assert_lines(&[r#"["("]"#]);
}

#[test]
fn many_elements_of_a_large_array_can_be_deleted() {
    let record = json!({"d": Vec::from_iter((0..250_000).map(|n| json!({"k": n % 2})))});
    query(
        "del(.d[] | select(.k == 0)) | .d | length",
        &record.to_string(),
    )
    .assert_lines(&["125000"]);
}

#[test]
fn a_constant_can_be_set() {
    let server = Server::start(|request| match request.path() {
        "/json" => Reply::json(r#"{"updated":1,"true":2,"0":3}"#),
        "/empty" => Reply::status(204),
        _ => Reply::status(404),
    });
    let run = |path: &str, sources: &[&str]| {
        enrich(&[&server.url(path), "--miss", "404"])
            .args(&Vec::from_iter(
                sources.iter().flat_map(|source| ["--set", source]),
            ))
            .lines(&["{}"])
            .run()
    };
    let constants = [r#"a="updated""#, "b=true", "c=false", "d=null"];
    for path in ["/json", "/empty"] {
        run(path, &constants)
            .assert_lines(&[r#"{"a":"updated","b":true,"c":false,"d":null}"#])
            .assert_stderr_empty();
    }
    run("/miss", &constants).assert_lines(&[r#"{"a":null,"b":null,"c":null,"d":null}"#]);
    run("/json", &[r#"a=."updated""#, "b=.true", "c=0"]).assert_lines(&[r#"{"a":1,"b":2,"c":3}"#]);
}

#[test]
fn jq_reads_a_line_of_text_that_gets_a_member() {
    let server = Server::echo();
    let url = server.url("/${data}");
    enrich(&[&url, "--key", "(ips)", "--each", "--set", "seen=.key"])
        .args(&["--when", r#"startswith("from")"#])
        .lines(&["from 1.1.1.1 to 2.2.2.2", "to 3.3.3.3"])
        .run()
        .assert_code(0)
        .assert_lines(&[
            r#"{"data":"from 1.1.1.1 to 2.2.2.2","seen":["1.1.1.1","2.2.2.2"]}"#,
            "to 3.3.3.3",
        ]);
}

#[test]
fn jq_on_the_cursor_runs_for_the_first_page() {
    let server = Server::start(|request| match request.path() {
        "/start" => Reply::json(r#"{"items":[1],"next":"b"}"#),
        "/after-b" => Reply::json(r#"{"items":[2]}"#),
        _ => Reply::status(400),
    });
    let url = server.url(r#"/${@cursor | if . then "after-\(.)" else "start" end}"#);
    enrich(&["-n", &url, "--next", ".next", "--split", ".items"])
        .run()
        .assert_code(0)
        .assert_lines(&["1", "2"]);
}

#[test]
fn bytes_that_are_not_text_are_not_sent_damaged() {
    let server = Server::echo();
    enrich(&[&server.url("/"), "--body-key", ".b | @base64d"])
        .lines(&[r#"{"b":"iVBORw=="}"#, r#"{"b":"dGV4dA=="}"#])
        .run()
        .assert_code(1)
        .assert_stderr_has("upload a file");
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_remembered_result_belongs_to_its_own_fields_and_expression() {
    let server = Server::echo();
    let records =
        [(1, 23), (12, 3), (1, 23), (23, 1)].map(|(a, b)| json!({"a": a, "b": b}).to_string());
    let output = enrich(&[&server.url("/${.a + .b}_${.a * .b}"), "--set", "r=.key"])
        .lines(&records)
        .run();
    let found = Value::from_iter(output.records().iter().map(|record| record["r"].clone()));
    assert_eq!(found, json!(["24_23", "15_36", "24_23", "24_23"]));
}
