//! The simulated service.

use bytes::Bytes;
use serde_json::{Value, json};
use url::Url;

use crate::client::{Body, HopResponse};

/// Whether the service fails a request for this value. A batch never fails.
pub fn is_bad(value: u64) -> bool {
    value.is_multiple_of(13)
}

/// Whether the service fails a request for this page of the value's list.
pub fn is_lost(value: u64, page: usize) -> bool {
    is_bad(value) || value.is_multiple_of(11) && page == 1 || value % 8 == 7 && page == 2
}

/// Some answers are large enough to put a small window over its budget.
pub fn answer_to(value: u64) -> Value {
    let width = if value % 5 == 1 { 3000 } else { 1 };
    format!("{value:x>width$}").into()
}

/// The lists of a value's pages, which end with an empty one. A step that does not page gets the first.
pub fn pages_of(value: u64) -> Vec<Value> {
    let page = |page| {
        (0..1 + (value + page) % 3)
            .map(|item| json!([page, answer_to(value + item)]))
            .collect()
    };
    (0..value % 4).map(page).chain([json!([])]).collect()
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs()
        .find(|(own, _)| own == name)
        .map(|(_, value)| value.into())
}

/// The one value of a request, or those of a batch.
pub fn values_in(url: &Url) -> Vec<u64> {
    let values = parameter(url, "id")
        .or_else(|| parameter(url, "ids"))
        .unwrap();
    values
        .split(',')
        .map(|value| value.parse().unwrap())
        .collect()
}

pub fn respond(url: &Url) -> HopResponse {
    let values = values_in(url);
    let page = parameter(url, "page").map_or(0, |page| page.parse::<usize>().unwrap() - 1);
    let answer_to = |&value: &u64| match url.path() {
        "/lists" => pages_of(value).swap_remove(page),
        _ => answer_to(value),
    };
    let (status, body) = match parameter(url, "ids") {
        Some(_) => (200, values.iter().map(answer_to).collect()),
        None if is_lost(values[0], page) => (404, json!({})),
        None => (200, answer_to(&values[0])),
    };
    let reuse = if values[0].is_multiple_of(7) {
        "no-store"
    } else {
        "public"
    };
    let headers = [
        ("content-type", "application/json"),
        ("cache-control", reuse),
    ];
    HopResponse {
        status,
        headers: headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect(),
        body: Body::Bytes(Bytes::from(body.to_string())),
        exchanges: 1,
    }
}
