//! The examples of docs/pace.md and docs/bulk.md.

use serde_json::json;

use super::column;
use crate::support::docs::Page;
use crate::support::{Reply, Request, Server};

fn service(request: &Request) -> Reply {
    Reply::json(match request.path() {
        "/scans/a1" if request.repeat == 0 => json!({"state": "queued"}),
        "/scans/a1" => json!({"state": "done", "verdict": "clean"}),
        "/users" => {
            let ids = request.query("ids").unwrap();
            let user =
                |id: &str| json!({"id": id.parse::<u32>().unwrap(), "name": format!("user {id}")});
            json!({"users": ids.rsplit(',').map(user).collect::<Vec<_>>()})
        }
        "/bulk" if request.json()[0]["doc"] == "a" => {
            json!({"items": [{"status": 201}, {"status": 429}]})
        }
        "/bulk" => json!({"items": [{"status": 201}]}),
        "/teams/red/members" => match request.query("after").as_deref() {
            None => json!({"items": ["ann", "bo"], "next_cursor": "c2"}),
            _ => json!({"items": ["cy"], "next_cursor": null}),
        },
        "/teams/blue/members" => json!({"items": [{"name": "di"}, {"name": "ed"}]}),
        "/orders" => match request.query("page").unwrap().as_str() {
            "1" => json!({"data": [{"id": 1}, {"id": 2}]}),
            "2" => json!({"data": [{"id": 3}]}),
            _ => json!({"data": []}),
        },
        _ => json!(request.last_segment()),
    })
}

#[test]
fn the_examples_do_what_the_page_says() {
    let server = Server::start(service);

    let [pace, bulk] = [Page::open("docs/pace.md"), Page::open("docs/bulk.md")]
        .map(|page| page.stand_in("https://api.example.com", &server));
    for example in [
        pace.example("--retry-when"),
        bulk.example("--batch 50 "),
        bulk.example("--retry-when"),
        bulk.example("--next"),
        bulk.example("--split .items"),
        bulk.example("--resume"),
    ] {
        example
            .command()
            .run()
            .assert_code(0)
            .assert_stdout(example.shown());
    }
    let events = "{\"ip\":\"8.8.8.8\"}\n{\"ip\":\"1.1.1.1\"}\n";
    let output = pace
        .example("--rate")
        .command()
        .file("events.jsonl", events)
        .run();
    assert_eq!(
        column(output.assert_code(0), "host"),
        json!(["8.8.8.8", "1.1.1.1"])
    );
}
