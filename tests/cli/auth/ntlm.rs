//! The course of an NTLM handshake. Its arithmetic has unit tests, and a real server in `tests/interop`.

use std::collections::HashMap;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{challenge, numbers};
use crate::support::{Command, Reply, Request, Server, enrich};

/// 1 opens the handshake, and 3 answers the challenge.
fn message_type(request: &Request) -> Option<u8> {
    let token = request.header("authorization")?.strip_prefix("NTLM ")?;
    Some(BASE64_STANDARD.decode(token).unwrap()[8])
}

fn message_types(server: &Server) -> Vec<Option<u8>> {
    server.requests().iter().map(message_type).collect()
}

fn challenge_message() -> Reply {
    let message = [
        &b"NTLMSSP\0\x02\0\0\0"[..],
        &[0; 8],
        &[1, 2, 0, 0],
        b"8 random",
        &[0; 16],
    ]
    .concat();
    challenge(&format!("NTLM {}", BASE64_STANDARD.encode(message)))
}

/// Takes any password, but only from a connection that has been through both legs.
pub fn server() -> Server {
    let last_message = Mutex::new(HashMap::new());
    Server::start(move |request| {
        let mut last_message = last_message.lock().unwrap();
        let last = last_message.entry(request.connection).or_insert(0);
        match (*last, message_type(request)) {
            (_, Some(1)) => *last = 1,
            (1, Some(3)) | (3, None) => *last = 3,
            out_of_turn => panic!("{out_of_turn:?}"),
        }
        if *last == 1 {
            challenge_message()
        } else {
            Reply::text(request.last_segment())
        }
    })
}

fn command(server: &Server) -> Command {
    enrich(&[
        &server.url("/${data}"),
        "--auth",
        "ntlm",
        "-u",
        r"CORP\ann:hunter2",
    ])
}

#[test]
fn each_connection_shakes_hands_once() {
    let server = server();
    command(&server)
        .lines(&numbers(1000))
        .run()
        .assert_code(0)
        .assert_lines(&numbers(1000));
    assert!(server.connections() <= 16);
    assert_eq!(server.count(), 1000 + server.connections());
}

#[test]
fn a_server_that_wants_no_login_gets_a_post_once_and_whole() {
    let server = Server::echo();
    command(&server)
        .args(&["--body", "[${data}]"])
        .lines(&["a"])
        .run()
        .assert_code(0);
    assert_eq!(server.only_request().text(), r#"["a"]"#);
}

#[test]
fn a_server_that_forgets_the_login_gets_another() {
    let server = Server::start(|request| match message_type(request) {
        None => challenge("NTLM"),
        Some(1) => challenge_message(),
        Some(_) => Reply::text(request.last_segment()),
    });
    command(&server)
        .args(&["-j", "1"])
        .lines(&numbers(2))
        .run()
        .assert_code(0)
        .assert_lines(&numbers(2));
    assert_eq!(
        message_types(&server),
        [Some(1), Some(3), None, Some(1), Some(3)]
    );
}

#[test]
fn an_answer_never_goes_on_another_connection_than_its_challenge() {
    let server = Server::always(
        challenge_message()
            .header("Connection", "close")
            .then_close(),
    );
    command(&server)
        .args(&["--retries", "0"])
        .lines(&["a"])
        .run()
        .assert_code(1)
        .assert_stderr_has("NTLM handshake");
    assert_eq!(message_types(&server), [Some(1), Some(1)]);
}

#[test]
fn a_malformed_challenge_is_a_refusal() {
    for header in ["NTLM", "NTLM !!!", "NTLM TlRMTVNTUAACAAAA"] {
        let server = Server::always(challenge(header));
        command(&server)
            .lines(&["a"])
            .run()
            .assert_code(1)
            .assert_stderr_has("401");
        assert_eq!(server.count(), 1);
    }
}
