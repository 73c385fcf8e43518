//! The editing steps, metadata, and what a failure does to later steps.

use serde_json::{Value, json};

use super::{configured, lookup, step};
use crate::support::{Reply, Server};

#[track_caller]
fn gives(config: Value, input: &str, expected: &str) {
    configured(config)
        .lines(&[input])
        .run()
        .assert_code(0)
        .assert_lines(&[expected]);
}

fn copy(key: Option<&str>, set_key: Option<&str>) -> Value {
    step("copy", json!({"key": key, "set_key": set_key}))
}

fn insert(set_key: &str, value: Value) -> Value {
    step(
        "insert",
        json!({"set_key": set_key, "options": {"value": value}}),
    )
}

#[test]
fn copy_moves_between_keys_and_data() {
    gives(
        copy(Some("a"), Some("b.c")),
        r#"{"a": 1.10}"#,
        r#"{"a": 1.10,"b":{"c":1.10}}"#,
    );
    gives(
        copy(Some("a"), Some("l.-1")),
        r#"{"a":2,"l":[1]}"#,
        r#"{"a":2,"l":[1,2]}"#,
    );
    gives(
        copy(Some("$.l[*].n"), Some("l")),
        r#"{"l":[{"n":1},{"n":2}]}"#,
        r#"{"l":[1,2]}"#,
    );
    gives(copy(Some("a"), None), r#"{"a":"x \"y\""}"#, r#"x "y""#);
    gives(copy(Some("a"), None), r#"{"a":{"n":1e3}}"#, r#"{"n":1e3}"#);
    gives(
        copy(None, Some("all")),
        r#"{"a":1}"#,
        r#"{"a":1,"all":{"a":1}}"#,
    );
    gives(
        json!([
            copy(None, Some("!metadata line")),
            copy(Some("!metadata"), None)
        ]),
        "a text",
        r#"{"line":"a text"}"#,
    );
}

#[test]
fn copy_and_delete_of_a_missing_key_change_nothing() {
    for config in [
        copy(Some("x"), Some("a")),
        copy(Some("x"), None),
        step("delete", json!({"key": "x.y"})),
    ] {
        gives(config, r#"{ "a" : 1 }"#, r#"{ "a" : 1 }"#);
    }
}

#[test]
fn insert_sets_json_or_a_template() {
    for value in [
        json!(null),
        json!(""),
        json!(false),
        json!({"a": null, "b": "", "c": "${.a}"}),
    ] {
        gives(
            insert("v", value.clone()),
            "{}",
            &json!({"v": value}).to_string(),
        );
    }
    let record = r#"{"a":"\"${.b}","b":1"#;
    gives(
        insert("v", json!("${.a}/${.b}/${@line}/$${x}")),
        &format!("{record}}}"),
        &format!(r#"{record},"v":"\"${{.b}}/1/1/${{x}}"}}"#),
    );
}

#[test]
fn insert_never_writes_a_secret() {
    let output = configured(insert("v", json!("${SECRETS_ENV:TOKEN}")))
        .env("TOKEN", "hunter2hunter2")
        .lines(&["{}"])
        .run();
    output.assert_nowhere("hunter2");
}

#[test]
fn delete_removes_members_and_elements() {
    let delete = |key| step("delete", json!({"key": key}));
    gives(delete("a"), r#"{"a":1,"b":1.10,"a":2}"#, r#"{"b":1.10}"#);
    gives(delete("l.1"), r#"{"l":[1,2,3]}"#, r#"{"l":[1,3]}"#);
    gives(
        delete("id.orig_h"),
        r#"{"id.orig_h":"x","b":1}"#,
        r#"{"b":1}"#,
    );
}

#[test]
fn metadata_reaches_a_later_url_header_body_and_condition_but_not_the_output() {
    let first = Server::start(|request| {
        Reply::json(json!({"id": format!("{} 1", request.last_segment()), "unused": "hidden"}))
    });
    let second = Server::always(Reply::json("true"));
    let is_a = step(
        "strings",
        json!({"key": "!metadata user.id", "options": {"type": "starts_with", "expression": "a"}}),
    );
    let options = json!({
        "url": second.url("/${!metadata user.id}"),
        "headers": {"X-Id": "${!metadata user.id}"},
        "body": r#"{"id":${!metadata user.id}}"#,
    });
    let config = json!([
        lookup(first.url("/${.k}"), "!metadata user"),
        step(
            "http",
            json!({"set_key": "sent", "options": options, "condition": {"operator": "all", "inspectors": [is_a]}})
        ),
        copy(Some("!metadata user.id"), Some("id")),
    ]);
    configured(config)
        .lines(&[r#"{"k":"a"}"#, r#"{"k":"b"}"#, "{}"])
        .run()
        .assert_code(0)
        .assert_lines(&[
            r#"{"k":"a","sent":true,"id":"a 1"}"#,
            r#"{"k":"b","id":"b 1"}"#,
            "{}",
        ])
        .assert_nowhere("hidden");
    let request = second.only_request();
    assert_eq!(
        (&*request.target, request.header("X-Id"), request.text()),
        ("/a%201", Some("a 1"), r#"{"id":"a 1"}"#)
    );
}

#[test]
fn metadata_leaves_a_text_line_as_it_was() {
    let server = Server::echo();
    let config = json!([
        lookup(server.url("/${data}"), "!metadata a"),
        lookup(server.url("/then/${!metadata a.key}"), "!metadata b")
    ]);
    gives(config, "word", "word");
    assert_eq!(server.targets(), ["/word", "/then/word"]);
}

#[test]
fn metadata_outlives_a_replaced_record() {
    let server = Server::echo();
    let replace = step(
        "http",
        json!({"key": "k", "options": {"url": server.url("/${data}")}}),
    );
    let config = json!([
        copy(Some("n"), Some("!metadata n")),
        replace,
        copy(Some("!metadata n"), Some("n"))
    ]);
    gives(config, r#"{"k":"a","n":1}"#, r#"{"key":"a","n":1}"#);
}

#[test]
fn a_records_uuid_is_the_same_in_every_step_and_in_the_log() {
    let server = Server::echo();
    let config = json!([
        lookup(server.url("/${.k}/${@uuid}"), "echo"),
        insert("id", json!("${@uuid}"))
    ]);
    let output = configured(config)
        .args(&["--log", "log"])
        .lines(&[r#"{"k":1}"#, r#"{"k":2}"#])
        .run();
    let records = output.assert_code(0).records();
    assert_ne!(records[0]["id"], records[1]["id"]);
    for record in &records {
        assert_eq!(record["echo"]["key"], record["id"]);
        assert!(
            output
                .dir
                .read("log")
                .contains(record["id"].as_str().unwrap())
        );
    }
}

fn failing_on_bad() -> Server {
    Server::start(|request| match &*request.last_segment() {
        "bad" => Reply::status(400),
        _ => Reply::json("1"),
    })
}

#[test]
fn a_failed_record_takes_no_more_steps_and_keeps_its_answers_unless_it_is_set_aside() {
    let (server, later) = (failing_on_bad(), Server::echo());
    let config = json!([
        insert("early", json!(1)),
        lookup(server.url("/${.k}"), "a"),
        lookup(later.url("/${.k}"), "!metadata b")
    ]);
    let job = || configured(&config).lines(&[r#"{"k":"bad"}"#, r#"{"k":"ok"}"#]);
    job()
        .run()
        .assert_code(1)
        .assert_lines(&[r#"{"k":"bad","early":1}"#, r#"{"k":"ok","early":1,"a":1}"#]);
    assert_eq!(later.targets(), ["/ok"]);
    let output = job().args(&["--failed", "failed"]).run();
    assert_eq!(
        output.assert_code(1).dir.read("failed"),
        "{\"k\":\"bad\"}\n"
    );
}

#[test]
fn ignore_errors_lets_a_record_go_on_with_its_earlier_work() {
    let server = failing_on_bad();
    let mut tolerant = lookup(server.url("/${.k}"), "a");
    tolerant["settings"]["ignore_errors"] = true.into();
    let into_a_scalar = step(
        "copy",
        json!({"key": "k", "set_key": "k.x", "ignore_errors": true}),
    );
    let config = json!([
        insert("early", json!(1)),
        tolerant,
        into_a_scalar,
        insert("late", json!(2))
    ]);
    gives(
        config,
        r#"{"k":"bad"}"#,
        r#"{"k":"bad","early":1,"late":2}"#,
    );
}

#[test]
fn stats_and_log_tell_the_steps_apart() {
    let (first, second) = (failing_on_bad(), Server::echo());
    let output = configured(json!([
        lookup(first.url("/${.k}"), "a"),
        lookup(second.url("/same"), "b")
    ]))
    .args(&["--stats", "stats", "--log", "log"])
    .lines(&[r#"{"k":"x"}"#, r#"{"k":"bad"}"#, r#"{"k":"y"}"#])
    .run();
    output.assert_code(1);
    let stats: Value = serde_json::from_str(&output.dir.read("stats")).unwrap();
    let figures = |of: &Value| {
        ["records", "enriched", "failed", "requests", "cache_hits"]
            .map(|name| of[name].as_u64().unwrap())
    };
    assert_eq!(figures(&stats), [3, 2, 1, 4, 1]);
    assert_eq!(figures(&stats["steps"][0]), [3, 2, 1, 3, 0]);
    assert_eq!(figures(&stats["steps"][1]), [2, 2, 0, 1, 1]);

    let log = output.dir.read("log");
    let step_of = |server: &Server| {
        let line = log
            .lines()
            .find(|line| line.contains(&server.origin()))
            .unwrap();
        serde_json::from_str::<Value>(line).unwrap()["step"].clone()
    };
    assert_ne!(step_of(&first), step_of(&second));
}

#[test]
fn substation_s_move_and_drop_run_and_a_pipeline_s_condition_is_tested_once() {
    let is_there = |key| json!({"operator": "all", "inspectors": [{"type": "length", "settings": {"key": key, "options": {"type": "greater_than", "value": 0}}}]});
    let pipeline = |condition: Value, steps: Value| {
        step(
            "pipeline",
            json!({"condition": condition, "key": null, "options": {"processors": steps, "anything": null}}),
        )
    };
    let copy = |key: Option<&str>, set_key: Option<&str>| {
        step("copy", json!({"key": key, "set_key": set_key}))
    };
    let config = json!([
        step("drop", json!({"condition": is_there("junk")})),
        pipeline(
            is_there("a"),
            json!([
                copy(Some("a"), Some("b")),
                step("delete", json!({"key": "a"})),
                insert("moved", json!(true))
            ])
        ),
        pipeline(
            Value::Null,
            json!([
                copy(None, Some("!metadata move")),
                copy(Some("!metadata __null"), None),
                copy(Some("!metadata move"), Some("event"))
            ])
        ),
    ]);
    configured(config)
        .lines(&[r#"{"a":1}"#, r#"{"junk":1}"#, r#"{"c":1}"#])
        .run()
        .assert_code(0)
        .assert_stderr_empty()
        .assert_lines(&[r#"{"event":{"b":1,"moved":true}}"#, r#"{"event":{"c":1}}"#]);
}

/// An object that is large and is searched often gets an index, which every edit must keep true.
#[test]
fn many_steps_find_the_members_of_a_wide_record() {
    let copy = |key: &str, set_key: &str| step("copy", json!({"key": key, "set_key": set_key}));
    let mut steps = Vec::new();
    for n in 0..100 {
        steps.push(copy(&format!("m{n}"), &format!("new{n}")));
        steps.push(copy(&format!("new{n}"), "last"));
        if n == 50 {
            steps.push(step("delete", json!({"key": "m0"})));
        }
    }
    steps.push(copy("twice", "last"));
    steps.push(copy("é", "twice"));
    let members = |name: &str, numbers: &[u32]| {
        String::from_iter(numbers.iter().map(|n| format!(r#""{name}{n}":{n},"#)))
    };
    let ascending = Vec::from_iter(0..100);
    let descending = Vec::from_iter((0..100).rev());
    let (mut records, mut expected) = (Vec::new(), Vec::new());
    for order in [&ascending, &descending, &ascending] {
        let own = members("m", order);
        records.push(format!(r#"{{"twice":1,{own}"\u00e9":3,"twice":2}}"#));
        let kept = own.replace(r#""m0":0,"#, "");
        let new = members("new", &ascending[1..]);
        let new = new.trim_end_matches(',');
        expected.push(format!(
            r#"{{"twice":1,{kept}"\u00e9":3,"twice":3,"new0":0,"last":2,{new}}}"#
        ));
    }
    configured(json!(steps))
        .lines(&records)
        .run()
        .assert_code(0)
        .assert_lines(&expected);
}
