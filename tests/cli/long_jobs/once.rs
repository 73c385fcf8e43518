//! `--once`: a write is sent for the first record with a value, in one run or in many.

use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;

use super::assert_sound;
use crate::support::{Command, Latch, Reply, Scratch, Server, wait_until};

const CACHE: [&str; 2] = ["--cache", "state.db"];

fn ok() -> Reply {
    Reply::json(r#"{"ok":true}"#)
}

/// Posts each record's `n`, once for each `ip`.
fn alert(dir: &Scratch, url: &str) -> Command {
    dir.enrich(&[url, "--json", "${.n}", "--once", ".ip"])
}

/// A record for each letter, with the letter as `ip` and its place as `n`.
fn input(ips: &str) -> String {
    let line = |(n, ip)| format!("{}\n", json!({"ip": ip, "n": n}));
    ips.chars().enumerate().map(line).collect()
}

fn bodies(server: &Server) -> Vec<String> {
    let requests = server.requests();
    requests.iter().map(|one| one.text().to_owned()).collect()
}

fn stored_keys(dir: &Scratch) -> u32 {
    let connection = rusqlite::Connection::open(dir.path("state.db")).unwrap();
    let count = connection.query_row("SELECT count(*) FROM once", [], |row| row.get(0));
    count.unwrap()
}

#[test]
fn later_records_with_a_value_are_skipped_as_by_a_condition() {
    for flags in [
        &[][..],
        &CACHE,
        &["-j", "8"],
        &["-j", "8", "--cache", "state.db"],
    ] {
        let (server, dir) = (Server::always(ok()), Scratch::new());
        let command = alert(&dir, &server.url("/")).args(&["--set", "sent=.ok"]);
        let output = command.args(flags).stdin(input("aabacb")).run();
        output.assert_code(0).assert_stderr_empty();
        let sent = Vec::from_iter(output.records().iter().map(|one| one["sent"] == true));
        assert_eq!(sent, [true, false, true, false, true, false]);
        let mut bodies = bodies(&server);
        bodies.sort();
        assert_eq!(bodies, ["0", "2", "4"]);
    }
}

#[test]
fn a_record_that_a_condition_skips_does_not_use_up_its_value() {
    let (server, dir) = (Server::always(ok()), Scratch::new());
    let command = alert(&dir, &server.url("/")).args(&["--when", ".n > 0"]);
    command.stdin(input("aaa")).run().assert_code(0);
    assert_eq!(bodies(&server), ["1"]);
}

#[test]
fn a_get_is_a_write_too() {
    let (server, dir) = (Server::always(ok()), Scratch::new());
    let args = [&server.url("/send?text=hello"), "--once", ".ip"];
    dir.enrich(&args).stdin(input("aba")).run().assert_code(0);
    assert_eq!(server.count(), 2);
}

#[test]
fn a_write_that_failed_does_not_count() {
    for refusal in [Reply::status(400), Reply::json(r#"{"ok":false}"#)] {
        for flags in [&["-j", "4"][..], &CACHE] {
            let server = Server::sequence([refusal.clone().after_ms(20), ok()]);
            let command = alert(&Scratch::new(), &server.url("/")).args(flags);
            command.stdin(input("aaa")).run().assert_code(1);
            assert_eq!(bodies(&server), ["0", "1"]);
        }
    }
}

#[test]
fn a_write_counts_though_its_answer_cannot_be_used() {
    let (server, dir) = (Server::always(ok()), Scratch::new());
    let command = |source| {
        alert(&dir, &server.url("/"))
            .args(&CACHE)
            .args(&["--set", source])
    };
    let failing = command("r=error(\"no\")").stdin(input("aa")).run();
    failing.assert_code(1);
    command("r=.ok").stdin(input("a")).run().assert_code(0);
    assert_eq!(server.count(), 1);
}

#[test]
fn a_missing_value_fails_its_record() {
    let (server, dir) = (Server::always(ok()), Scratch::new());
    let lines = [
        r#"{"n":0}"#,
        r#"{"ip":null,"n":1}"#,
        r#"{"ip":"","n":2}"#,
        r#"{"ip":0,"n":3}"#,
    ];
    let output = alert(&dir, &server.url("/")).lines(&lines).run();
    output
        .assert_code(1)
        .assert_lines(&lines)
        .assert_stderr_has("no value at .ip (--once)");
    assert_eq!(bodies(&server), ["3"]);
}

#[test]
fn keys_outlive_the_run_whatever_the_secrets_and_other_flags() {
    let (first, second, dir) = (Server::always(ok()), Server::always(ok()), Scratch::new());
    let hook = |name: &str, server: &Server, path| {
        let url = format!("${{SECRETS_ENV:{name}}}");
        alert(&dir, &url).args(&CACHE).env(name, server.url(path))
    };
    let run = |command: Command| {
        command
            .stdin(input("ab"))
            .run()
            .assert_code(0)
            .lines()
            .len()
    };
    run(hook("HOOK", &first, "/the-first-token"));
    assert_eq!(
        run(hook("HOOK", &second, "/another-token")
            .args(&["-H", "A: b", "-j", "3", "--query", "c=d"])),
        2
    );
    assert_eq!((first.count(), second.count()), (2, 0));
    run(hook("OTHER_HOOK", &second, "/another-token"));
    run(hook("HOOK", &second, "/another-token").args(&["-X", "PUT"]));
    run(hook("HOOK", &second, "/another-token").args(&["--cache-scope", "tenant"]));
    assert_eq!(second.count(), 6);
    for (path, count) in [
        ("/a?api_key=one-literal", 4),
        ("/a?api_key=another-one", 4),
        ("/b", 6),
    ] {
        run(alert(&dir, &first.url(path)).args(&CACHE));
        assert_eq!(first.count(), count, "{path}");
    }
    assert_eq!(dir.files(), ["state.db"]);
}

#[test]
fn a_cell_equals_the_same_number_in_json() {
    let (server, dir) = (Server::always(ok()), Scratch::new());
    dir.write("in.csv", "ip,n\n7,0\n8,1\n");
    let command = || alert(&dir, &server.url("/")).args(&CACHE);
    command().lines(&[r#"{"ip":7,"n":0}"#]).run().assert_code(0);
    command().arg("in.csv").run().assert_code(0);
    assert_eq!(server.count(), 2);
}

#[test]
fn a_key_expires_and_is_then_deleted() {
    let (server, dir) = (Server::always(ok()), Scratch::new());
    let run = |lifetime, ips| {
        let command = alert(&dir, &server.url("/")).args(&CACHE);
        command
            .args(&["--once-for", lifetime])
            .stdin(input(ips))
            .run()
            .assert_code(0);
    };
    run("50ms", "abc");
    std::thread::sleep(Duration::from_millis(60));
    run("1d", "aa");
    run("1d", "a");
    assert_eq!((server.count(), stored_keys(&dir)), (4, 1));
    std::thread::sleep(Duration::from_millis(20));
    run("10ms", "a");
    assert_eq!(server.count(), 5);
}

#[test]
fn a_key_expires_within_a_run() {
    for flags in [&[][..], &CACHE] {
        let server = Server::always(ok());
        let command = alert(&Scratch::new(), &server.url("/")).args(flags);
        let mut running = command.args(&["--once-for", "20ms"]).spawn();
        for _ in 0..2 {
            running.send(input("a"));
            running.read_line();
            std::thread::sleep(Duration::from_millis(30));
        }
        running.finish().assert_code(0);
        assert_eq!(server.count(), 2);
    }
}

#[test]
fn other_values_go_on_while_a_record_waits_for_the_first() {
    let latch = Latch::new();
    let held = latch.clone();
    let server = Server::start(move |request| match request.text() {
        "0" => Reply::status(400).held(&held),
        _ => ok(),
    });
    let command = alert(&Scratch::new(), &server.url("/")).args(&CACHE);
    let running = command.args(&["-j", "2"]).stdin(input("aabcd")).spawn();
    server.wait_for_requests(4);
    assert!(!bodies(&server).contains(&"1".to_owned()));
    latch.release();
    running.finish().assert_code(1);
    assert_eq!(bodies(&server)[4..], ["1"]);
}

#[test]
fn batches_fill_with_new_values() {
    let (server, dir) = (Server::always(ok()), Scratch::new());
    let run = |ips| {
        let args = [
            &server.url("/"),
            "-k",
            "ip",
            "--json",
            "${batch}",
            "--batch",
            "3",
            "--once",
            ".ip",
        ];
        dir.write("in", input(ips));
        dir.enrich(&args)
            .args(&CACHE)
            .args(&["in", "--batch-wait", "1m"])
            .run()
            .assert_code(0);
    };
    run("aabbccdda");
    run("eafbgch");
    let batches = Vec::from_iter(bodies(&server).iter().map(|body| body.replace('"', "")));
    assert_eq!(batches, ["[a,b,c]", "[d]", "[e,f,g]", "[h]"]);
}

#[test]
fn processes_that_share_a_file_send_each_value_once() {
    let (server, dir) = (Server::always(ok().after_ms(1)), Scratch::new());
    let start = |seed: u64| {
        let mut ips = Vec::from_iter(0..60);
        fastrand::Rng::with_seed(seed / 2).shuffle(&mut ips);
        let lines = Vec::from_iter(ips.iter().map(|ip| json!({"ip": ip, "n": ip}).to_string()));
        let command = alert(&dir, &server.url("/")).args(&CACHE);
        command
            .args(&["-j", ["1", "4"][seed as usize % 2]])
            .lines(&lines)
            .spawn()
    };
    for running in [0, 1, 2, 3].map(start) {
        running.finish().assert_code(0).assert_stderr_empty();
    }
    assert_eq!((server.count(), stored_keys(&dir)), (60, 60));
    assert!(server.requests().iter().all(|request| request.repeat == 0));
}

#[test]
fn a_process_waits_for_another_and_takes_over_if_that_dies() {
    let server = Server::sequence([Reply::silence(), ok(), ok(), ok()]);
    let dir = Scratch::new();
    let start = |ips| {
        alert(&dir, &server.url("/"))
            .args(&CACHE)
            .stdin(input(ips))
            .spawn()
    };
    let first = start("a");
    server.wait_for_requests(1);
    let mut second = start("bac");
    second.read_line();
    std::thread::sleep(Duration::from_millis(100));
    assert_eq!(server.count(), 2);
    first.kill();
    let output = second.finish();
    output
        .assert_code(0)
        .assert_stderr_has(":2: its request may have been sent");
    assert_eq!(output.stderr.lines().count(), 1, "{output}");
    assert_eq!(bodies(&server), ["0", "0", "1", "2"]);
}

#[test]
fn a_dry_run_reads_the_keys_and_stores_none() {
    let (server, dir) = (Server::always(ok()), Scratch::new());
    let command = |ips| alert(&dir, &server.url("/")).args(&CACHE).stdin(input(ips));
    let previewed = |ips| {
        let output = command(ips).arg("--dry-run").run();
        Vec::from_iter(
            output
                .assert_code(0)
                .records()
                .iter()
                .map(|one| one["body"].clone()),
        )
    };
    assert_eq!(previewed("aab"), ["0", "2"]);
    command("a").run().assert_code(0);
    assert_eq!(previewed("aabb"), ["2"]);
    assert_eq!((server.count(), stored_keys(&dir)), (1, 1));
}

#[test]
fn an_edited_record_gets_the_answer_to_its_own_write_and_sends_no_other() {
    let server = Server::start(|request| match request.text() {
        r#"[7,"wrong"]"# => Reply::status(400),
        _ => Reply::json(r#"{"id":7}"#),
    });
    let dir = Scratch::new();
    let job = json!({"cache": "state.db", "steps": [
        {"url": server.url("/tickets"), "json": "${.n}", "once": ".ip", "set": {"id": ".id"}},
        {"url": server.url("/notes"), "when": ".id != null", "json": "[${.id},${.note}]"},
    ]});
    dir.write("job.json", job.to_string());
    let command = || dir.enrich(&["--config", "job.json"]);
    let first = command().args(&["--failed", "failed"]);
    let record = r#"{"ip":"a","n":0,"note":"wrong"}"#;
    first.stdin(record).run().assert_code(1);
    let mended = dir.read("failed").replacen("wrong", "right", 1);
    let output = command().stdin(mended.clone()).run();
    assert_eq!(output.assert_code(0).records()[0]["id"], 7);
    let other_request = mended.replacen(r#""n":0"#, r#""n":1"#, 1);
    let output = command().stdin(other_request).run();
    assert_eq!(output.assert_code(0).records()[0].get("id"), None);
    assert_eq!(bodies(&server), ["0", r#"[7,"wrong"]"#, r#"[7,"right"]"#]);
}

#[test]
fn a_value_that_a_stopped_run_did_not_send_is_not_named() {
    let (server, dir) = (Server::always(ok()), Scratch::new());
    let command = || {
        let command = alert(&dir, &server.url("/")).args(&CACHE);
        command.args(&["-j", "4"]).stdin(input("abcd"))
    };
    let stopped = command().args(&["--max-requests", "1"]).run();
    stopped.assert_code(3);
    command().run().assert_code(0).assert_stderr_empty();
    assert_eq!(server.count(), 4);
}

#[test]
fn a_resumed_record_gets_the_answer_to_its_own_write() {
    let is_held = Mutex::new(true);
    let server = Server::start(move |request| {
        if request.text() == "0" && std::mem::take(&mut *is_held.lock().unwrap()) {
            return Reply::silence();
        }
        ok()
    });
    let dir = Scratch::new();
    dir.write("in", input("abb"));
    let command = || {
        let flags = [
            "in", "-j", "2", "--set", "sent=.ok", "-o", "out", "--resume",
        ];
        alert(&dir, &server.url("/")).args(&CACHE).args(&flags)
    };
    let running = command().spawn();
    server.wait_for_requests(2);
    wait_until("the second write counts", || stored_keys(&dir) == 1);
    running.kill();
    let output = command().run();
    output
        .assert_code(0)
        .assert_stderr_has("in:1: its request may have been sent");
    assert_eq!(output.stderr.matches("sent again").count(), 1, "{output}");
    let sent = Vec::from_iter(dir.read("out").lines().map(|line| line.contains("sent")));
    assert_eq!((sent, server.count()), (vec![true, true, false], 3));
}

/// Each night's log has new addresses and old ones. Runs are killed at random moments. Those that do
/// not resume read the whole log again, as after a restart of `tail -F`.
#[test]
fn through_crashes_and_nights_each_value_is_sent_and_each_repeat_is_named() {
    let mut kills = 0;
    for seed in 0..super::crash::rounds() {
        let mut random = fastrand::Rng::with_seed(seed);
        let (server, dir) = (
            Server::always(ok().after(Duration::from_micros(300))),
            Scratch::new(),
        );
        let (resumes, jobs) = (seed % 2 == 0, ["1", "4"][seed as usize / 2 % 2]);
        let (mut log, mut stderr) = (Vec::new(), String::new());
        let command = || {
            let args = [
                &server.url("/${.ip}"),
                "-X",
                "POST",
                "--once",
                ".ip",
                "--set",
                "sent=.ok",
                "in",
            ];
            let command = dir
                .enrich(&args)
                .args(&CACHE)
                .args(&["-j", jobs, "-o", "out"]);
            if resumes {
                command.arg("--resume")
            } else {
                command
            }
        };
        for night in 1..=3 {
            log.extend((0..60).map(|_| random.u32(..night * 30)));
            dir.write(
                "in",
                String::from_iter(log.iter().map(|ip| format!("{{\"ip\":{ip}}}\n"))),
            );
            for _ in 0..random.usize(1..=3) {
                let goal = server.count() + random.usize(..12);
                let mut running = command().spawn();
                while server.count() < goal && running.is_running() {
                    std::thread::sleep(Duration::from_micros(200));
                }
                std::thread::sleep(Duration::from_micros(random.u64(..3000)));
                let output = running.kill();
                kills += usize::from(output.code() == 137);
                stderr += &output.stderr;
            }
            stderr += &command().run().assert_code(0).stderr;
        }
        assert_sound(&dir, "state.db");
        let (requests, output) = (server.requests(), dir.read("out"));
        assert_eq!(output.lines().count(), log.len(), "seed {seed}");
        for (index, (ip, line)) in log.iter().zip(output.lines()).enumerate() {
            let is_first = !log[..index].contains(ip);
            assert!(
                !resumes || line.contains("sent") == is_first,
                "seed {seed}: {line}"
            );
            let sent = requests
                .iter()
                .filter(|one| one.last_segment() == ip.to_string())
                .count();
            let named = stderr
                .matches(&format!("in:{}: its request may", index + 1))
                .count();
            assert!(
                !is_first || (1..=1 + named).contains(&sent),
                "seed {seed}: {ip} sent {sent} times\n{stderr}"
            );
        }
    }
    assert!(kills > 0);
    println!("{} rounds, {kills} kills", super::crash::rounds());
}

#[test]
fn flags_that_cannot_work_together_are_refused() {
    let (server, dir) = (Server::never_called(), Scratch::new());
    let command = || alert(&dir, &server.url("/"));
    command()
        .arg("--lookup")
        .run()
        .assert_refused("--once is for writes");
    command()
        .args(&["-o", "out", "--resume"])
        .run()
        .assert_refused("needs --cache");
    let args = [&server.url("/${.ip}"), "--once-for", "1d"];
    dir.enrich(&args)
        .run()
        .assert_refused("--once-for needs --once");
}
