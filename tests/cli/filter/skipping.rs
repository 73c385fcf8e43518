//! A record that lacks what its request needs is written unchanged, with no request.

use super::{enriched, look_up, record, request_for};
use crate::support::{Server, enrich};

#[test]
fn a_missing_null_or_empty_value_in_the_url_skips_the_record() {
    let server = Server::echo();
    let skipped = [r#"{ "other": 1.10 }"#, r#"{"k":null}"#, r#"{"k":""}"#];
    look_up(&server)
        .lines(&[&skipped[..], &[&record("a")]].concat())
        .run()
        .assert_code(0)
        .assert_lines(&[&skipped[..], &[&enriched("a")]].concat());
    assert_eq!(server.targets(), ["/a"]);
}

#[test]
fn false_and_zero_are_values() {
    assert_eq!(
        request_for(r#"{"a":false,"b":0}"#, "/${.a}/${.b}", &[]).target,
        "/false/0"
    );
}

#[test]
fn a_value_missing_from_any_part_of_the_request_skips_the_record() {
    for args in [
        ["-H", "X-V: ${.v}"],
        ["--query", "v=${.v}"],
        ["--form", "v=${.v}"],
        ["--body", r#"{"v":${.v}}"#],
        ["--body-key", "v"],
    ] {
        let server = Server::echo();
        look_up(&server)
            .args(&args)
            .arg("--lookup")
            .lines(&[
                r#"{"k":"a"}"#,
                r#"{"k":"b","v":null}"#,
                r#"{"k":"c","v":1}"#,
            ])
            .run()
            .assert_code(0)
            .assert_lines(&[
                r#"{"k":"a"}"#,
                r#"{"k":"b","v":null}"#,
                r#"{"k":"c","v":1,"r":{"key":"c"}}"#,
            ]);
        assert_eq!(server.only_request().path(), "/c");
    }
}

#[test]
fn an_empty_string_outside_the_url_is_sent() {
    assert_eq!(
        request_for(r#"{"v":""}"#, "/", &["--body", r#"{"v":"${.v}"}"#]).text(),
        r#"{"v":""}"#
    );
    assert_eq!(
        request_for(r#"{"v":""}"#, "/", &["--form", "v=${.v}"]).text(),
        "v="
    );
}

#[test]
fn a_value_that_a_filter_empties_does_not_ask_for_the_parent_resource() {
    let server = Server::echo();
    enrich(&[&server.url("/users/${.k|trim}"), "-s", "r"])
        .lines(&[record("  "), record("a")])
        .run()
        .assert_code(0)
        .assert_lines(&[record("  "), enriched("a")]);
}

#[test]
fn an_optional_pair_is_left_out_when_empty() {
    let query = ["--query", "a=${.a|or:}", "--query", "b=${.b|or:}"];
    assert_eq!(request_for(r#"{"b":2}"#, "/", &query).target, "/?b=2");
    assert_eq!(request_for(r#"{"a":"","b":null}"#, "/", &query).target, "/");
    assert_eq!(
        request_for(
            r#"{"b":2}"#,
            "/",
            &["--form", "a=${.a|or:}", "--form", "b=${.b|or:}"]
        )
        .text(),
        "b=2"
    );
}

#[test]
fn a_skipped_record_is_written_even_where_a_response_would_replace_it() {
    let server = Server::echo();
    enrich(&[&server.url("/${.k}")])
        .lines(&["{\"x\":1}", &record("a")])
        .run()
        .assert_code(0)
        .assert_lines(&["{\"x\":1}", r#"{"key":"a"}"#]);
}

#[test]
fn when_every_record_is_skipped_the_path_is_probably_wrong() {
    let server = Server::never_called();
    let input = [r#"{"client_ip":"a","agent":"x"}"#, r#"{"client_ip":"b"}"#];
    enrich(&[&server.url("/${.address}"), "-s", "r"])
        .lines(&input)
        .run()
        .assert_code(1)
        .assert_lines(&input)
        .assert_stderr_has(".address")
        .assert_stderr_has("client_ip")
        .assert_stderr_has("agent");
}

#[test]
fn a_field_s_name_cannot_write_to_the_terminal() {
    let server = Server::never_called();
    look_up(&server)
        .lines(&[r#"{"\u001b[31mred":1}"#])
        .run()
        .assert_code(1)
        .assert_stderr_has("red")
        .assert_stderr_lacks("\u{1b}");
}
