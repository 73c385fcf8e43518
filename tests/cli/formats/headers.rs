//! Finding a table's header and separator, and checking the command against them.

use super::{look_up, on_table, upper};
use crate::support::{Server, enrich, gzip};

#[test]
fn the_separator_comes_from_the_header_a_sep_line_or_the_flag() {
    let server = Server::start(upper);
    for (header, row, separator, flags) in [
        ("k;x;Price, net", "a;1;2,5", ';', &[][..]),
        ("k,\"x;y;z\"", "a,1", ',', &[]),
        ("k,\"x\ry\"", "a,1", ',', &[]),
        ("sep=;\nk;x,y,z", "a;1", ';', &[]),
        ("\"SEP=|\"\nk|x,y", "a|1", '|', &[]),
        ("k:x,y", "a:1", ':', &["--delimiter", ":"]),
        ("k\tx,y,z", "a\t1", '\t', &["--delimiter", "tab"]),
        ("k\tx,y,z", "a\t1", '\t', &["--from", "tsv"]),
        ("\n,,\nk,x", "a,1", ',', &[]),
        (
            "Title; 5\" disks\n\nk,x",
            "a,1",
            ',',
            &["--skip-lines", "1"],
        ),
    ] {
        on_table(&server, format!("{header}\n{row}\n"))
            .args(flags)
            .run()
            .assert_code(0)
            .assert_stdout(format!("{header}{separator}v\n{row}{separator}A\n"));
    }
}

#[test]
fn a_header_that_will_not_do_is_refused_with_what_would_help() {
    let server = Server::never_called();
    for (table, message) in [
        (
            &b"a,b\n"[..],
            r#"in.csv has no column "k"; its header has "a", "b""#,
        ),
        (b"x,K,k \n", r#"write ."K" for that one"#),
        (b"x, k,K\n", r#"write ." k" for that one, and add |trim"#),
        (b"Title\n\nx,k\nk,y\n", "give --skip-lines 2"),
        (b"k:x\n", "give --delimiter"),
        (b"k,x;y\n", "say which with --delimiter"),
        (b"k,x,k\n", r#"two columns named "k""#),
        (b"k,v,v\n", r#"two columns named "v""#),
        (b"\"k,x\n", "in the header, a quote is not closed"),
        (b"k,caf\xe9\n", "--encoding windows-1252"),
        (b"k\0\n\0", "--encoding utf-16le"),
    ] {
        on_table(&server, table).run().assert_refused(message);
    }
}

#[test]
fn a_command_that_cannot_work_on_a_table_is_refused() {
    let server = Server::never_called();
    for (path, flags, message) in [
        ("/${data}", &["-s", "v"][..], "${data} needs --key"),
        ("/${data}", &["-k", ".y", "-s", "v"], "no column \"y\""),
        ("/${.y}", &["-s", "y"], "no column \"y\""),
        ("/", &["--when", ".y > 1", "-s", "v"], "no column \"y\""),
        ("/", &["--merge", "."], "--to jsonl"),
        ("/", &["--merge", "{(.a): 1}"], "--to jsonl"),
        ("/", &["--records", ".a"], "--records needs JSON"),
        ("/", &["other.jsonl"], "--from"),
    ] {
        let command = enrich(&[&server.url(path), "in.csv"]).file("in.csv", "k\na\n");
        command.args(flags).run().assert_refused(message);
    }
}

#[test]
fn a_column_with_a_default_or_that_is_yet_to_be_added_may_be_absent() {
    let server = Server::start(upper);
    on_table(&server, "k\na\n")
        .args(&["--query", "y=${.y|or:1}", "--when", ".v == null"])
        .run()
        .assert_stdout("k,v\na,A\n");
    assert_eq!(server.targets(), ["/a?y=1"]);
}

#[test]
fn a_table_with_no_rows_is_no_error() {
    let server = Server::never_called();
    for (table, expected) in [("", ""), ("\r\n", ""), ("k,x", "k,x,v\n")] {
        on_table(&server, table)
            .run()
            .assert_code(0)
            .assert_stdout(expected);
    }
}

#[test]
fn several_files_make_one_table() {
    let server = Server::start(upper);
    look_up(&server)
        .args(&["empty.csv", "a.csv", "-", "c.tsv.gz"])
        .file("empty.csv", "")
        .file("a.csv", "k,x\r\na,1")
        .stdin("\u{feff}k,x\n\"b\",2\n")
        .file("c.tsv.gz", gzip("x\tk\n3,5\tc\n"))
        .run()
        .assert_code(0)
        .assert_stdout("k,x,v\r\na,1,A\r\n\"b\",2,B\r\nc,\"3,5\",C\r\n");
}

#[test]
fn a_later_file_with_other_columns_is_refused_before_any_request() {
    let server = Server::never_called();
    on_table(&server, "k,x\na,1\n")
        .arg("b.csv")
        .file("b.csv", "k,y\nb,2\n")
        .run()
        .assert_refused(r#"b.csv: its columns are "k", "y", and those of in.csv are "k", "x""#);
}

#[test]
fn a_table_on_stdin_with_no_flag_is_told_of_the_flag() {
    let server = Server::never_called();
    for table in ["k,x\na,1\n", "\"k\";\"x\"\n"] {
        look_up(&server)
            .stdin(table)
            .run()
            .assert_code(1)
            .assert_stderr_has("--from csv");
    }
}

#[test]
fn the_one_column_or_line_that_fits_is_taken() {
    let server = Server::start(upper);
    for (header, row) in [
        ("x,K", "1,a"),
        ("x,k ", "1,a "),
        ("x, k", "1, a"),
        ("Title\n\nx,k", "1,a"),
        ("Made: 1,2;3\n\"Title\nx,K", "1,a"),
    ] {
        let table = format!("{header}\n{row}\n");
        let output = on_table(&server, &table).run();
        output
            .assert_code(0)
            .assert_stdout(format!("{header},v\n{row},A\n"));
        let output = on_table(&server, &table).args(&["--to", "jsonl"]).run();
        output.assert_lines(&[r#"{"x":"1","k":"a","v":"A"}"#]);
    }
    let late = format!("{}x,k\n1,a\n", "Title\n".repeat(20));
    on_table(&server, late)
        .run()
        .assert_refused("give --skip-lines 20");
}

#[test]
fn a_repeated_name_gets_a_number() {
    let server = Server::start(upper);
    on_table(&server, "k,year,year,year_3,year\na,1,2,3,4\n")
        .args(&["--to", "jsonl", "--query", "y=${.year_2}"])
        .run()
        .assert_lines(&[r#"{"k":"a","year":"1","year_2":"2","year_3":"3","year_4":"4","v":"A"}"#]);
    assert_eq!(server.targets(), ["/a?y=2"]);
}

#[test]
fn names_stand_in_for_a_header_and_none_is_written() {
    let server = Server::start(upper);
    for (table, flags, expected) in [
        ("a,1\nk,x\n", &[][..], "a,1,A\nk,x,K\n"),
        ("a;1,5,6\r\n", &[], "a;1,5,6;A\r\n"),
        ("Title\na,1", &["--skip-lines", "1"], "a,1,A\n"),
        ("a,1\n", &["--to", "tsv"], "a\t1\tA\n"),
        ("a,1\n", &["--columns", "v,x"], "A,1\n"),
        ("", &[], ""),
    ] {
        let output = on_table(&server, table)
            .args(&["--names", "k,x"])
            .args(flags)
            .run();
        output.assert_code(0).assert_stdout(expected);
    }
}

#[test]
fn a_workbook_is_refused_with_what_to_convert_it_to() {
    let server = Server::never_called();
    for name in ["x.xlsx", "x.parquet"] {
        look_up(&server)
            .arg(name)
            .file(name, "PK")
            .run()
            .assert_refused("convert the file to CSV");
        look_up(&server)
            .args(&["-o", name])
            .stdin("{}")
            .run()
            .assert_refused("write CSV");
    }
}
