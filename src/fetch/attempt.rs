//! Sends a job's next hop, and reads the response: an answer, a redirect, a page or an error.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use http::HeaderMap;

use super::body_budget::{BodyBudget, BodyShare};
use super::delivery;
use super::job::{Job, StaleAnswer, UnderWay};
use super::pages::Pages;
use super::redirect::RedirectChain;
use super::regroup::JobEnd;
use super::retry::{AttemptError, RetryDecision};
use super::revalidation;
use crate::client::{Body, BodySink, Cause, Hop, HopResponse, LARGE_BODY, Session, TransportError};
use crate::coroutine::{run_blocking_if, yield_now};
use crate::expr::Secrecy;
use crate::failure::{Failure, Kind};
use crate::host::{AttemptResult, Health, Next, RateLimitHeaders};
use crate::output::{Journal, PagePosition};
use crate::report::{Attempt, Reporter};
use crate::step::{Answer, Endpoint, Meaning, Response, origin_of};

/// What every attempt of a run needs.
pub struct AttemptContext {
    pub uuid_seed: u128,
    pub reporter: &'static Reporter,
    pub journal: Option<Arc<Journal>>,
    pub bodies: BodyBudget,
}

/// Keeps the bill of one hop.
pub trait Meter: Sync {
    /// Asked before each request to the service. It may wait.
    fn may_send(&self, url: &url::Url) -> bool;
    /// An error may tell a cost too, but only an answer is expected to.
    fn answered(&self, page: &Response, is_answer: bool);
}

impl Job {
    /// Sends one hop. There is more than a result if that ends the job.
    pub fn run(
        mut self: Box<Self>,
        session: &mut Session,
        context: &AttemptContext,
        share: &BodyShare,
        meter: &dyn Meter,
        wants_probe: bool,
    ) -> (AttemptResult<Box<Self>>, Option<JobEnd>) {
        let mut result = AttemptResult {
            health: Health::Unknown,
            limits: RateLimitHeaders::default(),
            exchanges: 0,
            next: Next::Done,
            probe: None,
        };
        let under_way = self.under_way.take();
        let mut under_way = match under_way.map_or_else(|| self.begin(context), Ok) {
            Ok(under_way) => under_way,
            Err(failure) => return (result, Some(self.fail(failure).into())),
        };
        let probe = (wants_probe || self.is_probe)
            .then(|| self.probe_of_hop(&under_way.chain, context.uuid_seed));
        let first_request = self.is_probe.then(|| under_way.chain.request.clone());
        let mut hop = self.hop(&mut under_way, session, context, share, meter, &mut result);
        if let Some(first) = first_request {
            // The redirect itself shows nothing, and where it leads may expire.
            while matches!(hop, Ok(None)) && result.health == Health::Redirected {
                hop = self.hop(&mut under_way, session, context, share, meter, &mut result);
            }
            under_way.chain = RedirectChain::new(first);
        }
        if let Err(error) = &mut hop {
            if self.may_expire && error.health == Health::Refused {
                (error.health, error.decision) = (Health::Answered, RetryDecision::None);
            }
            result.health = error.health;
        }
        result.probe = probe
            .flatten()
            .filter(|_| result.health == Health::Succeeded);
        let decision = match hop {
            Ok(Some(answer)) => {
                let end = run_blocking_if(answer.is_large(), || {
                    self.answered(answer, |failure| under_way.with_request(failure))
                });
                return (result, Some(end));
            }
            Ok(None) if self.is_probe => return (result, None),
            Ok(None) => {
                (under_way.attempts, under_way.failure) = (0, None);
                None
            }
            Err(error) => {
                let failure = under_way.with_request(error.failure);
                if error.decision == RetryDecision::None {
                    let acted = under_way.chain.only_reads()
                        || matches!(failure.kind, Kind::TooLarge | Kind::Response | Kind::Save);
                    return (
                        result,
                        (!self.is_probe).then(|| self.rejected(failure, acted)),
                    );
                }
                under_way.failure = Some(failure);
                // Under `--keep-going` nothing has shown that a refusal is about its record.
                under_way.is_passing = match error.decision {
                    RetryDecision::Refused => self.endpoint.policy.keep_going,
                    decision => decision == RetryDecision::Retry,
                };
                Some(error.decision)
            }
        };
        let url = &self.under_way.insert(under_way).chain.request.url;
        result.next = match decision {
            None => Next::Follow(origin_of(url), self),
            Some(RetryDecision::Retry) => Next::Retry(self),
            Some(RetryDecision::RetryIfHostFailed) => Next::RetryIfHostFailed(self),
            Some(_) => Next::Refused(self),
        };
        (result, None)
    }

    fn begin(&mut self, context: &AttemptContext) -> Result<Box<UnderWay>, Failure> {
        self.seal();
        let endpoint = self.endpoint;
        let mut request = self.request(None, context.uuid_seed, Secrecy::Revealed)?;
        if let StaleAnswer::Known(answer) = &self.earlier
            && !revalidation::add_validators(answer, &mut request, endpoint)
        {
            self.earlier = StaleAnswer::None;
        }
        if let Some(journal) = context
            .journal
            .as_ref()
            .filter(|_| endpoint.policy.side_effects)
        {
            let last = self.items.iter().map(|item| item.record).fold(0, u64::max);
            let cannot = |error| {
                Failure::new(
                    Kind::of_write(&error),
                    format!("not sent, since the checkpoint cannot be written: {error}"),
                )
            };
            journal.note(last).map_err(cannot)?;
        }
        let mut under_way = UnderWay::new(request);
        if endpoint.paging.is_some() {
            let page = self.items[0].page.take().unwrap_or_default();
            if page.position.count.before > 0 {
                self.go_to_page(&page.position, &mut under_way.chain, context)?;
            }
            under_way.pages = Some(Pages::starting_at(*page).into());
        }
        Ok(under_way)
    }

    /// `None` if another hop must follow (a redirect, or the next page), or if a probe has passed.
    fn hop(
        &self,
        under_way: &mut UnderWay,
        session: &mut Session,
        context: &AttemptContext,
        share: &BodyShare,
        meter: &dyn Meter,
        result: &mut AttemptResult<Box<Self>>,
    ) -> Result<Option<Answer>, AttemptError> {
        let endpoint = self.endpoint;
        endpoint
            .guard
            .check(&under_way.chain.request.url)
            .map_err(|failure| AttemptError::without_retry(failure, Health::Unknown))?;
        let (response, renewal_error) =
            self.send_renewing(under_way, context.uuid_seed, |under_way| {
                self.send(
                    under_way,
                    session,
                    context,
                    share,
                    meter,
                    &mut result.exchanges,
                )
            });
        let response = response.map_err(|error| {
            if let Cause::TokenDelayed(pause) = error.kind {
                result.limits = RateLimitHeaders::pause(pause);
            }
            AttemptError::of_transport(&error, &under_way.chain, endpoint)
        })?;
        result.limits = RateLimitHeaders::read(response.status, &response.headers, SystemTime::now);
        let is_redirect = RedirectChain::is_redirect(response.status, &response.headers, endpoint);
        result.health = match is_redirect && under_way.chain.stays_at_host(&response.headers) {
            true => Health::Redirected,
            false => Health::Succeeded,
        };
        let is_large = match &response.body {
            Body::Bytes(body) => body.len() as u64 >= LARGE_BODY,
            Body::File(_) => true,
        };
        let mut read = run_blocking_if(is_large, || {
            self.read(response, under_way, &result.limits, context, meter)
        });
        if let (Err(error), Some(cause)) = (&mut read, renewal_error) {
            error.failure.cause = format!("{}; {cause}", error.failure.cause);
        }
        read
    }

    /// One attempt.
    fn send(
        &self,
        under_way: &mut UnderWay,
        session: &mut Session,
        context: &AttemptContext,
        share: &BodyShare,
        meter: &dyn Meter,
        all_exchanges: &mut u32,
    ) -> Result<HopResponse, TransportError> {
        let (endpoint, request) = (self.endpoint, &under_way.chain.request);
        under_way.attempts = if self.is_probe {
            1
        } else {
            under_way.attempts + 1
        };
        let began = Instant::now();
        let response = session.send(&Hop {
            method: &request.method,
            url: &request.url,
            headers: &request.headers,
            body: request.body.as_deref(),
            credentials: request.credentials.as_ref(),
            may_send: &|| meter.may_send(&request.url),
            make_room: &|bytes| share.grow(bytes, endpoint.policy.side_effects),
            sink: &|status, headers| match self.is_probe {
                true => BodySink::Excerpt,
                false => sink(endpoint, status, headers),
            },
        });
        // The cohort parses all of its responses before it judges any.
        yield_now();
        if response
            .as_ref()
            .is_err_and(|error| error.kind == Cause::Denied)
        {
            return response;
        }
        let exchanges = response.as_ref().map_or(1, |response| response.exchanges);
        *all_exchanges += exchanges;
        context.reporter.attempt(&Attempt {
            exchanges,
            step: endpoint.step,
            record: &self.record,
            request,
            number: under_way.attempts,
            is_probe: self.is_probe,
            took: began.elapsed(),
            result: response
                .as_ref()
                .map(|response| response.status)
                .map_err(|error| error.message.as_str()),
        });
        response
    }

    fn read(
        &self,
        response: HopResponse,
        under_way: &mut UnderWay,
        limits: &RateLimitHeaders,
        context: &AttemptContext,
        meter: &dyn Meter,
    ) -> Result<Option<Answer>, AttemptError> {
        let (endpoint, chain) = (self.endpoint, &mut under_way.chain);
        let fatal = |failure| AttemptError::without_retry(failure, Health::Answered);
        let (body, file) = match response.body {
            Body::Bytes(body) => (body, None),
            Body::File(file) => delivery::stage(file, endpoint).map_err(fatal)?,
        };
        let page = Response {
            status: response.status,
            url: chain.request.shown.clone(),
            headers: response.headers,
            body,
        };
        if let (304, StaleAnswer::Known(answer)) = (page.status, &self.earlier) {
            return Ok(Some(revalidation::confirmed(answer, &page.headers)));
        }
        let is_redirect = RedirectChain::is_redirect(page.status, &page.headers, endpoint);
        let meaning = endpoint.handler.statuses.meaning(page.status);
        if !is_redirect {
            meter.answered(&page, meaning == Some(Meaning::Answer));
        }
        let has_passed = || match is_redirect {
            true => !chain.stays_at_host(&page.headers),
            false => matches!(meaning, Some(Meaning::Answer | Meaning::Miss)),
        };
        if self.is_probe && has_passed() {
            return Ok(None);
        }
        if is_redirect {
            return chain
                .follow_redirect(&page, endpoint)
                .map(|()| None)
                .map_err(fatal);
        }
        match meaning {
            Some(Meaning::Miss) => {}
            Some(Meaning::Answer) => {
                if let Some(failure) = endpoint.handler.not_ready(&page) {
                    return Err(AttemptError {
                        failure,
                        health: Health::Pending,
                        decision: RetryDecision::Retry,
                    });
                }
            }
            _ => return Err(AttemptError::of_status(&page, limits, chain, endpoint)),
        }
        let (Some(paging), Some(pages)) = (&endpoint.paging, &mut under_way.pages) else {
            return Ok(Some(Answer {
                file,
                ..Answer::of([page])
            }));
        };
        let answer = pages.add(page, chain, paging, endpoint).map_err(fatal)?;
        if answer.is_none() {
            self.go_to_page(&pages.current.position, chain, context)
                .map_err(fatal)?;
        }
        Ok(answer)
    }

    fn go_to_page(
        &self,
        page: &PagePosition,
        chain: &mut RedirectChain,
        context: &AttemptContext,
    ) -> Result<(), Failure> {
        if let Some(link) = &page.link {
            chain.has_crossed_origin |= page.has_crossed_origin;
            return chain.follow_page(link, self.endpoint);
        }
        *chain =
            RedirectChain::new(self.request(Some(page), context.uuid_seed, Secrecy::Revealed)?);
        Ok(())
    }
}

fn sink(endpoint: &'static Endpoint, status: u16, headers: &HeaderMap) -> BodySink<'static> {
    let meaning = endpoint
        .handler
        .statuses
        .meaning(status)
        .filter(|_| !RedirectChain::is_redirect(status, headers, endpoint));
    match (meaning, &endpoint.staging) {
        (Some(Meaning::Answer), Some(staging)) => BodySink::File {
            dir: staging.directory(),
        },
        (Some(Meaning::Answer), None) if endpoint.reuse.keeps_bodies => BodySink::Memory {
            limit: endpoint.max_response,
        },
        // The cache file keeps the body of a miss, for a later command that has --accept for that status.
        (Some(Meaning::Miss), _) if endpoint.reuse.uses_cache_file => BodySink::Memory {
            limit: endpoint.max_response,
        },
        _ => BodySink::Excerpt,
    }
}
