//! Taking records out of the stream: `--unmatched` and the `route` step.

use serde_json::{Value, json};

use super::{configured, lookup, step};
use crate::support::{Latch, Reply, Scratch, Server, enrich, wait_until};

fn route(when: &str, path: &str) -> Value {
    step("route", json!({"when": when, "options": {"path": path}}))
}

#[test]
fn unmatched_takes_misses_and_records_with_a_source_that_found_nothing() {
    let server = Server::start(|request| match request.path() {
        "/both" => Reply::json(r#"{"a":1,"b":null}"#),
        "/one" => Reply::json(r#"{"a":1}"#),
        "/gone" => Reply::status(404),
        _ => Reply::status(400),
    });
    let output = enrich(&[
        &server.url("/${.k}"),
        "--set",
        "a=a",
        "--set",
        "b=b",
        "--miss",
        "404",
        "--unmatched",
        "rest",
    ])
    .lines(&[
        r#"{"k":"one"}"#,
        r#"{"k":"both"}"#,
        r#"{"k":"gone"}"#,
        "{}",
        r#"{"k":"bad"}"#,
    ])
    .run();
    output
        .assert_code(1)
        .assert_lines(&[r#"{"k":"both","a":1,"b":null}"#, "{}", r#"{"k":"bad"}"#]);
    assert_eq!(
        output.dir.read("rest"),
        "{\"k\":\"one\",\"a\":1,\"b\":null}\n{\"k\":\"gone\",\"a\":null,\"b\":null}\n"
    );
}

#[test]
fn a_routed_record_keeps_earlier_work_and_takes_no_more_steps() {
    let server = Server::echo();
    let mark = step("insert", json!({"set_key": "m", "options": {"value": 0}}));
    let config = json!([
        mark,
        route("@.k == 3", "out"),
        route("@.k < 2", "./out"),
        lookup(server.url("/${.k}"), "a")
    ]);
    let output = configured(config)
        .lines(&[r#"{"k":1}"#, r#"{"k":2}"#, r#"{"k":3}"#])
        .run();
    output
        .assert_code(0)
        .assert_lines(&[r#"{"k":2,"m":0,"a":{"key":"2"}}"#]);
    assert_eq!(
        output.dir.read("out"),
        "{\"k\":1,\"m\":0}\n{\"k\":3,\"m\":0}\n"
    );
    assert_eq!(server.targets(), ["/2"]);
}

#[test]
fn a_route_cannot_write_over_an_input_the_config_or_another_output() {
    for (path, flags) in [
        ("in.jsonl", &[][..]),
        ("pipeline.json", &[]),
        ("out", &["-o", "out"]),
        ("out", &["--failed", "./out"]),
    ] {
        let config = route("@.k", path).to_string();
        let output = configured(&config)
            .args(flags)
            .arg("in.jsonl")
            .file("in.jsonl", "{\"k\":1}\n")
            .run();
        output.assert_refused(path);
        assert_eq!(
            [
                output.dir.read("in.jsonl"),
                output.dir.read("pipeline.json")
            ],
            ["{\"k\":1}\n", &config]
        );
    }
}

#[test]
fn a_dry_run_writes_no_route_and_saves_no_file() {
    let server = Server::never_called();
    let save = step(
        "http",
        json!({"options": {"url": server.url("/${.k}"), "save": "dir/${.k}"}}),
    );
    let output = configured(json!([route("@.k == 1", "kept"), save]))
        .arg("--dry-run")
        .file("kept", "earlier\n")
        .lines(&[r#"{"k":1}"#, r#"{"k":2}"#])
        .run();
    assert_eq!(output.assert_code(0).records().len(), 1);
    assert_eq!(output.dir.files(), ["kept", "pipeline.json"]);
    assert_eq!(output.dir.read("kept"), "earlier\n");
}

/// A flow that saves each body, and spreads its records over three outputs.
fn spreading(server: &Server) -> Scratch {
    let options = json!({"url": server.url("/${.k}"), "save": "${@match}/${.k}.json", "set": {"n": "n", "file": "@path"}});
    let config = json!([
        step("http", json!({"options": options})),
        route("@.n > 20", "large")
    ]);
    let dir = Scratch::new();
    dir.write("pipeline.json", config.to_string());
    dir.write(
        "in",
        (0..30)
            .map(|k| format!("{{\"k\":{k}}}\n"))
            .collect::<String>(),
    );
    dir
}

const RESUMABLE: [&str; 8] = [
    "--config",
    "pipeline.json",
    "in",
    "-o",
    "out",
    "--unmatched",
    "rest",
    "--resume",
];

#[test]
fn after_a_crash_every_output_and_saved_file_ends_as_in_an_unbroken_run() {
    let latch = Latch::new();
    let held = latch.clone();
    let server = Server::start(
        move |request| match request.last_segment().parse().unwrap() {
            25 => Reply::json(r#"{"n":25}"#).held(&held),
            k if k % 3 == 0 => Reply::json("{}"),
            k => Reply::json(json!({"n": k})),
        },
    );
    let (broken, unbroken) = (spreading(&server), spreading(&server));
    let running = broken.enrich(&RESUMABLE).spawn();
    wait_until("the records before the held one", || {
        broken.exists("rest") && broken.read("rest").contains(r#""k":24"#)
    });
    running.kill();
    latch.release();
    broken.enrich(&RESUMABLE).run().assert_code(0);
    unbroken.enrich(&RESUMABLE).run().assert_code(0);

    assert_eq!(broken.files(), unbroken.files());
    assert_eq!(
        ["out", "rest", "large"].map(|name| unbroken.read(name).lines().count()),
        [14, 10, 6]
    );
    for name in unbroken
        .files()
        .iter()
        .filter(|name| !name.starts_with("out."))
    {
        assert_eq!(broken.read(name), unbroken.read(name), "{name}");
    }
}

#[test]
fn resume_refuses_a_changed_step_but_not_a_changed_layout_or_pace() {
    let server = Server::sequence([Reply::json("1"), Reply::status(400), Reply::json("2")]);
    let config = |value: u8, rate: &str| {
        let options = json!({"url": server.url("/${.k}"), "rate": rate, "jobs": 1});
        json!([
            step("http", json!({"set_key": "a", "options": options})),
            step(
                "insert",
                json!({"set_key": "v", "options": {"value": value}})
            )
        ])
    };
    let dir = Scratch::new();
    let run = |config: Value| {
        dir.write("in", "{\"k\":1}\n{\"k\":2}\n")
            .write("c.json", format!("{config:#}"));
        dir.enrich(&[
            "--config",
            "c.json",
            "in",
            "-o",
            "out",
            "--resume",
            "--max-failures",
            "1",
        ])
        .run()
    };
    run(config(1, "100/s")).assert_code(3);
    run(config(2, "100/s")).assert_code(2);
    run(json!({"processors": config(1, "200/s")})).assert_code(0);
    assert_eq!(
        dir.read("out"),
        "{\"k\":1,\"a\":1,\"v\":1}\n{\"k\":2,\"a\":2,\"v\":1}\n"
    );
}
