//! Batches whose response says nothing sure of some values.

use serde_json::{Value, json};

use super::bulk::{batched, values};
use super::{column, records};
use crate::support::{Output, Reply, Request, Server};

fn results<'a>(values: impl IntoIterator<Item = &'a Value>) -> Reply {
    Reply::json(Value::from_iter(
        values.into_iter().map(|value| json!({"id": value})),
    ))
}

fn run(server: &Server, size: usize, flags: &[&str], input: &[String]) -> Output {
    batched(server, size, "id")
        .args(&["--set", "v=id"])
        .args(flags)
        .lines(input)
        .run()
}

/// Each key as its own result, but `gap` where it is one of `odd`.
fn expected(count: usize, odd: impl Fn(usize) -> bool, gap: Value) -> Value {
    (0..count)
        .map(|k| if odd(k) { gap.clone() } else { k.into() })
        .collect()
}

#[test]
fn a_value_that_spoils_its_batch_fails_alone() {
    for (status, flags, gap) in [
        (400, &[][..], json!("absent")),
        (413, &[], json!("absent")),
        (422, &[], json!("absent")),
        (404, &[], json!("absent")),
        (404, &["--miss", "404"], Value::Null),
    ] {
        let server = Server::start(move |request| match values(request) {
            values if values.contains(&json!(37)) => Reply::status(status),
            values => results(&values),
        });
        let output = run(&server, 100, flags, &records(0..200));
        assert_eq!(
            column(&output, "v"),
            expected(200, |k| k == 37, gap),
            "{status}"
        );
        assert!(server.count() <= 24, "{status}: {}", server.count());
    }
}

#[test]
fn a_request_that_is_wrong_as_a_whole_stops_the_run_once_a_hundred_values_fail_alone() {
    let server = Server::always(Reply::status(400));
    run(&server, 100, &["-j", "1"], &records(0..10_000))
        .assert_code(3)
        .assert_stdout("")
        .assert_stderr_has("in a row alike");
    assert!(server.count() <= 400, "{}", server.count());
}

#[test]
fn once_values_have_been_left_out_a_404_means_that_all_are_misses() {
    let server = Server::start(|request| {
        let known = Vec::from_iter(
            values(request)
                .into_iter()
                .filter(|value| value.as_u64() < Some(5)),
        );
        if known.is_empty() {
            Reply::status(404)
        } else {
            results(&known)
        }
    });
    let output = run(&server, 10, &["--miss", "404", "-j", "1"], &records(0..30));
    assert_eq!(
        column(output.assert_code(0), "v"),
        expected(30, |k| k >= 5, Value::Null)
    );
    assert_eq!(server.count(), 3 + 1);
}

#[test]
fn a_service_that_answers_only_so_many_values_causes_no_false_miss() {
    let cases: [fn(usize) -> bool; 3] = [|k| k % 7 == 3, |k| k % 10 != 3, |k| k * k % 7 < 2];
    for is_unknown in cases {
        let server = Server::start(move |request| {
            let values = values(request);
            results(
                values
                    .iter()
                    .take(20)
                    .filter(|value| !is_unknown(value.as_u64().unwrap() as usize)),
            )
        });
        let output = run(&server, 100, &[], &records(0..500));
        assert_eq!(
            column(output.assert_code(0), "v"),
            expected(500, is_unknown, Value::Null)
        );
    }
}

#[test]
fn a_result_in_another_case_is_matched_only_where_that_is_sure() {
    let server = Server::always(Reply::json(r#"[{"id":"AB"},{"id":"cd"},{"id":"EF"}]"#));
    let input = ["ab", "cd", "ef", "eF"].map(|key| json!({"k": key}).to_string());
    let output = batched(&server, 9, "id")
        .args(&["--set", "v=id"])
        .lines(&input)
        .run();
    assert_eq!(
        column(output.assert_code(0), "v"),
        json!(["AB", "cd", null, null])
    );
}

#[test]
fn a_batch_of_one_may_be_answered_with_a_bare_object() {
    let server = Server::start(|request: &Request| Reply::json(json!({"id": values(request)[0]})));
    for tie in ["id", "position", "keys"] {
        let output = batched(&server, 9, tie)
            .args(&["--set", "v=id"])
            .lines(&records(4..5))
            .run();
        assert_eq!(column(output.assert_code(0), "v"), json!([4]), "{tie}");
    }
}

#[test]
fn no_hits_are_misses_except_by_position() {
    for reply in [Reply::status(204), Reply::json(""), Reply::json("[]")] {
        let server = Server::always(reply);
        for (tie, code, value) in [
            ("id", 0, Value::Null),
            ("keys", 0, Value::Null),
            ("position", 1, json!("absent")),
        ] {
            let output = batched(&server, 9, tie)
                .args(&["-s", "v", "--batch-results", "data"])
                .lines(&records(0..2))
                .run();
            assert_eq!(
                column(output.assert_code(code), "v"),
                json!([value, value]),
                "{tie}"
            );
        }
    }
}

#[test]
fn an_error_that_comes_with_a_200_is_no_miss() {
    for error in [
        r#"{"data":null,"errors":["busy"]}"#,
        r#"{"data":{"error":"busy"},"error":1}"#,
    ] {
        let server = Server::start(move |request| match &values(request)[..] {
            [only] if *only == 0 => Reply::json(r#"{"data":{"0":7}}"#),
            _ => Reply::json(error),
        });
        let output = batched(&server, 9, "keys")
            .args(&["-s", "v", "--batch-results", "data"])
            .lines(&records(0..3))
            .run();
        assert_eq!(
            column(output.assert_code(1), "v"),
            json!([7, "absent", "absent"])
        );
    }
}
