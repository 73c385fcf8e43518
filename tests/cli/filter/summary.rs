//! Silence means that all went well.

use serde_json::json;

use super::{echo, look_up, record, records, status_server};
use crate::support::{Reply, Server, enrich};

#[test]
fn each_cause_is_counted_with_an_example() {
    let server = status_server();
    let mut input = records(["a", "400", "404", "400"]);
    input.extend([r#"{"kay":1}"#.into(), "{}".into()]);
    let run = |flags: &[&str]| {
        look_up(&server)
            .args(&["--miss", "404"])
            .args(flags)
            .lines(&input)
            .run()
    };
    run(&[])
        .assert_code(1)
        .assert_stderr_has("2 failed with 400; first at stdin:2")
        .assert_stderr_has("1 unknown to the service; first at stdin:3")
        .assert_stderr_has("2 skipped with no value at .k; first at stdin:5: the fields kay");
    run(&["-q"]).assert_code(1).assert_stderr_empty();
    run(&["--when", "@.k == 'a'"])
        .assert_code(0)
        .assert_stderr_empty();
}

#[test]
fn an_empty_cell_is_not_listed_as_a_field_of_its_row() {
    look_up(&status_server())
        .args(&["--from", "csv"])
        .lines(&["name,k", "x,a", "y,"])
        .run()
        .assert_code(0)
        .assert_stderr_has("1 skipped with no value at .k; first at stdin:3\n");
}

#[test]
fn errors_that_come_with_a_200_are_pointed_out() {
    let server = Server::start(|request| match request.path() {
        "/0" => echo(request),
        _ => Reply::json(r#"{"ok":false, "error":"quota spent"}"#),
    });
    for (flags, code, count) in [
        (&[][..], 0, "49 answered with"),
        (&["--select", "key"], 1, "49 failed with 200"),
    ] {
        let output = look_up(&server).args(flags).lines(&records(0..50)).run();
        output
            .assert_code(code)
            .assert_stderr_has(count)
            .assert_stderr_has("quota spent");
    }
}

#[test]
fn a_step_that_never_ran_fails_the_run() {
    let server = Server::echo();
    let http = |path, set_key| json!({"type": "http", "settings": {"set_key": set_key, "options": {"url": server.url(path)}}});
    let config = json!([http("/${.k}", "a"), http("/${.a.kye}", "b")]);
    let output = enrich(&["--config", "c.json"])
        .file("c.json", config.to_string())
        .lines(&records(0..3))
        .run();
    output
        .assert_code(1)
        .assert_stderr_has("step 2 (http): every record was skipped: none has a value at .a.kye");
}

#[test]
fn public_ips_fails_a_run_in_which_nothing_was_an_address() {
    let server = Server::never_called();
    let run = |key| {
        look_up(&server)
            .arg("--public-ips")
            .lines(&[record(key)])
            .run()
    };
    run("192.0.2.1:443")
        .assert_code(1)
        .assert_stderr_has("found no address")
        .assert_stderr_has("192.0.2.1:443");
    run("10.0.0.1").assert_code(0).assert_stderr_empty();
}

#[test]
fn a_request_with_no_placeholder_is_pointed_out() {
    let server = Server::echo();
    let output = enrich(&[&server.url("/"), "-s", "r"])
        .lines(&records(0..3))
        .run();
    output
        .assert_code(0)
        .assert_stderr_has("every record got the same answer");
}
