//! Jobs that run for hours: the cache file, resuming, being stopped, and being watched.

mod cache;
mod cache_sharing;
mod changes;
mod crash;
mod feeding_back;
mod formats;
mod once;
mod outputs;
mod redirected_writes;
mod reports;
mod resume;
mod side_effects;
mod signals;
mod start_over;
mod terminal;
mod upserts;

use std::ops::RangeInclusive;

use serde_json::json;

pub use self::crash::rounds as crash_rounds;
use crate::support::{Latch, Reply, Request, Scratch, Server};

/// `{"k":1}` and so on, a line each.
fn records(keys: RangeInclusive<usize>) -> String {
    keys.map(|key| format!("{{\"k\":{key}}}\n")).collect()
}

/// Those records, with [`echo`]'s answers at `r`.
fn enriched(keys: RangeInclusive<usize>) -> String {
    keys.map(|key| format!("{{\"k\":{key},\"r\":{{\"key\":\"{key}\"}}}}\n"))
        .collect()
}

fn key_of(request: &Request) -> usize {
    request.last_segment().parse().unwrap()
}

fn echo(request: &Request) -> Reply {
    Reply::json(json!({ "key": request.last_segment() }))
}

/// Echoes, but holds back the answers from key `first` on until the latch is released.
fn holding_from(first: usize) -> (Server, Latch) {
    let latch = Latch::new();
    let held = latch.clone();
    let server = Server::start(move |request| match key_of(request) >= first {
        true => echo(request).held(&held),
        false => echo(request),
    });
    (server, latch)
}

fn lines_in(dir: &Scratch, name: &str) -> usize {
    let bytes = std::fs::read(dir.path(name)).unwrap_or_default();
    memchr::memchr_iter(b'\n', &bytes).count()
}

#[track_caller]
fn assert_sound(dir: &Scratch, cache: &str) {
    assert!(dir.exists(cache));
    let connection = rusqlite::Connection::open(dir.path(cache)).unwrap();
    let verdict = connection.query_row("PRAGMA integrity_check", [], |row| row.get(0));
    assert_eq!(verdict, Ok("ok".to_owned()));
}
