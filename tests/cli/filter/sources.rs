//! Picking parts of a response with `--select` and `--set`.

use super::responses::{assert_value, given};
use super::{look_up, record, records};
use crate::support::{Reply, Server, enrich};

#[test]
fn select_narrows_the_response() {
    let reply = || Reply::json(r#"{"a": {"b": [1.10, "x\"y"]}}"#);
    assert_value(reply(), &["--select", "a.b.0"], "1.10", "1.10\n");
    assert_value(
        reply(),
        &["--select", ".a.b[1]"],
        r#""x\"y""#,
        "\"x\\\"y\"\n",
    );
    assert_value(reply(), &["--select", "$..b[0]"], "[1.10]", "[1.10]\n");
    assert_value(reply(), &["--select", "$.nothing[*]"], "[]", "[]\n");
    given(&reply(), &["--select", "a.b.1", "-r"])
        .assert_code(0)
        .assert_stdout("x\"y\n");
    given(&reply(), &["--select", "a", "-r"])
        .assert_code(0)
        .assert_lines(&[r#"{"b":[1.10,"x\"y"]}"#]);
}

#[test]
fn set_fills_several_places() {
    let reply = Reply::json(r#"{"city":"Oslo","loc":[59.90,10.7],"tags":[{"n":"a"},{"n":"b=c"}]}"#);
    let sets = [
        "geo.city=city",
        "geo.lat=.loc[0]",
        "none=absent",
        "tag=$.tags[?@.n=='b=c'].n",
        r#"."a=b"=city"#,
    ];
    given(&reply, &sets.map(|set| ["--set", set]).concat())
        .assert_code(0)
        .assert_lines(&[
            r#"{"geo":{"city":"Oslo","lat":59.90},"none":null,"tag":["b=c"],"a=b":"Oslo"}"#,
        ]);
}

#[test]
fn facts_about_the_response_are_sources() {
    let server = Server::always(
        Reply::text("hi")
            .with_status(201)
            .header("X-Request-Id", "r1"),
    );
    let url = server.url("/dir/file.txt?q=1");
    let sets = [
        "b=@body",
        "s=@status",
        "h=@header.x-request-ID",
        "no=@header.absent",
        "m=@mime",
        "u=@url",
        "f=@filename",
    ];
    enrich(&[&url])
        .args(&sets.map(|set| ["--set", set]).concat())
        .lines(&["{}"])
        .run()
        .assert_code(0)
        .assert_lines(&[format!(
            r#"{{"b":"hi","s":201,"h":"r1","no":null,"m":"text/plain","u":"{url}","f":"file.txt"}}"#
        )]);
}

#[test]
fn the_file_name_comes_from_content_disposition() {
    for (header, name) in [
        ("attachment; filename=plain.csv", "plain.csv"),
        ("attachment; filename=\"a; b.csv\"", "a; b.csv"),
        (
            "attachment; filename=\"e.csv\"; filename*=UTF-8''%C3%A9.csv",
            "é.csv",
        ),
    ] {
        let reply = Reply::text("x").header("Content-Disposition", header);
        given(&reply, &["--select", "@filename", "-r"])
            .assert_code(0)
            .assert_lines(&[name]);
    }
}

#[test]
fn a_source_that_never_matched_is_pointed_out() {
    let server = Server::always(Reply::json(r#"{"name":"x"}"#));
    enrich(&[&server.url("/${.k}"), "--select", "$.nmae"])
        .lines(&records(0..10))
        .run()
        .assert_code(0)
        .assert_lines(&["null"; 10])
        .assert_stderr_has("$.nmae")
        .assert_stderr_has("never matched");
}

#[test]
fn a_source_that_matched_once_is_not() {
    let server = Server::start(|request| {
        Reply::json(if request.path() == "/a" {
            r#"{"n":null}"#
        } else {
            "{}"
        })
    });
    look_up(&server)
        .args(&["--select", "n"])
        .lines(&[record("a"), record("b")])
        .run()
        .assert_code(0)
        .assert_stderr_lacks("never matched")
        .assert_stderr_has("1 answered with nothing at n; first at stdin:2");
}

#[test]
fn raw_also_unquotes_a_body_that_is_one_string() {
    given(&Reply::json(r#""a\"b""#), &["-r"])
        .assert_code(0)
        .assert_stdout("a\"b\n");
    given(&Reply::bytes("image/png", b"\xff"), &["-r"])
        .assert_code(0)
        .assert_stdout(b"\xff");
}
