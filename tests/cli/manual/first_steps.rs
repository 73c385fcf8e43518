//! What a new user runs first: the README's examples, the demo and the tour.

use std::fs;
use std::io::{BufRead, BufReader};

use serde_json::json;

use super::examples::run_examples;
use crate::support::docs::Page;
use crate::support::{Reply, Server, project_file};

#[test]
fn the_readme_s_examples_work() {
    let ipinfo = Server::always(Reply::json(json!({
        "ip": "8.8.8.8",
        "city": "Mountain View",
        "country": "US",
        "org": "AS15169 Google LLC",
    })));
    let shop = Server::start(|request| match request.target.as_str() {
        "/orders?page=1" => Reply::json(r#"{"data":[{"id":1},{"id":2}]}"#),
        "/orders?page=2" => Reply::json(r#"{"data":[]}"#),
        "/risk/a" => Reply::json(r#"{"score":90}"#),
        _ => Reply::status(201),
    });
    let page = Page::open("README.md")
        .stand_in("https://ipinfo.io", &ipinfo)
        .stand_in("https://api.example.com", &shop);

    let first = page.example("echo 8.8.8.8");
    let output = first.command().run();
    output.assert_code(0).assert_stdout(first.shown());

    let output = page
        .example("visits.csv")
        .command()
        .file("visits.csv", "ip\n8.8.8.8\n")
        .file("contacts.jsonl", "{\"name\":\"Ann\"}\n")
        .env("TOKEN", "t0ken-value")
        .run();
    output.assert_code(0).assert_stderr_empty();
    assert_eq!(
        output.dir.read("located.csv"),
        "ip,country,city\n8.8.8.8,US,Mountain View\n"
    );
    assert_eq!(ipinfo.targets(), ["/8.8.8.8/json"; 2]);
    assert_eq!(output.dir.read("orders.jsonl"), "{\"id\":1}\n{\"id\":2}\n");
    let post = shop.requests().pop().unwrap();
    assert_eq!(post.json(), json!({"name": "Ann"}));
    assert_eq!(post.header("Authorization"), Some("Bearer t0ken-value"));

    let hook = Server::always(Reply::text("ok"));
    let command = page.example("--config alerts.yaml").command();
    let command = command.file("alerts.yaml", page.listing("yaml", "alerts.yaml"));
    let command = command.file("access.log", "a GET /\na GET /\n");
    let output = command.env("WEBHOOK", hook.url("/hook")).run();
    assert_eq!(
        output
            .assert_code(0)
            .dir
            .read("scored.jsonl")
            .lines()
            .count(),
        2
    );
    assert_eq!(hook.only_request().json(), json!({"text": "a is risky"}));
}

fn demo() -> std::process::Command {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    // Build scripts watch the variables that Cargo sets for a test, and would all run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    cargo
        .args(["run", "--quiet", "--offline", "--example", "demo"])
        .current_dir(project_file(""));
    cargo
}

#[test]
fn the_tour_works_against_the_demo_s_service() {
    struct Service(std::process::Child);
    impl Drop for Service {
        fn drop(&mut self) {
            self.0.kill().and_then(|()| self.0.wait()).ok();
        }
    }
    let mut service = Service(
        demo()
            .args(["serve", "0"])
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let announced = BufReader::new(service.0.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let page = Page::open("docs/tour.md").replace(
        "http://127.0.0.1:8037",
        announced.strip_prefix("Serving on ").unwrap(),
    );
    run_examples(&page);
}

#[test]
fn the_demo_shows_its_command_and_enriches_its_sample() {
    let output = demo().output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(
        output.status.success() && stderr.contains("$ enrich 'http://127.0.0.1:"),
        "{stderr}"
    );

    let sample = fs::read_to_string(project_file("testdata/demo.jsonl")).unwrap();
    let known = r#","geo":{"country":"NZ","scanner":false}}"#;
    let scanner = r#","geo":{"country":"NL","scanner":true}}"#;
    let endings = [known, scanner, known, r#","geo":null}"#, scanner, "}"];
    let expected: Vec<String> = sample
        .lines()
        .zip(endings)
        .map(|(line, ending)| line.replace('}', ending))
        .collect();
    assert_eq!(stdout.lines().collect::<Vec<_>>(), expected);
}
