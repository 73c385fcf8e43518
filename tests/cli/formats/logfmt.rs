//! Lines of `name=value` pairs become objects.

use super::{look_up, upper};
use crate::support::{Reply, Server};

#[test]
fn pairs_become_members() {
    let server = Server::start(upper);
    for (line, members) in [
        ("  k=a\tn=1 \r", r#""k":"a","n":"1""#),
        (r#"k="a" e= q="" on"#, r#""k":"a","e":"","q":"","on":true"#),
        (
            r#"k=a m="x \"y\" k=b\n\\""#,
            r#""k":"a","m":"x \"y\" k=b\n\\""#,
        ),
        (
            r#"k=a p="C:\Users \"x\"""#,
            r#""k":"a","p":"C:\\Users \"x\"""#,
        ),
        (
            "app[1]: k=a u=/?x=1",
            r#""app[1]:":true,"k":"a","u":"/?x=1""#,
        ),
        (r#"{"k":"a"}"#, r#""k":"a""#),
    ] {
        look_up(&server)
            .args(&["--from", "logfmt"])
            .lines(&[line])
            .run()
            .assert_code(0)
            .assert_lines(&[format!(r#"{{{members},"v":"A"}}"#)]);
    }
}

#[test]
fn a_line_that_is_no_logfmt_fails_alone_and_stays_as_it_was() {
    let server = Server::start(upper);
    for (line, cause) in [
        ("plain text", "the line has no name=value"),
        (r#"k=b m="x\"#, "a quote is not closed"),
        ("k = b", "a `=` has no name before it"),
        (r#"said "set k=b now""#, "a quote stands outside a value"),
    ] {
        look_up(&server)
            .args(&["--from", "logfmt"])
            .lines(&[line, "k=a"])
            .run()
            .assert_code(1)
            .assert_lines(&[line, r#"{"k":"a","v":"A"}"#])
            .assert_stderr_has(&format!("stdin:1: invalid logfmt: {cause}"));
    }
}

#[test]
fn the_failed_file_can_be_fed_back_to_the_same_command() {
    let run = |server: &Server, input: &str| {
        let flags = ["--from", "logfmt", "--failed", "failed", "--error-key", "e"];
        look_up(server).args(&flags).stdin(input).run()
    };
    let failed = run(&Server::start(upper), "k=bad n=1\n").dir.read("failed");
    run(&Server::always(Reply::json(r#"{"v":1}"#)), &failed)
        .assert_code(0)
        .assert_lines(&[r#"{"k":"bad","n":"1","v":1}"#]);
}
