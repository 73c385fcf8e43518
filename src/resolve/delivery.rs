//! Reads the answers of a job that has ended, for the requests that it carried.

use std::sync::Arc;
use std::time::Duration;

use super::question::Question;
use super::receipt::{JournalEntry, Receipt};
use super::request::{RequestId, Requester};
use crate::expr::Values;
use crate::fetch::{Fetched, JobEnd, JobRequest, Standing};
use crate::response::{Answer, Extraction, Outcome, shows_good_answer};

/// For how long a failure is given to equal requests without sending them.
const FAILURE_TTL: Duration = Duration::from_secs(600);
/// The same, for a failure of a kind that is retried, and so may soon be over.
const PASSING_FAILURE_TTL: Duration = Duration::from_secs(5);

/// The outcomes that one hop (HTTP request) of a job has brought.
pub struct Completion {
    pub step: usize,
    /// False if the job goes on, to ask again for some values of its batch.
    pub ends_job: bool,
    pub deliveries: Vec<Delivery>,
    /// Answers to store in the cache file. They are stored before the deliveries are made.
    pub to_store: Vec<(Values, Arc<Answer>)>,
}

/// The outcome of one request.
pub struct Delivery {
    pub id: RequestId,
    pub outcome: Arc<Outcome>,
    /// The whole answer, if memory must keep it for another step to read, or for revalidation.
    pub answer: Option<Arc<Answer>>,
    pub ttl: Duration,
    /// If the request may not be repeated and has reached its server, what it got. A resumed run
    /// uses that, and does not send the request again.
    pub receipt: Option<Box<JournalEntry>>,
}

impl Delivery {
    pub fn new(
        requester: &Requester,
        outcome: Arc<Outcome>,
        answer: Option<Arc<Answer>>,
        ttl: Duration,
    ) -> Self {
        let reuse = &requester.question.reuse;
        let ttl = match reuse.ttl {
            _ if reuse.always_revalidates => Duration::ZERO,
            Some(most) if outcome.is_err() => ttl.min(most),
            _ => ttl,
        };
        Self {
            id: requester.id,
            outcome,
            answer: if reuse.keeps_answers { answer } else { None },
            ttl,
            receipt: None,
        }
    }

    /// Whether the service knows nothing of what was asked.
    pub fn is_miss(&self) -> bool {
        match &*self.outcome {
            Ok(Extraction::Whole(answer)) => answer.pages.is_empty(),
            Ok(extraction) => (extraction.selected())
                .and_then(|selected| selected.details.as_ref())
                .is_some_and(|details| details.is_miss),
            Err(_) => false,
        }
    }
}

impl Completion {
    /// Takes the results out of `end`, and takes from each answer the values that the step needs.
    /// `end` must come from a job for `question`.
    pub fn of(question: &Question, end: &mut JobEnd<Requester>) -> Self {
        let mut completion = Self {
            step: question.step(),
            ends_job: !end.is_partial,
            deliveries: Vec::with_capacity(end.results.len()),
            to_store: Vec::new(),
        };
        for (request, fetched) in std::mem::take(&mut end.results) {
            let receipt = Receipt::of(&request.requester, &fetched);
            let delivery = match fetched {
                Fetched::Answer(answer) => completion.read(request, answer, end),
                Fetched::Failure(failure, standing) => {
                    let ttl = match standing {
                        Standing::Rejected { .. } | Standing::Final => FAILURE_TTL,
                        Standing::Passing => PASSING_FAILURE_TTL,
                        // The request was not sent because its host was down. That is not
                        // remembered, since the host may be back a moment later.
                        Standing::Unsent => Duration::ZERO,
                    };
                    Delivery::new(&request.requester, Err(failure).into(), None, ttl)
                }
            };
            completion.deliveries.push(Delivery {
                receipt,
                ..delivery
            });
        }
        completion
    }

    fn read(
        &mut self,
        request: JobRequest<Requester>,
        answer: Answer,
        end: &JobEnd<Requester>,
    ) -> Delivery {
        let question = request.requester.question;
        let outcome = question
            .read(&answer)
            .map_err(|failure| end.explain(failure));
        let is_good = shows_good_answer(&outcome);
        let ttl = if is_good {
            question.reuse.ttl_of(end.cache_control)
        } else {
            FAILURE_TTL
        };
        let is_stored = is_good && !answer.has_error && question.reuse.may_store(end.cache_control);
        let answer = (is_stored || question.reuse.keeps_answers).then(|| Arc::new(answer));
        if is_stored && let Some(answer) = &answer {
            self.to_store.push((request.values, answer.clone()));
        }
        Delivery::new(&request.requester, outcome.into(), answer, ttl)
    }

    pub fn receipts(&self) -> impl Iterator<Item = &JournalEntry> {
        self.deliveries
            .iter()
            .filter_map(|delivery| delivery.receipt.as_deref())
    }
}
