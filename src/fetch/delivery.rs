//! The end of a job: its answer is split and judged, and goes to whoever asked.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tempfile::TempPath;

use super::job::JobItem;
use crate::cache::{FileKey, StoredAnswer};
use crate::failure::{Failure, Kind};
use crate::output::Staged;
use crate::resolve::{Claim, Context};
use crate::step::{Answer, Endpoint, Extraction, Outcome, Request, Ttl};

const FAILURE_LIFE: Duration = Duration::from_secs(600);

pub struct Delivery {
    pub claim: Claim,
    pub endpoint: &'static Endpoint,
    pub outcome: Arc<Outcome>,
    /// For another step to judge, or to revalidate.
    pub answer: Option<Arc<Answer>>,
    pub life: Ttl,
    pub from_cache_file: bool,
    /// What the cache file must hold before this is delivered.
    pub entry: Option<Box<(FileKey, StoredAnswer)>>,
}

impl Delivery {
    pub fn new(
        claim: Claim,
        endpoint: &'static Endpoint,
        outcome: Arc<Outcome>,
        life: Ttl,
    ) -> Self {
        let life = match *outcome {
            _ if endpoint.reuse.always_revalidates => Ttl::For(Duration::ZERO),
            // The host may be back a moment later, and nothing was paid.
            Err(Failure {
                kind: Kind::Outage, ..
            }) => Ttl::For(Duration::ZERO),
            Err(_) => Ttl::For(FAILURE_LIFE),
            Ok(_) => life,
        };
        Self {
            claim,
            endpoint,
            outcome,
            answer: None,
            life,
            from_cache_file: false,
            entry: None,
        }
    }

    pub fn with_answer(self, answer: Answer) -> Self {
        Self {
            answer: self.endpoint.reuse.keeps_answers.then(|| answer.into()),
            ..self
        }
    }
}

/// The last hop, which is named if the answer turns out to be no good.
pub struct Finish<'a> {
    pub request: &'a Request,
    pub attempts: u32,
}

impl Finish<'_> {
    fn blame(&self, failure: Failure) -> Failure {
        Failure {
            request: Some(self.request.describe()),
            attempts: self.attempts,
            ..failure
        }
    }
}

fn to_all(endpoint: &'static Endpoint, items: &[JobItem], outcome: Outcome) -> Vec<Delivery> {
    let outcome = Arc::new(outcome);
    items
        .iter()
        .map(|item| {
            Delivery::new(
                item.claim,
                endpoint,
                outcome.clone(),
                Ttl::For(FAILURE_LIFE),
            )
        })
        .collect()
}

pub fn failed(endpoint: &'static Endpoint, items: &[JobItem], failure: Failure) -> Vec<Delivery> {
    to_all(endpoint, items, Err(failure))
}

pub fn previewed(endpoint: &'static Endpoint, items: &[JobItem]) -> Vec<Delivery> {
    to_all(endpoint, items, Ok(Extraction::default()))
}

pub fn answered(
    endpoint: &'static Endpoint,
    items: &[JobItem],
    answer: Answer,
    finish: &Finish,
    context: &Context,
) -> Vec<Delivery> {
    let head = &answer.pages[0].headers;
    let life = endpoint.life(head);
    let cache = context
        .cache
        .as_ref()
        .filter(|cache| cache.may_store(endpoint, head));
    let answers = match &endpoint.batching {
        None => vec![Ok(answer)],
        Some(batching) => match batching.split(&answer.pages[0], items, endpoint) {
            Ok(answers) => answers,
            Err(failure) => return failed(endpoint, items, finish.blame(failure)),
        },
    };

    let deliver = |(item, answer): (&JobItem, Result<Answer, Failure>)| {
        let outcome = answer
            .as_ref()
            .map_err(Failure::clone)
            .and_then(|answer| endpoint.handler.extraction(answer));
        let entry = match (cache, &answer, &outcome) {
            (Some(cache), Ok(answer), Ok(_)) => cache.entry(endpoint, &item.values, answer),
            _ => None,
        };
        let outcome = outcome.map_err(|failure| finish.blame(failure));
        let delivery = Delivery {
            entry: entry.map(Box::new),
            ..Delivery::new(item.claim, endpoint, outcome.into(), life)
        };
        match answer {
            Ok(answer) => delivery.with_answer(answer),
            Err(_) => delivery,
        }
    };
    items.iter().zip(answers).map(deliver).collect()
}

/// A download, with its content when a source reads it or the cache file has room for it.
pub fn stage(file: TempPath, endpoint: &Endpoint) -> Result<(Bytes, Option<Arc<Staged>>), Failure> {
    let unreadable = |error| Failure::new(Kind::Save, format!("cannot read the download: {error}"));
    let file = Staged::new(file).map_err(unreadable)?;
    let body = if endpoint.reuse.keeps_bodies && file.length <= endpoint.max_response {
        std::fs::read(&file.path).map_err(unreadable)?
    } else if endpoint.handler.reads_body() {
        let cause = format!(
            "the body must be read, and is over {} bytes (--max-response)",
            endpoint.max_response
        );
        return Err(Failure::new(Kind::TooLarge, cause));
    } else {
        Vec::new()
    };
    Ok((body.into(), Some(file.into())))
}
