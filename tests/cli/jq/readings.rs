//! Expressions that could be read in two ways.

use serde_json::{Value, json};

use super::query;
use crate::support::{Reply, Server, enrich};

#[test]
fn merge_replaces_only_what_every_branch_names() {
    let server = Server::always(Reply::json(
        r#"{"status":"theirs","data":{"status":"theirs"}}"#,
    ));
    for (expression, status) in [
        (r#"if .error then {status: "x"} else . end"#, "own"),
        (r#".data // {status: "x"}"#, "own"),
        (r#"try .data catch {status: "x"}"#, "own"),
        (r#"{status: "x"} + ."#, "own"),
        (r#". + if .error then {status: "x"} else {} end"#, "own"),
        (r#"if .error then .status = "x" end"#, "own"),
        (r#". + {status: "x"}"#, "x"),
        (r#".status = "x""#, "x"),
        (r#".status |= "x" | del(.data)"#, "x"),
        ("pick(.status, .data.id)", "theirs"),
        ("{status} | select(.status) | with_entries(.)", "theirs"),
        (
            "if .data then {status} elif .a then {a} else error end",
            "theirs",
        ),
    ] {
        let output = enrich(&[&server.url("/"), "--merge", expression])
            .lines(&[r#"{"status":"own"}"#])
            .run();
        assert_eq!(
            output.assert_code(0).records()[0]["status"],
            status,
            "{expression}"
        );
    }
}

#[test]
fn an_expression_that_iterates_is_collected_where_an_array_is_wanted() {
    let server = Server::echo();
    let records = [
        json!({"m": "", "l": []}),
        json!({"m": "1.1.1.1", "l": [{"a": "1.1.1.1"}]}),
        json!({"m": "1.1.1.1 2.2.2.2", "l": [{"a": "1.1.1.1"}, {"a": "2.2.2.2"}]}),
    ];
    for key in [
        ".m|ips[]",
        ".m|ips",
        ".l[].a",
        ".l[] | .a // 0",
        "[.l[].a]",
        r#".m | scan("[0-9.]+")"#,
    ] {
        let output = enrich(&[
            &server.url("/${data}"),
            "--each",
            "-k",
            key,
            "--set",
            "r=.key",
        ])
        .lines(&records.each_ref().map(Value::to_string))
        .run();
        let found = Value::from_iter(
            output
                .assert_code(0)
                .records()
                .iter()
                .map(|record| record["r"].clone()),
        );
        assert_eq!(
            found,
            json!([[], ["1.1.1.1"], ["1.1.1.1", "2.2.2.2"]]),
            "{key}"
        );
    }
    let server = Server::always(Reply::json("[1,2,3]"));
    enrich(&["-n", &server.url("/"), "--split", ".[] | select(. > 1)"])
        .run()
        .assert_lines(&["2", "3"]);
}

#[test]
fn a_dash_that_may_be_a_minus_is_refused_or_pointed_out() {
    const HINT: &str = "put spaces around the minus";
    let server = Server::always(Reply::json(r#"{"n":5,"x-1":1,"a-":2}"#));
    let run = |path: &str, flags: &[&str]| {
        enrich(&[&server.url(path)])
            .args(flags)
            .lines(&[r#"{"n":5}"#])
            .run()
    };
    for source in ["x=.a-.b", "x=.a.c-[1]", "x=.a-"] {
        run("/", &["--set", source]).assert_refused(HINT);
    }
    run("/${.a-.b}", &[]).assert_refused(HINT);
    run(
        "/",
        &[
            "--set",
            "x=.x-1",
            "--set",
            r#"y=."a-""#,
            "--set",
            "z=.n - 1",
        ],
    )
    .assert_lines(&[r#"{"n":5,"x":1,"y":2,"z":4}"#])
    .assert_stderr_empty();
    run("/", &["--set", "x=.n-1"]).assert_stderr_has(HINT);
    run("/", &["--when", ".n-1"]).assert_stderr_has(HINT);
    run("/${.n-1}", &[]).assert_stderr_has(HINT);
    run("/${.n-1}", &["-X", "DELETE"]).assert_stderr_has(HINT);
    run("/", &["--set", "x=.m[-1]"])
        .assert_stderr_has("never matched")
        .assert_stderr_lacks(HINT);
}

#[test]
fn a_fifth_number_is_a_port_unless_it_is_too_low() {
    let text = "IP 10.0.0.1.443 > 10.0.0.2.51234: v1 1.2.3.4.5 1.2.3.4.70000 1.3.6.1.4.311 10.0.0.53 \
        IP6 2001:db8::1.53 > 2001:db8::2.40000: ::ffff:10.0.0.99";
    query(r#".m | ips | join(" ")"#, &json!({"m": text}).to_string()).assert_lines(&[
        r#""10.0.0.1 10.0.0.2 10.0.0.53 2001:db8::1 2001:db8::2 ::ffff:10.0.0.99""#,
    ]);
}
