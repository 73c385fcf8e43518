//! Features that are used together, and steps that depend on each other.

mod batch_groups;
mod batch_retries;
mod feeds;
mod guards;
mod large_answers;
mod misses;
mod polling;
mod spending;
mod split_step;
mod whole_answers;

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{Command, Reply, Request, Scratch, Server};

const CACHE: [&str; 4] = ["--cache", "c.db", "--cache-ttl", "1d"];
const CHANGES: [&str; 3] = ["--cache", "c.db", "--changed-only"];
const RESUME: [&str; 3] = ["-o", "out", "--resume"];
const NOTHING: [&str; 0] = [];

fn step(kind: &str, settings: Value) -> Value {
    json!({"type": kind, "settings": settings})
}

fn http(options: Value) -> Value {
    step("http", json!({"options": options}))
}

fn http_when(condition: &str, options: Value) -> Value {
    step("http", json!({"when": condition, "options": options}))
}

fn configured(dir: &Scratch, steps: &[Value]) -> Command {
    dir.enrich(&["--config", "c.json"])
        .file("c.json", json!(steps).to_string())
}

/// `{"k":N}` for each number.
fn records(keys: impl IntoIterator<Item = usize>) -> Vec<String> {
    keys.into_iter()
        .map(|key| json!({"k": key}).to_string())
        .collect()
}

fn lines_of(dir: &Scratch, name: &str) -> Vec<String> {
    dir.read(name).lines().map(str::to_owned).collect()
}

/// The numbers in a request whose body is a batch.
fn values(request: &Request) -> Vec<usize> {
    serde_json::from_value(request.json()).unwrap()
}

fn batches(server: &Server) -> Vec<Vec<usize>> {
    server.requests().iter().map(values).collect()
}

/// A server that answers every request with the JSON that the test has last given it.
struct Feed {
    server: Server,
    content: Arc<Mutex<Value>>,
}

impl Feed {
    fn start(content: Value) -> Self {
        let content = Arc::new(Mutex::new(content));
        let served = content.clone();
        let server = Server::start(move |_| Reply::json(served.lock().unwrap()));
        Self { server, content }
    }

    fn set(&self, content: Value) {
        *self.content.lock().unwrap() = content;
    }
}
