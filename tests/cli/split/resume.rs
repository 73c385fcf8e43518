//! `--resume` among the items of one record.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::json;

use super::{export, items, listing, number, with_steps};
use crate::support::{Latch, Reply, Scratch, Server, enrich, wait_until};

const RESUME: [&str; 3] = ["-o", "out", "--resume"];

fn written(dir: &Scratch) -> Vec<String> {
    let text = std::fs::read_to_string(dir.path("out")).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

#[test]
fn an_export_goes_on_from_the_page_that_failed() {
    let server = Server::start(|request| match (number(request, "page"), request.repeat) {
        (Some(3), 0 | 1) => Reply::status(400),
        _ => listing(request),
    });
    let dir = Scratch::new();
    let run = || export(&server, "/10").args(&RESUME).in_dir(&dir).run();
    for _ in 0..2 {
        run()
            .assert_code(3)
            .assert_stderr_has("6 item(s)")
            .assert_stderr_has("the same command continues");
        assert_eq!(written(&dir), items(0..6));
    }
    export(&server, "/10")
        .args(&RESUME[..2])
        .in_dir(&dir)
        .run()
        .assert_refused("--resume");
    run().assert_code(0);
    assert_eq!(written(&dir), items(0..10));
    assert_eq!(
        server.targets().join("").replace("/10?page=", ""),
        "123232345"
    );
}

#[test]
fn a_failure_that_is_ignored_does_not_stop_an_export() {
    let server = Server::start(|request| match number(request, "page") {
        Some(2) => Reply::status(400),
        _ => listing(request),
    });
    export(&server, "/10")
        .args(&RESUME)
        .arg("--ignore-errors")
        .run()
        .assert_code(0);
}

#[test]
fn a_secret_in_the_next_link_stays_out_of_the_checkpoint() {
    const SECRET: &str = "s3cret/0123456789";
    let (escaped, encoded) = (SECRET.replace('/', "%2F"), URL_SAFE_NO_PAD.encode(SECRET));
    // With the pages that are asked for twice. An address whose secret cannot be put back is not stored,
    // and one with a page number has the page before it checked.
    for (link, repeats) in [
        (format!("/list?key={escaped}&at=PAGE"), 2),
        (format!("/{SECRET}/list?at=PAGE"), 2),
        (format!("/list?at=PAGE-{SECRET}"), 1),
        (format!("/list?at=PAGE-{encoded}"), 3),
    ] {
        let server = Server::start(move |request| {
            assert_eq!(request.query("key").as_deref(), Some(SECRET));
            let page: u8 = request.query("at").map_or(1, |at| at[..1].parse().unwrap());
            let next = (page < 4).then(|| link.replace("PAGE", &(page + 1).to_string()));
            let status = if request.number == 2 { 400 } else { 200 };
            Reply::json(json!({"data": [page], "next": next})).with_status(status)
        });
        let dir = Scratch::new();
        for code in [3, 0] {
            dir.enrich(&[
                "-n",
                &server.url("/list"),
                "--query",
                "key=${SECRETS_ENV:K}",
                "--next",
                ".next",
                "--split",
                ".data",
            ])
            .args(&RESUME)
            .env("K", SECRET)
            .run()
            .assert_code(code)
            .assert_nowhere("s3cret")
            .assert_nowhere(&encoded);
        }
        assert_eq!(written(&dir), ["1", "2", "3", "4"]);
        assert_eq!(server.count(), 4 + repeats);
    }
}

#[test]
fn side_effects_of_items_are_not_repeated_after_a_stop() {
    let cases = [(1, true), (3, true), (3, false)];
    for ((jobs, is_killed), stop) in cases
        .into_iter()
        .flat_map(|case| [2, 28, 40].map(|stop| (case, stop)))
    {
        let (posts, latch) = (Arc::new(AtomicUsize::new(0)), Latch::new());
        let (counted, held) = (posts.clone(), latch.clone());
        let server = Server::start(move |request| {
            if request.method == "GET" {
                return listing(request);
            }
            // Later ones are answered while that one is held, so the journal is ahead of the output.
            let (count, reply) = (counted.fetch_add(1, SeqCst), Reply::json(request.text()));
            if count == stop || count > stop + 9 {
                reply.held(&held)
            } else {
                reply
            }
        });
        let list = |url: &str, target: &str| json!({"url": server.url(url), "split": ".data", "set": {target: ".id"}});
        let steps = [
            list("/${.n}?page=${@page}", "a"),
            list("/${.a + 1}?offset=${@offset}", "b"),
            json!({"url": server.url("/"), "body": "[${.n},${.a},${.b}]", "jobs": jobs,
                "headers": {"Idempotency-Key": "${@uuid}"}, "set": {"got": "."}}),
        ];
        let dir = Scratch::new();
        let command =
            || with_steps(dir.enrich(&RESUME), &steps).lines(&[r#"{"n":7}"#, r#"{"n":11}"#]);
        let mut running = command().spawn();
        let last = if jobs == 1 { stop } else { stop + 10 };
        wait_until("the side effects that are held", || {
            posts.load(SeqCst) > last
        });
        if is_killed {
            running.kill();
            latch.release();
        } else {
            running.interrupt();
            running.wait_for_stderr("interrupted");
            latch.release();
            running.wait().assert_code(130);
        }
        command().run().assert_code(0);

        let mut expected = Vec::new();
        for (n, a) in [7, 11]
            .into_iter()
            .flat_map(|n| (0..n).map(move |a| (n, a)))
        {
            expected.extend(
                (0..=a).map(|b| format!(r#"{{"n":{n},"a":{a},"b":{b},"got":[{n},{a},{b}]}}"#)),
            );
        }
        assert_eq!(written(&dir), expected);
        let requests = server.requests();
        let keys = requests
            .iter()
            .filter_map(|post| Some((post.header("idempotency-key")?, post.text())));
        assert_eq!(HashSet::<_>::from_iter(keys).len(), expected.len());
        let in_doubt = if is_killed { jobs } else { 0 };
        assert!(
            posts.load(SeqCst) <= expected.len() + in_doubt,
            "{posts:?} at {jobs} jobs"
        );
    }
}

#[test]
fn a_list_that_has_changed_since_the_stop_is_named() {
    let server = Server::start(|request| match (request.path(), request.repeat) {
        ("/list", 0) => Reply::json("[1,2,3]"),
        ("/list", _) => Reply::json("[0,1,2,3]"),
        ("/2", 0) => Reply::status(400),
        (path, _) => Reply::json(&path[1..]),
    });
    let steps = [
        json!({"url": server.url("/list"), "split": "."}),
        json!({"url": server.url("/${data}")}),
    ];
    let command = || with_steps(enrich(&["-n", "--max-failures", "1"]), &steps).args(&RESUME);
    let first = command().run();
    first.assert_code(3).assert_stderr_has("item 2");
    command()
        .in_dir(&first.dir)
        .run()
        .assert_code(1)
        .assert_stderr_has("its list has changed");
}

#[test]
fn items_that_made_equal_requests_each_get_their_own_receipt() {
    let latch = Latch::new();
    let held = latch.clone();
    let server = Server::start(move |request| match (request.path(), request.number) {
        ("/list", _) => Reply::json("[1,2]"),
        ("/post", 1) => Reply::json(json!(request.header("key"))).held(&held),
        ("/post", _) => Reply::json(json!(request.header("key"))),
        (_, ..5) => Reply::silence(),
        _ => Reply::json(request.query("got") == request.query("own")),
    });
    let steps = [
        json!({"url": server.url("/list"), "split": ".", "set": {"id": "."}}),
        json!({"url": server.url("/post"), "method": "POST", "jobs": 2, "headers": {"key": "${@uuid}"}, "set": {"got": "."}}),
        json!({"url": server.url("/check?got=${.got}&own=${@uuid}")}),
    ];
    let dir = Scratch::new();
    let command = || with_steps(dir.enrich(&["-n"]), &steps).args(&RESUME);
    let running = command().spawn();
    server.wait_for_requests(4);
    latch.release();
    server.wait_for_requests(5);
    running.kill();
    command().run().assert_code(0);
    assert_eq!(written(&dir), ["true", "true"]);
    assert_eq!(
        server
            .targets()
            .iter()
            .filter(|target| *target == "/post")
            .count(),
        2
    );
}
