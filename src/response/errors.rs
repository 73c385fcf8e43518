//! What a body says of trouble, whatever its status: a member that reports an error, or a phrase
//! that tells of throttling.

use std::sync::LazyLock;

use memchr::memmem::{self, Finder};
use regex::bytes::{Regex, RegexSet};
use serde_json::Value;

use crate::capsule::{Outline, Shape, json};

/// Only so much of a body that is not JSON is searched for a phrase. Further down in a web page,
/// the phrase would be in its menus or articles.
const START_OF_PAGE: usize = 1024;

/// The text of a request. A response may only be echoing it, so an error or a phrase that the
/// request has too does not count.
#[derive(Clone, Copy, Default)]
pub struct RequestText<'a> {
    /// The path and the query.
    pub target: &'a str,
    pub body: &'a [u8],
}

impl RequestText<'_> {
    /// Whether the request sent this member, in JSON at any depth, in a form, or in the query.
    fn has_member(&self, name: &str, value: &[u8]) -> bool {
        let Ok(value) = serde_json::from_slice::<Value>(value) else {
            return false;
        };
        let quoted = format!("\"{name}\"");
        let in_json = memmem::find_iter(self.body, &quoted).any(|at| {
            let after_name = self.body[at + quoted.len()..].trim_ascii_start();
            let rest = after_name.strip_prefix(b":").unwrap_or_default();
            let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<Value>();
            matches!(values.next(), Some(Ok(sent)) if sent == value)
        });
        let text = value.as_str().map_or(value.to_string(), str::to_owned);
        let query = self.target.split_once('?').unwrap_or_default().1;
        let forms = [query.as_bytes(), self.body].into_iter();
        let mut fields = forms.flat_map(url::form_urlencoded::parse);
        in_json || fields.any(|(field, sent)| field == name && sent == text)
    }
}

/// The name of the first member at the top of `body` that reports an error. A member that the
/// request sent is only an echo. `body` may be cut short, as an excerpt is.
pub fn error_member(body: &[u8], request: RequestText) -> Option<&'static str> {
    static STARTS: LazyLock<[Finder; 3]> =
        LazyLock::new(|| ["\"error", "\"ok\"", "\"success\""].map(Finder::new));
    // Most answers have none of the names, and this search is much faster than a scan.
    if STARTS.iter().all(|start| start.find(body).is_none()) {
        return None;
    }
    let mut outline = Outline::default();
    if outline.scan(body).is_err() && body.trim_ascii_start().starts_with(b"{") {
        // The outline still has the members that came before the cut.
        outline.shape = Shape::Object;
    }
    ["ok", "success", "error", "errors"]
        .into_iter()
        .find(|name| {
            let Some(index) = outline.position_of(body, name.as_bytes()) else {
                return false;
            };
            let value = json::compact(&body[outline.members[index].value()]);
            let is_error = match *name {
                "ok" | "success" => *value == *b"false",
                _ => !matches!(&*value, b"null" | b"false" | b"0" | b"\"\"" | b"[]" | b"{}"),
            };
            is_error && !request.has_member(name, &value)
        })
}

/// Whether one result of a batch reports an error, itself or in an object directly inside it, as in
/// Elasticsearch's `{"index": {"error": ...}}`.
pub fn result_reports_error(result: &[u8], request: RequestText) -> bool {
    let inner = || {
        let members = Outline::of(result).unwrap_or_default().members;
        let mut values = members.iter().map(|member| &result[member.value()]);
        values.any(|value| error_member(value, request).is_some())
    };
    error_member(result, request).is_some() || result.starts_with(b"{") && inner()
}

/// The parts of a body that may tell its error. A phrase in the data beside an error means nothing.
/// So where a body has `error`, `errors` or `data`, only the first two and the strings at its top
/// count. Any other body counts whole.
pub fn error_text(body: &[u8]) -> Vec<u8> {
    let Ok(outline) = Outline::of(body) else {
        return body[..body.len().min(START_OF_PAGE)].to_vec();
    };
    let position = |name: &str| outline.position_of(body, name.as_bytes());
    let errors = [position("error"), position("errors")];
    let data = position("data");
    if errors == [None, None] && data.is_none() {
        return body.to_vec();
    }
    let mut parts = Vec::new();
    for (index, member) in outline.members.iter().enumerate() {
        let value = &body[member.value()];
        let is_message = value.starts_with(b"\"") && Some(index) != data;
        if is_message || errors.contains(&Some(index)) {
            parts.push(value);
        }
    }
    parts.join(&b',')
}

/// Whether an error has a phrase for throttling that the request does not have too.
pub fn tells_of_throttling(error: &[u8], request: RequestText) -> bool {
    static PHRASES: LazyLock<RegexSet> = LazyLock::new(|| {
        // `rate` must start a word, if only by its capital, or `separate limits` would match.
        let phrases = [
            r"(?i)throttl",
            r"((^|[^a-zA-Z]|\\[nt])r|R)(?i)ate[^a-z0-9]{0,3}limit",
            r"(?i)too[^a-z0-9]{0,3}many[^a-z0-9]{0,3}requests",
            r"(?i)throughput[^a-z0-9]{0,3}exceeded",
            r"(?i)over[^a-z0-9]{0,3}query[^a-z0-9]{0,3}limit",
        ];
        let patterns = phrases.map(|phrase| format!("(?-u){phrase}"));
        RegexSet::new(patterns).expect("the patterns are valid")
    });
    // A member's name, such as Shopify's `throttleStatus`, is in every response of its service.
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?-u)"[\w-]*"\s*:"#).expect("the pattern is valid"));
    let said = PHRASES.matches(&NAME.replace_all(error, b" "));
    if !said.matched_any() {
        return false;
    }
    let sent = [request.target.as_bytes(), request.body].join(&b' ');
    let sent = PHRASES.matches(&Vec::from_iter(percent_encoding::percent_decode(&sent)));
    said.iter().any(|phrase| !sent.matched(phrase))
}
