//! Any records as a table, and compressed output.

use std::io::Read;

use serde_json::json;

use super::{look_up, on_table, rows_of, upper};
use crate::support::{Command, Reply, Scratch, Server, enrich, gzip};

fn export(server: &Server) -> Command {
    enrich(&["-n", &server.url("/"), "--split", "."])
}

fn decompressed(name: &str, bytes: &[u8]) -> String {
    let mut reader: Box<dyn Read> = match name.rsplit('.').next().unwrap() {
        "gz" => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        "zst" => Box::new(zstd::Decoder::new(bytes).unwrap()),
        "xz" => Box::new(liblzma::read::XzDecoder::new_multi_decoder(bytes)),
        "bz2" => Box::new(bzip2::read::MultiBzDecoder::new(bytes)),
        _ => Box::new(bytes),
    };
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn the_columns_are_those_of_the_records() {
    let server = Server::always(Reply::json(
        r#"[{"id":1.10,"to":null,"tags":["a"]},{"to":{"city":"A, B"},"id":2,"=x":"=1"},"bare"]"#,
    ));
    let output = export(&server).args(&["-o", "orders.csv"]).run();
    assert_eq!(
        output.assert_code(0).dir.read("orders.csv"),
        "id,tags,to.city,'=x,data\n1.10,\"[\"\"a\"\"]\",,,\n2,,\"A, B\",'=1,\n,,,,bare\n"
    );
    export(&server)
        .args(&["--to", "tsv", "--columns", "to.city,.tags.0,=x,to", "--bom", "-r"])
        .args(&["--select", "objects // {}"])
        .run()
        .assert_stdout("\u{feff}to.city\ttags.0\t=x\tto\n\ta\t\t\nA, B\t\t=1\t\"{\"\"city\"\":\"\"A, B\"\"}\"\n\t\t\t\n");
}

#[test]
fn what_has_no_column_goes_into_the_last_one() {
    for count in [100, 101] {
        let mut items = vec![json!({"id": 1, "to": {"city": "A"}}); 100];
        items.resize(count, json!({"to": {"city": "B", "zip": 7}, "new": [1]}));
        let output = export(&Server::always(Reply::json(json!(items))))
            .args(&["--to", "csv"])
            .run();
        let rows = rows_of(&output.assert_code(0).stdout, b',');
        if count == 100 {
            assert_eq!(rows[0], ["id", "to.city"]);
        } else {
            assert_eq!(rows[0], ["id", "to.city", "_other"]);
            assert_eq!(rows[100], ["1", "A", ""]);
            assert_eq!(rows[101], ["", "B", r#"{"to":{"zip":7},"new":[1]}"#]);
        }
    }
    let clash = Server::always(Reply::json(r#"[{"a.b":1,"a":{"b":2},"_other":3}]"#));
    let output = export(&clash).args(&["--to", "csv"]).run();
    assert_eq!(
        rows_of(&output.stdout, b',')[1],
        ["1", r#"{"a":{"b":2},"_other":3}"#]
    );
}

#[test]
fn named_members_are_the_columns_even_of_no_records() {
    for (list, rows) in [
        ("[]", ""),
        (r#"[{"b":{"c":1},"z":2}]"#, ",\"{\"\"c\"\":1}\"\n"),
    ] {
        let server = Server::always(Reply::json(list));
        for flags in [["--select", "{a, b}"], ["--columns", "a,b"]] {
            let output = export(&server).args(&["--to", "csv"]).args(&flags).run();
            output.assert_code(0).assert_stdout(format!("a,b\n{rows}"));
        }
    }
    let server = Server::always(Reply::json(json!(vec![json!({"a": 1}); 150])));
    export(&server)
        .args(&["--to", "csv", "--merge", "{a, b}"])
        .run()
        .assert_stdout(format!("a,b\n{}", "1,\n".repeat(150)));
}

#[test]
fn a_live_input_that_idles_gets_its_rows() {
    let server = Server::start(upper);
    let mut running = look_up(&server).args(&["--to", "csv"]).spawn();
    running.send_line(r#"{"k":"a"}"#);
    assert_eq!(
        [running.read_line(), running.read_line()],
        ["k,v,_other", "a,A,"]
    );
    running.send_line(r#"{"k":"b","n":1}"#);
    assert_eq!(running.read_line(), r#"b,B,"{""n"":1}""#);
}

#[test]
fn a_table_gets_the_separator_of_its_new_name() {
    let server = Server::start(upper);
    for (input, table, name, expected) in [
        (
            "a.csv",
            "sep=;\nk;v;x\na;old;\"1;\t2\"\n",
            "o.tsv",
            "k\tv\tx\na\tA\t\"1;\t2\"\n",
        ),
        ("a.csv", "k;x\na;1\n", "o.csv", "k;x;v\na;1;A\n"),
        (
            "a.tsv",
            "k\tx\na\t\"1\",2\n",
            "o.csv",
            "k,x,v\na,\"\"\"1\"\",2\",A\n",
        ),
    ] {
        let output = look_up(&server)
            .args(&[input, "-o", name])
            .file(input, table)
            .run();
        assert_eq!(output.assert_code(0).dir.read(name), expected);
    }
    enrich(&[
        &server.url("/${.k}"),
        "--merge",
        ".",
        "--from",
        "csv",
        "--to",
        "csv",
    ])
    .stdin("k;x\na;1\n")
    .run()
    .assert_stdout("k;x;v\na;1;A\n");
}

#[test]
fn a_failed_file_keeps_the_input_s_format() {
    let server = Server::start(upper);
    let output = look_up(&server)
        .args(&["--to", "csv", "--failed", "failed"])
        .lines(&[r#"{"k":"a"}"#, r#"{"k":"bad"}"#])
        .run();
    output.assert_code(1).assert_stdout("k,v\na,A\n");
    assert_eq!(output.dir.read("failed"), "{\"k\":\"bad\"}\n");
    for to in ["tsv", "jsonl"] {
        let output = on_table(&server, "k,x\nbad,1\n")
            .args(&["--to", to, "--failed", "failed"])
            .run();
        assert_eq!(output.dir.read("failed"), "k,x\nbad,1\n");
    }
}

#[test]
fn downloads_and_text_are_written_as_they_come() {
    let archive = gzip("a");
    let server = Server::start(|request| match request.path() {
        "/json" => Reply::json(r#"{"t":"a,b"}"#),
        "/text" => Reply::text("a,b\n1,2"),
        _ => Reply::bytes("application/gzip", gzip("a")),
    });
    for (path, flags, name, expected) in [
        ("/json", &["-n"][..], "x.csv", &br#"{"t":"a,b"}"#[..]),
        ("/json", &["-r", "--select", ".t"], "x.csv", b"a,b\n"),
        ("/text", &[], "x.csv", b"a,b\n1,2\n"),
        ("/file", &["-n"], "x.xlsx", &archive),
        ("/file", &["-n"], "x.tar.gz", &archive),
        ("/file", &[], "x.tar.gz", &archive),
    ] {
        let output = enrich(&[&server.url(path), "-o", name])
            .args(flags)
            .stdin("{}")
            .run();
        assert_eq!(
            output.assert_code(0).dir.bytes(name),
            expected,
            "{path} {name}"
        );
    }
}

#[test]
fn an_output_is_compressed_by_its_name() {
    for (list, expected) in [(r#"[{"a":1}]"#, "{\"a\":1}\n"), ("[]", "")] {
        let server = Server::always(Reply::json(list));
        for name in ["x.jsonl.gz", "x.zst", "x.xz", "x.bz2"] {
            let output = export(&server).args(&["-o", name]).run();
            let bytes = output.assert_code(0).dir.bytes(name);
            assert!(!bytes.is_empty());
            assert_eq!(decompressed(name, &bytes), expected);
        }
    }
}

#[test]
fn a_resumed_export_keeps_its_columns_and_its_compression() {
    let server = Server::start(upper);
    let records = [r#"{"k":"a","=n":1}"#, r#"{"=n":2,"k":"b","new":3}"#];
    for name in ["x.csv", "x.csv.gz", "x.csv.zst"] {
        let dir = Scratch::new();
        for count in 0..=2 {
            let job = look_up(&server)
                .in_dir(&dir)
                .args(&["-o", name, "--resume"]);
            job.lines(&records[..count]).run().assert_code(0);
            // A kill can leave bytes behind the last resume point.
            if count == 1 {
                dir.write(name, [dir.bytes(name), b"torn".into()].concat());
            }
        }
        assert_eq!(
            decompressed(name, &dir.bytes(name)),
            "k,'=n,v,_other\na,1,A,\nb,2,B,\"{\"\"new\"\":3}\"\n"
        );
    }
}

#[test]
fn records_that_are_held_back_are_written_when_the_run_stops() {
    let (dir, server) = (Scratch::new(), Server::start(upper));
    let job = || {
        let flags = ["-o", "x.csv", "--resume", "-X", "POST"];
        look_up(&server)
            .in_dir(&dir)
            .args(&flags)
            .lines(&[r#"{"k":"a"}"#, r#"{"k":"b"}"#])
    };
    job().args(&["--max-requests", "1"]).run().assert_code(3);
    assert_eq!(dir.read("x.csv"), "k,v,_other\na,A,\n");
    job().run().assert_code(0);
    assert_eq!(dir.read("x.csv"), "k,v,_other\na,A,\nb,B,\n");
    assert_eq!(server.targets(), ["/a", "/b"]);
}

#[test]
fn the_hint_for_a_bare_item_works_for_both_kinds_of_page() {
    let server = Server::start(|request| match request.query("page").as_deref() {
        Some("1") => Reply::json(r#"{"row":[{"a":1},{"a":2}]}"#),
        Some("2") => Reply::json(r#"{"row":{"a":3}}"#),
        _ => Reply::json(r#"{"row":[]}"#),
    });
    let run = |list| enrich(&["-n", &server.url("/?page=${@page}"), "--split", list]).run();
    let hint = ".row // [] | arrays // [.]";
    run(".row").assert_stderr_has(hint);
    run(hint)
        .assert_code(0)
        .assert_lines(&[r#"{"a":1}"#, r#"{"a":2}"#, r#"{"a":3}"#]);
}

#[test]
fn a_record_that_cannot_be_read_is_one_row() {
    let server = Server::start(upper);
    let huge = json!({"k": "x".repeat(400_000)}).to_string();
    look_up(&server)
        .args(&["--to", "csv", "--max-record", "1000"])
        .lines(&[r#"{"k":"a"}"#, &huge, r#"{"k":"b"}"#])
        .run()
        .assert_code(1)
        .assert_stdout("k,v\na,A\n,\nb,B\n");
    on_table(&server, "k,x\na,1,2\nb,1\n")
        .args(&["--error-key", "e", "--columns", "v,data,e.message"])
        .run()
        .assert_code(1)
        .assert_stdout(
            "v,data,e.message\n,\"a,1,2\",the row has more cells than the header\nB,,\n",
        );
}

#[test]
fn a_compressed_list_of_failed_writes_is_kept_only_if_it_has_rows() {
    let (dir, server) = (Scratch::new(), Server::start(upper));
    // The whole compressed file is shorter than this header.
    let header = format!("k,{}", "x".repeat(500));
    for key in ["a", "bad", "a", "a"] {
        look_up(&server)
            .in_dir(&dir)
            .args(&["-X", "POST", "--from", "csv", "--failed", "f.csv.gz"])
            .stdin(format!("{header}\n{key},1\n"))
            .run();
    }
    assert_eq!(
        decompressed("gz", &dir.bytes("f.1.csv.gz")),
        format!("{header},_enrich\nbad,1,\n")
    );
    assert!(!dir.exists("f.2.csv.gz"));
}
