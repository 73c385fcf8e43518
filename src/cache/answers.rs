//! What goes into the cache file and what is taken from it. Trouble with it costs only requests.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::HeaderValue;
use http::header::{CONNECTION, SET_COOKIE};

use super::codec::{FileKey, StoredAnswer};
use super::store::Store;
use crate::expr::Values;
use crate::fetch::{Delivery, NewRequest};
use crate::report::Reporter;
use crate::secret::Secrets;
use crate::step::{Answer, Endpoint, Outcome, Response, shows_good_answer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    ByAge,
    /// `--offline`
    Always,
    /// `--changed-only`
    Never,
}

pub struct CacheFile {
    pub store: Store,
    pub freshness: Freshness,
    pub reporter: &'static Reporter,
}

#[derive(Default)]
pub struct Findings {
    pub hits: Vec<(NewRequest, Delivery)>,
    /// Each with whether an expired answer is there.
    pub misses: Vec<(NewRequest, bool)>,
    pub bytes: usize,
}

impl CacheFile {
    /// On an error it warns, once, and carries on as if the file held nothing.
    pub fn or_warn<T: Default>(&mut self, work: impl FnOnce(&mut Store) -> anyhow::Result<T>) -> T {
        work(&mut self.store).unwrap_or_else(|error| {
            self.reporter.warn_once("cache", || {
                format!("trouble with the cache file costs requests: {error:#}")
            });
            T::default()
        })
    }

    pub fn look_up(&mut self, requests: Vec<NewRequest>) -> Findings {
        let mut scratch = Vec::new();
        let keys: Vec<_> = requests
            .iter()
            .map(|request| {
                request
                    .endpoint
                    .file_key(&request.item.values, &mut scratch)
            })
            .collect();
        let mut entries = self.or_warn(|store| store.get_many(&keys)).into_iter();
        let (mut findings, now) = (Findings::default(), SystemTime::now());
        for request in requests {
            let entry = entries.next().flatten();
            let is_there = entry.is_some();
            findings.bytes += entry
                .iter()
                .flat_map(|entry| &entry.pages)
                .map(|page| page.body.len())
                .sum::<usize>();
            match entry.and_then(|entry| self.deliver(&request, entry, now)) {
                Some(hit) => findings.hits.push((request, hit)),
                None => findings.misses.push((request, is_there)),
            }
        }
        findings
    }

    fn deliver(
        &self,
        request: &NewRequest,
        entry: StoredAnswer,
        now: SystemTime,
    ) -> Option<Delivery> {
        let ttl = match self.freshness {
            Freshness::Never => return None,
            Freshness::Always => Duration::from_secs(u32::MAX.into()),
            Freshness::ByAge => {
                let age = now.duration_since(entry.stored_at).unwrap_or_default();
                request
                    .endpoint
                    .reuse
                    .ttl?
                    .checked_sub(age)
                    .filter(|left| !left.is_zero())?
            }
        };
        let answer = Answer::of(entry.pages);
        let outcome = Arc::new(if_usable(request.endpoint, &answer)?);
        Some(Delivery::new(
            request.item.id,
            request.endpoint,
            outcome,
            Some(answer.into()),
            ttl,
        ))
    }

    /// The stored answer, whatever its age, if this command would take it.
    pub fn usable_answer(&mut self, endpoint: &Endpoint, values: &Values) -> Option<Answer> {
        let key = endpoint.file_key(values, &mut Vec::new());
        let answer = Answer::of(self.or_warn(|store| store.get_many(&[key])).pop()??.pages);
        if_usable(endpoint, &answer).map(|_| answer)
    }
}

/// A stored answer that this command would fail or retry is asked again instead.
fn if_usable(endpoint: &Endpoint, answer: &Answer) -> Option<Outcome> {
    let bytes: usize = answer.pages.iter().map(|page| page.body.len()).sum();
    let usable = bytes as u64 <= endpoint.max_response
        && answer
            .pages
            .iter()
            .all(|page| endpoint.handler.not_ready(page).is_none());
    usable
        .then(|| endpoint.handler.handle(answer))
        .filter(shows_good_answer)
}

/// `None` for an answer that must not be stored.
pub fn to_stored(
    reporter: &Reporter,
    endpoint: &Endpoint,
    values: &Values,
    answer: &Answer,
) -> Option<(FileKey, StoredAnswer)> {
    let secrets = endpoint.handler.secrets;
    if answer
        .file
        .as_ref()
        .is_some_and(|file| file.length != answer.pages[0].body.len() as u64)
    {
        let warning = "downloads over --max-response are not kept in the cache file, and will be fetched again";
        reporter.warn_once("large", || warning.into());
        return None;
    }
    if answer.pages.iter().any(|page| secrets.found_in(&page.body)) {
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
        endpoint.file_key(values, &mut Vec::new()),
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
        .filter(|value| secrets.found_in(value.as_bytes()))
    {
        *value =
            HeaderValue::try_from(secrets.scrub(&*value)).unwrap_or(HeaderValue::from_static(""));
    }
    page
}
