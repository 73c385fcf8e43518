//! One record becomes many: `--split`, and pages that stream.

mod items;
mod pages;
mod resume;
mod shifted;
mod steps;

use std::ops::Range;

use serde_json::{Value, json};

use crate::support::{Command, Reply, Request, Server, enrich};

fn number(request: &Request, name: &str) -> Option<usize> {
    request.query(name).map(|text| text.parse().unwrap())
}

/// `/COUNT` lists that many items, three to a page, by `page` or by `offset`.
fn listing(request: &Request) -> Reply {
    let total: usize = request.last_segment().parse().unwrap();
    let by_page = number(request, "page").map(|page| 3 * (page - 1));
    let first = by_page.or(number(request, "offset")).unwrap_or(0);
    let data = Value::from_iter((first..total.min(first + 3)).map(|id| json!({"id": id})));
    Reply::json(json!({"total": total, "data": data}))
}

fn items(ids: Range<usize>) -> Vec<String> {
    ids.map(|id| json!({"id": id}).to_string()).collect()
}

/// Writes the items of a listing, page by page.
fn export(server: &Server, path: &str) -> Command {
    enrich(&[
        "-n",
        &server.url(path),
        "--query",
        "page=${@page}",
        "--split",
        ".data",
    ])
}

/// Runs a config of `http` steps, each given by its options.
fn with_steps(command: Command, steps: &[Value]) -> Command {
    let step = |options| json!({"type": "http", "settings": {"options": options}});
    let config = Value::from_iter(steps.iter().map(step));
    command
        .args(&["--config", "c.json"])
        .file("c.json", config.to_string())
}
