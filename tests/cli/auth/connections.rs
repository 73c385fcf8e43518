//! Kept connections, and messages of odd sizes and endings.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::numbers;
use crate::support::{Authority, Reply, Server, enrich, gzip};

/// A server for one request, which gets the connection as soon as the head has been read.
fn serve_once(answer: impl FnOnce(&TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        BufReader::new(&stream)
            .lines()
            .find(|line| line.as_ref().unwrap().is_empty());
        answer(&stream);
    });
    url
}

#[test]
fn a_lookup_on_a_dead_connection_is_sent_again_without_a_retry() {
    let closing = Server::start(|request| Reply::text(request.last_segment()).then_close());
    let dropping = Server::start(|request| match request.number % 2 {
        0 => Reply::text(request.last_segment()),
        _ => Reply::reset(),
    });
    for server in [closing, dropping] {
        enrich(&[&server.url("/${data}"), "-j", "1", "--retries", "0"])
            .lines(&numbers(20))
            .run()
            .assert_code(0)
            .assert_lines(&numbers(20));
    }
}

#[test]
fn a_side_effect_on_a_dead_connection_is_not_sent_again() {
    let server = Server::sequence([Reply::status(200), Reply::hang_up(), Reply::status(200)]);
    enrich(&[&server.url("/${data}"), "-X", "POST"])
        .lines(&numbers(3))
        .run()
        .assert_code(1);
    assert_eq!(server.targets(), ["/0", "/1", "/2"]);
}

#[test]
fn only_a_lookup_uses_a_connection_that_has_sat_idle() {
    for (method, connections) in [("GET", 1), ("POST", 2)] {
        let server = Server::echo();
        let mut running = enrich(&[&server.url("/${data}"), "-j", "1", "-X", method]).spawn();
        running.send_line("a");
        running.read_line();
        thread::sleep(Duration::from_millis(200));
        running.send_line("b");
        running.finish().assert_code(0);
        assert_eq!(server.connections(), connections, "{method}");
    }
}

/// Answers one request on a new connection, and returns what can write a second response on it.
/// If the client asks for a tunnel, the server plays both the proxy and the origin.
fn answer_one(
    listener: &TcpListener,
    tls: Option<Arc<ServerConfig>>,
    is_tunnel: bool,
    body: &str,
) -> impl FnMut(&str) + use<> {
    fn read_head(stream: impl Read) {
        let mut lines = BufReader::new(stream).lines();
        lines.find(|line| line.as_ref().unwrap().is_empty());
    }
    let (mut socket, _) = listener.accept().unwrap();
    socket.set_nodelay(true).unwrap();
    if is_tunnel {
        read_head(&socket);
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    }
    let mut stream: Box<dyn Write> = if let Some(config) = tls {
        let mut stream = StreamOwned::new(ServerConnection::new(config).unwrap(), socket);
        read_head(&mut stream);
        Box::new(stream)
    } else {
        read_head(&socket);
        Box::new(socket)
    };
    let mut respond = move |body: &str| {
        let response = format!("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n{body}");
        stream.write_all(response.as_bytes()).unwrap();
        stream.flush().unwrap();
    };
    respond(body);
    respond
}

#[test]
fn a_response_that_nothing_asked_for_reaches_no_record() {
    let authority = Authority::new();
    for (scheme, has_proxy) in [
        ("http", false),
        ("http", true),
        ("https", false),
        ("https", true),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mut command = enrich(&[&format!("{scheme}://{address}/${{data}}"), "-j", "1"])
            .args(&["--cacert", "ca.pem"])
            .file("ca.pem", authority.pem());
        if has_proxy {
            command = command.args(&["--proxy", &address.to_string()]);
        }
        let tls = (scheme == "https").then(|| authority.server());
        let is_tunnel = has_proxy && tls.is_some();
        let mut running = command.spawn();
        running.send_line("a");
        let mut respond = answer_one(&listener, tls.clone(), is_tunnel, "first");
        assert_eq!(running.read_line(), "first");
        respond("stray");
        thread::spawn(move || drop(answer_one(&listener, tls, is_tunnel, "right")));
        running.send_line("b");
        assert_eq!(running.read_line(), "right", "{scheme}, {has_proxy}");
    }
}

#[test]
fn a_post_with_no_body_says_so() {
    let server = Server::echo();
    enrich(&[&server.url("/a"), "-n", "-X", "POST"])
        .run()
        .assert_code(0);
    assert_eq!(server.only_request().header("content-length"), Some("0"));
}

#[test]
fn long_lines_fit_in_a_request_and_in_a_response() {
    let server = Server::start(|request| {
        Reply::text(request.target.len()).header("X-Long", request.header("x-long").unwrap())
    });
    enrich(&[
        &server.url("/${data}"),
        "-H",
        "X-Long: ${data}${data}",
        "-j",
        "1",
    ])
    .lines(&[1, 7_000, 60_000].map(|length| "x".repeat(length)))
    .run()
    .assert_code(0)
    .assert_lines(&["2", "7001", "60001"]);
}

#[test]
fn a_url_too_long_to_send_fails_its_record_alone() {
    let server = Server::echo();
    enrich(&[&server.url("/${data}")])
        .lines(&["x".repeat(70_000), "a".to_owned()])
        .run()
        .assert_code(1)
        .assert_stderr_has("too long");
    assert_eq!(server.targets(), ["/a"]);
}

#[test]
fn a_head_or_chunk_line_with_no_end_is_given_up_on() {
    for start in [
        "HTTP/1.1 200 OK\r\nX-Long: ",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX-Trailer: ",
    ] {
        let url = serve_once(move |mut stream| {
            stream.write_all(start.as_bytes()).unwrap();
            while stream.write_all(&[b'x'; 1 << 16]).is_ok() {}
        });
        enrich(&[&url, "-n", "--retries", "0"])
            .run()
            .assert_code(1)
            .assert_stderr_has("response");
    }
}

#[test]
fn a_cut_off_body_is_asked_for_again_however_it_was_framed() {
    let text = numbers(2000).join(" ");
    let plain = Reply::text(&text);
    let zipped = plain
        .clone()
        .body(gzip(&text))
        .header("Content-Encoding", "gzip");
    let mut squeezed = Vec::new();
    brotli::BrotliCompress(&mut text.as_bytes(), &mut squeezed, &Default::default()).unwrap();
    let squeezed = plain
        .clone()
        .body(squeezed)
        .header("Content-Encoding", "br");
    for reply in [
        squeezed.clone(),
        squeezed.chunked(),
        plain.clone(),
        plain.chunked(),
        zipped.clone(),
        zipped.chunked(),
    ] {
        let server = Server::sequence([reply.clone().cut_off(500), reply]);
        enrich(&[&server.url("/a"), "-n"])
            .run()
            .assert_code(0)
            .assert_stdout(&text);
        assert_eq!(server.count(), 2);
    }
}

#[test]
fn a_body_that_does_not_decode_is_not_asked_for_again() {
    for encoding in ["gzip", "br", "zstd"] {
        let server = Server::always(
            Reply::text("this is not compressed at all").header("Content-Encoding", encoding),
        );
        enrich(&[&server.url("/a"), "-n"])
            .run()
            .assert_code(1)
            .assert_stdout("")
            .assert_stderr_has(encoding);
        assert_eq!(server.count(), 1);
    }
}

#[test]
fn an_empty_body_needs_no_decoding() {
    for encoding in ["gzip", "br", "zstd"] {
        let empty = Reply::json("").header("Content-Encoding", encoding);
        for reply in [empty.clone(), empty.chunked()] {
            let server = Server::always(reply);
            enrich(&[&server.url("/a"), "-n", "-s", "a"])
                .run()
                .assert_code(0)
                .assert_lines(&[r#"{"a":null}"#]);
        }
    }
}

#[test]
fn a_body_with_no_length_ends_at_a_close_but_not_at_a_reset() {
    const RESPONSE: &str = "HTTP/1.0 200 OK\r\n\r\nsome text";
    let server = Server::always(Reply::raw(RESPONSE));
    enrich(&[&server.url("/a"), "-n"])
        .run()
        .assert_code(0)
        .assert_stdout("some text");
    let url = serve_once(|mut stream| {
        stream.write_all(RESPONSE.as_bytes()).unwrap();
        socket2::SockRef::from(stream)
            .set_linger(Some(Duration::ZERO))
            .unwrap();
    });
    enrich(&[&url, "-n", "--retries", "0"])
        .run()
        .assert_code(1)
        .assert_stdout("")
        .assert_stderr_has("reset");
}

#[test]
fn a_refusal_that_comes_before_the_body_is_sent_is_reported() {
    let url = serve_once(|mut stream| {
        stream
            .write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
            .unwrap()
    });
    enrich(&[&url, "--body", "=${data}"])
        .lines(&["x".repeat(8 << 20)])
        .run()
        .assert_code(1)
        .assert_stderr_has("413");
}

#[test]
fn an_upload_that_is_answered_midway_fails_with_its_cause() {
    for (status, stays_open, expected) in [
        (413, false, "failed with 413"),
        (413, true, "failed with 413"),
        (200, false, "answered 200 without reading the whole request"),
        (200, true, "answered 200 without reading the whole request"),
    ] {
        let (_test_is_running, test_has_ended) = std::sync::mpsc::channel::<()>();
        let url = serve_once(move |mut stream| {
            let response = format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n");
            stream.write_all(response.as_bytes()).unwrap();
            if stays_open {
                test_has_ended.recv().ok();
            }
        });
        enrich(&["-n", &url, "-T", "file", "--read-timeout", "500ms"])
            .file("file", vec![0; 24 << 20])
            .run()
            .assert_code(1)
            .assert_stderr_has(expected);
    }
}

#[test]
fn an_upload_times_out_when_the_server_has_closed_its_side_and_reads_no_more() {
    let (_test_is_running, test_has_ended) = std::sync::mpsc::channel::<()>();
    let url = serve_once(move |stream| {
        stream.shutdown(Shutdown::Write).unwrap();
        test_has_ended.recv().ok();
    });
    enrich(&[&url, "--body", "=${data}", "--read-timeout", "300ms"])
        .lines(&["x".repeat(12 << 20)])
        .run()
        .assert_code(1)
        .assert_stderr_has("--read-timeout");
}

#[test]
fn a_name_is_judged_by_the_address_that_it_leads_to() {
    let server = Server::never_called();
    enrich(&[&server.url("/").replace("127.0.0.1", "${data}")])
        .lines(&["api.localhost"])
        .run()
        .assert_code(1)
        .assert_stderr_has("--allow-host");
    assert_eq!(server.connections(), 0);
}
