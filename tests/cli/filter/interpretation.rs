//! What `${data}` is, and whether the response joins the record or replaces it.

use super::{echo, status_server};
use crate::support::{Reply, Server, enrich};

#[test]
fn with_key_and_set_key_the_response_joins_the_record() {
    let server = Server::echo();
    enrich(&[
        &server.url("/${data}/${DATA}"),
        "--key",
        "src.ip",
        "--set-key",
        "r",
    ])
    .lines(&[r#"{"src":{"ip":"a"}}"#])
    .run()
    .assert_code(0)
    .assert_lines(&[r#"{"src":{"ip":"a"},"r":{"key":"a"}}"#])
    .assert_stderr_empty();
    assert_eq!(server.targets(), ["/a/a"]);
}

#[test]
fn with_key_alone_the_response_replaces_the_record() {
    let server = Server::echo();
    enrich(&[&server.url("/${data}"), "-k", "ip"])
        .lines(&[r#"{"ip":"a","x":1}"#])
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"key":"a"}"#]);
}

#[test]
fn with_neither_the_response_replaces_the_line() {
    let server = Server::echo();
    enrich(&[&server.url("/${data}")])
        .stdin("8.8.8.8\r\n\"quoted\"\n two words \n")
        .run()
        .assert_code(0)
        .assert_lines(&[
            r#"{"key":"8.8.8.8"}"#,
            r#"{"key":"quoted"}"#,
            r#"{"key":" two words "}"#,
        ]);
}

#[test]
fn with_set_key_alone_a_line_that_is_not_an_object_is_wrapped() {
    let server = Server::echo();
    enrich(&[&server.url("/${data}"), "--set", "r=key"])
        .lines(&["8.8.8.8", "42", "[1]", "{broken", r#"{"a":1}"#])
        .run()
        .assert_code(0)
        .assert_lines(&[
            r#"{"data":"8.8.8.8","r":"8.8.8.8"}"#,
            r#"{"data":"42","r":"42"}"#,
            r#"{"data":"[1]","r":"[1]"}"#,
            r#"{"data":"{broken","r":"{broken"}"#,
            r#"{"a":1,"r":"{\"a\":1}"}"#,
        ]);
}

#[test]
fn a_line_is_wrapped_whatever_its_outcome() {
    let server = status_server();
    enrich(&[&server.url("/${data}"), "-s", "r", "--miss", "404"])
        .lines(&["400", "404"])
        .run()
        .assert_code(1)
        .assert_lines(&[r#"{"data":"400"}"#, r#"{"data":"404","r":null}"#]);
}

#[test]
fn a_request_with_side_effects_leaves_the_record_unless_the_response_is_asked_for() {
    let server = Server::start(echo);
    let post = || enrich(&[&server.url("/made"), "--body-key", "@this"]).lines(&[r#"{"a": 1}"#]);
    post().run().assert_code(0).assert_lines(&[r#"{"a": 1}"#]);
    post()
        .args(&["--select", "key"])
        .run()
        .assert_code(0)
        .assert_lines(&[r#""made""#]);
    post()
        .args(&["--set", "id=key"])
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"a": 1,"id":"made"}"#]);
    post()
        .arg("--lookup")
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"key":"made"}"#]);
    enrich(&["-n", "-X", "POST", &server.url("/made")])
        .run()
        .assert_code(0)
        .assert_stdout(r#"{"key":"made"}"#);
}

#[test]
fn a_body_that_nothing_uses_is_not_judged() {
    let server = Server::always(Reply::json("not JSON at all"));
    let url = server.url("/");
    enrich(&[&url, "--body-key", "@this"])
        .lines(&["{}"])
        .run()
        .assert_code(0)
        .assert_lines(&["{}"]);
    enrich(&[&url, "--set", "s=@status", "--max-response", "4B"])
        .lines(&["{}"])
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"s":200}"#]);
}

#[test]
fn null_input_alone_is_a_plain_download() {
    let body = "{\n  \"a\": 1\n}";
    let server = Server::always(Reply::json(body));
    enrich(&["-n", &server.url("/")])
        .run()
        .assert_code(0)
        .assert_stdout(body);
    enrich(&["-n", &server.url("/"), "--select", "a"])
        .run()
        .assert_code(0)
        .assert_stdout("1\n");
}

#[test]
fn a_key_that_nothing_uses_suggests_single_quotes() {
    let server = Server::never_called();
    enrich(&[&server.url("/ip/"), "--key", "ip", "-s", "r"])
        .lines(&[r#"{"ip":"a"}"#])
        .run()
        .assert_refused("single quotes");
}
