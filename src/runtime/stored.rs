//! Decides which answers go into the cache file, and which stored answers may be used. An error in
//! reading an answer is only a warning, since the request can be sent instead.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::HeaderValue;
use http::header::{CONNECTION, SET_COOKIE};

use crate::cache::{CacheFile, FileKey, StoredAnswer};
use crate::expr::Values;
use crate::plan::Freshness;
use crate::report::Reporter;
use crate::resolve::{Delivery, Findings, NewRequest, Question};
use crate::response::{Answer, Outcome, Response, shows_good_answer};
use crate::secret::Secrets;

pub fn look_up(file: &mut CacheFile, requests: Vec<NewRequest>, freshness: Freshness) -> Findings {
    let mut scratch = Vec::new();
    let key = |new: &NewRequest| new.question().file_key(&new.request.values, &mut scratch);
    let keys = Vec::from_iter(requests.iter().map(key));
    let mut entries = file.or_warn(|store| store.get_many(&keys)).into_iter();
    let mut findings = Findings::default();
    let now = SystemTime::now();
    for request in requests {
        let Some(entry) = entries.next().flatten() else {
            findings.misses.push((request, false));
            continue;
        };
        let age = now.duration_since(entry.stored_at).unwrap_or_default();
        let answer = Answer::of(entry.pages);
        findings.bytes += answer.body_bytes();
        match deliver(&request, answer, age, freshness, file.reporter) {
            Some(hit) => findings.hits.push((request, hit)),
            None => findings.misses.push((request, true)),
        }
    }
    findings
}

/// Reads the stored mark for each key, which says what an earlier run has written. The `u64` beside
/// each key and each mark identifies the record that waits for it. If the marks `are_needed`, an
/// error is returned, and is no mere warning.
pub fn read_marks(
    file: &mut CacheFile,
    keys: Vec<(u64, FileKey)>,
    are_needed: bool,
) -> anyhow::Result<Vec<(u64, Option<Vec<u8>>)>> {
    let (positions, keys): (Vec<_>, Vec<_>) = keys.into_iter().unzip();
    let mut marks = if are_needed {
        file.store.marks(&keys)?
    } else {
        file.or_warn(|store| store.marks(&keys))
    };
    marks.resize(keys.len(), None);
    Ok(positions.into_iter().zip(marks).collect())
}

/// `None` if the stored answer is too old, or of no use to this command.
fn deliver(
    new: &NewRequest,
    answer: Answer,
    age: Duration,
    freshness: Freshness,
    reporter: &Reporter,
) -> Option<Delivery> {
    let ttl = match freshness {
        Freshness::Never => return None,
        Freshness::Always => Duration::from_secs(u32::MAX.into()),
        Freshness::ByAge => new
            .question()
            .reuse
            .ttl?
            .checked_sub(age)
            .filter(|left| !left.is_zero())?,
    };
    let outcome = Arc::new(if_usable(new.question(), &answer)?);
    let url = answer.pages.first().map(|page| page.url.as_str());
    reporter.cached(
        new.question().step(),
        &new.request.requester.record,
        url,
        age,
    );
    Some(Delivery::new(
        &new.request.requester,
        outcome,
        Some(answer.into()),
        ttl,
    ))
}

/// The stored answer, whatever its age, if this command would take it.
pub fn usable_answer(file: &mut CacheFile, question: &Question, values: &Values) -> Option<Answer> {
    let key = question.file_key(values, &mut Vec::new());
    let answer = Answer::of(file.or_warn(|store| store.get_many(&[key])).pop()??.pages);
    if_usable(question, &answer).map(|_| answer)
}

/// The outcome of a stored answer, or `None` if this run's options would fail or retry that answer.
/// The request is then sent again.
fn if_usable(question: &Question, answer: &Answer) -> Option<Outcome> {
    let usable = answer.body_bytes() as u64 <= question.endpoint.max_response
        && answer
            .pages
            .iter()
            .all(|page| question.endpoint.rules.not_ready(page).is_none());
    usable
        .then(|| question.read(answer))
        .filter(shows_good_answer)
}

/// `None` for an answer that must not be stored.
pub fn to_stored(
    reporter: &Reporter,
    question: &Question,
    values: &Values,
    answer: &Answer,
) -> Option<(FileKey, StoredAnswer)> {
    let secrets = question.endpoint.rules.secrets;
    if answer.is_only_in_file() {
        let warning = "downloads over --max-response are not kept in the cache file, and will be fetched again";
        reporter.warn_once("large", || warning.into());
        return None;
    }
    if answer
        .pages
        .iter()
        .any(|page| secrets.is_echoed_in(&page.body))
    {
        reporter.warn_once("echo", || {
            "answers that repeat a secret are not kept in the cache file".into()
        });
        return None;
    }
    let pages = answer
        .pages
        .iter()
        .map(|page| without_secrets(page, secrets))
        .collect();
    Some((
        question.file_key(values, &mut Vec::new()),
        StoredAnswer {
            stored_at: SystemTime::now(),
            pages,
        },
    ))
}

fn without_secrets(page: &Response, secrets: &Secrets) -> Response {
    let mut page = page.clone();
    page.headers.remove(SET_COOKIE);
    page.headers.remove(CONNECTION);
    for value in page
        .headers
        .values_mut()
        .filter(|value| secrets.is_echoed_in(value.as_bytes()))
    {
        *value =
            HeaderValue::try_from(secrets.scrub(&*value)).unwrap_or(HeaderValue::from_static(""));
    }
    page
}
