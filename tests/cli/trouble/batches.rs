//! Bad values in a batch, and results that report errors.

use serde_json::{Value, json};

use super::{CACHE, records};
use crate::support::{Command, Reply, Request, Scratch, Server};

fn values(request: &Request) -> Vec<u64> {
    serde_json::from_value(request.json()).unwrap()
}

fn results(values: impl IntoIterator<Item = u64>) -> Reply {
    Reply::json(Value::from_iter(
        values.into_iter().map(|id| json!({"id": id})),
    ))
}

fn batched(dir: &Scratch, server: &Server, size: &str) -> Command {
    dir.enrich(&[&server.url("/"), "-k", "k", "--body", "${batch}"])
        .args(&["--batch", size])
}

fn lookups(dir: &Scratch, server: &Server, size: &str) -> Command {
    batched(dir, server, size).args(&["--lookup", "--batch-match", ".id", "--set", "v=.id"])
}

/// A service that gives `reply` to any batch that has a bad value.
fn strict(is_bad: fn(u64) -> bool, reply: Reply) -> Server {
    Server::start(move |request| {
        if values(request).into_iter().any(is_bad) {
            return reply.clone();
        }
        results(values(request))
    })
}

fn enriched_keys(output: &crate::support::Output) -> Vec<u64> {
    let records = output.records();
    records
        .iter()
        .filter_map(|record| record["v"].as_u64())
        .collect()
}

#[test]
fn bad_values_that_come_first_cost_no_good_value() {
    for reply in [Reply::status(400), Reply::json(r#"{"error":"bad value"}"#)] {
        let server = strict(|value| value < 100, reply);
        let output = lookups(&Scratch::new(), &server, "50")
            .lines(&records(0..200))
            .run();
        assert_eq!(
            enriched_keys(output.assert_code(1)),
            Vec::from_iter(100..200)
        );
    }
}

#[test]
fn old_bad_values_cost_no_new_good_value_in_a_second_run() {
    let (dir, server) = (
        Scratch::new(),
        strict(|value| value < 50, Reply::status(400)),
    );
    for count in [60, 63] {
        let output = lookups(&dir, &server, "100")
            .args(&CACHE)
            .lines(&records(0..count))
            .run();
        let expected = Vec::from_iter(50..count as u64);
        assert_eq!(enriched_keys(output.assert_code(1)), expected);
    }
}

#[test]
fn an_oversized_value_does_not_shrink_later_batches() {
    let server = strict(|value| value == 37, Reply::status(413));
    let mut running = lookups(&Scratch::new(), &server, "100").spawn();
    for keys in [0..100, 100..200] {
        running.send(records(keys).join("\n") + "\n");
        for _ in 0..100 {
            running.read_line();
        }
    }
    running.finish().assert_code(1);
    assert_eq!(values(server.requests().last().unwrap()).len(), 100);
}

#[test]
fn a_value_that_always_draws_a_500_fails_alone() {
    let server = strict(|value| value == 6, Reply::status(500));
    let output = lookups(&Scratch::new(), &server, "4")
        .args(&["--retries", "1"])
        .lines(&records(0..8))
        .run();
    assert_eq!(enriched_keys(output.assert_code(1)), [0, 1, 2, 3, 4, 5, 7]);
}

#[test]
fn asking_again_never_makes_a_miss_worse() {
    for reply in [
        Reply::status(400),
        Reply::status(404),
        Reply::json(r#"{"error":"not found"}"#),
        Reply::json(r#"[{"error":"not found"}]"#),
    ] {
        let server = Server::start(move |request| {
            let known = Vec::from_iter(values(request).into_iter().filter(|value| *value < 3));
            if known.is_empty() {
                return reply.clone();
            }
            results(known)
        });
        let output = lookups(&Scratch::new(), &server, "10")
            .lines(&records(0..5))
            .run();
        output
            .assert_code(0)
            .assert_stderr_has("2 unknown to the service");
    }
}

#[test]
fn the_summary_names_a_result_that_was_not_asked_for() {
    let renamed = |value| if value == 2 { 902 } else { value };
    let server = Server::start(move |request| results(values(request).into_iter().map(renamed)));
    lookups(&Scratch::new(), &server, "10")
        .lines(&records(0..4))
        .run()
        .assert_code(0)
        .assert_stderr_has("a value that was not asked for")
        .assert_stderr_has(r#"{"id":902}"#);
}

/// Elasticsearch's `_bulk`, which rejects the odd values.
fn bulk_index(explains: bool) -> Server {
    Server::start(move |request| {
        let item = |value: u64| {
            if value % 2 == 1 && explains {
                return json!({"index": {"status": 400, "error": {"type": "mapper_parsing"}}});
            }
            json!({"index": {"status": 201}})
        };
        let items = Value::from_iter(values(request).into_iter().map(item));
        Reply::json(json!({"took": 3, "errors": true, "items": items}))
    })
}

const TIED: [&str; 4] = ["--batch-results", ".items", "--batch-match", "position"];

#[test]
fn the_items_that_a_bulk_write_rejects_fail_and_only_they_are_sent_again() {
    for flags in [&[][..], &["--fail-when", ".errors"]] {
        let (dir, server) = (Scratch::new(), bulk_index(true));
        let write = || batched(&dir, &server, "10").args(&TIED).args(flags);
        write()
            .args(&["--failed", "failed"])
            .lines(&records(0..10))
            .run()
            .assert_code(1)
            .assert_stderr_has("mapper_parsing");
        write().arg("failed").run().assert_code(1);
        assert_eq!(values(&server.requests()[1]), [1, 3, 5, 7, 9]);
    }
}

#[test]
fn an_error_that_no_result_accounts_for_fails_the_whole_bulk_write() {
    for (explains, flags) in [(true, &[][..]), (false, &TIED)] {
        let (dir, server) = (Scratch::new(), bulk_index(explains));
        let write = || batched(&dir, &server, "10").args(flags);
        let output = write()
            .args(&["--failed", "failed"])
            .lines(&records(0..10))
            .run();
        output.assert_code(1).assert_stderr_has("10 failed");
        assert_eq!(output.stderr.contains("--batch-match"), flags.is_empty());
        // Half of the items were indexed, so none is sent again.
        write().arg("failed").run().assert_code(1);
        assert_eq!(server.count(), 1);
    }
}

#[test]
fn a_result_with_an_error_fails_its_lookup_and_is_not_stored() {
    let dir = Scratch::new();
    let server = Server::start(|request| {
        let result = |id| match (id, request.number) {
            (1, 0) => json!({"id": id, "error": "timed out"}),
            _ => json!({"id": id, "v": id}),
        };
        Reply::json(Value::from_iter(values(request).into_iter().map(result)))
    });
    let run = || {
        batched(&dir, &server, "10")
            .args(&["--lookup", "--batch-match", ".id", "--set", "v=.v"])
            .args(&CACHE)
            .lines(&records(0..3))
            .run()
    };
    assert_eq!(enriched_keys(run().assert_code(1)), [0, 2]);
    assert_eq!(enriched_keys(run().assert_code(0)), [0, 1, 2]);
    assert_eq!(values(&server.requests()[1]), [1]);
}

#[test]
fn a_value_that_was_left_out_is_no_probe_in_this_run_or_the_next() {
    let server = Server::start(|request| {
        let values = values(request);
        let known = Vec::from_iter(values.iter().copied().filter(|value| value % 10 >= 5));
        if known.is_empty() && values.len() == 1 || values.iter().any(|value| *value >= 40) {
            return Reply::status(400);
        }
        results(known)
    });
    let dir = Scratch::new();
    for _ in 0..2 {
        let output = lookups(&dir, &server, "10")
            .args(&["-j", "1"])
            .args(&CACHE)
            .lines(&records(0..60))
            .run();
        assert_eq!(enriched_keys(output.assert_code(1)).len(), 20);
    }
}

#[test]
fn a_value_past_a_cap_keeps_a_result_that_has_an_error_inside() {
    let server = Server::start(|request| {
        let result = |id| json!({"id": id, "last_build": {"success": false}});
        Reply::json(Value::from_iter(
            values(request).into_iter().take(5).map(result),
        ))
    });
    let output = lookups(&Scratch::new(), &server, "10")
        .lines(&records(0..20))
        .run();
    assert_eq!(enriched_keys(output.assert_code(0)), Vec::from_iter(0..20));
}

#[test]
fn values_past_a_cap_are_no_misses_when_the_service_starts_to_fail_everything() {
    let server = Server::start(|request| match request.number {
        0 => results(0..5),
        _ => Reply::status(400),
    });
    let output = lookups(&Scratch::new(), &server, "20")
        .lines(&records(0..20))
        .run();
    assert_eq!(output.assert_code(3).records().len(), 5);
}

#[test]
fn a_throttle_with_an_empty_list_of_results_is_no_miss() {
    let server = Server::sequence([
        Reply::json(r#"{"status":"OVER_QUERY_LIMIT","results":[]}"#),
        Reply::json(r#"{"status":"OK","results":[{"id":0},{"id":1}]}"#),
    ]);
    let output = lookups(&Scratch::new(), &server, "10")
        .args(&["--batch-results", ".results"])
        .args(&["--retry-when", r#".status == "OVER_QUERY_LIMIT""#])
        .lines(&records(0..2))
        .run();
    assert_eq!(enriched_keys(output.assert_code(0)), [0, 1]);
}

#[test]
fn ten_bulk_writes_whose_items_are_all_rejected_stop_the_run() {
    let item = json!({"index": {"error": {"type": "cluster_block_exception"}}});
    let server = Server::always(Reply::json(json!({"errors": true, "items": [item, item]})));
    let output = batched(&Scratch::new(), &server, "2")
        .args(&TIED)
        .lines(&records(0..100))
        .run();
    output.assert_code(3).assert_stderr_has("cluster_block");
    assert_eq!(output.records().len(), 20);
    assert_eq!(server.count(), 10);
}

#[test]
fn many_values_that_were_left_out_do_not_stop_a_run_that_has_no_probe() {
    let server = Server::start(|request| match request.number {
        0 => results(0..5),
        _ => Reply::status(400),
    });
    lookups(&Scratch::new(), &server, "200")
        .args(&["--retries", "0"])
        .lines(&records(0..200))
        .run()
        .assert_code(0)
        .assert_stderr_has("195 unknown to the service");
}

#[test]
fn fail_when_on_the_envelope_fails_the_values_that_have_no_result() {
    for (results, matching, enriched) in [
        (json!([]), ".id", &[][..]),
        (json!([{"id": 0}]), ".id", &[0]),
        (json!([{"id": 0}, null]), "position", &[0]),
    ] {
        let server = Server::always(Reply::json(json!({"status": "DENIED", "r": results})));
        let run = |condition| {
            batched(&Scratch::new(), &server, "2")
                .args(&["--lookup", "--batch-results", ".r", "--set", "v=.id"])
                .args(&["--batch-match", matching, "--fail-when", condition])
                .lines(&records(0..2))
                .run()
        };
        let output = run(r#".status == "DENIED""#);
        output
            .assert_code(1)
            .assert_stderr_has("--fail-when matched");
        output.assert_stderr_lacks("unmatched");
        assert_eq!(enriched_keys(&output), enriched);
        // This condition is for the results, though the envelope meets it too.
        run(".id == null")
            .assert_code(0)
            .assert_stderr_has("unmatched");
    }
}
