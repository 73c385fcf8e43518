//! What goes into the cache file and what is taken from it. Trouble with it costs only requests.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::{CONNECTION, SET_COOKIE};
use http::{HeaderMap, HeaderValue};

use super::job::Item;
use super::service::{Life, Service, forbids_storing};
use super::{Delivery, delivery};
use crate::capsule::Provenance;
use crate::failure::{Failure, Kind};
use crate::report::Reporter;
use crate::response::{Answer, Verdict};
use crate::secret::Secrets;
use crate::store::{Entry, Key, Page, Store};
use crate::template::Values;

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
pub struct Query {
    pub service: &'static Service,
    pub order: u64,
    pub record: Provenance,
    pub item: Item,
}

#[derive(Default)]
pub struct Findings {
    pub hits: Vec<Delivery>,
    /// Each with whether an expired answer is there.
    pub misses: Vec<(Query, bool)>,
    pub bytes: usize,
}

impl CacheFile {
    /// Warns, once, and carries on as if the file held nothing.
    pub fn despite<T: Default>(&self, result: anyhow::Result<T>) -> T {
        result.unwrap_or_else(|error| {
            self.reporter.warn_once("cache", || {
                format!("trouble with the cache file costs requests: {error:#}")
            });
            T::default()
        })
    }

    pub fn look_up(&self, queries: Vec<Query>) -> Findings {
        let mut scratch = Vec::new();
        let keys: Vec<_> = queries
            .iter()
            .map(|query| query.service.file_key(&query.item.values, &mut scratch))
            .collect();
        let mut entries = self.despite(self.store.get_many(&keys)).into_iter();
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
                        query.service,
                        &[query.item],
                        not_cached(),
                    ));
                }
                None => findings.misses.push((query, is_there)),
            }
        }
        findings
    }

    fn deliver(&self, query: &Query, entry: Entry, now: SystemTime) -> Option<Delivery> {
        let life = match self.freshness {
            Freshness::Never => return None,
            Freshness::Always => Duration::from_secs(u32::MAX.into()),
            Freshness::ByAge => {
                let age = now.duration_since(entry.stored_at).unwrap_or_default();
                query
                    .service
                    .reuse
                    .ttl?
                    .checked_sub(age)
                    .filter(|left| !left.is_zero())?
            }
        };
        let answer = Answer::of(entry.pages);
        let outcome = Arc::new(Ok(judged(query.service, &answer)?));
        let delivery = Delivery::new(query.item.claim, query.service, outcome, Life::For(life));
        Some(Delivery {
            from_cache_file: true,
            ..delivery.with_answer(answer)
        })
    }

    /// The stored answer, whatever its age, if this command would take it.
    pub fn usable_answer(&self, service: &Service, values: &Values) -> Option<Answer> {
        let key = service.file_key(values, &mut Vec::new());
        let answer = Answer::of(self.despite(self.store.get_many(&[key])).pop()??.pages);
        judged(service, &answer).map(|_| answer)
    }

    pub fn may_store(&self, service: &Service, head: &HeaderMap) -> bool {
        service.reuse.uses_cache_file && (service.reuse.ttl.is_some() || !forbids_storing(head))
    }

    pub fn entry(
        &self,
        service: &Service,
        values: &Values,
        answer: &Answer,
    ) -> Option<(Key, Entry)> {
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
            service.file_key(values, &mut Vec::new()),
            Entry {
                stored_at: SystemTime::now(),
                pages,
            },
        ))
    }

    fn without_secrets(&self, page: &Page) -> Page {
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
fn judged(service: &Service, answer: &Answer) -> Option<Verdict> {
    let bytes: usize = answer.pages.iter().map(|page| page.body.len()).sum();
    let usable = bytes as u64 <= service.max_response
        && answer
            .pages
            .iter()
            .all(|page| service.judge.not_ready(page).is_none());
    usable.then(|| service.judge.verdict(answer).ok())?
}

pub fn not_cached() -> Failure {
    Failure::new(
        Kind::Offline,
        "the cache file has no answer for this request (--offline)",
    )
}
