//! The migrations in docs/migrating.md.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::xml;
use crate::support::docs::Page;
use crate::support::{Reply, Request, Server, wait_until};

const BOOK: &str = "CHAPTER 1\r\n\r\n\"Loomings\"\n";
const PDF: &[u8] = b"%PDF-1.4\n\xe2\xe3\x00\xff\n%%EOF";
const FEED: &str = "<rss version='2.0'><channel>
    <item><title>First story</title></item>
    <item><title>Second story</title><link>/stories/2</link><pubDate>Tue, 02 Jan 2024 09:00:00 GMT</pubDate></item>
    </channel></rss>";
const ROWS: &str = "{\"sku\":\"a&b\",\"site\":7,\"batch\":\"b1\",\"xml\":\"<ok/>\"}\n";

/// Every service that the page names.
fn services(request: &Request) -> Reply {
    match request.path() {
        path if path.starts_with("/v3/") && request.header("key") != Some("k3y") => {
            Reply::status(401)
        }
        "/v3/community/8.8.8.8" => Reply::json(r#"{"ip":"8.8.8.8","classification":"benign"}"#),
        "/v3/community/9.9.9.9" => {
            Reply::json(r#"{"ip":"9.9.9.9","noise":false}"#).with_status(404)
        }
        "/v3/ip" => Reply::json(json!({"data": request.json()["ips"]})),
        "/files/2701/old/moby10b.txt" => Reply::text(BOOK),
        "/paper.pdf" => Reply::bytes("application/pdf", PDF),
        "/rss.xml" if request.repeat == 0 => xml(FEED),
        "/rss.xml" => xml("<rss><channel/></rss>"),
        "/prices.csv" => match (request.repeat, request.header("If-None-Match")) {
            (0, _) => Reply::bytes("text/csv; charset=utf-8", "a,1\n").header("ETag", "\"1\""),
            (1, Some("\"1\"")) | (3.., Some("\"2\"")) => Reply::status(304),
            (2, _) => Reply::bytes("text/csv", "a,2\n").header("ETag", "\"2\""),
            _ => Reply::status(400),
        },
        "/stock" => Reply::text("12").header("X-Request-Id", "r1"),
        "/orders" => Reply::text("placed"),
        "/v2/documents" => Reply::text("seen").with_status([200, 202, 201][request.repeat]),
        _ => Reply::status(400),
    }
}

fn requests_to(server: &Server, prefix: &str) -> Vec<Request> {
    server
        .requests()
        .into_iter()
        .filter(|request| request.path().starts_with(prefix))
        .collect()
}

#[test]
fn every_migration_runs_as_the_page_shows() {
    let (server, replaced) = (Server::start(services), Server::never_called());
    let hosts = [
        "api.greynoise.io",
        "www.gutenberg.org",
        "files.example.com",
        "news.example.com",
        "crm.example.com",
        "staging.example.com",
    ];
    let page = Page::open("docs/migrating.md")
        .replace(
            "https://crm.example.com/documents",
            &replaced.url("/documents"),
        )
        // `exec`, so that the interrupt reaches enrich rather than the shell.
        .replace(
            "enrich -n https://files.example.com/prices.csv --poll 5m",
            "exec enrich -n https://files.example.com/prices.csv --poll 20ms",
        );
    let page = hosts.iter().fold(page, |page, host| {
        page.stand_in(&format!("https://{host}"), &server)
    });
    let copy = page.example("copy.json");
    copy.command().run().assert_stdout(copy.shown());
    greynoise(&page, &server);
    downloads(&page);
    let zone = page.example("zone.yaml");
    zone.command()
        .file("zone.yaml", page.listing("yaml", "zone"))
        .run()
        .assert_code(0)
        .assert_stdout(zone.shown());
    nifi_feed(&page);
    nifi_polling(&page, &server);
    informatica(&page, &server);
}

fn greynoise(page: &Page, server: &Server) {
    let run = |name: &str, marker: &str| {
        page.example(name)
            .command()
            .file(name, page.listing("json", marker))
            .env("GREYNOISE_KEY", "k3y")
            .run()
    };
    run("greynoise.json", "v3/community")
        .assert_code(0)
        .assert_stdout(page.example("greynoise.json").shown());
    assert_eq!(
        server.sorted_targets(),
        ["/v3/community/8.8.8.8", "/v3/community/9.9.9.9"]
    );

    run("bulk.json", "v3/ip")
        .assert_code(0)
        .assert_lines(&[r#"{"src":"8.8.8.8","dst":"9.9.9.9","noise":["8.8.8.8","9.9.9.9"]}"#]);
    let request = requests_to(server, "/v3/ip").remove(0);
    assert_eq!(
        (&*request.method, request.header("Content-Type")),
        ("POST", Some("application/json"))
    );
}

fn downloads(page: &Page) {
    let output = page
        .example("book.yaml")
        .command()
        .file("book.yaml", page.listing("yaml", "moby_dick"))
        .run();
    assert_eq!(output.assert_code(0).dir.read("moby_dick.txt"), BOOK);

    let output = page.example("paper.pdf").command().run();
    assert_eq!(output.assert_code(0).dir.bytes("paper.pdf"), PDF);
    assert_eq!(
        output.dir.read("paper.json"),
        format!("{}\n", json!({"pdf": BASE64_STANDARD.encode(PDF)}))
    );
}

fn nifi_feed(page: &Page) {
    let example = page.example("rss.xml");
    let output = example.command().run();
    output.assert_code(0).assert_stdout(example.shown());
    assert_eq!(output.dir.read("matched/rss.xml"), FEED);
    assert_eq!(
        example.command().run().assert_code(0).dir.files(),
        ["unmatched/rss.xml"]
    );
}

fn nifi_polling(page: &Page, server: &Server) {
    let example = page.example("--poll");
    let mut running = example.command().spawn();
    wait_until("five polls", || {
        requests_to(server, "/prices.csv").len() >= 5 || !running.is_running()
    });
    running.interrupt();
    let output = running.wait();
    output
        .assert_code(130)
        .assert_stdout(example.shown().repeat(2));
    let files = output.dir.files();
    assert!(
        files
            .iter()
            .all(|file| file.starts_with("inbox/") && file.ends_with("-prices.csv")),
        "{files:?}"
    );
    let mut versions: Vec<_> = files.iter().map(|file| output.dir.read(file)).collect();
    versions.sort();
    assert_eq!(versions, ["a,1\n", "a,2\n"]);
}

fn informatica(page: &Page, server: &Server) {
    let run = |path: &str, rows: usize| {
        page.example(path)
            .command()
            .file("rows.jsonl", ROWS.repeat(rows))
            .run()
    };
    let row_with = |members: &str| ROWS.replace('}', &format!(",{members}}}"));

    run("/stock", 1)
        .assert_code(0)
        .assert_stdout(row_with(r#""HTTPOUT":"12","request_id":"r1""#));
    let get = requests_to(server, "/stock").remove(0);
    assert_eq!(
        (&*get.method, &*get.target, get.header("X-Batch")),
        ("GET", "/stock?sku=a%26b&site=7", Some("b1"))
    );

    run("/orders", 1)
        .assert_code(0)
        .assert_stdout(row_with(r#""HTTPOUT":"placed""#));
    let post = requests_to(server, "/orders").remove(0);
    assert_eq!((&*post.method, post.text()), ("POST", "sku=a%26b&site=7"));

    let output = run("/documents", 3);
    output
        .assert_code(1)
        .assert_stdout(row_with(r#""HTTPOUT":"seen""#).repeat(2));
    assert_eq!(output.dir.read("rejected.jsonl"), ROWS);
    let block = requests_to(server, "/v2/documents").remove(0);
    assert_eq!(
        (block.text(), block.header("Content-Type")),
        ("<ok/>", Some("text/xml"))
    );
}
