//! Files in requests: `-F`, `-T` and `${...|file|base64}`.

use std::os::unix::fs::symlink;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{Reply, Request, Scratch, Server, enrich};

/// Every byte value, over several blocks.
fn content() -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(|| rng.u8(..))
        .take(500_000)
        .collect()
}

fn naming(paths: &[&str]) -> Vec<String> {
    paths
        .iter()
        .map(|path| json!({"p": path}).to_string())
        .collect()
}

/// The body, with `B` for its boundary.
fn form(request: &Request) -> String {
    let content_type = request.header("content-type").unwrap();
    let boundary = content_type.strip_prefix("multipart/form-data; boundary=");
    request.text().replace(boundary.unwrap(), "B")
}

#[test]
fn a_form_has_texts_and_files_and_only_a_written_at_names_a_file() {
    let server = Server::always(Reply::json("1"));
    enrich(&[
        &server.url("/"),
        "-F",
        "f=@${.p}",
        "-F",
        "t=${.t}; x",
        "-H",
        "Content-Type: multipart/form-data",
    ])
    .args(&[
        "-F",
        "g=@\"d/a.png\";type=text/x;charset=utf-8;filename=${.n}",
    ])
    .args(&["-F", "h=@d/a.png;filename=a.bin"])
    .file("d/a.png", "1\r\n")
    .lines(&[r#"{"p":"d/a.png","t":"@d/a.png;type=x","n":"\"\r\né"}"#])
    .run()
    .assert_code(0);
    let field = |rest| format!("--B\r\nContent-Disposition: form-data; name={rest}\r\n");
    let fields = [
        "\"f\"; filename=\"a.png\"\r\nContent-Type: image/png\r\n\r\n1\r\n",
        "\"t\"\r\n\r\n@d/a.png;type=x; x",
        "\"g\"; filename=\"%22%0D%0Aé\"\r\nContent-Type: text/x;charset=utf-8\r\n\r\n1\r\n",
        "\"h\"; filename=\"a.bin\"\r\nContent-Type: image/png\r\n\r\n1\r\n",
    ];
    assert_eq!(
        form(&server.only_request()),
        fields.map(field).concat() + "--B--\r\n"
    );
}

#[test]
fn computed_text_may_be_sent_as_a_file() {
    let server = Server::always(Reply::json("1"));
    enrich(&[
        &server.url("/"),
        "--batch",
        "2",
        "-F",
        r#"file=${batch | join(";type=")};filename=a.csv"#,
    ])
    .lines(&["a", "b"])
    .run()
    .assert_code(0);
    assert!(form(&server.only_request()).contains("filename=\"a.csv\"\r\n\r\na;type=b\r\n--B--"));
}

#[test]
fn the_bytes_go_exactly_and_again_on_a_retry_or_a_redirect() {
    let server = Server::sequence([
        Reply::status(429),
        Reply::redirect(307, "/b"),
        Reply::json("1"),
    ]);
    enrich(&[&server.url("/dir/"), "-T", "${.p};type=image/x"])
        .file("a b", content())
        .lines(&naming(&["a b"]))
        .run()
        .assert_code(0);
    assert_eq!(server.targets(), ["/dir/a%20b", "/dir/a%20b", "/b"]);
    for request in server.requests() {
        assert_eq!(
            (&*request.method, request.header("content-type")),
            ("PUT", Some("image/x"))
        );
        assert_eq!(request.header("content-length"), Some("500000"));
        assert!(request.body == content());
    }
}

#[test]
fn a_file_goes_into_json_as_base64() {
    for content in [content(), Vec::new()] {
        let server = Server::always(Reply::json("1"));
        let body = r#"{"a":${.p|trim|file|base64},"b":"data:${("f")|file|base64}","p":${.p}}"#;
        let command = enrich(&[&server.url("/"), "--json", body]).file("f", &content);
        command.lines(&naming(&["f "])).run().assert_code(0);
        let text = STANDARD.encode(content);
        assert!(
            server.only_request().json()
                == json!({"a": text, "b": format!("data:{text}"), "p": "f "})
        );
    }
}

#[test]
fn a_signature_covers_the_file() {
    let server = Server::always(Reply::json("1"));
    enrich(&[
        "-n",
        &server.url("/f"),
        "-T",
        "f",
        "--aws-sigv4",
        "aws:amz:r:s3",
        "-u",
        "id:key",
    ])
    .file("f", content())
    .run()
    .assert_code(0);
    let hash = hex::encode(Sha256::digest(content()));
    assert_eq!(
        server.only_request().header("x-amz-content-sha256"),
        Some(&*hash)
    );
}

#[test]
fn equal_contents_are_one_lookup_also_in_the_cache_file() {
    let (dir, server) = (Scratch::new(), Server::always(Reply::json("1")));
    let run = |flags: &[&str]| {
        let command = dir.enrich(&[&server.url("/"), "-F", "f=@${.p}", "-s", "v"]);
        command
            .args(flags)
            .lines(&naming(&["a", "b", "c"]))
            .run()
            .assert_code(0);
        server.count()
    };
    let lookup = ["--lookup", "--cache", "cache", "--cache-ttl", "1h"];
    dir.write("a", "1").write("b", "1").write("c", "2");
    assert_eq!([run(&lookup), run(&lookup)], [2, 2]);
    dir.write("a", "3");
    assert_eq!([run(&lookup), run(&[])], [3, 6]);
}

#[test]
fn a_dry_run_shows_the_name_and_the_size() {
    let output = enrich(&[
        "-n",
        "http://127.0.0.1:1/",
        "-F",
        "f=@a.bin",
        "-F",
        "token=sesame-42",
        "--dry-run",
    ])
    .file("a.bin", "12345")
    .run();
    output.assert_code(0).assert_nowhere("sesame");
    assert!(output.text().contains("a.bin: 5 bytes>"), "{output}");
}

#[test]
fn a_record_names_only_plain_files_under_the_folder() {
    let dir = Scratch::new();
    for name in ["out", "up/ok", "up/.env", "up/.git/config"] {
        dir.write(name, "1");
    }
    dir.write("up/key", "short").write(
        "up/notes",
        [content(), "a-long-token-value".into()].concat(),
    );
    symlink("../out", dir.path("up/link")).unwrap();
    symlink("ok", dir.path("up/inner")).unwrap();
    let bodies = [
        &["-F", "f=@up/${.p}"][..],
        &["-T", "${\"up/\" + .p}", "--upload-dir", "up"],
        &[
            "--json",
            "[${\"up/\" + .p|file|base64}]",
            "--upload-dir",
            "up",
        ],
    ];
    for body in bodies {
        let server = Server::always(Reply::json("1"));
        let run = |path| {
            dir.enrich(&[
                &server.url("/x"),
                "--bearer",
                "a-long-token-value",
                "--query",
                "a=${SECRETS_FILE:up/key}",
            ])
            .args(body)
            .lines(&naming(&[path]))
            .run()
        };
        for (path, cause) in [
            ("../out", "outside"),
            ("link", "outside"),
            (".env", "hidden"),
            (".git/config", "hidden"),
            (".", "not a regular file"),
            ("none", "No such file"),
            ("key", "secrets or settings"),
            ("notes", "holds a secret"),
        ] {
            run(path).assert_code(1).assert_stderr_has(cause);
        }
        run("inner").assert_code(0);
        assert_eq!(server.count(), 1);
    }
}

#[test]
fn the_root_is_never_the_default_folder() {
    let (elsewhere, server) = (Scratch::new(), Server::never_called());
    let path = elsewhere.write("f", "1").path("f");
    for template in ["/${.p}", "${.p}"] {
        let command = enrich(&[&server.url("/x"), "-T", template]);
        let output = command.lines(&naming(&[path.to_str().unwrap()])).run();
        output.assert_code(1).assert_stderr_has("outside ./");
    }
    let script = format!("cd / && enrich {} -T '${{.p}}'", server.url("/x"));
    crate::support::Command::bash(&script)
        .run()
        .assert_refused("give --upload-dir");
}

#[test]
fn a_file_that_changes_before_a_retry_fails_its_record() {
    let dir = Scratch::new();
    let path = dir.write("f", "1").path("f");
    let server = Server::start(move |_| {
        std::fs::write(&path, "22").unwrap();
        Reply::status(429)
    });
    let output = dir.enrich(&["-n", &server.url("/x"), "-T", "f"]).run();
    output.assert_code(1).assert_stderr_has("it has changed");
}

#[test]
fn the_hint_for_a_leading_at_in_a_form_works() {
    let request = super::request_for("{}", "/", &["--form", r#"a=${("@")}x"#]);
    assert_eq!(request.form("a").as_deref(), Some("@x"));
}

#[test]
fn a_file_in_a_place_that_takes_none_is_refused() {
    let server = Server::never_called();
    for (flags, message) in [
        (["--form", "file=@a.png"], "-F"),
        (
            ["--query", "a=${.p|file|base64}"],
            "only in --body or --json",
        ),
        (["-d", "a=${.p|file|base64}"], "-F sends a file"),
        (["--json", "${.p|file}"], "followed by base64"),
        (["-T", "${@page}"], "cannot be part of a file's path"),
        (["-F", "a"], "expected NAME="),
    ] {
        enrich(&[&server.url("/")])
            .args(&flags)
            .run()
            .assert_refused(message);
    }
}

#[test]
fn a_type_with_a_line_break_is_refused() {
    let server = Server::never_called();
    Scratch::new()
        .enrich(&["-n", &server.url("/"), "-F", "a=x;type=text/plain\r"])
        .run()
        .assert_refused(";type= holds a line break");
}
