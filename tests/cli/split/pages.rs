//! How pages are counted, streamed and ended.

use std::io::Read;

use serde_json::{Value, json};

use super::{export, items, listing, number};
use crate::support::{Latch, Reply, Server, enrich};

#[test]
fn a_request_that_counts_goes_on_until_a_page_is_empty() {
    for (query, asked) in [
        ("page=${@page}", "page=1 page=2 page=3"),
        ("offset=${@offset}", "offset=0 offset=3 offset=5"),
        ("offset=${($page - 1) * 3}", "offset=0 offset=3 offset=6"),
    ] {
        let server = Server::start(listing);
        let command = || enrich(&["-n", &server.url("/5"), "--query", query]);
        command()
            .args(&["--split", ".data"])
            .run()
            .assert_stderr_empty()
            .assert_lines(&items(0..5));
        assert_eq!(server.targets().join(" ").replace("/5?", ""), asked);
        command()
            .args(&["--set", "total=.total", "--set", "ids=.data | map(.id)"])
            .run()
            .assert_lines(&[r#"{"total":[5,5,5],"ids":[0,1,2,3,4]}"#]);
    }
}

#[test]
fn items_are_counted_as_the_service_counts_them() {
    let server = Server::start(|request| {
        let first = number(request, "offset").unwrap();
        let rows = Value::from_iter(first..7.min(first + 2));
        Reply::json(json!({"names": ["n"], "rows": rows, "sets": [{"rows": rows}]}))
    });
    for (list, expected) in [
        (".rows | map(select(. > 4))", "5 6"),
        (".rows // [] | sort | map(select(. > 4))", "5 6"),
        (".names as $names | [.rows[] | select(. > 4)]", "5 6"),
        (".sets[0].rows | map(. + 1)", "1 2 3 4 5 6 7"),
    ] {
        let output = enrich(&["-n", &server.url("/?offset=${@offset}"), "--split", list]).run();
        assert_eq!(output.assert_code(0).lines().join(" "), expected, "{list}");
    }
}

#[test]
fn a_miss_ends_counted_pages() {
    for (end, flags) in [
        (Reply::status(404), ["--miss", "404"]),
        (
            Reply::json(r#"{"error":"no such page"}"#),
            ["--miss-when", ".error"],
        ),
    ] {
        let server = Server::start(move |request| match number(request, "page") {
            Some(3) => end.clone(),
            _ => listing(request),
        });
        export(&server, "/99")
            .args(&flags)
            .run()
            .assert_code(0)
            .assert_lines(&items(0..6));
        enrich(&[
            "-n",
            &server.url("/99?page=${@page}"),
            "--select",
            ".data | map(.id)",
        ])
        .args(&flags)
        .run()
        .assert_lines(&["[0,1,2,3,4,5]"]);
    }
}

#[test]
fn while_ends_any_kind_of_paging_and_keeps_that_page() {
    let server = Server::start(|request| {
        let page = number(request, "page").unwrap_or(1);
        let link = format!(
            r#"<?page={}>; rel="next"; results="{}""#,
            page + 1,
            page < 2
        );
        listing(request).header("Link", link)
    });
    for condition in ["$page < 2", "$offset < 6", ".data[0].id == 0"] {
        export(&server, "/99")
            .args(&["--while", condition])
            .run()
            .assert_lines(&items(0..6));
    }
    enrich(&[
        "-n",
        &server.url("/99"),
        "--next",
        "@link",
        "--select",
        "[.data[].id]",
    ])
    .args(&["--while", r#"$headers.link | test("results=\"true\"")"#])
    .run()
    .assert_lines(&["[0,1,2,3,4,5]"]);
    assert_eq!(server.count(), 8);
}

#[test]
fn a_cursor_is_left_out_at_first_and_ends_in_many_ways() {
    for last in [
        json!(0),
        json!("0"),
        json!("null"),
        json!(false),
        json!("b"),
    ] {
        let server = Server::start(move |request| {
            Reply::json(match request.query("after").as_deref() {
                None => json!({"data": [1], "next": "a"}),
                Some("a") => json!({"data": [], "next": "b"}),
                Some("b") if request.repeat % 2 == 0 || last != "b" => {
                    json!({"data": [2], "next": last})
                }
                Some("b") => json!({"data": [], "next": "b"}),
                other => panic!("{other:?}"),
            })
        });
        for (flag, expected) in [("--split", "1\n2\n"), ("--select", "[1,2]\n")] {
            enrich(&[
                "-n",
                &server.url("/"),
                "--query",
                "after=${@cursor}",
                "--next",
                ".next",
                flag,
                ".data",
            ])
            .run()
            .assert_code(0)
            .assert_stdout(expected);
        }
    }
}

#[test]
fn a_service_that_ignores_the_parameter_is_not_asked_for_ever() {
    let server = Server::start(listing);
    enrich(&["-n", &server.url("/9?pgae=${@page}"), "--split", ".data"])
        .run()
        .assert_code(1)
        .assert_lines(&items(0..3))
        .assert_stderr_has("the pages loop");
}

#[test]
fn each_page_is_written_as_it_comes() {
    let latch = Latch::new();
    let held = latch.clone();
    let server = Server::start(move |request| match number(request, "page") {
        Some(2) => listing(request).held(&held),
        _ => listing(request),
    });
    let mut running = export(&server, "/5").spawn();
    assert_eq!([(); 3].map(|()| running.read_line()), *items(0..3));
    latch.release();
    running.finish().assert_code(0).assert_lines(&items(0..5));
}

#[test]
fn streamed_pages_have_no_common_bound_and_are_not_cached() {
    let server = Server::start(listing);
    let flags = [
        "--max-response",
        "1KiB",
        "--cache",
        "c.db",
        "--cache-ttl",
        "1d",
    ];
    let first = export(&server, "/3030").args(&flags).run();
    first.assert_code(0).assert_lines(&items(0..3030));
    export(&server, "/3030")
        .args(&flags)
        .args(&["--max-pages", "2"])
        .in_dir(&first.dir)
        .run()
        .assert_code(1)
        .assert_lines(&items(0..6))
        .assert_stderr_has("--max-pages");
    assert_eq!(server.count(), 1011 + 2);
}

#[test]
fn a_later_page_that_fails_leaves_the_earlier_ones_written() {
    for lost in [
        Reply::status(404),
        Reply::json("{"),
        Reply::json(r#"{"errors":[1]}"#),
    ] {
        let server =
            Server::start(
                move |request| match (request.path(), number(request, "page")) {
                    ("/9", Some(3)) => lost.clone(),
                    _ => listing(request),
                },
            );
        let output = enrich(&[
            &server.url("/${data}?page=${@page}"),
            "--split",
            ".data",
            "--failed",
            "f",
        ])
        .lines(&["9", "2"])
        .run();
        output
            .assert_code(1)
            .assert_lines(&[items(0..6), items(0..2)].concat())
            .assert_stderr_has("the 6 item(s) of the first 2 page(s) are written");
        // The line is wrapped in an object, which also says at which page it goes on.
        let failed: serde_json::Value = serde_json::from_str(&output.dir.read("f")).unwrap();
        assert_eq!(failed["_enrich"]["record"]["text"], "9");
    }
}

#[test]
fn pages_are_not_fetched_far_ahead_of_a_slow_reader() {
    const LINE: usize = 300_003;
    let server = Server::start(|request| {
        Reply::json(json!({"data": [format!("{:06}", request.number).repeat(50_000)]}))
    });
    let (running, mut stdout) = export(&server, "/").spawn_with_stdout();
    let mut byte = [0];
    for read in 1..=3 * LINE {
        stdout.read_exact(&mut byte).unwrap();
        assert!(server.count() <= read / LINE + 12, "{}", server.count());
    }
    drop(stdout);
    running.wait().assert_code(141);
}

#[test]
fn a_while_that_reads_nothing_in_the_first_page_is_named() {
    let server = Server::always(Reply::json(r#"{"items":[1],"more":false}"#));
    for taken in [["--split", ".items"], ["--set", "all=.items"]] {
        let run = |condition| {
            crate::support::enrich(&["-n", &server.url("/?page=${@page}"), "--while", condition])
                .args(&taken)
                .run()
        };
        run(".has_more").assert_stderr_has(".has_more never matched");
        run("$offset < .total").assert_stderr_has("never matched");
        run(".more").assert_stderr_empty();
        run("$page < 1").assert_stderr_empty();
    }
}
