//! Which records are asked about: `--when`, `--public-ips`, `--skip-existing` and `--each`.

use serde_json::json;

use super::{answer, column, enriched, lookup, records};
use crate::support::{Command, Reply, Server, enrich};

fn each(server: &Server, key: &str) -> Command {
    enrich(&[
        &server.url("/${data}"),
        "--each",
        "-k",
        key,
        "--set",
        "v=key",
    ])
}

#[test]
fn when_skips_records_and_leaves_their_bytes() {
    let server = Server::start(answer);
    let skipped = [
        r#"{ "k":1, "status":200 }"#,
        r#"{"k":2}"#,
        r#"{"k":3,"status":"gone"}"#,
    ];
    lookup(&server, &["--when", "@.status >= 400"])
        .lines(&[&skipped[..], &[r#"{"k":4,"status":404}"#]].concat())
        .run()
        .assert_code(0)
        .assert_stderr_empty()
        .assert_lines(&[&skipped[..], &[r#"{"k":4,"status":404,"v":4}"#]].concat());
    assert_eq!(server.targets(), ["/4"]);
}

#[test]
fn a_when_that_never_matched_is_reported() {
    lookup(&Server::never_called(), &["--when", "@.stauts >= 400"])
        .lines(&records(0..3))
        .run()
        .assert_code(0)
        .assert_lines(&records(0..3))
        .assert_stderr_has("--when");
}

#[test]
fn a_wrong_filter_is_refused() {
    let server = Server::never_called();
    for flag in ["--when", "--miss-when", "--fail-when", "--retry-when"] {
        lookup(&server, &[flag, "@.status >="])
            .lines(&records(0..1))
            .run()
            .assert_refused(flag);
    }
}

#[test]
fn public_ips_asks_only_about_routable_addresses() {
    let public = ["2606:4700::1111", "8.8.8.8"];
    let others = [
        "10.0.0.1",
        "127.0.0.1",
        "100.64.0.1",
        "192.0.2.1",
        "224.0.0.1",
        "fe80::1",
        "::ffff:10.0.0.1",
        "-",
        "a.example",
    ];
    let lines: Vec<_> = others
        .iter()
        .chain(&public)
        .map(|ip| json!({"k": ip}).to_string())
        .collect();
    for (path, key) in [("/${.k}", &[][..]), ("/${data}", &["-k", "k"])] {
        let server = Server::echo();
        let output = enrich(&[&server.url(path), "-s", "v", "--public-ips"])
            .args(key)
            .lines(&lines)
            .run();
        assert_eq!(
            output.assert_code(0).lines()[..others.len()],
            lines[..others.len()]
        );
        assert_eq!(server.sorted_targets(), public.map(|ip| format!("/{ip}")));
    }
}

#[test]
fn a_run_of_only_private_addresses_succeeds() {
    let lines = [r#"{"k":"10.0.0.1"}"#];
    lookup(&Server::never_called(), &["--public-ips"])
        .lines(&lines)
        .run()
        .assert_code(0)
        .assert_lines(&lines);
}

#[test]
fn public_ips_needs_to_know_which_field() {
    let server = Server::never_called();
    enrich(&[&server.url("/${.a}/${.b}"), "-s", "v", "--public-ips"])
        .run()
        .assert_refused("--public-ips");
}

#[test]
fn skip_existing_fills_only_the_gaps() {
    let server = Server::start(answer);
    let mut lines = enriched(0..100);
    for gap in [3, 50, 99] {
        lines[gap] = records(gap..gap + 1).remove(0);
    }
    lookup(&server, &["--skip-existing"])
        .lines(&lines)
        .run()
        .assert_code(0)
        .assert_lines(&enriched(0..100));
    assert_eq!(server.sorted_targets(), ["/3", "/50", "/99"]);
}

#[test]
fn skip_existing_needs_every_target_and_takes_a_miss_as_known() {
    let server = Server::always(Reply::json(r#"{"a":"old","b":"new"}"#));
    enrich(&[
        &server.url("/${.k}"),
        "--set",
        "a=a",
        "--set",
        "b=b",
        "--skip-existing",
    ])
    .lines(&[r#"{"k":1,"a":"old"}"#, r#"{"k":2,"a":"old","b":null}"#])
    .run()
    .assert_lines(&[
        r#"{"k":1,"a":"old","b":"new"}"#,
        r#"{"k":2,"a":"old","b":null}"#,
    ]);
}

#[test]
fn each_asks_once_for_an_element_and_keeps_the_order() {
    let server = Server::echo();
    let output = each(&server, "k")
        .lines(&[
            r#"{"k":["b",null,"a","b",""]}"#,
            r#"{"k":[]}"#,
            r#"{"k":["a"]}"#,
            "{}",
        ])
        .run();
    assert_eq!(
        column(output.assert_code(0), "v"),
        json!([["b", null, "a", "b", null], [], ["a"], "absent"])
    );
    assert_eq!(server.sorted_targets(), ["/a", "/b"]);
}

#[test]
fn each_takes_a_jsonpath_and_skips_private_elements() {
    let server = Server::echo();
    let output = each(&server, r#"$["id.orig_h","id.resp_h"]"#)
        .arg("--public-ips")
        .lines(&[r#"{"id.resp_h":"8.8.8.8","id.orig_h":"10.0.0.1"}"#])
        .run();
    assert_eq!(
        column(output.assert_code(0), "v"),
        json!([[null, "8.8.8.8"]])
    );
}

#[test]
fn a_failed_element_fails_its_record() {
    let server = Server::start(|request| match request.last_segment().as_str() {
        "bad" => Reply::status(400),
        key => Reply::json(json!({"key": key})),
    });
    let output = each(&server, "k")
        .lines(&[r#"{"k":["a","bad"]}"#, r#"{"k":["a"]}"#])
        .run();
    assert_eq!(column(output.assert_code(1), "v"), json!(["absent", ["a"]]));
}

#[test]
fn a_condition_means_what_it_would_in_jq() {
    let server = Server::start(answer);
    for (condition, member, passing, failing) in [
        (
            "@.malicious",
            "malicious",
            &["true", "0", "\"\"", "[]"][..],
            &["false", "null"][..],
        ),
        ("!@.vt", "vt", &["null", "false"], &["{}"]),
        (
            "@.status >= 400",
            "status",
            &["404", "\"404\"", "\"4e2\""],
            &["\"200\"", "\"x\"", "\"\"", "null"],
        ),
        (
            "@.status != 200",
            "status",
            &["\"404\""],
            &["\"200\"", "200.0"],
        ),
        ("@.id.resp_p != 53", "id.resp_p", &["80"], &["53"]),
        ("@.gone == null && @.a != null", "a", &["1"], &["null"]),
        (
            ".status >= 400 and .k == 1",
            "status",
            &["404", "\"404\""],
            &["\"9\"", "\"\"", "null", "[]"],
        ),
        (".id.resp_p != 53", "id.resp_p", &["80"], &["53", "\"53\""]),
        ("select(.id.resp_p > 53)", "id.resp_p", &["80"], &["53"]),
        (".content-type", "content-type", &["1"], &["null"]),
        ("@.a[?@.b]", "a", &[r#"[{"b":false}]"#], &["[{}]"]),
    ] {
        let values = passing.iter().chain(failing);
        let input = Vec::from_iter(values.map(|value| format!(r#"{{"k":1,"{member}":{value}}}"#)));
        let output = lookup(&server, &["--when", condition]).lines(&input).run();
        let passed = Vec::from_iter(
            output
                .records()
                .iter()
                .map(|record| record.get("v").is_some()),
        );
        assert_eq!(
            passed,
            [vec![true; passing.len()], vec![false; failing.len()]].concat(),
            "{condition}"
        );
    }
}
