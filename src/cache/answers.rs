//! What goes into the cache file and what is taken from it. Trouble with it costs only requests.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::{CONNECTION, SET_COOKIE};
use http::{HeaderMap, HeaderValue};

use super::codec::{FileKey, StoredAnswer};
use super::store::Store;
use crate::capsule::Location;
use crate::expr::Values;
use crate::failure::{Failure, Kind};
use crate::fetch::{Delivery, JobItem, delivery};
use crate::report::Reporter;
use crate::secret::Secrets;
use crate::step::{Answer, Endpoint, Extraction, Response, Ttl, forbids_storing};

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
    pub secrets: &'static Secrets,
}

/// An ask on its way through the cache file.
pub struct CacheQuery {
    pub endpoint: &'static Endpoint,
    pub order: u64,
    pub record: Location,
    pub item: JobItem,
}

#[derive(Default)]
pub struct Findings {
    pub hits: Vec<Delivery>,
    /// Each with whether an expired answer is there.
    pub misses: Vec<(CacheQuery, bool)>,
    pub bytes: usize,
}

impl CacheFile {
    /// Warns, once, and carries on as if the file held nothing.
    pub fn or_warn<T: Default>(&self, result: anyhow::Result<T>) -> T {
        result.unwrap_or_else(|error| {
            self.reporter.warn_once("cache", || {
                format!("trouble with the cache file costs requests: {error:#}")
            });
            T::default()
        })
    }

    pub fn look_up(&self, queries: Vec<CacheQuery>) -> Findings {
        let mut scratch = Vec::new();
        let keys: Vec<_> = queries
            .iter()
            .map(|query| query.endpoint.file_key(&query.item.values, &mut scratch))
            .collect();
        let mut entries = self.or_warn(self.store.get_many(&keys)).into_iter();
        let (mut findings, now) = (Findings::default(), SystemTime::now());
        for query in queries {
            let entry = entries.next().flatten();
            let is_there = entry.is_some();
            findings.bytes += entry
                .iter()
                .flat_map(|entry| &entry.pages)
                .map(|page| page.body.len())
                .sum::<usize>();
            match entry.and_then(|entry| self.deliver(&query, entry, now)) {
                Some(hit) => findings.hits.push(hit),
                None if self.freshness == Freshness::Always => {
                    findings.hits.extend(delivery::failed(
                        query.endpoint,
                        &[query.item],
                        not_cached(),
                    ));
                }
                None => findings.misses.push((query, is_there)),
            }
        }
        findings
    }

    fn deliver(
        &self,
        query: &CacheQuery,
        entry: StoredAnswer,
        now: SystemTime,
    ) -> Option<Delivery> {
        let life = match self.freshness {
            Freshness::Never => return None,
            Freshness::Always => Duration::from_secs(u32::MAX.into()),
            Freshness::ByAge => {
                let age = now.duration_since(entry.stored_at).unwrap_or_default();
                query
                    .endpoint
                    .reuse
                    .ttl?
                    .checked_sub(age)
                    .filter(|left| !left.is_zero())?
            }
        };
        let answer = Answer::of(entry.pages);
        let outcome = Arc::new(Ok(judged(query.endpoint, &answer)?));
        let delivery = Delivery::new(query.item.claim, query.endpoint, outcome, Ttl::For(life));
        Some(Delivery {
            from_cache_file: true,
            ..delivery.with_answer(answer)
        })
    }

    /// The stored answer, whatever its age, if this command would take it.
    pub fn usable_answer(&self, endpoint: &Endpoint, values: &Values) -> Option<Answer> {
        let key = endpoint.file_key(values, &mut Vec::new());
        let answer = Answer::of(self.or_warn(self.store.get_many(&[key])).pop()??.pages);
        judged(endpoint, &answer).map(|_| answer)
    }

    pub fn may_store(&self, endpoint: &Endpoint, head: &HeaderMap) -> bool {
        endpoint.reuse.uses_cache_file && (endpoint.reuse.ttl.is_some() || !forbids_storing(head))
    }

    pub fn entry(
        &self,
        endpoint: &Endpoint,
        values: &Values,
        answer: &Answer,
    ) -> Option<(FileKey, StoredAnswer)> {
        if answer
            .file
            .as_ref()
            .is_some_and(|file| file.length != answer.pages[0].body.len() as u64)
        {
            self.reporter.warn_once("large", || "downloads over --max-response are not kept in the cache file, and will be fetched again".into());
            return None;
        }
        if answer
            .pages
            .iter()
            .any(|page| self.secrets.found_in(&page.body))
        {
            self.reporter.warn_once("echo", || {
                "answers that repeat a secret are not kept in the cache file".into()
            });
            return None;
        }
        let pages = answer
            .pages
            .iter()
            .map(|page| self.without_secrets(page))
            .collect();
        Some((
            endpoint.file_key(values, &mut Vec::new()),
            StoredAnswer {
                stored_at: SystemTime::now(),
                pages,
            },
        ))
    }

    fn without_secrets(&self, page: &Response) -> Response {
        let mut page = page.clone();
        page.headers.remove(SET_COOKIE);
        page.headers.remove(CONNECTION);
        for value in page
            .headers
            .values_mut()
            .filter(|value| self.secrets.found_in(value.as_bytes()))
        {
            *value = HeaderValue::try_from(self.secrets.scrub(&*value))
                .unwrap_or(HeaderValue::from_static(""));
        }
        page
    }
}

/// A stored answer that this command would fail or retry is asked again instead.
fn judged(endpoint: &Endpoint, answer: &Answer) -> Option<Extraction> {
    let bytes: usize = answer.pages.iter().map(|page| page.body.len()).sum();
    let usable = bytes as u64 <= endpoint.max_response
        && answer
            .pages
            .iter()
            .all(|page| endpoint.handler.not_ready(page).is_none());
    usable.then(|| endpoint.handler.extraction(answer).ok())?
}

pub fn not_cached() -> Failure {
    Failure::new(
        Kind::Offline,
        "the cache file has no answer for this request (--offline)",
    )
}
