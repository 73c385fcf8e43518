//! The examples in docs/config.md.

use crate::support::docs::Page;
use crate::support::{Reply, Server};

#[test]
fn the_config_pages_examples_give_what_it_shows() {
    let users = Server::start(
        |request| match (request.path(), request.header("Authorization")) {
            ("/users/u1", Some("Bearer t0ken")) => Reply::json(r#"{"team_id":7}"#),
            _ => Reply::status(404),
        },
    );
    let teams = Server::always(Reply::json(r#"{"name":"Storage"}"#));
    let news = Server::always(super::xml(
        "<feed xmlns='urn:atom'><entry><title>First</title></entry><entry><title>Second</title></entry></feed>",
    ));
    let files = Server::always(Reply::bytes("application/pdf", "%PDF"));
    let page = Page::open("docs/config.md")
        .stand_in("https://news.example.com", &news)
        .stand_in("https://files.example.com", &files)
        .stand_in("https://users.example.com", &users)
        .stand_in("https://teams.example.com", &teams);

    let example = page.example("pipeline.yaml");
    let output = example
        .command()
        .file("pipeline.yaml", page.listing("yaml", "team_id"))
        .env("USERS_TOKEN", "t0ken")
        .run();
    output.assert_code(0).assert_stdout(example.shown());
    assert_eq!(output.dir.read("strangers.jsonl"), "{\"user\":\"u2\"}\n");
    assert_eq!(teams.targets(), ["/teams/7"]);

    let example = page.example("typo.json");
    example.command().run().assert_stdout(example.shown());

    let output = page.example("--print-schema").command().run();
    assert!(
        output
            .assert_code(0)
            .dir
            .read("enrich.schema.json")
            .contains("\"$schema\"")
    );

    let example = page.example("zone.yaml");
    let output = example
        .command()
        .file("zone.yaml", page.listing("yaml", "zone"))
        .run();
    output.assert_code(0).assert_stdout(example.shown());

    let example = page.example("xpath:");
    example
        .command()
        .run()
        .assert_code(0)
        .assert_stdout(example.shown());

    let example = page.example("--save");
    let output = example.command().run();
    output.assert_code(0).assert_stdout(example.shown());
    assert_eq!(output.dir.read("reports/2024%2F7.pdf"), "%PDF");
}
