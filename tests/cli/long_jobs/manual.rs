//! The examples in `docs/long-jobs.md`.

use serde_json::{Value, json};

use super::echo;
use crate::support::docs::Page;
use crate::support::{Reply, Scratch, Server};

#[test]
fn the_examples_work() {
    let lookups = Server::start(|request| match request.path() {
        "/192.0.2.1/json" => Reply::json(json!({ "country": "NL" })),
        _ => Reply::status(400),
    });
    let service = Server::start(|request| match request.path() {
        "/events" => Reply::json(json!({"events": Vec::from_iter(0..=request.repeat)})),
        _ => echo(request),
    });
    let page = Page::open("docs/long-jobs.md")
        .stand_in("https://ipinfo.io", &lookups)
        .stand_in("https://api.example.com", &service);
    let dir = Scratch::new();
    dir.write("events.jsonl", "{\"ip\":\"192.0.2.1\"}\n{\"ip\":\"x\"}\n");
    dir.write("packages.jsonl", "{\"name\":\"a\"}\n");
    let command = |text| page.example(text).command().in_dir(&dir);

    for _ in 0..2 {
        command("--failed").run().assert_code(1);
        let geo = "{\"ip\":\"192.0.2.1\",\"geo\":{\"country\":\"NL\"}}\n";
        assert_eq!(dir.read("enriched.jsonl"), geo);
        assert_eq!(dir.read("failed.jsonl"), "{\"ip\":\"x\"}\n");
    }
    let offline = command("--offline").run();
    assert_eq!(offline.assert_code(1).records()[0]["country"], "NL");
    assert_eq!(lookups.count(), 2);

    for written in [1, 0] {
        let output = command("packages.jsonl").run();
        assert_eq!(output.assert_code(0).lines().len(), written);
    }
    let mut polling = command("--poll").spawn();
    assert_eq!(polling.read_line(), r#"{"key":"status"}"#);

    for item in ["0", "1"] {
        command("--split").run().assert_lines(&[item]);
    }

    command("Idempotency-Key").run().assert_code(0);
    let last = service.requests().pop().unwrap();
    assert_eq!(last.json(), json!({ "ip": "x" }));

    command("--stats").run().assert_code(1);
    let names = |json: &str| -> Vec<String> {
        let value: Value = serde_json::from_str(json).unwrap();
        value.as_object().unwrap().keys().cloned().collect()
    };
    let manual =
        std::fs::read_to_string(crate::support::project_file("docs/long-jobs.md")).unwrap();
    for line in dir
        .read("stats.json")
        .lines()
        .chain(dir.read("log.jsonl").lines())
    {
        for name in names(line) {
            assert!(
                manual.contains(&format!("`{name}`")),
                "{name} is not described"
            );
        }
    }
}
