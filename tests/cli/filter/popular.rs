//! A record whose key has come many times is finished by a scanner, which no output may show.

use std::time::Duration;

use serde_json::{Value, json};

use super::{all_enriched, echo, enriched, look_up, record, records, status_server};
use crate::support::{Command, Output, Reply, Server, enrich};

/// Sends `popular` until its answer is well known, then `lines`. The output is that of `lines`.
fn after_warming_up(command: Command, popular: &str, lines: &[String]) -> (Vec<String>, Output) {
    const ROUNDS: usize = 40;
    let mut running = command.spawn();
    for _ in 0..ROUNDS {
        running.send_line(popular);
        running.read_line();
    }
    running.send(lines.join("\n"));
    let output = running.finish();
    let written = output.lines().into_iter().skip(ROUNDS).map(str::to_owned);
    (written.collect(), output)
}

#[test]
fn records_come_out_as_they_do_with_no_reuse() {
    let lines = [
        r#"{"k":"a"}"#,
        r#" { "n" : 1.10 , "k" : "a" } "#,
        r#"{"k":"a","r":"old","z":1}"#,
        r#"{"k":"a","r":{"in":null}}"#,
        r#"{"k":"a","r":7}"#,
        r#"{"k":"a","k":"b"}"#,
        r#"{"\u006b":"a"}"#,
        r#"{"k":"\u0061"}"#,
        r#"{"k":"a","q":"other"}"#,
        r#"{"k":"a","q":null}"#,
        r#"{"k":"a","e":{"kind":"status","message":"no","status":500,"attempts":1}}"#,
        r#"{"k":"a",}"#,
        r#"{"k":"a"} x"#,
        r#"["a"]"#,
        r#"{"k":"404"}"#,
        r#"{"k":"a"}"#,
    ]
    .map(str::to_owned);
    let server = Server::start(|request| match request.last_segment().as_str() {
        "404" => Reply::status(404),
        _ => Reply::json(json!([request.target, request.text()])),
    });
    for options in [
        &["-s", "r"][..],
        &["-s", "r.in"],
        &["-s", "r", "--query", "q=${.q|or:none}"],
        &["-s", "r", "--query", "at=${@line}"],
        &["-s", "r", "--lookup", "--body", "${data}"],
        &["-s", "r", "--lookup", "--body-key", "@this"],
        &["-s", "r", "--error-key", "e"],
        &["-s", "r", "--skip-existing"],
        &["-s", "r", "--when", "!@.n"],
        &["-s", "r", "--miss", "404"],
        &["--set", "r=0", "--set", "s=@status"],
        &["--set", "r.a=0", "--set", "k=1", "--set", "r.b.0=@status"],
        &["--set", "s=0", "--set", "r.in=1", "--ignore-errors"],
        &["--select", "0", "--raw"],
    ] {
        let run = |reuse: &[&str]| {
            let command = enrich(&[&server.url("/${.k}")]).args(options).args(reuse);
            let (written, output) = after_warming_up(command, &record("a"), &lines);
            (written, output.code())
        };
        assert_eq!(run(&[]), run(&["--cache-ttl", "0"]), "{options:?}");
    }
}

#[test]
fn text_lines_keep_their_own_text() {
    let server = Server::start(echo);
    let command = look_up(&server).args(&["--match", r"^(?<k>\S+)"]);
    let (written, _) = after_warming_up(command, "a one", &["a \"two\"".into()]);
    assert_eq!(written, [r#"{"data":"a \"two\"","k":"a","r":{"key":"a"}}"#]);
}

#[test]
fn each_record_is_counted_and_failures_keep_their_place() {
    let server = status_server();
    let lines = records(["a", "a", "400", "a", "a"]);
    let command = look_up(&server).args(&["--stats", "stats"]);
    let (written, output) = after_warming_up(command, &record("a"), &lines);
    let mut expected = all_enriched(["a"; 4]);
    expected.insert(2, record(400));
    assert_eq!(written, expected);
    output.assert_code(1).assert_stderr_has("stdin:43: ");
    let stats: Value = serde_json::from_str(&output.dir.read("stats")).unwrap();
    for counts in [&stats, &stats["steps"][0]] {
        let figures = ["records", "enriched", "requests", "cache_hits"].map(|name| &counts[name]);
        assert_eq!(figures, [45, 44, 2, 43]);
    }
}

#[test]
fn a_popular_answer_expires() {
    let server = Server::start(echo);
    let mut running = look_up(&server).args(&["--cache-ttl", "500ms"]).spawn();
    let mut ask = || {
        running.send_line(&record("a"));
        assert_eq!(running.read_line(), enriched("a"));
    };
    (0..40).for_each(|_| ask());
    let before = server.count();
    std::thread::sleep(Duration::from_millis(600));
    ask();
    assert_eq!(server.count(), before + 1);
}

#[test]
fn a_checkpoint_covers_every_popular_record() {
    let server = Server::start(echo);
    let keys = || (0..200_000).map(|number| number % 3);
    let command = || look_up(&server).args(&["--resume", "-o", "out", "in"]);
    let input = records(keys()).join("\n") + "\n";
    let first = command().file("in", &input).run();
    let again = || command().in_dir(&first.assert_code(0).dir);

    again()
        .file("in", input.clone() + &record(0))
        .run()
        .assert_code(0);
    assert!(
        first
            .dir
            .read("out")
            .lines()
            .eq(all_enriched(keys().chain([0])))
    );

    let near_the_end = input.rfind('2').unwrap();
    let changed = format!("{}0{}", &input[..near_the_end], &input[near_the_end + 1..]);
    again()
        .file("in", changed + &record(0))
        .run()
        .assert_refused("the input has changed");
}

#[test]
fn every_shape_of_job_writes_the_same_files_with_and_without_reuse() {
    let server = Server::start(|request| match request.last_segment().as_str() {
        "3" => Reply::status(404),
        "4" => Reply::status(400),
        key => Reply::json(json!({"key": key, "n": key.len()})),
    });
    let http = |key: &str, each: bool, target: &str| {
        let options = json!({"url": server.url("/${data}"), "each": each, "miss": 404});
        json!({"type": "http", "settings": {"key": key, "set_key": target, "options": options}})
    };
    let config = json!([
    http("k", false, "!metadata first"),
    {"type": "copy", "settings": {"key": "!metadata first.key", "set_key": "in.key"}},
    {"type": "route", "settings": {"when": "@.in.key == '2'", "options": {"path": "routed"}}},
    http("list", true, "in.all"),
    {"type": "delete", "settings": {"key": "pad"}},
    ]);
    // The padding spreads the records over many chunks, so that later ones find answers shared.
    let pad = "x".repeat(8000);
    let record = |n: usize| {
        json!({"k": n % 7, "pad": pad, "in": {}, "list": [n % 3, null, n % 11]}).to_string()
    };
    let input: Vec<_> = (0..400).map(record).collect();
    let files = ["out", "failed", "unmatched", "routed"];
    let run = |reuse: &[&str]| {
        let command = enrich(&[
            "--config",
            "c.json",
            "-o",
            "out",
            "--failed",
            "failed",
            "--unmatched",
            "unmatched",
            "--log",
            "log",
        ]);
        let output = command
            .args(reuse)
            .file("c.json", config.to_string())
            .lines(&input)
            .run();
        assert_eq!(
            output
                .assert_code(1)
                .dir
                .read("log")
                .matches("\"event\":\"outcome\"")
                .count(),
            input.len()
        );
        files.map(|name| output.dir.read(name))
    };
    let reused = run(&[]);
    assert!(reused.iter().all(|file| !file.is_empty()));
    assert!(reused == run(&["--cache-ttl", "0"]));
}

#[test]
fn equal_records_fail_alike_whoever_has_the_answer() {
    let server = Server::always(Reply::json(r#"{"o":{},"n":2}"#));
    let output = enrich(&[
        &server.url("/${.k}"),
        "--set",
        "r=o",
        "--set",
        "r.z=n",
        "-q",
    ])
    .stdin("{\"k\":1}\n{\"k\":1,\"r\":1}\n".repeat(60_000))
    .run();
    output
        .assert_code(1)
        .assert_stdout("{\"k\":1,\"r\":{\"z\":2}}\n{\"k\":1,\"r\":1}\n".repeat(60_000));
}
