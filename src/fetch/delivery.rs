//! The end of a job: its answer is split and read, and goes to the requests that it carried.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tempfile::TempPath;

use super::batch::JobItem;
use super::freshness::{Ttl, may_store, ttl_of};
use crate::digest;
use crate::expr::Values;
use crate::failure::{Failure, Kind};
use crate::output::DownloadFile;
use crate::step::{Answer, Endpoint, Outcome, RequestId};

/// How long equal requests get a failure without being sent: a final one, and one that was retried.
pub const FAILURE_TTL: Duration = Duration::from_secs(600);
pub const PASSING_FAILURE_TTL: Duration = Duration::from_secs(5);

/// A job has ended.
pub struct Completion {
    pub step: usize,
    pub deliveries: Vec<Delivery>,
    /// What the cache file must hold before the deliveries are made.
    pub to_store: Vec<(Values, Arc<Answer>)>,
}

/// The outcome of one request.
pub struct Delivery {
    pub id: RequestId,
    pub outcome: Arc<Outcome>,
    /// For another step to read, or to revalidate.
    pub answer: Option<Arc<Answer>>,
    pub ttl: Ttl,
}

impl Delivery {
    pub fn new(
        id: RequestId,
        endpoint: &Endpoint,
        outcome: Arc<Outcome>,
        answer: Option<Arc<Answer>>,
        ttl: Ttl,
    ) -> Self {
        let ttl = match ttl {
            _ if endpoint.reuse.always_revalidates => Ttl::For(Duration::ZERO),
            Ttl::For(ttl) => Ttl::For(
                endpoint
                    .reuse
                    .ttl
                    .filter(|_| outcome.is_err())
                    .map_or(ttl, |most| ttl.min(most)),
            ),
            Ttl::NotAtAll => ttl,
        };
        let answer = answer.filter(|_| endpoint.reuse.keeps_answers);
        Self {
            id,
            outcome,
            answer,
            ttl,
        }
    }
}

/// Gives every item the same outcome, with no answer behind it.
pub fn to_all(
    endpoint: &Endpoint,
    items: &[JobItem],
    outcome: Outcome,
    ttl: Duration,
) -> Completion {
    let (outcome, ttl) = (Arc::new(outcome), Ttl::For(ttl));
    let deliver = |item: &JobItem| Delivery::new(item.id, endpoint, outcome.clone(), None, ttl);
    Completion {
        step: endpoint.step,
        deliveries: items.iter().map(deliver).collect(),
        to_store: Vec::new(),
    }
}

/// `with_request` adds the last hop to a failure, if the answer turns out to be no good.
pub fn answered(
    endpoint: &Endpoint,
    items: &[JobItem],
    answer: Answer,
    with_request: impl Fn(Failure) -> Failure,
) -> Completion {
    let (reuse, head) = (&endpoint.reuse, &answer.pages[0].headers);
    let (ttl, stores) = (ttl_of(reuse, head), may_store(reuse, head));
    let answers = match &endpoint.batching {
        None => vec![Ok(answer)],
        Some(batching) => match batching.split(&answer.pages[0], items, endpoint) {
            Ok(answers) => answers,
            Err(failure) => {
                return to_all(endpoint, items, Err(with_request(failure)), FAILURE_TTL);
            }
        },
    };
    let mut to_store = Vec::new();
    let deliver = |(item, answer): (&JobItem, Result<Answer, Failure>)| {
        let outcome = answer
            .as_ref()
            .map_err(Failure::clone)
            .and_then(|answer| read(endpoint, answer));
        let answer = answer
            .ok()
            .filter(|_| stores || reuse.keeps_answers)
            .map(Arc::new);
        if let Some(answer) = answer.as_ref().filter(|_| stores && outcome.is_ok()) {
            to_store.push((item.values.clone(), answer.clone()));
        }
        let ttl = if outcome.is_ok() {
            ttl
        } else {
            Ttl::For(FAILURE_TTL)
        };
        Delivery::new(
            item.id,
            endpoint,
            outcome.map_err(&with_request).into(),
            answer,
            ttl,
        )
    };
    Completion {
        step: endpoint.step,
        deliveries: items.iter().zip(answers).map(deliver).collect(),
        to_store,
    }
}

fn read(endpoint: &Endpoint, answer: &Answer) -> Outcome {
    let mut extraction = endpoint.handler.handle(answer)?;
    if endpoint.reuse.digests {
        let mut hasher = digest::of(&extraction.values);
        if let Some(download) = &extraction.download {
            download
                .content
                .hash_into(&mut hasher)
                .map_err(unreadable)?;
        }
        extraction.digest = digest::short(&hasher);
    }
    Ok(extraction)
}

fn unreadable(error: std::io::Error) -> Failure {
    Failure::new(Kind::Save, format!("cannot read the download: {error}"))
}

/// A download, with its content when a source reads it or the cache file has room for it.
pub fn stage(
    file: TempPath,
    endpoint: &Endpoint,
) -> Result<(Bytes, Option<Arc<DownloadFile>>), Failure> {
    let file = DownloadFile::new(file).map_err(unreadable)?;
    let body = if endpoint.reuse.keeps_bodies && file.length <= endpoint.max_response {
        std::fs::read(file.path()).map_err(unreadable)?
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
