//! `--secret-command` at start.

use serde_json::json;

use crate::support::{Command, Scratch, Server, enrich};

fn command(server: &Server, script: &str) -> Command {
    enrich(&[&server.url("/${data}"), "--bearer", "${SECRET:T}"])
        .args(&["--secret-command", &format!("T={script}")])
        .lines(&["a", "b"])
}

#[test]
fn the_command_runs_once_and_cannot_take_the_records() {
    let server = Server::echo();
    let output = command(&server, "cat >>runs; echo ran >>runs; echo x=s3cret").run();
    output.assert_code(0);
    assert_eq!(output.dir.read("runs"), "ran\n");
    assert_eq!(server.sorted_targets(), ["/a", "/b"]);
    assert_eq!(
        server.requests()[0].header("authorization"),
        Some("Bearer x=s3cret")
    );
}

#[test]
fn a_process_that_the_command_leaves_behind_does_not_hold_up_the_run() {
    let script = "(while kill -0 $PPID; do sleep 0.1; done) & echo s3cret";
    command(&Server::echo(), script).run().assert_code(0);
}

#[test]
fn a_failure_gives_the_status_and_stderr_but_no_secret() {
    command(
        &Server::never_called(),
        "echo s3cret; echo not logged in: s3cret $KEY >&2; exit 7 # hunter2",
    )
    .args(&["-H", "X-Key: ${SECRETS_ENV:KEY}"])
    .env("KEY", "an0ther")
    .run()
    .assert_refused("${SECRET:T}: the command failed with exit status 7: not logged in: *** ***")
    .assert_stderr_lacks("hunter2");
}

#[test]
fn output_that_cannot_be_a_secret_is_refused() {
    for (script, cause) in [
        ("true", "the secret is empty"),
        (r"printf '\377'", "did not print UTF-8"),
        (r"printf 'a\nb'", "control character"),
        ("yes", "more than 1 MiB"),
        ("kill -9 $$", "signal: 9"),
    ] {
        command(&Server::never_called(), script)
            .run()
            .assert_refused(cause);
    }
}

#[test]
fn mistakes_in_the_flag_are_refused() {
    let server = Server::never_called();
    for (flag, cause) in [
        ("login --password=hunter2", "expected NAME=COMMAND"),
        ("T=echo hunter2", "T is given twice"),
        ("U=echo hunter2", "nothing uses ${SECRET:U}"),
    ] {
        command(&server, "echo s3cret")
            .args(&["--secret-command", flag])
            .run()
            .assert_refused(cause)
            .assert_stderr_lacks("hunter2");
    }
}

#[test]
fn a_config_file_can_use_a_command_but_not_name_one() {
    let (dir, server) = (Scratch::new(), Server::echo());
    let run = |option: &str, value: &str| {
        let options = json!({"url": server.url("/"), option: value});
        dir.write(
            "flow.json",
            json!([{"type": "http", "settings": {"options": options}}]).to_string(),
        );
        dir.enrich(&["-n", "--config", "flow.json"])
    };
    run("secret_command", "T=touch hit")
        .run()
        .assert_refused("give it on the command line");
    run("bearer", "${SECRET:touch hit}")
        .run()
        .assert_refused("needs --secret-command");
    assert!(!dir.exists("hit"));
    run("bearer", "${SECRET:T}")
        .args(&["--secret-command", "T=echo s3cret"])
        .run()
        .assert_code(0);
    assert_eq!(
        server.only_request().header("authorization"),
        Some("Bearer s3cret")
    );
}

#[test]
fn a_dry_run_shows_no_secret() {
    let output = command(&Server::never_called(), "echo s3cret")
        .args(&[
            "--dry-run",
            "--query",
            "q=${SECRET:T}",
            "--body",
            "[${SECRET:T}]",
        ])
        .run();
    output.assert_code(0).assert_nowhere("s3cret");
    assert_eq!(
        output.records()[0]["headers"]["Authorization"],
        "Bearer ***"
    );
}
