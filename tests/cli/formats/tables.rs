//! A table comes back as it was, with new cells.

use serde_json::json;

use super::{look_up, on_table, rows_of, upper};
use crate::support::{Reply, Server, enrich};

#[test]
fn rows_keep_their_bytes_in_any_separator_and_line_ending() {
    let server = Server::start(upper);
    let table = "\"k\",x\na, 5\" \n\n\"b\",\"1,\"\"2\"\"\n3\"\nc,";
    let expected = "\"k\",x,v\na, 5\" ,A\n\n\"b\",\"1,\"\"2\"\"\n3\",B\nc,,C\n";
    for separator in [",", ";", "\t", "|"] {
        for (mark, ending) in [("", "\n"), ("\u{feff}", "\r\n"), ("", "\r")] {
            let saved = |text: &str| {
                format!(
                    "{mark}{}",
                    text.replace(',', separator).replace('\n', ending)
                )
            };
            on_table(&server, saved(table))
                .run()
                .assert_code(0)
                .assert_stdout(saved(expected));
        }
    }
}

#[test]
fn a_doubled_cr_is_no_part_of_the_last_cell() {
    let server = Server::start(upper);
    on_table(&server, "x,k\r\r\n1,a\r\r\n2,\"b\"\r\r\n")
        .run()
        .assert_code(0)
        .assert_stdout("x,k,v\r\n1,a,A\r\n2,\"b\",B\r\n");
}

#[test]
fn a_column_is_filled_in_place_and_an_empty_cell_is_missing() {
    let server = Server::start(upper);
    let table = "v,k\nold,a\n\"\",b\n\"C\",c\nold,none\n";
    on_table(&server, table)
        .args(&["--miss", "404"])
        .run()
        .assert_stdout("v,k\nA,a\nB,b\n\"C\",c\n,none\n");
    on_table(&server, table)
        .arg("--skip-existing")
        .run()
        .assert_code(0)
        .assert_stdout("v,k\nold,a\nB,b\n\"C\",c\nold,none\n");
    assert_eq!(server.count(), 5);
}

#[test]
fn a_row_whose_only_cell_is_emptied_stays_a_row() {
    let server = Server::always(Reply::json("null"));
    enrich(&[&server.url("/${.k}"), "-s", "k", "--from", "csv"])
        .stdin("k\na\n")
        .run()
        .assert_stdout("k\n\"\"\n");
}

#[test]
fn cells_are_strings_in_a_body() {
    let server = Server::start(upper);
    let body = r#"{"n":${.n},"e":${.e},"all":${.}}"#;
    on_table(&server, "k,n,e,x\na,007,,\\\n")
        .args(&["--body", body])
        .run()
        .assert_code(0);
    let all = json!({"k": "a", "n": "007", "e": "", "x": "\\"});
    assert_eq!(
        server.only_request().json(),
        json!({"n": "007", "e": "", "all": all})
    );
}

#[test]
fn any_value_makes_one_cell_of_utf8() {
    let answer =
        r#"{"o": {"a": [1, "x"]}, "z": null, "n": -1.10e3, "t": true, "s": "a\nb", "h": "\ud83d"}"#;
    let server = Server::always(Reply::json(answer));
    let output = enrich(&[&server.url("/"), "--from", "csv"])
        .args(
            &["o", "z", "n", "t", "s", "h"]
                .map(|name| format!("--set=new.{name}=.{name}"))
                .each_ref()
                .map(String::as_str),
        )
        .stdin("k\na\n")
        .run();
    let rows = rows_of(&output.assert_code(0).stdout, b',');
    assert_eq!(rows[0][..3], ["k", "new.o", "new.z"]);
    assert_eq!(
        rows[1][..6],
        ["a", r#"{"a":[1,"x"]}"#, "", "-1.10e3", "true", "a\nb"]
    );
    assert!(rows[1][6].starts_with('\u{fffd}'));
}

#[test]
fn text_that_would_start_a_formula_stays_text_unless_raw() {
    let server = Server::start(|request| Reply::json(json!({"v": request.query("k")})));
    let guarded = [
        "=1", "@a", "+a", "-1+1", "\t1", " =1", "＝1", "-E5", "-1e5+A1",
    ];
    let plain = ["-1.5", "+1 (555) 010-0199", "-", "a=1", "-3e-7", "-1E5"];
    let table: String = ["k"]
        .iter()
        .chain(&guarded)
        .chain(&plain)
        .flat_map(|key| [key, "\n"])
        .collect();
    for (flags, mark) in [(&[][..], "'"), (&["--raw"], "")] {
        let output = enrich(&[&server.url("/?k=${.k}"), "--set", "v=.v", "--from", "csv"])
            .args(flags)
            .stdin(&table)
            .run();
        let guarded = guarded.map(|key| [key.into(), format!("{mark}{key}")]);
        let plain = plain.map(|key| [key, key].map(String::from));
        assert_eq!(
            rows_of(&output.assert_code(0).stdout, b',')[1..],
            [&guarded[..], &plain].concat()
        );
    }
}

#[test]
fn a_credential_that_is_echoed_is_masked_in_its_cell() {
    let server =
        Server::start(|request| Reply::json(json!({"v": {"self": request.query("token")}})));
    on_table(&server, "k\na\n")
        .args(&["--query", "token=${SECRETS_ENV:T}"])
        .env("T", "s3cret-of-some-length")
        .run()
        .assert_code(0)
        .assert_stdout("k,v\na,\"{\"\"self\"\":\"\"***\"\"}\"\n")
        .assert_nowhere("s3cret");
}

#[test]
fn empty_rows_and_repeated_headers_pass_with_no_request() {
    let server = Server::start(upper);
    let table = "k,x\n\n,\n\"\",\"\"\n\u{feff}k,x\na,1\n";
    let post = || on_table(&server, table).args(&["-X", "POST"]);
    post()
        .run()
        .assert_code(0)
        .assert_stdout("k,x,v\n\n,,\n\"\",\"\",\nk,x,\na,1,A\n");
    post()
        .args(&["--to", "jsonl"])
        .run()
        .assert_lines(&[r#"{"k":"a","x":"1","v":"A"}"#]);
    assert_eq!(server.targets(), ["/a", "/a"]);
}

#[test]
fn a_broken_row_fails_alone_with_its_line() {
    let server = Server::start(upper);
    for (row, cause) in [
        (&b"b,1,2"[..], "the row has more cells than the header"),
        (b"b,\"1", "a quote is not closed"),
        (b"\"b\"x,1", "a quote is not closed at the end of its cell"),
        (
            b"b,caf\xe9",
            "the row is not UTF-8 (hint: name the encoding, as in --encoding",
        ),
        (
            b"b,0123456789012345678901234567890123456789",
            "the record is over 40 bytes",
        ),
    ] {
        on_table(&server, [b"k,x\na,\"1\n2\"\n", row, b"\nc,3\n"].concat())
            .args(&["--max-record", "40"])
            .run()
            .assert_code(1)
            .assert_stderr_has(&format!("in.csv:4: {cause}"))
            .assert_stdout([b"k,x,v\na,\"1\n2\",A\n", row, b",\nc,3,C\n"].concat());
    }
}

#[test]
fn another_encoding_comes_out_as_utf8_with_a_mark() {
    let server = Server::start(upper);
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for (table, flags) in [
        (b"k\n\xe9\n".to_vec(), &["--encoding", "windows-1252"][..]),
        (utf16("k\né\n"), &["--encoding", "utf-16le"]),
        (utf16("\u{feff}k\né\n"), &[]),
        // As when a failed file is fed back to the same command.
        ("\u{feff}k\né\n".into(), &["--encoding", "windows-1252"]),
    ] {
        on_table(&server, table)
            .args(flags)
            .run()
            .assert_code(0)
            .assert_stdout("\u{feff}k,v\né,É\n");
    }
}

#[test]
fn a_flag_or_else_the_output_s_name_chooses_json() {
    let server = Server::start(upper);
    let (table, json) = ("k,x,v\na,1,A\n", "{\"k\":\"a\",\"x\":\"1\",\"v\":\"A\"}\n");
    for (name, flags, expected) in [
        ("out", &[][..], table),
        ("out.CSV", &[], table),
        ("out.jsonl", &[], json),
        ("out.ndjson", &[], json),
        ("out.json", &[], json),
        ("out.csv", &["--to", "jsonl"], json),
    ] {
        let output = on_table(&server, "k,x\na,1\n")
            .args(&["-o", name])
            .args(flags)
            .run();
        assert_eq!(output.assert_code(0).dir.read(name), expected);
    }
}

#[test]
fn rows_on_a_live_stream_are_written_as_they_come() {
    let server = Server::start(upper);
    let mut running = look_up(&server).args(&["--from", "tsv"]).spawn();
    running.send("k\tx\na\t\"1\"\n");
    assert_eq!(
        [running.read_line(), running.read_line()],
        ["k\tx\tv", "a\t\"1\"\tA"]
    );
}

#[test]
fn in_a_condition_an_empty_cell_equals_both_null_and_the_empty_string() {
    let server = Server::start(upper);
    let (empty, full) = ("k,x,v\na,,A\nb,1,\n", "k,x,v\na,,\nb,1,B\n");
    for (condition, expected) in [
        (".x == null", empty),
        (r#"null == .x and .x == "" and (.x | length) == 0"#, empty),
        (".x != null", full),
        (r#".x != """#, full),
        ("@.x == null && @['x'] == '' && @.k != '@.x == null'", empty),
        ("null != @.x", full),
    ] {
        let output = on_table(&server, "k,x\na,\nb,1\n")
            .args(&["--when", condition])
            .run();
        output.assert_code(0).assert_stdout(expected);
    }
}
