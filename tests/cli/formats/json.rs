//! What makes a record in JSON and in text, with `--from` and `--records` and without.

use super::{look_up, upper};
use crate::support::{Server, enrich};

const A: &str = r#"{"k":"a","v":"A"}"#;
const B: &str = r#"{"k":"b","v":"B"}"#;

#[test]
fn an_array_of_objects_is_its_elements_whenever_the_next_line_comes() {
    let server = Server::start(upper);
    let (first, second) = (r#"[{"k":"a"}]"#, r#"[{"k":"b"}]"#);
    look_up(&server)
        .lines(&[first, second])
        .run()
        .assert_lines(&[A, B]);
    let mut running = look_up(&server).spawn();
    running.send_line(first);
    assert_eq!(running.read_line(), A);
    running.send_line(second);
    running.finish().assert_code(0).assert_lines(&[A, B]);

    enrich(&[&server.url("/${.[0].k}"), "--from", "jsonl"])
        .lines(&[first])
        .run()
        .assert_lines(&[r#"{"v":"A"}"#]);
}

#[test]
fn objects_are_read_side_by_side_and_behind_padding() {
    let server = Server::start(upper);
    for input in [
        "{\"k\":\"a\"}{\"k\":\"b\"}",
        "\x1e{\"k\":\"a\"}\n\x1e{\"k\":\"b\"}\n",
        "{\"k\":\n\"a\"} {\"k\":\"b\"}\n",
        "\0\0{\"k\":\"a\"}\n\0{\"k\":\"b\"}\n",
    ] {
        look_up(&server)
            .stdin(input)
            .run()
            .assert_code(0)
            .assert_lines(&[A, B]);
    }
}

#[test]
fn data_is_the_text_of_a_line() {
    for (input, flags, target) in [
        ("\"a\\u0062\"\n", &[][..], "/ab"),
        ("\"a\"\n", &["-s", "r"], "/a"),
        ("\"a\"\n", &["--from", "jsonl"], "/a"),
        ("[\"a\"]\n", &["--from", "json"], "/a"),
        ("\"a\"\n", &["--from", "lines"], "/%22a%22"),
        ("\"a\"\n", &["--match", "(?<x>.)"], "/%22a%22"),
        ("\"a\"b\n", &[], "/%22a%22b"),
        ("\0\0\0a\n", &[], "/a"),
        ("title\na\n", &["--skip-lines", "1"], "/a"),
    ] {
        let server = Server::start(upper);
        enrich(&[&server.url("/${data}")])
            .args(flags)
            .stdin(input)
            .run()
            .assert_code(0);
        assert_eq!(server.targets(), [target], "{input:?} {flags:?}");
    }
}

#[test]
fn a_file_named_as_a_table_can_be_read_as_lines() {
    let server = Server::start(upper);
    enrich(&[
        &server.url("/${data}"),
        "--set",
        "v=.v",
        "--from",
        "lines",
        "in.csv",
    ])
    .file("in.csv", "a\n")
    .run()
    .assert_lines(&[r#"{"data":"a","v":"A"}"#]);
}

#[test]
fn a_broken_value_in_an_array_or_of_several_lines_stops_the_run() {
    let server = Server::start(upper);
    for input in [
        "[{\"k\":\"a\"},\n{\"k\" \"x\"},{\"k\":\"b\"}]",
        "{\"k\":\"a\"}\n{\n\"k\":\"x\n}\n{\"k\":\"b\"}",
    ] {
        look_up(&server)
            .stdin(input)
            .run()
            .assert_code(3)
            .assert_lines(&[A])
            .assert_stderr_has("the value that starts on line 2");
    }
}

#[test]
fn records_come_from_the_array_in_each_value() {
    let server = Server::start(upper);
    for input in [
        "{\"R\":[{\"k\":\"a\"},{\"k\":\"b\"}]}",
        "{\"R\":[{\"k\":\"a\"}]}{\"R\":[]}\n{\"R\":[{\"k\":\"b\"}]}\n",
        "{\n  \"R\": [\n    {\n      \"k\": \"a\"\n    },\n    {\"k\": \"b\"}\n  ]\n}\n",
    ] {
        for list in [".R", ".R[]", ".R | map({k})"] {
            look_up(&server)
                .args(&["--records", list])
                .stdin(input)
                .run()
                .assert_code(0)
                .assert_lines(&[A, B]);
        }
    }
}

#[test]
fn a_value_with_no_array_fails_alone() {
    let server = Server::start(upper);
    for (line, cause) in [
        (r#"{"R":1}"#, "finds no array"),
        ("{}", "finds no array"),
        ("text", "needs JSON"),
    ] {
        look_up(&server)
            .args(&["--records", ".R"])
            .lines(&[line, r#"{"R":[{"k":"a"}]}"#])
            .run()
            .assert_code(1)
            .assert_lines(&[line, A])
            .assert_stderr_has(&format!("stdin:1: --records {cause}"));
    }
}

#[test]
fn members_that_share_a_name_each_keep_their_own_nan_or_null() {
    let server = Server::start(upper);
    look_up(&server)
        .lines(&[r#"{"k":"a","x":[NaN],"x":1,"y":null,"y":NaN}"#])
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"k":"a","x":[NaN],"x":1,"y":null,"y":NaN,"v":"A"}"#]);
}

#[test]
fn nan_and_infinity_keep_their_bytes_and_read_as_null() {
    let server = Server::start(upper);
    let record = r#"{"k":"a", "eta":NaN,"o":{"s":"\"NaN","l":[-Infinity,null]},"v":Infinity}"#;
    let enriched = r#"{"k":"a", "eta":NaN,"o":{"s":"\"NaN","l":[-Infinity,null],"n":200},"v":"A"}"#;
    look_up(&server)
        .args(&[
            "--set",
            "o.n=@status",
            "--when",
            ".eta == null",
            "--body",
            "${.o.l}",
        ])
        .lines(&[record])
        .run()
        .assert_code(0)
        .assert_lines(&[enriched]);
    assert_eq!(server.only_request().text(), "[null,null]");
    let failing = r#"{"k":"bad","eta":NaN}"#;
    let output = look_up(&server)
        .args(&["--failed", "f"])
        .lines(&[failing])
        .run();
    assert_eq!(output.dir.read("f").trim_end(), failing);
    look_up(&server)
        .args(&["--to", "csv"])
        .stdin(r#"[{"k":"a","eta":NaN}]"#)
        .run()
        .assert_stdout("k,eta,v\na,,A\n");
}
