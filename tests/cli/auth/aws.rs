//! `${SECRETS_AWS:ID}`, with a script in place of the `aws` command.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::{Command, Scratch, Server};

pub const PRINT_SECRET: &str = r#"echo '{"SecretString":"from-aws"}'"#;

/// A directory for `PATH` whose `aws` notes its arguments and then runs `script`.
pub fn stand_in(script: &str) -> Scratch {
    let dir = Scratch::new();
    dir.write(
        "script",
        format!("#!/bin/sh\nprintf '%s\\n' \"$@\" >>arguments\n{script}\n"),
    );
    set_permissions(dir.path("script"), Permissions::from_mode(0o755)).unwrap();
    // A copy made by another process: a file that this one has had open for writing may be "busy".
    Command::bash("cp script aws")
        .in_dir(&dir)
        .run()
        .assert_code(0);
    dir
}

fn command(dir: &Scratch, server: &Server, id: &str) -> Command {
    dir.enrich(&[
        &server.url("/${data}"),
        "-H",
        &format!("X-Id: ${{SECRETS_AWS:{id}}}"),
    ])
    .env("PATH", dir.root())
    .lines(&["a", "b"])
}

#[test]
fn the_secret_is_read_once_and_its_id_meets_no_shell() {
    let (dir, server) = (stand_in(PRINT_SECRET), Server::echo());
    let id = "a b;echo >hit $(echo x)";
    command(&dir, &server, id)
        .arg("-v")
        .run()
        .assert_code(0)
        .assert_stderr_lacks("from-aws");
    assert!(
        server
            .requests()
            .iter()
            .all(|request| request.header("x-id") == Some("from-aws"))
    );
    let arguments = dir.read("arguments");
    assert_eq!(
        arguments
            .lines()
            .filter(|argument| argument.contains(id))
            .count(),
        1,
        "{arguments}"
    );
    assert!(!dir.exists("hit"));
}

#[test]
fn the_command_cannot_take_the_records() {
    let (dir, server) = (
        stand_in(&format!("read -r line; {PRINT_SECRET}")),
        Server::echo(),
    );
    command(&dir, &server, "id").run().assert_code(0);
    assert_eq!(server.sorted_targets(), ["/a", "/b"]);
}

#[test]
fn a_secret_that_cannot_be_read_is_refused_at_start() {
    let server = Server::never_called();
    command(
        &stand_in("echo AccessDenied >&2; exit 254"),
        &server,
        "prod/api",
    )
    .run()
    .assert_refused("prod/api")
    .assert_stderr_has("AccessDenied");
    command(
        &stand_in(&PRINT_SECRET.replace("from-aws", "")),
        &server,
        "prod/api",
    )
    .run()
    .assert_refused("prod/api");
    command(&Scratch::new(), &server, "prod/api")
        .run()
        .assert_refused("aws");
}
