//! Matches the results in a batch's response to the values that were sent.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use bytes::Bytes;
use http::HeaderValue;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};

use super::batch::JobItem;
use crate::capsule::{Outline, Shape, json};
use crate::failure::{Failure, Kind};
use crate::step::{Answer, Batching, Content, Correlation, Endpoint, Meaning, Response, excerpt};

impl Batching {
    pub fn correlates_by_name(&self) -> bool {
        matches!(
            self.correlation,
            Some(Correlation::Keys | Correlation::Echo(_))
        )
    }

    /// What is sent for these items.
    pub fn values(&self, items: &[JobItem]) -> Vec<Bytes> {
        let mut seen = HashSet::new();
        let values = items.iter().map(JobItem::batch_value);
        values
            .filter(|value| !self.correlates_by_name() || seen.insert(*value))
            .map(Bytes::copy_from_slice)
            .collect()
    }

    /// An answer for each item, in their order.
    pub fn split(
        &self,
        page: &Response,
        items: &[JobItem],
        endpoint: &Endpoint,
    ) -> Result<Vec<Result<Answer, Failure>>, Failure> {
        let answered = endpoint.handler.statuses.meaning(page.status) == Some(Meaning::Answer);
        let Some(correlation) = self.correlation.as_ref().filter(|_| answered) else {
            return Ok(items
                .iter()
                .map(|_| {
                    Ok(Answer::of([Response {
                        body: Bytes::new(),
                        ..page.clone()
                    }]))
                })
                .collect());
        };
        let failure = |cause: &str| {
            let cause = format!("{cause}: {}", excerpt(&page.body, endpoint.handler.secrets));
            Failure::new(Kind::Batch, cause).with_status(page.status)
        };
        let content = Content::new(page, endpoint.handler.format);
        let results = match &self.results {
            Some(path) => content.at(path)?.ok_or_else(|| {
                failure(&format!("--batch-results {path} is not in the response"))
            })?,
            None => Cow::Borrowed(&**content.json()?),
        };
        let mut headers = page.headers.clone();
        headers.remove(CONTENT_LENGTH);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let answer = |result: Correlated| match result {
            Correlated::Ambiguous => Err(failure(
                "the response has several different results for this value",
            )),
            Correlated::Nothing | Correlated::One(b"null") => Ok(Answer::default()),
            Correlated::One(result) => {
                let body = Bytes::copy_from_slice(result);
                Ok(Answer::of([Response {
                    status: page.status,
                    url: page.url.clone(),
                    headers: headers.clone(),
                    body,
                }]))
            }
        };
        Ok(correlation
            .results(&results, items)
            .map_err(|cause| failure(&cause))?
            .into_iter()
            .map(answer)
            .collect())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Correlated<'a> {
    Nothing,
    One(&'a [u8]),
    Ambiguous,
}

impl Correlation {
    fn results<'a>(
        &self,
        results: &'a [u8],
        items: &[JobItem],
    ) -> Result<Vec<Correlated<'a>>, String> {
        let (shape, noun) = if matches!(self, Self::Keys) {
            (Shape::Object, "object")
        } else {
            (Shape::Array, "array")
        };
        let outline = Outline::of(results)
            .ok()
            .filter(|outline| outline.shape == shape);
        let members = outline
            .ok_or_else(|| format!("the results are not an {noun} (see --batch-results)"))?
            .members;
        let mut named = Vec::with_capacity(members.len());
        for member in &members {
            let result = &results[member.value()];
            let name = match self {
                Self::Position if members.len() == items.len() => {
                    return Ok(members
                        .iter()
                        .map(|member| Correlated::One(&results[member.value()]))
                        .collect());
                }
                Self::Position => break,
                Self::Keys => Some(results[member.name()].into()),
                Self::Echo(path) => path.read_in(result),
            };
            named.extend(
                name.as_deref()
                    .and_then(json::text_of)
                    .map(|name| (name.into_owned(), result)),
            );
        }
        if matches!(self, Self::Position) {
            return Err(format!(
                "{} results for {} values",
                members.len(),
                items.len()
            ));
        }
        let correlated = by_name(&named, items);
        // An error sent with a 200 must not be taken, and kept, as a miss for every value.
        if !members.is_empty()
            && correlated
                .iter()
                .all(|result| *result == Correlated::Nothing)
        {
            return Err("no result names any of the values (see --batch-match)".into());
        }
        Ok(correlated)
    }
}

fn by_name<'a>(named: &[(String, &'a [u8])], items: &[JobItem]) -> Vec<Correlated<'a>> {
    let (mut as_written, mut as_address) = (HashMap::new(), HashMap::new());
    for (name, result) in named {
        let note = |known: &mut Correlated<'a>| {
            *known = if matches!(*known, Correlated::Nothing) || *known == Correlated::One(result) {
                Correlated::One(result)
            } else {
                Correlated::Ambiguous
            };
        };
        note(
            as_written
                .entry(name.as_bytes())
                .or_insert(Correlated::Nothing),
        );
        if let Some(address) = address(name.as_bytes()) {
            note(as_address.entry(address).or_insert(Correlated::Nothing));
        }
    }
    let result = |item: &JobItem| {
        as_written
            .get(item.echo())
            .or_else(|| as_address.get(&address(item.echo())?))
            .copied()
    };
    items
        .iter()
        .map(|item| result(item).unwrap_or(Correlated::Nothing))
        .collect()
}

/// A service may spell an IPv6 address in its own way.
fn address(text: &[u8]) -> Option<IpAddr> {
    str::from_utf8(text)
        .ok()?
        .parse()
        .ok()
        .map(|address: IpAddr| address.to_canonical())
}
