//! AWS Signature Version 4, in the Authorization header.

use std::borrow::Cow;
use std::collections::BTreeMap;

use hmac::{Hmac, KeyInit, Mac};
use http::header::HOST;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{percent_decode_str, percent_encode};
use sha2::{Digest, Sha256};
use url::{Position, Url};

use crate::client::credentials::{AwsLogin, RESERVED, authorization};
use crate::client::error::{Cause, TransportError};
use crate::client::hop::Hop;
use crate::client::link::{Link, RawResponse};

pub const AWS_ALGORITHM: &str = "AWS4-HMAC-SHA256";
const DATE: HeaderName = HeaderName::from_static("x-amz-date");
const SESSION_TOKEN: HeaderName = HeaderName::from_static("x-amz-security-token");
const BODY_HASH: HeaderName = HeaderName::from_static("x-amz-content-sha256");
const S3_SERVICES: [&str; 4] = ["s3", "s3-object-lambda", "s3-outposts", "s3express"];
/// The headers that are not signed, because a proxy may change or drop them.
const UNSIGNED: [&str; 9] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "upgrade",
    "user-agent",
    "x-amzn-trace-id",
];

/// Signs the request as it is sent, since a signature is good for only a few minutes.
pub fn exchange(
    link: &mut Link,
    hop: &Hop,
    login: &AwsLogin,
) -> Result<RawResponse, TransportError> {
    let time = jiff::Timestamp::now()
        .strftime("%Y%m%dT%H%M%SZ")
        .to_string();
    let is_s3 = S3_SERVICES.contains(&login.service.as_str());
    let url = strictly_encoded(hop.url, is_s3);
    let mut headers = hop.headers.clone();
    headers.insert(DATE, header_value(&time)?);
    let host = header_value(&url[Position::BeforeHost..Position::AfterPort])?;
    headers.entry(HOST).or_insert(host);
    if !login.session_token.is_empty() {
        headers.insert(SESSION_TOKEN, header_value(&login.session_token)?);
    }
    // If the user gave this header, its value is signed instead of the body's hash. The value may
    // be UNSIGNED-PAYLOAD.
    let body_hash = match headers.get(BODY_HASH) {
        Some(given) => given.clone(),
        None => {
            let mut hasher = Sha256::new();
            if let Some(body) = hop.body {
                body.feed(|bytes| hasher.update(bytes))?;
            }
            header_value(&hex::encode(hasher.finalize()))?
        }
    };
    if is_s3 || login.service == "aoss" {
        headers.insert(BODY_HASH, body_hash.clone());
    }

    let (names, lines) = canonical_headers(&headers);
    let path = if is_s3 {
        url.path().to_owned()
    } else {
        canonical_path(url.path())
    };
    let request = [
        hop.method.as_str().as_bytes(),
        path.as_bytes(),
        canonical_query(&url).as_bytes(),
        &lines,
        names.as_bytes(),
        body_hash.as_bytes(),
    ]
    .join(&b'\n');
    let day = time.split('T').next().unwrap_or_default();
    let scope_parts = [day, &login.region, &login.service, "aws4_request"];
    let scope = scope_parts.join("/");
    let to_sign = [AWS_ALGORITHM, &time, &scope, &hash(&request)].join("\n");
    let key = format!("AWS4{}", login.key.password).into_bytes();
    let signature = scope_parts.into_iter().chain([&*to_sign]).fold(key, hmac);
    let header = format!(
        "Credential={}/{scope}, SignedHeaders={names}, Signature={}",
        login.key.user,
        hex::encode(signature)
    );
    let hop = Hop {
        url: &url,
        headers: &headers,
        sink: &|status, headers| (hop.sink)(status, headers),
        ..*hop
    };
    link.exchange(&hop, Some(&authorization(AWS_ALGORITHM, header)?))
}

/// Whether the response says that the session token has expired. AWS says so with a 400 or a 403,
/// in words that differ between services.
pub fn says_expired(status: u16, headers: &HeaderMap, body: &[u8]) -> bool {
    let kind = headers.get("x-amzn-errortype");
    let says = |words: &str| {
        let mut texts = kind.map(HeaderValue::as_bytes).into_iter().chain([body]);
        texts.any(|text| memchr::memmem::find(text, words.as_bytes()).is_some())
    };
    matches!(status, 400 | 403)
        && (says("ExpiredToken") || says("token included in the request is expired"))
}

fn header_value(text: &str) -> Result<HeaderValue, TransportError> {
    HeaderValue::from_str(text).map_err(|_| {
        TransportError::unsent(
            Cause::Unsendable,
            "the AWS session token holds a control character",
        )
    })
}

fn hash(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn hmac(key: Vec<u8>, text: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(&key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().to_vec()
}

fn encoded(bytes: &[u8]) -> String {
    percent_encode(bytes, RESERVED).to_string()
}

fn encoded_afresh(text: &str) -> String {
    encoded(&Cow::from(percent_decode_str(text)))
}

/// Percent-encodes the URL's query, and the path for S3, exactly as a signature does. Some servers
/// decode and encode a URL again before they check its signature, and others do not. With this
/// spelling, both kinds compute the same signature.
fn strictly_encoded(url: &Url, is_s3: bool) -> Url {
    let mut strict = url.clone();
    if is_s3 {
        strict.set_path(&Vec::from_iter(url.path().split('/').map(encoded_afresh)).join("/"));
    }
    let query = url.query().unwrap_or_default().replace('+', " ");
    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    let pairs = pairs.map(|pair| Vec::from_iter(pair.splitn(2, '=').map(encoded_afresh)).join("="));
    let query = Vec::from_iter(pairs).join("&");
    strict.set_query(Some(&*query).filter(|query| !query.is_empty()));
    strict
}

/// The path as every service but S3 signs it: without empty segments, and percent-encoded a second
/// time.
fn canonical_path(path: &str) -> String {
    let segments = path.split('/').filter(|segment| !segment.is_empty());
    let mut canonical: String = segments
        .flat_map(|segment| ["/".to_owned(), encoded(segment.as_bytes())])
        .collect();
    if path.ends_with('/') {
        canonical.push('/');
    }
    canonical
}

fn canonical_query(url: &Url) -> String {
    let pairs = url.query().into_iter().flat_map(|query| query.split('&'));
    let mut pairs = Vec::from_iter(pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))));
    pairs.sort_unstable();
    Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}={value}"))).join("&")
}

/// Returns the names of the signed headers, joined by `;`, and the headers' lines as they are
/// signed.
fn canonical_headers(headers: &HeaderMap) -> (String, Vec<u8>) {
    let mut sorted = BTreeMap::<&str, Vec<Vec<u8>>>::new();
    for (name, value) in headers {
        if !UNSIGNED.contains(&name.as_str()) {
            let words = value.as_bytes().split(u8::is_ascii_whitespace);
            let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
            sorted
                .entry(name.as_str())
                .or_default()
                .push(words.join(&b' '));
        }
    }
    let lines = sorted
        .iter()
        .flat_map(|(name, values)| [name.as_bytes(), b":", &values.join(&b','), b"\n"].concat());
    (
        Vec::from_iter(sorted.keys().copied()).join(";"),
        lines.collect(),
    )
}
