//! What a run sends, counts and keeps, where several features have a say in that.

use serde_json::{Value, json};

use super::{CACHE, CHANGES, RESUME, configured, http, records};
use crate::support::{Latch, Reply, Scratch, Server, enrich};

#[test]
fn each_run_that_is_denied_a_shared_quota_ends() {
    for _ in 0..10 {
        let (server, dir) = (Server::echo(), Scratch::new());
        let runs = [0, 100, 200].map(|first| {
            dir.enrich(&[&server.url("/${.k}"), "-s", "r", "--rate", "50/d"])
                .args(&CACHE)
                .lines(&records(first..first + 40))
                .spawn()
        });
        for run in runs {
            let output = run.finish();
            let has_all = output.lines().len() == 40;
            output.assert_code(if has_all { 0 } else { 3 });
        }
        assert_eq!(server.count(), 50);
    }
}

#[test]
fn a_request_that_waits_for_a_shared_quota_leaves_its_worker_to_others() {
    let (spent, other, dir) = (Server::echo(), Server::echo(), Scratch::new());
    let job = || {
        dir.enrich(&["${data}", "--allow-host", "127.0.0.1", "--rate", "1/30m"])
            .args(&["-j", "1", "--unordered"])
            .args(&CACHE)
    };
    job().lines(&[spent.url("/1")]).run().assert_code(0);
    let mut waiting = job().spawn();
    waiting.send_line(&spent.url("/2"));
    waiting.wait_for_stderr("which other runs share");
    waiting.send_line(&other.url("/3"));
    assert_eq!(waiting.read_line(), r#"{"key":"3"}"#);
    waiting.interrupt();
    waiting.wait().assert_code(130);
    assert_eq!(spent.count(), 1);
}

#[test]
fn a_list_that_a_miss_has_cut_short_is_not_served_to_another_command() {
    let server = Server::start(|request| match request.query("page").unwrap().as_str() {
        "1" => Reply::json(r#"{"d":[1]}"#),
        "2" => Reply::json(r#"{"d":[2],"old":true}"#).with_status(203),
        _ => Reply::json(r#"{"d":[]}"#),
    });
    for cut in [["--miss-when", ".old"], ["--miss", "203"]] {
        let dir = Scratch::new();
        let run = |flags: &[&str]| {
            dir.enrich(&["-n", &server.url("/?page=${@page}"), "--set", "d=.d"])
                .args(&CACHE)
                .args(flags)
                .run()
        };
        run(&cut).assert_lines(&[r#"{"d":[1]}"#]);
        run(&[]).assert_lines(&[r#"{"d":[1,2]}"#]);
        let sent = server.count();
        run(&cut).assert_lines(&[r#"{"d":[1]}"#]);
        run(&[]).assert_lines(&[r#"{"d":[1,2]}"#]);
        assert_eq!(server.count(), sent);
    }
}

#[test]
fn a_flag_may_need_an_option_that_the_config_has() {
    let server = Server::start(|request| Reply::json(request.text()));
    let options = json!({
        "url": server.url("/"), "lookup": true, "set": {"v": "."},
        "body": "${batch}", "batch": 9, "batch_item": "${.k}",
    });
    configured(&Scratch::new(), &[http(options)])
        .args(&["--batch-match", "position"])
        .lines(&records(1..=2))
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"k":1,"v":1}"#, r#"{"k":2,"v":2}"#]);
}

#[test]
fn the_lookups_of_a_record_that_has_failed_are_not_sent() {
    let server = Server::start(|request| match request.path() {
        "/10" => Reply::status(410),
        _ => Reply::json(0),
    });
    let input = [json!({"k": Vec::from_iter(0..1000)}), json!({"k": [999]})];
    let output = enrich(&[&server.url("/${data}"), "-k", "k", "--each", "-s", "r"])
        .args(&["-j", "1"])
        .lines(&input.map(|record| record.to_string()))
        .run();
    assert_eq!(output.assert_code(1).records()[1]["r"], json!([0]));
    assert!(server.count() <= 13, "{:?}", server.targets());
}

#[test]
fn few_lookups_follow_a_failure_though_an_earlier_element_is_slow() {
    let latch = Latch::new();
    let held = latch.clone();
    let server = Server::start(move |request| match request.path() {
        "/0" => Reply::json(0).held(&held),
        "/10" => Reply::status(410),
        _ => Reply::json(0).after_ms(5),
    });
    let mut running = enrich(&[&server.url("/${data}"), "-k", "k", "--each", "-s", "r"])
        .args(&["-j", "2", "-v"])
        .lines(&[json!({"k": Vec::from_iter(0..1000)}).to_string()])
        .spawn();
    running.wait_for_stderr("/10");
    latch.release();
    running.finish().assert_code(1);
    assert!(server.count() <= 14, "{:?}", server.targets());
}

#[test]
fn what_a_304_costs_is_counted() {
    let server = Server::sequence([
        Reply::json(1).header("ETag", "\"1\"").header("X-Cost", 5),
        Reply::status(304).header("X-Cost", 2),
    ]);
    let dir = Scratch::new();
    for cost in [5.0, 2.0] {
        dir.enrich(&["-n", &server.url("/"), "-s", "r", "--stats", "s"])
            .args(&["--cost", "@header.x-cost"])
            .args(&CHANGES)
            .run()
            .assert_code(0);
        let stats: Value = serde_json::from_str(&dir.read("s")).unwrap();
        assert_eq!(stats["cost"].as_f64(), Some(cost));
    }
}

#[test]
fn a_job_is_not_resumed_with_its_input_read_in_another_way() {
    let (lines, jsonl) = (&["--from", "lines"][..], &["--from", "jsonl"][..]);
    for (first, second) in [(lines, &[][..]), (&[][..], lines), (lines, jsonl)] {
        let (server, dir) = (Server::echo(), Scratch::new());
        let job = |flags: &[&str]| {
            dir.enrich(&[&server.url("/${data}")])
                .args(&RESUME)
                .args(flags)
                .lines(&[r#""a""#, r#""b""#])
        };
        job(first).args(&["--limit", "1"]).run().assert_code(0);
        job(second).run().assert_refused("start over");
        job(first).run().assert_code(0);
        assert_eq!(server.count(), 2);
    }
}
