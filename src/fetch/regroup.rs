//! The end of a batch: each request gets its result, or is asked again.

use super::batching::{Batching, Rejection};
use super::end::{Fetched, JobEnd, Standing};
use super::freshness::CacheControl;
use super::job::{Job, UnderWay};
use super::request::{JobRequest, batch_values};
use crate::failure::{Failure, Kind};
use crate::response::{Answer, Meaning, Response};
use crate::threads::lock;

impl<R: Clone> Job<R> {
    /// Requests whose results `--retry-when` matches stay in the job. All others leave it.
    pub(super) fn share_out(
        &mut self,
        batching: &Batching,
        page: &Response,
        under_way: &UnderWay,
    ) -> JobEnd<R> {
        let endpoint = self.endpoint;
        let (rules, is_lookup) = (&endpoint.rules, !endpoint.policy.side_effects);
        if is_lookup
            && rules.statuses.meaning(page.status) == Some(Meaning::Miss)
            && let Some(end) = self.take_apart(page.status, true)
        {
            return end;
        }
        let results = match batching.split(
            page,
            &batch_values(&self.requests),
            endpoint,
            self.was_left_out,
        ) {
            Ok(results) => results,
            // A response that says "not yet" of the whole batch has no results to go by.
            Err(_) if rules.not_ready(page).is_some() => {
                let whole = || Some(Ok(Answer::of([page.clone()])));
                self.requests.iter().map(|_| whole()).collect()
            }
            Err(failure) => {
                let failure = under_way.with_request(rules.concealed(failure));
                return JobEnd::failed(
                    self.requests.drain(..),
                    &failure,
                    Standing::Rejected { acted: true },
                );
            }
        };
        let left_out = results.iter().filter(|result| result.is_none()).count();
        let mut size_again = None;
        if is_lookup && (200..300).contains(&page.status) {
            let found = results.len() - left_out;
            size_again =
                lock(&self.state.batches).accepted(batching, found, left_out, self.was_left_out);
        }
        let mut end = JobEnd {
            cache_control: CacheControl::of(&page.headers),
            ..JobEnd::default()
        };
        let mut again = Vec::new();
        for (mut request, result) in std::mem::take(&mut self.requests).into_iter().zip(results) {
            let fetched = match result {
                None if size_again.is_some() => {
                    again.push(request);
                    continue;
                }
                None => Fetched::Answer(Answer::default()),
                Some(Err(failure)) => Fetched::Failure(
                    under_way.with_request(failure),
                    Standing::Rejected { acted: true },
                ),
                Some(Ok(answer)) => {
                    if let Some(failure) = answer.pages.first().and_then(|own| rules.not_ready(own))
                    {
                        request.failure = Some(under_way.with_request(failure).into());
                        self.requests.push(request);
                        continue;
                    }
                    Fetched::Answer(answer)
                }
            };
            end.results.push((request, fetched));
        }
        // A service that reads only the first values would find the same unknown ones there again.
        again.reverse();
        while let Some(size) = size_again
            && !again.is_empty()
        {
            let part = again.drain(..size.min(again.len()));
            end.again.push(Self {
                was_left_out: true,
                ..self.part(part)
            });
        }
        end
    }

    /// Ends it with a failure that is not retried. `acted` says that the server did what was asked.
    pub(super) fn rejected(mut self, failure: Failure, acted: bool) -> JobEnd<R> {
        let endpoint = self.endpoint;
        if endpoint.batching.is_some()
            && !endpoint.policy.side_effects
            && failure.kind == Kind::Status
            && let Some(status) = failure.status
            && endpoint.rules.statuses.meaning(status).is_none()
            && let Some(end) = self.take_apart(status, false)
        {
            return end;
        }
        for request in &mut self.requests {
            request.failure = None;
        }
        JobEnd::failed(
            self.requests,
            &endpoint.rules.concealed(failure),
            Standing::Rejected { acted },
        )
    }

    /// `None` if the status holds for every value.
    fn take_apart(&mut self, status: u16, is_miss: bool) -> Option<JobEnd<R>> {
        let count = self.requests.len();
        let mut parts: Vec<Vec<_>> = Vec::new();
        match lock(&self.state.batches).rejected(status, is_miss, count) {
            Rejection::Final => return None,
            Rejection::Halve => parts.push(self.requests.drain(..count / 2).collect()),
            Rejection::Sample(singles) => {
                // They come from all over the batch, since bad values often stand in a row.
                for index in (0..singles).rev() {
                    parts.push(vec![self.requests.remove(index * count / singles)]);
                }
            }
        }
        parts.push(self.requests.drain(..).collect());
        parts.retain(|part| !part.is_empty());
        Some(JobEnd {
            again: parts.into_iter().map(|part| self.part(part)).collect(),
            ..JobEnd::default()
        })
    }

    fn part(&self, requests: impl IntoIterator<Item = JobRequest<R>>) -> Self {
        Self::new(self.endpoint, self.state, self.order, requests)
    }
}
