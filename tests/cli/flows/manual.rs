//! The examples in docs/config.md.

use crate::support::docs::Page;
use crate::support::{Reply, Server};

#[test]
fn the_config_pages_examples_give_what_it_shows() {
    let api = Server::start(
        |request| match (request.path(), request.header("Authorization")) {
            ("/users/u1", Some("Bearer t0ken")) => Reply::json(r#"{"team_id":7}"#),
            ("/teams/7", Some("Bearer t0ken")) => Reply::json(r#"{"name":"Storage"}"#),
            _ => Reply::status(404),
        },
    );
    let news = Server::always(super::xml(
        "<feed xmlns='urn:atom'><entry><title>First</title></entry><entry><title>Second</title></entry></feed>",
    ));
    let files = Server::always(Reply::bytes("application/pdf", "%PDF"));
    let page = Page::open("docs/config.md")
        .stand_in("https://news.example.com", &news)
        .stand_in("https://files.example.com", &files)
        .stand_in("https://api.example.com", &api);

    let example = page.example("teams.yaml");
    let output = example
        .command()
        .file("teams.yaml", page.listing("yaml", "team_id"))
        .env("API_TOKEN", "t0ken")
        .run();
    output.assert_code(0).assert_stdout(example.shown());
    assert_eq!(
        output.dir.read("strangers.jsonl"),
        "{\"user\":\"u2\",\"team_id\":null}\n"
    );
    assert_eq!(api.requests().len(), 3);

    let example = page.example("typo.yaml");
    example.command().run().assert_stdout(example.shown());

    let output = page.example("--print-schema").command().run();
    assert!(
        output
            .assert_code(0)
            .dir
            .read("enrich.schema.json")
            .contains("\"$schema\"")
    );

    let example = page.example("large.yaml");
    let output = example
        .command()
        .file("large.yaml", page.listing("yaml", "least"))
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
