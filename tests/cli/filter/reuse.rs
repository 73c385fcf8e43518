//! A lookup is paid for once; a side effect is never merged.

use std::time::Duration;

use super::{all_enriched, echo, look_up, record, records, status_server};
use crate::support::{Reply, Server, enrich};

/// How many requests two equal records cost, when the second comes `pause` after the first is answered.
#[track_caller]
fn cost_of_two(cache_control: &str, args: &[&str], pause: Duration) -> usize {
    let server = Server::always(Reply::json("1").header("Cache-Control", cache_control));
    let mut running = look_up(&server).args(args).spawn();
    running.send_line(&record("a"));
    running.read_line();
    std::thread::sleep(pause);
    running.send_line(&record("a"));
    running
        .finish()
        .assert_code(0)
        .assert_lines(&[r#"{"k":"a","r":1}"#; 2]);
    server.count()
}

#[test]
fn equal_lookups_in_flight_are_merged() {
    for args in [
        &[][..],
        &["-X", "POST", "--lookup"],
        &["-H", "X-Request-Id: ${@uuid}"],
    ] {
        let server = Server::start(|request| echo(request).after_ms(30));
        let keys = || (0..1000).map(|n| n % 20);
        look_up(&server)
            .args(args)
            .lines(&records(keys()))
            .run()
            .assert_code(0)
            .assert_lines(&all_enriched(keys()));
        assert_eq!(server.count(), 20, "{args:?}");
    }
}

#[test]
fn side_effects_are_each_sent() {
    let server = Server::start(|request| Reply::json(request.number));
    look_up(&server)
        .args(&["-X", "POST"])
        .lines(&records(["a", "a"]))
        .run()
        .assert_lines(&[r#"{"k":"a","r":0}"#, r#"{"k":"a","r":1}"#]);
    look_up(&server)
        .args(&["-X", "POST", "-j", "8"])
        .lines(&records(["a"; 20]))
        .run()
        .assert_code(0);
    assert_eq!(server.count(), 22);
}

#[test]
fn requests_that_differ_anywhere_are_not_merged() {
    for args in [
        ["-H", "X-V: ${.v}"],
        ["--query", "v=${.v}"],
        ["--form", "v=${.v}"],
        ["--body", "[${.v}]"],
        ["--body-key", "v"],
        ["--bearer", "${.v}"],
    ] {
        let server = Server::echo();
        look_up(&server)
            .arg("--lookup")
            .args(&args)
            .lines(&[r#"{"k":1,"v":1}"#, r#"{"k":1,"v":2}"#, r#"{"k":1,"v":1}"#])
            .run()
            .assert_code(0);
        assert_eq!(server.count(), 2, "{args:?}");
    }
}

#[test]
fn values_are_not_confused_across_a_boundary_or_a_type() {
    let server = Server::start(|request| Reply::json(request.text()));
    enrich(&[&server.url("/"), "--lookup", "--body", "[${.a},${.b}]"])
        .lines(&[
            r#"{"a":1,"b":23}"#,
            r#"{"a":12,"b":3}"#,
            r#"{"a":"1","b":23}"#,
        ])
        .run()
        .assert_lines(&["[1,23]", "[12,3]", r#"["1",23]"#]);
}

#[test]
fn different_spellings_of_one_request_are_merged() {
    let server = Server::echo();
    enrich(&[&server.url("/${.k|trim|lower}")])
        .lines(&[
            r#"{"k":"a"}"#,
            r#"{"k":" A"}"#,
            r#"{"k":"\u0061"}"#,
            r#"{"k":1}"#,
            r#"{"k":"1"}"#,
        ])
        .run()
        .assert_code(0);
    assert_eq!(server.sorted_targets(), ["/1", "/a"]);
}

#[test]
fn misses_accepted_statuses_and_failures_are_reused() {
    let server = status_server();
    let mut running = look_up(&server)
        .args(&["--miss", "404", "--accept", "410"])
        .spawn();
    for key in [404, 410, 400, 404, 410, 400] {
        running.send_line(&record(key));
        running.read_line();
    }
    let expected = [
        r#"{"k":"404","r":null}"#,
        r#"{"k":"410","r":{"status":410}}"#,
        r#"{"k":"400"}"#,
    ];
    running
        .finish()
        .assert_code(1)
        .assert_lines(&expected.repeat(2))
        .assert_stderr_has(":6:");
    assert_eq!(server.count(), 3);
}

#[test]
fn an_answer_lasts_for_the_cache_ttl() {
    assert_eq!(cost_of_two("private", &[], Duration::ZERO), 1);
    assert_eq!(
        cost_of_two(
            "max-age=3600",
            &["--cache-ttl", "100ms"],
            Duration::from_millis(150)
        ),
        2
    );
}

#[test]
fn a_ttl_of_zero_always_asks() {
    let server = Server::echo();
    look_up(&server)
        .args(&["--cache-ttl", "0"])
        .lines(&records(["a"; 10]))
        .run()
        .assert_lines(&all_enriched(["a"; 10]));
    assert_eq!(server.count(), 10);
}

#[test]
fn on_a_pipe_an_answer_is_reused_for_a_while_whatever_the_server_wishes() {
    for wish in ["no-store", "private, No-Cache", "max-age=0"] {
        assert_eq!(
            cost_of_two(wish, &[], Duration::from_millis(50)),
            1,
            "{wish}"
        );
    }
}

#[test]
fn equal_records_of_a_file_cost_one_request_whatever_the_server_wishes() {
    let server = Server::start(|request| echo(request).header("Cache-Control", "no-cache"));
    look_up(&server)
        .file("in", records(["a"; 200]).join("\n"))
        .arg("in")
        .run()
        .assert_code(0)
        .assert_lines(&all_enriched(["a"; 200]))
        .assert_stderr_empty();
    assert_eq!(server.count(), 1);
}

#[test]
fn answers_beyond_the_cache_memory_are_asked_again() {
    let server = Server::start(|request| {
        Reply::json(serde_json::json!({"key": request.last_segment(), "pad": "x".repeat(50_000)}))
    });
    let mut running = look_up(&server).args(&["--cache-memory", "200KiB"]).spawn();
    for key in (0..20).chain(0..20) {
        running.send_line(&record(key));
        assert!(running.read_line().contains(&format!(r#""key":"{key}""#)));
    }
    running.finish().assert_code(0);
    assert!(server.count() > 30, "{} requests", server.count());
}
