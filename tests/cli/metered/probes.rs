//! Whose fault a failure is: the record's, the host's, or the key's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{answer, enriched, key, lookup, records};
use crate::support::{Output, Reply, Request, Scratch, Server};

type IsBad = fn(usize) -> bool;

fn stats(output: &Output) -> Value {
    serde_json::from_slice(&output.dir.bytes("stats.json")).unwrap()
}

fn failing(is_bad: IsBad, failure: Reply) -> Server {
    Server::start(move |request| {
        if is_bad(key(request)) {
            failure.clone()
        } else {
            answer(request)
        }
    })
}

fn expected(count: usize, is_bad: IsBad) -> Vec<String> {
    (0..count)
        .flat_map(|k| {
            if is_bad(k) {
                records(k..k + 1)
            } else {
                enriched(k..k + 1)
            }
        })
        .collect()
}

#[test]
fn bad_keys_at_either_end_fail_and_cost_few_probes() {
    let cases: [(IsBad, Reply); 4] = [
        (|k| !(30..970).contains(&k), Reply::status(500)),
        (|k| k >= 700, Reply::status(504)),
        (|k| k == 99, Reply::status(503).header("Retry-After", 1)),
        (|k| (300..500).contains(&k), Reply::status(403)),
    ];
    let runs = cases.map(|(is_bad, failure)| {
        let server = failing(is_bad, failure);
        (
            lookup(&server, &["--stats", "stats.json"])
                .lines(&records(0..1000))
                .spawn(),
            server,
            is_bad,
        )
    });
    for (run, server, is_bad) in runs {
        let output = run.finish();
        output.assert_code(1).assert_lines(&expected(1000, is_bad));
        let repeats = server
            .requests()
            .into_iter()
            .filter(|request| request.repeat > 0 && !is_bad(key(request)))
            .count();
        let stats = stats(&output);
        assert_eq!(
            (&stats["probes"], &stats["requests"]),
            (&json!(repeats), &json!(server.count()))
        );
        assert!((1..20).contains(&repeats), "{repeats} probes");
    }
}

#[test]
fn a_second_run_with_a_cache_fails_only_its_bad_keys() {
    let (is_bad, dir): (IsBad, _) = (|k| k % 50 == 7, Scratch::new());
    let server = failing(is_bad, Reply::status(500));
    for flags in [&["--retries", "0"][..], &[]] {
        let output = lookup(
            &server,
            &[
                "--cache",
                "cache.db",
                "--cache-ttl",
                "1d",
                "--stats",
                "stats.json",
            ],
        )
        .args(flags)
        .in_dir(&dir)
        .lines(&records(0..1000))
        .run();
        output.assert_code(1).assert_lines(&expected(1000, is_bad));
        assert_eq!(stats(&output)["probes"] == 0, !flags.is_empty());
    }
}

#[test]
fn the_last_batches_wait_out_an_outage_and_a_probe_sends_one_value() {
    let is_back = Arc::new(AtomicBool::new(false));
    let flag = is_back.clone();
    let server = Server::start(
        move |request| match request.number < 3 || flag.load(SeqCst) {
            true => Reply::json(String::from_utf8_lossy(&request.body)),
            false => Reply::status(503),
        },
    );
    let flags = "-k k -s v --lookup --batch 10 --batch-match position --body ${batch} --retries 1";
    let mut run = crate::support::enrich(&[&server.url("/")])
        .args(&flags.split(' ').collect::<Vec<_>>())
        .lines(&records(0..80))
        .spawn();
    run.wait_for_stderr("is down");
    is_back.store(true, SeqCst);
    run.finish().assert_code(0).assert_lines(&enriched(0..80));
    assert!(
        server
            .requests()
            .iter()
            .any(|request| !request.body.contains(&b','))
    );
}

#[test]
fn a_probe_saves_no_file() {
    let server = failing(|k| k == 2, Reply::status(403));
    let output = lookup(&server, &["-j", "1", "--save", "files/${.k}"])
        .lines(&records(0..3))
        .run();
    output.assert_code(1);
    assert_eq!(
        (server.count(), output.dir.files()),
        (4, vec!["files/0".to_owned(), "files/1".to_owned()])
    );
}

#[test]
fn a_key_that_expires_stops_the_run_and_resume_does_the_rest() {
    for (method, status) in [("GET", 401), ("GET", 402), ("POST", 401)] {
        let (is_renewed, dir) = (Arc::new(AtomicBool::new(false)), Scratch::new());
        let flag = is_renewed.clone();
        let server =
            Server::start(
                move |request| match request.number < 100 || flag.load(SeqCst) {
                    true => answer(request),
                    false => Reply::text("key expired").with_status(status),
                },
            );
        let run = || {
            lookup(&server, &["-X", method, "-o", "out", "--resume"])
                .in_dir(&dir)
                .lines(&records(0..1000))
                .run()
        };
        run()
            .assert_code(3)
            .assert_stderr_has("no longer accepts the credentials")
            .assert_stderr_has("key expired");
        assert!(
            server.count() <= 100 + 16 + 8 + 2,
            "{} requests",
            server.count()
        );
        is_renewed.store(true, SeqCst);
        run().assert_code(0);
        assert_eq!(
            dir.bytes("out"),
            (enriched(0..1000).join("\n") + "\n").into_bytes()
        );
    }
}

#[test]
fn a_host_that_forbids_everything_is_paused_for_and_fails_no_record() {
    let ends = std::sync::OnceLock::new();
    let server = Server::start(move |request| {
        match request.number < 100
            || Instant::now() > *ends.get_or_init(|| Instant::now() + Duration::from_secs(2))
        {
            true => answer(request),
            false => Reply::status(403),
        }
    });
    // The last chance before --max-wait stands in for the probe a minute later.
    lookup(&server, &["--max-wait", "4s"])
        .lines(&records(0..1000))
        .run()
        .assert_code(0)
        .assert_lines(&enriched(0..1000))
        .assert_stderr_has("trying once a minute");
    assert!(server.count() < 1030, "{} requests", server.count());
}

#[test]
fn ten_side_effects_in_doubt_stop_the_run() {
    for failure in [Reply::status(502), Reply::reset()] {
        let server = failing(|k| k >= 10, failure);
        lookup(&server, &["-X", "POST"])
            .lines(&records(0..5000))
            .run()
            .assert_code(3)
            .assert_lines(&expected(20, |k| k >= 10))
            .assert_stderr_has("10 side effects in a row");
        assert_eq!(server.count(), 20);
    }
    let server = failing(|k| k >= 10, Reply::status(404));
    lookup(&server, &["-X", "DELETE"])
        .lines(&records(0..50))
        .run()
        .assert_code(1);
    assert_eq!(server.count(), 50);
}

#[test]
fn a_failure_is_reused_for_seconds_and_never_past_the_cache_ttl() {
    let cases = [
        (503, &["--retries", "0"][..], 5100),
        (404, &["--cache-ttl", "1s"], 1100),
    ];
    for (status, flags, wait) in cases {
        let server = Server::sequence([Reply::status(status), Reply::json(0)]);
        let mut run = lookup(&server, flags).spawn();
        run.send_line(&records(0..1)[0]);
        assert_eq!(run.read_line(), records(0..1)[0]);
        std::thread::sleep(Duration::from_millis(wait));
        run.send_line(&records(0..1)[0]);
        assert_eq!(run.read_line(), enriched(0..1)[0]);
    }
}

#[test]
fn headers_that_cannot_be_read_fail_their_record_at_once() {
    for headers in [
        "X-Pages : 3\r\n".into(),
        "X-Note: a\r\n b\r\n".into(),
        "X-Many: 1\r\n".repeat(200),
    ] {
        let server = failing(
            |k| k == 1,
            Reply::raw(format!(
                "HTTP/1.1 200 OK\r\n{headers}Content-Length: 1\r\n\r\n1"
            )),
        );
        lookup(&server, &[])
            .lines(&records(0..3))
            .run()
            .assert_code(1)
            .assert_lines(&expected(3, |k| k == 1))
            .assert_stderr_has("headers cannot be read");
        assert_eq!(server.count(), 3);
    }
}

#[test]
fn bad_keys_fail_behind_a_cache_and_behind_redirects_that_expire() {
    type Script = fn(&Request) -> Reply;
    let is_bad: IsBad = |k| k == 7 || k == 99;
    let scripts: [Script; 3] = [
        |request| answer(request).header("Age", 5),
        |request| answer(request).header("Age", request.repeat),
        |request| match request.query("t") {
            None => Reply::redirect(302, format!("{}?t={}", request.path(), request.number)),
            Some(_) if request.repeat > 0 => Reply::status(401),
            Some(_) => answer(request),
        },
    ];
    let runs = scripts.map(|script| {
        let server = Server::start(move |request| {
            if is_bad(key(request)) {
                Reply::status(500)
            } else {
                script(request)
            }
        });
        // Behind a cache no probe can show that the host is well, so the retries must run out.
        let command = lookup(&server, &["--retry-for", "5s"]);
        (command.lines(&records(0..100)).spawn(), server)
    });
    for (run, _server) in runs {
        run.finish()
            .assert_code(1)
            .assert_lines(&expected(100, is_bad));
    }
}

#[test]
fn a_probe_from_the_cache_file_follows_its_redirect() {
    let (is_bad, dir): (IsBad, _) = (|k| k % 10 == 7, Scratch::new());
    let server = Server::start(move |request| match request.path().starts_with("/moved") {
        _ if is_bad(key(request)) => Reply::status(500),
        true => answer(request),
        false => Reply::redirect(301, format!("/moved{}", request.path())),
    });
    for flags in [&["--retries", "0"][..], &[]] {
        let command = lookup(&server, &["--cache", "c.db", "--cache-ttl", "1d"]).args(flags);
        command
            .in_dir(&dir)
            .lines(&records(0..200))
            .run()
            .assert_code(1)
            .assert_lines(&expected(200, is_bad));
    }
}

#[test]
fn posted_lookups_that_time_out_are_sent_again_only_if_the_host_was_down() {
    let flags = ["--lookup", "-X", "POST", "--read-timeout", "500ms"];
    let server = Server::start(|request| {
        if (50..80).contains(&request.number) {
            Reply::silence()
        } else {
            answer(request)
        }
    });
    lookup(&server, &flags)
        .lines(&records(0..200))
        .run()
        .assert_code(0)
        .assert_lines(&enriched(0..200));

    let server = failing(|k| k == 49, Reply::silence());
    lookup(&server, &flags)
        .lines(&records(0..50))
        .run()
        .assert_code(1)
        .assert_lines(&expected(50, |k| k == 49));
    assert_eq!(
        server
            .targets()
            .iter()
            .filter(|target| *target == "/49")
            .count(),
        1
    );
}

#[test]
fn an_expired_key_stops_the_run_even_with_no_probe_to_send() {
    let server = failing(|k| k >= 100, Reply::status(401));
    let output = lookup(&server, &["--retries", "0", "-j", "1"])
        .lines(&records(0..2000))
        .run();
    output.assert_code(3).assert_lines(&enriched(0..100));
    assert_eq!(server.count(), 120);
}

#[test]
fn side_effects_that_stay_in_doubt_after_their_retries_stop_the_run() {
    let server = failing(|k| k >= 5, Reply::status(500));
    let flags = ["-X", "POST", "--retry-on", "500", "--retries", "1"];
    lookup(&server, &flags)
        .lines(&records(0..100))
        .run()
        .assert_code(3);
    assert_eq!(server.count(), 5 + 9 * 2 + 1);
}
