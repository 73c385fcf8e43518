//! The recipes that run a language model.

use serde_json::json;

use super::{SECRET, assert_bearer};
use crate::support::{Recipe, Reply, Request, Server};

fn chat(request: &Request) -> Reply {
    assert_bearer(request);
    let body = request.json();
    assert_eq!(body["model"], "some-model");
    let prompt = body["messages"][0]["content"].as_str().unwrap();
    let label = match prompt.ends_with(": \"Great\"\nvalue") {
        true => "positive",
        false => "negative",
    };
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": label}});
    Reply::json(json!({"choices": [choice], "usage": {"total_tokens": 400_000}}))
        .header("x-ratelimit-remaining-requests", 59)
        .header("x-ratelimit-reset-requests", "1s")
        .header("x-ratelimit-remaining-tokens", 149_984)
        .header("x-ratelimit-reset-tokens", "6m0s")
}

#[test]
fn a_table_is_classified_within_a_budget_that_can_be_raised() {
    let server = Server::start(chat);
    let recipe = Recipe::open("classify.yaml").stand_in("https://api.openai.com", &server);
    let table = "id,review\n1,\"\"\"Great\"\"\nvalue\"\n2,Broke\n3,Late\n4,Broke\n";
    recipe.dir.write("reviews.csv", table);
    let run = |flags| {
        let command = recipe.command(flags).env("MODEL", "some-model");
        command.env("OPENAI_API_KEY", SECRET).run()
    };
    for _ in 0..2 {
        run("").assert_code(3).assert_stderr_has("800000 is spent");
    }
    run("--budget 2000000").assert_code(0);
    assert_eq!(
        recipe.dir.read("classified.csv"),
        "id,review,sentiment\n1,\"\"\"Great\"\"\nvalue\",positive\n2,Broke,negative\n3,Late,negative\n4,Broke,negative\n"
    );
    assert_eq!(server.count(), 3);
}
