//! The filter itself: records in, one request each, records out.

mod bodies;
mod curl;
mod explaining;
mod host_guard;
mod input;
mod interpretation;
mod keeping;
mod limits;
mod messages;
mod order;
mod outcomes;
mod paths;
mod popular;
mod properties;
mod public_data;
mod redirects;
mod requests;
mod responses;
mod retries;
mod reuse;
mod secrets;
mod shapes;
mod skipping;
mod sources;
mod summary;
mod templates;
mod text_lines;
mod uploads;
mod usage;

use std::fmt::Display;

use crate::support::{Command, Reply, Request, Server, enrich};

/// `enrich 'SERVER/${.k}' --set-key r`, the job that most tests vary.
fn look_up(server: &Server) -> Command {
    enrich(&[&server.url("/${.k}"), "--set-key", "r"])
}

/// `{"k":"KEY"}`
fn record(key: impl Display) -> String {
    format!(r#"{{"k":"{key}"}}"#)
}

fn records(keys: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    keys.into_iter().map(record).collect()
}

/// That record once [`look_up`] has set the answer of [`Server::echo`] in it.
fn enriched(key: impl Display) -> String {
    format!(r#"{{"k":"{key}","r":{{"key":"{key}"}}}}"#)
}

fn all_enriched(keys: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    keys.into_iter().map(enriched).collect()
}

/// The answer of [`Server::echo`], for scripts that give it only sometimes.
fn echo(request: &Request) -> Reply {
    Reply::json(serde_json::json!({"key": request.last_segment()}))
}

/// Answers `/404` with that status and `{"status":404}`, and any other key as [`Server::echo`] does.
fn status_server() -> Server {
    Server::start(|request| match request.last_segment().parse() {
        Ok(status) => Reply::json(format!(r#"{{"status":{status}}}"#)).with_status(status),
        Err(_) => echo(request),
    })
}

/// The one request that a record causes, given the URL's path and the other arguments.
#[track_caller]
fn request_for(record: &str, path: &str, args: &[&str]) -> Request {
    let server = Server::always(Reply::json("1"));
    enrich(&[&server.url(path)])
        .args(args)
        .lines(&[record])
        .run()
        .assert_code(0);
    server.only_request()
}
