//! Facts that are read from a response's headers, and the failure for a status that is not
//! accepted.

use std::borrow::Cow;
use std::sync::LazyLock;

use http::HeaderMap;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE, LINK};
use percent_encoding::percent_decode_str;
use regex::bytes::Regex;

use super::answer::Response;
use crate::failure::{Failure, Kind};
use crate::header::{self, split_list};
use crate::secret::Secrets;

/// The media type in Content-Type, in lower case and without parameters.
pub fn media_type(headers: &HeaderMap) -> Option<Cow<'_, str>> {
    let written = headers
        .get(CONTENT_TYPE)?
        .to_str()
        .ok()?
        .split(';')
        .next()?
        .trim();
    let has_capitals = written.bytes().any(|byte| byte.is_ascii_uppercase());
    (!written.is_empty()).then(|| {
        if has_capitals {
            written.to_ascii_lowercase().into()
        } else {
            written.into()
        }
    })
}

/// Whether the response is a web page with a field for a password.
pub fn has_login_form(page: &Response) -> bool {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)<input\s[^>]*\btype\s*=\s*["']?password"#)
            .expect("the pattern is valid")
    });
    media_type(&page.headers).is_some_and(|media| media.contains("html"))
        && FIELD.is_match(&page.body)
}

/// The value of `; name=value` in a header. The name must be in lower case.
pub fn parameter(header: &str, name: &str) -> Option<String> {
    header::parameter(header, ';', name)
}

/// The target of `Link: <...>; rel=next`.
pub fn next_link(headers: &HeaderMap) -> Option<String> {
    headers.get_all(LINK).iter().find_map(|header| {
        split_list(&String::from_utf8_lossy(header.as_bytes()), ',').find_map(|link| {
            let (target, parameters) = link.strip_prefix('<')?.split_once('>')?;
            let relations = parameter(parameters, "rel")?;
            relations
                .split_whitespace()
                .any(|rel| rel.eq_ignore_ascii_case("next"))
                .then(|| target.to_owned())
        })
    })
}

/// The file name that Content-Disposition offers, or else the last segment of the URL. Any
/// directories are stripped, so that a server cannot choose where a file is saved.
pub fn filename(page: &Response) -> Option<String> {
    let offered = page.headers.get(CONTENT_DISPOSITION).and_then(|header| {
        let header = String::from_utf8_lossy(header.as_bytes());
        parameter(&header, "filename*")
            .and_then(|value| extended(&value))
            .or_else(|| parameter(&header, "filename"))
    });
    let from_url = || {
        let url = url::Url::parse(&page.url).ok()?;
        Some(
            percent_decode_str(url.path_segments()?.next_back()?)
                .decode_utf8_lossy()
                .into_owned(),
        )
    };
    let last_name = |path: String| {
        path.rsplit(['/', '\\'])
            .next()
            .filter(|name| !matches!(*name, "" | "." | ".."))
            .map(str::to_owned)
    };
    offered
        .and_then(last_name)
        .or_else(|| from_url().and_then(last_name))
}

/// Decodes an extended parameter value of RFC 8187: `charset'language'percent-encoded`.
fn extended(value: &str) -> Option<String> {
    let (charset, rest) = value.split_once('\'')?;
    let bytes: Vec<u8> = percent_decode_str(rest.split_once('\'')?.1).collect();
    Some(
        encoding_rs::Encoding::for_label(charset.as_bytes())?
            .decode(&bytes)
            .0
            .into_owned(),
    )
}

pub fn status_failure(page: &Response, secrets: &Secrets) -> Failure {
    let reason = http::StatusCode::from_u16(page.status)
        .ok()
        .and_then(|status| status.canonical_reason());
    let said = secrets.excerpt(&page.body);
    let cause = if said.is_empty() {
        reason.unwrap_or("unknown status").to_owned()
    } else {
        said
    };
    let hint = match page.status {
        202 => Some("--accept 202 takes it as the answer"),
        300..400 => Some("--accept takes a redirect as the answer; --max-redirects follows it"),
        404 | 410 => Some("--accept takes such a status as an answer, --miss as nothing known"),
        429 => Some("--rate keeps requests under a limit"),
        _ => None,
    };
    Failure {
        status: Some(page.status),
        hint,
        ..Failure::new(Kind::Status, cause)
    }
}
