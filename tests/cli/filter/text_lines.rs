//! Input that is text, as it is or under `--match`.

use crate::support::{Reply, Server, enrich};

#[test]
fn a_line_is_a_line_when_no_field_is_read_or_set() {
    let server = Server::start(|request| Reply::text(request.last_segment()));
    let lines = ["{", "\"a\": 1", "}", "[{\"a\":1},{\"a\":2}]"];
    enrich(&[&server.url("/${data}")])
        .lines(&lines)
        .run()
        .assert_code(0)
        .assert_lines(&lines);
    enrich(&[&server.url("/${data}")])
        .lines(&lines[3..])
        .run()
        .assert_code(0)
        .assert_lines(&lines[3..]);
}

#[test]
fn a_log_whose_lines_open_with_a_bracket_is_not_an_array() {
    let server = Server::always(Reply::json("1"));
    enrich(&[&server.url("/${data}"), "-s", "r"])
        .lines(&["[error] one", "[2024-01-01] two"])
        .run()
        .assert_code(0)
        .assert_lines(&[
            r#"{"data":"[error] one","r":1}"#,
            r#"{"data":"[2024-01-01] two","r":1}"#,
        ]);
}

#[test]
fn match_turns_text_lines_into_records() {
    let server = Server::echo();
    enrich(&[
        &server.url("/${.ip}"),
        "--match",
        r"^(?<ip>[\d.]+) (\w+) (?<path>\S+)",
        "--set",
        "r=key",
    ])
    .stdin("1.2.3.4 GET /a\"b\\c\t200\r\n# comment\r\n")
    .run()
    .assert_code(0)
    .assert_lines(&[
        r#"{"data":"1.2.3.4 GET /a\"b\\c\t200","ip":"1.2.3.4","path":"/a\"b\\c","r":"1.2.3.4"}"#,
        r##"{"data":"# comment"}"##,
    ]);
}

#[test]
fn under_match_data_stays_the_line_and_json_is_only_text() {
    let server = Server::echo();
    enrich(&[
        &server.url("/${data}"),
        "--match",
        r"(?<n>\d)",
        "--set",
        "r=key",
    ])
    .lines(&["{", r#"{"a":1}"#])
    .run()
    .assert_code(0)
    .assert_lines(&[
        r#"{"data":"{","r":"{"}"#,
        r#"{"data":"{\"a\":1}","n":"1","r":"{\"a\":1}"}"#,
    ]);
}

#[test]
fn under_match_a_stray_byte_does_not_cost_the_line() {
    let server = Server::echo();
    let output = enrich(&[
        &server.url("/${.ip}"),
        "--match",
        r"^(?<ip>\S+)",
        "--set",
        "r=key",
    ])
    .stdin(b"1.2.3.4 caf\xe9\n")
    .run();
    output
        .assert_code(0)
        .assert_stdout(b"{\"data\":\"1.2.3.4 caf\xe9\",\"ip\":\"1.2.3.4\",\"r\":\"1.2.3.4\"}\n");
}

#[test]
fn a_request_for_the_whole_line_is_the_same_whether_or_not_the_answer_is_set() {
    for flags in [
        &["--query", "q=${.}"][..],
        &["--query", "q=${.|lower}"],
        &["--query", "q=${data}", "-k", "."],
        &["--json", "${.}"],
        &["--body-key", "."],
    ] {
        let server = Server::always(Reply::json("1"));
        let command = || enrich(&[&server.url("/")]).args(flags).lines(&["x"]);
        command().run().assert_code(0);
        let output = command().args(&["-s", "r"]).run();
        output
            .assert_code(0)
            .assert_lines(&[r#"{"data":"x","r":1}"#]);
        let [plain, set] = &server.requests()[..] else {
            panic!("{flags:?}: not two requests");
        };
        assert_eq!((&plain.target, plain.text()), (&set.target, set.text()));
    }
}
