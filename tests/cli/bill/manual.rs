//! The examples of docs/bill.md.

use crate::support::docs::Page;
use crate::support::{Reply, Server};

#[test]
fn the_examples_print_what_the_page_shows() {
    let server = Server::start(|request| {
        Reply::json(format!(
            r#"{{"n":{}}}"#,
            request.path().rsplit('.').next().unwrap()
        ))
    });
    let page = Page::open("docs/bill.md").stand_in("https://api.example.com", &server);
    page.assert_examples_print_what_is_shown();
    assert_eq!(server.count(), 2);
}
