//! Tables in `--failed` and `--unmatched`, fed back in, and resumed.

use super::{look_up, on_table, rows_of, upper};
use crate::support::{Latch, Reply, Scratch, Server, enrich, wait_until};

/// As [`upper`], but it refuses `/b` this many times.
fn refusing_b(times: usize) -> Server {
    Server::start(move |request| match request.path() {
        "/b" if request.repeat < times => Reply::status(400),
        _ => upper(request),
    })
}

#[test]
fn each_side_file_has_the_header_and_its_own_columns() {
    let server = Server::start(upper);
    let table = "\u{feff}Title\r\nk;x\r\na;1\r\nbad;2\r\nnone;3\r\n";
    let run = |failed, unmatched| {
        let flags = ["--failed", failed, "--unmatched", unmatched];
        let command = on_table(&server, table).args(&["--skip-lines", "1", "--miss", "404"]);
        let output = command.args(&flags).run();
        output
            .assert_code(1)
            .assert_stdout("\u{feff}Title\r\nk;x;v\r\na;1;A\r\n");
        [failed, unmatched].map(|name| output.dir.read(name))
    };
    assert_eq!(
        run("failed", "u.csv"),
        [
            "\u{feff}Title\r\nk;x\r\nbad;2\r\n",
            "\u{feff}Title\r\nk;x;v\r\nnone;3;\r\n"
        ]
    );
    assert_eq!(
        run("f.jsonl", "u.jsonl"),
        [
            "{\"k\":\"bad\",\"x\":\"2\"}\n",
            "{\"k\":\"none\",\"x\":\"3\",\"v\":null}\n"
        ]
    );
}

#[test]
fn a_failed_row_is_fed_back_and_success_empties_its_error() {
    let server = refusing_b(2);
    let run = |table: &str| {
        let flags = ["--error-key", "error", "--failed", "failed.csv"];
        let output = on_table(&server, table).args(&flags).run();
        (output.text().to_owned(), output.dir.read("failed.csv"))
    };
    let (done, failed) = run("k\na\nb\n");
    assert_eq!(done, "k,v,error\na,A,\n");
    let rows = rows_of(failed.as_bytes(), b',');
    assert_eq!(rows[0], ["k", "error"]);
    assert!(rows[1][1].contains("\"status\":400"), "{failed}");
    assert_eq!(run(&failed), ("k,error,v\n".into(), failed.clone()));
    assert_eq!(
        run(&failed),
        ("k,error,v\nb,,B\n".into(), "k,error\n".into())
    );
}

#[test]
fn a_row_with_a_cell_too_many_does_not_come_to_fit_the_failed_file() {
    let server = Server::never_called();
    let mut table = "k,x\nSmith, John,1\n".to_owned();
    for _ in 0..2 {
        let output = on_table(&server, &table)
            .args(&["-X", "POST", "--failed", "failed.csv"])
            .run();
        table = output
            .assert_stderr_has("more cells")
            .dir
            .read("failed.csv");
        assert_eq!(table, "k,x,_enrich\nSmith, John,1,\n");
    }
}

#[test]
fn side_effects_that_were_done_are_not_sent_again() {
    let server = refusing_b(2);
    let run = |table: &str| {
        let output = enrich(&[&server.url("/${data}"), "-X", "POST", "--from", "csv"])
            .args(&["--key", ".k | split(\" \")", "--each", "--set", "v=.v"])
            .args(&["--failed", "failed", "--error-key", "e"])
            .stdin(table)
            .run();
        (output.text().to_owned(), output.dir.read("failed"))
    };
    let (_, failed) = run("k;x\na b;\"1\n2\"\n");
    assert!(failed.starts_with("k;x;e;_enrich\n"), "{failed}");
    let (_, failed) = run(&failed);
    let (done, failed) = run(&failed);
    assert_eq!(
        done,
        "k;x;e;_enrich;v\na b;\"1\n2\";;;\"[\"\"A\"\",\"\"B\"\"]\"\n"
    );
    assert_eq!(failed, "k;x;e;_enrich\n");
    assert_eq!(server.targets(), ["/a", "/b", "/b", "/b"]);
}

#[test]
fn a_killed_run_continues_with_one_header_in_each_file() {
    let (dir, latch) = (Scratch::new(), Latch::new());
    let held = latch.clone();
    let server = Server::start(move |request| match request.path() {
        "/c" => upper(request).held(&held),
        _ => upper(request),
    });
    dir.write("a.csv", "\u{feff}k,x\na,\"1\n2\"\n\nbad,3\n");
    dir.write("b.csv", "x;k\n4;b\n5;c\n6;bad\n");
    let job = || {
        let flags = [
            "a.csv",
            "b.csv",
            "-o",
            "out.csv",
            "--failed",
            "failed.csv",
            "--resume",
        ];
        look_up(&server).in_dir(&dir).args(&flags)
    };
    let running = job().spawn();
    wait_until("the checkpoint", || {
        dir.exists("out.csv.checkpoint")
            && dir.read("out.csv.checkpoint").contains("\"records\":4,")
    });
    running.kill();
    latch.release();
    for _ in 0..2 {
        job().run().assert_code(1);
        assert_eq!(
            dir.read("out.csv"),
            "\u{feff}k,x,v\na,\"1\n2\",A\n\nb,4,B\nc,5,C\n"
        );
        assert_eq!(dir.read("failed.csv"), "\u{feff}k,x\nbad,3\nbad,6\n");
    }
    let is_early = |target: &&String| ["/a", "/b"].contains(&target.as_str());
    assert_eq!(server.targets().iter().filter(is_early).count(), 2);
}

#[test]
fn a_run_is_not_resumed_under_another_header() {
    let (dir, server) = (Scratch::new(), Server::start(upper));
    let run = |table| {
        let flags = ["--from", "csv", "-o", "out", "--resume"];
        look_up(&server)
            .in_dir(&dir)
            .args(&flags)
            .stdin(table)
            .run()
    };
    run("k,x\na,b\n").assert_code(0);
    run("x,k\na,b\nc,d\n").assert_refused("has changed since out.checkpoint");
}

#[test]
fn a_new_title_makes_no_row_a_changed_one() {
    let (dir, server) = (Scratch::new(), Server::start(upper));
    for (title, rows) in [("Monday", "a,A\n"), ("Tuesday", "")] {
        look_up(&server)
            .in_dir(&dir)
            .args(&[
                "--from",
                "csv",
                "--skip-lines",
                "1",
                "--cache",
                "cache",
                "--changed-only",
            ])
            .stdin(format!("{title}\nk\na\n"))
            .run()
            .assert_stdout(format!("{title}\nk,v\n{rows}"));
    }
}

#[test]
fn failed_records_feed_back_with_or_without_the_flags_that_read_the_input() {
    let flags = ["--skip-lines", "2", "--encoding", "latin1"];
    let [good, bad] = [Server::echo(), Server::always(Reply::status(404))];
    for failed in ["failed", "failed.gz"] {
        let dir = Scratch::new();
        dir.write("in", b"title\nmore\n{\"k\":\"\xe9\"}\n{\"k\":\"b\"}\n");
        let job = |server: &Server| dir.enrich(&[&server.url("/${.k}"), "--set", "r=.key"]);
        for limit in ["1", "2"] {
            job(&bad)
                .args(&flags)
                .args(&["in", "-o", "out", "--resume", "--failed", failed])
                .args(&["--limit", limit])
                .run()
                .assert_code(1);
        }
        for flags in [&flags[..], &[]] {
            let output = job(&good)
                .args(flags)
                .args(&[failed, "--failed", "none"])
                .run();
            output.assert_lines(&[r#"{"k":"é","r":"é"}"#, r#"{"k":"b","r":"b"}"#]);
            assert_eq!(output.assert_code(0).dir.read("none"), "");
        }
    }
}
