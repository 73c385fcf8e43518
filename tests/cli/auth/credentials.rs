//! A credential is a secret everywhere, and nothing else is left out of a key.

use serde_json::json;

use crate::support::{Reply, Scratch, Server, enrich};

const TOKEN: &str = "tok-0123456789abcdef";
const CACHE: [&str; 4] = ["--cache", "c.db", "--cache-ttl", "1d"];

#[test]
fn a_credential_that_an_answer_repeats_is_masked_on_output_only() {
    let server = Server::start(|request| {
        assert_eq!(request.query("token").as_deref(), Some(TOKEN));
        let next = (request.path() == "/1").then(|| format!("/2?token={TOKEN}"));
        Reply::json(json!({"links": [request.target], "next": next}))
    });
    let command = || {
        enrich(&[&server.url("/1?token=${SECRETS_ENV:T}")])
            .env("T", TOKEN)
            .lines(&["{}", "{}"])
    };
    let output = command()
        .args(&["--next", "next", "--set", "links=links"])
        .run();
    output
        .assert_code(0)
        .assert_lines(&[r#"{"links":["/1?token=***","/2?token=***"]}"#; 2])
        .assert_nowhere(TOKEN);
    assert_eq!(
        output.stderr.matches("holds a credential").count(),
        1,
        "{output}"
    );
    assert!(
        command()
            .args(&["--save", "page"])
            .run()
            .assert_code(0)
            .dir
            .read("page")
            .contains(TOKEN)
    );
}

#[test]
fn another_secret_is_data_in_an_answer() {
    let server = Server::start(|request| Reply::json(json!(request.query("projectKey"))));
    let command =
        enrich(&[&server.url("/?projectKey=${SECRETS_ENV:T}"), "-s", "r"]).env("T", TOKEN);
    command
        .lines(&["{}"])
        .run()
        .assert_lines(&[json!({"r": TOKEN}).to_string()]);
}

#[test]
fn the_answer_of_a_login_step_is_never_stored_or_shown() {
    for method in ["GET", "POST"] {
        let login = Server::always(Reply::json(json!({"token": TOKEN})));
        let api = Server::start(|request| match request.path() {
            "/1" => Reply::json("1"),
            _ => Reply::json(json!({"bad": request.header("Authorization")})).with_status(400),
        });
        let config = json!([
            {"type": "http", "settings": {"set_key": "login", "options": {"url": login.url("/"), "method": method}}},
            {"type": "http", "settings": {"set_key": "r", "options": {"url": api.url("/${.k}"), "bearer": "${.login.token}"}}},
        ]);
        let dir = Scratch::new();
        dir.write("c.json", config.to_string())
            .write("in", "{\"k\":1}\n{\"k\":2}\n");
        for flags in [&["--max-failures", "1"][..], &[]] {
            let before = login.count();
            let command = dir.enrich(&[
                "--config", "c.json", "in", "-o", "out", "--failed", "failed", "--resume", "-v",
                "--log", "log",
            ]);
            command
                .args(&CACHE)
                .args(flags)
                .run()
                .assert_stderr_has("400")
                .assert_nowhere(TOKEN);
            assert!(login.count() > before);
            for name in dir.files() {
                assert!(
                    memchr::memmem::find(&dir.bytes(&name), TOKEN.as_bytes()).is_none(),
                    "{name}"
                );
            }
        }
        assert_eq!(
            api.requests()[0].header("Authorization"),
            Some(&*format!("Bearer {TOKEN}"))
        );
    }
}

#[test]
fn a_batch_of_logins_whose_results_cannot_be_matched_is_not_quoted() {
    let login = Server::always(Reply::json(json!({"sessions": [TOKEN, TOKEN]})));
    let job = json!({"steps": [
        {"url": login.url("/?users=${batch}"), "key": "user", "batch": 2, "batch_match": "position", "set_key": "token"},
        {"url": login.url("/api"), "bearer": "${.token}", "set_key": "r"},
    ]});
    let dir = Scratch::new();
    dir.write("job.json", job.to_string());
    dir.enrich(&["--config", "job.json"])
        .lines(&[r#"{"user":"a"}"#, r#"{"user":"b"}"#])
        .run()
        .assert_code(1)
        .assert_stderr_has("the results are not an array")
        .assert_nowhere(TOKEN);
}

#[test]
fn a_secret_that_is_no_credential_keeps_answers_and_jobs_apart() {
    let (dir, server) = (
        Scratch::new(),
        Server::start(|request| Reply::json(request.number)),
    );
    let url = server.url("/?tenant=${SECRETS_ENV:STAGE}&key=${SECRETS_ENV:KEY}");
    let command = |stage, key| {
        dir.enrich(&[&url, "-s", "r"])
            .env("STAGE", stage)
            .env("KEY", key)
            .lines(&["{}"])
    };
    for (stage, key, requests) in [
        ("staging", "key-one", 1),
        ("staging", "key-two", 1),
        ("production", "key-two", 2),
    ] {
        command(stage, key)
            .args(&CACHE)
            .args(&["--cache-scope", "team"])
            .run()
            .assert_code(0);
        assert_eq!(server.count(), requests);
    }
    let resume = |stage, key| command(stage, key).args(&["-o", "out", "--resume"]).run();
    resume("staging", "key-one").assert_code(0);
    resume("staging", "key-two").assert_code(0);
    resume("production", "key-one")
        .assert_refused("secret")
        .assert_nowhere("production");
}

#[test]
fn what_came_with_the_input_is_never_masked() {
    let server = Server::start(|request| Reply::json(json!(request.query("key"))));
    let output = enrich(&[&server.url("/?key=customer_email"), "-s", "r"])
        .lines(&[r#"{"customer_email":1}"#])
        .run();
    output.assert_lines(&[r#"{"customer_email":1,"r":"customer_email"}"#]);
}

#[test]
fn a_token_is_a_credential_under_any_of_its_usual_names() {
    for (option, name) in [
        ("query", "token"),
        ("headers", "X-Vault-Token"),
        ("headers", "X-Auth"),
    ] {
        let server = Server::always(Reply::json(json!({"token": TOKEN})));
        let config = json!([
            {"type": "http", "settings": {"set_key": "!metadata login", "options": {"url": server.url("/login")}}},
            {"type": "http", "settings": {"set_key": "r", "options": {"url": server.url("/${.k}"), option: {name: "${!metadata login.token}"}}}},
        ]);
        let command = enrich(&["--config", "c.json", "-v"])
            .args(&CACHE)
            .file("c.json", config.to_string());
        let output = command.lines(&[r#"{"k":1}"#]).run();
        output.assert_code(0).assert_nowhere(TOKEN);
        assert!(
            memchr::memmem::find(&output.dir.bytes("c.db"), TOKEN.as_bytes()).is_none(),
            "{name}"
        );
    }
}
