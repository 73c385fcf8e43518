//! The recipes that ask only for what is new.

use serde_json::json;

use super::SECRET;
use crate::support::{Recipe, Reply, Request, Server};

/// Order 3 is there only for a request that asks for what is new.
fn shop(request: &Request) -> Reply {
    let order = |id, time| json!({"id": id, "updated_at": format!("2020-03-{time}:00Z")});
    let line = |sku| json!({"rowid": 7, "sku": sku, "quantity": 1});
    let since = request.query("updated_at__gte");
    Reply::json(match request.query("order_id").as_deref() {
        Some("2") => json!([line("tea"), line("jam")]),
        Some(_) => json!([line("tea")]),
        None if since.is_none() => json!([order(1, "01T09:00"), order(2, "01T17:30")]),
        None if since.unwrap() == "2020-03-01T17:30:00Z" => {
            json!([order(2, "01T17:30"), order(3, "02T08:00")])
        }
        None => json!([order(3, "02T08:00")]),
    })
}

#[test]
fn the_nightly_export_adds_the_lines_of_new_orders() {
    let server = Server::start(shop);
    let recipe = Recipe::open("nightly-export.yaml").stand_in("https://data.example.com", &server);
    let first = "id,updated_at,sku,quantity,_other\n\
        1,2020-03-01T09:00:00Z,tea,1,\n\
        2,2020-03-01T17:30:00Z,tea,1,\n\
        2,2020-03-01T17:30:00Z,jam,1,\n";
    let new = "3,2020-03-02T08:00:00Z,tea,1,\n";
    for (added, requests) in [("", 3), (new, 5), (new, 6)] {
        let output = recipe.command("").run();
        output.assert_code(0).assert_stderr_empty();
        assert_eq!(recipe.dir.read("lines.csv"), format!("{first}{added}"));
        assert_eq!(server.count(), requests);
    }
}

/// Every page has a next link. The second event comes after the first run has ended, with an earlier time.
fn okta(request: &Request) -> Reply {
    let expected = format!("SSWS {SECRET}");
    assert_eq!(request.header("Authorization"), Some(expected.as_str()));
    let event =
        |uuid, time| json!([{"uuid": uuid, "published": format!("2020-03-01T{time}:00.000Z")}]);
    let (events, after) = match (request.query("after").as_deref(), request.repeat) {
        (None, _) => (event("a", "09:01"), "1"),
        (Some("1"), 0) => (json!([]), "1"),
        (Some("1"), _) => (event("b", "09:00"), "2"),
        _ => (json!([]), "2"),
    };
    let logs = format!("http://{}/api/v1/logs", request.header("Host").unwrap());
    Reply::json(events)
        .header("Link", format!("<{logs}>; rel=\"self\""))
        .header("Link", format!("<{logs}?after={after}>; rel=\"next\""))
}

#[test]
fn okta_s_log_goes_on_from_its_last_link() {
    let server = Server::start(okta);
    let recipe = Recipe::open("okta-log.yaml").stand_in("https://example.okta.com", &server);
    for events in [1, 2, 2] {
        let output = recipe.command("").env("OKTA_TOKEN", SECRET).run();
        output.assert_code(0).assert_stderr_empty();
        assert_eq!(recipe.dir.read("okta.jsonl").lines().count(), events);
    }
    assert!(recipe.dir.read("okta.jsonl").contains("\"b\""));
    assert_eq!(server.count(), 5);
}
