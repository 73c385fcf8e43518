//! A write that was answered with a redirect is not sent again. Only its result is fetched.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use super::{echo, enriched, records};
use crate::support::{ClosedPort, Command, Latch, Reply, Scratch, Server};

const KEY: &str = "s3cr3t-key";

/// Answers each POST with a redirect to a result of its own. Until the flag is set, a GET gets
/// `trouble`, if there is any.
fn service(status: u16, trouble: Option<Reply>) -> (Server, Arc<AtomicBool>) {
    let is_mended = Arc::new(AtomicBool::new(false));
    let flag = is_mended.clone();
    let server = Server::start(move |request| match &trouble {
        _ if request.method == "POST" => {
            let name = request.last_segment();
            Reply::redirect(status, format!("/result/{name}?api_key={KEY}"))
        }
        Some(trouble) if !flag.load(SeqCst) => trouble.clone(),
        _ => echo(request),
    });
    (server, is_mended)
}

fn post(dir: &Scratch, server: &Server) -> Command {
    dir.enrich(&[&server.url("/${.k}?api_key=${SECRETS_ENV:KEY}")])
        .args(&["-X", "POST", "-s", "r", "-H", "X-Team: a"])
        .env("KEY", KEY)
}

fn sent(server: &Server) -> String {
    let requests = server.requests().into_iter();
    Vec::from_iter(requests.map(|one| format!("{} {}", one.method, one.path()))).join(", ")
}

#[test]
fn a_run_that_stopped_before_the_get_resumes_with_it() {
    for status in [302, 303] {
        let (dir, (server, _)) = (Scratch::new(), service(status, None));
        let job = || {
            post(&dir, &server)
                .args(&["-o", "out", "--resume"])
                .stdin(records(1..=1))
        };
        let stopped = job().args(&["--max-requests", "1"]).run();
        stopped.assert_code(3).assert_nowhere(KEY);
        job().run().assert_code(0).assert_stderr_empty();
        assert_eq!(dir.read("out"), enriched(1..=1));
        assert_eq!(sent(&server), "POST /1, GET /result/1");
        let get = server.requests().remove(1);
        assert_eq!(get.query("api_key").as_deref(), Some(KEY));
        assert_eq!(get.header("X-Team"), Some("a"));
    }
}

#[test]
fn a_run_that_was_killed_during_the_get_resumes_with_it() {
    let latch = Latch::new();
    let (server, is_mended) = service(303, Some(Reply::json(1).held(&latch)));
    let dir = Scratch::new();
    dir.write("in", records(1..=2));
    let job = || post(&dir, &server).args(&["in", "-o", "out", "--resume"]);
    let running = job().spawn();
    server.wait_for_requests(2);
    running.kill();
    is_mended.store(true, SeqCst);
    latch.release();
    job().run().assert_code(0).assert_stderr_empty();
    assert_eq!(dir.read("out"), enriched(1..=2));
    assert_eq!(
        sent(&server),
        "POST /1, GET /result/1, GET /result/1, POST /2, GET /result/2"
    );
}

#[test]
fn equal_writes_each_resume_with_their_own_result() {
    let server = Server::start(|request| match &*request.method {
        "POST" => Reply::redirect(303, format!("/result/{}", request.repeat)),
        _ => echo(request),
    });
    let dir = Scratch::new();
    let job = |flags: &[&str]| {
        dir.enrich(&[&server.url("/${data}"), "-X", "POST", "-k", ".l", "--each"])
            .args(&["--set", "r=.key", "-o", "out", "--resume"])
            .args(flags)
            .lines(&[r#"{"l":[7,7,7]}"#])
            .run()
    };
    job(&["--max-requests", "3"]).assert_code(3);
    job(&[]).assert_code(0);
    assert_eq!(
        dir.read("out"),
        "{\"l\":[7,7,7],\"r\":[\"0\",\"1\",\"2\"]}\n"
    );
    assert_eq!(server.count(), 6);
}

#[test]
fn a_record_whose_get_failed_is_fed_back_to_the_get() {
    for status in [404, 500] {
        let (server, is_mended) = service(303, Some(Reply::status(status)));
        let dir = Scratch::new();
        dir.write("0", records(1..=1));
        let run = |input, failed| {
            post(&dir, &server)
                .args(&[input, "--failed", failed, "--retries", "0"])
                .run()
        };
        run("0", "1").assert_code(1).assert_nowhere(KEY);
        run("1", "2").assert_code(1).assert_nowhere(KEY);
        let dry_run = post(&dir, &server).args(&["2", "--dry-run"]).run();
        dry_run.assert_code(0).assert_stdout("");
        is_mended.store(true, SeqCst);
        run("2", "3").assert_code(0).assert_stdout(enriched(1..=1));
        assert_eq!(
            sent(&server),
            "POST /1, GET /result/1, GET /result/1, GET /result/1"
        );
    }
}

#[test]
fn a_result_on_another_origin_gets_no_credentials_in_a_later_run() {
    let port = ClosedPort::new();
    let server = Server::always(Reply::redirect(303, port.url("/1")));
    let dir = Scratch::new();
    dir.write("0", records(1..=1));
    let run = |input, failed| {
        dir.enrich(&[&server.url("/"), "-X", "POST", "--bearer", KEY, "-s", "r"])
            .args(&[input, "--failed", failed, "--retries", "0"])
            .run()
    };
    run("0", "1").assert_code(1);
    let other = port.open(echo);
    run("1", "2").assert_code(0).assert_stdout(enriched(1..=1));
    assert_eq!(other.only_request().header("Authorization"), None);
    assert_eq!(server.count(), 1);
}

#[test]
fn a_302_to_a_login_page_is_in_doubt_in_the_resumed_run_too() {
    let (server, is_mended) = service(302, Some(Reply::bytes("text/html", "<html>")));
    let dir = Scratch::new();
    let job = |flags: &[&str]| {
        post(&dir, &server)
            .args(&["-o", "out", "--resume", "--failed", "failed"])
            .args(flags)
            .stdin(records(1..=1))
            .run()
    };
    job(&["--max-requests", "1"]).assert_code(3);
    job(&[]).assert_stderr_has("may not have been acted on");
    is_mended.store(true, SeqCst);
    post(&dir, &server).arg("failed").run().assert_code(0);
    assert_eq!(
        sent(&server),
        "POST /1, GET /result/1, POST /1, GET /result/1"
    );
}

#[test]
fn a_batch_is_not_sent_again_and_its_records_fail_with_the_link() {
    let server = Server::start(|request| match &*request.method {
        "POST" => Reply::redirect(303, "/result"),
        _ => Reply::json(json!([1, 2])),
    });
    let dir = Scratch::new();
    let job = |most| {
        dir.enrich(&[&server.url("/"), "--body", "${batch}", "-k", ".k"])
            .args(&["--batch", "2", "--batch-match", "position", "-s", "r"])
            .args(&["-o", "out", "--resume", "--max-requests", most])
            .stdin(records(1..=2))
            .run()
    };
    job("1").assert_code(3);
    job("9")
        .assert_code(1)
        .assert_stderr_has(&server.url("/result"))
        .assert_stderr_has("2 failed");
    assert_eq!(sent(&server), "POST /");
}
