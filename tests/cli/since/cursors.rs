//! `--since @cursor`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde_json::{Value, json};

use super::{NOTHING, printed};
use crate::support::{Command, Reply, Scratch, Server};

/// A log of events with the ids from 1 to `count`, in pages of two.
struct Log {
    server: Server,
    dir: Scratch,
    count: Arc<AtomicU64>,
}

impl Log {
    /// `page` makes the body from the events, the id of the last event so far, and whether more follow.
    fn new(page: fn(Value, u64, bool) -> Value) -> Self {
        let count = Arc::new(AtomicU64::new(3));
        let shared = count.clone();
        let server = Server::start(move |request| {
            let after = request.query("after").map_or(0, |id| id.parse().unwrap());
            let count = shared.load(SeqCst);
            let last = count.min(after + 2);
            let events = (after + 1..=last).map(|id| json!({ "id": id })).collect();
            let mut body = page(events, last, last < count);
            if let Some(key) = request.query("key") {
                body["link"] = format!("/?after={last}&key={key}").into();
            }
            Reply::json(body)
        });
        let dir = Scratch::new();
        Self { server, dir, count }
    }

    fn read(&self, flags: &[&str]) -> Command {
        self.dir
            .enrich(&["-n", &self.server.url("/"), "--split", ".events"])
            .args(&["--since", "@cursor", "--cache", "c.db"])
            .args(flags)
    }

    /// Runs four nights, and returns the `after` of each request.
    fn nights(&self, flags: &[&str]) -> String {
        assert_eq!(printed(self.read(flags)), [1, 2, 3]);
        assert_eq!(printed(self.read(flags)), NOTHING);
        self.count.store(5, SeqCst);
        assert_eq!(printed(self.read(flags)), [4, 5]);
        assert_eq!(printed(self.read(flags)), NOTHING);
        let requests = self.server.requests().into_iter();
        let after = requests.map(|request| request.query("after").unwrap_or("-".into()));
        Vec::from_iter(after).join(" ")
    }
}

const BY_CURSOR: [&str; 4] = ["--query", "after=${@cursor}", "--next", ".next"];

#[test]
fn a_log_that_always_has_a_next_link_ends_at_an_empty_page() {
    let log = Log::new(
        |events, last, _| json!({"events": events, "next": format!("/?after={last}&nonce={}", fastrand::u64(..))}),
    );
    assert_eq!(log.nights(&["--next", ".next"]), "- 2 3 3 3 5 5");
    let shown = log.read(&["--next", ".next", "--dry-run"]).run().records();
    assert!(shown[0]["url"].as_str().unwrap().contains("after=5"));
}

#[test]
fn the_cursor_of_the_page_that_while_ends_is_kept() {
    let log = Log::new(|events, last, more| json!({"events": events, "next": last, "more": more}));
    let flags = [&BY_CURSOR[..], &["--while", ".more"]].concat();
    assert_eq!(log.nights(&flags), "- 2 3 3 5");
}

#[test]
fn a_last_page_without_a_cursor_is_asked_for_again() {
    let log =
        Log::new(|events, last, more| json!({"events": events, "next": more.then_some(last)}));
    assert_eq!(log.nights(&BY_CURSOR), "- 2 2 2 4 4");
}

#[test]
fn equal_events_on_different_pages_are_all_written() {
    let log = Log::new(|events, last, _| {
        let pings = events.as_array().unwrap().iter().map(|_| "ping");
        json!({"events": Vec::from_iter(pings), "next": last})
    });
    for (count, new) in [(3, 3), (3, 0), (4, 1), (5, 1)] {
        log.count.store(count, SeqCst);
        assert_eq!(log.read(&BY_CURSOR).run().lines().len(), new);
    }
}

#[test]
fn a_link_is_stored_without_its_credential_and_gets_the_new_one() {
    let log = Log::new(|events, _, _| json!({ "events": events }));
    let flags = ["--query", "key=${SECRETS_ENV:KEY}", "--next", ".link"];
    let with = |key| log.read(&flags).env("KEY", key);
    assert_eq!(printed(with("first-secret-key")), [1, 2, 3]);
    let stored = String::from_utf8_lossy(&log.dir.bytes("c.db")).into_owned();
    assert!(stored.contains("after=3") && !stored.contains("first-secret-key"));
    log.count.store(4, SeqCst);
    assert_eq!(printed(with("second-secret-key")), [4]);
    assert_eq!(log.server.targets()[3], "/?after=3&key=second-secret-key");
}
