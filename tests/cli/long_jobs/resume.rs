//! `--resume` after a stop, a crash or a finished run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{echo, enriched, holding_from, key_of, lines_in, records};
use crate::support::{Command, Reply, Scratch, Server, enrich, gzip, wait_until};

fn job(dir: &Scratch, server: &Server) -> Command {
    dir.enrich(&[&server.url("/${.k}"), "-s", "r", "-o", "out", "--resume"])
}

/// Kills the job once `count` records are written and the checkpoint has had its 250 ms.
fn crash_after(count: usize, dir: &Scratch, command: Command) {
    let running = command.spawn();
    wait_until("records", || lines_in(dir, "out") >= count);
    let stored = format!("\"records\":{count},");
    wait_until("the checkpoint", || {
        dir.read("out.checkpoint").contains(&stored)
    });
    running.kill();
}

fn asked_again(server: &Server) -> Vec<usize> {
    let requests = server.requests();
    let repeats = requests.iter().filter(|request| request.repeat > 0);
    repeats.map(key_of).collect()
}

#[test]
fn a_killed_run_continues_in_any_form_of_input() {
    let array = format!("[{}]", records(1..=40).trim_end().replace('\n', ",\n"));
    for files in [
        vec![("in", records(1..=40).into_bytes())],
        vec![("in.gz", gzip(records(1..=40)))],
        vec![("in", array.into_bytes())],
        vec![("a", records(1..=9).into()), ("b", records(10..=40).into())],
        vec![("-", records(1..=40).into_bytes())],
    ] {
        let (dir, (server, latch)) = (Scratch::new(), holding_from(21));
        let command = || {
            let add = |command: Command, (name, content): &(&str, Vec<u8>)| match *name {
                "-" => command.stdin(content),
                _ => command.file(name, content).arg(name),
            };
            files.iter().fold(job(&dir, &server), add)
        };
        crash_after(20, &dir, command());
        latch.release();
        command().run().assert_code(0);
        assert_eq!(dir.read("out"), enriched(1..=40));
        assert!(asked_again(&server).iter().all(|key| *key > 20));
    }
}

#[test]
fn a_finished_run_sends_nothing_and_a_grown_input_continues() {
    let (dir, server) = (Scratch::new(), Server::echo());
    dir.write("out", "from some other command\n");
    for last in [10, 10, 15] {
        let command = job(&dir, &server).file("in", records(1..=last)).arg("in");
        command.run().assert_code(0);
        assert_eq!(dir.read("out"), enriched(1..=last));
        assert_eq!(server.count(), last);
    }
}

#[test]
fn failures_before_the_break_still_count() {
    let server = Server::start(|request| match key_of(request) {
        2 => Reply::status(400),
        _ => echo(request),
    });
    let dir = Scratch::new();
    for last in [3, 5] {
        let command = job(&dir, &server).args(&["--failed", "failed", "--stats", "stats"]);
        command.stdin(records(1..=last)).run().assert_code(1);
    }
    assert_eq!(dir.read("out"), enriched(1..=1) + &enriched(3..=5));
    assert_eq!(dir.read("failed"), records(2..=2));
    let stats: serde_json::Value = serde_json::from_str(&dir.read("stats")).unwrap();
    let counts = ["records", "enriched", "failed"].map(|name| stats[name].as_u64());
    assert_eq!(counts, [5, 4, 1].map(Some));
}

#[test]
fn a_stopped_run_continues_with_the_record_that_stopped_it() {
    let mended = Arc::new(AtomicBool::new(false));
    let well = mended.clone();
    let server = Server::start(move |request| match key_of(request) {
        4 if !well.load(Ordering::SeqCst) => Reply::status(400),
        _ => echo(request),
    });
    let dir = Scratch::new();
    let command = || {
        job(&dir, &server)
            .args(&["--max-failures", "1"])
            .stdin(records(1..=6))
    };
    command().run().assert_code(3).assert_stderr_has("stdin:4");
    mended.store(true, Ordering::SeqCst);
    command().run().assert_code(0);
    assert_eq!(dir.read("out"), enriched(1..=6));
}

#[test]
fn a_changed_input_or_request_is_refused_and_changed_pace_is_not() {
    let (dir, server) = (Scratch::new(), Server::echo());
    let run = |input: String, args: &[&str]| {
        let command = job(&dir, &server).args(args).file("in", input);
        command.arg("in").run()
    };
    run(records(1..=5), &[]).assert_code(0);
    let before = dir.read("out.checkpoint");
    for input in [records(2..=9), records(1..=4), String::new()] {
        run(input, &[])
            .assert_refused("input")
            .assert_stderr_has("out.checkpoint");
    }
    for args in [
        &["--query", "a=b"][..],
        &["-H", "Accept: text/csv"],
        &["--select", "key"],
        &["--accept", "404"],
        &["--when", "@.k > 1"],
        &["--failed", "failed"],
    ] {
        run(records(1..=9), args).assert_refused("command has changed");
    }
    assert_eq!(dir.files(), ["in", "out", "out.checkpoint"]);
    assert_eq!(dir.read("out.checkpoint"), before);
    assert_eq!((dir.read("out"), server.count()), (enriched(1..=5), 5));

    let pace = [
        "-j",
        "2",
        "--rate",
        "900/s",
        "--timeout",
        "1m",
        "--retries",
        "1",
    ];
    let rest = [
        "--cache",
        "c.db",
        "--cache-ttl",
        "1d",
        "--stats",
        "stats",
        "-q",
    ];
    run(records(1..=9), &[&pace[..], &rest].concat()).assert_code(0);
    assert_eq!(dir.read("out"), enriched(1..=9));
}

#[test]
fn a_renewed_key_does_not_change_the_command() {
    let (dir, server) = (Scratch::new(), Server::echo());
    for (key, last) in [("spent-key", 2), ("fresh-key", 4)] {
        let command = job(&dir, &server).args(&["--bearer", "${SECRETS_ENV:KEY}"]);
        let output = command.env("KEY", key).stdin(records(1..=last)).run();
        output.assert_code(0);
    }
    assert_eq!((dir.read("out"), server.count()), (enriched(1..=4), 4));
}

#[test]
fn an_output_that_was_replaced_is_not_continued() {
    let (dir, server) = (Scratch::new(), Server::echo());
    let run = || job(&dir, &server).stdin(records(1..=3)).run();
    run().assert_code(0);
    for other in [enriched(1..=1), enriched(4..=9)] {
        dir.write("out", &other);
        run().assert_refused("delete out.checkpoint to start over");
        assert_eq!(dir.read("out"), other);
    }
    std::fs::remove_file(dir.path("out.checkpoint")).unwrap();
    run().assert_code(0);
    assert_eq!(dir.read("out"), enriched(1..=3));
}

#[test]
fn a_second_process_is_kept_off_a_running_job() {
    let (dir, (server, latch)) = (Scratch::new(), holding_from(2));
    let command = || job(&dir, &server).stdin(records(1..=2));
    let first = command().spawn();
    server.wait_for_requests(2);
    command().run().assert_refused("in use");
    latch.release();
    first.finish().assert_code(0);
    assert_eq!(dir.read("out"), enriched(1..=2));
}

#[test]
fn a_side_effect_in_doubt_is_named_and_keeps_its_uuid() {
    let (dir, (server, latch)) = (Scratch::new(), holding_from(3));
    let command = || {
        let post = ["--body-key", "k", "-H", "Idempotency-Key: ${@uuid}"];
        job(&dir, &server).args(&post).stdin(records(1..=5))
    };
    let running = command().spawn();
    server.wait_for_requests(3);
    wait_until("the checkpoint", || {
        dir.read("out.checkpoint").contains("\"records\":2,")
    });
    running.kill();
    latch.release();
    let output = command().run();
    output.assert_code(0).assert_stderr_has("stdin:3");
    output
        .assert_stderr_lacks("stdin:2")
        .assert_stderr_lacks("stdin:4");
    assert_eq!(server.targets(), ["/1", "/2", "/3", "/3", "/4", "/5"]);
    let requests = server.requests();
    let id = |index: usize| requests[index].header("Idempotency-Key").unwrap();
    assert!(id(2) == id(3) && id(3) != id(4));
    assert_eq!(dir.read("out"), enriched(1..=5));
}

#[test]
fn resume_needs_a_regular_file_written_in_order() {
    let server = Server::never_called();
    for (args, named) in [
        (&[][..], "-o"),
        (&["-o", "/dev/null"], "regular file"),
        (&["-o", "out", "--unordered"], "--unordered"),
    ] {
        let command = enrich(&[&server.url("/${.k}"), "--resume"]).args(args);
        command.stdin(records(1..=1)).run().assert_refused(named);
    }
}

#[test]
fn a_file_saved_after_the_checkpoint_is_replaced_by_its_own_record_alone() {
    let server = Server::start(|request| match (super::key_of(request), request.repeat) {
        (2, 0) => Reply::silence(),
        (key, repeat) => Reply::text(format!("{key}.{repeat}")),
    });
    let dir = Scratch::new();
    dir.write(
        "in",
        [(1, "a"), (2, "b"), (3, "c"), (4, "a")]
            .map(|(key, name)| format!("{{\"k\":{key},\"f\":\"{name}\"}}\n"))
            .concat(),
    );
    let command = || {
        dir.enrich(&[
            &server.url("/${.k}"),
            "in",
            "--save",
            "${.f}",
            "-o",
            "out",
            "--resume",
        ])
    };
    let running = command().spawn();
    server.wait_for_requests(4);
    wait_until("the later file", || {
        dir.exists("c") && super::lines_in(&dir, "out") == 1
    });
    running.kill();
    command()
        .run()
        .assert_code(1)
        .assert_stderr_has("a different file is already at a");
    assert_eq!([dir.read("b"), dir.read("c")], ["2.1", "3.1"]);
    assert!(dir.read("a").starts_with("1."));
}
