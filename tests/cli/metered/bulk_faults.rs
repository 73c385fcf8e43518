//! Bulk replies of the wrong length or shape, and commands that cannot be batched.

use serde_json::json;

use super::bulk::{batched, mirror, values};
use super::{column, enriched, records};
use crate::support::{Reply, Server, enrich};

#[test]
fn a_count_that_differs_fails_that_batch_alone() {
    for wrong in ["[3,4]", "[3,4,5,6]", "[]"] {
        let server = Server::start(move |request| {
            Reply::json(if values(request)[0] == 3 {
                wrong
            } else {
                request.text()
            })
        });
        batched(&server, 3, "position")
            .args(&["-s", "v"])
            .lines(&records(0..9))
            .run()
            .assert_code(1)
            .assert_lines(&[enriched(0..3), records(3..6), enriched(6..9)].concat())
            .assert_stderr_has("result");
        assert_eq!(server.count(), 3);
    }
}

#[test]
fn a_reply_of_the_wrong_shape_fails_its_records() {
    for (tie, reply) in [
        ("position", Reply::json(r#"{"data":{"0":0,"1":1}}"#)),
        ("keys", Reply::json(r#"{"data":[0,1]}"#)),
        ("id", Reply::json(r#"{"data":"none"}"#)),
        ("id", Reply::json(r#"{"data":[{"name":0},{"name":1}]}"#)),
        ("id", Reply::json(r#"{"error":"try later"}"#)),
        ("keys", Reply::json(r#"{"data":{"0":0,"1""#)),
        ("keys", Reply::text("<html>")),
        ("position", Reply::status(204)),
    ] {
        let server = Server::always(reply);
        batched(&server, 2, tie)
            .args(&["-s", "v", "--batch-results", "data"])
            .lines(&records(0..2))
            .run()
            .assert_code(1)
            .assert_lines(&records(0..2));
    }
}

#[test]
fn a_refused_batch_fails_each_of_its_records_with_the_cause() {
    let server = Server::always(Reply::text("too many values").with_status(422));
    let output = batched(&server, 5, "position")
        .args(&["-s", "v", "--error-key", "e"])
        .lines(&records(0..3))
        .run();
    let errors = column(
        output.assert_code(1).assert_stderr_has("too many values"),
        "e",
    );
    assert_eq!(
        [0, 1, 2].map(|index| errors[index]["status"].clone()),
        [422, 422, 422]
    );
    // The batch, its two halves, and the two values of the larger half.
    assert_eq!(server.count(), 1 + 2 + 2);
}

#[test]
fn a_batch_is_retried_whole() {
    let server = Server::start(|request| match request.repeat {
        0 => Reply::status(503),
        _ => Reply::json(request.text()),
    });
    batched(&server, 3, "position")
        .args(&["-s", "v"])
        .lines(&records(0..6))
        .run()
        .assert_lines(&enriched(0..6));
    assert_eq!(server.count(), 4);
}

#[test]
fn a_missed_status_is_a_miss_for_every_value() {
    let server = Server::always(Reply::status(404));
    let output = batched(&server, 5, "keys")
        .args(&["-s", "v", "--miss", "404"])
        .lines(&records(0..2))
        .run();
    assert_eq!(column(output.assert_code(0), "v"), json!([null, null]));
}

#[test]
fn filters_judge_each_result() {
    let server = mirror();
    let output = batched(&server, 5, "position")
        .args(&["-s", "v", "--miss-when", "@ == 1", "--fail-when", "@ == 2"])
        .lines(&records(0..4))
        .run();
    assert_eq!(
        column(output.assert_code(1), "v"),
        json!([0, null, "absent", 3])
    );
}

#[test]
fn what_cannot_be_batched_is_refused() {
    let server = Server::never_called();
    for flags in [&["--next", "@link"], &["--save", "out"]] {
        batched(&server, 5, "position")
            .args(&["-s", "v"])
            .args(flags)
            .run()
            .assert_refused(flags[0]);
    }
    batched(&server, 0, "position")
        .run()
        .assert_refused("--batch");

    let with_url =
        |path: &str, flags: &[&str]| enrich(&[&server.url(path), "-s", "v"]).args(flags).run();
    with_url("/${batch}", &["--batch", "5"]).assert_refused("--batch-match");
    with_url("/${batch}", &[]).assert_refused("--batch");
    with_url("/", &["--batch", "5", "--batch-match", "keys"]).assert_refused("${batch}");
    with_url("/${.k}", &["--batch-match", "keys"]).assert_refused("--batch");
}
