//! Expressions on the answer, and `--merge`.

use serde_json::json;

use crate::support::{Command, Reply, Scratch, Server, enrich};

fn look_up(server: &Server, args: &[&str]) -> Command {
    enrich(&[&server.url("/${.k}")]).args(args)
}

fn keys(count: usize) -> Vec<String> {
    (0..count).map(|k| json!({"k": k}).to_string()).collect()
}

#[test]
fn merge_replaces_what_it_names_and_fills_the_rest() {
    let server = Server::always(Reply::json(r#"{"k":1,"status":"ok","name":"Ann","a.b":2}"#));
    let record = r#"{ "k":1, "name":null, "status":404.0 }"#;
    let run = |expression| {
        look_up(&server, &["--merge", expression])
            .lines(&[record; 9])
            .run()
    };
    run(r#"{status, plan: (.plan // "free"), "a.b"}"#)
        .assert_stderr_empty()
        .assert_lines(&[r#"{ "k":1, "name":null, "status":"ok","plan":"free","a.b":2 }"#; 9]);
    run("if .k == 2 then {status} else {name} end")
        .assert_lines(&[r#"{ "k":1, "name":"Ann", "status":404.0 }"#; 9]);
    let output = run(".");
    output
        .assert_code(0)
        .assert_lines(&[r#"{ "k":1, "name":"Ann", "status":404.0,"a.b":2 }"#; 9]);
    assert_eq!(
        output.stderr.matches("kept their own").count(),
        1,
        "{output}"
    );
    output.assert_stderr_has("9 kept their own \"status\"");
    run(".name")
        .assert_code(1)
        .assert_lines(&[record; 9])
        .assert_stderr_has("no object");
    run("{nmae}")
        .assert_code(0)
        .assert_stderr_has("9 answered with nothing");
}

#[test]
fn merge_takes_misses_text_lines_and_json_inside_a_reply() {
    let server = Server::start(|request| match request.path() {
        "/a" => Reply::json(json!({"content": "{\"mood\": \"glad\"}"})),
        _ => Reply::status(404),
    });
    let command = |expression| {
        enrich(&[
            &server.url("/${data}"),
            "--miss",
            "404",
            "--merge",
            expression,
        ])
        .lines(&["a", "b"])
    };
    command(".content | fromjson")
        .run()
        .assert_lines(&[r#"{"data":"a","mood":"glad"}"#, r#"{"data":"b"}"#]);
    command(".content | fromjson | {mood}")
        .run()
        .assert_lines(&[
            r#"{"data":"a","mood":"glad"}"#,
            r#"{"data":"b","mood":null}"#,
        ]);
}

#[test]
fn only_an_expression_that_reads_the_record_runs_for_each() {
    let server = Server::always(
        Reply::json(r#"{"price":3}"#)
            .header("X-Left", 7)
            .header("Set-Cookie", "a=b"),
    );
    let input = Vec::from_iter((0..3000).map(|n| json!({"k": 1, "n": n}).to_string()));
    let set = r#"r=[.price * $record.n, $status, $headers["x-left"], ($headers | keys | map(select(test("cookie"))))]"#;
    let output = look_up(
        &server,
        &["--set", set, "--fail-when", ".price == $record.n"],
    )
    .lines(&input)
    .run();
    for (n, record) in output.assert_code(1).records().iter().enumerate() {
        assert_eq!(
            record["r"],
            if n == 3 {
                json!(null)
            } else {
                json!([3 * n, 200, "7", []])
            }
        );
    }
    assert_eq!(server.count(), 1);
    let records = look_up(&server, &["--set", "r=(now)"])
        .lines(&input)
        .run()
        .records();
    assert!(
        records
            .iter()
            .all(|record| record["r"].is_number() && record["r"] == records[0]["r"])
    );
}

#[test]
fn pages_batches_and_conditions_take_expressions() {
    let server =
        Server::start(
            |request| match (request.query("after").as_deref(), request.repeat) {
                (_, 0) => Reply::json(r#"{"state":"queued"}"#),
                (Some(""), _) => Reply::json(r#"{"data":[{"id":1},{"id":2}],"more":true}"#),
                _ => Reply::json(r#"{"data":[{"id":3}],"more":false}"#),
            },
        );
    let pages = [
        "--next",
        "if .more then .data[-1].id else empty end",
        "--retry-when",
        r#".state | IN("queued", "running")"#,
    ];
    enrich(&[
        "-n",
        &server.url("/?after=${@cursor}"),
        "--set",
        "ids=.data | map(.id)",
        "--set",
        "all=.data[]",
    ])
    .args(&pages)
    .run()
    .assert_lines(&[r#"{"ids":[1,2,3],"all":[{"id":1},{"id":2},{"id":3}]}"#]);

    let server = Server::always(Reply::json(
        r#"{"groups":[[{"url":"/u/1","n":0}],[{"url":"/u/0","n":5}]]}"#,
    ));
    enrich(&[
        &server.url("/?ids=${batch}"),
        "-k",
        "k",
        "--batch",
        "9",
        "--batch-results",
        ".groups | flatten",
        "--batch-match",
        r#".url | split("/") | last"#,
    ])
    .args(&["--miss-when", ".n == 0", "--merge", "{n}"])
    .lines(&keys(2))
    .run()
    .assert_lines(&[r#"{"k":0,"n":5}"#, r#"{"k":1,"n":null}"#]);
}

#[test]
fn an_expression_that_always_fails_stops_the_run_and_mending_it_costs_nothing() {
    let (dir, server) = (Scratch::new(), Server::echo());
    let run = |set, count| {
        look_up(
            &server,
            &[
                "--set",
                set,
                "--cache",
                "c.db",
                "--cache-ttl",
                "1d",
                "-j",
                "1",
                "--rate",
                "500/s",
            ],
        )
        .in_dir(&dir)
        .lines(&keys(count))
        .run()
    };
    run("r=.key + 1", 5).assert_code(1);
    run("r=.key + 1", 5).assert_code(1);
    run("r=.key + 1", 300)
        .assert_code(3)
        .assert_stderr_has("failed on every answer");
    assert!(server.count() < 100, "{}", server.count());
    run("r=.key | tonumber + 1", 300).assert_code(0);
    assert_eq!(server.count(), 300);
    run(r#"r=if .key == "0" then 1 else error end"#, 300).assert_code(1);
}

#[test]
fn an_error_is_masked_before_it_is_cut() {
    let server = Server::start(|request| {
        Reply::json(json!({"text": "x".repeat(190) + request.header("Authorization").unwrap()}))
    });
    let output = look_up(
        &server,
        &[
            "-H",
            "Authorization: ${SECRETS_ENV:T}",
            "--set",
            "r=error(.text)",
            "--error-key",
            "e",
        ],
    )
    .env("T", "s3cret-0123456789abcdef")
    .lines(&keys(1))
    .run();
    output
        .assert_code(1)
        .assert_nowhere("s3cret")
        .assert_stderr_has("x***");
}
