//! The end of a job: its answer is split and judged, and goes to whoever asked.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tempfile::TempPath;

use super::job::Item;
use super::service::{Life, Service};
use super::{Claim, Context};
use crate::failure::{Failure, Kind};
use crate::request::Request;
use crate::response::{Answer, Outcome, Staged, Verdict};
use crate::store::{Entry, Key};

const FAILURE_LIFE: Duration = Duration::from_secs(600);

pub struct Delivery {
    pub claim: Claim,
    pub service: &'static Service,
    pub outcome: Arc<Outcome>,
    /// For another step to judge, or to revalidate.
    pub answer: Option<Arc<Answer>>,
    pub life: Life,
    pub from_cache_file: bool,
    /// What the cache file must hold before this is delivered.
    pub entry: Option<Box<(Key, Entry)>>,
}

impl Delivery {
    pub fn new(claim: Claim, service: &'static Service, outcome: Arc<Outcome>, life: Life) -> Self {
        let life = match *outcome {
            _ if service.reuse.always_revalidates => Life::For(Duration::ZERO),
            // The host may be back a moment later, and nothing was paid.
            Err(Failure {
                kind: Kind::Outage, ..
            }) => Life::For(Duration::ZERO),
            Err(_) => Life::For(FAILURE_LIFE),
            Ok(_) => life,
        };
        Self {
            claim,
            service,
            outcome,
            answer: None,
            life,
            from_cache_file: false,
            entry: None,
        }
    }

    pub fn with_answer(self, answer: Answer) -> Self {
        Self {
            answer: self.service.reuse.keeps_answers.then(|| answer.into()),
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

fn to_all(service: &'static Service, items: &[Item], outcome: Outcome) -> Vec<Delivery> {
    let outcome = Arc::new(outcome);
    items
        .iter()
        .map(|item| {
            Delivery::new(
                item.claim,
                service,
                outcome.clone(),
                Life::For(FAILURE_LIFE),
            )
        })
        .collect()
}

pub fn failed(service: &'static Service, items: &[Item], failure: Failure) -> Vec<Delivery> {
    to_all(service, items, Err(failure))
}

pub fn previewed(service: &'static Service, items: &[Item]) -> Vec<Delivery> {
    to_all(service, items, Ok(Verdict::default()))
}

pub fn answered(
    service: &'static Service,
    items: &[Item],
    answer: Answer,
    finish: &Finish,
    context: &Context,
) -> Vec<Delivery> {
    let head = &answer.pages[0].headers;
    let life = service.life(head);
    let cache = context
        .cache
        .as_ref()
        .filter(|cache| cache.may_store(service, head));
    let answers = match &service.batching {
        None => vec![Ok(answer)],
        Some(batching) => match batching.split(&answer.pages[0], items, service) {
            Ok(answers) => answers,
            Err(failure) => return failed(service, items, finish.blame(failure)),
        },
    };

    let deliver = |(item, answer): (&Item, Result<Answer, Failure>)| {
        let outcome = answer
            .as_ref()
            .map_err(Failure::clone)
            .and_then(|answer| service.judge.verdict(answer));
        let entry = match (cache, &answer, &outcome) {
            (Some(cache), Ok(answer), Ok(_)) => cache.entry(service, &item.values, answer),
            _ => None,
        };
        let outcome = outcome.map_err(|failure| finish.blame(failure));
        let delivery = Delivery {
            entry: entry.map(Box::new),
            ..Delivery::new(item.claim, service, outcome.into(), life)
        };
        match answer {
            Ok(answer) => delivery.with_answer(answer),
            Err(_) => delivery,
        }
    };
    items.iter().zip(answers).map(deliver).collect()
}

/// A download, with its content when a source reads it or the cache file has room for it.
pub fn stage(file: TempPath, service: &Service) -> Result<(Bytes, Option<Arc<Staged>>), Failure> {
    let unreadable = |error| Failure::new(Kind::Save, format!("cannot read the download: {error}"));
    let file = Staged::new(file).map_err(unreadable)?;
    let body = if service.reuse.keeps_bodies && file.length <= service.max_response {
        std::fs::read(&file.path).map_err(unreadable)?
    } else if service.judge.reads_body() {
        let cause = format!(
            "the body must be read, and is over {} bytes (--max-response)",
            service.max_response
        );
        return Err(Failure::new(Kind::TooLarge, cause));
    } else {
        Vec::new()
    };
    Ok((body.into(), Some(file.into())))
}
