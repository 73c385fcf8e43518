//! Digest, against a server that checks every answer and every count.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use sha2::Digest;

use super::{PASSWORD, challenge, numbers};
use crate::support::{Command, Reply, Request, Server, enrich};

#[derive(Clone, Copy)]
pub struct Rules {
    algorithms: &'static [&'static str],
    uses_of_a_nonce: u32,
    says_stale: bool,
}

pub const STRICT: Rules = Rules {
    algorithms: &["SHA-256"],
    uses_of_a_nonce: u32::MAX,
    says_stale: true,
};

fn parameter(request: &Request, name: &str) -> Option<String> {
    let rest = request
        .header("authorization")?
        .split_once(&format!(" {name}="))?
        .1;
    Some(rest.split(", ").next()?.trim_matches('"').to_owned())
}

fn knows_password(request: &Request) -> Option<bool> {
    let get = |name| parameter(request, name);
    let algorithm = get("algorithm")?;
    let hash = |text: String| match algorithm.trim_end_matches("-sess") {
        "MD5" => hex::encode(md5::Md5::digest(text)),
        _ => hex::encode(sha2::Sha256::digest(text)),
    };
    let (nonce, count, cnonce) = (get("nonce")?, get("nc")?, get("cnonce")?);
    let mut key = hash(format!("ann:staff, all:{PASSWORD}"));
    if algorithm.ends_with("-sess") {
        key = hash(format!("{key}:{nonce}:{cnonce}"));
    }
    let target = hash(format!("{}:{}", request.method, request.target));
    let response = hash(format!("{key}:{nonce}:{count}:{cnonce}:auth:{target}"));
    Some(get("response")? == response && get("uri")? == request.target && get("opaque")? == "o")
}

/// The server, and the bodies of the requests that it acted on.
pub fn server(rules: Rules) -> (Server, Arc<Mutex<Vec<String>>>) {
    let uses = Mutex::new(HashMap::<String, u32>::new());
    let acted_on = Arc::new(Mutex::new(Vec::new()));
    let bodies = acted_on.clone();
    let server = Server::start(move |request| {
        let known = knows_password(request) == Some(true);
        if known {
            let mut uses = uses.lock().unwrap();
            let count = uses
                .entry(parameter(request, "nonce").unwrap())
                .or_default();
            *count += 1;
            assert_eq!(parameter(request, "nc").unwrap(), format!("{count:08x}"));
            if *count <= rules.uses_of_a_nonce {
                bodies.lock().unwrap().push(request.text().to_owned());
                return Reply::text(request.last_segment());
            }
        }
        let (nonce, stale) = (request.number, known && rules.says_stale);
        let offers = rules.algorithms.iter().map(|algorithm| {
            format!(r#"Digest realm="staff, all", qop="auth-int, auth", algorithm={algorithm}, nonce="n{nonce}", opaque="o", stale={stale}"#)
        });
        challenge("Negotiate").header(
            "WWW-Authenticate",
            format!(
                r#"Basic realm="x", {}"#,
                offers.collect::<Vec<_>>().join(", ")
            ),
        )
    });
    (server, acted_on)
}

fn command(server: &Server, password: &str) -> Command {
    enrich(&[
        &server.url("/${data}?q=a%20b"),
        "--auth",
        "digest",
        "-u",
        &format!("ann:{password}"),
    ])
}

#[test]
fn the_strongest_known_algorithm_is_chosen() {
    for (algorithms, chosen) in [
        (&["MD5"][..], "MD5"),
        (&["MD5-sess"], "MD5-sess"),
        (&["MD5", "SHA-256", "SHA-3"], "SHA-256"),
        (&["SHA-256", "MD5"], "SHA-256"),
    ] {
        let (server, _) = server(Rules {
            algorithms,
            ..STRICT
        });
        command(&server, PASSWORD)
            .lines(&["a"])
            .run()
            .assert_code(0)
            .assert_lines(&["a"]);
        assert_eq!(
            parameter(&server.requests()[1], "algorithm").unwrap(),
            chosen
        );
    }
}

#[test]
fn a_thousand_lookups_take_one_challenge_for_each_job() {
    let (server, _) = server(STRICT);
    command(&server, PASSWORD)
        .lines(&numbers(1000))
        .run()
        .assert_code(0)
        .assert_lines(&numbers(1000));
    assert!(server.count() <= 1016, "{} exchanges", server.count());
}

#[test]
fn an_old_nonce_is_renewed_whether_or_not_it_is_called_stale() {
    for says_stale in [true, false] {
        let (server, _) = server(Rules {
            uses_of_a_nonce: 5,
            says_stale,
            ..STRICT
        });
        command(&server, PASSWORD)
            .args(&["-j", "1"])
            .lines(&numbers(20))
            .run()
            .assert_code(0)
            .assert_lines(&numbers(20));
        assert_eq!(server.count(), 24);
    }
}

#[test]
fn a_nonce_that_is_always_stale_ends_in_a_failure() {
    let (server, _) = server(Rules {
        uses_of_a_nonce: 0,
        ..STRICT
    });
    command(&server, PASSWORD)
        .lines(&["a"])
        .run()
        .assert_code(1)
        .assert_stderr_has("401");
    assert_eq!(server.count(), 4);
}

#[test]
fn the_next_nonce_is_taken_when_it_is_offered() {
    let server = Server::sequence([
        challenge(r#"Digest realm="r", nonce="first", qop="auth""#),
        Reply::text("a").header("Authentication-Info", r#"qop=auth, nextnonce="second""#),
    ]);
    command(&server, PASSWORD)
        .args(&["-j", "1"])
        .lines(&numbers(2))
        .run()
        .assert_code(0);
    let last = &server.requests()[2];
    assert_eq!(parameter(last, "nonce").unwrap(), "second");
    assert_eq!(parameter(last, "nc").unwrap(), "00000001");
}

#[test]
fn a_post_survives_the_challenge_and_is_acted_on_once() {
    let (server, bodies) = server(Rules {
        uses_of_a_nonce: 2,
        ..STRICT
    });
    command(&server, PASSWORD)
        .args(&["--body", "[${data}]"])
        .lines(&["a", "b", "c"])
        .run()
        .assert_code(0);
    assert_eq!(
        *bodies.lock().unwrap(),
        [r#"["a"]"#, r#"["b"]"#, r#"["c"]"#]
    );
}

#[test]
fn a_wrong_password_is_tried_once_for_each_record() {
    let (server, _) = server(STRICT);
    command(&server, "hunter2")
        .lines(&numbers(3))
        .run()
        .assert_code(1)
        .assert_stderr_has("password was refused")
        .assert_nowhere("hunter2");
    assert_eq!(
        server
            .requests()
            .iter()
            .filter(|request| request.header("authorization").is_some())
            .count(),
        3
    );
}

#[test]
fn a_realm_and_a_user_need_not_be_ascii() {
    let server = Server::start(|request| match parameter(request, "response") {
        None => Reply::status(401).header("WWW-Authenticate", r#"Digest realm="Büro", nonce="n""#),
        Some(response) => {
            let hash = |text: String| hex::encode(md5::Md5::digest(text));
            let (key, target) = (hash(format!("zoë:Büro:{PASSWORD}")), hash("GET:/".into()));
            assert_eq!(response, hash(format!("{key}:n:{target}")));
            assert_eq!(
                [
                    parameter(request, "username").unwrap(),
                    parameter(request, "realm").unwrap()
                ],
                ["zoë", "Büro"]
            );
            Reply::json("1")
        }
    });
    enrich(&[
        "-n",
        &server.url("/"),
        "--auth",
        "digest",
        "-u",
        &format!("zoë:{PASSWORD}"),
    ])
    .run()
    .assert_code(0)
    .assert_stdout("1");
}
