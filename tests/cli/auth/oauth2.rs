//! OAuth2 client credentials.

use std::time::Duration;

use serde_json::json;

use super::{basic, numbers};
use crate::support::{Command, Latch, Reply, Server, enrich};

/// Gives `t0ken-0`, `t0ken-1`...
pub fn endpoint(expires_in: u32) -> Server {
    Server::start(move |request| {
        Reply::json(
            json!({"access_token": format!("t0ken-{}", request.number), "token_type": "bearer", "expires_in": expires_in}),
        )
    })
}

fn command(api: &Server, endpoint: &Server) -> Command {
    enrich(&[
        &api.url("/${data}"),
        "--oauth2-token-url",
        &endpoint.url("/token"),
        "--oauth2-client",
        "app:hunter2+/",
    ])
}

fn tokens_sent(api: &Server) -> Vec<String> {
    api.requests()
        .iter()
        .map(|request| request.header("authorization").unwrap().to_owned())
        .collect()
}

#[test]
fn all_workers_share_one_token() {
    let (api, endpoint) = (Server::echo(), endpoint(3600));
    command(&api, &endpoint)
        .args(&["--oauth2-scope", "read a&b", "-H", "X-Api-Key: for-the-api"])
        .lines(&numbers(100))
        .run()
        .assert_code(0);
    let request = endpoint.only_request();
    assert_eq!(request.method, "POST");
    assert_eq!(request.form("grant_type").unwrap(), "client_credentials");
    assert_eq!(request.form("scope").unwrap(), "read a&b");
    assert_eq!(
        request.header("authorization").unwrap(),
        basic("app:hunter2%2B%2F")
    );
    assert_eq!(request.header("x-api-key"), None);
    assert_eq!(tokens_sent(&api), ["Bearer t0ken-0"; 100]);
}

#[test]
fn a_token_that_is_refused_in_mid_run_costs_one_renewal() {
    let latch = Latch::new();
    let held = latch.clone();
    let api = Server::start(move |request| match request.header("authorization") {
        Some("Bearer t0ken-0") if request.number >= 20 => Reply::status(401).held(&held),
        _ => Reply::text(request.last_segment()),
    });
    let endpoint = endpoint(3600);
    let running = command(&api, &endpoint).lines(&numbers(100)).spawn();
    api.wait_for_requests(20 + 16);
    latch.release();
    running.finish().assert_code(0).assert_lines(&numbers(100));
    assert_eq!(endpoint.count(), 2);
}

#[test]
fn a_token_is_renewed_before_it_expires() {
    let (api, endpoint) = (Server::echo(), endpoint(1));
    let mut running = command(&api, &endpoint).spawn();
    running.send_line("a");
    running.read_line();
    std::thread::sleep(Duration::from_millis(800));
    running.send_line("b");
    running.finish().assert_code(0);
    assert_eq!(tokens_sent(&api), ["Bearer t0ken-0", "Bearer t0ken-1"]);
}

#[test]
fn a_second_401_is_final_and_shows_no_token() {
    let api = Server::start(|request| {
        Reply::text(request.header("authorization").unwrap()).with_status(401)
    });
    command(&api, &endpoint(3600))
        .args(&["-v", "--log", "log"])
        .lines(&["a"])
        .run()
        .assert_code(1)
        .assert_nowhere("t0ken");
    assert_eq!(tokens_sent(&api), ["Bearer t0ken-0", "Bearer t0ken-1"]);
}

#[test]
fn a_refused_client_is_offered_once_and_stops_the_run() {
    let refusal =
        json!({"error": "invalid_client", "error_description": "hunter2+/ is not the secret"});
    let endpoint = Server::always(Reply::json(refusal).with_status(401));
    command(&Server::never_called(), &endpoint)
        .lines(&numbers(100))
        .run()
        .assert_code(3)
        .assert_stderr_has("invalid_client")
        .assert_stderr_has("--oauth2-client")
        .assert_nowhere("hunter2");
    assert_eq!(endpoint.count(), 1);
}

#[test]
fn trouble_at_the_endpoint_is_retried_even_for_a_side_effect() {
    let endpoint = Server::sequence([
        Reply::status(500),
        Reply::hang_up(),
        Reply::json(r#"{"access_token":"late"}"#),
    ]);
    let api = Server::echo();
    command(&api, &endpoint)
        .args(&["-X", "POST"])
        .lines(&["a"])
        .run()
        .assert_code(0);
    assert_eq!(tokens_sent(&api), ["Bearer late"]);
}

#[test]
fn an_answer_with_no_token_names_the_flag() {
    for reply in [
        Reply::text("<html>"),
        Reply::json("[]"),
        Reply::json(r#"{"access_token":7}"#),
        Reply::redirect(302, "/login"),
    ] {
        let endpoint = Server::always(reply);
        command(&Server::never_called(), &endpoint)
            .lines(&["a"])
            .run()
            .assert_code(1)
            .assert_stderr_has("--oauth2-token-url");
        assert_eq!(endpoint.count(), 1);
    }
}

#[test]
fn steps_with_the_same_client_share_one_token() {
    let (api, endpoint) = (Server::echo(), endpoint(3600));
    let step = |name: &str| json!({"type": "http", "settings": {"set_key": name, "options": {"url": api.url(&format!("/{name}"))}}});
    enrich(&[
        "--config",
        "flow.json",
        "-n",
        "--oauth2-client",
        "app:hunter2",
    ])
    .args(&["--oauth2-token-url", &endpoint.url("/token")])
    .file("flow.json", json!([step("a"), step("b")]).to_string())
    .run()
    .assert_code(0);
    assert_eq!(tokens_sent(&api), ["Bearer t0ken-0"; 2]);
}
