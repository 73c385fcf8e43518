//! A secret reaches its server, and nothing that enrich prints or stores.

use serde_json::json;

use super::{look_up, record};
use crate::support::{ClosedPort, Command, Output, Reply, Request, Scratch, Server, enrich};

/// Any spelling of it holds one of these halves, whatever is done to the characters between them.
const SECRET: &str = "s3cr3tAAA/+ \"é&=BBBs3cr3t";

#[track_caller]
fn assert_no_secret(output: &Output) {
    output
        .assert_nowhere("s3cr3tAAA")
        .assert_nowhere("BBBs3cr3t");
}

fn with_every_output(command: Command) -> Command {
    command
        .args(&[
            "-v",
            "--retries",
            "1",
            "--error-key",
            "err",
            "--log",
            "log",
            "--stats",
            "stats",
        ])
        .env("KEY", SECRET)
        .lines(&[record("a")])
}

/// An error page that shows the request as it came, decoded, and inside JSON.
fn echoed(request: &Request) -> Reply {
    let decoded = percent_encoding::percent_decode_str(&request.target).decode_utf8_lossy();
    let credentials = ["X-Api-Key", "X-Plain", "Cookie", "Authorization"]
        .map(|name| request.header(name).unwrap_or_default())
        .concat();
    let as_json = serde_json::json!([credentials, decoded]);
    Reply::text(format!(
        "denied {credentials}{} {} {as_json} {decoded}",
        request.text(),
        request.target
    ))
    .with_status(500)
}

#[test]
fn secrets_come_from_the_environment_or_a_file_less_a_final_newline() {
    let server = Server::echo();
    enrich(&[
        "-n",
        &server.url("/${SECRETS_ENV:HOOK}?q=${SECRETS_ENV:HOOK}"),
        "-H",
        "A: ${SECRETS_FILE:unix}",
        "-H",
        "B: ${SECRETS_FILE:windows}",
    ])
    .env("HOOK", "T0/B0 x\n")
    .file("unix", "from-unix\n")
    .file("windows", "\u{feff}from-windows\r\n")
    .run()
    .assert_code(0);
    let request = server.only_request();
    assert_eq!(request.target, "/T0/B0%20x?q=T0%2FB0%20x");
    assert_eq!(
        [request.header("A"), request.header("B")],
        [Some("from-unix"), Some("from-windows")]
    );
}

#[test]
fn a_missing_or_empty_secret_is_refused_by_name() {
    let server = Server::never_called();
    for (secret, name) in [
        ("ENV:UNSET", "UNSET"),
        ("ENV:EMPTY", "EMPTY"),
        ("FILE:absent", "absent"),
        ("FILE:blank", "blank"),
    ] {
        let header = format!("X-Key: ${{SECRETS_{secret}}}");
        look_up(&server)
            .args(&["-H", &header])
            .env("EMPTY", "")
            .file("blank", "\n")
            .lines(&[record("a")])
            .run()
            .assert_refused(name);
    }
}

#[test]
fn a_secret_that_looks_like_a_placeholder_is_text() {
    let server = Server::echo();
    look_up(&server)
        .args(&["-H", "X-Key: ${SECRETS_ENV:KEY}"])
        .env("KEY", "${.k}")
        .lines(&[record("a")])
        .run()
        .assert_code(0);
    assert_eq!(server.only_request().header("X-Key"), Some("${.k}"));
}

#[test]
fn a_secret_is_masked_wherever_it_was_written() {
    let literal = format!("X-Api-Key: {SECRET}");
    let literal_pair = format!("access_token={SECRET}");
    let cases: [(&str, &[&str]); 12] = [
        ("/${SECRETS_ENV:KEY}/${.k}", &[]),
        ("/${.k}?q=${SECRETS_ENV:KEY}", &[]),
        ("/${.k}?apikey=s3cr3tAAA%2FBBBs3cr3t&x=1", &[]),
        ("/${.k}", &["--query", &literal_pair]),
        ("/${.k}", &["--form", &literal_pair]),
        ("/${.k}", &["-H", "X-Plain: ${SECRETS_ENV:KEY}"]),
        ("/${.k}", &["-H", &literal]),
        ("/${.k}", &["-H", "Cookie: session=s3cr3tAAA"]),
        ("/${.k}", &["-H", "Authorization: Token s3cr3tAAA"]),
        ("/${.k}", &["--bearer", "s3cr3tAAA"]),
        ("/${.k}", &["--body", r#"{"p":"${SECRETS_ENV:KEY}"}"#]),
        ("/${.k}", &["--form", "p=${SECRETS_ENV:KEY}"]),
    ];
    for (path, args) in cases {
        let server = Server::start(echoed);
        let command = || with_every_output(enrich(&[&server.url(path), "-s", "r"]).args(args));
        assert_no_secret(
            command()
                .args(&["--fail-on", "500"])
                .run()
                .assert_code(1)
                .assert_stderr_has("denied"),
        );
        assert_no_secret(command().arg("--dry-run").run().assert_code(0));
        let request = server.only_request();
        assert!(
            format!("{request:?}{}", request.text()).contains("s3cr3tAAA"),
            "{request:?}"
        );
    }
}

#[test]
fn a_filtered_secret_is_masked_too() {
    let server = Server::start(echoed);
    let output =
        with_every_output(look_up(&server).args(&["-H", "X-Plain: ${SECRETS_ENV:KEY|base64}"]))
            .run();
    output
        .assert_code(1)
        .assert_nowhere(&server.requests()[0].header("X-Plain").unwrap()[..12]);
}

#[test]
fn a_token_echoed_without_what_surrounds_it_is_masked() {
    let server = Server::always(Reply::text("no such token: s3cr3tAAA.").with_status(401));
    let headers = [
        "Authorization: Bearer s3cr3tAAA",
        "Authorization: SSWS s3cr3tAAA",
        "Authorization: Token token=\"s3cr3tAAA\"",
        "X-Plain: ${SECRETS_ENV:PADDED}",
    ];
    for header in headers {
        let output = with_every_output(look_up(&server).args(&["-H", header]))
            .env("PADDED", " s3cr3tAAA ")
            .run();
        assert_no_secret(output.assert_code(1).assert_stderr_has("no such token"));
    }
}

#[test]
fn a_secret_is_masked_in_the_spellings_that_servers_echo() {
    let spellings = [
        "s3cr3tAAA%2f%2b%20%22%c3%a9%26%3dBBBs3cr3t",
        "s3cr3tAAA%2F%2B+%22%C3%A9%26%3DBBBs3cr3t",
        r#"s3cr3tAAA\/+ \"\u00e9&=BBBs3cr3t"#,
        r#"s3cr3tAAA/+ \"é\u0026=BBBs3cr3t"#,
        "s3cr3tAAA/+ &quot;é&amp;=BBBs3cr3t",
    ];
    for spelling in spellings {
        let server = Server::always(Reply::text(format!("bad key {spelling}")).with_status(400));
        let output =
            with_every_output(look_up(&server).args(&["--query", "q=${SECRETS_ENV:KEY}"])).run();
        assert_no_secret(output.assert_code(1).assert_stderr_has("bad key"));
    }
}

#[test]
fn an_excerpt_is_never_cut_in_the_middle_of_a_secret() {
    let server = Server::start(|request| {
        Reply::text("x".repeat(request.last_segment().parse().unwrap()) + SECRET).with_status(400)
    });
    look_up(&server)
        .args(&["-H", "X-Plain: ${SECRETS_ENV:KEY}", "--error-key", "err"])
        .args(&["--fail-on", "400"])
        .env("KEY", SECRET)
        .lines(&super::records((0..5000).step_by(13)))
        .run()
        .assert_code(1)
        .assert_nowhere("s3cr");
}

#[test]
fn the_url_and_file_name_facts_are_masked() {
    let server = Server::start(|request| match request.target.strip_prefix("/old") {
        Some(rest) => Reply::redirect(302, format!("/new{rest}")),
        None => Reply::json("1"),
    });
    for start in ["/old", "/new"] {
        let url = server.url(start) + "/${SECRETS_ENV:KEY}?q=${SECRETS_ENV:KEY}";
        let output =
            with_every_output(enrich(&[&url, "--set", "u=@url", "--set", "f=@filename"])).run();
        assert_no_secret(output.assert_code(0));
        assert!(output.text().contains(&server.url("/new/")), "{output}");
    }
}

#[test]
fn a_url_that_is_a_secret_is_used_and_not_shown() {
    let server = Server::start(echoed);
    let output = enrich(&["-n", "-v", "-X", "POST", "${SECRETS_ENV:HOOK}"])
        .env("HOOK", server.url("/hooks/s3cr3tAAA?x=BBBs3cr3t"))
        .run();
    assert_no_secret(output.assert_code(1));
    assert_eq!(server.targets(), ["/hooks/s3cr3tAAA?x=BBBs3cr3t"]);
}

#[test]
fn connection_errors_and_usage_errors_show_no_secret() {
    let port = ClosedPort::new();
    assert_no_secret(
        with_every_output(enrich(&[&port.url("/?q=${SECRETS_ENV:KEY}")]))
            .run()
            .assert_code(1),
    );
    let wrong: [&[&str]; 5] = [
        &[&port.url("/${.k?token=s3cr3tAAA")],
        &[
            "--dry-run",
            "http://user:s3cr3tAAA@127.0.0.1:99999/?token=BBBs3cr3t",
        ],
        &[&port.url("/"), "-H", "X-Api-Key s3cr3tAAA"],
        &[&port.url("/"), "-H", "X-Api-Key: s3cr3tAAA${"],
        &[&port.url("/"), "-H", "X-A: ${SECRETS_ENV:LINES}"],
    ];
    for args in wrong {
        assert_no_secret(
            enrich(args)
                .env("LINES", "s3cr3tAAA\nBBBs3cr3t")
                .lines(&["{}"])
                .run()
                .assert_code(2),
        );
    }
}

#[test]
fn a_record_s_value_under_a_secret_sounding_name_is_shown() {
    let server = Server::always(Reply::status(400));
    enrich(&[&server.url("/q?key=${.k}")])
        .lines(&[record("visible")])
        .run()
        .assert_code(1)
        .assert_stderr_has("key=visible");
}

#[test]
fn masking_never_alters_a_record_or_an_answer() {
    let server = Server::echo();
    look_up(&server)
        .args(&["-H", "X-Auth-Mode: plain"])
        .lines(&[record("plain")])
        .run()
        .assert_lines(&[super::enriched("plain")]);
}

#[test]
fn a_secret_that_the_server_read_as_latin_1_is_masked() {
    let echo = r#"{"a":"p\u00c3\u00a4ss-geheim","b":"pÃ¤ss-geheim"}"#;
    let server = Server::always(Reply::json(echo).with_status(400));
    enrich(&[&server.url("/"), "-n", "-H", "X: ${SECRETS_ENV:S}"])
        .env("S", "päss-geheim")
        .run()
        .assert_stderr_has(r#"{"a":"***","b":"***"}"#);
}

const TOKEN: &str = "tok3n-value";

fn with_token(server: &Server, flags: &[&str]) -> Command {
    enrich(&[&server.url("/"), "--bearer", TOKEN]).args(flags)
}

#[test]
fn a_download_keeps_its_bytes_and_stderr_says_so() {
    // The long body has the token across two of the blocks in which a file is searched.
    for padding in [0, (512 << 10) - 4] {
        let body = format!("{}{TOKEN}", "x".repeat(padding));
        let server = Server::always(Reply::bytes("application/octet-stream", &body));
        for flags in [
            &["-n", "-o", "file"][..],
            &["-o", "file"],
            &["--save", "file"],
        ] {
            let output = with_token(&server, flags).lines(&[record("a")]).run();
            output
                .assert_code(0)
                .assert_stderr_has("1 got a body that holds a credential")
                .assert_stderr_lacks(TOKEN);
            assert_eq!(output.dir.read("file"), body);
            enrich(&[&server.url("/"), "--bearer", "another-token"])
                .args(flags)
                .lines(&[record("a")])
                .run()
                .assert_stderr_empty();
        }
    }
}

#[test]
fn the_expression_of_a_split_sees_no_credential() {
    let server = Server::always(Reply::json(json!({"items": [{"echo": TOKEN}]})));
    with_token(&server, &["-n", "--split", ".items[].echo | ascii_upcase"])
        .run()
        .assert_lines(&[r#""***""#]);
}

#[test]
fn an_earlier_step_sees_a_credential_only_for_what_a_later_request_needs() {
    let server = Server::always(Reply::json(json!({"echo": TOKEN})));
    let set = json!({"shown": ".echo | ascii_upcase", "!metadata a": ".echo[:5]"});
    let steps = json!([
        {"type": "http", "settings": {"options": {"url": server.url("/"), "set": set}}},
        {"type": "copy", "settings": {"key": "!metadata a", "set_key": "!metadata b"}},
        {"type": "copy", "settings": {"key": "shown", "set_key": "copied"}},
        {"type": "http", "settings": {"options": {
            "url": server.url("/${!metadata b}"), "set": {"status": "@status"}
        }}},
    ]);
    enrich(&["-n", "--config", "c.json", "--bearer", TOKEN])
        .file("c.json", steps.to_string())
        .run()
        .assert_lines(&[r#"{"shown":"***","copied":"***","status":200}"#]);
    assert_eq!(server.targets(), ["/", "/tok3n"]);
}

#[test]
fn a_step_that_sends_nothing_does_not_bring_a_credential_past_the_mask() {
    let server = Server::always(Reply::json(json!({"echo": TOKEN, "list": [TOKEN]})));
    let url = server.url("/");
    let upcase = json!({"jq": "[.. | strings | ascii_upcase]"});
    for steps in [
        json!([{"url": url, "set": {"a": ".echo"}}, upcase]),
        json!([{"url": url, "set": {"a": ".echo"}}, {"copy": "[.a[1:]]"}]),
        json!([{"url": url, "select": "{echo}"}, upcase]),
        json!([{"url": url, "split": ".list"}, upcase]),
        json!([{"url": url, "split": ".list", "set_key": "a"}, upcase]),
    ] {
        let output = enrich(&["-n", "--config", "c.json", "--bearer", TOKEN])
            .file("c.json", steps.to_string())
            .run();
        assert!(output.assert_code(0).text().contains("**\"]"), "{output}");
    }
}

#[test]
fn a_placeholder_of_any_length_is_masked_in_messages_and_from_eight_in_records() {
    for (secret, in_record) in [("7", "7"), ("q7x7q7x", "q7x7q7x"), ("q7x7q7x7", "***")] {
        let run = |status| {
            let server = Server::always(Reply::json(json!([secret])).with_status(status));
            enrich(&["-n", "--select", ".[0]", "-r"])
                .arg(server.url("/?api_key=${SECRETS_ENV:K}"))
                .env("K", secret)
                .run()
        };
        run(400).assert_stderr_has(r#"["***"]"#);
        run(200).assert_lines(&[in_record]);
    }
}

#[test]
fn an_answer_that_has_the_word_of_a_short_literal_is_cached() {
    let server = Server::always(Reply::json(r#"{"name":"a"}"#));
    let dir = Scratch::new();
    for _ in 0..2 {
        dir.enrich(&["-n", &server.url("/?sortKey=name"), "--select", ".name"])
            .args(&["--cache", "c", "--cache-ttl", "1d"])
            .run()
            .assert_lines(&[r#""a""#])
            .assert_stderr_empty();
    }
    assert_eq!(server.count(), 1);
}
