//! Tables as databases and people write them: other quoting, stray quotes and short rows.

use serde_json::json;

use super::{look_up, on_table, rows_of, upper};
use crate::support::{Reply, Server, enrich};

#[test]
fn in_tsv_a_quote_is_text_unless_it_encloses_a_cell() {
    let server = Server::start(upper);
    for (table, expected) in [
        (
            "k\tx\na\t\"To be\nb\tplain\nc\t27\"\n",
            &["\"To be", "plain", "27\""][..],
        ),
        (
            "x\tk\n\"To be\ta\nplain\tb\n27\"\tc\n",
            &["\"To be", "plain", "27\""],
        ),
        (
            "k\tx\na\t\"Weird Al\" Y\nb\t\"open\n",
            &["\"Weird Al\" Y", "\"open"],
        ),
        (
            "k\tx\na\t\"1\n\"\"2\"\"\"\nb\t\"3\t4\"\n",
            &["1\n\"2\"", "3\t4"],
        ),
        ("x\tk\n\"1\n2\"\ta\n", &["1\n2"]),
    ] {
        let flags = ["--from", "tsv", "--to", "jsonl"];
        let output = look_up(&server).args(&flags).stdin(table).run();
        let records = output.assert_code(0).records();
        assert_eq!(
            Vec::from_iter(records.iter().map(|row| &row["x"])),
            expected
        );
    }
}

#[test]
fn spaces_may_stand_beside_the_quotes_of_a_cell() {
    let server = Server::start(upper);
    let output = on_table(
        &server,
        "k,x\n\"a\", \"Hill, North\"\n\"b\" , \"5\" disk\nc, \"open\n",
    )
    .args(&["--columns", "v,x"])
    .run();
    assert_eq!(
        rows_of(&output.assert_code(0).stdout, b',')[1..],
        [["A", "Hill, North"], ["B", " \"5\" disk"], ["C", " \"open"]]
    );
}

#[test]
fn backslashes_are_read_and_written() {
    let server =
        Server::start(|request| Reply::json(json!({"v": request.query("x"), "none": null})));
    let run = |from, table| {
        enrich(&[
            &server.url("/?x=${.x}"),
            "--merge",
            "{v, none}",
            "--from",
            from,
        ])
        .args(&["--names", "k,x", "--quoting", "backslash"])
        .stdin(table)
        .run()
    };
    run("tsv", "1\t\"a\\tb\\\\N\\n\"\n2\t\\N\n3\tc\\\nd\\\te\n").assert_code(0).assert_stdout(
        "1\t\"a\\tb\\\\N\\n\"\t\"a\\tb\\\\N\\n\"\t\\N\n2\t\\N\t\\N\t\\N\n3\tc\\\nd\\\te\tc\\nd\\te\t\\N\n",
    );
    run("csv", "1,\"the \\\"big\\\", one\"\n2,a\\,\"b\n")
        .assert_code(0)
        .assert_stdout(
            "1,\"the \\\"big\\\", one\",the \\\"big\\\"\\, one,\\N\n2,a\\,\"b,a\\,\\\"b,\\N\n",
        );
    assert_eq!(server.count(), 4);
}

#[test]
fn an_escape_that_is_not_utf8_fails_its_row() {
    on_table(&Server::never_called(), "k,x\ncaf\\xe9,1\n")
        .args(&["--quoting", "backslash"])
        .run()
        .assert_code(1)
        .assert_stderr_has("stands for a byte that is not UTF-8");
}

#[test]
fn a_row_that_fails_on_a_backslash_hints_at_the_flag() {
    on_table(&Server::never_called(), "k,x\na,\"the \\\"big\\\" one\"\n")
        .run()
        .assert_code(1)
        .assert_stderr_has("--quoting backslash");
}

#[test]
fn with_no_quoting_quotes_are_text_and_a_new_cell_stays_one_cell() {
    let server = Server::start(|request| Reply::json(json!({"v": request.last_segment() + ",\n"})));
    on_table(&server, "k,x\n\"a,b\"\n")
        .args(&["--quoting", "none"])
        .run()
        .assert_stdout("k,x,v\n\"a,b\",\"a\\x2c\\n\n");
}

#[test]
fn a_short_row_is_padded_and_counted_but_is_no_side_effect() {
    let server = Server::start(upper);
    let table = "k,v,x\na\nb,old\n";
    on_table(&server, table)
        .run()
        .assert_code(0)
        .assert_stdout("k,v,x\na,A,\nb,B,\n")
        .assert_stderr_has("2 had fewer cells than the header");
    on_table(&server, table)
        .args(&["-X", "POST"])
        .run()
        .assert_code(1)
        .assert_stderr_has("in.csv:2: the row has fewer cells than the header");
    assert_eq!(server.count(), 2);
}

#[test]
fn an_empty_line_of_a_single_column_gets_its_new_cell() {
    on_table(&Server::start(upper), "k\na\n\nb\n")
        .run()
        .assert_stdout("k,v\na,A\n,\nb,B\n");
}

#[test]
fn a_quoted_cell_over_the_limit_is_one_failed_record() {
    for lines in [20, 200_000] {
        let server = Server::start(upper);
        let row = format!("big,\"{}\"", "z,1\n".repeat(lines));
        let output = on_table(&server, format!("k,x\na,1\n{row}\nb,2\nc,1,2\n"))
            .args(&["--max-record", "40", "-X", "POST"])
            .run();
        output
            .assert_stderr_has("in.csv:3: the record is over")
            .assert_stderr_has(&format!("in.csv:{}: the row has more", lines + 5))
            .assert_stdout(format!("k,x,v\na,1,A\n{row},\nb,2,B\nc,1,2,\n"));
        assert_eq!(server.targets(), ["/a", "/b"]);
    }
}

#[test]
fn rows_that_each_leave_a_quote_open_fail_one_by_one() {
    let output = on_table(
        &Server::never_called(),
        format!("k,x\n{}", "a\",\"b\n".repeat(50_000)),
    )
    .run();
    output.assert_code(1).assert_stderr_has("50000 failed");
}

#[test]
fn a_broken_row_has_its_cause_at_the_error_key() {
    let output = on_table(&Server::never_called(), "k,x\na,1,2\n")
        .args(&["--error-key", "e"])
        .run();
    let row = output.lines()[1];
    assert!(
        row.starts_with("a,1,2,,\"{") && row.contains("more cells"),
        "{output}"
    );
}

#[test]
fn a_negative_number_with_a_decimal_comma_stays_a_number() {
    let server = Server::always(Reply::json(r#"{"v":"-7,50"}"#));
    on_table(&server, "k;x\na;1\n")
        .run()
        .assert_stdout("k;x;v\na;1;-7,50\n");
}

#[test]
fn a_whole_url_loses_the_spaces_around_it() {
    let server = Server::start(upper);
    enrich(&["${.url}", "--allow-host", "127.0.0.1", "--from", "csv"])
        .stdin(format!("url\n {} \n", server.url("/a")))
        .run()
        .assert_code(0);
    assert_eq!(server.targets(), ["/a"]);
}

#[test]
fn the_failed_file_of_a_table_with_no_header_feeds_back() {
    for (flags, title, expected) in [
        (&["-X", "POST"][..], "", "a;1;A\n"),
        (
            &["--error-key", "e", "--skip-lines", "1"],
            "t\n",
            "a;1;A;\n",
        ),
        (&["--skip-lines", "1"], "t\n", "a;1;A\n"),
    ] {
        let run = |reply, table: &str| {
            let server = Server::always(reply);
            look_up(&server)
                .args(&["--from", "csv", "--names", "k,x", "--failed", "failed"])
                .args(flags)
                .stdin(table)
                .run()
        };
        // The broken row comes first, where it must not mislead the choice of the separator.
        let mut table = format!("{title}b;2;3\na;1\n");
        for _ in 0..2 {
            let output = run(Reply::status(400), &table);
            table = output.assert_code(1).assert_stdout("").dir.read("failed");
        }
        run(Reply::json(r#"{"v":"A"}"#), &table)
            .assert_code(1)
            .assert_stderr_has("1 enriched, 1 failed")
            .assert_stdout(expected);
    }
}
