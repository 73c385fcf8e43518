//! Metered and flaky services: pace, outages, bulk endpoints, pages, conditions and judged bodies.

mod bulk;
mod bulk_faults;
mod bulk_regrouping;
mod conditions;
mod judging;
mod outages;
mod overload;
mod pace;
mod pages;
mod probes;
mod quotas;

use std::ops::Range;

use serde_json::{Value, json};

use crate::support::{Command, Output, Reply, Request, Server, enrich};

/// `{"k":N}` for each number.
fn records(keys: Range<usize>) -> Vec<String> {
    keys.map(|key| format!(r#"{{"k":{key}}}"#)).collect()
}

/// Those records as [`answer`] enriches them.
fn enriched(keys: Range<usize>) -> Vec<String> {
    keys.map(|key| format!(r#"{{"k":{key},"v":{key}}}"#))
        .collect()
}

/// Asks for `/K` and sets the answer at `v`.
fn lookup(server: &Server, flags: &[&str]) -> Command {
    enrich(&[&server.url("/${.k}"), "--set-key", "v"]).args(flags)
}

fn key(request: &Request) -> usize {
    request.last_segment().parse().unwrap()
}

fn answer(request: &Request) -> Reply {
    Reply::json(key(request))
}

/// Each record's member of that name; `"absent"` where it has none.
fn column(output: &Output, name: &str) -> Value {
    let member = |record: &Value| record.get(name).cloned().unwrap_or(json!("absent"));
    output.records().iter().map(member).collect()
}
