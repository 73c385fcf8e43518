//! Expressions on the record, and constants.

use serde_json::json;

use super::query;
use crate::support::{Reply, Scratch, Server, enrich};

#[test]
fn a_computed_value_is_escaped_for_its_place_and_no_output_is_a_gap() {
    let server = Server::echo();
    let url = server.url(r#"/${.email | trim | lower | md5}/${"\(.a)/{\(.n + 1)}" | trim}?t=${.tags[] | select(. != "x")}"#);
    let body = r#"{"all":${{n, tags} | .n += 1},"text":"${.tags | tojson}"}"#;
    let output = enrich(&[&url, "--lookup", "--body", body, "-s", "r"])
        .lines(&[
            r#"{"email":" A ","a":"?","n":1,"tags":["x","&"]}"#,
            r#"{"a":1,"n":1,"tags":["y"]}"#,
            r#"{"email":"a","a":1,"n":1,"tags":[]}"#,
            r#"{"email":"a","a":1,"n":1,"tags":[1,2]}"#,
        ])
        .run();
    output
        .assert_code(1)
        .assert_stderr_has("2 skipped")
        .assert_stderr_has("several outputs")
        .assert_stderr_has("[...]");
    let request = server.only_request();
    assert_eq!(
        request.target,
        "/0cc175b9c0f1b6a831c399e269772661/%3F%2F%7B2%7D?t=%26"
    );
    assert_eq!(
        request.json(),
        json!({"all": {"n": 2, "tags": ["x", "&"]}, "text": r#"["x","&"]"#})
    );
}

#[test]
fn keys_and_bodies_are_expressions_too() {
    let server = Server::echo();
    for key in [".message | refang | ips", ".list[]"] {
        enrich(&[&server.url("/${data}"), "-k", key, "--each", "--set", "r=.key"])
            .lines(&[r#"{"message":"192[.]0[.]2[.]1:80 to [2001:db8::1]:443","list":["192.0.2.1","2001:db8::1"]}"#])
            .run()
            .assert_code(0)
            .records()
            .iter()
            .for_each(|record| assert_eq!(record["r"], record["list"]));
    }
    let server = Server::echo();
    enrich(&[&server.url("/${data | host}"), "--body-key", "{line: .}"])
        .lines(&["Ann <ann@Example.COM>"])
        .run()
        .assert_code(0);
    let request = server.only_request();
    assert_eq!(
        (request.path(), request.json()),
        ("/example.com", json!({"line": "Ann <ann@Example.COM>"}))
    );
}

#[test]
fn a_batch_can_be_reshaped_into_json_lines() {
    let server = Server::always(Reply::status(200));
    let url = server.url("/?ids=${batch | map(.id)}");
    enrich(&[
        &url,
        "--batch",
        "9",
        "--body",
        "${batch | map({index: {}}, .) | ndjson}",
    ])
    .lines(&[r#"{"id":1.10}"#, r#"{"id":"a\n"}"#])
    .run()
    .assert_code(0);
    let request = server.only_request();
    assert_eq!(
        request.text(),
        "{\"index\":{}}\n{\"id\":1.10}\n{\"index\":{}}\n{\"id\":\"a\\n\"}\n"
    );
    assert_eq!(
        (&*request.target, request.header("Content-Type")),
        ("/?ids=1.10,a%0A", Some("application/x-ndjson"))
    );
}

#[test]
fn constants_are_text_and_a_url_may_start_with_one() {
    let server = Server::echo();
    let command = || {
        enrich(&[
            "${$base}/v1/${$limits.name}",
            "--arg",
            "base",
            &server.origin(),
            "--rawfile",
            "prompt",
            "prompt.txt",
            "--argjson",
            "limits",
            r#"{"name":"a b","n":2}"#,
        ])
        .args(&[
            "--bearer",
            "${SECRETS_ENV:T}",
            "--when",
            ".n > $limits.n",
            "--body",
            r#"{"text":"${$prompt} ${.n}","most":${$limits.n}}"#,
        ])
        .file("prompt.txt", "Say \"${.n}\"\n")
        .env("T", "t0ken")
        .lines(&[r#"{"n":2}"#, r#"{"n":3}"#])
    };
    assert_eq!(
        command().arg("--dry-run").run().records()[0]["url"],
        server.url("/v1/a%20b")
    );
    command().run().assert_code(0);
    assert_eq!(
        server.only_request().json(),
        json!({"text": "Say \"${.n}\"\n 3", "most": 2})
    );
}

#[test]
fn constants_are_part_of_cache_keys_and_checkpoints() {
    let (dir, server) = (
        Scratch::new(),
        Server::start(|request| Reply::json(request.text())),
    );
    let command = |plus| {
        dir.enrich(&[
            &server.url("/"),
            "--argjson",
            "plus",
            plus,
            "--lookup",
            "-k",
            "k",
            "-s",
            "r",
            "--cache",
            "c.db",
            "--cache-ttl",
            "1d",
        ])
        .args(&[
            "--batch",
            "9",
            "--batch-match",
            "position",
            "--body",
            "${batch | map(. + $plus)}",
        ])
        .lines(&[r#"{"k":1}"#])
    };
    for (plus, sum) in [("1", 2), ("5", 6), ("1", 2)] {
        command(plus)
            .run()
            .assert_lines(&[json!({"k": 1, "r": sum}).to_string()]);
    }
    assert_eq!(server.count(), 2);
    command("1")
        .args(&["-o", "out", "--resume"])
        .run()
        .assert_code(0);
    command("5")
        .args(&["-o", "out", "--resume"])
        .run()
        .assert_refused("changed");
}

#[test]
fn what_was_a_path_still_is() {
    let server = Server::echo();
    let record = r#"{"length":1,"content-type":2,"First Name":3,"a":{"b/c":4,"@id":5},"größe":6}"#;
    let url = server.url(
        "/${length}${.content-type|lower}${First Name}${.a.b/c}${a.@id}${.größe}${.x|or:it's \"7}",
    );
    enrich(&[&url])
        .lines(&[record])
        .run()
        .assert_lines(&[r#"{"key":"123456it's \"7"}"#]);
}

#[test]
fn an_expression_that_cannot_mean_what_it_says_is_refused_with_its_place() {
    let server = Server::never_called();
    for (args, message) in [
        (
            ["--set", "a=.a | lenght"],
            "no function `lenght` (a member of that name is .lenght) at column 6",
        ),
        (["--set", "a={a: }"], "at column 5"),
        (["--set", "a=.a | map(.b"], "closing parenthesis"),
        (["--set", "a=.l.#.b"], "comment"),
        (["--set", "a=.content-type | tostring"], "subtract"),
        (["--select", "a|x"], "no function"),
        (["--select", "l.@reverse"], "GJSON"),
        (["--select", "chi*"], "expected"),
        (["--when", ".a = 1"], "=="),
        (["--when", "$status == 1"], "not known here"),
        (["--when", "$ENV.HOME"], "not defined"),
        (["--when", "env.HOME"], "no function `env`"),
        (["--when", "input_filename"], "no function"),
        (["--when", "halt"], "no function"),
        (["--when", "import \"a\" as $d; 1"], "expected"),
        (["--retry-when", "$record.a"], "share"),
        (
            ["-H", "A: ${SECRETS_ENV:PATH | sha256}"],
            "only the filters",
        ),
        (["--set-key", "."], "--merge"),
    ] {
        enrich(&[&server.url("/${.k}")])
            .args(&args)
            .lines(&["{}"])
            .run()
            .assert_refused(message);
    }
}

#[test]
fn our_own_functions() {
    for (function, input, output) in [
        (
            "sha1",
            json!("a"),
            json!("86f7e437faa5a7fce15d1ddcb9eaeaea377667b8"),
        ),
        (
            "sha256",
            json!(1),
            json!("6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b"),
        ),
        (
            "trim | lower | sha256 | host | ips | refang | base64 | json",
            json!(null),
            json!(null),
        ),
        (
            "[base64, base64url, json]",
            json!("??>?"),
            json!(["Pz8+Pw==", "Pz8-Pw", "\"??>?\""]),
        ),
        (
            "ips",
            json!(
                "src:10.0.0.1:53, 1.2.3.4. v1.2.3.4 1.2.3.4.5 300.1.1.1 12:30:45 aa:bb:cc:dd:ee:ff a::b dst:fe80::1%eth0 ::ffff:1.1.1.1 ::1: x"
            ),
            json!(["10.0.0.1", "1.2.3.4", "fe80::1", "::ffff:1.1.1.1", "::1"]),
        ),
        (
            "map(host)",
            json!([
                "HTTPS://u:p@A.example:8/x@y",
                "a.example/r?u=//b",
                "[::1]:80",
                "::1",
                "1.2.3.4:5",
                "a@b.example.",
                ""
            ]),
            json!([
                "a.example",
                "a.example",
                "::1",
                "::1",
                "1.2.3.4",
                "b.example",
                null
            ]),
        ),
        (
            "refang",
            json!("hXXps[://]a[.]b(dot)c me[at]x"),
            json!("https://a.b.c me@x"),
        ),
    ] {
        query(
            &format!(".v | {function}"),
            &json!({"v": input}).to_string(),
        )
        .assert_lines(&[output.to_string()]);
    }
}

#[test]
fn a_jq_step_makes_an_array_of_several_outputs_and_fails_with_none() {
    query(".a[]", r#"{"a":[12345678901234567890123,1.10]}"#)
        .assert_lines(&["[12345678901234567890123,1.10]"]);
    query(".a[]", r#"{"a":[]}"#)
        .assert_code(1)
        .assert_lines(&[r#"{"a":[]}"#])
        .assert_stderr_has("no output");
}
