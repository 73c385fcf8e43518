//! A request as the scripted server received it.

use std::io::{self, BufRead, Read};
use std::time::Instant;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// Path and query, exactly as sent.
    pub target: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub arrived: Instant,
    /// Which connection carried it, from 0.
    pub connection: usize,
    /// How many requests the server had received before it.
    pub number: usize,
    /// How many of those had the same method, target and body.
    pub repeat: usize,
}

impl Request {
    /// The path, still percent-encoded.
    pub fn path(&self) -> &str {
        self.target
            .split_once('?')
            .map_or(&self.target, |(path, _)| path)
    }

    /// The path's last segment, decoded.
    pub fn last_segment(&self) -> String {
        let segment = self.path().rsplit('/').next().unwrap();
        percent_encoding::percent_decode_str(segment)
            .decode_utf8_lossy()
            .into_owned()
    }

    /// A query parameter, decoded as a web framework would (`+` is a space).
    pub fn query(&self, name: &str) -> Option<String> {
        pair_named(name, self.target.split_once('?')?.1.as_bytes())
    }

    /// A field of a URL-encoded form, decoded.
    pub fn form(&self, name: &str) -> Option<String> {
        pair_named(name, &self.body)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.header_values(name).first().copied()
    }

    pub fn header_values(&self, name: &str) -> Vec<&str> {
        let named = self
            .headers
            .iter()
            .filter(|(key, _)| key.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.as_str()).collect()
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).expect("the request's body is UTF-8")
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|error| panic!("{error} in the body {:?}", self.text()))
    }

    pub(super) fn read(stream: &mut impl BufRead, connection: usize) -> io::Result<Self> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            // A TLS greeting sent to a plain server has no end of line to wait for.
            if head.is_empty()
                && !stream
                    .fill_buf()?
                    .first()
                    .is_some_and(u8::is_ascii_alphabetic)
            {
                return Err(io::ErrorKind::InvalidData.into());
            }
            if stream.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut parsed = httparse::Request::new(&mut headers);
        if let Err(error) = parsed.parse(&head) {
            panic!(
                "{error} in the request {:?}",
                String::from_utf8_lossy(&head)
            );
        }
        let as_text = |header: &httparse::Header| {
            (
                header.name.to_owned(),
                String::from_utf8_lossy(header.value).into_owned(),
            )
        };
        let mut request = Self {
            method: parsed.method.unwrap().to_owned(),
            target: parsed.path.unwrap().to_owned(),
            headers: parsed.headers.iter().map(as_text).collect(),
            body: Vec::new(),
            arrived: Instant::now(),
            connection,
            number: 0,
            repeat: 0,
        };
        if request.header("transfer-encoding") == Some("chunked") {
            request.body = read_chunks(stream)?;
        } else if let Some(length) = request.header("content-length") {
            request.body = vec![0; length.parse().expect("Content-Length is a number")];
            stream.read_exact(&mut request.body)?;
        }
        Ok(request)
    }
}

fn pair_named(name: &str, encoded: &[u8]) -> Option<String> {
    url::form_urlencoded::parse(encoded)
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into_owned())
}

fn read_chunks(stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let mut line = String::new();
        stream.read_line(&mut line)?;
        let size = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
        stream.take(size).read_to_end(&mut body)?;
        stream.read_exact(&mut [0; 2])?;
        if size == 0 {
            return Ok(body);
        }
    }
}
