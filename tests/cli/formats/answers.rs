//! Answers that are tables, feeds or web pages.

use serde_json::json;

use crate::support::{Output, Reply, Scratch, Server, enrich};

fn run(reply: Reply, flags: &[&str]) -> Output {
    let server = Server::always(reply);
    enrich(&["-n", &server.url("/")]).args(flags).run()
}

const FEED: &str = r#"<rss xmlns:dc="urn:dc"><channel><title>News</title>
    <item id="1"><title><![CDATA[A & B]]></title><dc:creator>Ann</dc:creator></item>
    <item id="2"><title>C</title><link href="x"/></item></channel></rss>"#;

#[test]
fn a_table_is_an_array_for_expressions_and_text_as_a_whole() {
    for (media, table, flags) in [
        (
            "text/csv; charset=utf-8",
            "\u{feff}a;b\r\n1;\"x\ny\"\r\n\r\n2\r\n",
            &[][..],
        ),
        ("text/tab-separated-values", "a\tb\n1\t\"x\ny\"\n2\t\n", &[]),
        (
            "text/plain",
            "a,b\n1,\"x\ny\"\n2,\n",
            &["--response", "csv"],
        ),
    ] {
        let run = |more: &[&str]| run(Reply::bytes(media, table), &[flags, more].concat());
        for list in [".", ".[]", "@body", "map(.)"] {
            run(&["--split", list])
                .assert_lines(&[r#"{"a":"1","b":"x\ny"}"#, r#"{"a":"2","b":""}"#]);
        }
        run(&["--set", "n=. | length", "--set", "a=.[1].a"]).assert_lines(&[r#"{"n":2,"a":"2"}"#]);
    }
    run(Reply::bytes("text/csv", "a\n1\n"), &["-s", "t"]).assert_lines(&[r#"{"t":"a\n1\n"}"#]);
    run(Reply::bytes("text/csv", "a,b\n1,2,3\n"), &["--split", "."])
        .assert_code(1)
        .assert_stderr_has("line 2 of the table: the row has more cells");
}

#[test]
fn tables_and_nodes_come_page_by_page() {
    let server = Server::start(|request| {
        let page: usize = request.query("page").unwrap().parse().unwrap();
        let values = [&["1", "2"][..], &["3"], &[]][page - 1];
        let each = |form: &str| String::from_iter(values.iter().map(|n| form.replace('N', n)));
        match request.path() {
            "/csv" => Reply::bytes("text/csv", format!("n\n{}", each("N\n"))),
            _ => Reply::bytes("text/xml", format!("<r>{}</r>", each("<i n='N'/>"))),
        }
    });
    for (path, list, source) in [("/csv", ".", "n=.n"), ("/xml", "xpath:i", "n=xpath:@n")] {
        enrich(&["-n", &server.url(path), "--query", "page=${@page}"])
            .args(&["--split", list, "--set", source, "--to", "csv"])
            .run()
            .assert_code(0)
            .assert_stdout("n\n1\n2\n3\n");
    }
}

#[test]
fn sources_are_relative_to_each_node_of_a_split() {
    let split = |list, flags: &[&str]| {
        run(
            Reply::bytes("application/rss+xml", FEED),
            &[&["--split", list], flags].concat(),
        )
    };
    let sources = [
        "--set",
        "t=xpath:title",
        "--set",
        "by=xpath:dc:creator",
        "--set",
        "id=xpath:@id",
    ];
    split("xpath:channel/item", &sources).assert_lines(&[
        r#"{"t":"A & B","by":"Ann","id":"1"}"#,
        r#"{"t":"C","by":null,"id":"2"}"#,
    ]);
    split("xpath://link", &["--set", "to=xpath:@href"]).assert_lines(&[r#"{"to":"x"}"#]);
    split("xpath://item/title", &["-r"]).assert_lines(&["A & B", "C"]);
    split("xpath://@id", &[]).assert_lines(&[r#""1""#, r#""2""#]);
    split("xpath://item[2]", &["-r"]).assert_lines(&[
        r#"<item xmlns:dc="urn:dc" id="2"><title>C</title><link href="x"/></item>"#,
    ]);
    split("xpath:none", &[]).assert_code(0).assert_stdout("");
    split("xpath:count(*)", &[])
        .assert_code(1)
        .assert_stderr_has("gives no nodes");
}

#[test]
fn only_the_new_items_of_a_feed_are_written() {
    let dir = Scratch::new();
    let feeds = [
        "<f xmlns='urn:a'><e n='1'/></f>",
        "<f xmlns='urn:a'><e n='2'/><e n='1'/></f>",
    ];
    let server = Server::sequence(feeds.map(|feed| Reply::bytes("text/xml", feed)));
    for expected in [r#"{"n":"1"}"#, r#"{"n":"2"}"#] {
        dir.enrich(&[
            "-n",
            &server.url("/"),
            "--split",
            "xpath:e",
            "--set",
            "n=xpath:@n",
        ])
        .args(&["--changed-only", "--cache", "seen.db"])
        .run()
        .assert_lines(&[expected]);
    }
}

#[test]
fn the_results_of_a_batch_may_be_nodes_or_rows() {
    let xml = Reply::bytes(
        "text/xml",
        "<r><u id='b' at='1'><n>B</n></u><u id='a' at='0'><n>A</n></u></r>",
    );
    let csv = Reply::bytes("text/csv", "id,n\nb,B\na,A\n");
    for (reply, [results, matching, source], expected) in [
        (&xml, ["xpath:u", "xpath:@id", "xpath:n"], ["A", "B"]),
        (
            &xml,
            ["xpath:u", "position:xpath:@at", "xpath:n"],
            ["A", "B"],
        ),
        (&xml, ["xpath:u/n", "position", "@body"], ["B", "A"]),
        (&csv, [".", ".id", ".n"], ["A", "B"]),
    ] {
        let (dir, server) = (Scratch::new(), Server::always(reply.clone()));
        for _ in 0..2 {
            dir.enrich(&[
                &server.url("/?ids=${batch}"),
                "--batch",
                "2",
                "--select",
                source,
                "-r",
            ])
            .args(&["--batch-results", results, "--batch-match", matching])
            .args(&["--cache", "cache", "--cache-ttl", "1h"])
            .lines(&["a", "b"])
            .run()
            .assert_lines(&expected);
        }
        assert_eq!(server.count(), 1);
    }
}

#[test]
fn html_is_read_as_a_browser_reads_it() {
    let page = b"<!doctype html><!-- <meta charset=koi8-r> --><meta charset=windows-1252><TITLE>Caf\xe9 &amp; more</TITLE>\
        <script>a<b</script><p @click=x class=a>one<p>two&nbsp;\x01<o:p></o:p><table><tr><td>1<td>2</table>";
    let html = || Reply::bytes("text/html", page);
    let sources = [
        "t=xpath://title",
        "p=xpath://p[@class='a']",
        "c=xpath:body/table/tbody/tr/td",
    ];
    let output = run(html(), &sources.map(|source| ["--set", source]).concat());
    assert_eq!(
        output.records(),
        [json!({"t": "Café & more", "p": "one", "c": ["1", "2"]})]
    );
    run(
        html(),
        &["--split", "xpath://tr", "--select", "xpath:td[2]"],
    )
    .assert_lines(&[r#""2""#]);
    let labelled = Reply::bytes(
        "text/html; charset=utf-8",
        "<meta charset=koi8-r><title>é</title>",
    );
    run(labelled, &["--select", "xpath://title"]).assert_lines(&[r#""é""#]);
    let xml = Reply::bytes("text/html", "<Feed><link>x</link></Feed>");
    run(xml, &["--select", "xpath:/Feed/link"]).assert_lines(&[r#""x""#]);
}

#[test]
fn html_that_nests_too_deeply_fails_its_record() {
    let nested = |depth| {
        run(
            Reply::bytes("text/html", "<div>".repeat(depth)),
            &["--select", "xpath:count(//div)"],
        )
    };
    nested(500).assert_lines(&["500"]);
    nested(200_000)
        .assert_code(1)
        .assert_stderr_has("nests more than 512");
}

#[test]
fn a_document_of_another_kind_is_no_empty_list() {
    let login = || Reply::bytes("text/html", "<!DOCTYPE html><title>Log in</title><form>");
    let xml = |text| Reply::bytes("text/xml", text);
    for (reply, list) in [
        (login(), "xpath:channel/item"),
        (login(), "xpath://item"),
        (login(), "xpath:entry"),
        (xml("<error>no</error>"), "xpath:channel/item"),
        (xml("<error>no</error>"), "xpath:/rss/channel/item"),
        (xml(""), "xpath:entry"),
    ] {
        run(reply, &["--split", list])
            .assert_code(1)
            .assert_stderr_has("no list");
    }
    for (reply, list) in [
        (login(), "xpath://tr/td/a"),
        (login(), "xpath://div[@class='hit']/x-card"),
        (xml("<rss><channel/></rss>"), "xpath:channel/item/title"),
        (xml("<rss><channel/></rss>"), "xpath:channel[@a]/item"),
        (xml("<rss/>"), "xpath://item"),
        (xml("<feed/>"), "xpath:entry"),
    ] {
        run(reply, &["--split", list])
            .assert_code(0)
            .assert_stdout("");
    }
    run(login(), &["--split", ".", "--response", "csv"])
        .assert_code(1)
        .assert_stderr_has("no table");
    let server = Server::always(login());
    enrich(&[&server.url("/?ids=${batch}"), "--batch", "2"])
        .args(&[
            "--batch-results",
            "xpath:user",
            "--batch-match",
            "xpath:@id",
        ])
        .lines(&["a", "b"])
        .run()
        .assert_code(1)
        .assert_stderr_has("no list at --batch-results");
}
