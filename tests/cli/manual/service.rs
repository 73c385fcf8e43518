//! The service that stands in for `api.example.com` in the manual's examples.

use serde_json::{Value, json};

use crate::support::{Reply, Request};

pub fn answer(request: &Request) -> Reply {
    let segments: Vec<&str> = request.path().split('/').skip(1).collect();
    // Where an answer depends on `request.repeat`, a page runs its command again and shows the change.
    let is_first = request.repeat == 0;
    Reply::json(match segments[..] {
        ["ip", "192.0.2.10"] => json!({"country": "NZ", "city": "Nelson", "tags": []}),
        ["ip", "198.51.100.7"] => json!({"country": "NL", "city": "Delft", "tags": ["vpn"]}),
        ["ip", "203.0.113.99"] | ["postcodes", "0000"] | ["users", "404"] => {
            return Reply::status(404);
        }
        ["ip", _] => return Reply::text("not an address").with_status(400),
        ["postcodes", "2611"] => json!({"city": "Delft", "lat": 52.01}),
        ["postcodes", "9711"] => json!({"city": "Groningen", "lat": 53.22}),
        ["users"] => users(&request.query("ids").unwrap()),
        ["users", "7"] => json!({"team_id": 3, "bio": "=1+1", "phone": "+1 (555) 010-0199"}),
        ["profiles", hash] if hash.len() == 64 => json!({"name": "Ann", "plan": null}),
        ["teams", "3"] => json!({"name": "Storage"}),
        ["teams", "blue", "members"] => json!({"items": [{"name": "di"}, {"name": "ed"}]}),
        ["teams", "red", "members"] => match request.query("after") {
            None => json!({"items": ["ann", "bo"], "next_cursor": "c2"}),
            Some(_) => json!({"items": ["cy"], "next_cursor": null}),
        },
        ["orders"] => orders(request),
        ["orders", "1", "lines"] => json!({"data": [{"sku": "tea"}]}),
        ["orders", "2", "lines"] => json!({"data": [{"sku": "tea"}, {"sku": "jam"}]}),
        ["orders", "3", "lines"] => json!({"data": [{"sku": "jam"}]}),
        ["payments"] => payments(request.query("updated_from")),
        ["invoices", _] => return Reply::bytes("application/pdf", "%PDF"),
        ["contacts"] => return new_contact(&request.json()),
        ["customers", "by-email", _] if is_first => return Reply::status(404),
        ["customers", "by-email", _] | ["customers", "7"] => json!({"id": 7}),
        ["customers"] => return Reply::json(json!({"id": 7})).with_status(201),
        ["bulk"] if request.json()[0]["doc"] == "a" => {
            json!({"items": [{"status": 201}, {"status": 429}]})
        }
        ["bulk"] => json!({"items": [{"status": 201}]}),
        ["alerts"] => json!({"ok": true}),
        ["uploads"] => json!({"stored": request.text().contains("Page one")}),
        ["scans", _] if is_first => json!({"state": "queued"}),
        ["scans", _] => json!({"state": "done", "verdict": "clean"}),
        ["packages", "left-pad"] => json!({"version": "1.0", "served": request.number}),
        ["packages", "right-pad"] if is_first => json!({"version": "2.0"}),
        ["packages", "right-pad"] => json!({"version": "2.1"}),
        ["news"] if is_first => json!({"items": [{"id": 1, "title": "Opening hours"}]}),
        ["news"] => json!({"items": [
            {"id": 2, "title": "New prices"},
            {"id": 1, "title": "Opening hours"},
        ]}),
        ["atom.xml"] => return Reply::bytes("application/xml", FEED),
        ["quota"] => json!(1000),
        ["v1", "chat", "completions"] => chat(&request.json()),
        ["v1", "embeddings"] => json!({"data": [
            {"index": 1, "embedding": [-0.75, 0.125]},
            {"index": 0, "embedding": [0.25, -0.5]},
        ]}),
        _ => return Reply::status(400),
    })
}

const FEED: &str = "<feed xmlns='urn:atom'><entry><title>First</title></entry><entry><title>Second</title></entry></feed>";

/// The results are in reverse order, so that an example works only if it ties them by their ids.
fn users(ids: &str) -> Value {
    let user = |id: &str| json!({"id": id.parse::<u32>().unwrap(), "name": format!("user {id}")});
    json!({"users": Value::from_iter(ids.rsplit(',').map(user))})
}

fn orders(request: &Request) -> Value {
    let order = |id, total, city| json!({"id": id, "total": total, "customer": {"city": city}});
    match request.query("page").unwrap().as_str() {
        "1" => json!({"data": [order(1, 120, "Delft"), order(2, 900, "Nelson")]}),
        "2" => json!({"data": [order(3, 45, "Ulm")]}),
        _ => json!({"data": []}),
    }
}

/// The third payment is made between the first run, which sends no time, and the second.
fn payments(updated_from: Option<String>) -> Value {
    let [first, second, third] = [
        json!({"id": 1, "updated_at": "2026-03-01T09:00:00Z"}),
        json!({"id": 2, "updated_at": "2026-03-01T17:30:00Z"}),
        json!({"id": 3, "updated_at": "2026-03-02T08:15:00Z"}),
    ];
    let Some(time) = updated_from else {
        return json!({"data": [first, second]});
    };
    assert_eq!(second["updated_at"], time);
    json!({"data": [second, third]})
}

fn new_contact(body: &Value) -> Reply {
    assert!(body.get("age").is_none_or(Value::is_number));
    match body["address"].as_str().unwrap().split_once('@') {
        Some((name, _)) => Reply::json(json!({"id": format!("c-{name}")})).with_status(201),
        None => Reply::text("not an email address").with_status(422),
    }
}

fn chat(body: &Value) -> Value {
    assert_eq!(body["model"], "the-name-of-a-model");
    let messages = body["messages"].to_string();
    let content = match (messages.contains("in JSON"), messages.contains("Great")) {
        (false, true) => "positive",
        (false, false) => "negative",
        (true, true) => r#"{"topic": "price", "angry": false}"#,
        (true, false) => r#"{"topic": "quality", "angry": true}"#,
    };
    json!({"choices": [{"message": {"content": content}}], "usage": {"total_tokens": 40}})
}
