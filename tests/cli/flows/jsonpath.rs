//! JSONPath through the binary.

use serde_json::Value;

use crate::support::{Reply, Server, enrich, public_data};

#[test]
fn a_filter_tells_long_ids_apart() {
    let server = Server::always(Reply::json(
        r#"[{"id":9007199254740992,"p":1.0},{"id":9007199254740993,"p":1.10}]"#,
    ));
    enrich(&[
        "-n",
        &server.url("/"),
        "--select",
        "$[?@.id == 9007199254740993].p",
    ])
    .run()
    .assert_code(0)
    .assert_lines(&["[1.10]"]);
}

#[test]
fn a_name_with_a_dash_gets_a_hint() {
    let server = Server::never_called();
    enrich(&["-n", &server.url("/"), "--select", "$.user-id"])
        .run()
        .assert_refused("['user-id']");
}

#[test]
#[ignore = "needs the public test data"]
fn public_data_compliance_suite_is_right_in_every_case() {
    let suite: Value =
        serde_json::from_slice(&std::fs::read(public_data("jsonpath-cts.json")).unwrap()).unwrap();
    let cases = suite["tests"].as_array().unwrap().clone();
    assert!(cases.len() > 700);
    let served = cases.clone();
    let server = Server::start(move |request| {
        Reply::json(&served[request.last_segment().parse::<usize>().unwrap()]["document"])
    });
    for (number, case) in cases.iter().enumerate() {
        let selector = case["selector"].as_str().unwrap();
        // A config can hold a NUL, which an argument cannot.
        let options =
            serde_json::json!({"url": server.url(&format!("/{number}")), "select": selector});
        let config = super::step("http", serde_json::json!({"options": options}));
        let output = super::configured(config).arg("-n").run();
        if case["invalid_selector"] == true {
            // Without its `$`, it is a path of another kind.
            assert!(
                output.code() == 2 || !selector.starts_with('$'),
                "{selector}"
            );
            continue;
        }
        let found = output.assert_code(0).records().remove(0);
        let singular = is_singular(selector);
        let is_right = |expected: &Value| found == *if singular { &expected[0] } else { expected };
        let allowed = case["results"]
            .as_array()
            .map_or(std::slice::from_ref(&case["result"]), Vec::as_slice);
        assert!(allowed.iter().any(is_right), "{selector} gave {found}");
    }
}

/// Whether a valid query has only names and indexes, one to a segment (RFC 9535, 2.3.5.1).
fn is_singular(selector: &str) -> bool {
    let strings = regex::Regex::new(r#""(\\.|[^"\\])*"|'(\\.|[^'\\])*'"#).unwrap();
    let syntax = strings.replace_all(selector, "");
    !syntax.contains(['*', ',', ':', '?']) && !syntax.contains("..")
}
