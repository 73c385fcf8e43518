//! A wrong config names its place and cause, and nothing is sent.

use serde_json::{Value, json};

use super::{configured, lookup, step};
use crate::support::{Server, enrich};

/// Checks a config whose first step is fine and whose second is `wrong`.
#[track_caller]
fn refused(wrong: Value, place: &str, cause: &str) {
    let server = Server::never_called();
    configured(json!({"processors": [lookup(server.url("/"), "a"), wrong]}))
        .lines(&["{}"])
        .run()
        .assert_refused(&format!("pipeline.json: processors[1]{place}"))
        .assert_stderr_has(cause);
}

fn http(server: &Server, name: &str, value: Value) -> Value {
    step(
        "http",
        json!({"set_key": "b", "options": {"url": server.url("/"), name: value}}),
    )
}

fn inspecting(inspector: Value) -> Value {
    step(
        "delete",
        json!({"key": "a", "condition": {"operator": "all", "inspectors": [inspector]}}),
    )
}

#[test]
fn a_misspelt_name_gets_the_nearest_right_one() {
    let server = Server::never_called();
    refused(step("htpp", json!({})), ".type", "did you mean `http`?");
    refused(
        json!({"type": "copy", "setings": {}}),
        "",
        "did you mean `settings`?",
    );
    refused(
        step("copy", json!({"setkey": "a"})),
        ".settings",
        "did you mean `set_key`?",
    );
    refused(
        http(&server, "retry-for", json!("1s")),
        ".settings.options.retry-for",
        "`retry_for`?",
    );
    refused(
        http(&server, "hedaers", json!([])),
        ".settings.options.hedaers",
        "`headers`?",
    );
    refused(
        http(&server, "set_key", json!("a")),
        ".settings.options.set_key",
        "belongs in `settings`",
    );
    refused(
        http(&server, "cache", json!("a.db")),
        ".settings.options.cache",
        "command line",
    );
    refused(
        http(&server, "headers", json!([{"key": "a", "valu": "b"}])),
        ".settings.options.headers[0].valu",
        "`value`?",
    );
    refused(
        inspecting(step("ip", json!({"options": {"type": "privat"}}))),
        ".settings.condition.inspectors[0].settings.options.type",
        "did you mean `private`?",
    );
}

#[test]
fn what_substation_has_and_we_lack_is_refused_by_name() {
    for kind in ["kv_store", "for_each"] {
        refused(
            step(kind, json!({"options": {"x": 1}})),
            ".type",
            &format!("`{kind}`"),
        );
    }
    for kind in ["for_each", "content", "random"] {
        refused(
            inspecting(json!({"type": kind})),
            ".settings.condition.inspectors[0].type",
            &format!("`{kind}`"),
        );
    }
    let processors = [step("delete", json!({"key": "a"}))];
    configured(json!({"sink": {"type": "aws_s3"}, "transform": {"type": "batch", "settings": {"processors": processors}}}))
        .run()
        .assert_refused("pipeline.json: sink: the `aws_s3` sink");
}

#[test]
fn a_missing_setting_is_named() {
    refused(
        step("http", json!({"options": {"url": ""}})),
        ".settings.options",
        "`url` is missing",
    );
    refused(
        step("copy", json!({"key": ""})),
        ".settings",
        "`key` or `set_key` is missing",
    );
    refused(
        step("insert", json!({"options": {"value": 1}})),
        ".settings",
        "`set_key` is missing",
    );
    refused(
        step("insert", json!({"set_key": "a", "options": {}})),
        ".settings.options",
        "`value` is missing",
    );
    refused(step("delete", json!({})), ".settings", "`key` is missing");
    refused(
        step("route", json!({})),
        ".settings",
        "`options` is missing",
    );
    let condition = |condition| step("delete", json!({"key": "a", "condition": condition}));
    refused(
        condition(json!({"operator": "all"})),
        ".settings.condition",
        "needs `inspectors`",
    );
    refused(
        condition(json!({"inspectors": [{"type": "json_valid"}]})),
        ".settings.condition",
        "need an `operator`",
    );
}

#[test]
fn a_wrong_value_is_named() {
    let server = Server::never_called();
    refused(
        http(&server, "lookup", json!("yes")),
        ".settings.options.lookup",
        "true or false",
    );
    refused(
        http(&server, "jobs", json!([1, 2])),
        ".settings.options.jobs",
        "one value",
    );
    refused(
        http(&server, "query", json!({"a=b": "c"})),
        ".settings.options.query.a=b",
        "cannot hold `=`",
    );
    refused(http(&server, "rate", json!("10/x")), "", "10/x");
    refused(
        http(&server, "select", json!("xpath:a[")),
        "",
        "invalid XPath",
    );
    refused(
        step("delete", json!({"key": "a", "when": "@.a = 1"})),
        "",
        "==",
    );
    refused(
        step("copy", json!({"key": "a", "set_key": "$.*"})),
        "",
        "one place",
    );
    refused(
        inspecting(step("regexp", json!({"options": {"expression": "("}}))),
        ".settings.condition.inspectors[0].settings.options.expression",
        "unclosed group",
    );
    refused(
        inspecting(step(
            "ip",
            json!({"key": "a..b", "options": {"type": "valid"}}),
        )),
        ".settings.condition.inspectors[0].settings.key",
        "a..b",
    );
    configured(json!({"processors": ["http"]}))
        .run()
        .assert_refused("step 1: expected a step");
}

#[test]
fn a_file_that_cannot_be_read_names_the_cause() {
    let deep = "[".repeat(100_000);
    let cases: [(&str, &[u8], &str); 12] = [
        ("c.json", b" \n", "c.json: the file is empty"),
        ("c.json", b"[]", "no steps"),
        ("c.json", b"{\"transforms\":[]}", "Substation 1 and 2"),
        (
            "c.json",
            b"{\"procesors\":[]}",
            "did you mean `processors`?",
        ),
        ("c.json", b"{\n  \"type\": \"copy\",\n}", "line 3, column 1"),
        (
            "c.json",
            b"{\"type\":\"copy\",\"type\":\"http\"}",
            "type: given twice",
        ),
        ("c.json", b"{\"type\":\"caf\xe9\"}", "not UTF-8"),
        ("c.json", deep.as_bytes(), "128"),
        ("c.yaml", deep.as_bytes(), "invalid YAML"),
        ("c.yaml", b"type: copy\nsettings:\n  key: [a\n", "line"),
        (
            "c.yaml",
            b"type: copy\nsettings:\n  key: !metadata a\n",
            "in quotes",
        ),
        (
            "c.jsonnet",
            b"local sub = import 'substation.libsonnet';",
            "compile it",
        ),
    ];
    for (name, content, cause) in cases {
        enrich(&["--config", name])
            .file(name, content)
            .run()
            .assert_refused(cause);
    }
    enrich(&["--config", "absent.json"])
        .run()
        .assert_refused("absent.json");
}

#[test]
fn an_error_does_not_quote_a_secret() {
    for (name, content) in [
        (
            "c.yaml",
            "type: http\nsettings:\n  options:\n    bearer: hunter2hunter2\n   url: x\n",
        ),
        (
            "c.json",
            r#"{"type":"http","settings":{"options":{"bearer":"hunter2hunter2",}}}"#,
        ),
        (
            "c.json",
            r#"{"type":"http","settings":{"options":{"baerer":"hunter2hunter2"}}}"#,
        ),
    ] {
        let output = enrich(&["--config", name]).file(name, content).run();
        output.assert_refused(name).assert_stderr_lacks("hunter2");
    }
}

#[test]
fn no_flag_takes_a_secret_to_two_hosts() {
    let servers = [Server::never_called(), Server::never_called()];
    let config = json!(
        servers
            .each_ref()
            .map(|server| super::lookup(server.url("/"), "r"))
    );
    for flag in ["--form", "--body", "--query", "--user-agent"] {
        configured(&config)
            .args(&[flag, "k=${SECRETS_ENV:K}"])
            .env("K", "hunter2")
            .run()
            .assert_refused("different hosts");
    }
}

#[test]
fn a_route_names_one_file() {
    for path in ["-", "by-${.k}.jsonl"] {
        configured(super::step("route", json!({"options": {"path": path}})))
            .run()
            .assert_refused("must name one file");
    }
}
