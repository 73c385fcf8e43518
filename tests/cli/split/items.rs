//! What an answer's items become, and what becomes of their parent.

use serde_json::{Value, json};

use super::listing;
use crate::support::{Command, Reply, Server, enrich};

fn teams() -> Server {
    Server::start(|request| match request.path() {
        "/red" => Reply::json(
            r#"{"data": [ {"id": 1.0, "name": "Ann, B"}, {"id": "x", "name": "=Bo"} ]}"#,
        ),
        "/none" => Reply::json(r#"{"data":[]}"#),
        "/null" => Reply::json(r#"{"data":null}"#),
        "/lacks" => Reply::json(r#"{"message":"hello"}"#),
        "/object" => Reply::json(r#"{"data":{"id":1}}"#),
        "/error" => Reply::json(r#"{"data":[],"errors":["too costly"]}"#),
        _ => Reply::status(404),
    })
}

fn split(server: &Server, teams: &[&str], flags: &[&str]) -> Command {
    let records = Vec::from_iter(teams.iter().map(|team| json!({"t": team}).to_string()));
    enrich(&[&server.url("/${.t}"), "--split", ".data"])
        .args(flags)
        .lines(&records)
}

#[test]
fn items_replace_their_parent_or_are_set_in_copies_of_it() {
    let server = teams();
    let run = |flags| split(&server, &["red", "none", "null"], flags).run();
    run(&[]).assert_code(0).assert_lines(&[
        r#"{"id":1.0,"name":"Ann, B"}"#,
        r#"{"id":"x","name":"=Bo"}"#,
    ]);
    run(&["--select", ".name", "--raw"]).assert_lines(&["Ann, B", "=Bo"]);
    for flags in [
        &["--set", "id=.id"][..],
        &["--merge", "{id}"],
        &["-s", "id", "--select", ".id"],
    ] {
        run(flags)
            .assert_code(0)
            .assert_stderr_has("2 answered with no items")
            .assert_lines(&[
                r#"{"t":"red","id":1.0}"#,
                r#"{"t":"red","id":"x"}"#,
                r#"{"t":"none","id":null}"#,
                r#"{"t":"null","id":null}"#,
            ]);
    }
    split(
        &server,
        &["red"],
        &["--set", r#"a="\($record.t) \(.name) \($status)""#],
    )
    .run()
    .assert_lines(&[
        r#"{"t":"red","a":"red Ann, B 200"}"#,
        r#"{"t":"red","a":"red =Bo 200"}"#,
    ]);
}

#[test]
fn an_answer_without_its_list_fails() {
    let server = teams();
    for (team, cause) in [
        ("lacks", "no list at .data"),
        ("object", "takes an array"),
        ("error", "too costly"),
    ] {
        split(&server, &[team], &[])
            .run()
            .assert_code(1)
            .assert_stdout("")
            .assert_stderr_has(cause);
    }
}

#[test]
fn side_files_get_failed_items_and_parents_without_items() {
    let flags = [
        "--set",
        "n=.id + 1",
        "--miss",
        "404",
        "--failed",
        "f",
        "--unmatched",
        "u",
        "--stats",
        "s",
    ];
    let output = split(&teams(), &["none", "red", "lacks", "gone"], &flags).run();
    output
        .assert_code(1)
        .assert_lines(&[r#"{"t":"red","n":2}"#])
        .assert_stderr_has(":2, item 2");
    assert_eq!(
        output.dir.read_without_enrich("f"),
        "{\"t\":\"red\"}\n{\"t\":\"lacks\"}\n"
    );
    assert_eq!(
        output.dir.read("u"),
        "{\"t\":\"none\",\"n\":null}\n{\"t\":\"gone\",\"n\":null}\n"
    );
    let stats: Value = serde_json::from_str(&output.dir.read("s")).unwrap();
    assert_eq!([&stats["records"], &stats["failed"]], [5, 2], "{stats}");
}

#[test]
fn a_row_of_a_table_is_repeated_for_each_item() {
    let server = teams();
    let run = |flags: &[&str]| {
        enrich(&[&server.url("/${.t}"), "--split", ".data", "in.csv"])
            .args(flags)
            .file("in.csv", "t,note\r\nred,\"a\"\"b\"\r\nnone,c\r\n")
            .run()
    };
    run(&["--set", "name=.name"]).assert_code(0).assert_stdout(
        "t,note,name\r\nred,\"a\"\"b\",\"Ann, B\"\r\nred,\"a\"\"b\",'=Bo\r\nnone,c,\r\n",
    );
    run(&["--select", "{id}"]).assert_lines(&[r#"{"id":1.0}"#, r#"{"id":"x"}"#]);
}

#[test]
fn an_answer_that_is_not_paged_is_shared_and_cached() {
    let server = teams();
    let flags = ["--select", ".id", "--cache", "c.db", "--cache-ttl", "1d"];
    let first = split(&server, &["red"; 5000], &flags).run();
    first.assert_stdout("1.0\n\"x\"\n".repeat(5000));
    split(&server, &["red"], &flags)
        .in_dir(&first.dir)
        .run()
        .assert_lines(&["1.0", "\"x\""]);
    assert_eq!(server.count(), 1);
}

#[test]
fn parents_keep_their_order_whichever_pages_come_first() {
    let server = Server::start(|request| listing(request).after_ms(request.number as u64 * 7 % 5));
    let totals = Vec::from_iter((0..120).map(|n| n * 7 % 23));
    let records = Vec::from_iter(
        (0..)
            .zip(&totals)
            .map(|(n, total)| json!({"n": n, "total": total}).to_string()),
    );
    let mut expected = Vec::new();
    for (n, total) in totals.into_iter().enumerate() {
        let ids = (0..total).map(Some).chain((total == 0).then_some(None));
        expected.extend(ids.map(|id| format!(r#"{{"n":{n},"total":{total},"id":{}}}"#, json!(id))));
    }
    let command = || {
        enrich(&[
            &server.url("/${.total}?offset=${@offset}"),
            "--split",
            ".data",
            "--set",
            "id=.id",
        ])
        .lines(&records)
    };
    command().run().assert_code(0).assert_lines(&expected);
    assert!(server.most_in_flight() > 1);
    let output = command().arg("--unordered").run();
    let mut lines = output.assert_code(0).lines();
    lines.sort();
    expected.sort();
    assert_eq!(lines, expected);
}

#[test]
fn results_are_tied_by_the_position_that_each_carries() {
    let run = |data: Value| {
        let server = Server::always(Reply::json(json!({"data": data})));
        enrich(&[
            &server.url("/"),
            "--lookup",
            "--body",
            "${batch}",
            "-k",
            ".k",
            "--set",
            "v=.v",
        ])
        .args(&[
            "--batch",
            "9",
            "--batch-results",
            ".data",
            "--batch-match",
            "position:.index",
        ])
        .lines(&[r#"{"k":"a"}"#, r#"{"k":"b"}"#, r#"{"k":"a"}"#])
        .run()
    };
    let result = |index: i32| json!({"index": index, "v": index});
    run(json!([result(1), result(0)])).assert_lines(&[
        r#"{"k":"a","v":0}"#,
        r#"{"k":"b","v":1}"#,
        r#"{"k":"a","v":0}"#,
    ]);
    for (data, cause) in [
        (json!([result(1)]), "no result has 0 at .index"),
        (
            json!([result(1), result(1)]),
            "two results have the same .index",
        ),
        (json!([result(1), result(2)]), "no position from 0 to 1"),
    ] {
        run(data).assert_code(1).assert_stderr_has(cause);
    }
}

#[test]
fn what_cannot_work_is_refused() {
    let server = Server::never_called();
    for (flags, cause) in [
        (&["--each", "-k", ".t"][..], "--each"),
        (&["--save", "x"], "--save"),
        (&["--while", ".more"], "--while needs pages"),
        (&["-X", "POST", "--query", "p=${@page}"], "--lookup"),
        (&["--fail-when", "$record.t"], "$record"),
    ] {
        split(&server, &["red"], flags).run().assert_refused(cause);
    }
}
