//! The end of a job: its answers are read, and go to the requests that it carried.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tempfile::TempPath;

use super::batch::JobRequest;
use super::freshness::Reusable;
use crate::digest;
use crate::expr::Values;
use crate::failure::{Failure, Kind};
use crate::output::DownloadFile;
use crate::step::shows_good_answer;
use crate::step::{Answer, Endpoint, JournalEntry, Outcome, Receipt, RequestId};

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

impl Completion {
    pub fn none(endpoint: &Endpoint) -> Self {
        Self {
            step: endpoint.step,
            deliveries: Vec::new(),
            to_store: Vec::new(),
        }
    }

    pub fn has_large_answer(&self) -> bool {
        self.to_store.iter().any(|(_, answer)| answer.is_large())
    }

    pub fn receipts(&self) -> impl Iterator<Item = &JournalEntry> {
        self.deliveries
            .iter()
            .filter_map(|delivery| delivery.receipt.as_deref())
    }
}

/// The outcome of one request.
pub struct Delivery {
    pub id: RequestId,
    pub outcome: Arc<Outcome>,
    /// For another step to read, or to revalidate.
    pub answer: Option<Arc<Answer>>,
    pub ttl: Duration,
    /// For a side effect that reached its server.
    pub receipt: Option<Box<JournalEntry>>,
}

impl Delivery {
    pub fn new(
        id: RequestId,
        endpoint: &Endpoint,
        outcome: Arc<Outcome>,
        answer: Option<Arc<Answer>>,
        ttl: Duration,
    ) -> Self {
        let ttl = match endpoint.reuse.ttl {
            _ if endpoint.reuse.always_revalidates => Duration::ZERO,
            Some(most) if outcome.is_err() => ttl.min(most),
            _ => ttl,
        };
        let answer = answer.filter(|_| endpoint.reuse.keeps_answers);
        Self {
            id,
            outcome,
            answer,
            ttl,
            receipt: None,
        }
    }

    fn with_receipt(
        mut self,
        endpoint: &Endpoint,
        item: &JobRequest,
        receipt: impl FnOnce([u8; 16]) -> Receipt,
    ) -> Self {
        let id = item
            .side_effect
            .as_ref()
            .filter(|_| endpoint.reuse.keeps_receipts);
        self.receipt = id.map(|id| {
            Box::new(JournalEntry {
                record: item.record,
                step: endpoint.step,
                input: id.input,
                item: id.item.clone(),
                receipt: Some(receipt(id.request).at(id.place)),
            })
        });
        self
    }
}

/// Gives every item the same outcome, with no answer behind it.
pub fn to_all(
    endpoint: &Endpoint,
    items: &[JobRequest],
    outcome: Outcome,
    ttl: Duration,
) -> Completion {
    let outcome = Arc::new(outcome);
    let deliver = |item: &JobRequest| Delivery::new(item.id, endpoint, outcome.clone(), None, ttl);
    Completion {
        step: endpoint.step,
        deliveries: items.iter().map(deliver).collect(),
        to_store: Vec::new(),
    }
}

/// The same, for a failure that came of a request which was sent.
pub fn failed(
    endpoint: &Endpoint,
    items: &[JobRequest],
    failure: Failure,
    acted: bool,
) -> Completion {
    let mut completion = to_all(endpoint, items, Err(failure.clone()), FAILURE_TTL);
    let deliveries = completion.deliveries.drain(..).zip(items);
    let receipt = |request| Receipt::of_failure(request, failure.clone(), acted);
    let deliveries = deliveries
        .map(|(delivery, item)| delivery.with_receipt(endpoint, item, receipt))
        .collect();
    Completion {
        deliveries,
        ..completion
    }
}

/// `with_request` adds the last hop to a failure, if an answer turns out to be no good.
pub fn answered<'a>(
    endpoint: &Endpoint,
    Reusable {
        ttl,
        in_cache_file: stores,
    }: Reusable,
    answers: impl Iterator<Item = (&'a JobRequest, Result<Answer, Failure>)>,
    with_request: impl Fn(Failure) -> Failure,
) -> Completion {
    let reuse = &endpoint.reuse;
    let mut to_store = Vec::new();
    let deliver = |(item, answer): (&JobRequest, Result<Answer, Failure>)| {
        let outcome = answer
            .as_ref()
            .map_err(Failure::clone)
            .and_then(|answer| read(endpoint, answer));
        let is_good = answer.is_ok() && shows_good_answer(&outcome);
        let (ttl, stores) = if is_good {
            (ttl, stores)
        } else {
            (FAILURE_TTL, false)
        };
        let mut delivery = Delivery::new(
            item.id,
            endpoint,
            outcome.map_err(&with_request).into(),
            None,
            ttl,
        )
        .with_receipt(endpoint, item, |request| match &answer {
            Ok(answer) => Receipt::of_answer(request, answer, endpoint),
            Err(failure) => Receipt::of_failure(request, failure.clone(), true),
        });
        let answer = answer
            .ok()
            .filter(|_| stores || reuse.keeps_answers)
            .map(Arc::new);
        to_store.extend(
            answer
                .clone()
                .filter(|_| stores)
                .map(|answer| (item.values.clone(), answer)),
        );
        delivery.answer = answer.filter(|_| reuse.keeps_answers);
        delivery
    };
    Completion {
        step: endpoint.step,
        deliveries: answers.map(deliver).collect(),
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
#[expect(
    clippy::disallowed_methods,
    reason = "a coroutine calls it inside `run_blocking`"
)]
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
