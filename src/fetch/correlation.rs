//! Matches the results in a batch's response to the values that were sent.

use std::borrow::Cow;
use std::cell::{LazyCell, OnceCell};
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderValue;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};

use super::batching::{Batching, Correlation};
use super::endpoint::Endpoint;
use super::node_results::NodeResults;
use super::request::BatchValues;
use crate::capsule::{Outline, Shape, json};
use crate::expr::{Expr, Variables};
use crate::failure::{Failure, Kind};
use crate::response::{Answer, Meaning, NODE_TYPE, Response, reports_error};

/// What a response has for one item of its batch.
pub enum Share {
    Result(Answer),
    /// The response has no result for the item. The text quotes a result for a value that was not
    /// asked for, if there is one, so that the user can be shown what came instead.
    LeftOut(Option<Arc<str>>),
    Ambiguous(Failure),
}

impl Batching {
    /// The values to send for these items. If results are matched by name, equal values are sent
    /// once.
    pub fn values(&self, items: &[BatchValues]) -> Vec<Bytes> {
        let mut seen = HashSet::new();
        let values = items.iter().map(|values| values.item);
        values
            .filter(|value| !self.correlates_by_name() || seen.insert(*value))
            .map(Bytes::copy_from_slice)
            .collect()
    }

    /// Shares a response out among the items of its batch.
    pub fn split(
        &self,
        page: &Response,
        items: &[BatchValues],
        endpoint: &Endpoint,
        were_left_out: bool,
    ) -> Result<Vec<Share>, Failure> {
        let for_all = |page: &Response| {
            let share = |_| Share::Result(Answer::of([page.clone()]));
            items.iter().map(share).collect()
        };
        let all_left_out = || items.iter().map(|_| Share::LeftOut(None)).collect();
        let answered = endpoint.rules.statuses.meaning(page.status) == Some(Meaning::Answer);
        let correlation = if answered {
            self.correlation.as_ref()
        } else {
            None
        };
        let Some(correlation) = correlation else {
            let mut head = page.clone();
            // A 207 may fail the requests, and then only its body can tell the user which parts of
            // the batch went wrong.
            if page.status != 207 {
                head.body = Bytes::new();
            }
            return Ok(for_all(&head));
        };
        let failure = |cause: &str| {
            let cause = format!("{cause}: {}", endpoint.rules.quote(&page.body));
            Failure::new(Kind::Batch, cause).with_status(page.status)
        };
        if matches!(correlation, Correlation::All) && self.results.is_none() {
            return Ok(for_all(page));
        }
        let content = endpoint.rules.content(page);
        let (body, media_type) = match &self.nodes {
            Some(nodes) => (&nodes.read(&content)?, NODE_TYPE),
            None => (content.data()?, "application/json"),
        };
        let is_single = self.values(items).len() == 1;
        let results = match &self.results {
            // When no value has a result, many services also leave out the object that
            // `--batch-results` looks in.
            _ if self.correlates_by_name() && matches!(&**body, b"null" | b"[]") => {
                return Ok(all_left_out());
            }
            Some(path) => match content
                .at(path)?
                .filter(|found| path.as_path().is_some() || **found != *json::NULL)
            {
                Some(results) => results,
                None if is_single
                    && matches!(correlation, Correlation::Echo(echo) if echo.read_in(body, content.variables()).is_ok_and(|found| found.is_some_and(|found| *found != *json::NULL))) =>
                {
                    Cow::Borrowed(&**body)
                }
                None => {
                    return Err(failure(&format!(
                        "--batch-results {path} is not in the response"
                    )));
                }
            },
            None => Cow::Borrowed(&**body),
        };
        let is_error = reports_error(body);
        let results = match correlation {
            _ if is_error && matches!(&*results, b"null" | b"[]" | b"{}") => {
                return Err(failure("the response has an error, and no results"));
            }
            _ if self.correlates_by_name() && matches!(&*results, b"null" | b"[]") => {
                return Ok(all_left_out());
            }
            _ if !is_single || !results.starts_with(b"{") => results,
            Correlation::All => results,
            Correlation::Keys => keyed(results, items[0].echo),
            _ => json::array([results]).into(),
        };
        let mut headers = page.headers.clone();
        headers.remove(CONTENT_LENGTH);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        let ambiguous =
            LazyCell::new(|| failure("the response has several different results for this value"));
        let whole = LazyCell::new(|| Bytes::copy_from_slice(&results));
        let stray = OnceCell::<Arc<str>>::new();
        let answer = |result: Correlated| {
            match result {
                Correlated::Nothing => Share::LeftOut(None),
                Correlated::Stray(result) => {
                    let quoted = stray.get_or_init(|| endpoint.rules.quote(result).into());
                    Share::LeftOut(Some(quoted.clone()))
                }
                Correlated::Ambiguous => Share::Ambiguous(ambiguous.clone()),
                Correlated::One(b"null") => Share::Result(Answer::default()),
                Correlated::One(result) => {
                    // A copy of one result does not keep the whole response in memory.
                    let body = match correlation {
                        Correlation::All => whole.clone(),
                        _ if self.nodes.is_some() => NodeResults::xml_of(result),
                        _ => Bytes::copy_from_slice(result),
                    };
                    Share::Result(Answer::of([Response {
                        status: page.status,
                        url: page.url.clone(),
                        headers: headers.clone(),
                        body,
                    }]))
                }
            }
        };
        Ok(correlation
            .results(
                &results,
                items,
                were_left_out && !is_error,
                content.variables(),
            )
            .map_err(|cause| Failure {
                kind: cause.kind,
                ..failure(&cause.cause)
            })?
            .into_iter()
            .map(answer)
            .collect())
    }
}

/// Returns the results of a batch of one value as an object keyed by that value. Some services
/// answer a single value with the bare result. That is recognised by a member whose value, and not
/// whose name, is the value that was sent.
fn keyed<'a>(results: Cow<'a, [u8]>, value: &[u8]) -> Cow<'a, [u8]> {
    let members = Outline::of_valid(&results).members;
    let is_value = |json: &[u8]| json::text_of(json).is_some_and(|text| text.as_bytes() == value);
    let is_bare = !members
        .iter()
        .any(|member| is_value(&results[member.name()]))
        && members
            .iter()
            .any(|member| is_value(&results[member.value()]));
    if !is_bare {
        return results;
    }
    [b"{", &json::quote(value)[..], b":", &results, b"}"]
        .concat()
        .into()
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Correlated<'a> {
    Nothing,
    /// The item has no result, and this result is for no item.
    Stray(&'a [u8]),
    One(&'a [u8]),
    Ambiguous,
}

impl Correlation {
    fn results<'a>(
        &self,
        results: &'a [u8],
        items: &[BatchValues],
        were_left_out: bool,
        variables: Variables,
    ) -> Result<Vec<Correlated<'a>>, Failure> {
        if matches!(self, Self::All) {
            return Ok(vec![Correlated::One(results); items.len()]);
        }
        let (shape, noun) = if matches!(self, Self::Keys) {
            (Shape::Object, "object")
        } else {
            (Shape::Array, "array")
        };
        let outline = Outline::of(results)
            .ok()
            .filter(|outline| outline.shape == shape);
        let members = outline
            .ok_or_else(|| {
                mismatch(format!(
                    "the results are not an {noun} (see --batch-results)"
                ))
            })?
            .members;
        if let Self::Index(path) = self {
            return by_index(
                members.iter().map(|member| &results[member.value()]),
                path,
                items.len(),
                variables,
            );
        }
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
                Self::Position | Self::Index(_) | Self::All => break,
                Self::Keys => Some(results[member.name()].into()),
                Self::Echo(path) => path.read_in(result, variables)?,
            };
            if let Some(name) = name.as_deref().and_then(json::text_of) {
                named.push((name.into_owned(), result));
            }
        }
        if matches!(self, Self::Position) {
            return Err(mismatch(format!(
                "{} results for {} values",
                members.len(),
                items.len()
            )));
        }
        let mut correlated = by_name(&named, items);
        // If no result names any value, the body is probably an error sent with a 200, which must
        // not be cached as "not found" for every value. The exception is a batch of values that a
        // good response has already left out, since those are expected to be left out again.
        if !members.is_empty()
            && !were_left_out
            && correlated
                .iter()
                .all(|result| *result == Correlated::Nothing)
        {
            return Err(mismatch(
                "no result names any of the values (see --batch-match)",
            ));
        }
        if correlated.contains(&Correlated::Nothing) {
            let used: HashSet<_> = correlated.iter().collect();
            let mut results = named.iter().map(|(_, result)| *result);
            let stray = results.find(|result| !used.contains(&Correlated::One(result)));
            // The results of an ambiguous value are unused too, but they were asked for.
            if let Some(stray) = stray
                && !used.contains(&Correlated::Ambiguous)
            {
                for item in correlated
                    .iter_mut()
                    .filter(|item| **item == Correlated::Nothing)
                {
                    *item = Correlated::Stray(stray);
                }
            }
        }
        Ok(correlated)
    }
}

fn mismatch(cause: impl Into<String>) -> Failure {
    Failure::new(Kind::Batch, cause)
}

/// Matches each result to the value whose index it has at `path`. Every value must get exactly one
/// result.
fn by_index<'a>(
    results: impl Iterator<Item = &'a [u8]>,
    path: &Expr,
    count: usize,
    variables: Variables,
) -> Result<Vec<Correlated<'a>>, Failure> {
    let mut correlated = vec![Correlated::Nothing; count];
    for result in results {
        let index = path.read_in(result, variables)?;
        let index = index.and_then(|index| json::text_of(&index)?.parse::<usize>().ok());
        match index.and_then(|index| correlated.get_mut(index)) {
            Some(entry @ Correlated::Nothing) => *entry = Correlated::One(result),
            Some(_) => return Err(mismatch(format!("two results have the same {path}"))),
            None => {
                return Err(mismatch(format!(
                    "a result has no position from 0 to {} at {path}",
                    count - 1
                )));
            }
        }
    }
    match correlated
        .iter()
        .position(|result| *result == Correlated::Nothing)
    {
        Some(index) => Err(mismatch(format!("no result has {index} at {path}"))),
        None => Ok(correlated),
    }
}

/// Matches each item to the result that has its name: as written, or else as the same IP address,
/// or else in another case.
fn by_name<'a>(named: &[(String, &'a [u8])], items: &[BatchValues]) -> Vec<Correlated<'a>> {
    let lower = |name: &[u8]| String::from_utf8_lossy(name).to_lowercase();
    let sent: HashSet<_> = items.iter().map(|values| values.echo).collect();
    let mut as_written = HashMap::new();
    let mut as_address = HashMap::new();
    let mut in_any_case = HashMap::new();
    for (name, result) in named {
        let name = name.as_bytes();
        let note = |known: &mut Correlated<'a>| {
            *known = match *known {
                Correlated::One(other) if other != *result => Correlated::Ambiguous,
                Correlated::Ambiguous => Correlated::Ambiguous,
                _ => Correlated::One(result),
            };
        };
        note(as_written.entry(name).or_insert(Correlated::Nothing));
        if let Some(address) = address(name) {
            note(as_address.entry(address).or_insert(Correlated::Nothing));
        }
        if !sent.contains(name) {
            note(
                in_any_case
                    .entry(lower(name))
                    .or_insert(Correlated::Nothing),
            );
        }
    }
    // If two values that were sent differ only in case, a result in a third spelling could belong
    // to either. So neither value gets that result.
    if !in_any_case.is_empty() {
        let mut seen = HashSet::new();
        for value in &sent {
            if let Some(repeated) = seen.replace(lower(value)) {
                in_any_case.remove(&repeated);
            }
        }
    }
    let result = |item: &BatchValues| {
        let found = as_written.get(item.echo);
        let found = found.or_else(|| as_address.get(&address(item.echo)?));
        found
            .or_else(|| in_any_case.get(&lower(item.echo)))
            .copied()
    };
    items
        .iter()
        .map(|item| result(item).unwrap_or(Correlated::Nothing))
        .collect()
}

/// Parses an IP address, so that addresses compare equal however the service spells them.
fn address(text: &[u8]) -> Option<IpAddr> {
    str::from_utf8(text)
        .ok()?
        .parse()
        .ok()
        .map(|address: IpAddr| address.to_canonical())
}
