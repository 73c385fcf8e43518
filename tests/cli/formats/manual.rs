//! The examples in `docs/formats.md`.

use crate::support::docs::Page;
use crate::support::{Reply, Scratch, Server};

#[test]
fn the_examples_print_what_the_page_shows() {
    let server = Server::start(|request| match request.path() {
        "/ip/192.0.2.10" => Reply::json(r#"{"country": "NZ", "tags": null}"#),
        "/ip/192.0.2.20" => Reply::json(r#"{"country": "NL", "tags": ["vpn"]}"#),
        "/users/7" => Reply::json(r#"{"bio": "=1+1", "phone": "+1 (555) 010-0199"}"#),
        _ => Reply::status(400),
    });
    let page = Page::open("docs/formats.md").stand_in("https://api.example.com", &server);
    let dir = Scratch::new();
    for example in page.examples() {
        let output = example.command().in_dir(&dir).run();
        output.assert_code(0).assert_stdout(example.shown());
    }
}
