//! The recipes for an upsert and for a bulk index. `tests/interop` runs both against real servers too.

use std::sync::Mutex;

use serde_json::{Value, json};

use super::json_lines;
use crate::support::{Recipe, Reply, Request, Server};

#[test]
fn a_contact_is_created_once_and_then_updated() {
    let emails = Mutex::new(Vec::new());
    let server = Server::start(move |request| {
        let mut emails = emails.lock().unwrap();
        if request.method == "POST" {
            emails.push(request.json()["data"]["email"].clone());
        }
        let wanted = json!(request.query("email"));
        let found = emails.iter().position(|email| *email == wanted);
        Reply::json(json!({"data": Value::from_iter(found.map(|id| json!({"id": id})))}))
    });
    let recipe = Recipe::open("upsert.yaml").stand_in("https://kinto.example.com", &server);
    let contacts = "email,name\na+1@example.com,Old\na+1@example.com,New\n";
    recipe.dir.write("contacts.csv", contacts);
    let command = recipe.command("").env("KINTO_LOGIN", "importer:password");
    command.run().assert_code(0).assert_stdout(contacts);
    let mut writes = server.requests();
    writes.retain(|request| request.method != "GET");
    let describe = |write: &Request| json!([write.method, write.last_segment(), write.json()]);
    assert_eq!(
        Vec::from_iter(writes.iter().map(describe)),
        [
            json!(["POST", "records", {"data": {"email": "a+1@example.com", "name": "Old"}}]),
            json!(["PATCH", "0", {"data": {"name": "New"}}]),
        ]
    );
}

#[test]
fn a_throttled_document_is_sent_again_and_a_bad_one_is_set_aside() {
    let server = Server::sequence([
        Reply::json(json!({"errors": true, "items": [
            {"index": {"status": 201}},
            {"index": {"status": 429, "error": {"type": "rejected_execution_exception"}}},
            {"index": {"status": 400, "error": {"type": "mapper_parsing_exception"}}},
        ]})),
        Reply::json(json!({"errors": false, "items": [{"index": {"status": 201}}]})),
    ]);
    let recipe = Recipe::open("bulk-index.yaml").stand_in("https://search.example.com", &server);
    let products = ["a", "b", "c"].map(|sku| json!({"sku": sku}));
    recipe.dir.write("products.jsonl", json_lines(products));
    let output = recipe.command("").run();
    output.assert_code(1);
    assert_eq!(output.records(), [json!({"sku": "a"}), json!({"sku": "b"})]);
    assert_eq!(
        server.requests()[1].text(),
        json_lines([json!({"index": {"_id": "b"}}), json!({"sku": "b"})])
    );
    let rejected: Value = serde_json::from_str(&recipe.dir.read("rejected.jsonl")).unwrap();
    assert_eq!(rejected["sku"], "c");
    let reason = rejected["error"]["message"].as_str().unwrap();
    assert!(reason.contains("mapper_parsing_exception"), "{reason}");
}
