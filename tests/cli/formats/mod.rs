//! Tables, logfmt, `--records` and compressed input.

mod answers;
mod compression;
mod dialects;
mod exports;
mod headers;
mod json;
mod logfmt;
mod properties;
mod side_files;
mod steps;
mod tables;
mod zeek;

use serde_json::json;

use crate::support::{Command, Reply, Request, Server, enrich};

/// Answers `/a` with `{"v":"A"}`, `/bad` with a 400 and `/none` with a 404.
fn upper(request: &Request) -> Reply {
    match request.last_segment().as_str() {
        "bad" => Reply::status(400),
        "none" => Reply::status(404),
        key => Reply::json(json!({ "v": key.to_uppercase() })),
    }
}

/// `enrich 'SERVER/${.k}' --set v=.v`, the job that most tests vary.
fn look_up(server: &Server) -> Command {
    enrich(&[&server.url("/${.k}"), "--set", "v=.v"])
}

/// That job on `in.csv`.
fn on_table(server: &Server, table: impl AsRef<[u8]>) -> Command {
    look_up(server).arg("in.csv").file("in.csv", table)
}

fn rows_of(table: &[u8], separator: u8) -> Vec<Vec<String>> {
    let mut builder = csv::ReaderBuilder::new();
    let reader = builder
        .has_headers(false)
        .delimiter(separator)
        .from_reader(table);
    reader.into_deserialize().map(Result::unwrap).collect()
}
