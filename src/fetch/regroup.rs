//! The end of a batch: values that its response says nothing sure about go into new jobs.

use smallvec::SmallVec;

use super::batch::JobRequest;
use super::delivery::{self, Completion};
use super::freshness::Reusable;
use super::job::{Job, StaleAnswer};
use crate::failure::{Failure, Kind};
use crate::step::{Answer, Batching, Meaning, Rejection};

/// What the end of a job brings: outcomes, and jobs for the requests that have none yet.
pub struct JobEnd {
    pub completion: Completion,
    pub again: Vec<Job>,
}

impl From<Completion> for JobEnd {
    fn from(completion: Completion) -> Self {
        Self {
            completion,
            again: Vec::new(),
        }
    }
}

impl Job {
    /// `with_request` adds the last hop to a failure, if the answer turns out to be no good.
    pub fn answered(mut self, answer: Answer, with_request: impl Fn(Failure) -> Failure) -> JobEnd {
        let endpoint = self.endpoint;
        let Some(batching) = &endpoint.batching else {
            let reuse = Reusable::by(&endpoint.reuse, &answer.pages[0].headers);
            return delivery::answered(
                endpoint,
                reuse,
                self.items.iter().zip([Ok(answer)]),
                with_request,
            )
            .into();
        };
        let page = &answer.pages[0];
        let is_lookup = !endpoint.policy.side_effects;
        if is_lookup
            && endpoint.handler.statuses.meaning(page.status) == Some(Meaning::Miss)
            && let Some(end) = self.take_apart(batching, page.status, true)
        {
            return end;
        }
        let answers = match batching.split(page, &self.items, endpoint, self.was_left_out) {
            Ok(answers) => answers,
            Err(failure) => {
                let failure = with_request(endpoint.handler.counted(failure));
                return delivery::failed(endpoint, &self.items, failure, true).into();
            }
        };
        let left_out = answers.iter().filter(|answer| answer.is_none()).count();
        let is_accepted = is_lookup && (200..300).contains(&page.status);
        let size_again = is_accepted
            .then(|| batching.accepted(answers.len() - left_out, left_out, self.was_left_out))
            .flatten();
        let (mut answered, mut again) = (Vec::new(), Vec::new());
        for (item, answer) in self.items.drain(..).zip(answers) {
            match answer {
                None if size_again.is_some() => again.push(item),
                answer => answered.push((item, answer.unwrap_or(Ok(Answer::default())))),
            }
        }
        // A service that reads only the first values would find the same unknown ones there again.
        again.reverse();
        let mut again = again.into_iter();
        let next_part = || {
            Some(Vec::from_iter(again.by_ref().take(size_again?))).filter(|items| !items.is_empty())
        };
        let (items, answers): (Vec<_>, Vec<_>) = answered.into_iter().unzip();
        JobEnd {
            completion: delivery::answered(
                endpoint,
                Reusable::by(&endpoint.reuse, &page.headers),
                items.iter().zip(answers),
                with_request,
            ),
            again: std::iter::from_fn(next_part)
                .map(|items| self.part(items, true))
                .collect(),
        }
    }

    /// Ends it with a failure that is not retried. `acted` says that the server did what was asked.
    pub(super) fn rejected(mut self, failure: Failure, acted: bool) -> JobEnd {
        let endpoint = self.endpoint;
        let failure = endpoint.handler.counted(failure);
        let is_open = |status: &u16| {
            failure.kind == Kind::Status
                && !endpoint.policy.side_effects
                && endpoint.handler.statuses.meaning(*status).is_none()
        };
        let batch = endpoint
            .batching
            .as_ref()
            .zip(failure.status.filter(is_open));
        batch
            .and_then(|(batching, status)| self.take_apart(batching, status, false))
            .unwrap_or_else(|| delivery::failed(endpoint, &self.items, failure, acted).into())
    }

    /// `None` if the status holds for every value.
    fn take_apart(&mut self, batching: &Batching, status: u16, is_miss: bool) -> Option<JobEnd> {
        let count = self.items.len();
        let mut parts: Vec<Vec<_>> = Vec::new();
        match batching.rejected(status, is_miss, count) {
            Rejection::Final => return None,
            Rejection::Halve => parts.push(self.items.drain(..count / 2).collect()),
            // From all over the batch, since bad values often come in a row.
            Rejection::Sample(singles) => {
                parts.extend(
                    (0..singles)
                        .rev()
                        .map(|index| vec![self.items.remove(index * count / singles)]),
                );
            }
        }
        parts.push(self.items.drain(..).collect());
        let parts = parts.into_iter().filter(|part| !part.is_empty());
        Some(JobEnd {
            completion: Completion::none(self.endpoint),
            again: parts.map(|part| self.part(part, false)).collect(),
        })
    }

    fn part(&self, items: Vec<JobRequest>, was_left_out: bool) -> Self {
        Self {
            items: SmallVec::from_vec(items),
            was_left_out,
            ..self.sibling()
        }
    }

    /// A job for the same step and place in the queue, with no request yet.
    pub(super) fn sibling(&self) -> Self {
        Self {
            endpoint: self.endpoint,
            order: self.order,
            record: self.record.clone(),
            items: SmallVec::new(),
            batch: None,
            earlier: StaleAnswer::None,
            under_way: None,
            is_probe: false,
            may_expire: false,
            was_left_out: false,
        }
    }
}
