//! The end of a batch: each request gets its result, or is asked again.

use super::attempt::HopObserver;
use super::batching::{Batching, Correlation};
use super::correlation::Share;
use super::end::{Fetched, JobEnd, Standing};
use super::freshness::CacheControl;
use super::job::{Job, UnderWay};
use super::request::{BatchValues, JobRequest, batch_values};
use super::retry::{AttemptError, RetryDecision};
use crate::failure::{Failure, Kind};
use crate::response::{Answer, Meaning, Part, Response, Verdict, error_member};
use crate::threads::lock;

const TIE_RESULTS: &str = "--batch-results and --batch-match tie the results to records, \
    so that only the rejected ones fail";

impl<R: Clone> Job<R> {
    /// Gives an answer to the job's requests. Requests of a batch whose results are not ready stay
    /// in the job, and all others leave it. On an error, all stay.
    pub(super) fn share_out(
        &mut self,
        answer: Answer,
        under_way: &UnderWay,
        observer: &dyn HopObserver,
    ) -> Result<JobEnd<R>, AttemptError> {
        let endpoint = self.endpoint;
        let Some(batching) = &endpoint.batching else {
            return Ok(JobEnd::of_answer(self.requests.remove(0), answer));
        };
        let page = &answer.pages[0];
        let is_lookup = !endpoint.policy.side_effects;
        // One unknown value can make its whole batch a miss ("not found"), unless the service leaves
        // such values out.
        if is_lookup
            && endpoint.rules.statuses.meaning(page.status) == Some(Meaning::Miss)
            && !lock(&self.state.omissions).have_happened
            && let Some(end) = self.halve()
        {
            return Ok(end);
        }
        let items = batch_values(&self.requests);
        let shares = batching.split(page, &items, endpoint, self.was_left_out);
        let is_left_out = |share: &&Share| matches!(share, Share::LeftOut(_));
        let left_out = shares.iter().flatten().filter(is_left_out).count();
        // The user's conditions, such as `--retry-when`, are tested on each result. If there are no
        // results, only the response itself can tell of throttling, and every value would otherwise
        // be taken for a miss.
        if (shares.is_err() || left_out == items.len())
            && let Verdict::Throttled(failure) = endpoint.rules.judge(page, self.asked(under_way))
        {
            return Err(AttemptError::throttled(failure));
        }
        let shares = shares.map_err(|failure| self.without_results(failure, &answer))?;
        let lacks_result = |share: &Share| {
            matches!(share, Share::Result(own) if own.pages.is_empty()) || is_left_out(&share)
        };
        let mut envelope_failure = None;
        if shares.iter().any(lacks_result) {
            envelope_failure = endpoint.rules.failure_of_envelope(page);
        }
        if let Some(failure) = envelope_failure.take_if(|_| shares.iter().all(lacks_result)) {
            return Err(AttemptError {
                acted: false,
                may_be_one_value: true,
                ..AttemptError::rejected(failure, endpoint)
            });
        }
        let verdicts = self.judge_results(batching, &shares, &answer, under_way)?;
        let mut size_again = None;
        if is_lookup && (200..300).contains(&page.status) {
            let omissions = &mut lock(&self.state.omissions);
            size_again = omissions.note(shares.len() - left_out, left_out, self.was_left_out);
        }
        let mut end = JobEnd {
            cache_control: CacheControl::of(&page.headers),
            ..JobEnd::default()
        };
        let mut again = Vec::new();
        let failed = |failure, acted| {
            Fetched::Failure(
                under_way.with_request(failure),
                Standing::Rejected { acted },
            )
        };
        let requests = std::mem::take(&mut self.requests).into_iter();
        for ((mut request, share), verdict) in requests.zip(shares).zip(verdicts) {
            end.is_throttled |= matches!(verdict, Verdict::Throttled(_));
            if let Some(failure) = &envelope_failure
                && lacks_result(&share)
            {
                end.results.push((request, failed(failure.clone(), false)));
                continue;
            }
            let fetched = match (share, verdict) {
                (Share::LeftOut(_), _) if size_again.is_some() => {
                    again.push(request);
                    continue;
                }
                (Share::LeftOut(stray_result), _) => Fetched::Answer(Answer {
                    stray_result,
                    // If the response reports an error, that may be why the value was left out. The
                    // miss is then not stored in the cache file.
                    has_error: answer.has_error,
                    ..Answer::default()
                }),
                (Share::Ambiguous(failure), _) => failed(failure, true),
                (_, Verdict::NotReady(failure) | Verdict::Throttled(failure)) => {
                    request.failure = Some(under_way.with_request(failure).into());
                    self.requests.push(request);
                    continue;
                }

                (Share::Result(own), Verdict::Answer { has_error: true }) if !is_lookup => {
                    failed(endpoint.rules.error_in_body(&own.pages[0]), false)
                }
                (Share::Result(mut own), verdict) => {
                    own.has_error = matches!(verdict, Verdict::Answer { has_error: true });
                    let may_fail = own.has_error || matches!(verdict, Verdict::Unfit(_));
                    if self.was_left_out && may_fail && observer.failure_of(&own).is_some() {
                        miss_despite_error()
                    } else {
                        Fetched::Answer(own)
                    }
                }
            };
            end.results.push((request, fetched));
        }
        // The order is reversed for a service that reads only the first values of a batch. If those
        // values are unknown to it, the same order would get no result again.
        again.reverse();
        while let Some(size) = size_again
            && !again.is_empty()
        {
            end.again.push(Self {
                was_left_out: true,
                ..self.part(again.drain(..size.min(again.len())))
            });
        }
        Ok(end)
    }

    /// A verdict (answer, miss, not ready and so on) for each request's share of the response. A
    /// batch of writes fails as a whole if its response reports an error that no result accounts
    /// for.
    fn judge_results(
        &self,
        batching: &Batching,
        shares: &[Share],
        answer: &Answer,
        under_way: &UnderWay,
    ) -> Result<Vec<Verdict>, AttemptError> {
        let endpoint = self.endpoint;
        let page = &answer.pages[0];
        let is_tied = !matches!(batching.correlation, None | Some(Correlation::All));
        let whole = self.asked(under_way);
        let judge = |(share, request): (&Share, &JobRequest<R>)| {
            let mut asked = whole;
            if is_tied {
                asked.part = Part::Result;
                asked.text.body = BatchValues::of(&request.values).item;
            }
            match share {
                Share::Result(own) if !own.pages.is_empty() => {
                    endpoint.rules.judge(&own.pages[0], asked)
                }
                _ => Verdict::Miss,
            }
        };
        let verdicts: Vec<_> = shares.iter().zip(&self.requests).map(judge).collect();
        let accounts_for_error = |verdict: &Verdict| match verdict {
            Verdict::Answer { has_error } => *has_error && is_tied,
            Verdict::Miss => false,
            _ => true,
        };
        if !(endpoint.policy.side_effects && answer.has_error)
            || verdicts.iter().any(accounts_for_error)
        {
            return Ok(verdicts);
        }
        let mut error = AttemptError::rejected(endpoint.rules.error_in_body(page), endpoint);
        // An `errors` member tells of some parts of the batch. The other parts may be done, so the
        // batch must not be sent again.
        error.acted = error_member(&page.body, whole.text) == Some("errors");
        if error.acted && !is_tied {
            error.failure.hint = Some(TIE_RESULTS);
        }
        Err(error)
    }

    /// What it means that the results of a response cannot be matched to the values.
    fn without_results(&self, failure: Failure, answer: &Answer) -> AttemptError {
        let page: &Response = &answer.pages[0];
        if let Some(failure) = self.endpoint.rules.not_ready(page) {
            return AttemptError::pending(failure);
        }
        AttemptError {
            acted: !answer.has_error,
            may_be_one_value: answer.has_error,
            ..AttemptError::rejected(failure, self.endpoint)
        }
    }

    /// Halves a batch of lookups whose failure may be that of one value. A single value that an
    /// earlier response left out stays a miss, unless the host may be at fault. In that case the
    /// job waits for its host to prove well, like any other, since the value may have been left out
    /// only because the service caps its results.
    pub(super) fn take_apart(&mut self, error: &AttemptError) -> Option<JobEnd<R>> {
        let endpoint = self.endpoint;
        if endpoint.batching.is_none() || endpoint.policy.side_effects || self.is_probe {
            return None;
        }
        if !(error.may_be_one_value || self.is_about_values(&error.failure)) {
            return None;
        }
        match error.decision {
            RetryDecision::None => self.halve().or_else(|| self.end_as_miss()),
            RetryDecision::Final => self.halve(),
            RetryDecision::Retry | RetryDecision::Denied => None,
        }
    }

    /// Takes apart a batch of lookups that the scheduler has given up, while its host served others.
    pub(super) fn take_apart_after_retries(&mut self, failure: &Failure) -> Option<JobEnd<R>> {
        let has_served_others = lock(&self.state.omissions).most_results > 0;
        let may_be_one_value = self.endpoint.policy.sends_probes() && failure.status == Some(500);
        if has_served_others && may_be_one_value
            || self.was_left_out && self.is_about_values(failure)
        {
            return self.halve().or_else(|| self.end_as_miss());
        }
        None
    }

    /// Whether a failure is of a kind that one bad value in a batch can cause.
    fn is_about_values(&self, failure: &Failure) -> bool {
        match (failure.kind, failure.status) {
            (Kind::Status, Some(status @ (400 | 404 | 413 | 414 | 422))) => {
                self.endpoint.rules.statuses.meaning(status).is_none()
            }
            (Kind::Batch, _) => self.was_left_out,
            _ => false,
        }
    }

    /// Ends the job of a single value as a miss, if an earlier response left that value out.
    fn end_as_miss(&mut self) -> Option<JobEnd<R>> {
        if !self.was_left_out {
            return None;
        }
        lock(&self.state.omissions).were_misses = true;
        Some(JobEnd {
            results: [(self.requests.remove(0), miss_despite_error())].into(),
            ..JobEnd::default()
        })
    }

    /// Ends the job with two new jobs, each for half of its values. `None` if it has only one value.
    fn halve(&mut self) -> Option<JobEnd<R>> {
        let half = self.requests.len() / 2;
        if half == 0 {
            return None;
        }
        let mut first = std::mem::take(&mut self.requests).into_vec();
        let second = first.split_off(half);
        Some(JobEnd {
            // The scheduler sends the newest part of a batch first, so the first half is listed
            // last.
            again: vec![self.part(second), self.part(first)],
            ..JobEnd::default()
        })
    }

    pub(super) fn part(&self, requests: impl IntoIterator<Item = JobRequest<R>>) -> Self {
        Self {
            was_left_out: self.was_left_out,
            is_part: true,
            ..Self::new(self.endpoint, self.state, self.order, requests)
        }
    }
}

/// The outcome of a value that a good response left out, and that drew an error when it was asked
/// for again. The error may be temporary, so this miss is not stored in the cache file.
fn miss_despite_error() -> Fetched {
    Fetched::Answer(Answer {
        has_error: true,
        ..Answer::default()
    })
}
