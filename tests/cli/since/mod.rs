//! `--since`: each run asks only for what is new.

mod crash;
mod cursors;
mod marks;
mod rounds;

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{Command, Reply, Request, Scratch, Server};

/// A service whose items have an `id` and a number `at`.
///
/// A path that holds `/list` has the items with `at` from `since` on, the newest first, in pages
/// of three. Any other path is echoed.
struct Shop {
    server: Server,
    dir: Scratch,
    state: Arc<Mutex<ShopState>>,
}

#[derive(Default)]
struct ShopState {
    items: Vec<Value>,
    /// Requests whose targets hold this text are rejected.
    rejected: Option<&'static str>,
}

impl Shop {
    fn with(items: &[(u64, u64)]) -> Self {
        let state = Arc::<Mutex<ShopState>>::default();
        let shared = state.clone();
        let shop = Self {
            server: Server::start(move |request| shared.lock().unwrap().answer(request)),
            dir: Scratch::new(),
            state,
        };
        shop.add(items);
        shop
    }

    fn add(&self, items: &[(u64, u64)]) {
        for (id, at) in items {
            self.put(json!({"id": id, "at": at}));
        }
    }

    /// Adds an item, or replaces the one with its id.
    fn put(&self, item: Value) {
        let items = &mut self.state.lock().unwrap().items;
        items.retain(|other| other["id"] != item["id"]);
        items.push(item);
        items.sort_by_key(|item| std::cmp::Reverse((item["at"].as_u64(), item["id"].as_u64())));
    }

    fn reject(&self, text: Option<&'static str>) {
        self.state.lock().unwrap().rejected = text;
    }

    fn export(&self) -> Command {
        self.asking("/list", "${@since}").arg("-n")
    }

    fn export_to(&self, output: &str) -> Command {
        self.export().args(&["-o", output, "--resume"])
    }

    fn asking(&self, path: &str, since: &str) -> Command {
        let since = format!("since={since}");
        self.dir
            .enrich(&[&self.server.url(path), "--query", &since])
            .args(&["--query", "from=${@cursor}", "--next", ".next"])
            .args(&["--split", ".items", "--since", ".at", "--cache", "c.db"])
    }

    /// The export as the first step of a config, with these `http` steps after it.
    fn export_and(&self, later: &[Value]) -> Command {
        let list = json!({"options": {
            "url": self.server.url("/list"), "query": ["since=${@since}", "from=${@cursor}"],
            "next": ".next", "split": ".items", "since": ".at",
        }});
        let steps = [&[list], later].concat();
        let step = |settings| json!({"type": "http", "settings": settings});
        let config = Value::from_iter(steps.into_iter().map(step));
        self.dir.write("job.json", config.to_string());
        self.dir
            .enrich(&["-n", "--config", "job.json", "--cache", "c.db"])
    }

    /// The `since` of the last request for a list.
    fn last_since(&self) -> Option<String> {
        let mut requests = self.server.requests().into_iter();
        let last = requests.rfind(|request| request.target.contains("/list"));
        last.unwrap().query("since")
    }
}

impl ShopState {
    fn answer(&self, request: &Request) -> Reply {
        if self
            .rejected
            .is_some_and(|text| request.target.contains(text))
        {
            return Reply::status(400);
        }
        if !request.target.contains("/list") {
            return Reply::json(json!([request.last_segment()]));
        }
        let number = |name| request.query(name).map_or(0, |text| text.parse().unwrap());
        let is_wanted = |item: &&Value| item["at"].as_u64().is_none_or(|at| at >= number("since"));
        let wanted = Vec::from_iter(self.items.iter().filter(is_wanted));
        let from = number("from") as usize;
        Reply::json(json!({
            "items": Vec::from_iter(wanted.iter().skip(from).take(3)),
            "next": (from + 3 < wanted.len()).then_some(from + 3),
        }))
    }
}

/// The `id` of each line.
fn ids(lines: &str) -> Vec<u64> {
    let id = |line| serde_json::from_str::<Value>(line).unwrap()["id"].as_u64();
    lines.lines().map(|line| id(line).unwrap()).collect()
}

/// Runs a command that must succeed in silence, and returns the ids that it printed.
#[track_caller]
fn printed(command: Command) -> Vec<u64> {
    ids(command.run().assert_code(0).assert_stderr_empty().text())
}

const FIVE: [(u64, u64); 5] = [(1, 8), (2, 9), (3, 10), (4, 11), (5, 11)];
const NOTHING: [u64; 0] = [];
