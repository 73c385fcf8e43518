//! The examples of `docs/reference/auth.md`.

use super::{PASSWORD, aws, basic, digest, ntlm, oauth2};
use crate::support::docs::Page;
use crate::support::{Authority, Command, Reply, Server};

#[test]
fn the_examples_run() {
    let authority = Authority::new();
    let client = authority.issue(&["client"]);
    let (api, proxy, login) = (Server::echo(), Server::echo(), oauth2::endpoint(3600));
    let (camera, intranet) = (digest::server(digest::STRICT).0, ntlm::server());
    let ledger = Server::start_tls(authority.server_requiring_certificate(), |_| Reply::json(1));
    let page = Page::open("docs/reference/auth.md")
        .stand_in("https://api.example.com", &api)
        .stand_in("https://login.example.com", &login)
        .stand_in("https://camera.corp.example", &camera)
        .stand_in("https://hr.corp.example", &intranet)
        .stand_in("https://ledger.corp.example", &ledger)
        .replace(
            "proxy.corp.example:3128",
            &format!("127.0.0.1:{}", proxy.port()),
        )
        .stand_in("http://ip-api.com", &api);
    let example = |text| {
        page.example(text)
            .command()
            .file("users.jsonl", "{\"id\":7}\n")
            .env("PASSWORD", PASSWORD)
    };
    let enriches =
        |command: Command| assert!(!command.run().assert_code(0).records()[0]["user"].is_null());
    let last_sent = |server: &Server, header| {
        server
            .requests()
            .last()
            .unwrap()
            .header(header)
            .unwrap()
            .to_owned()
    };

    let shown = page.example("--dry-run").shown();
    example("--dry-run").run().assert_stdout(shown);

    enriches(example("--auth digest"));
    enriches(example("--auth ntlm"));

    enriches(example("--oauth2-scope").file("client-secret", "hunter2\n"));
    assert_eq!(last_sent(&login, "authorization"), basic("reports:hunter2"));
    assert_eq!(last_sent(&api, "authorization"), "Bearer t0ken-0");

    let aws = aws::stand_in(aws::PRINT_SECRET);
    let binaries = std::path::Path::new(env!("CARGO_BIN_EXE_enrich"))
        .parent()
        .unwrap();
    let path = format!(
        "{}:{}:{}",
        aws.root().display(),
        binaries.display(),
        std::env::var("PATH").unwrap()
    );
    enriches(example("SECRETS_AWS").env("PATH", &path));
    assert_eq!(last_sent(&api, "authorization"), "Bearer from-aws");

    std::os::unix::fs::symlink("aws", aws.path("gcloud")).unwrap();
    enriches(example("gcloud").env("PATH", &path));
    assert_eq!(
        last_sent(&api, "authorization"),
        r#"Bearer {"SecretString":"from-aws"}"#
    );

    enriches(example("SESSION="));
    assert_eq!(
        login.requests().last().unwrap().form("password").unwrap(),
        PASSWORD
    );
    assert_eq!(last_sent(&api, "cookie"), "session=t0ken-1");

    enriches(
        example("refresh_token")
            .file("client-secret", "hunter2\n")
            .file("refresh-token", "first\n"),
    );
    let request = login.requests().pop().unwrap();
    assert_eq!(request.form("refresh_token").unwrap(), "first");

    enriches(
        example("--aws-sigv4")
            .env("AWS_ACCESS_KEY_ID", "AKID")
            .env("AWS_SECRET_ACCESS_KEY", "hunter2"),
    );
    assert!(last_sent(&api, "authorization").contains("/eu-west-1/execute-api/aws4_request"));

    enriches(
        example("--cacert")
            .file("corp-ca.pem", authority.pem())
            .file("client.pem", client.certificate)
            .file("client.key", client.key),
    );

    enriches(
        example("--proxy")
            .env("no_proxy", "")
            .env("PASSWORD", "hunter2/#@"),
    );
    assert_eq!(
        last_sent(&proxy, "proxy-authorization"),
        basic("ann:hunter2/#@")
    );
}
