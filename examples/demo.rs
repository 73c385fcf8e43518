//! Starts a small lookup service on loopback, and enriches a sample log from it.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, ExitCode};
use std::{env, thread};

/// What the service knows. The addresses are ones reserved for documentation.
const ANSWERS: [(&str, &str); 2] = [
    ("/ip/192.0.2.10", r#"{"country":"NZ","scanner":false}"#),
    ("/ip/198.51.100.7", r#"{"country":"NL","scanner":true}"#),
];

fn main() -> io::Result<ExitCode> {
    // Cargo does not build the binary for an example, so this program plays that part too.
    if env::args_os().len() > 1 {
        return Ok(enrich::run(env::args_os()));
    }

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/ip/${{.ip}}", listener.local_addr()?);
    thread::spawn(move || {
        for connection in listener.incoming().flatten() {
            thread::spawn(move || answer(&connection));
        }
    });

    let options = ["--set-key", "geo", "--miss", "404", "testdata/demo.jsonl"];
    eprintln!("$ enrich '{url}' {}", options.join(" "));
    let status = Command::new(env::current_exe()?)
        .arg(url)
        .args(options)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env("no_proxy", "127.0.0.1")
        .status()?;
    Ok(ExitCode::from(u8::from(!status.success())))
}

fn answer(mut connection: &TcpStream) -> io::Result<()> {
    let head: Vec<String> = BufReader::new(connection)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1));
    let (status, body) = match ANSWERS.iter().find(|(known, _)| Some(*known) == path) {
        Some((_, body)) => ("200 OK", *body),
        None => ("404 Not Found", r#"{"error":"unknown address"}"#),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    connection.write_all(response.as_bytes())
}
