//! `xpath:` sources, on feeds and SOAP, and against xmllint.

use serde_json::{Value, json};

use super::xml;
use crate::support::{Command, Reply, Server, enrich, public_data};

/// Each expression's result on this response, through `--set`.
#[track_caller]
fn results(reply: Reply, expressions: &[&str]) -> Vec<Value> {
    let server = Server::always(reply);
    let mut command = enrich(&["-n", &server.url("/")]);
    for expression in expressions {
        command = command.args(&["--set", &format!("r.-1=xpath:{expression}")]);
    }
    command.run().assert_code(0).records()[0]["r"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn atom_needs_no_prefix() {
    let feed = r#"<feed xmlns="http://www.w3.org/2005/Atom"><entry><title>A</title><link rel="x" href="/a"/></entry><entry><title>B</title></entry></feed>"#;
    let found = results(
        Reply::bytes("application/atom+xml", feed),
        &[
            "entry/title",
            "/feed/entry[1]/link[@rel='x']/@href",
            "count(entry)",
            "entry/summary",
        ],
    );
    assert_eq!(
        found,
        [json!(["A", "B"]), json!("/a"), json!(2), json!(null)]
    );
}

#[test]
fn a_soap_call_escapes_its_values_and_reads_the_documents_prefixes() {
    let server = Server::always(Reply::bytes(
        "text/xml; charset=utf-8",
        r#"<s:Envelope xmlns:s="urn:soap"><s:Body><Reply xmlns="urn:m"><p:Price xmlns:p="urn:p">1.10</p:Price></Reply></s:Body></s:Envelope>"#,
    ));
    enrich(&[
        &server.url("/"),
        "-H",
        "Content-Type: text/xml",
        "--body",
        "<Ask>${.name}</Ask>",
    ])
    .args(&["--select", "xpath:s:Body/Reply/p:Price", "-s", "price"])
    .lines(&[r#"{"name":"<a&b"}"#])
    .run()
    .assert_code(0)
    .assert_lines(&[r#"{"name":"<a&b","price":"1.10"}"#]);
    assert_eq!(server.only_request().text(), "<Ask>&lt;a&amp;b</Ask>");
}

#[test]
fn the_declared_encoding_counts() {
    for (label, text) in [
        ("ISO-8859-1", "café"),
        ("Shift_JIS", "日本語"),
        ("EUC-KR", "년"),
        ("KOI8-R", "мир"),
    ] {
        let document = format!("<?xml version='1.0' encoding='{label}'?><a>{text}</a>");
        let body = encoding_rs::Encoding::for_label(label.as_bytes())
            .unwrap()
            .encode(&document)
            .0;
        assert_eq!(results(Reply::bytes("text/xml", &body), &["."]), [text]);
        let server = Server::always(xml(&body));
        let whole = enrich(&["-n", &server.url("/"), "-s", "body"]).run();
        assert_eq!(whole.assert_code(0).records(), [json!({"body": document})]);
    }
    let utf16: Vec<u8> = "\u{feff}<a>é</a>"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(results(xml(utf16), &["."]), ["é"]);
}

#[test]
fn broken_or_unbounded_xml_fails_only_its_record() {
    let large = format!(
        "<!DOCTYPE a [<!ENTITY x '{}'>]><a>{}</a>",
        "x".repeat(100_000),
        "&x;".repeat(100_000)
    );
    let server = Server::start(move |request| match request.path() {
        "/cut" => xml("<a>\n<b></a>"),
        "/large" => xml(&large),
        "/deep" => xml("<a>".repeat(129) + &"</a>".repeat(129)),
        _ => xml("<a>1</a>"),
    });
    enrich(&[&server.url("/${.k}"), "--set", "a=xpath:."])
        .lines(&[
            r#"{"k":"cut"}"#,
            r#"{"k":"large"}"#,
            r#"{"k":"deep"}"#,
            r#"{"k":"ok"}"#,
        ])
        .run()
        .assert_code(1)
        .assert_lines(&[
            r#"{"k":"cut"}"#,
            r#"{"k":"large"}"#,
            r#"{"k":"deep"}"#,
            r#"{"k":"ok","a":"1"}"#,
        ])
        .assert_stderr_has("at 2:4")
        .assert_stderr_has("entities expand")
        .assert_stderr_has("128 deep");
}

#[test]
fn external_entities_are_never_loaded() {
    let other = Server::never_called();
    let (dtd, entity) = (other.url("/a.dtd"), other.url("/entity"));
    assert_eq!(
        results(xml(format!("<!DOCTYPE a SYSTEM '{dtd}'><a>1</a>")), &["."]),
        ["1"]
    );
    for source in [&entity, "private.txt"] {
        let server = Server::always(xml(format!(
            "<!DOCTYPE a [<!ENTITY x SYSTEM '{source}'>]><a>&x;</a>"
        )));
        let output = enrich(&["-n", &server.url("/"), "--set", "a=xpath:."])
            .file("private.txt", "content")
            .run();
        output.assert_code(1).assert_lines(&["{}"]);
    }
}

#[test]
fn a_wrong_expression_is_refused_and_one_that_never_matches_is_named() {
    let server = Server::always(xml("<a/>"));
    let select = |source: &str| enrich(&["-n", &server.url("/"), "--select", source]).run();
    select("xpath:b[matches(., 'x')]").assert_refused("unknown function: matches");
    assert_eq!(server.count(), 0);
    select("xpath:tilte")
        .assert_code(0)
        .assert_lines(&["null"])
        .assert_stderr_has("xpath:tilte");
}

/// Absolute, and with no name that needs a namespace, so that xmllint reads them as we do.
const COMPARED: &str = "
    /rss/channel/title ; /rss/channel/item[1]/link ; //item[last()]/*[position() < 3] ; /rss//category/@domain
    //*[local-name() = 'title'] ; //*[name() = 'dc:date'] ; //*[local-name() = 'link'][@rel = 'alternate']/@href
    //*[contains(., 'Mark')][not(*)] ; (//*[@*])[2]/@* ; (//text()[normalize-space()])[last()] ; //comment() ; //@xml:lang
    (//*[not(*)])[2]/following-sibling::*[1] ; (//*[not(*)])[last()]/preceding::*[2] ; /rss//link | /rss//title ; //missing
    count(//*) ; count(//@*) ; count(//node()) ; count(//*[lang('en')]) ; count((//*)[last()]/ancestor-or-self::*)
    count((//*)[3]/following::*) ; count(/*/namespace::*) ; count(//*/..) ; count(/*/descendant::*[2]/self::*)
    sum(//width | //height) ; //ttl * 2 - 7 mod 4 ; round(//ttl div 7) ; floor(-1.5) + ceiling(1.2) ; string-length(/)
    //width > //height ; //ttl = 60 or //missing != 1 ; starts-with(name(/*), 'r') ; boolean(/*/@version)
    name((//*)[last()]) ; namespace-uri((//*)[last()]) ; normalize-space(/) ; substring(normalize-space(/), 1.5, 2.6)
    translate(/rss//title, 'ael', 'AE') ; concat(substring-before(/rss//link, ':'), '|', substring-after(/rss//link, '//'))";

#[test]
#[ignore = "needs the public test data"]
fn public_data_feeds_agree_with_xmllint() {
    let expressions: Vec<_> = COMPARED.trim().split([';', '\n']).map(str::trim).collect();
    let feeds: Vec<_> = std::fs::read_dir(public_data("feeds"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(feeds.len() >= 4);
    for feed in feeds {
        let xmllint = |expression: String| {
            // XPath joins CDATA to the text around it, which xmllint does only when asked.
            let output = Command::new("xmllint")
                .args(&["--nonet", "--nocdata", "--xpath", &expression])
                .arg(&feed)
                .run();
            output
                .assert_code(0)
                .text()
                .strip_suffix('\n')
                .unwrap()
                .to_owned()
        };
        let found = results(xml(std::fs::read(&feed).unwrap()), &expressions);
        for (expression, found) in expressions.iter().zip(found) {
            let context = format!("{}: {expression}", feed.display());
            match found {
                Value::Null => assert_eq!(
                    xmllint(format!("boolean({expression})")),
                    "false",
                    "{context}"
                ),
                Value::Array(texts) => {
                    assert_eq!(
                        xmllint(format!("count({expression})")),
                        texts.len().to_string(),
                        "{context}"
                    );
                    for (text, position) in texts.iter().zip(1..) {
                        assert_eq!(
                            *text,
                            xmllint(format!("string(({expression})[{position}])")),
                            "{context}"
                        );
                    }
                }
                Value::String(text) => {
                    assert_eq!(text, xmllint(format!("string({expression})")), "{context}")
                }
                other => assert_eq!(
                    other.to_string(),
                    xmllint(format!("string({expression})")),
                    "{context}"
                ),
            }
        }
    }
}

#[test]
#[ignore = "needs the public test data"]
fn public_data_feeds_read_with_short_paths() {
    for (feed, expression, expected) in [
        ("atom10.xml", "entry/author/name", "Mark Pilgrim"),
        ("rss20.xml", "channel/item[1]/title", "First item title"),
        ("rss20dc.xml", "channel/item/dc:subject", "Quotes"),
        ("euc-kr.xml", "channel/title", "년"),
    ] {
        let body = std::fs::read(public_data("feeds").join(feed)).unwrap();
        assert_eq!(results(xml(body), &[expression]), [expected]);
    }
}

#[test]
fn a_login_form_is_not_the_empty_last_page() {
    const FORM: &str = "<form><INPUT name=p type='password'></form>";
    let site = |on_every_page: &'static str, last: &'static str| {
        Server::start(move |request| {
            let content = match request.query("page").unwrap().as_str() {
                page @ ("1" | "2") => format!("<table><tr><td>{page}</table>"),
                _ => last.to_owned(),
            };
            Reply::bytes("text/html", format!("<html>{on_every_page}{content}"))
        })
    };
    let run = |server: &Server, flags: &[&str]| {
        enrich(&["-n", &server.url("/?page=${@page}")])
            .args(flags)
            .run()
    };
    let (split, joined) = (["--split", "xpath://tr"], ["--set", "rows=xpath://tr"]);
    for flags in [split, joined] {
        run(&site("", "No more"), &flags).assert_code(0);
        run(&site("", FORM), &flags)
            .assert_code(1)
            .assert_stderr_has("page 3 has");
    }
    let with_form = site(FORM, "No more");
    run(&with_form, &joined).assert_code(0);
    let ended = [&split[..], &["--miss-when", r#"test("No more")"#]].concat();
    assert_eq!(run(&with_form, &ended).assert_code(0).lines().len(), 2);
}
