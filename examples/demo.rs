//! Starts a small lookup service on loopback, and enriches a sample log from it. With the argument
//! `serve`, and perhaps a port, it only serves, for the tour in the docs.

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
    match env::args_os().nth(1) {
        Some(first) if first == "serve" => {
            let port = env::args().nth(2).unwrap_or("8037".into());
            let listener = TcpListener::bind(format!("127.0.0.1:{port}"))?;
            println!("Serving on http://{}", listener.local_addr()?);
            serve(&listener);
            return Ok(ExitCode::SUCCESS);
        }
        // Cargo does not build the binary for an example, so this program plays that part too.
        Some(_) => return Ok(enrich::run(env::args_os())),
        None => {}
    }

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/ip/${{.ip}}", listener.local_addr()?);
    thread::spawn(move || serve(&listener));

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

fn serve(listener: &TcpListener) {
    for connection in listener.incoming().flatten() {
        thread::spawn(move || answer(&connection));
    }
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
