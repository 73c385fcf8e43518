//! Following `Link` headers, next URLs and cursors.

use serde_json::json;

use super::{column, lookup, records};
use crate::support::{Reply, Request, Server, enrich};

fn page(request: &Request) -> usize {
    request
        .query("page")
        .map_or(1, |page| page.parse().unwrap())
}

/// Each page is an array of its own number, and links to the next up to `last`.
fn linked(request: &Request, last: usize) -> Reply {
    let reply = Reply::json(json!([page(request)]));
    match page(request) < last {
        true => reply.header("Link", format!("<?page={}>; rel=next", page(request) + 1)),
        false => reply,
    }
}

#[test]
fn link_headers_are_followed_and_each_records_arrays_joined() {
    let server = Server::start(|request| linked(request, super::key(request)));
    let output = lookup(&server, &["--next", "@link"])
        .lines(&[records(1..4), records(3..4)].concat())
        .run();
    assert_eq!(
        column(output.assert_code(0), "v"),
        json!([[1], [1, 2], [1, 2, 3], [1, 2, 3]])
    );
    assert_eq!(server.count(), 6);
}

#[test]
fn the_next_link_is_found_in_any_form() {
    let forms: [&[&str]; 6] = [
        &[r#"</0?page=9>; rel="last", </0?page=2>; rel="next""#],
        &["</0?page=9>; rel=prev", "</0?page=2>;REL=Next"],
        &[r#"</0?page=2&ids=a,b;c>; rel="next last""#],
        &[r#"</0?page=9>; title="a, <b>; rel=next"; rel=prev, </0?page=2>; rel=next"#],
        &[r#"</0?page=9>; rel="next-archive", </0?page=2> ; type="a/b" ; rel = "next""#],
        &["<0?page=2#top>; rel=next"],
    ];
    for links in forms {
        let server = Server::start(move |request| {
            let links = links.iter().filter(|_| page(request) == 1);
            links.fold(Reply::json(json!([page(request)])), |reply, link| {
                reply.header("Link", link)
            })
        });
        let output = lookup(&server, &["--next", "@link"])
            .lines(&records(0..1))
            .run();
        assert_eq!(column(&output, "v"), json!([[1, 2]]), "{links:?}");
    }
}

#[test]
fn a_next_url_in_the_body_ends_when_it_is_empty_null_or_missing() {
    for end in [r#","next":"""#, r#","next":null"#, ""] {
        let server = Server::start(move |request| match page(request) {
            1 => Reply::json(r#"{"a":[1.10],"b":[{"id":"x"}],"next":"/more?page=2"}"#),
            2 => Reply::json(r#"{"a":[],"b":[],"next":"?page=3"}"#),
            _ => Reply::json(format!(r#"{{"a":[3],"b":[{{"id":"y"}}]{end}}}"#)),
        });
        enrich(&[
            &server.url("/${.k}"),
            "--next",
            "next",
            "--set",
            "a=a",
            "--set",
            "b=$.b[*].id",
        ])
        .lines(&records(0..1))
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"k":0,"a":[1.10,3],"b":["x","y"]}"#]);
        assert_eq!(server.targets(), ["/0", "/more?page=2", "/more?page=3"]);
    }
}

#[test]
fn a_cursor_is_empty_at_first_and_escaped_afterwards() {
    let server = Server::start(|request| match request.query("after").unwrap().as_str() {
        "" => Reply::json(r#"{"items":[1],"cursor":"a+b/c&d="}"#),
        "a+b/c&d=" => Reply::json(r#"{"items":[2],"cursor":7}"#),
        "7" => Reply::json(r#"{"items":[3]}"#),
        other => panic!("cursor {other}"),
    });
    enrich(&[
        "-n",
        &server.url("/?after=${@cursor}"),
        "--next",
        "cursor",
        "--select",
        "items",
    ])
    .run()
    .assert_code(0)
    .assert_lines(&["[1,2,3]"]);
}

#[test]
fn a_cursor_can_come_in_a_header_and_go_in_a_body() {
    let server = Server::start(|request| match request.json()["after"].as_str() {
        Some("") => Reply::json("[1]").header("X-Next", r#"a"b"#),
        _ => Reply::json("[2]"),
    });
    let output = lookup(
        &server,
        &[
            "--lookup",
            "--body",
            r#"{"after":"${@cursor}"}"#,
            "--next",
            "@header.x-next",
        ],
    )
    .lines(&records(0..1))
    .run();
    assert_eq!(column(output.assert_code(0), "v"), json!([[1, 2]]));
    assert_eq!(server.requests()[1].json(), json!({"after": "a\"b"}));
}

#[test]
fn only_the_page_that_failed_is_sent_again() {
    let server = Server::start(|request| match (page(request), request.repeat) {
        (2, 0) => Reply::status(502),
        _ => linked(request, 3),
    });
    let output = lookup(&server, &["--next", "@link"])
        .lines(&records(0..1))
        .run();
    assert_eq!(column(&output, "v"), json!([[1, 2, 3]]));
    assert_eq!(
        server.targets(),
        ["/0", "/0?page=2", "/0?page=2", "/0?page=3"]
    );
}

#[test]
fn a_lost_page_fails_the_record_rather_than_shorten_it() {
    for (lost, flags) in [
        (Reply::status(404), &[][..]),
        (Reply::status(404), &["--miss", "404"]),
        (Reply::json("[2"), &[]),
        (Reply::json(r#"{"error":1}"#), &["--fail-when", "@.error"]),
    ] {
        let server = Server::start(move |request| {
            if page(request) == 2 {
                lost.clone()
            } else {
                linked(request, 3)
            }
        });
        lookup(&server, &["--next", "@link"])
            .args(flags)
            .lines(&records(0..1))
            .run()
            .assert_code(1)
            .assert_lines(&records(0..1));
    }
}

#[test]
fn a_page_seen_twice_fails_the_record() {
    let server = Server::start(|request| {
        Reply::json(r#"{"cursor":"same"}"#)
            .header("Link", format!("<?page={}>; rel=next", 3 - page(request)))
    });
    let by_link = enrich(&[&server.url("/${.k}?page=1"), "-s", "v", "--next", "@link"]);
    let by_cursor = lookup(
        &server,
        &["--next", "cursor", "--query", "after=${@cursor}"],
    );
    for command in [by_link, by_cursor] {
        command
            .lines(&records(0..1))
            .run()
            .assert_code(1)
            .assert_lines(&records(0..1))
            .assert_stderr_has("page");
    }
    assert_eq!(server.count(), 4);
}

#[test]
fn max_pages_is_the_most_that_are_fetched() {
    let server = Server::start(|request| linked(request, super::key(request)));
    let output = lookup(&server, &["--next", "@link", "--max-pages", "3"])
        .lines(&records(3..5))
        .run();
    output.assert_code(1).assert_stderr_has("--max-pages");
    assert_eq!(
        (column(&output, "v"), server.count()),
        (json!([[1, 2, 3], "absent"]), 6)
    );
}

#[test]
fn joined_pages_are_bounded_by_max_response() {
    let server =
        Server::start(|request| linked(request, 100).body(json!(["x".repeat(400)]).to_string()));
    lookup(&server, &["--next", "@link", "--max-response", "1KiB"])
        .lines(&records(0..1))
        .run()
        .assert_code(1)
        .assert_stderr_has("--max-response");
    assert_eq!(server.count(), 3);
}

#[test]
fn a_next_page_keeps_its_credentials_only_on_the_same_origin() {
    let other = Server::always(Reply::json("[3]"));
    let elsewhere = format!("<{}>; rel=next", other.url("/"));
    let server = Server::start(move |request| match page(request) {
        1 => linked(request, 2),
        _ => Reply::json("[2]").header("Link", &elsewhere),
    });
    let output = lookup(
        &server,
        &["--next", "@link", "--bearer", "sesame", "-H", "X-Team: red"],
    )
    .lines(&records(0..1))
    .run();
    assert_eq!(column(&output, "v"), json!([[1, 2, 3]]));
    assert_eq!(
        server.requests()[1].header("authorization"),
        Some("Bearer sesame")
    );
    let abroad = other.only_request();
    assert_eq!(
        (abroad.header("authorization"), abroad.header("x-team")),
        (None, None)
    );
}

#[test]
fn a_next_page_that_is_not_a_web_address_fails_the_record() {
    for next in [
        json!("ftp://127.0.0.1/list"),
        json!("http://"),
        json!({"page": 2}),
    ] {
        let server = Server::always(Reply::json(json!({"next": next})));
        lookup(&server, &["--next", "next"])
            .lines(&records(0..1))
            .run()
            .assert_code(1);
        assert_eq!(server.count(), 1);
    }
}

#[test]
fn a_cursor_needs_next() {
    lookup(&Server::never_called(), &["--query", "after=${@cursor}"])
        .run()
        .assert_refused("--next");
}

#[test]
fn a_next_source_that_is_never_there_is_named() {
    let server = Server::always(Reply::json(r#"{"items":[1],"next":null}"#));
    let run = |next| enrich(&[&server.url("/"), "-n", "--next", next, "--set", "i=items"]).run();
    run("nxet").assert_stderr_has("nxet never matched");
    run("next").assert_stderr_empty();
}
