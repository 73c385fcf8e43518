//! OAuth2 grants other than client credentials, and refresh tokens that work only once.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Mutex;

use serde_json::json;

use super::oauth2::endpoint;
use crate::support::{Command, Reply, Scratch, Server, enrich};

const FROM_FILE: &str = "refresh_token=${SECRETS_FILE:token}";

/// Takes `refresh-token-0` once, and gives `refresh-token-1` for it, and so on.
fn rotating() -> Server {
    let live = Mutex::new(0);
    Server::start(move |request| {
        let mut live = live.lock().unwrap();
        if request.form("refresh_token") != Some(format!("refresh-token-{live}")) {
            return Reply::json(json!({"error": "invalid_grant"})).with_status(400);
        }
        *live += 1;
        let reply = json!({
            "access_token": format!("access-token-{live}"),
            "refresh_token": format!("refresh-token-{live}"),
        });
        Reply::json(reply).after_ms(20)
    })
}

fn command(dir: &Scratch, api: &Server, endpoint: &Server, token: &str) -> Command {
    dir.enrich(&[&api.url("/${data}"), "--oauth2-client", "app:hunter2"])
        .args(&["--oauth2-token-url", &endpoint.url("/token")])
        .args(&["--oauth2-param", "grant_type=refresh_token"])
        .args(&["--oauth2-param", token])
}

#[test]
fn the_file_has_the_new_token_before_a_request_is_sent_and_keeps_its_mode_and_link() {
    let (dir, endpoint) = (Scratch::new(), rotating());
    dir.write("real", "refresh-token-0\n");
    fs::set_permissions(dir.path("real"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("real", dir.path("token")).unwrap();
    let real = dir.path("real");
    let api = Server::start(move |_| {
        let stored = fs::read_to_string(&real).unwrap();
        Reply::text(format!(
            "{} {stored}",
            stored.replace("refresh-token-", "").trim()
        ))
    });
    for run in 1..=2 {
        command(&dir, &api, &endpoint, FROM_FILE)
            .lines(&["a"])
            .run()
            .assert_code(0)
            .assert_stdout(format!("{run} ***\n"))
            .assert_stderr_lacks("lost");
    }
    assert!(dir.path("token").is_symlink());
    let mode = fs::metadata(dir.path("real")).unwrap().permissions().mode();
    assert_eq!((mode & 0o777, dir.files().len()), (0o640, 2));
}

#[test]
fn runs_that_share_the_file_never_send_a_dead_token() {
    let (dir, api, endpoint) = (Scratch::new(), Server::echo(), rotating());
    dir.write("token", "refresh-token-0");
    let start = |_| {
        let command = command(&dir, &api, &endpoint, FROM_FILE);
        command.lines(&["a"]).spawn()
    };
    for running in Vec::from_iter((0..8).map(start)) {
        running.finish().assert_code(0);
    }
    assert_eq!(endpoint.count(), 8);
    assert_eq!(dir.read("token"), "refresh-token-8\n");
}

#[test]
fn a_job_resumes_with_the_new_token() {
    let (dir, api, endpoint) = (Scratch::new(), Server::echo(), rotating());
    dir.write("token", "refresh-token-0").write("in", "a\nb\n");
    for code in [3, 0] {
        command(&dir, &api, &endpoint, FROM_FILE)
            .args(&["in", "-o", "out", "--resume", "--max-requests", "1"])
            .run()
            .assert_code(code);
    }
    assert_eq!(api.targets(), ["/a", "/b"]);
}

#[test]
fn a_token_from_elsewhere_is_replaced_within_the_run_and_said_to_be_lost() {
    for given in ["${SECRETS_ENV:TOKEN}", "refresh-${SECRETS_FILE:part}"] {
        let (dir, endpoint) = (Scratch::new(), rotating());
        let api = Server::sequence([Reply::status(401), Reply::json(1)]);
        dir.write("part", "token-0");
        let output = command(&dir, &api, &endpoint, &format!("refresh_token={given}"))
            .env("TOKEN", "refresh-token-0")
            .lines(&["a"])
            .run();
        output.assert_code(0).assert_stdout("1\n");
        output.assert_stderr_has("will be lost");
        output.assert_nowhere("refresh-token-");
        assert_eq!((endpoint.count(), &*dir.read("part")), (2, "token-0"));
    }
}

#[test]
fn a_file_that_cannot_be_replaced_is_named() {
    let (dir, api) = (Scratch::new(), Server::echo());
    dir.write("token", "refresh-token-0");
    let path = dir.path("token");
    let endpoint = Server::start(move |_| {
        fs::remove_file(&path).unwrap();
        Reply::json(json!({"access_token": "access-token", "refresh_token": "refresh-token-1"}))
    });
    command(&dir, &api, &endpoint, FROM_FILE)
        .lines(&["a"])
        .run()
        .assert_code(0)
        .assert_stderr_has("will be lost when this run ends: cannot replace token");
}

#[test]
fn steps_with_different_scopes_take_turns_with_one_token() {
    let (api, endpoint) = (Server::echo(), rotating());
    let step = |scope: &str| {
        let options = json!({"url": api.url("/"), "oauth2_scope": scope});
        json!({"type": "http", "settings": {"set_key": scope, "options": options}})
    };
    enrich(&["--config", "flow.json", "-n"])
        .args(&["--oauth2-token-url", &endpoint.url("/token")])
        .args(&["--oauth2-param", "refresh_token=refresh-token-0"])
        .file("flow.json", json!([step("a"), step("b")]).to_string())
        .run()
        .assert_code(0);
    assert_eq!(endpoint.count(), 2);
}

#[test]
fn a_token_that_is_not_replaced_leaves_its_file_alone() {
    let dir = Scratch::new();
    dir.write("token", "refresh-token-0");
    command(&dir, &Server::echo(), &endpoint(3600), FROM_FILE)
        .lines(&["a"])
        .run()
        .assert_code(0)
        .assert_stderr_empty();
    assert_eq!(dir.read("token"), "refresh-token-0");
}

#[test]
fn a_jwt_grant_needs_no_client() {
    let grant = "urn:ietf:params:oauth:grant-type:jwt-bearer";
    let run = |api: &Server, endpoint: &Server| {
        enrich(&[
            &api.url("/"),
            "-n",
            "--oauth2-token-url",
            &endpoint.url("/"),
        ])
        .args(&["--oauth2-param", &format!("grant_type={grant}")])
        .args(&["--oauth2-param", "assertion=signed.claims.here"])
        .run()
    };
    let granting = endpoint(3600);
    run(&Server::echo(), &granting).assert_code(0);
    let request = granting.only_request();
    assert_eq!(request.form("grant_type").unwrap(), grant);
    assert_eq!(request.header("authorization"), None);
    assert_eq!(request.form("client_id"), None);

    let refusing = Server::always(Reply::text("bad signed.claims.here").with_status(401));
    run(&Server::never_called(), &refusing)
        .assert_code(1)
        .assert_stderr_has("bad ***");
    assert_eq!(refusing.count(), 1);
    enrich(&[&refusing.url("/"), "--oauth2-token-url", &refusing.url("/")])
        .run()
        .assert_refused("--oauth2-client");
}
