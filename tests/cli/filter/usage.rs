//! The command line itself: a wrong one costs nothing, and the help comes from the flags.

use super::{look_up, record};
use crate::support::{Command, Scratch, Server, enrich};

#[test]
fn a_wrong_option_is_named_and_nothing_is_sent() {
    let server = Server::never_called();
    let cases: [(&[&str], &str); 20] = [
        (&["-H", "X-Token"], "header"),
        (&["-H", "Bad Name: x"], "header"),
        (&["-H", "X-A: a\r\nX-B: b"], "control character"),
        (&["--query", "alone"], "--query"),
        (&["--form", "alone"], "--form"),
        (&["--set", "alone"], "--set"),
        (&["--set", "a=@nothing"], "@nothing"),
        (&["--select", "$.a["], "$.a["),
        (&["--select", "$.a-b"], "['a-b']"),
        (&["--match", "(?<open"], "--match"),
        (&["-X", "G ET"], "G ET"),
        (&["-j", "0"], "--jobs"),
        (&["--accept", "4o4"], "4o4"),
        (&["--accept", "404", "--fail-on", "404"], "404"),
        (&["--timeout", "soon"], "--timeout"),
        (&["--max-record", "big"], "--max-record"),
        (&["--max-failures", "0"], "--max-failures"),
        (&["--response", "yaml"], "--response"),
        (&["--base-url", "http://"], "--base-url"),
        (&["--set-kye", "x"], "--set-key"),
    ];
    for (args, named) in cases {
        look_up(&server)
            .args(args)
            .lines(&[record("a")])
            .run()
            .assert_refused(named);
    }
}

#[test]
fn a_wrong_url_is_refused() {
    for url in [
        "",
        "in.jsonl",
        "file:///${.k}",
        "http://",
        "http://127.0.0.1:99999/${.k}",
    ] {
        enrich(&[url, "--dry-run"])
            .lines(&[record("a")])
            .run()
            .assert_refused("URL");
    }
    enrich(&[]).run().assert_refused("Usage");
}

#[test]
fn an_input_that_cannot_be_read_is_found_before_any_request() {
    let server = Server::never_called();
    for name in ["absent", "folder"] {
        let output = look_up(&server)
            .args(&["in", name, "-o", "out"])
            .file("in", record("a"))
            .file("folder/x", "")
            .file("out", "kept")
            .run();
        output.assert_refused(name);
        assert_eq!(output.dir.read("out"), "kept");
    }
    look_up(&server)
        .args(&["-n", "in"])
        .file("in", record("a"))
        .run()
        .assert_code(2);
}

#[test]
fn an_output_that_cannot_be_written_is_found_before_any_request() {
    let server = Server::never_called();
    for flag in ["-o", "--failed", "--stats", "--log"] {
        look_up(&server)
            .args(&[flag, "absent/out"])
            .lines(&[record("a")])
            .run()
            .assert_refused("absent/out");
    }
}

#[test]
fn no_output_may_be_an_input_or_another_output() {
    let server = Server::never_called();
    let dir = Scratch::new();
    dir.write("in", record("a"));
    std::os::unix::fs::symlink("in", dir.path("link")).unwrap();
    std::fs::hard_link(dir.path("in"), dir.path("twin")).unwrap();
    for rest in [
        "in -o in",
        "in -o ./in",
        "in -o link",
        "in -o twin",
        "in --failed in",
        "in --log in",
        "in --stats in",
        "-o in < in",
        "in >> in",
        "in -o out --failed ./out",
        "in --failed out > out",
    ] {
        Command::bash(&format!("enrich '{}' -s r {rest}", server.url("/${.k}")))
            .in_dir(&dir)
            .run()
            .assert_code(2);
        assert_eq!(dir.read("in"), record("a"), "{rest}");
    }
}

#[test]
fn an_input_may_be_a_pipe_and_outputs_may_be_devices() {
    let server = Server::echo();
    let script = format!(
        "enrich '{}' -s r <(echo '{}') --failed /dev/null --log /dev/null",
        server.url("/${.k}"),
        record("a")
    );
    Command::bash(&script)
        .run()
        .assert_code(0)
        .assert_lines(&[super::enriched("a")]);
}

#[test]
fn help_opens_with_examples_and_is_grouped_by_topic() {
    let output = enrich(&["--help"]).run();
    let help = output.assert_code(0).assert_stderr_empty().text();
    let first_flag = help
        .lines()
        .position(|line| line.trim_start().starts_with('-'))
        .unwrap();
    assert!(
        help.lines()
            .take(first_flag)
            .any(|line| line.contains("enrich '")),
        "{output}"
    );
    let headings = help
        .lines()
        .filter(|line| line.ends_with(':') && !line.starts_with(' '));
    assert!(headings.count() >= 6, "{output}");
}

#[test]
fn version_is_the_crate_s() {
    enrich(&["--version"])
        .run()
        .assert_code(0)
        .assert_lines(&[concat!("enrich ", env!("CARGO_PKG_VERSION"))]);
}

#[test]
fn completions_are_printed_for_each_shell() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let output = enrich(&["--completions", shell]).run();
        assert!(output.assert_code(0).text().contains("set-key"), "{output}");
    }
    enrich(&["--completions", "cmd"])
        .run()
        .assert_refused("bash");
}

#[test]
fn the_man_page_has_every_flag_of_the_help() {
    let output = enrich(&["--man"]).run();
    let page = output.assert_code(0).text().replace(r"\-", "-");
    assert!(page.contains(".TH enrich 1"), "{output}");
    for flag in crate::manual::flags_in_help() {
        assert!(page.contains(&flag), "{flag}");
    }
}

#[test]
fn the_long_help_puts_rare_options_last() {
    let output = enrich(&["--help"]).run();
    let (common, rare) = output.text().split_once("\nRarely needed:\n").unwrap();
    assert!(common.contains("--json <") && !common.contains("--body-key <"));
    assert!(rare.contains("--body-key <"));
    let headings = rare
        .lines()
        .filter(|line| line.starts_with(char::is_alphabetic));
    assert_eq!(Vec::from_iter(headings), ["Exit codes:"]);
}
