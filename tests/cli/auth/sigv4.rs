//! `--aws-sigv4`. `tests/interop` checks the signatures themselves, with botocore and moto.

use serde_json::json;

use super::aws::stand_in;
use super::numbers;
use crate::support::{Command, Reply, Request, Scratch, Server, enrich};

fn command(url: &str, service: &str) -> Command {
    enrich(&[url, "--aws-sigv4", &format!("aws:amz:eu-west-1:{service}")])
        .env("AWS_ACCESS_KEY_ID", "FROM-ENV")
        .env("AWS_SECRET_ACCESS_KEY", "hunter2-secret")
        .env("AWS_SESSION_TOKEN", "hunter2-session")
        .lines(&["a"])
}

/// Its `aws` gives the keys `KEY-1`, `KEY-2`...
fn from_aws(api: &Server, expiration: &str) -> Command {
    let keys = json!({"AccessKeyId": "KEY-$n", "SecretAccessKey": "hunter2-$n", "SessionToken": "session-$n", "Expiration": expiration});
    let dir = stand_in(&format!(
        "n=$(grep -c export-credentials arguments)\ncat <<END\n{keys}\nEND"
    ));
    command(&api.url("/${data}"), "sqs")
        .in_dir(&dir)
        .env("AWS_ACCESS_KEY_ID", "")
        .env("PATH", format!("{}:/usr/bin:/bin", dir.root().display()))
}

fn key_id(request: &Request) -> String {
    let header = request.header("authorization").unwrap();
    let credential = header.strip_prefix("AWS4-HMAC-SHA256 Credential=").unwrap();
    credential.split('/').next().unwrap().to_owned()
}

fn key_ids(api: &Server) -> Vec<String> {
    api.requests().iter().map(key_id).collect()
}

#[test]
fn a_user_outranks_the_variables_and_their_session_token() {
    let api = Server::echo();
    command(&api.url("/"), "sqs").run().assert_code(0);
    command(&api.url("/"), "sqs")
        .args(&["-u", "GIVEN:x"])
        .run()
        .assert_code(0);
    assert_eq!(key_ids(&api), ["FROM-ENV", "GIVEN"]);
    let requests = api.requests();
    let tokens = Vec::from_iter(
        requests
            .iter()
            .map(|request| request.header("x-amz-security-token")),
    );
    assert_eq!(tokens, [Some("hunter2-session"), None]);
}

#[test]
fn only_s3_has_its_path_encoded_and_the_hash_of_its_body_sent() {
    let api = Server::echo();
    for service in ["s3", "sqs"] {
        command(&api.url("/a+b:c//%7e?z=a+b/c&acl"), service)
            .run()
            .assert_code(0);
    }
    assert_eq!(
        api.targets(),
        [
            "/a%2Bb%3Ac//~?z=a%20b%2Fc&acl",
            "/a+b:c//%7e?z=a%20b%2Fc&acl"
        ]
    );
    let hashes = api
        .requests()
        .into_iter()
        .map(|request| request.header("x-amz-content-sha256").map(str::len));
    assert_eq!(Vec::from_iter(hashes), [Some(64), None]);
}

#[test]
fn each_hop_at_the_origin_is_signed_and_none_elsewhere() {
    let other = Server::echo();
    let away = other.url("/");
    let api = Server::sequence([Reply::redirect(307, "/next"), Reply::redirect(307, away)]);
    command(&api.url("/"), "s3").run().assert_code(0);
    let requests = api.requests();
    assert_eq!(key_ids(&api), ["FROM-ENV"; 2]);
    assert_ne!(
        requests[0].header("authorization"),
        requests[1].header("authorization")
    );
    for name in ["authorization", "x-amz-security-token", "x-amz-date"] {
        assert_eq!(other.only_request().header(name), None);
    }
}

#[test]
fn keys_from_the_command_are_renewed_before_they_expire() {
    for (expiration, key) in [
        ("2999-01-01T00:00:00+00:00", "KEY-1"),
        ("2001-01-01T00:00:00Z", "KEY-2"),
    ] {
        let api = Server::echo();
        from_aws(&api, expiration)
            .lines(&["a", "b", "c"])
            .run()
            .assert_code(0);
        assert_eq!(key_ids(&api), [key; 3]);
    }
}

#[test]
fn keys_are_renewed_when_aws_says_that_they_have_expired_and_for_no_other_403() {
    let echo = "session-1 session-2 hunter2-2";
    for (refusal, keys) in [
        (
            Reply::text(format!("<Code>ExpiredToken</Code> {echo}")).with_status(400),
            &["KEY-1", "KEY-2"][..],
        ),
        (
            Reply::status(403).header("x-amzn-ErrorType", "ExpiredTokenException"),
            &["KEY-1", "KEY-2"],
        ),
        (Reply::text("AccessDenied").with_status(403), &["KEY-1"]),
    ] {
        let api = Server::always(refusal);
        from_aws(&api, "")
            .run()
            .assert_code(1)
            .assert_stderr_lacks("session-")
            .assert_stderr_lacks("hunter2");
        assert_eq!(key_ids(&api), keys);
    }
}

#[test]
fn keys_that_have_expired_for_good_stop_the_run() {
    let api = Server::always(Reply::text("<Code>ExpiredToken</Code>").with_status(400));
    command(&api.url("/${data}"), "s3")
        .lines(&numbers(100))
        .run()
        .assert_code(3)
        .assert_stderr_has("ExpiredToken");
}

#[test]
fn a_dry_run_shows_no_key() {
    let output = command(&Server::never_called().url("/"), "s3")
        .arg("--dry-run")
        .run();
    output.assert_code(0).assert_nowhere("hunter2");
    assert_eq!(
        output.records()[0]["headers"]["Authorization"],
        "AWS4-HMAC-SHA256 ***"
    );
}

#[test]
fn other_keys_get_other_answers() {
    let (dir, api) = (Scratch::new(), Server::always(Reply::json(1)));
    for id in ["ANN", "ANN", "BOB"] {
        command(&api.url("/${data}"), "s3")
            .in_dir(&dir)
            .env("AWS_ACCESS_KEY_ID", id)
            .args(&["--cache", "cache", "--cache-ttl", "1d"])
            .run()
            .assert_code(0);
    }
    assert_eq!(key_ids(&api), ["ANN", "BOB"]);
}

#[test]
fn mistakes_are_refused_at_start() {
    let server = Server::never_called();
    let url = server.url("/");
    for service in ["", "s3:more", "a/b"] {
        command(&url, service)
            .run()
            .assert_refused("expected aws:amz:REGION:SERVICE");
    }
    command(&url, "s3")
        .env("AWS_SECRET_ACCESS_KEY", "")
        .run()
        .assert_refused("AWS_SECRET_ACCESS_KEY");
    command("${data}", "s3")
        .lines(&[&url])
        .run()
        .assert_refused("--allow-host");
    let dir = stand_in("echo Unable to locate credentials >&2; exit 253");
    command(&url, "s3")
        .env("AWS_ACCESS_KEY_ID", "")
        .env("PATH", dir.root())
        .run()
        .assert_refused("exit status 253: Unable to locate credentials");
}
