//! Credentials, TLS, proxies and connections. `tests/interop` tries them on real servers.

mod aws;
mod connections;
mod cookies;
mod credentials;
mod digest;
mod manual;
mod ntlm;
mod oauth2;
mod passwords;
mod proxy;
mod refresh_token;
mod renewal;
mod secret_command;
mod sigv4;
mod tls;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::Reply;

const PASSWORD: &str = "open:sesame-é";

/// The lines `0`, `1`, `2`...
fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

fn challenge(header: &str) -> Reply {
    Reply::status(401)
        .header("WWW-Authenticate", header)
        .body("Log in first")
}
