//! `--max-requests`, `--cost` and `--budget`.

use serde_json::{Value, json};

use super::{CACHE, RESUME, answer, enriched, http_step, key, lookup, records, with_input};
use crate::support::{Reply, Server};

#[test]
fn a_stop_writes_all_that_was_paid_for_and_a_new_allowance_goes_on() {
    let (server, dir) = (Server::start(answer), with_input(0..100));
    let run = |most| {
        lookup(&dir, &server, &RESUME)
            .args(&["--max-requests", most])
            .run()
    };
    run("0").assert_code(3);
    run("60")
        .assert_code(3)
        .assert_stderr_has("--max-requests 60 was reached")
        .assert_stderr_has("not written is in:61");
    assert_eq!((dir.read("out"), server.count()), (enriched(0..60), 60));
    run("40").assert_code(0);
    assert_eq!((dir.read("out"), server.count()), (enriched(0..100), 100));
}

#[test]
fn records_that_need_no_request_are_written_up_to_the_first_that_does() {
    let (server, dir) = (Server::start(answer), with_input(10..5000));
    lookup(&dir, &server, &CACHE)
        .args(&["--limit", "3000"])
        .run()
        .assert_code(0);
    dir.write("in", records(8..5000));
    lookup(&dir, &server, &CACHE)
        .args(&["--max-requests", "2"])
        .run()
        .assert_code(3)
        .assert_stdout(enriched(8..3010));
    assert_eq!(server.count(), 3002);
}

#[test]
fn a_slow_second_step_is_not_left_without_requests() {
    let (fast, slow) = (
        Server::start(answer),
        Server::start(|request| answer(request).after_ms(20)),
    );
    let dir = with_input(0..500);
    let steps = json!([
        http_step(
            fast.url("/${.k}"),
            json!({"set_key": "!metadata a"}),
            json!({})
        ),
        http_step(
            slow.url("/${.k}"),
            json!({}),
            json!({"set": ["v=.v"], "jobs": 1})
        ),
    ]);
    let output = dir
        .write("c.json", steps.to_string())
        .enrich(&["--config", "c.json", "in", "--max-requests", "40"])
        .run();
    output.assert_code(3).assert_stdout(enriched(0..20));
    assert_eq!((fast.count(), slow.count()), (20, 20));
}

#[test]
fn the_retries_of_the_oldest_record_come_before_newer_records() {
    let server = Server::start(|request| {
        if key(request) == 1 && request.repeat < 2 {
            Reply::status(502)
        } else {
            answer(request)
        }
    });
    let output = lookup(&with_input(0..500), &server, &["--max-requests", "50"]).run();
    // The rest goes to the two retries and to probes.
    assert!(
        output.assert_code(3).lines().len() >= 45 && server.count() == 50,
        "{output}"
    );
}

#[test]
fn redirects_pages_and_the_legs_of_a_login_count() {
    let server =
        Server::start(
            |request| match (request.header("authorization"), request.query("page")) {
                (None, _) => Reply::status(401).header(
                    "WWW-Authenticate",
                    r#"Digest realm="r", nonce="n", qop="auth""#,
                ),
                (_, None) => Reply::redirect(302, "?page=1"),
                (_, Some(page)) if page == "1" => {
                    Reply::json(r#"{"v":[1]}"#).header("Link", "<?page=2>; rel=next")
                }
                _ => Reply::json(r#"{"v":[2]}"#),
            },
        );
    for most in 1..=4 {
        let (before, flags) = (
            server.count(),
            [
                "--next",
                "@link",
                "-u",
                "a:b",
                "--auth",
                "digest",
                "--retries",
                "0",
            ],
        );
        let output = lookup(&with_input([1]), &server, &flags)
            .args(&["--max-requests", &most.to_string()])
            .run();
        assert_eq!(server.count() - before, most);
        match most {
            4 => output
                .assert_code(0)
                .assert_stdout("{\"k\":1,\"v\":[1,2]}\n"),
            _ => output.assert_code(3).assert_stdout(""),
        };
    }
}

#[test]
fn a_budget_allows_for_the_requests_in_flight_and_costs_add_up_over_runs() {
    let (server, dir) = (
        Server::start(|request| answer(request).after_ms(5)),
        with_input((0..50).chain([0])),
    );
    let run = |budget| {
        lookup(&dir, &server, &RESUME)
            .args(&CACHE)
            .args(&[
                "--cost",
                ".usage / 100",
                "--stats",
                "stats",
                "--budget",
                budget,
            ])
            .run()
    };
    let cost = || serde_json::from_str::<Value>(&dir.read("stats")).unwrap()["cost"].clone();
    run("3.05")
        .assert_code(3)
        .assert_stderr_has("--budget 3.05 allows no more requests: 3 is spent");
    assert_eq!(
        (dir.read("out"), server.count(), cost()),
        (enriched(0..30), 30, json!(3))
    );
    assert!(server.most_in_flight() > 1);
    run("3.05")
        .assert_code(3)
        .assert_stderr_has("3 is spent, and the next may cost 0.1")
        .assert_stderr_has("with a higher --budget, the same command continues");
    assert_eq!(server.count(), 30);
    run("5").assert_code(0);
    assert_eq!((server.count(), cost()), (50, json!(5)));
}

#[test]
fn a_budget_is_not_kept_by_a_cost_that_is_never_there() {
    let (server, dir) = (Server::start(answer), with_input(0..50));
    lookup(&dir, &server, &["--cost", ".usgae", "--budget", "100"])
        .run()
        .assert_code(3)
        .assert_stderr_has("--cost found no number")
        .assert_stdout(enriched(0..3));
    lookup(&dir, &server, &["--budget", "100"])
        .run()
        .assert_refused("--budget needs --cost");
}

#[test]
fn a_batch_costs_once_and_an_answer_that_does_not_tell_costs_the_mean() {
    let server = Server::start(|request| {
        let reply = Reply::json(Value::from_iter(
            request
                .json()
                .as_array()
                .unwrap()
                .iter()
                .map(|value| json!({"v": value})),
        ));
        if request.number == 1 {
            reply
        } else {
            reply.header("X-Credits", 7)
        }
    });
    let flags = [
        "--lookup",
        "--body",
        "${batch}",
        "-k",
        ".k",
        "--batch",
        "10",
        "--batch-match",
        "position",
        "-j",
        "1",
        "--cost",
        "@header.x-credits",
        "--budget",
        "21",
    ];
    let output = with_input(0..50)
        .enrich(&[&server.url("/"), "in", "--set", "v=.v"])
        .args(&flags)
        .run();
    output
        .assert_code(3)
        .assert_stdout(enriched(0..30))
        .assert_stderr_has("21 is spent")
        .assert_stderr_has("counted at the mean");
}

#[test]
fn records_that_take_several_requests_are_finished_before_others_start() {
    let server = Server::start(|request| match request.query("page").as_deref() {
        Some("4") => Reply::json(r#"{"v":[],"usage":10}"#),
        _ => Reply::json(json!({"v": [request.target], "usage": 10})).after_ms(5),
    });
    let step = |path| {
        http_step(
            server.url(path),
            json!({"set_key": "a"}),
            json!({"cost": ".usage"}),
        )
    };
    let (paged, two) = (
        server.url("/${.k}?page=${@page}"),
        json!([step("/a/${.k}"), step("/b/${.k}")]),
    );
    for (job, each) in [
        (&[&paged, "--set=v=.v", "--cost=.usage"][..], 4),
        (&["--config", "two.json"], 2),
    ] {
        for limit in ["--max-requests=20", "--budget=200", "--rate=20/d"] {
            let (dir, before) = (with_input(0..40), server.count());
            let output = dir
                .write("two.json", two.to_string())
                .enrich(job)
                .args(&["in", limit])
                .args(&CACHE)
                .run();
            assert_eq!(
                (output.assert_code(3).lines().len(), server.count() - before),
                (20 / each, 20),
                "{output}"
            );
        }
    }
}

#[test]
fn an_allowance_of_the_estimate_finishes_a_job_with_batches() {
    let server = Server::start(|request| match request.query("ids") {
        Some(ids) => Reply::json(format!("[{ids}]")),
        None => answer(request),
    });
    let batch = json!({"batch": 10, "batch_match": "position", "batch_wait": "1m"});
    let steps = json!([
        http_step(server.url("/${.k}"), json!({"set_key": "a"}), json!({})),
        http_step(
            server.url("/?ids=${batch}"),
            json!({"key": ".k", "set_key": "b"}),
            batch
        ),
    ]);
    with_input(0..40)
        .write("c.json", steps.to_string())
        .enrich(&["--config", "c.json", "in", "--max-requests", "44"])
        .run()
        .assert_code(0);
}

#[test]
fn a_miss_costs_what_it_tells_and_a_write_that_was_held_back_is_not_in_doubt() {
    let (server, dir) = (
        Server::start(|request| answer(request).with_status(404)),
        with_input(0..10),
    );
    let output = lookup(
        &dir,
        &server,
        &[
            "-X", "POST", "--miss", "404", "--cost", ".usage", "--budget", "25",
        ],
    )
    .run();
    output
        .assert_code(3)
        .assert_stderr_has("20 is spent")
        .assert_stderr_lacks("may have been sent");
}
