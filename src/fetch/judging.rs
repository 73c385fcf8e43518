//! What the verdict on a response (what the response is taken for) means for its job: go on, or fail in a
//! way that the scheduler understands.

use std::sync::atomic::Ordering::Relaxed;

use url::Position;

use super::attempt::HopObserver;
use super::job::{Job, UnderWay};
use super::retry::{AttemptError, RetryDecision};
use crate::client::{EXCERPT, Payload};
use crate::expr::Jq;
use crate::failure::Kind;
use crate::host::{Health, RateLimitHeaders};
use crate::response::{Answer, Asked, Part, RequestText, Response, Verdict, media_type};

impl<R: Clone> Job<R> {
    /// Fails unless the response is an answer, or a miss, which means "not found". Says whether it reports
    /// an error.
    pub(super) fn judge(
        &self,
        page: &Response,
        under_way: &UnderWay,
        limits: &RateLimitHeaders,
        observer: &dyn HopObserver,
    ) -> Result<bool, AttemptError> {
        let endpoint = self.endpoint;
        let rules = &endpoint.rules;
        if under_way.chain.has_landed_on_page(page, endpoint) {
            let mut failure = rules
                .unfit(
                    "it was redirected to a page of HTML, and may not have been acted on",
                    page,
                )
                .with_hint("--response text takes such a page as the answer");
            // A failure of this kind leaves open whether the server acted, so the request keeps its
            // `${@uuid}` if the user runs the failed record again.
            failure.kind = Kind::Redirect;
            return Err(AttemptError {
                acted: false,
                ..AttemptError::new(failure, Health::InDoubt, RetryDecision::None)
            });
        }
        let mut asked = self.asked(under_way);
        asked.is_told_to_wait =
            limits.has_retry_after() || page.status == 403 && limits.says_when();
        let has_results = (endpoint.batching.as_ref()).is_some_and(|of| of.correlation.is_some());
        // The user's conditions, such as `--fail-when`, are not tested here on a batch, since they
        // are for each of its results. Nor are they on a probe (a request that only tests the host)
        // if only the start of its body was read.
        if has_results || self.is_probe && page.body.len() as u64 >= EXCERPT {
            asked.part = Part::Envelope;
        }
        let verdict = rules.judge(page, asked);
        let is_json = || media_type(&page.headers).is_some_and(|media| media.ends_with("json"));
        if matches!(verdict, Verdict::Answer { .. }) && !asked.expects_json && is_json() {
            self.state.has_answered_json.store(true, Relaxed);
        }
        let pages = under_way.pages.as_ref();
        let is_later_page = pages.is_some_and(|pages| pages.current.position.count.before > 0);
        let as_answer = |has_error| Answer {
            has_error,
            ..Answer::of([page.clone()])
        };
        let (failure, has_error) = match verdict {
            Verdict::Answer { has_error: false } | Verdict::Miss => return Ok(false),
            Verdict::NotReady(failure) => return Err(AttemptError::pending(failure)),
            Verdict::Throttled(failure) => return Err(AttemptError::throttled(failure)),
            Verdict::Failed(mut failure) => {
                let is_counted =
                    (endpoint.paging.as_ref()).is_some_and(|pages| pages.next.is_none());
                if page.status == 404 && is_later_page && is_counted {
                    failure.hint = Some("if the service ends its pages with a 404, add --miss 404");
                }
                return Err(AttemptError::of_response(
                    failure,
                    page,
                    &under_way.chain,
                    endpoint,
                ));
            }
            // A batch's results may account for the error, and are judged when they are shared out.
            Verdict::Answer { .. } if endpoint.batching.is_some() && !self.is_probe => {
                return Ok(true);
            }
            // An error in the body fails a side effect. It also fails a probe of a batch or of a
            // download, since the step cannot select values from those to see whether the error
            // matters.
            Verdict::Answer { .. }
                if endpoint.policy.side_effects
                    || self.is_probe
                        && (endpoint.batching.is_some() || endpoint.staging.is_some()) =>
            {
                return Err(AttemptError {
                    acted: false,
                    ..AttemptError::rejected(rules.error_in_body(page), endpoint)
                });
            }
            // A later page that has an error and no list fails when its list is selected.
            Verdict::Answer { .. } if is_later_page => return Ok(true),
            Verdict::Answer { .. } => match observer.failure_of(&as_answer(true)) {
                Some(failure) => (failure, true),
                None => return Ok(true),
            },
            // A condition reads `$page` or `$offset`, which are not known yet. So the conditions
            // are tested later, when values are selected.
            Verdict::Unfit(_) if rules.programs().any(Jq::reads_page) => return Ok(false),
            Verdict::Unfit(failure) => (failure, false),
        };
        let mut error = AttemptError::rejected(failure, endpoint);
        if endpoint.paging.is_none() && endpoint.batching.is_none() {
            error.answer = Some(as_answer(has_error).into());
        }
        Err(error)
    }

    pub(super) fn asked<'a>(&self, under_way: &'a UnderWay) -> Asked<'a> {
        let request = &under_way.chain.request;
        // `--json` sets `Accept` too, and many a webhook answers such a request with HTML all the
        // same. So the header counts only for a request that may be repeated.
        let accepts_only_json =
            || !self.endpoint.policy.side_effects && under_way.chain.accepts_only_json();
        Asked {
            text: RequestText {
                target: &request.url[Position::BeforePath..],
                body: request
                    .body
                    .as_ref()
                    .and_then(Payload::in_memory)
                    .unwrap_or_default(),
            },
            part: Part::Whole,
            has_side_effects: under_way.chain.has_side_effects(self.endpoint),
            expects_json: self.state.has_answered_json.load(Relaxed) || accepts_only_json(),
            is_told_to_wait: false,
        }
    }
}
