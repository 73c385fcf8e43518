//! Knowing what a job will cost, and never passing what it may.

mod allowance;
mod budget;
mod estimate;
mod properties;
mod quota;

use std::ops::Range;

use serde_json::{Value, json};

use crate::support::{Command, Reply, Request, Scratch, Server};

const CACHE: [&str; 4] = ["--cache", "c.db", "--cache-ttl", "1d"];
const RESUME: [&str; 3] = ["-o", "out", "--resume"];

fn records(keys: impl IntoIterator<Item = usize>) -> String {
    keys.into_iter()
        .map(|key| format!("{{\"k\":{key}}}\n"))
        .collect()
}

fn enriched(keys: Range<usize>) -> String {
    keys.map(|key| format!("{{\"k\":{key},\"v\":{key}}}\n"))
        .collect()
}

fn key(request: &Request) -> usize {
    request.last_segment().parse().unwrap()
}

/// Each answer costs ten, and names one of three groups.
fn answer(request: &Request) -> Reply {
    Reply::json(json!({"v": key(request), "group": key(request) % 3, "usage": 10}))
}

/// Asks for `/K` for each record of the file `in`, and sets `v`.
fn lookup(dir: &Scratch, server: &Server, flags: &[&str]) -> Command {
    dir.enrich(&[&server.url("/${.k}"), "--set", "v=.v", "in"])
        .args(flags)
}

fn with_input(keys: impl IntoIterator<Item = usize>) -> Scratch {
    let dir = Scratch::new();
    dir.write("in", records(keys));
    dir
}

#[track_caller]
fn estimate(command: Command) -> Value {
    command
        .arg("--estimate")
        .run()
        .assert_code(0)
        .records()
        .remove(0)
}

fn http_step(url: String, settings: Value, mut options: Value) -> Value {
    let mut step = json!({"type": "http", "settings": settings});
    options["url"] = url.into();
    step["settings"]["options"] = options;
    step
}
