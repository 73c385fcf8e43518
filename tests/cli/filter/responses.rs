//! How a response becomes a value.

use std::io::Write;

use super::{look_up, records};
use crate::support::{Output, Reply, Server, enrich, gzip};

/// What `{}` becomes, given this reply and these arguments.
pub fn given(reply: &Reply, args: &[&str]) -> Output {
    let server = Server::always(reply.clone());
    enrich(&[&server.url("/dir/file.txt?q=1")])
        .args(args)
        .lines(&["{}"])
        .run()
}

#[track_caller]
pub fn assert_value(reply: Reply, args: &[&str], when_set: &str, when_replacing: impl AsRef<[u8]>) {
    given(&reply, &[args, &["-s", "r"]].concat())
        .assert_code(0)
        .assert_lines(&[format!(r#"{{"r":{when_set}}}"#)]);
    given(&reply, args)
        .assert_code(0)
        .assert_stdout(when_replacing);
}

#[test]
fn json_is_compacted_and_otherwise_left_as_written() {
    let compact = r#"{"z":1.10,"a":["x  y\"  ","\u00e9"],"z":1E2}"#;
    let body = "{\r\n \"z\": 1.10,\n\t\"a\": [ \"x  y\\\"  \", \"\\u00e9\" ], \"z\": 1E2 }\n";
    for media_type in [
        "application/json",
        "Application/JSON; charset=utf-8",
        "application/geo+json",
        "text/plain",
        "application/octet-stream",
    ] {
        assert_value(
            Reply::bytes(media_type, body),
            &[],
            compact,
            format!("{compact}\n"),
        );
    }
    assert_value(
        Reply::json(format!("\u{feff}{body}")),
        &[],
        compact,
        format!("{compact}\n"),
    );
}

#[test]
fn a_scalar_is_json_only_when_the_server_says_so() {
    assert_value(Reply::json("42"), &[], "42", "42\n");
    assert_value(Reply::json("\"a\""), &[], r#""a""#, "\"a\"\n");
    assert_value(Reply::text("42"), &[], r#""42""#, "42\n");
}

#[test]
fn invalid_json_fails_the_record() {
    for body in [&b"{\"a\":"[..], b"<html>", b"{} {}"] {
        given(&Reply::bytes("application/json", body), &["-s", "r"])
            .assert_code(1)
            .assert_lines(&["{}"])
            .assert_stderr_has("JSON");
    }
}

#[test]
fn text_is_a_string() {
    for media_type in [
        "text/html",
        "application/xml",
        "application/atom+xml",
        "application/javascript",
    ] {
        assert_value(
            Reply::bytes(media_type, "<a>\"é\"</a>"),
            &[],
            r#""<a>\"é\"</a>""#,
            "<a>\"é\"</a>\n",
        );
    }
    assert_value(
        Reply::text("one\ntwo\n"),
        &[],
        r#""one\ntwo\n""#,
        "one\ntwo\n",
    );
    assert_value(
        Reply::text("{not json}"),
        &[],
        r#""{not json}""#,
        "{not json}\n",
    );
    assert_value(
        Reply::status(200).body("untyped"),
        &[],
        r#""untyped""#,
        "untyped\n",
    );
}

#[test]
fn text_is_decoded_by_its_charset() {
    assert_value(
        Reply::bytes("text/plain; charset=ISO-8859-1", b"caf\xe9"),
        &[],
        r#""café""#,
        "café\n",
    );
    assert_value(
        Reply::bytes("text/plain; charset=\"shift_jis\"", b"\x93\xfa"),
        &[],
        r#""日""#,
        "日\n",
    );
    assert_value(
        Reply::bytes("application/json; charset=ISO-8859-1", b"[\"caf\xe9\"]"),
        &[],
        r#"["café"]"#,
        "[\"café\"]\n",
    );
}

#[test]
fn anything_else_is_base64_in_a_record_and_raw_as_data() {
    assert_value(
        Reply::bytes("application/pdf", b"%PDF\xff\xfe"),
        &[],
        r#""JVBERv/+""#,
        b"%PDF\xff\xfe",
    );
    assert_value(
        Reply::bytes("image/png", "text"),
        &[],
        r#""dGV4dA==""#,
        "text",
    );
    assert_value(
        Reply::status(200).body(b"\xff\x00"),
        &[],
        r#""/wA=""#,
        b"\xff\x00",
    );
}

#[test]
fn no_body_is_null() {
    assert_value(Reply::status(204), &[], "null", "\n");
    assert_value(Reply::json(""), &[], "null", "\n");
    assert_value(Reply::bytes("image/png", "").chunked(), &[], "null", "\n");
    assert_value(Reply::json("{}"), &["-X", "HEAD"], "null", "\n");
    assert_value(
        Reply::json("").header("Content-Encoding", "gzip"),
        &[],
        "null",
        "\n",
    );
}

#[test]
fn an_empty_success_keeps_its_place() {
    let server = Server::start(|request| {
        if request.path() == "/b" {
            Reply::status(204)
        } else {
            Reply::json("1")
        }
    });
    look_up(&server)
        .lines(&records(["a", "b", "c"]))
        .run()
        .assert_code(0)
        .assert_lines(&[
            r#"{"k":"a","r":1}"#,
            r#"{"k":"b","r":null}"#,
            r#"{"k":"c","r":1}"#,
        ]);
}

#[test]
fn the_response_flag_overrides_the_media_type() {
    assert_value(Reply::text("42"), &["--response", "json"], "42", "42\n");
    assert_value(
        Reply::json("[ 1 ]"),
        &["--response", "text"],
        r#""[ 1 ]""#,
        "[ 1 ]\n",
    );
    assert_value(
        Reply::json("[ 1 ]"),
        &["--response", "bytes"],
        r#""WyAxIF0=""#,
        "[ 1 ]",
    );
    given(&Reply::text("words"), &["--response", "json", "-s", "r"]).assert_code(1);
}

#[test]
fn compressed_and_chunked_bodies_are_decoded() {
    let mut brotli = brotli::CompressorWriter::new(Vec::new(), 4096, 5, 22);
    brotli.write_all(b"[1]").unwrap();
    for (encoding, body) in [
        ("gzip", gzip("[1]")),
        ("br", brotli.into_inner()),
        ("identity", b"[1]".into()),
    ] {
        let reply = Reply::bytes("application/json", body).header("Content-Encoding", encoding);
        assert_value(reply.chunked(), &[], "[1]", "[1]\n");
    }
    assert_value(
        Reply::raw("HTTP/1.0 200 OK\r\n\r\n[1]"),
        &[],
        "[1]",
        "[1]\n",
    );
}

#[test]
fn an_unknown_encoding_is_not_passed_off_as_the_answer() {
    let reply = Reply::text("scrambled").header("Content-Encoding", "compress");
    given(&reply, &["-s", "r"])
        .assert_code(1)
        .assert_lines(&["{}"])
        .assert_stderr_has("compress");
}
