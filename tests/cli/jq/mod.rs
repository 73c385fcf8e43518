//! jq on both sides of the request. `tests/interop` compares the language itself with jq.

mod answers;
mod failures;
mod language;
mod limits;
mod metadata;
mod readings;
mod requests;

use serde_json::json;

use crate::support::docs::Page;
use crate::support::{Output, Reply, Server, enrich};

/// Runs a `jq` step on one record.
fn query(text: &str, record: &str) -> Output {
    let config = json!({"type": "jq", "settings": {"options": {"query": text}}});
    enrich(&["--config", "c.json"])
        .file("c.json", config.to_string())
        .lines(&[record])
        .run()
}

#[test]
fn the_manual_s_examples_run() {
    let server = Server::start(|request| match request.path() {
        "/v1/chat/completions" => {
            Reply::json(json!({"choices": [{"message": {"content": r#"{"mood":"glad"}"#}}]}))
        }
        _ => Reply::json(r#"{"name":"Ann","plan":null}"#),
    });
    let page = Page::open("docs/expressions.md").stand_in("https://api.example.com", &server);
    for marker in ["sha256", "--rawfile"] {
        let example = page.example(marker);
        example
            .command()
            .run()
            .assert_code(0)
            .assert_stdout(example.shown());
    }
}
