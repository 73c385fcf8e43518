//! Gathering values into batches, and joining the results back.

use serde_json::{Map, Value, json};

use super::{column, enriched, records};
use crate::support::{Command, Latch, Reply, Request, Server, enrich};

/// Posts the values at `k` as an array.
pub fn batched(server: &Server, size: usize, tie: &str) -> Command {
    enrich(&[
        &server.url("/"),
        "-k",
        "k",
        "--lookup",
        "--body",
        "${batch}",
    ])
    .args(&["--batch", &size.to_string(), "--batch-match", tie])
}

pub fn values(request: &Request) -> Vec<Value> {
    request.json().as_array().unwrap().clone()
}

/// Each value is its own result.
pub fn mirror() -> Server {
    Server::start(|request| Reply::json(request.text()))
}

fn sizes(server: &Server) -> Vec<usize> {
    server
        .requests()
        .iter()
        .map(|request| values(request).len())
        .collect()
}

#[test]
fn distinct_values_fill_each_batch_and_are_asked_once() {
    let server = mirror();
    batched(&server, 100, "position")
        .args(&["-s", "v", "in.jsonl"])
        .file("in.jsonl", vec![records(0..1000); 30].concat().join("\n"))
        .run()
        .assert_code(0)
        .assert_lines(&vec![enriched(0..1000); 30].concat());
    assert_eq!(sizes(&server), [100; 10]);
    assert_eq!(
        server.requests()[0].header("content-type"),
        Some("application/json")
    );
}

#[test]
fn results_keyed_by_value_may_come_in_any_order_or_not_at_all() {
    let server = Server::start(|request| {
        let known = values(request).into_iter().rev().filter(|value| value != 2);
        let mut results: Map<_, _> = known.map(|value| (value.to_string(), value)).collect();
        results.insert("99".into(), json!("never asked for"));
        Reply::json(Value::from(results))
    });
    let output = batched(&server, 10, "keys")
        .args(&["-s", "v"])
        .lines(&records(0..4))
        .run();
    assert_eq!(column(output.assert_code(0), "v"), json!([0, 1, null, 3]));
}

#[test]
fn results_that_echo_the_key_are_tied_by_it() {
    let server = Server::always(
        Reply::json(r#"{"data":[{"of":{"id":"c"},"n":1.10},{"of":{"id":"\u0061"},"n":12345678901234567890123}]}"#)
            .with_status(206),
    );
    batched(&server, 10, "of.id")
        .args(&["--batch-results", "data", "--set", "n=n"])
        .lines(&[
            r#"{"k":"a"}"#,
            r#"{"k":"b"}"#,
            r#"{"other":1}"#,
            r#"{"k":"c"}"#,
        ])
        .run()
        .assert_code(0)
        .assert_lines(&[
            r#"{"k":"a","n":12345678901234567890123}"#,
            r#"{"k":"b","n":null}"#,
            r#"{"other":1}"#,
            r#"{"k":"c","n":1.10}"#,
        ]);
    let bodies: Vec<_> = server.requests().iter().map(Request::json).collect();
    assert_eq!(bodies, [json!(["a", "b", "c"]), json!(["b"])]);
}

#[test]
fn a_key_echoed_in_another_spelling_is_still_tied() {
    let lines = [
        r#"{"k":"2001:DB8:0:0::0001"}"#,
        r#"{"k":"2001:db8::1"}"#,
        r#"{"k":7}"#,
        r#"{"k":"8"}"#,
    ];
    let echoed = r#"[{"id":8,"n":3},{"id":"7","n":2},{"id":"2001:db8::1","n":1}]"#;
    let keyed = r#"{"8":{"n":3},"7":{"n":2},"2001:db8::1":{"n":1}}"#;
    for (tie, body) in [("id", echoed), ("keys", keyed)] {
        let server = Server::always(Reply::json(body));
        let output = batched(&server, 10, tie)
            .args(&["--set", "n=n"])
            .lines(&lines)
            .run();
        assert_eq!(column(&output, "n"), json!([1, 1, 2, 3]), "{tie}");
    }
}

#[test]
fn keys_that_only_look_alike_keep_their_own_results() {
    let keys = [
        "a",
        "A",
        "1",
        "01",
        "1.0",
        "9007199254740992",
        "9007199254740993",
    ];
    let server = Server::start(|request| {
        Reply::json(
            values(request)
                .iter()
                .rev()
                .map(|id| json!({"id": id}))
                .collect::<Value>(),
        )
    });
    let output = batched(&server, 10, "id")
        .args(&["--set", "v=id"])
        .lines(&keys.map(|key| json!({"k": key}).to_string()))
        .run();
    assert_eq!(column(&output, "v"), json!(keys));
}

#[test]
fn an_item_template_shapes_each_value_and_keeps_text_as_text() {
    let server =
        Server::start(|request| Reply::json(json!({"results": request.json()["queries"]})));
    let output = enrich(&[
        &server.url("/"),
        "--lookup",
        "--batch",
        "5",
        "--body",
        r#"{"queries":${batch}}"#,
    ])
    .args(&[
        "--batch-item",
        r#"{"name":"${.name}","n":${.n}}"#,
        "--set",
        "v=name",
    ])
    .args(&["--batch-results", "results", "--batch-match", "position"])
    .lines(&[
        r#"{"name":"a\"},{${batch}","n":1}"#,
        r#"{"name":"b"}"#,
        r#"{"name":"c","n":[2]}"#,
    ])
    .run();
    assert_eq!(
        column(output.assert_code(0), "v"),
        json!(["a\"},{${batch}", "absent", "c"])
    );
    assert_eq!(
        server.only_request().json()["queries"][1],
        json!({"name": "c", "n": [2]})
    );
}

#[test]
fn a_result_is_tied_to_the_key_when_the_item_is_an_object() {
    let server =
        Server::start(|request| Reply::json(values(request).into_iter().rev().collect::<Value>()));
    batched(&server, 5, "query")
        .args(&[
            "--batch-item",
            r#"{"query":${data},"lang":"de"}"#,
            "--set",
            "v=query",
        ])
        .lines(&records(0..3))
        .run()
        .assert_lines(&enriched(0..3));
}

#[test]
fn a_list_in_a_url_escapes_each_value() {
    let server = Server::always(Reply::json("[1,2,3]"));
    let lines = [r#"{"k":"a,b"}"#, r#"{"k":"c&d/e"}"#, r#"{"k":5}"#];
    for path in ["/q?ids=${batch}", "/q/${batch}"] {
        let output = enrich(&[
            &server.url(path),
            "-k",
            "k",
            "-s",
            "v",
            "--batch",
            "9",
            "--batch-match",
            "position",
        ])
        .lines(&lines)
        .run();
        assert_eq!(column(output.assert_code(0), "v"), json!([1, 2, 3]));
    }
    assert_eq!(
        server.targets(),
        ["/q?ids=a%2Cb,c%26d%2Fe,5", "/q/a%2Cb,c%26d%2Fe,5"]
    );
}

#[test]
fn plain_lines_are_batched_and_replaced() {
    let server = Server::always(Reply::json(r#"{"b":{"n":2},"a":{"n":1}}"#));
    enrich(&[
        &server.url("/"),
        "--lookup",
        "--batch",
        "9",
        "--body",
        "${batch}",
        "--batch-match",
        "keys",
    ])
    .lines(&["a", "b", "a"])
    .run()
    .assert_lines(&[r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":1}"#]);
    assert_eq!(server.only_request().text(), r#"["a","b"]"#);
}

#[test]
fn an_idle_input_sends_what_there_is_and_results_are_reused() {
    let server = mirror();
    let mut run = batched(&server, 100, "position").args(&["-s", "v"]).spawn();
    for keys in [0..2, 1..3] {
        run.send(records(keys.clone()).join("\n") + "\n");
        assert_eq!([(); 2].map(|()| run.read_line()), *enriched(keys));
    }
    run.finish().assert_code(0);
    assert_eq!(
        server
            .requests()
            .iter()
            .map(Request::text)
            .collect::<Vec<_>>(),
        ["[0,1]", "[2]"]
    );
}

#[test]
fn a_full_batch_and_the_last_do_not_wait() {
    let server = mirror();
    let mut run = batched(&server, 2, "position")
        .args(&["-s", "v", "--batch-wait", "1h"])
        .spawn();
    run.send(records(0..3).join("\n") + "\n");
    assert_eq!([(); 2].map(|()| run.read_line()), *enriched(0..2));
    run.finish().assert_lines(&enriched(0..3));
}

#[test]
fn a_batch_keeps_filling_while_it_waits_for_its_turn() {
    let latch = Latch::new();
    let held = latch.clone();
    let server = Server::start(move |request| Reply::json(request.text()).held(&held));
    let mut run = batched(&server, 100, "position")
        .args(&["-s", "v", "-j", "1", "--batch-wait", "1ms"])
        .spawn();
    for record in records(0..6) {
        run.send_line(&record);
        server.wait_for_requests(1);
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    latch.release();
    run.finish().assert_lines(&enriched(0..6));
    // On a busy machine the last values may be read only after the second batch has left.
    assert!(sizes(&server)[1] > 1, "{:?}", sizes(&server));
}

#[test]
fn each_element_of_an_array_joins_the_batch() {
    let server = mirror();
    let output = batched(&server, 2, "position")
        .args(&["--each", "-s", "v"])
        .lines(&[r#"{"k":[1,2,null,3]}"#, r#"{"k":[]}"#, r#"{"k":[3,1]}"#])
        .run();
    assert_eq!(
        column(output.assert_code(0), "v"),
        json!([[1, 2, null, 3], [], [3, 1]])
    );
    assert_eq!(sizes(&server).iter().sum::<usize>(), 3);
}

#[test]
fn without_lookup_every_record_is_sent_in_order() {
    let server = Server::always(Reply::status(202));
    let lines = vec![records(0..2); 4].concat();
    enrich(&[
        &server.url("/"),
        "--batch",
        "3",
        "--batch-item",
        "${@this}",
        "--body",
        "${batch}",
    ])
    .lines(&lines)
    .run()
    .assert_code(0)
    .assert_lines(&lines);
    let sent: Vec<_> = server
        .requests()
        .iter()
        .flat_map(values)
        .map(|value| value.to_string())
        .collect();
    assert_eq!(
        (sent, sizes(&server), server.most_in_flight()),
        (lines, vec![3, 3, 2], 1)
    );
}

#[test]
fn a_dry_run_shows_the_batches() {
    let server = Server::never_called();
    let output = batched(&server, 2, "position")
        .args(&["-s", "v", "--dry-run"])
        .lines(&records(0..3))
        .run();
    assert_eq!(output.assert_code(0).lines().len(), 2);
    assert!(
        output.lines()[0].contains("[0,1]") && output.lines()[1].contains("[2]"),
        "{output}"
    );
}

#[test]
fn repeated_values_fill_a_batch_when_nothing_is_reused() {
    let server = Server::start(|request| {
        let values: Vec<String> = serde_json::from_str(request.text()).unwrap();
        Reply::json(Value::from_iter(
            values.into_iter().map(|value| (value.clone(), value)),
        ))
    });
    let keys = || (0..200).map(|number| number % 4);
    enrich(&[
        &server.url("/"),
        "-k",
        "k",
        "-s",
        "r",
        "--lookup",
        "--body",
        "${batch}",
    ])
    .args(&[
        "--batch",
        "100",
        "--batch-match",
        "keys",
        "--cache-ttl",
        "0",
        "in",
    ])
    .file(
        "in",
        keys()
            .map(|k| format!("{{\"k\":\"{k}\"}}\n"))
            .collect::<String>(),
    )
    .run()
    .assert_lines(
        &keys()
            .map(|k| format!(r#"{{"k":"{k}","r":"{k}"}}"#))
            .collect::<Vec<_>>(),
    );
    let bodies: Vec<_> = server
        .requests()
        .iter()
        .map(|request| request.text().to_owned())
        .collect();
    assert_eq!(bodies, [r#"["0","1","2","3"]"#; 2]);
}
