//! `--save`: whole files, in the right place, or none.

use serde_json::json;

use super::xml;
use crate::support::{Reply, Scratch, Server, enrich, gzip, wait_until};

fn binary(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

fn download(body: impl AsRef<[u8]>) -> Reply {
    Reply::bytes("application/octet-stream", body)
}

#[test]
fn a_body_is_saved_whole_whatever_its_size_and_the_record_stays() {
    let body = binary(300_000);
    let server = Server::always(
        download(gzip(&body))
            .header("Content-Encoding", "gzip")
            .chunked(),
    );
    let output = enrich(&[
        &server.url("/${.k}"),
        "--save",
        "a/b/${.k}.bin",
        "--max-response",
        "1KiB",
    ])
    .lines(&[r#"{ "k": "x" }"#])
    .run();
    output.assert_code(0).assert_lines(&[r#"{ "k": "x" }"#]);
    assert_eq!(output.dir.files(), ["a/b/x.bin"]);
    assert!(output.dir.bytes("a/b/x.bin") == body);
}

#[test]
fn a_saved_file_has_the_permissions_of_any_new_file() {
    let server = Server::always(download("x"));
    let output = enrich(&["-n", &server.url("/"), "--save", "saved"])
        .file("plain", "x")
        .run();
    let permissions = |name| {
        output
            .assert_code(0)
            .dir
            .path(name)
            .metadata()
            .unwrap()
            .permissions()
    };
    assert_eq!(permissions("saved"), permissions("plain"));
}

#[test]
fn set_key_takes_the_path_and_sources_read_the_saved_body() {
    let server = Server::always(Reply::json("{ \"n\": 1.10 }\n"));
    let save = |flags: &[&str]| {
        enrich(&[
            "-n",
            &server.url("/d/r.json?v=1"),
            "--save",
            "out/${@filename}",
        ])
        .args(flags)
        .run()
    };
    save(&["--set-key", "file"])
        .assert_code(0)
        .assert_lines(&[r#"{"file":"out/r.json"}"#]);
    let output = save(&["--set", "n=n", "--set", "file=@path"]);
    output
        .assert_code(0)
        .assert_lines(&[r#"{"n":1.10,"file":"out/r.json"}"#]);
    assert_eq!(output.dir.read("out/r.json"), "{ \"n\": 1.10 }\n");
}

#[test]
fn equal_requests_are_sent_once_and_saved_under_each_name() {
    let server = Server::always(download("body"));
    let mut running = enrich(&[&server.url("/same"), "--save", "${.k}"]).spawn();
    running.send("{\"k\":\"a\"}\n{\"k\":\"b\"}\n{\"k\":\"a\"}\n");
    for _ in 0..3 {
        running.read_line();
    }
    // A file that was saved is the user's to change, and must not serve as the answer.
    running.dir.write("a", "edited");
    running.send_line(r#"{"k":"c"}"#);
    let output = running.finish();
    assert_eq!(output.assert_code(0).dir.files(), ["a", "b", "c"]);
    assert_eq!(["b", "c"].map(|name| output.dir.read(name)), ["body"; 2]);
    assert!(server.count() <= 2);
}

#[test]
fn the_file_name_comes_from_content_disposition_else_the_url() {
    for (disposition, name) in [
        (r#"attachment; filename="a; b.pdf""#, "a; b.pdf"),
        ("attachment; FILENAME=plain.txt; size=1", "plain.txt"),
        (
            r#"attachment; filename="e.txt"; filename*=UTF-8''%C3%A9.txt"#,
            "é.txt",
        ),
        ("inline", "from url.txt"),
    ] {
        let server = Server::always(download("x").header("Content-Disposition", disposition));
        let output = enrich(&[
            "-n",
            &server.url("/from%20url.txt?q=1"),
            "--save",
            "${@filename}",
        ])
        .run();
        assert_eq!(output.assert_code(0).dir.files(), [name]);
    }
}

#[test]
fn a_name_from_a_record_or_a_server_stays_in_the_directory() {
    let dir = Scratch::new();
    let absolute = dir.path("escaped").display().to_string();
    let names = [
        "../escaped",
        "..",
        ".",
        "a/../../escaped",
        r"..\escaped",
        &absolute,
        "a\u{0}b",
        "a\nb",
        "%2e%2e%2fescaped",
    ];
    let server = Server::start(|request| {
        let encoded = request.target.split_once("?name=").unwrap().1;
        download("x").header(
            "Content-Disposition",
            format!("attachment; filename*=UTF-8''{encoded}"),
        )
    });
    for template in [
        "top/in/${.k}",
        "top/in/${@filename}",
        "top/in/${.k}/x",
        "top/in/.${.k}/x",
    ] {
        let output = dir
            .enrich(&[&server.url("/f?name=${.k}"), "--save", template])
            .lines(&names.map(|name| json!({"k": name}).to_string()))
            .run();
        assert!(output.code() <= 1, "{}", output.stderr);
        assert_eq!(output.lines().len(), names.len());
        let files = dir.files();
        assert!(!files.is_empty());
        for file in files {
            let depth = file.matches('/').count();
            assert!(
                file.starts_with("top/in/") && depth == template.matches('/').count(),
                "{template}: {file}"
            );
            assert!(!file.contains(char::is_control), "{file:?}");
        }
        std::fs::remove_dir_all(dir.path("top")).unwrap();
    }
}

#[test]
fn a_different_file_fails_the_record_unless_overwrite() {
    let server = Server::always(download("new"));
    let save =
        |existing: &str| enrich(&["-n", &server.url("/"), "--save", "f"]).file("f", existing);
    save("new").run().assert_code(0);
    let kept = save("old").run();
    kept.assert_code(1).assert_stderr_has("--overwrite");
    assert_eq!(
        (kept.dir.files(), kept.dir.read("f")),
        (vec!["f".into()], "old".into())
    );
    assert_eq!(
        save("old")
            .arg("--overwrite")
            .run()
            .assert_code(0)
            .dir
            .read("f"),
        "new"
    );
}

#[test]
fn a_download_cannot_replace_an_input_or_an_output() {
    let server = Server::always(download("body"));
    let input = "{\"k\":\"in\"}\n{\"k\":\"out\"}\n";
    let output = enrich(&[
        &server.url("/${.k}"),
        "in",
        "-o",
        "out",
        "--save",
        "${.k}",
        "--overwrite",
    ])
    .file("in", input)
    .run();
    output.assert_code(1);
    assert_eq!(["in", "out"].map(|name| output.dir.read(name)), [input; 2]);
}

#[test]
fn a_cut_off_download_or_an_error_leaves_no_file() {
    let body = binary(200_000);
    for reply in [
        download(&body).cut_off(100_000),
        download(&body).chunked().cut_off(100_000),
        download("no").with_status(404),
    ] {
        let server = Server::always(reply);
        let output = enrich(&["-n", &server.url("/"), "--save", "d/f", "--retries", "0"]).run();
        assert_eq!(output.assert_code(1).dir.files(), [""; 0]);
    }
}

#[test]
fn a_miss_saves_nothing() {
    let server = Server::always(download("not here").with_status(404));
    let output = enrich(&[
        "-n",
        &server.url("/"),
        "--save",
        "f",
        "--miss",
        "404",
        "-s",
        "file",
    ])
    .run();
    output.assert_code(0).assert_lines(&[r#"{"file":null}"#]);
    assert_eq!(output.dir.files(), [""; 0]);
}

#[test]
fn a_retried_download_starts_afresh() {
    let server = Server::sequence([
        download(binary(200_000)).cut_off(100_000),
        download("short"),
    ]);
    let output = enrich(&["-n", &server.url("/"), "--save", "f"]).run();
    assert_eq!(output.assert_code(0).dir.files(), ["f"]);
    assert_eq!(output.dir.read("f"), "short");
}

#[test]
fn an_interrupted_download_leaves_no_file() {
    let server = Server::always(download(binary(200_000)).stalled(100_000));
    let running = enrich(&["-n", &server.url("/"), "--save", "d/f"]).spawn();
    server.wait_for_requests(1);
    running.interrupt();
    assert_eq!(running.wait().assert_code(130).dir.files(), [""; 0]);
}

#[test]
fn a_name_that_cannot_be_written_fails_only_its_record() {
    let server = Server::always(download("x"));
    let output = enrich(&[&server.url("/${.k}"), "--save", "${.k}/f"])
        .file("taken", "")
        .lines(&["taken", &"n".repeat(300), "free"].map(|name| json!({"k": name}).to_string()))
        .run();
    assert_eq!(output.assert_code(1).dir.files(), ["free/f", "taken"]);
}

#[test]
fn match_sorts_files_by_whether_every_source_was_found() {
    let server = Server::start(|request| match request.path() {
        "/full" => xml("<r><a>1</a><b>2</b></r>"),
        "/part" => xml("<r><a>1</a></r>"),
        _ => xml("<r>"),
    });
    let output = enrich(&[
        &server.url("/${.k}"),
        "--save",
        "${@match}/${.k}",
        "--set",
        "a=xpath:a",
        "--set",
        "b=xpath:b",
    ])
    .lines(&[r#"{"k":"full"}"#, r#"{"k":"part"}"#, r#"{"k":"broken"}"#])
    .run();
    assert_eq!(
        output.assert_code(1).dir.files(),
        ["matched/full", "unmatched/part"]
    );
}

#[test]
fn changed_only_saves_again_only_what_changed() {
    let version =
        |number: u8| download(format!("v{number}")).header("ETag", format!("\"{number}\""));
    let server = Server::sequence([version(1), Reply::status(304), version(1), version(2)]);
    let dir = Scratch::new();
    for expected in [Some("v1"), None, None, Some("v2")] {
        let output = dir
            .enrich(&[
                "-n",
                &server.url("/"),
                "--save",
                "f",
                "--changed-only",
                "--cache",
                "c.db",
            ])
            .run();
        assert_eq!(output.assert_code(0).lines().len(), expected.iter().count());
        assert_eq!(dir.exists("f").then(|| dir.read("f")).as_deref(), expected);
        std::fs::remove_file(dir.path("f")).ok();
    }
    assert_eq!(server.requests()[1].header("If-None-Match"), Some("\"1\""));
}

#[test]
fn polling_sends_each_change_to_its_own_output_and_directory() {
    let (empty, full) = (xml("<r/>"), xml("<r><a>1</a></r>"));
    let server = Server::sequence([empty.clone(), empty, full]);
    let mut running = enrich(&[
        "-n",
        &server.url("/feed"),
        "--poll",
        "20ms",
        "--changed-only",
        "--set",
        "a=xpath:a",
    ])
    .args(&["--save", "${@match}/${@filename}", "--unmatched", "rest"])
    .spawn();
    running.read_line();
    wait_until("two more polls", || server.count() >= 5);
    running.interrupt();
    let output = running.wait();
    output.assert_code(130).assert_lines(&[r#"{"a":"1"}"#]);
    assert_eq!(
        output.dir.files(),
        ["matched/feed", "rest", "unmatched/feed"]
    );
    assert_eq!(output.dir.read("rest"), "{\"a\":null}\n");
}

#[test]
fn deleting_a_saved_file_frees_its_space_while_the_run_goes_on() {
    let server = Server::start(|request| download(request.path()));
    let mut running = enrich(&[&server.url("/${.k}"), "--save", "d/${.name}"]).spawn();
    // A file that is still there serves the next record; after that, the download is fetched again.
    for (key, name, delete, requests) in [
        (1, "a", false, 1),
        (1, "b", true, 1),
        (2, "there", true, 2),
        (2, "c", true, 3),
    ] {
        if name == "there" {
            running.dir.write("d/there", "/2");
        }
        running.send_line(&json!({"k": key, "name": name}).to_string());
        running.read_line();
        let path = format!("d/{name}");
        assert_eq!(
            (running.dir.read(&path), server.count()),
            (format!("/{key}"), requests)
        );
        if delete {
            std::fs::remove_file(running.dir.path(&path)).unwrap();
        }
        assert_eq!(running.dir.files(), ["d/a"]);
    }
    running.finish().assert_code(0);
}
