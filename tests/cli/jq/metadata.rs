//! `$metadata`.

use serde_json::{Value, json};

use crate::support::{Command, Output, Reply, Scratch, Server, enrich};

const TOKEN: &str = "T0KEN-OF-THE-LOGIN-4711";

fn step(kind: &str, settings: Value) -> Value {
    json!({"type": kind, "settings": settings})
}

fn configured(steps: &[Value]) -> Command {
    enrich(&["--config", "c.json"]).file("c.json", json!(steps).to_string())
}

/// A step that keeps the record's `m` in metadata, under the same name.
fn keep() -> Value {
    step("copy", json!({"key": "m", "set_key": "!metadata m"}))
}

#[test]
fn it_is_the_records_own_and_is_empty_until_something_is_set() {
    let query = step("jq", json!({"options": {"query": "$metadata"}}));
    configured(&[keep(), query])
        .lines(&["{}", r#"{"m":1}"#, "{}", r#"{"m":2}"#])
        .run()
        .assert_code(0)
        .assert_lines(&["{}", r#"{"m":1}"#, "{}", r#"{"m":2}"#]);
}

#[test]
fn a_key_reads_it_as_it_reads_the_input() {
    for (key, expected) in [
        ("$metadata.m.a", "1"),
        ("$metadata.m.list[1] + .n", "13"),
        ("$metadata.m.id.host", r#""h""#),
        ("$metadata.m.a.under", "null"),
        ("[$metadata.m.a.under?]", "[]"),
        ("$metadata[.name].a", "1"),
        ("{$metadata} | .metadata | keys", r#"["m"]"#),
        (".m.list | map(. + $metadata.m.a)", "[3,4]"),
        ("{m: 5} as $metadata | $metadata.m", "5"),
        ("{metadata: {m: 5}} as {$metadata} | $metadata.m", "5"),
        (
            "reduce {m: 5} as $metadata ($metadata.m.a; . + $metadata.m)",
            "6",
        ),
        ("def f($metadata): $metadata.m; f({m: 5})", "5"),
    ] {
        let read = step("copy", json!({"key": format!("[{key}]")}));
        configured(&[keep(), read])
            .lines(&[r#"{"m":{"a":1,"list":[2,3],"id.host":"h"},"n":10,"name":"m"}"#])
            .run()
            .assert_code(0)
            .assert_lines(&[format!("[{expected}]")]);
    }
}

#[test]
fn a_condition_on_it_alone_works_on_any_line() {
    let keep_line = step("copy", json!({"set_key": "!metadata line"}));
    let when = r#"$metadata.line | startswith("drop")"#;
    configured(&[keep_line.clone(), step("drop", json!({"when": when}))])
        .stdin(b"[stay]\ndrop me\n{not json\n\xff\n")
        .run()
        .assert_code(0)
        .assert_stdout(b"[stay]\n{not json\n\xff\n");
    let when = r#"$metadata.line == "a b""#;
    let set = json!({"when": when, "set_key": "n", "options": {"value": 1}});
    configured(&[keep_line, step("insert", set)])
        .lines(&["a b"])
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"data":"a b","n":1}"#]);
}

#[test]
fn every_kind_of_placeholder_reads_it() {
    let server = Server::start(|request| match request.target.ends_with("=10") {
        true => Reply::json("[1]"),
        false => Reply::json("[]"),
    });
    let url = server.url("/${$metadata.m}/${data | . + $metadata.m}?at=${$metadata.m * $page}");
    let options = json!({"url": url, "while": "length > 0"});
    let ask = json!({"key": "n", "set_key": "r", "options": options});
    configured(&[keep(), step("http", ask)])
        .lines(&[r#"{"m":10,"n":1}"#, r#"{"m":30,"n":1}"#])
        .run()
        .assert_code(0);
    assert_eq!(
        server.sorted_targets(),
        ["/10/11?at=10", "/10/11?at=20", "/30/31?at=30"]
    );
}

#[test]
fn a_constant_of_that_name_wins() {
    let server = Server::always(Reply::json("{}"));
    enrich(&[&server.url("/${$metadata.a}"), "--set", "r=$metadata.a"])
        .args(&["--argjson", "metadata", r#"{"a":7}"#])
        .args(&["--when", "$metadata.a == .n"])
        .lines(&[r#"{"n":7}"#, r#"{"n":8}"#])
        .run()
        .assert_code(0)
        .assert_lines(&[r#"{"n":7,"r":7}"#, r#"{"n":8}"#]);
    assert_eq!(server.targets(), ["/7"]);
}

#[test]
fn it_is_refused_where_there_is_no_one_record() {
    let server = Server::never_called();
    for flags in [
        &["--set", "a=$metadata.a"][..],
        &["--select", "$metadata"],
        &["--merge", "{$metadata}"],
        &["--miss-when", "$metadata.a"],
        &["--retry-when", "$metadata.a"],
        &["--next", "$metadata.a"],
        &["--split", "$metadata.a"],
        &["--records", "$metadata.a"],
        &["--batch", "2", "--body", "${batch | . + $metadata.a}"],
    ] {
        enrich(&[&server.url("/")])
            .args(flags)
            .run()
            .assert_refused("$metadata can be read only in an expression on a record");
    }
}

#[test]
fn a_token_that_is_read_from_it_makes_a_login() {
    let into_record = json!({"options": {"query": ".t = $metadata.login.token"}});
    for (between, bearer) in [
        (None, "${$metadata.login.token}"),
        (None, "${$metadata | .login.token}"),
        (None, "${data | $metadata.login.token}"),
        (Some(step("jq", into_record)), "${.t}"),
    ] {
        let login = Server::always(Reply::json(json!({"token": TOKEN})));
        let api = Server::start(|request| {
            Reply::json(json!({"bad": request.header("Authorization")})).with_status(400)
        });
        let log_in = json!({"set_key": "!metadata login", "options": {"url": login.url("/")}});
        let ask = json!({"set_key": "r", "options": {"url": api.url("/"), "bearer": bearer}});
        let mut steps = vec![step("http", log_in)];
        steps.extend(between);
        steps.push(step("http", ask));
        let dir = Scratch::new();
        dir.write("c.json", json!(steps).to_string());
        for _ in 0..2 {
            dir.enrich(&["--config", "c.json"])
                .args(&["--cache", "cache.db", "--cache-ttl", "1d", "-v"])
                .lines(&["{}"])
                .run()
                .assert_stderr_has("400")
                .assert_nowhere(TOKEN);
        }
        assert_eq!(login.count(), 2, "{bearer}");
        let sent = format!("Bearer {TOKEN}");
        assert_eq!(api.requests()[0].header("Authorization"), Some(&*sent));
    }
}

/// Logs in, and then asks `api` for two pages with this bearer token.
fn pages_after_login(api: &str, bearer: &str) -> Output {
    let login = Server::always(Reply::json(json!({"token": TOKEN})));
    let log_in = json!({"set_key": "!metadata login", "options": {"url": login.url("/")}});
    let options =
        json!({"url": format!("{api}/?p=${{@page}}"), "bearer": bearer, "while": "$page < 2"});
    let ask = json!({"set_key": "r", "options": options});
    configured(&[step("http", log_in), step("http", ask)])
        .arg("-v")
        .lines(&["{}"])
        .run()
}

#[test]
fn a_token_is_masked_though_its_placeholder_reads_the_page() {
    for status in [200, 400] {
        let api = Server::start(move |request| {
            Reply::json(json!([request.header("Authorization")])).with_status(status)
        });
        let output = pages_after_login(&api.url(""), r#"${"\($metadata.login.token)-\($page)"}"#);
        output.assert_nowhere(TOKEN);
        assert!(format!("{}{}", output.text(), output.stderr).contains("Bearer ***"));
        let sent = format!("Bearer {TOKEN}-1");
        assert_eq!(api.requests()[0].header("Authorization"), Some(&*sent));
    }
}

#[test]
fn a_placeholder_that_fails_on_a_token_does_not_quote_it() {
    for bearer in [
        "${$metadata.login.token + $page}",
        "${$metadata.login.token + 1}",
        "${data | $metadata.login.token + 1}",
    ] {
        pages_after_login("http://127.0.0.1:9", bearer)
            .assert_code(1)
            .assert_stderr_has("$metadata.login.token + ")
            .assert_nowhere(TOKEN);
    }
}

#[test]
fn an_answer_in_another_place_of_it_is_no_login() {
    let server = Server::always(Reply::json("1"));
    let first = json!({"set_key": "!metadata other", "options": {"url": server.url("/first")}});
    let options = json!({"url": server.url("/second"), "bearer": "${$metadata.m}"});
    let second = json!({"set_key": "r", "options": options});
    let dir = Scratch::new();
    let steps = json!([keep(), step("http", first), step("http", second)]);
    dir.write("c.json", steps.to_string());
    for _ in 0..2 {
        dir.enrich(&["--config", "c.json"])
            .args(&["--cache", "cache.db", "--cache-ttl", "1d"])
            .lines(&[r#"{"m":"mine"}"#])
            .run()
            .assert_code(0);
    }
    assert_eq!(server.targets(), ["/first", "/second"]);
}

#[test]
fn an_error_does_not_show_a_credential_in_it() {
    let server = Server::always(Reply::json(json!({"auth": TOKEN})));
    let options = json!({"url": server.url("/"), "bearer": TOKEN});
    let ask = step(
        "http",
        json!({"set_key": "!metadata r", "options": options}),
    );
    let when = "$metadata.r.auth | lower | tonumber";
    configured(&[ask, step("drop", json!({"when": when}))])
        .lines(&["{}"])
        .run()
        .assert_code(1)
        .assert_stderr_has("***")
        .assert_nowhere(&TOKEN.to_lowercase());
}
