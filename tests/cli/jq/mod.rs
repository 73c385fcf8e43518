//! jq on both sides of the request. `tests/interop` compares the language itself with jq.

mod answers;
mod failures;
mod language;
mod limits;
mod metadata;
mod readings;
mod requests;

use serde_json::json;

use crate::support::{Output, enrich};

/// Runs a `jq` step on one record.
fn query(text: &str, record: &str) -> Output {
    let config = json!({"type": "jq", "settings": {"options": {"query": text}}});
    enrich(&["--config", "c.json"])
        .file("c.json", config.to_string())
        .lines(&[record])
        .run()
}
