//! Reading and setting places in a record, with every other byte left alone.

use super::request_for;
use crate::support::{Output, Reply, Server, enrich};

#[track_caller]
fn assert_reads(record: &str, path: &str, expected: &str) {
    assert_eq!(
        request_for(record, "/${data}", &["--key", path]).last_segment(),
        expected,
        "--key {path}"
    );
    assert_eq!(
        request_for(record, &format!("/${{{path}}}"), &[]).last_segment(),
        expected,
        "${{{path}}}"
    );
}

/// Sets the answer `7` at the path.
fn set(record: &str, path: &str) -> Output {
    let server = Server::always(Reply::json("7")).may_be_idle();
    enrich(&[&server.url("/"), "--set-key", path])
        .lines(&[record])
        .run()
}

#[track_caller]
fn assert_sets(record: &str, path: &str, expected: &str) {
    set(record, path).assert_code(0).assert_lines(&[expected]);
}

#[test]
fn a_path_has_three_spellings() {
    for path in [
        "a.b.1",
        ".a.b[1]",
        r#"."a".b[1]"#,
        "$.a.b[1]",
        "$['a']['b'][1]",
        "$.a.b[-1]",
        ".a.b[-1]",
    ] {
        assert_reads(r#"{"b":0,"a":{"b":["x","y"]}}"#, path, "y");
    }
    for path in ["a.b", ".a.b", "$.a.b"] {
        assert_sets(
            r#"{"a":{"x":1},"z":2}"#,
            path,
            r#"{"a":{"x":1,"b":7},"z":2}"#,
        );
    }
}

#[test]
fn a_dot_can_be_part_of_a_name() {
    let record = r#"{"a":{"b":"nested"},"a.b":"flat"}"#;
    assert_reads(record, "a.b", "nested");
    for path in [r"a\.b", r#"."a.b""#, "$['a.b']"] {
        assert_reads(record, path, "flat");
        assert_sets("{}", path, r#"{"a.b":7}"#);
    }
}

#[test]
fn a_flat_dotted_member_stands_in_for_a_nested_one() {
    for path in ["id.orig_h", ".id.orig_h"] {
        assert_reads(r#"{"id.orig_h":"zeek"}"#, path, "zeek");
        assert_reads(r#"{"id":5,"id.orig_h":"zeek"}"#, path, "zeek");
        assert_sets(r#"{"id.orig_h":"zeek"}"#, path, r#"{"id.orig_h":7}"#);
    }
    assert_sets(
        r#"{"id.orig_h":"zeek"}"#,
        "$.id.orig_h",
        r#"{"id.orig_h":"zeek","id":{"orig_h":7}}"#,
    );
}

#[test]
fn names_may_be_digits_escapes_or_punctuation() {
    assert_reads(r#"{"a":{"0":"digit"}}"#, "a.0", "digit");
    assert_reads(r#"{"\u006b":"escaped"}"#, ".k", "escaped");
    assert_reads(r#"{"user-agent":"dash"}"#, "user-agent", "dash");
    assert_reads(r#"{"größe":"big"}"#, ".größe", "big");
    assert_reads(r#"{"@timestamp":"now"}"#, r#"."@timestamp""#, "now");
    assert_reads(r#"{"a|b}":"odd"}"#, r#"."a|b}""#, "odd");
    assert_sets(r#"{"\u006b":1}"#, "k", r#"{"\u006b":7}"#);
    assert_sets("{}", r#"."say \"hi\"""#, r#"{"say \"hi\"":7}"#);
}

#[test]
fn text_that_looks_like_a_member_is_not_one() {
    assert_reads(
        r#"{"s":"\",\"k\":\"fake\\","o":{"k":"deep"},"k":"real","kk":"long"}"#,
        "k",
        "real",
    );
}

#[test]
fn of_duplicate_members_the_last_counts() {
    for path in ["k", "$.k"] {
        assert_reads(r#"{"k":"first","k":"last"}"#, path, "last");
        assert_sets(r#"{"k":1,"k":2}"#, path, r#"{"k":1,"k":7}"#);
    }
}

#[test]
fn this_is_the_whole_record() {
    assert_eq!(
        request_for(r#"{"a": 1.10}"#, "/${data}", &["--key", "@this"]).last_segment(),
        r#"{"a": 1.10}"#
    );
}

#[test]
fn a_jsonpath_that_can_match_several_values_gives_an_array() {
    let record = r#"{"a":[{"n":1.10},{"n":12345678901234567890123}]}"#;
    assert_reads(record, "$.a[*].n", "[1.10,12345678901234567890123]");
    assert_reads(record, "$.a[?@.n < 2].n", "[1.10]");
}

#[test]
fn a_value_already_there_is_replaced_in_place() {
    assert_sets(
        r#"{"a":1, "r" : {"old":[1]} , "z":2}"#,
        "r",
        r#"{"a":1, "r" : 7 , "z":2}"#,
    );
    assert_sets(r#"{"a":[1, 2, 3]}"#, "a.1", r#"{"a":[1, 7, 3]}"#);
}

#[test]
fn missing_parents_are_created() {
    assert_sets("{}", "a.b.c", r#"{"a":{"b":{"c":7}}}"#);
    assert_sets(r#"{"a":{}}"#, ".a.b.c", r#"{"a":{"b":{"c":7}}}"#);
    assert_sets("{}", ".a[0]", r#"{"a":[7]}"#);
}

#[test]
fn minus_one_appends() {
    assert_sets(r#"{"a":[1]}"#, "a.-1", r#"{"a":[1,7]}"#);
    assert_sets(r#"{"a":[]}"#, "a.-1", r#"{"a":[7]}"#);
    assert_sets("{}", "a.-1", r#"{"a":[7]}"#);
}

#[test]
fn a_scalar_in_the_way_fails_the_record() {
    for record in [r#"{"geo":"text"}"#, r#"{"geo":1}"#, r#"{"geo":[1]}"#] {
        set(record, "geo.city")
            .assert_code(1)
            .assert_lines(&[record])
            .assert_stderr_has("geo");
    }
}

#[test]
fn a_path_that_is_written_to_names_one_place() {
    for path in ["$.a[*]", "$..a", "$['a','b']"] {
        set("{}", path).assert_refused(path);
    }
}

#[test]
fn metadata_is_never_printed() {
    assert_sets(r#"{"a":1}"#, "!metadata x", r#"{"a":1}"#);
}

#[test]
fn a_record_keeps_its_bytes() {
    let members = r#"{ "z" :	1.10, "big":12345678901234567890123,"e":1E+2, "s":"\u00e9\/é", "z":-0.0, "a":[ ]"#;
    assert_sets(
        &format!("{members}}}"),
        "r",
        &format!(r#"{members},"r":7}}"#),
    );
}

#[test]
fn long_numbers_keep_every_digit_in_the_url_the_record_and_the_answer() {
    let server = Server::always(Reply::json(r#"{"z":1234567890123456789012345,"a":2.50}"#));
    enrich(&[&server.url("/${.id}/${.p}"), "-s", "r"])
        .lines(&[r#"{"id":9007199254740993,"p":1.10}"#])
        .run()
        .assert_code(0)
        .assert_lines(&[
            r#"{"id":9007199254740993,"p":1.10,"r":{"z":1234567890123456789012345,"a":2.50}}"#,
        ]);
    assert_eq!(server.targets(), ["/9007199254740993/1.10"]);
}
