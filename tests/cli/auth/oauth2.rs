//! OAuth2 client credentials.

use std::time::Duration;

use serde_json::json;

use super::{basic, numbers, renewal};
use crate::support::{Command, Latch, Reply, Scratch, Server, enrich};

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
fn a_refused_client_is_offered_once_each_way_and_stops_the_run() {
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
    assert_eq!(endpoint.count(), 2);
}

#[test]
fn a_client_that_is_refused_as_basic_goes_in_the_body_from_then_on() {
    let endpoint = Server::start(|request| match request.header("authorization") {
        Some(_) => Reply::json(json!({"error": "invalid_client"})).with_status(400),
        None => Reply::json(json!({"access_token": format!("t0ken-{}", request.number)})),
    });
    let api = Server::sequence([Reply::status(401), Reply::json(1)]);
    command(&api, &endpoint).lines(&["a"]).run().assert_code(0);
    assert_eq!(tokens_sent(&api), ["Bearer t0ken-1", "Bearer t0ken-2"]);
    let request = &endpoint.requests()[2];
    assert_eq!(request.form("client_id").unwrap(), "app");
    assert_eq!(request.form("client_secret").unwrap(), "hunter2+/");
}

#[test]
fn a_refusal_of_the_scope_does_not_move_the_client_to_the_body() {
    let endpoint = Server::always(Reply::json(json!({"error": "invalid_scope"})).with_status(400));
    command(&Server::never_called(), &endpoint)
        .lines(&["a"])
        .run()
        .assert_stderr_has("invalid_scope");
    assert_eq!(endpoint.count(), 1);
}

#[test]
fn parameters_reach_the_endpoint_and_tell_cached_answers_apart() {
    let (dir, api, endpoint) = (Scratch::new(), Server::echo(), endpoint(3600));
    for audience in ["https://a/?x=1&y", "https://a/?x=1&y", "b"] {
        command(&api, &endpoint)
            .in_dir(&dir)
            .args(&["--oauth2-param", &format!("audience={audience}")])
            .args(&["--oauth2-param", "grant_type=other", "--select", ".method"])
            .args(&["--cache", "cache", "--cache-ttl", "1d"])
            .lines(&["a"])
            .run()
            .assert_code(0);
        assert_eq!(
            endpoint
                .requests()
                .last()
                .unwrap()
                .form("audience")
                .unwrap(),
            audience
        );
    }
    assert_eq!(endpoint.requests()[1].text(), "audience=b&grant_type=other");
    assert_eq!(api.count(), 2);
    command(&api, &endpoint)
        .args(&["--oauth2-param", "audience"])
        .run()
        .assert_refused("NAME=VALUE");
}

#[test]
fn the_endpoint_is_not_asked_before_its_retry_after() {
    let busy = Reply::text("Slow down, hunter2+/").with_status(429);
    let endpoint = Server::always(busy.header("Retry-After", 7200));
    command(&Server::never_called(), &endpoint)
        .args(&["--max-wait", "1m"])
        .lines(&numbers(50))
        .run()
        .assert_code(3)
        .assert_stderr_has("a pause of 2h")
        .assert_stderr_has("answered 429 with no access_token: Slow down, ***");
    assert_eq!(endpoint.count(), 1);
}

#[test]
fn the_run_goes_on_after_the_endpoints_pause() {
    let busy = Reply::status(503).header("Retry-After", 1);
    let endpoint = Server::sequence([busy, Reply::json(r#"{"access_token":"late"}"#)]);
    let api = Server::echo();
    command(&api, &endpoint)
        .args(&["-X", "POST"])
        .lines(&["a", "b"])
        .run()
        .assert_code(0);
    assert_eq!(tokens_sent(&api), ["Bearer late"; 2]);
}

#[test]
fn a_client_secret_that_is_refused_is_read_again() {
    let endpoint = Server::start(|request| match request.header("authorization") {
        Some(login) if login == basic("app:s3cret%2Fvalue-2") => {
            Reply::json(r#"{"access_token":"good"}"#)
        }
        _ => Reply::status(401),
    });
    let api = Server::echo();
    renewal::command(&[&api.url("/${data}"), "--oauth2-client", "app:${SECRET:T}"])
        .args(&["--oauth2-token-url", &endpoint.url("/token")])
        .lines(&["a"])
        .run()
        .assert_code(0);
    assert_eq!(tokens_sent(&api), ["Bearer good"]);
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
