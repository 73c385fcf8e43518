//! The `split` step, which makes records of an array that the record has.

use serde_json::{Value, json};

use super::{RESUME, batches, configured, http, http_when, lines_of, step};
use crate::support::{Command, Reply, Scratch, Server};

fn split(key: &str, set_key: &str) -> Value {
    step("split", json!({"key": key, "set_key": set_key}))
}

fn run(steps: &[Value]) -> Command {
    configured(&Scratch::new(), steps)
}

#[test]
fn an_element_replaces_its_record_or_is_set_in_a_copy() {
    let input = [r#"{"a":[ {"n":1.10}, null, "x" ],"b":0}"#];
    for (key, set_key, written) in [
        ("a", "", [r#"{"n":1.10}"#, "null", r#""x""#]),
        (".a[]", "", [r#"{"n":1.10}"#, "null", r#""x""#]),
        (
            ".a | map(type)",
            "",
            [r#""object""#, r#""null""#, r#""string""#],
        ),
        (
            "a",
            "a",
            [
                r#"{"a":{"n":1.10},"b":0}"#,
                r#"{"a":null,"b":0}"#,
                r#"{"a":"x","b":0}"#,
            ],
        ),
    ] {
        run(&[split(key, set_key)])
            .lines(&input)
            .run()
            .assert_code(0)
            .assert_stderr_empty()
            .assert_lines(&written);
    }
}

#[test]
fn a_record_without_elements_is_never_lost_in_silence() {
    let input = [r#"{"a":[1]}"#, r#"{"a":[]}"#, r#"{"b":1}"#, r#"{"a":7}"#];
    run(&[split("a", "a")])
        .lines(&input)
        .run()
        .assert_code(1)
        .assert_stderr_has("1 had an empty array")
        .assert_stderr_has("stdin:4: cannot split: a is not an array")
        .assert_lines(&[r#"{"a":1}"#, r#"{"a":null}"#, input[2], input[3]]);
    let output = run(&[split("a", "")])
        .args(&["--failed", "f", "--unmatched", "u"])
        .lines(&input)
        .run();
    output.assert_code(1).assert_lines(&["1", input[2]]);
    assert_eq!(lines_of(&output.dir, "u"), [input[1]]);
    assert_eq!(lines_of(&output.dir, "f"), [input[3]]);
}

#[test]
fn splits_nest_keep_metadata_and_may_be_conditional() {
    let steps = [
        step("copy", json!({"key": "id", "set_key": "!metadata id"})),
        split("a", ""),
        step("split", json!({"key": "b", "when": "$metadata.id == 1"})),
        step("copy", json!({"key": "!metadata id", "set_key": "of"})),
    ];
    run(&steps)
        .lines(&[
            r#"{"id":1,"a":[{"b":[{},{}]},{"b":[{}]}]}"#,
            r#"{"id":2,"a":[{"b":[0]}]}"#,
        ])
        .run()
        .assert_code(0)
        .assert_lines(&[
            r#"{"of":1}"#,
            r#"{"of":1}"#,
            r#"{"of":1}"#,
            r#"{"b":[0],"of":2}"#,
        ]);
}

#[test]
fn a_cell_is_split_into_rows() {
    let server = Server::echo();
    let lookup = http(json!({"url": server.url("/${.tag}"), "set": {"r": ".key"}}));
    run(&[split(r#".tags | split(";")"#, "tag"), lookup])
        .arg("in.csv")
        .file("in.csv", "id,tags\n1,a;b\n2,a\n")
        .run()
        .assert_code(0)
        .assert_stdout("id,tags,tag,r\n1,a;b,a,a\n1,a;b,b,b\n2,a,a,a\n");
    assert_eq!(server.count(), 2);
}

#[test]
fn the_items_of_several_records_share_a_batch() {
    let server = Server::start(|request| Reply::json(request.text()));
    let lookup = http(json!({
        "url": server.url("/"), "lookup": true, "set": {"v": "."}, "body": "${batch}",
        "batch": 9, "batch_item": "${.k}", "batch_match": "position", "batch_wait": "1h",
    }));
    run(&[split("k", "k"), lookup])
        .lines(&[r#"{"k":[1,2]}"#, r#"{"k":[2,3]}"#])
        .run()
        .assert_code(0)
        .assert_lines(&[1, 2, 2, 3].map(|key| json!({"k": key, "v": key}).to_string()));
    assert_eq!(batches(&server), [[1, 2, 3]]);
}

#[test]
fn a_run_that_is_stopped_after_every_write_sends_each_once() {
    let (server, dir) = (Server::echo(), Scratch::new());
    let post = json!({"url": server.url("/${.a}"), "method": "POST"});
    let steps = [
        split("a", "a"),
        split("a", "a"),
        http_when(".a != null", post),
    ];
    let job = || {
        configured(&dir, &steps)
            .args(&["--max-requests", "1"])
            .args(&RESUME)
            .lines(&[r#"{"a":[[1,2],[],[2]]}"#, r#"{"a":[[3,4]]}"#])
    };
    for code in [3, 3, 3, 3, 0] {
        job().run().assert_code(code);
    }
    assert_eq!(server.targets(), ["/1", "/2", "/2", "/3", "/4"]);
    let written = ["1", "2", "null", "2", "3", "4"].map(|item| format!(r#"{{"a":{item}}}"#));
    assert_eq!(lines_of(&dir, "out"), written);
}

#[test]
fn a_limit_counts_items_and_a_resumed_run_goes_on_among_them() {
    let dir = Scratch::new();
    let job = || {
        configured(&dir, &[split("a", "")])
            .args(&RESUME)
            .lines(&[r#"{"a":[1,2]}"#, r#"{"a":[3,4,5]}"#])
    };
    job().args(&["--limit", "3"]).run().assert_code(0);
    assert_eq!(lines_of(&dir, "out"), ["1", "2", "3"]);
    job().run().assert_code(0);
    assert_eq!(lines_of(&dir, "out"), ["1", "2", "3", "4", "5"]);
}

#[test]
fn a_run_that_sends_nothing_knows_the_items() {
    let server = Server::never_called();
    let steps = [split("a", ""), http(json!({"url": server.url("/${data}")}))];
    let command = |flag| run(&steps).arg(flag).lines(&[r#"{"a":[1,2,1]}"#]).run();
    assert_eq!(command("--dry-run").assert_code(0).lines().len(), 2);
    let estimate = command("--estimate").records().remove(0);
    assert_eq!(estimate["requests"], 2);
    assert_eq!(estimate["bound"], "exact");
}

#[test]
fn a_split_without_a_key_is_refused() {
    run(&[step("split", json!({}))])
        .arg("-n")
        .run()
        .assert_refused("`key` is missing");
}
