//! The ways in which services tell of trouble: throttles, errors in a 2xx, and runs of failures.

mod batches;
mod errors_in_bodies;
mod streaks;
mod throttles;

use std::ops::Range;

use serde_json::json;

use crate::support::{Command, Reply, Request, Scratch, Server};

const RESUME: [&str; 3] = ["-o", "out", "--resume"];
const CACHE: [&str; 4] = ["--cache", "c.db", "--cache-ttl", "1d"];

/// `{"k":N}` for each number.
fn records(keys: Range<usize>) -> Vec<String> {
    keys.map(|key| json!({"k": key}).to_string()).collect()
}

/// Those records as [`answer`] enriches them.
fn enriched(keys: Range<usize>) -> Vec<String> {
    keys.map(|key| json!({"k": key, "v": key}).to_string())
        .collect()
}

/// Asks for `/K` and sets the answer's `v`.
fn lookup(dir: &Scratch, server: &Server, flags: &[&str]) -> Command {
    dir.enrich(&[&server.url("/${.k}"), "--set", "v=.v"])
        .args(flags)
}

fn key(request: &Request) -> usize {
    request.last_segment().parse().unwrap()
}

fn answer(request: &Request) -> Reply {
    Reply::json(json!({"v": key(request)}))
}

fn login_page() -> Reply {
    Reply::bytes("text/html", "<html><title>Sign in</title></html>")
}
