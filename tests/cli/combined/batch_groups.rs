//! A batch whose request has a record's placeholder outside `${batch}`.

use serde_json::{Value, json};

use super::{CACHE, RESUME, lines_of, values};
use crate::support::{Command, Latch, Reply, Request, Scratch, Server};

const INPUT: [(&str, usize); 6] = [("a", 1), ("b", 1), ("a", 2), ("b", 3), ("a", 4), ("a", 1)];

fn input(pairs: &[(&str, usize)]) -> Vec<String> {
    let record = |(group, key): &(&str, usize)| format!(r#"{{"g":"{group}","k":{key}}}"#);
    pairs.iter().map(record).collect()
}

fn enriched(pairs: &[(&str, usize)]) -> Vec<String> {
    let record =
        |(group, key): &(&str, usize)| format!(r#"{{"g":"{group}","k":{key},"v":"{group}{key}"}}"#);
    pairs.iter().map(record).collect()
}

fn group(request: &Request) -> String {
    let elsewhere = request.header("X-Group").map(str::to_owned);
    elsewhere
        .or_else(|| request.query("g"))
        .unwrap_or_else(|| request.last_segment())
}

fn answer(request: &Request) -> Reply {
    let result = |key| format!("{}{key}", group(request));
    Reply::json(Value::from_iter(values(request).into_iter().map(result)))
}

/// Each request, as its group and then its body.
fn sent(server: &Server) -> Vec<String> {
    let describe = |request: &Request| group(request) + request.text();
    server.requests().iter().map(describe).collect()
}

fn bulk(dir: &Scratch, url: &str) -> Command {
    dir.enrich(&[url, "-k", "k", "-s", "v", "--body", "${batch}"])
        .args(&["--batch", "3", "--batch-match", "position"])
}

#[test]
fn values_share_a_batch_only_if_the_rest_of_their_requests_agree() {
    for (path, flags) in [
        ("/${.g}", &[][..]),
        ("/", &["--query", "g=${.g}"]),
        ("/", &["-H", "X-Group: ${.g}"]),
    ] {
        let server = Server::start(answer);
        bulk(&Scratch::new(), &server.url(path))
            .args(flags)
            .args(&["--lookup", "-j", "1"])
            .lines(&input(&INPUT))
            .run()
            .assert_code(0)
            .assert_lines(&enriched(&INPUT));
        assert_eq!(sent(&server), ["a[1,2,4]", "b[1,3]"]);
    }
}

#[test]
fn a_placeholder_beside_the_batch_in_a_body_groups_the_rows_of_a_table() {
    let server = Server::start(|request| Reply::json(&request.json()["q"]));
    Scratch::new()
        .enrich(&[&server.url("/"), "in.csv", "-k", "k", "-s", "v", "--lookup"])
        .args(&["--body", r#"{"to":${.g},"q":${batch}}"#, "-j", "1"])
        .args(&["--batch", "9", "--batch-match", "position"])
        .file("in.csv", "g,k\nde,x\nfr,y\nde,z\n")
        .run()
        .assert_code(0)
        .assert_stdout("g,k,v\nde,x,x\nfr,y,y\nde,z,z\n");
    let bodies = Vec::from_iter(server.requests().iter().map(Request::json));
    assert_eq!(
        bodies,
        [
            json!({"to": "de", "q": ["x", "z"]}),
            json!({"to": "fr", "q": ["y"]})
        ]
    );
}

#[test]
fn records_may_choose_the_host_of_their_batch() {
    let servers = [Server::start(answer), Server::start(answer)];
    let record = |key: usize| json!({"k": key, "url": servers[key % 2].url("/x")}).to_string();
    bulk(&Scratch::new(), "${.url}")
        .args(&["--lookup", "--allow-host", "127.0.0.1"])
        .lines(&[0, 1, 2, 3].map(record))
        .run()
        .assert_code(0);
    assert_eq!(servers.each_ref().map(sent), [["x[0,2]"], ["x[1,3]"]]);
}

#[test]
fn a_cached_result_serves_only_its_own_group() {
    let (server, dir) = (Server::start(answer), Scratch::new());
    let job = |pairs: &[(&str, usize)]| {
        bulk(&dir, &server.url("/${.g}"))
            .args(&["--lookup", "-j", "1"])
            .args(&CACHE)
            .lines(&input(pairs))
    };
    job(&INPUT[..1]).run().assert_code(0);
    let estimate = job(&INPUT).arg("--estimate").run().records().remove(0);
    assert_eq!([&estimate["cached"], &estimate["requests"]], [1, 2]);
    job(&INPUT).run().assert_lines(&enriched(&INPUT));
    assert_eq!(sent(&server), ["a[1]", "b[1,3]", "a[2,4]"]);
}

#[test]
fn a_record_without_its_group_is_skipped_by_a_lookup_and_fails_a_write() {
    for (flags, code) in [(&["--lookup"][..], 0), (&[], 1)] {
        let server = Server::start(answer);
        bulk(&Scratch::new(), &server.url("/${.g}"))
            .args(flags)
            .lines(&[r#"{"k":1}"#, r#"{"g":"a","k":2}"#])
            .run()
            .assert_code(code)
            .assert_stderr_has("no value at .g");
        assert_eq!(sent(&server), ["a[2]"]);
    }
}

#[test]
fn a_value_that_spoils_its_batch_fails_alone_within_its_group() {
    let server = Server::start(|request| {
        if group(request) == "a" && values(request).contains(&1) {
            Reply::status(400)
        } else {
            answer(request)
        }
    });
    let output = bulk(&Scratch::new(), &server.url("/${.g}"))
        .args(&["--lookup", "--failed", "f"])
        .lines(&input(&INPUT[..5]))
        .run();
    output.assert_code(1).assert_lines(&enriched(&INPUT[1..5]));
    assert_eq!(lines_of(&output.dir, "f"), input(&INPUT[..1]));
}

#[test]
fn writes_go_in_the_order_of_their_first_records_and_once_across_a_stop() {
    for flags in [&[][..], &["--max-failures", "1"]] {
        let (server, dir) = (Server::start(answer), Scratch::new());
        let job = || {
            bulk(&dir, &server.url("/${.g}"))
                .args(flags)
                .args(&RESUME)
                .lines(&input(&INPUT))
        };
        job().args(&["--max-requests", "1"]).run().assert_code(3);
        assert_eq!(lines_of(&dir, "out"), enriched(&INPUT[..1]));
        job().run().assert_code(0);
        assert_eq!(lines_of(&dir, "out"), enriched(&INPUT));
        assert_eq!(sent(&server), ["a[1,2,4]", "b[1,3]", "a[1]"]);
    }
}

#[test]
fn more_groups_than_writes_may_run_ahead_do_not_stall_the_run() {
    let server = Server::start(answer);
    let groups = Vec::from_iter((0..600).map(|group| format!("g{group}-")));
    let pairs = Vec::from_iter((0..1200).map(|key| (groups[key % 600].as_str(), key)));
    bulk(&Scratch::new(), &server.url("/${.g}"))
        .args(&["in", "--batch-wait", "1h"])
        .file("in", input(&pairs).join("\n"))
        .run()
        .assert_code(0)
        .assert_lines(&enriched(&pairs));
    assert_eq!(server.count(), 600);
}

#[test]
fn the_batches_of_many_groups_are_in_flight_together_though_none_fills() {
    let latch = Latch::new();
    let held = latch.clone();
    let server = Server::start(move |request| answer(request).held(&held));
    // These records are more than the window holds, so reading stops before the end of the input.
    let padding = "x".repeat(100_000);
    let record = |key| format!(r#"{{"k":{key},"p":"{padding}"}}"#);
    let running = bulk(&Scratch::new(), &server.url("/${.k}"))
        .args(&["--lookup", "--batch-wait", "1h", "-j", "8"])
        .lines(&Vec::from_iter((0..200).map(record)))
        .spawn();
    server.wait_for_requests(8);
    latch.release();
    assert_eq!(running.finish().assert_code(0).lines().len(), 200);
}
