//! Answers, misses and failures: where each record goes, and the exit code.

use serde_json::json;

use super::{all_enriched, echo, enriched, look_up, record, records, status_server};
use crate::support::{Reply, Scratch, Server, enrich};

/// What becomes of a record that gets each status: `answer`, `miss` or `failure`.
fn outcomes<const N: usize>(statuses: [u16; N], args: &[&str]) -> Vec<&'static str> {
    let output = look_up(&status_server())
        .args(args)
        .lines(&records(statuses))
        .run();
    let outcome = |record: &serde_json::Value| match record.get("r") {
        None => "failure",
        Some(value) if value.is_null() => "miss",
        Some(_) => "answer",
    };
    let outcomes: Vec<_> = output.records().iter().map(outcome).collect();
    output.assert_code(outcomes.contains(&"failure").into());
    outcomes
}

#[test]
fn statuses_are_judged_by_class_and_an_exact_one_outranks_its_class() {
    assert_eq!(
        outcomes([200, 206, 400, 404], &[]),
        ["answer", "answer", "failure", "failure"]
    );
    assert_eq!(
        outcomes([400, 404, 410], &["--accept", "404,410"]),
        ["failure", "answer", "answer"]
    );
    assert_eq!(
        outcomes([400, 404, 410], &["--miss", "404", "--miss", "410"]),
        ["failure", "miss", "miss"]
    );
    assert_eq!(
        outcomes(
            [400, 404, 410],
            &["--accept", "4xx", "--miss", "404", "--fail-on", "400"]
        ),
        ["failure", "miss", "answer"]
    );
    assert_eq!(
        outcomes(
            [200, 201, 202],
            &["--fail-on", "2xx", "--accept", "200,202"]
        ),
        ["answer", "failure", "answer"]
    );
    assert_eq!(
        outcomes([200, 404, 500], &["--accept", "all"]),
        ["answer"; 3]
    );
}

#[test]
fn not_found_can_be_an_answer_while_a_bad_request_fails() {
    let server = status_server();
    let output = look_up(&server)
        .args(&["--accept", "404", "--error-key", "err"])
        .lines(&records([200, 404, 400]))
        .run();
    assert_eq!(
        output.assert_code(1).lines()[..2],
        [
            r#"{"k":"200","r":{"status":200}}"#,
            r#"{"k":"404","r":{"status":404}}"#
        ]
    );
    let failed = &output.records()[2];
    assert_eq!(
        failed["err"]
            .as_object()
            .unwrap()
            .keys()
            .collect::<Vec<_>>(),
        ["kind", "message", "status", "attempts"]
    );
    assert_eq!(
        [&failed["err"]["status"], &failed["err"]["attempts"]],
        [400, 1]
    );
    assert_eq!(failed.get("r"), None);
    assert_eq!(server.count(), 3);
}

#[test]
fn a_miss_sent_as_200_is_stored_as_it_is() {
    let server = Server::always(Reply::json(r#"{"error":"no match"}"#));
    look_up(&server)
        .lines(&[record("a")])
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"k":"a","r":{"error":"no match"}}"#]);
}

#[test]
fn a_miss_sets_null_for_every_source_in_the_body() {
    let server = status_server();
    enrich(&[
        &server.url("/${.k}"),
        "--miss",
        "404",
        "--set",
        "a=status",
        "--set",
        "b=@body",
    ])
    .lines(&[record(404)])
    .run()
    .assert_code(0)
    .assert_lines(&[r#"{"k":"404","a":null,"b":null}"#]);
}

#[test]
fn a_failed_record_is_left_out_where_the_response_would_replace_it() {
    let server = status_server();
    enrich(&[&server.url("/${data}")])
        .lines(&["a", "400", "b"])
        .run()
        .assert_code(1)
        .assert_lines(&[r#"{"key":"a"}"#, r#"{"key":"b"}"#]);
}

#[test]
fn a_failed_side_effect_leaves_the_record_in_the_stream() {
    let server = status_server();
    let input = records(["a", "400", "b"]);
    enrich(&[&server.url("/${.k}"), "-X", "POST"])
        .lines(&input)
        .run()
        .assert_code(1)
        .assert_lines(&input);
}

#[test]
fn a_record_that_fails_halfway_through_its_sets_is_written_as_read() {
    let server = Server::echo();
    enrich(&[&server.url("/${.k}"), "--set", "a=key", "--set", "a.c=key"])
        .lines(&[record("a")])
        .run()
        .assert_code(1)
        .assert_lines(&[record("a")]);
}

#[test]
fn a_record_with_no_room_for_the_answer_costs_no_request() {
    let server = Server::never_called();
    let input = [r#"{"k":"a","b":1}"#];
    enrich(&[&server.url("/${.k}"), "--set", "a=key", "--set", "b.c=key"])
        .lines(&input)
        .run()
        .assert_code(1)
        .assert_lines(&input);
}

#[test]
fn a_record_that_succeeds_when_fed_back_loses_its_old_error() {
    let server = Server::start(|request| {
        if request.number == 0 {
            Reply::status(400)
        } else {
            echo(request)
        }
    });
    let command = || look_up(&server).args(&["--error-key", "err"]);
    let first = command().lines(&[record("a")]).run();
    first.assert_code(1);
    command()
        .stdin(first.stdout)
        .run()
        .assert_code(0)
        .assert_lines(&[enriched("a")]);
}

#[test]
fn error_key_describes_a_failure_that_has_no_status() {
    let server = Server::always(Reply::reset());
    let output = look_up(&server)
        .args(&["--error-key", "meta.err", "--retries", "1"])
        .lines(&[record("a")])
        .run();
    let error = &output.assert_code(1).records()[0]["meta"]["err"];
    assert_eq!(
        [&error["status"], &error["attempts"]],
        [&json!(null), &json!(2)]
    );
    assert!(
        error["kind"].is_string() && error["message"].is_string(),
        "{output}"
    );
}

#[test]
fn error_key_does_not_lose_a_line_that_cannot_hold_it() {
    let server = Server::never_called();
    let output = look_up(&server)
        .args(&["--error-key", "err"])
        .lines(&["{broken"])
        .run();
    assert!(output.assert_code(1).text().contains("{broken"), "{output}");
}

#[test]
fn failed_records_go_to_a_file_that_can_be_fed_back() {
    let server = Server::start(|request| {
        if request.path() == "/b" && request.repeat == 0 {
            Reply::status(400)
        } else {
            echo(request)
        }
    });
    let dir = Scratch::new();
    let command = || {
        dir.enrich(&[
            &server.url("/${.k}"),
            "--match",
            "^(?<k>.)",
            "--set",
            "r=key",
        ])
    };
    command()
        .args(&["--failed", "failed"])
        .lines(&["a 1", "b 2"])
        .run()
        .assert_code(1)
        .assert_lines(&[r#"{"data":"a 1","k":"a","r":"a"}"#]);
    assert_eq!(dir.read("failed"), "b 2\n");
    command()
        .arg("failed")
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"data":"b 2","k":"b","r":"b"}"#]);
}

#[test]
fn the_failed_file_takes_records_as_they_were_read() {
    let server = status_server();
    let output = look_up(&server)
        .args(&["--failed", "failed"])
        .lines(&[r#"{ "k": 400 }"#, "{broken", &record("a")])
        .run();
    output.assert_code(1).assert_lines(&[enriched("a")]);
    assert_eq!(output.dir.read("failed"), "{ \"k\": 400 }\n{broken\n");
}

#[test]
fn an_error_set_in_the_failed_file_goes_when_the_record_succeeds() {
    let server = Server::start(echo);
    let refusing = Server::always(Reply::status(400));
    let options = ["--failed", "failed", "--error-key", "err"];
    let first = look_up(&refusing)
        .args(&options)
        .lines(&[record("a")])
        .run();
    let failed = first.assert_code(1).dir.read("failed");
    assert!(failed.starts_with(r#"{"k":"a","err":{"kind":"#), "{failed}");
    look_up(&server)
        .args(&options)
        .lines(&[failed.trim_end()])
        .run()
        .assert_code(0)
        .assert_lines(&[enriched("a")]);
}

#[test]
fn ignore_errors_keeps_the_exit_code_at_zero() {
    let server = status_server();
    look_up(&server)
        .arg("--ignore-errors")
        .lines(&[record(400), "{broken".into(), record("a")])
        .run()
        .assert_code(0)
        .assert_lines(&[record(400), "{broken".into(), enriched("a")]);
}

#[test]
fn the_nth_failure_is_the_first_record_not_written() {
    // The later failure is answered first.
    let server = Server::start(|request| match request.path() {
        "/slow" => Reply::status(400).after_ms(100),
        "/quick" => Reply::status(400),
        _ => echo(request),
    });
    look_up(&server)
        .args(&["--max-failures", "2", "in"])
        .file("in", records(["a", "slow", "b", "quick", "c"]).join("\n"))
        .run()
        .assert_code(3)
        .assert_lines(&[enriched("a"), record("slow"), enriched("b")])
        .assert_stderr_has("--max-failures")
        .assert_stderr_has("in:4");
}

#[test]
fn no_side_effect_is_sent_after_the_nth_failure() {
    for failing in [record(400), "{broken".into(), record("..")] {
        let server = status_server();
        look_up(&server)
            .args(&["-X", "POST", "--max-failures", "1"])
            .lines(&[record("a"), failing, record("later")])
            .run()
            .assert_code(3)
            .assert_lines(&[enriched("a")]);
        assert!(
            !server.targets().contains(&"/later".into()),
            "{:?}",
            server.targets()
        );
    }
}

#[test]
fn a_stop_does_not_wait_for_the_input_to_end() {
    let server = status_server();
    let mut running = look_up(&server).args(&["--max-failures", "1"]).spawn();
    running.send_line(&record(400));
    running.wait().assert_code(3).assert_stdout("");
}

#[test]
fn output_goes_to_a_file_that_is_replaced() {
    let server = Server::echo();
    let output = look_up(&server)
        .args(&["-o", "out"])
        .file("out", "old ".repeat(100))
        .lines(&records(["a", "b"]))
        .run();
    output.assert_code(0).assert_stdout("");
    assert_eq!(
        output.dir.read("out"),
        all_enriched(["a", "b"]).join("\n") + "\n"
    );
    assert_eq!(output.dir.files(), ["out"]);
}

#[test]
fn a_dash_is_stdout_and_never_a_file_name() {
    let server = Server::echo();
    let output = look_up(&server)
        .args(&["-o", "-"])
        .lines(&[record("a")])
        .run();
    output.assert_code(0).assert_lines(&[enriched("a")]);
    for flag in ["--failed", "--unmatched", "--stats", "--log"] {
        assert!(
            !look_up(&server)
                .args(&[flag, "-"])
                .lines(&[record("a")])
                .run()
                .dir
                .exists("-"),
            "{flag}"
        );
    }
}
