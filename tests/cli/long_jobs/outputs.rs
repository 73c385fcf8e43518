//! Outputs that close, stall, fill up or collide.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use super::{enriched, holding_from, records};
use crate::support::{Command, Reply, Scratch, Server, enrich, wait_until};

#[test]
fn a_closed_stdout_ends_the_run_without_waiting_for_a_write() {
    let (server, _never_released) = holding_from(2);
    let (running, stdout) = enrich(&[&server.url("/${.k}"), "--read-timeout", "1h"])
        .stdin(records(1..=2))
        .spawn_with_stdout();
    BufReader::new(stdout)
        .read_line(&mut String::new())
        .unwrap();
    running.wait().assert_code(141).assert_stderr_empty();
}

#[test]
fn a_stalled_stdout_holds_back_the_requests_and_loses_nothing() {
    const RECORDS: usize = 2_000;
    const SIZE: usize = 256 << 10;
    let server = Server::always(Reply::text("x".repeat(SIZE - 1)));
    let (running, mut stdout) = enrich(&[&server.url("/${.k}"), "--cache-memory", "1MiB"])
        .stdin(records(1..=RECORDS))
        .spawn_with_stdout();
    server.wait_for_requests(1);
    wait_until("requests to stop", || {
        let before = server.count();
        std::thread::sleep(Duration::from_millis(500));
        server.count() == before
    });
    assert!(server.count() < RECORDS / 2, "{}", server.count());
    let bytes = std::io::copy(&mut stdout.by_ref(), &mut std::io::sink()).unwrap();
    assert_eq!(bytes as usize, RECORDS * SIZE);
    running.wait().assert_code(0).assert_stderr_empty();
}

/// A limit on the size of files fails a write halfway, as a full disk does.
fn with_little_room(dir: &Scratch, server: &Server, rest: &str) -> Command {
    let url = server.url("/${.k}");
    Command::bash(&format!("ulimit -f 16; exec enrich '{url}' -s r in {rest}")).in_dir(dir)
}

#[test]
fn a_full_disk_leaves_whole_records_and_names_the_first_that_is_missing() {
    for (target, name) in [("-o out", "out"), ("> out", "stdout")] {
        let (dir, server) = (Scratch::new(), Server::echo());
        dir.write("in", records(1..=1000));
        let output = with_little_room(&dir, &server, target).run();
        let written = dir.read("out").lines().count();
        assert_eq!(dir.read("out"), enriched(1..=written));
        output.assert_code(3);
        output.assert_stderr_has(&format!("cannot write {name}"));
        output.assert_stderr_has(&format!("in:{}", written + 1));
    }
}

#[test]
fn a_job_resumes_once_there_is_room() {
    let (dir, server) = (Scratch::new(), Server::echo());
    dir.write("in", records(1..=1000));
    let stopped = with_little_room(&dir, &server, "-o out --resume").run();
    stopped.assert_code(3);
    dir.enrich(&[
        &server.url("/${.k}"),
        "-s",
        "r",
        "in",
        "-o",
        "out",
        "--resume",
    ])
    .run()
    .assert_code(0);
    assert_eq!(dir.read("out"), enriched(1..=1000));
}

#[test]
#[cfg(target_os = "linux")]
fn a_side_file_that_cannot_be_written_stops_the_run() {
    let server = Server::always(Reply::status(400));
    let output = enrich(&[&server.url("/${.k}"), "--failed", "/dev/full", "-q"])
        .stdin(records(1..=1))
        .run();
    output.assert_code(3).assert_stderr_has("/dev/full");
    output.assert_stderr_has("stdin:1");
}

#[test]
fn no_output_may_be_an_input_or_another_output() {
    let server = Server::never_called();
    for rest in [
        "in -o in",
        "link -o in",
        "-o in < in",
        "in >> in",
        "in --failed ./in",
        "in --stats in",
        "in --log link",
        "in --cache in --cache-ttl 1d",
        "in -o out --unmatched out",
        "in --failed out > out",
        "in -o out --resume --log out.checkpoint",
        "in --cache c --cache-ttl 1d -o c-wal",
        "-n --body @in -o in",
        "-n --query 'q=${SECRETS_FILE:in}' -o in",
    ] {
        let url = server.url("/${.k}");
        let output = Command::bash(&format!("ln -s in link; enrich '{url}' -s r {rest}"))
            .file("in", records(1..=1))
            .run();
        output.assert_refused("is the same file as");
        assert_eq!(output.dir.read("in"), records(1..=1));
    }
}

#[test]
fn a_command_that_cannot_start_leaves_the_old_output() {
    let server = Server::never_called();
    for (args, named) in [
        (&["absent"][..], "absent"),
        (&["--failed", "no/failed"], "no/failed"),
        (&["--stats", "no/stats"], "no/stats"),
        (&["--log", "no/log"], "no/log"),
    ] {
        let command = enrich(&[&server.url("/${.k}"), "-o", "out"]).args(args);
        let output = command.file("out", "kept").stdin(records(1..=1)).run();
        assert_eq!(output.assert_refused(named).dir.read("out"), "kept");
    }
}

#[test]
fn a_download_that_finds_the_disk_full_stops_the_run() {
    let server = Server::start(|request| Reply::text("x".repeat(super::key_of(request) * 6000)));
    let dir = Scratch::new();
    dir.write("in", records(1..=9));
    let output = with_little_room(&dir, &server, "--save 'files/${.k}'").run();
    output
        .assert_code(3)
        .assert_stderr_has("first record not written is in:3");
    assert_eq!(output.lines().len(), 2);
    assert!(dir.exists("files/2") && !dir.exists("files/3"));
}
