//! Substation's operators and inspectors.

use serde_json::{Value, json};

use super::{configured, step};

/// Checks that `condition` holds for each line of `yes`, and for none of `no`.
#[track_caller]
fn check_condition(condition: Value, yes: &[&str], no: &[&str]) {
    let route = step(
        "route",
        json!({"condition": condition, "options": {"path": "held"}}),
    );
    let output = configured(route).lines(&[yes, no].concat()).run();
    output.assert_code(0).assert_lines(no);
    assert_eq!(output.dir.read("held").lines().collect::<Vec<_>>(), yes);
}

#[track_caller]
fn check(kind: &str, settings: Value, yes: &[&str], no: &[&str]) {
    check_condition(
        json!({"operator": "all", "inspectors": [step(kind, settings)]}),
        yes,
        no,
    );
}

#[test]
fn ip_types_mean_what_they_do_in_go() {
    for (kind, yes, no) in [
        (
            "valid",
            "1.2.3.4 ::1 ::ffff:1.2.3.4",
            "1.2.3 01.2.3.4 1.2.3.4:80 fe80::1%eth0 host",
        ),
        (
            "loopback",
            "127.9.9.9 ::1 ::ffff:127.0.0.1",
            "128.0.0.1 ::2 localhost",
        ),
        (
            "multicast",
            "224.0.0.1 239.1.1.1 ff0e::1",
            "240.0.0.1 fe80::1",
        ),
        (
            "multicast_link_local",
            "224.0.0.251 ff02::fb ff12::1",
            "224.0.1.1 ff05::2",
        ),
        (
            "private",
            "10.0.0.1 172.31.0.1 192.168.0.1 fd00::1 ::ffff:10.0.0.1",
            "172.32.0.1 100.64.0.1 127.0.0.1",
        ),
        (
            "unicast_global",
            "8.8.8.8 10.0.0.1 fd00::1",
            "0.0.0.0 127.0.0.1 169.254.0.1 224.0.0.1 255.255.255.255 :: host",
        ),
        (
            "unicast_link_local",
            "169.254.1.1 febf::1",
            "169.255.0.1 fec0::1",
        ),
        ("unspecified", "0.0.0.0 :: ::ffff:0.0.0.0", "0.0.0.1 ::1"),
    ] {
        let [yes, no] = [yes, no].map(|list| list.split(' ').collect::<Vec<_>>());
        check("ip", json!({"options": {"type": kind}}), &yes, &no);
    }
}

#[test]
fn strings_compare_by_bytes() {
    let cases: [(&str, &[&str], &[&str]); 6] = [
        ("equals", &["bc"], &["BC", "bcd"]),
        ("contains", &["abcd"], &["b c"]),
        ("starts_with", &["bcd"], &["abc"]),
        ("ends_with", &["abc"], &["bcd"]),
        ("greater_than", &["bca", "é"], &["bc", "Z"]),
        ("less_than", &["b", "Z"], &["bc", "c"]),
    ];
    for (kind, yes, no) in cases {
        check(
            "strings",
            json!({"options": {"type": kind, "expression": "bc"}}),
            yes,
            no,
        );
    }
}

#[test]
fn a_key_gives_its_text_and_a_missing_value_is_empty() {
    let equals = |expression: Value| json!({"key": "a.b", "options": {"type": "equals", "expression": expression}});
    let (number, string) = (r#"{"a":{"b":404}}"#, r#"{"a":{"b":"\u003404"}}"#);
    check(
        "strings",
        equals(json!(404)),
        &[number, string],
        &[r#"{"a":404}"#],
    );
    check(
        "strings",
        equals(json!("")),
        &["{}", r#"{"a":{"b":null}}"#],
        &[number],
    );
}

#[test]
fn regexp_searches_with_ascii_classes() {
    let pattern = |expression: &str| json!({"options": {"expression": expression}});
    check("regexp", pattern(r"\d{2}"), &["a12b"], &["a1b2", "١٢"]);
    check(
        "regexp",
        pattern(r"^[\w.]+\\d\b"),
        &[r"a.b\d!", r"a\dé"],
        &[r"é\d", r"a\dd"],
    );
}

#[test]
fn length_counts_bytes_runes_or_elements() {
    let length = |kind: &str, measurement: Value| json!({"key": "v", "options": {"type": kind, "value": 2, "measurement": measurement}});
    let [one_rune, two_runes, pair, missing] = [
        r#"{"v":"é"}"#,
        r#"{"v":"éé"}"#,
        r#"{"v":["abc",[1,2]]}"#,
        "{}",
    ];
    for bytes in [json!(null), json!(""), json!("byte"), json!("bytes")] {
        check(
            "length",
            length("equals", bytes),
            &[one_rune, pair],
            &[two_runes, missing],
        );
    }
    check(
        "length",
        length("equals", json!("rune")),
        &[two_runes, pair],
        &[one_rune],
    );
    check(
        "length",
        length("greater_than", json!(null)),
        &[two_runes],
        &[pair],
    );
    check(
        "length",
        length("less_than", json!(null)),
        &[missing],
        &[pair],
    );
}

#[test]
fn json_valid_guards_the_inspectors_after_it() {
    check(
        "json_valid",
        json!({"negate": true}),
        &["text", "{x"],
        &["{}", "1"],
    );
    let keyed = step(
        "strings",
        json!({"key": "a", "options": {"type": "equals", "expression": "x"}}),
    );
    let guarded = json!({"operator": "all", "inspectors": [{"type": "json_valid"}, keyed]});
    check_condition(guarded, &[r#"{"a":"x"}"#], &["text", "{}"]);
}

#[test]
fn a_key_on_a_text_line_fails_that_record() {
    let keyed = step("ip", json!({"key": "a", "options": {"type": "valid"}}));
    let condition = json!({"operator": "all", "inspectors": [keyed]});
    configured(step("delete", json!({"key": "a", "condition": condition})))
        .lines(&["text", r#"{"a":"::1"}"#])
        .run()
        .assert_code(1)
        .assert_lines(&["text", "{}"]);
}

#[test]
fn operators_combine_and_nest() {
    let has = |letter: &str| {
        step(
            "strings",
            json!({"options": {"type": "contains", "expression": letter}}),
        )
    };
    let over = |operator: &str| json!({"operator": operator, "inspectors": [has("a"), has("b")]});
    check_condition(over("all"), &["ab"], &["a", "b", "c"]);
    check_condition(over("any"), &["ab", "a", "b"], &["c"]);
    check_condition(over("none"), &["c"], &["ab", "a", "b"]);
    let not_both = step("condition", json!({"negate": true, "options": over("all")}));
    check_condition(
        json!({"operator": "all", "inspectors": [has("a"), not_both]}),
        &["a"],
        &["ab", "b"],
    );
}

#[test]
fn an_empty_condition_always_holds() {
    for condition in [json!({}), json!({"operator": "", "inspectors": []})] {
        check_condition(condition, &["a"], &[]);
    }
}

#[test]
fn when_and_a_condition_must_both_hold() {
    let short = step(
        "length",
        json!({"key": "n", "options": {"type": "equals", "value": 1}}),
    );
    let condition = json!({"operator": "all", "inspectors": [short]});
    configured(step(
        "delete",
        json!({"key": "n", "when": "@.n > 5", "condition": condition}),
    ))
    .lines(&[r#"{"n":1}"#, r#"{"n":7}"#, r#"{"n":70}"#])
    .run()
    .assert_code(0)
    .assert_lines(&[r#"{"n":1}"#, "{}", r#"{"n":70}"#]);
}
