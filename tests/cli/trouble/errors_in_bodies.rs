//! A 2xx whose body reports an error.

use serde_json::json;

use super::{CACHE, answer, enriched, login_page, lookup, records};
use crate::support::{Command, Reply, Scratch, Server};

fn post(dir: &Scratch, server: &Server) -> Command {
    dir.enrich(&[&server.url("/"), "--body-key", "."])
}

#[test]
fn a_side_effect_fails_and_is_sent_again_when_it_is_fed_back() {
    let padded = format!(r#"{{"errors":true,"items":"{}"}}"#, "x".repeat(100_000));
    for body in [
        r#"{"ok":false,"error":"invalid_auth"}"#,
        r#"{"success": false}"#,
        r#"{"data":{"id":1},"errors":[{"message":"no"}]}"#,
        &padded,
    ] {
        let (dir, replies) = (Scratch::new(), [Reply::json(body), Reply::json("{}")]);
        let server = Server::sequence(replies);
        post(&dir, &server)
            .args(&["--failed", "failed"])
            .lines(&records(0..1))
            .run()
            .assert_code(1)
            .assert_stderr_has("the body reports an error");
        post(&dir, &server).arg("failed").run().assert_code(0);
        assert_eq!(server.count(), 2);
    }
}

#[test]
fn empty_members_a_201_an_echo_and_accept_are_no_errors() {
    let alert = r#"{"level":3,"error":"disk \u00e9 full"}"#;
    for (record, reply, flags) in [
        (
            "{}",
            Reply::json(r#"{"ok":true,"error":null,"errors":[]}"#),
            &[][..],
        ),
        ("{}", Reply::json(r#"{"error":0,"errors":false}"#), &[]),
        ("{}", Reply::json(r#"{"job":{"error":"old"}}"#), &[]),
        ("{}", Reply::json(r#"{"error":"x"}"#).with_status(201), &[]),
        ("{}", Reply::json(r#"{"error":"x"}"#), &["--accept", "200"]),
        (alert, Reply::json(r#"{"id":1,"error":"disk é full"}"#), &[]),
    ] {
        let server = Server::always(reply);
        post(&Scratch::new(), &server)
            .args(flags)
            .lines(&[record])
            .run()
            .assert_code(0);
    }
    let server = Server::always(Reply::json(r#"{"error":"invalid_auth"}"#));
    let output = post(&Scratch::new(), &server).lines(&[alert]).run();
    output.assert_code(1);
}

#[test]
fn a_lookup_that_finds_nothing_fails_and_is_not_stored() {
    for source in [
        ["--set", "v=.data.v"],
        ["--set", "v=.data"],
        ["--merge", ".data | {v}"],
        ["--select", "{v: .data.v}"],
    ] {
        let bodies = [r#"{"data":null,"error":{"code":7}}"#, r#"{"data":{"v":1}}"#];
        let (dir, server) = (Scratch::new(), Server::sequence(bodies.map(Reply::json)));
        let run = || {
            dir.enrich(&[&server.url("/${.k}")])
                .args(&source)
                .args(&CACHE)
                .lines(&records(0..1))
                .run()
        };
        run().assert_code(1).assert_stderr_has(r#"{"code":7}"#);
        assert!(run().assert_code(0).text().contains(r#""v":1"#));
    }
}

#[test]
fn a_value_that_an_expression_makes_of_nothing_does_not_hide_the_error() {
    let server = Server::always(Reply::json(r#"{"success":false,"score":3}"#));
    let run = |flags: &[&str]| {
        let command = Scratch::new().enrich(&[&server.url("/${.k}")]);
        command.args(flags).lines(&records(0..1)).run()
    };
    for flags in [
        &["--set", "n=.items | length"][..],
        &["--set", "is_risky=.risk > 5"],
        &["--merge", r#"{plan: (.plan // "free")}"#],
        &["--set", "v={k: $record.k, v}"],
        &["--set", "v=.v", "--set", "id=$record.k"],
    ] {
        run(flags)
            .assert_code(1)
            .assert_stderr_has("reports an error");
    }
    for source in ["is_valid=.success == true", "is_risky=.score > 5"] {
        run(&["--set", source]).assert_code(0).assert_stderr_empty();
    }
}

#[test]
fn an_answer_that_an_error_may_have_left_incomplete_is_counted() {
    let body = json!({"data": {"list": [{"a": 1}], "b": null}, "errors": ["b timed out"]});
    let server = Server::always(Reply::json(body));
    for flags in [
        &["--set", "v=.data"][..],
        &["--set", "list=.data.list", "--set", "b=.data.b"],
        &["--split", ".data.list"],
        &["--split", ".data.list", "--set", "a=.a"],
        &["--split", ".data.list", "--next", ".next"],
    ] {
        let command = Scratch::new().enrich(&["-n", &server.url("/")]);
        let output = command.args(flags).run();
        output.assert_code(0);
        output.assert_stderr_has("1 answered with an error in the body");
    }
}

#[test]
fn an_answer_that_is_used_despite_its_error_is_not_stored() {
    for source in [["--set-key", "v"], ["--set", "v=.data"]] {
        let dir = Scratch::new();
        let server = Server::always(Reply::json(r#"{"data":7,"errors":["in part"]}"#));
        for _ in 0..2 {
            let output = dir
                .enrich(&[&server.url("/${.k}")])
                .args(&source)
                .args(&CACHE)
                .lines(&[r#"{"k":1}"#; 3])
                .run();
            assert_eq!(output.assert_code(0).text().matches('7').count(), 3);
            let is_counted = output
                .stderr
                .contains("3 answered with an error in the body");
            assert_eq!(is_counted, source[0] == "--set-key", "{}", output.stderr);
        }
        assert_eq!(server.count(), 2);
    }
}

#[test]
fn a_step_that_rejects_an_answer_leaves_it_to_another_step() {
    let server = Server::always(Reply::json(r#"{"error":"gone"}"#));
    let step = |options| json!({"type": "http", "settings": {"options": options}});
    let url = server.url("/");
    let steps = json!([
        step(json!({"url": url, "set": ["v=.v"]})),
        step(json!({"url": url, "set": ["why=.error"]})),
    ]);
    let output = Scratch::new()
        .enrich(&["--config", "c.json", "--ignore-errors"])
        .file("c.json", steps.to_string())
        .lines(&["{}"])
        .run();
    output.assert_lines(&[r#"{"why":"gone"}"#]);
    assert_eq!(server.count(), 1);
}

#[test]
fn a_login_page_that_comes_first_is_not_stored_for_a_request_that_accepts_only_json() {
    let dir = Scratch::new();
    let server = Server::start(|request| match request.number {
        0 => login_page(),
        _ => answer(request),
    });
    let accept = ["-H", "Accept: application/json"];
    dir.enrich(&[&server.url("/${.k}"), "--set-key", "v"])
        .args(&accept)
        .args(&CACHE)
        .lines(&records(0..1))
        .run()
        .assert_code(1)
        .assert_stderr_has("a page of HTML");
    lookup(&dir, &server, &accept)
        .args(&CACHE)
        .lines(&records(0..1))
        .run()
        .assert_lines(&enriched(0..1));
}

#[test]
fn an_error_in_a_download_is_counted_and_fails_a_side_effect() {
    let server = Server::always(Reply::json(r#"{"error":"revoked"}"#));
    for (method, code, words) in [
        ("GET", 0, "1 answered with an error in the body"),
        ("POST", 1, "the body reports an error"),
    ] {
        Scratch::new()
            .enrich(&[&server.url("/"), "-X", method, "--save", "${.k}.mp3"])
            .lines(&records(0..1))
            .run()
            .assert_code(code)
            .assert_stderr_has(words);
    }
}

#[test]
fn a_login_form_that_is_taken_whole_is_counted() {
    let server = Server::always(Reply::bytes("text/html", "<html><input type=password>"));
    for flags in [&["-n"][..], &["--save", "report.pdf"], &["--set-key", "v"]] {
        let run = |more: &[&str]| {
            let command = Scratch::new().enrich(&[&server.url("/")]);
            command.args(flags).args(more).lines(&records(0..1)).run()
        };
        run(&[]).assert_stderr_has("1 answered with a login form");
        run(&["--response", "text"]).assert_stderr_empty();
    }
}
