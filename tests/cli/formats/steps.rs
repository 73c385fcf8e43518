//! Tables under configs, batches and the flags that read a record's other fields.

use serde_json::{Value, json};

use super::{on_table, upper};
use crate::support::{Command, Reply, Server, enrich};

fn with_config(steps: Value, table: &str) -> Command {
    enrich(&["--config", "steps.json", "in.csv"])
        .file("steps.json", steps.to_string())
        .file("in.csv", table)
}

fn http(url: String, target: &str) -> Value {
    json!({"type": "http", "settings": {"set_key": target, "options": {"url": url}}})
}

#[test]
fn steps_add_their_columns_in_order_and_a_route_has_them_all() {
    let server = Server::start(upper);
    let steps = json!([
        http(server.url("/${.k}"), "!metadata first"),
        {"type": "copy", "settings": {"key": "!metadata first.v", "set_key": "v"}},
        {"type": "route", "settings": {"when": ".x == 2", "options": {"path": "two"}}},
        http(server.url("/${.v}${.x}"), "second"),
        {"type": "insert", "settings": {"set_key": "sum", "options": {"value": "=B2+1"}}},
        {"type": "insert", "settings": {"set_key": "text", "options": {"value": "=${.v}"}}},
    ]);
    let output = with_config(steps, "k,x\na,1\nb,2\n").run();
    output
        .assert_code(0)
        .assert_stdout("k,x,v,second,sum,text\na,1,A,\"{\"\"v\"\":\"\"A1\"\"}\",=B2+1,'=A\n");
    assert_eq!(output.dir.read("two"), "k,x,v,second,sum,text\nb,2,B,,,\n");
}

#[test]
fn delete_empties_a_cell_and_adds_no_column() {
    let server = Server::start(upper);
    let delete = |key| json!({"type": "delete", "settings": {"key": key}});
    let steps = json!([
        http(server.url("/${.k}"), "r"),
        delete("x"),
        delete("r.v"),
        delete("y")
    ]);
    with_config(steps, "k,x,z\na,1,2\n")
        .run()
        .assert_code(0)
        .assert_stdout("k,x,z,r\na,,2,{}\n");
}

#[test]
fn a_later_failure_keeps_earlier_cells_but_not_in_the_failed_file() {
    let server = Server::start(upper);
    let steps = json!([
        http(server.url("/${.k}"), "k"),
        http(server.url("/bad"), "r")
    ]);
    let command = || with_config(steps.clone(), "k,x\na,1\n");
    command()
        .run()
        .assert_code(1)
        .assert_stdout("k,x,r\n\"{\"\"v\"\":\"\"A\"\"}\",1,\n");
    let output = command().args(&["--failed", "failed"]).run();
    let failed = output.assert_code(1).dir.read("failed");
    assert!(failed.starts_with("k,x,_enrich\na,1,\"{"), "{failed}");
    assert_eq!(failed.lines().count(), 2);
}

#[test]
fn a_jq_step_needs_json_output() {
    let steps = json!([{"type": "jq", "settings": {"options": {"query": "{y: .x}"}}}]);
    let command = || with_config(steps.clone(), "k,x\na,1\n");
    command().run().assert_refused("--to jsonl");
    command()
        .args(&["--to", "jsonl"])
        .run()
        .assert_lines(&[r#"{"y":"1"}"#]);
}

#[test]
fn rows_are_batched() {
    let server = Server::start(|request| Reply::json(request.text().to_uppercase()));
    enrich(&[
        &server.url("/"),
        "--from",
        "csv",
        "--key",
        ".k",
        "-s",
        "v",
        "--lookup",
    ])
    .args(&[
        "--batch",
        "2",
        "--batch-wait",
        "1m",
        "--body",
        "${batch}",
        "--batch-match",
        "position",
    ])
    .stdin("x,k\n1,a\n\n2,a\n3,b\n")
    .run()
    .assert_code(0)
    .assert_stdout("x,k,v\n1,a,A\n\n2,a,A\n3,b,B\n");
    assert_eq!(server.only_request().json(), json!(["a", "b"]));
}

#[test]
fn a_column_is_there_for_whatever_reads_it() {
    let server = Server::start(upper);
    for (flags, rows) in [
        (["--when", ".x > 1"], "k,x,v\na,1,\nb,2,B\n"),
        (["--when", "@.x > 1"], "k,x,v\na,1,\nb,2,B\n"),
        (
            ["--miss-when", "$record.x == \"1\""],
            "k,x,v\na,1,\nb,2,B\n",
        ),
        (
            ["--set", "w=.v + $record.x"],
            "k,x,v,w\na,1,A,A1\nb,2,B,B2\n",
        ),
    ] {
        on_table(&server, "k,x\na,1\nb,2\n")
            .args(&flags)
            .run()
            .assert_code(0)
            .assert_stdout(rows);
    }
}

#[test]
fn with_nothing_to_set_the_answers_are_json_and_failed_rows_a_table() {
    let server = Server::start(upper);
    let output = enrich(&[&server.url("/${.k}"), "--from", "csv", "--failed", "failed"])
        .stdin("k,x\na,1\n\nbad,2\n")
        .run();
    output.assert_code(1).assert_lines(&[r#"{"v":"A"}"#]);
    assert_eq!(output.dir.read("failed"), "k,x\nbad,2\n");
}

#[test]
fn a_dry_run_prints_no_header() {
    let server = Server::never_called();
    let output = on_table(&server, "k\na\n\n").arg("--dry-run").run();
    let urls = Vec::from_iter(
        output
            .records()
            .into_iter()
            .map(|request| request["url"].clone()),
    );
    assert_eq!(urls, [server.url("/a")]);
}
