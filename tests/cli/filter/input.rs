//! Every form of input gives the same records, and a broken line costs only itself.

use super::{all_enriched, enriched, look_up, record, records};
use crate::support::{Server, enrich, gzip};

const TWO_RECORDS: &str = "{\"k\":\"é\"}\n{\"k\":\"b\"}\n";

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(bytes)
        .collect()
}

#[test]
fn json_saved_in_any_common_way_gives_the_same_records() {
    let pretty_stream = "{\n  \"k\": \"é\"\n}\n{\n  \"k\": \"b\"\n}\n";
    let pretty_array = "[\n  {\n    \"k\": \"é\"\n  },\n  {\n    \"k\": \"b\"\n  }\n]\n";
    let blank_lines = "\n\n{\"k\":\"é\"}\n\n \t\n{\"k\":\"b\"}\n\n";
    let one_line_array = "[{\"k\":\"é\"},{\"k\":\"b\"}]\n";
    let array_of_lines = "[\n{\"k\":\"é\"},\n{\"k\":\"b\"}\n]\n";
    let server = Server::echo();
    for text in [
        TWO_RECORDS,
        blank_lines,
        pretty_stream,
        pretty_array,
        one_line_array,
        array_of_lines,
    ] {
        let windows = text.replace('\n', "\r\n");
        let forms = [
            text.into(),
            text.trim_end().into(),
            format!("\u{feff}{windows}").into(),
            utf16(&windows, u16::to_le_bytes),
            utf16(text, u16::to_be_bytes),
            windows.into_bytes(),
        ];
        for form in forms {
            let command = look_up(&server)
                .stdin(&form)
                .file("in.json", &form)
                .file("in.json.gz", gzip(&form));
            let output = command.args(&["-", "in.json", "in.json.gz"]).run();
            output.assert_code(0).assert_stderr_empty();
            let unspaced = output.text().replace(' ', "");
            assert_eq!(
                unspaced,
                format!("{}\n{}\n", enriched("é"), enriched("b")).repeat(3),
                "{form:?}{output}"
            );
        }
    }
}

#[test]
fn no_records_is_no_work_and_no_error() {
    let server = Server::never_called();
    for input in ["", "\n\r\n", "\u{feff}", "[]", "[\n]\n"] {
        look_up(&server)
            .stdin(input)
            .run()
            .assert_code(0)
            .assert_stdout("")
            .assert_stderr_empty();
    }
}

#[test]
fn files_are_read_in_turn_and_never_run_together() {
    let server = Server::echo();
    look_up(&server)
        .args(&["one", "-", "two"])
        .file("one", record("a"))
        .stdin(record("b"))
        .file("two", record("c"))
        .run()
        .assert_code(0)
        .assert_lines(&all_enriched(["a", "b", "c"]));
}

#[test]
fn gzip_is_known_by_its_content_too() {
    let server = Server::echo();
    let compressed = gzip(record("a"));
    look_up(&server)
        .args(&["-", "renamed"])
        .stdin(&compressed)
        .file("renamed", &compressed)
        .run()
        .assert_code(0)
        .assert_lines(&all_enriched(["a", "a"]));
}

#[test]
fn a_pretty_array_of_strings_is_not_taken_for_lines() {
    let server = Server::echo().may_be_idle();
    let output = enrich(&[&server.url("/${data}"), "-s", "r"])
        .stdin("[\n  \"a\",\n  \"b\"\n]\n")
        .run();
    match output.code() {
        0 => assert_eq!(server.sorted_targets(), ["/a", "/b"]),
        _ => assert!(
            server.count() == 0 && output.stderr.contains("array"),
            "{output}"
        ),
    }
}

#[test]
fn every_member_of_a_gzip_file_is_read() {
    let server = Server::echo();
    let members = [gzip("{\"k\":\"a\"}\n{\"k\""), gzip(":\"b\"}\n")].concat();
    look_up(&server)
        .arg("in.gz")
        .file("in.gz", members)
        .run()
        .assert_code(0)
        .assert_lines(&all_enriched(["a", "b"]));
}

#[test]
fn a_truncated_gzip_file_is_reported_and_what_it_held_is_kept() {
    let server = Server::echo();
    let mut file = [gzip("{\"k\":\"a\"}\n"), gzip("{\"k\":\"b\"}\n")].concat();
    file.truncate(file.len() - 14);
    let output = look_up(&server).arg("in.gz").file("in.gz", file).run();
    output.assert_stderr_has("in.gz");
    assert_eq!(output.lines()[0], enriched("a"));
    assert_ne!(output.code(), 0, "{output}");
}

#[test]
fn a_gzip_file_that_breaks_off_inside_an_oversized_record_stops_the_run() {
    let server = Server::echo();
    let mut file = gzip(format!(
        "{}\n{}\n",
        record("a"),
        record("b".repeat(1 << 20))
    ));
    file.truncate(file.len() / 2);
    let output = look_up(&server)
        .args(&["in.gz", "--max-record", "1KiB"])
        .file("in.gz", file)
        .run();
    output
        .assert_code(3)
        .assert_stderr_has("in.gz:2: cannot decompress");
    assert_eq!(output.lines()[0], enriched("a"));
}

#[test]
fn a_truncated_array_is_reported_and_its_whole_elements_are_kept() {
    let server = Server::echo();
    let output = look_up(&server)
        .arg("in.json")
        .file("in.json", "[{\"k\":\"a\"},\n{\"k\":\"b")
        .run();
    output.assert_stderr_has("in.json:2");
    assert_eq!(output.lines()[0], enriched("a"));
    assert_ne!(output.code(), 0, "{output}");
}

#[test]
fn the_elements_of_an_array_are_streamed() {
    let server = Server::echo();
    let mut running = look_up(&server).spawn();
    running.send("[\n{\"k\":\"a\"},\n");
    assert_eq!(running.read_line(), enriched("a"));
    running.send("{\"k\":\"b\"}]");
    running
        .finish()
        .assert_code(0)
        .assert_lines(&all_enriched(["a", "b"]));
}

#[test]
fn a_value_spread_over_lines_keeps_its_strings_and_numbers() {
    let server = Server::echo();
    let output = look_up(&server)
        .stdin("{\n  \"k\": \"a\",\n  \"s\": \"} \\\" ]  \\u00e9\",\n  \"n\": 1.10\n}\n")
        .run();
    output.assert_code(0);
    assert_eq!(output.records().len(), 1);
    assert!(
        output.text().contains(r#""} \" ]  \u00e9""#) && output.text().contains("1.10"),
        "{output}"
    );
}

#[test]
fn a_broken_line_fails_alone_with_its_line_and_column() {
    let server = Server::echo();
    look_up(&server)
        .arg("in.jsonl")
        .file(
            "in.jsonl",
            "{\"k\":\"a\"}\n\n{\"k\":\"x\",oops}\n{\"k\":\"b\"}\n",
        )
        .run()
        .assert_code(1)
        .assert_lines(&[enriched("a"), r#"{"k":"x",oops}"#.into(), enriched("b")])
        .assert_stderr_has("in.jsonl:3")
        .assert_stderr_has("column 10");
    assert_eq!(server.sorted_targets(), ["/a", "/b"]);
}

#[test]
fn a_line_is_checked_to_its_end() {
    let server = Server::echo();
    let broken = [
        r#"{"k":"x""#,
        r#"{"k":"x"} trailing"#,
        r#"{"k":"x",}"#,
        r#"{"k":"x","n":01}"#,
        r#"{"k":"x","n":1.}"#,
        r#"{"k":"x","n":NaNa}"#,
        r#"{"k":"x","n":[1,]}"#,
        r#"{"k":"x","n":[1}}"#,
        r#"{"k":"x","s":"\q"}"#,
        r#"{"k":"x","s":"\u12"}"#,
        "{\"k\":\"x\",\"s\":\"\t\"}",
        "{'k':'x'}",
        "plain text",
    ];
    for line in broken {
        look_up(&server)
            .lines(&[line, &record("a")])
            .run()
            .assert_code(1)
            .assert_lines(&[line, &enriched("a")]);
    }
    assert!(server.targets().iter().all(|target| target == "/a"));
}

#[test]
fn bytes_that_nothing_reads_pass_through() {
    let server = Server::echo();
    look_up(&server)
        .stdin(b"{\"s\":\"caf\xe9 \\ud800\",\"k\":\"a\"}\n")
        .run()
        .assert_code(0)
        .assert_stdout(b"{\"s\":\"caf\xe9 \\ud800\",\"k\":\"a\",\"r\":{\"key\":\"a\"}}\n");
}

#[test]
fn a_key_that_is_not_utf8_is_never_looked_up_as_something_else() {
    let server = Server::echo().may_be_idle();
    let output = look_up(&server).stdin(b"{\"k\":\"caf\xe9\"}\n").run();
    match server.targets().as_slice() {
        [] => drop(
            output
                .assert_code(1)
                .assert_stdout(b"{\"k\":\"caf\xe9\"}\n"),
        ),
        targets => assert_eq!(targets, ["/caf%E9"]),
    }
}

#[test]
fn null_input_is_one_empty_record_and_stdin_is_not_read() {
    let server = Server::echo();
    enrich(&["-n", &server.url("/a"), "-s", "r"])
        .spawn()
        .wait()
        .assert_code(0)
        .assert_lines(&[r#"{"r":{"key":"a"}}"#]);
}

#[test]
fn records_cross_the_reader_s_buffers_whole() {
    let server = Server::echo();
    let keys: Vec<String> = (0..20_000).map(|n| "x".repeat(1 + n % 37)).collect();
    look_up(&server)
        .lines(&records(&keys))
        .run()
        .assert_code(0)
        .assert_lines(&all_enriched(&keys));
    assert_eq!(server.count(), 37);
}
