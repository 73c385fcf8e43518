//! Responses that together are over the bound on memory.

use super::records;
use crate::support::{Latch, Reply, Server, enrich};

/// Five bodies of this size fit in the bound, and six do not.
const LARGE: usize = 24_000_000;

/// Gives the first request for `/0` this reply, and every other request a large body.
fn service(first: Reply) -> Server {
    let large = Reply::bytes("application/octet-stream", vec![0; LARGE]).header("X-Cost", 1);
    Server::start(move |request| match (request.path(), request.repeat) {
        ("/0", 0) => first.clone(),
        _ => large.clone(),
    })
}

#[test]
fn the_oldest_record_gets_a_worker_though_all_are_waiting_for_memory() {
    let latch = Latch::new();
    let server = service(Reply::status(503).held(&latch));
    let running = enrich(&[&server.url("/${.k}"), "-j", "2", "-o", "out"])
        .lines(&records(0..9))
        .spawn();
    server.wait_for_requests(7);
    latch.release();
    let output = running.finish();
    let written = std::fs::metadata(output.assert_code(0).dir.path("out")).unwrap();
    assert_eq!(written.len(), 9 * LARGE as u64);
}

#[test]
fn a_slow_record_holds_back_no_body_whose_memory_would_be_freed() {
    let latch = Latch::new();
    let server = service(Reply::status(204).held(&latch));
    // `--cost` has each body read into memory, though the record keeps none of it.
    let mut running = enrich(&[&server.url("/${.k}"), "--cost", "@header.x-cost"])
        .args(&["--set", "s=@status", "--unordered", "--read-timeout", "2m"])
        .lines(&records(0..12))
        .spawn();
    for _ in 1..12 {
        running.read_line();
    }
    latch.release();
    let output = running.finish();
    assert_eq!(output.assert_code(0).lines()[11], r#"{"k":0,"s":204}"#);
}
