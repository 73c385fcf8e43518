//! Sends a job's next hop (one HTTP request), and reads the response: an answer, a redirect, a page or
//! an error.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http::header::DATE;
use http::{HeaderMap, HeaderValue};
use tempfile::TempPath;
use xxhash_rust::xxh3::xxh3_64;

use super::budget::MemoryBudget;
use super::end::{JobEnd, Standing};
use super::endpoint::Endpoint;
use super::freshness::has_shared_lifetime;
use super::job::{Job, StaleAnswer, UnderWay};
use super::pages::Pages;
use super::redirect::RedirectChain;
use super::request::BatchValues;
use super::retry::{AttemptError, RetryDecision};
use super::revalidation;
use crate::client::{Body, BodySink, Cause, EXCERPT, Hop, HopResponse, LARGE_BODY, TransportError};
use crate::coroutine::{run_blocking_if, yield_now};
use crate::digest;
use crate::failure::{Failure, Kind};
use crate::host::{AttemptResult, Health, HopFailure, Next, RateLimitHeaders};
use crate::output::{DownloadFile, PagePosition};
use crate::request::{Request, origin_of};
use crate::response::{Answer, Meaning, Response};

/// What a job needs to send one hop.
pub struct HopContext<'a> {
    pub send: &'a mut dyn FnMut(&Hop) -> Result<HopResponse, TransportError>,
    pub observer: &'a dyn HopObserver,
    pub memory: &'static MemoryBudget,
    /// The hop's host wants a new probe, a request with which to test later whether it is well. So the
    /// hop is kept as one if it succeeds.
    pub wants_probe: bool,
}

/// Counts what one hop costs, and writes its attempts to the log.
pub trait HopObserver: Sync {
    /// Whether `--max-requests`, `--budget` and the quotas permit one more request to the service. If
    /// they do not, the job goes back into the queue unsent.
    fn may_send(&self, url: &url::Url) -> bool;
    fn attempted(&self, attempt: &Attempt);
    /// Reads the cost that a response reports. `is_answer` is false for an error or a "not found", which
    /// may report a cost but is not expected to.
    fn answered(&self, page: &Response, is_answer: bool);
    /// Why the step can take nothing from this answer, if it cannot.
    fn failure_of(&self, answer: &Answer) -> Option<Failure>;
}

/// One hop, sent once.
pub struct Attempt<'a> {
    pub request: &'a Request,
    pub number: u32,
    pub is_probe: bool,
    /// How many HTTP requests the attempt took. There are several when the server answered with a challenge, as in Digest authentication.
    pub exchanges: u32,
    pub took: Duration,
    /// The request was sent, and its response did not come in time.
    pub has_timed_out: bool,
    /// The status of the response, or the message of the error that prevented a response.
    pub result: Result<u16, &'a str>,
    pub response_headers: Option<&'a HeaderMap>,
    /// The step is a login, whose answer gives later steps a credential. So any of its headers may
    /// hold a secret that is not yet known.
    pub is_login: bool,
}

impl<R: Clone + Send + Sync> Job<R> {
    /// Sends one hop, and returns what the scheduler needs to know of it. The [`JobEnd`] is there
    /// if the hop has ended any of the job's requests.
    pub fn run(
        mut self: Box<Self>,
        context: &mut HopContext,
    ) -> (AttemptResult<Box<Self>>, Option<JobEnd<R>>) {
        let mut result = AttemptResult::default();
        let under_way = self.under_way.take();
        let mut under_way = match under_way.map_or_else(|| self.begin(), Ok) {
            Ok(under_way) => under_way,
            Err(failure) => return (result, Some(self.fail(failure))),
        };
        let probe =
            (context.wants_probe || self.is_probe).then(|| self.probe_of_hop(&under_way.chain));
        let error = match self.hop_or_probe(&mut under_way, context, &mut result) {
            Ok(None) => {
                let has_error = under_way
                    .pages
                    .as_ref()
                    .is_some_and(|pages| pages.has_error);
                if result.health == Health::Succeeded && !has_error {
                    result.probe = probe;
                }
                if !self.is_probe {
                    under_way.attempts = 0;
                    under_way.failure = None;
                    let origin = origin_of(&under_way.chain.request.url);
                    result.next = Next::Follow(origin, self.waiting(under_way));
                }
                return (result, None);
            }
            Ok(Some(answer)) => {
                // An answer with an error may be used, but it does not show that its host is well.
                if answer.has_error {
                    result.health = Health::Answered;
                } else {
                    result.probe = probe;
                }
                let is_large = answer.is_large();
                let observer = context.observer;
                match run_blocking_if(is_large, || self.share_out(answer, &under_way, observer)) {
                    Ok(end) => {
                        if result.probe.is_some() && self.endpoint.batching.is_some() {
                            result.probe = self.probe_of_batch(&end, &under_way.chain);
                        }
                        return self.answered(end, under_way, result);
                    }
                    Err(error) => error,
                }
            }
            Err(error) => error,
        };
        self.failed(error, under_way, result)
    }

    /// Ends the job with a failure, or hands it back to the scheduler.
    fn failed(
        mut self: Box<Self>,
        mut error: AttemptError,
        mut under_way: Box<UnderWay>,
        mut result: AttemptResult<Box<Self>>,
    ) -> (AttemptResult<Box<Self>>, Option<JobEnd<R>>) {
        if self.may_expire
            && matches!(
                error.health,
                Health::Refused | Health::Forbidden | Health::Rejected
            )
        {
            error.health = Health::Answered;
            error.decision = RetryDecision::None;
        }
        error.failure = under_way.with_request(self.endpoint.rules.concealed(error.failure));
        result.probe = None;
        // The failure of a batch that is taken apart may be that of one value, so it does not count
        // against the host.
        if let Some(end) = self.take_apart(&error) {
            result.health = Health::Unknown;
            return (result, Some(end));
        }
        result.health = error.health;
        let mut failure = error.for_scheduler();
        if self.was_left_out {
            // Values that a good response has left out may well all fail alike. With no probe to
            // send, a hundred equal failures would stop the run for what are only "not found" answers.
            failure.signature ^= xxh3_64(BatchValues::of(&self.first().values).item);
        }
        result.failure = Some(failure);
        under_way.is_passing = match error.health {
            // Under `--keep-going` no probe is sent, so the refusal may be a passing fault of the
            // host, and not the fault of this request.
            Health::Refused | Health::Forbidden => self.endpoint.policy.keep_going,
            _ => error.decision == RetryDecision::Retry,
        };
        under_way.unfit_answer = error.answer;
        if matches!(error.decision, RetryDecision::None | RetryDecision::Final) {
            for request in &mut self.requests {
                request.failure = None;
            }
        }
        let next = match error.decision {
            RetryDecision::None if self.is_probe => return (result, None),
            RetryDecision::None => {
                let is_redirected = under_way.chain.only_reads() && error.health != Health::InDoubt;
                let acted = error.acted || is_redirected;
                let end = self.end(error.failure, Standing::Rejected { acted }, under_way);
                return (result, Some(end));
            }
            RetryDecision::Denied => {
                result.next = Next::Denied(self.waiting(under_way));
                return (result, None);
            }
            RetryDecision::Retry => Next::Retry,
            RetryDecision::Final => Next::Final,
        };
        under_way.failure = Some(error.failure);
        result.next = next(self.waiting(under_way));
        (result, None)
    }

    /// Makes the job ready to go back into the queue.
    fn waiting(mut self: Box<Self>, under_way: Box<UnderWay>) -> Box<Self> {
        under_way.memory.stop_reading();
        self.under_way = Some(under_way);
        self
    }

    fn begin(&mut self) -> Result<Box<UnderWay>, Failure> {
        self.seal();
        let mut request = self.request(None)?;
        if let StaleAnswer::Known(answer) = &self.earlier
            && !revalidation::add_validators(answer, &mut request, self.endpoint)
        {
            self.earlier = StaleAnswer::None;
        }
        let mut under_way = UnderWay::new(request);
        if self.endpoint.paging.is_some() {
            let page = self.requests[0].page.take().unwrap_or_default();
            if page.position != PagePosition::default() {
                self.go_to_page(&page.position, &mut under_way.chain)?;
            }
            under_way.pages = Some(Pages::starting_at(*page).into());
        }
        Ok(under_way)
    }

    /// Completes the end of a hop that brought an answer. Requests of a batch whose results are not
    /// ready have stayed in the job, which is prepared to be sent again.
    fn answered(
        mut self: Box<Self>,
        mut end: JobEnd<R>,
        under_way: Box<UnderWay>,
        mut result: AttemptResult<Box<Self>>,
    ) -> (AttemptResult<Box<Self>>, Option<JobEnd<R>>) {
        let attempts = under_way.attempts;
        end.take_over(*under_way);
        // A batch of side effects (requests that may not be repeated) whose every result has failed
        // is reported to the scheduler as rejected, so that several in a row stop the run.
        if self.endpoint.policy.side_effects
            && let Some(failure) = end.failure_of_all()
        {
            result.health = Health::Rejected;
            result.failure =
                Some(AttemptError::rejected(failure.clone(), self.endpoint).for_scheduler());
        }
        if let Some(first) = self.requests.first_mut() {
            // A batch that is sent again whole needs another idempotency key, or the service would
            // only repeat its answer. A smaller batch has another key because it has other values.
            if end.results.is_empty()
                && let Some(uuids) = &mut first.uuids
            {
                let attempt = attempts.to_le_bytes();
                let hash = digest::short(&digest::of([uuids.in_header.as_bytes(), &attempt[..]]));
                uuids.in_header = uuid::Builder::from_random_bytes(hash).into_uuid();
            }
            let failure = first.failure.as_deref().cloned();
            match self.request(None) {
                Ok(request) => {
                    let again = self.under_way.insert(UnderWay::new(request));
                    again.attempts = attempts;
                    again.failure = failure;
                    again.is_passing = true;
                    end.is_partial = true;
                    result.probe = None;
                    result.failure = again.failure.as_ref().map(|failure| HopFailure {
                        text: failure.to_string(),
                        ..HopFailure::default()
                    });
                    result.health = if end.is_throttled {
                        Health::Throttled
                    } else {
                        Health::Pending
                    };
                    result.next = Next::Retry(self);
                }
                Err(failure) => {
                    let failed = JobEnd::failed(self.requests.drain(..), &failure, Standing::Final);
                    end.results.extend(failed.results);
                }
            }
        }
        (result, Some(end))
    }

    /// Sends the next hop. A probe also follows redirects within its host at once, since a redirect
    /// does not show that the host is well. The probe is then reset to its first request, since the
    /// URL that a redirect leads to may have expired by the next time.
    fn hop_or_probe(
        &self,
        under_way: &mut UnderWay,
        context: &mut HopContext,
        result: &mut AttemptResult<Box<Self>>,
    ) -> Result<Option<Answer>, AttemptError> {
        if !self.is_probe {
            return self.hop(under_way, context, result);
        }
        let first = under_way.chain.request.clone();
        let sent_at = Instant::now();
        let mut hop = self.hop(under_way, context, result);
        while matches!(hop, Ok(None)) && result.health == Health::Redirected {
            hop = self.hop(under_way, context, result);
        }
        under_way.chain = RedirectChain::new(first);
        // Services tell of a key that has expired in many ways, so the secrets are renewed whenever
        // a probe is rejected or refused. The next request that tests the host then has the new
        // key.
        let is_final = |error: &AttemptError| error.decision == RetryDecision::Final;
        if hop.as_ref().is_err_and(is_final) && !self.may_expire {
            self.endpoint.template.renewables.renew(sent_at, true);
            self.endpoint.client.forget_token(sent_at);
        }
        hop
    }

    /// Sends one hop and judges its response. Returns `None` if another hop must follow (a
    /// redirect, or the next page), or if a probe has succeeded.
    fn hop(
        &self,
        under_way: &mut UnderWay,
        context: &mut HopContext,
        result: &mut AttemptResult<Box<Self>>,
    ) -> Result<Option<Answer>, AttemptError> {
        let endpoint = self.endpoint;
        let allowed = endpoint.guard.check(&under_way.chain.request.url);
        allowed
            .map_err(|failure| AttemptError::new(failure, Health::Unknown, RetryDecision::None))?;
        let send = |under_way: &mut UnderWay| self.send(under_way, context, &mut result.exchanges);
        let (response, renewal_error) = self.send_renewing(under_way, send);
        let response = response.map_err(|error| {
            if let Cause::TokenDelayed(pause) = error.kind {
                result.limits = RateLimitHeaders::pause(pause);
            }
            AttemptError::of_transport(&error, &under_way.chain, endpoint)
        })?;
        result.limits = RateLimitHeaders::read(response.status, &response.headers, SystemTime::now);
        if self.is_probe || context.wants_probe {
            result.limits.is_cacheable = has_shared_lifetime(&response.headers);
        }
        let is_redirect = RedirectChain::is_redirect(response.status, &response.headers, endpoint);
        result.health = if is_redirect && under_way.chain.stays_at_host(&response.headers) {
            Health::Redirected
        } else {
            Health::Succeeded
        };
        let is_large = match &response.body {
            Body::Bytes(body) => body.len() as u64 >= LARGE_BODY,
            Body::File(_) => true,
        };
        let limits = &result.limits;
        let observer = context.observer;
        let mut read = run_blocking_if(is_large, || {
            self.read(response, under_way, limits, observer)
        });
        if let (Err(error), Some(cause)) = (&mut read, renewal_error) {
            error.failure.cause = format!("{}; {cause}", error.failure.cause);
        }
        read
    }

    /// Makes one attempt at the current hop, and reports it to the observer.
    fn send(
        &self,
        under_way: &mut UnderWay,
        context: &mut HopContext,
        all_exchanges: &mut u32,
    ) -> Result<HopResponse, TransportError> {
        let endpoint = self.endpoint;
        let request = &under_way.chain.request;
        let observer = context.observer;
        let memory = context.memory;
        let began = Instant::now();
        let response = (context.send)(&Hop {
            method: &request.method,
            url: &request.url,
            headers: &request.headers,
            body: request.body.as_ref(),
            credentials: request.credentials.as_ref(),
            may_send: &|| observer.may_send(&request.url),
            make_room: &|bytes| {
                memory.grow(
                    &under_way.memory,
                    self.order,
                    bytes as usize,
                    began,
                    endpoint.client.timeout(),
                )
            },
            sink: &|status, headers| self.sink(status, headers),
        });
        // Yielding here lets every other coroutine that this thread is running parse its response before
        // any goes on to judge one. Running the same code many times in a row keeps it in the
        // processor's caches.
        yield_now();
        if response
            .as_ref()
            .is_err_and(|error| error.kind == Cause::Denied)
        {
            return response;
        }
        if self.is_probe {
            under_way.attempts = 1;
        } else {
            under_way.attempts += 1;
        }
        let exchanges = response.as_ref().map_or(1, |response| response.exchanges);
        *all_exchanges += exchanges;
        observer.attempted(&Attempt {
            request,
            number: under_way.attempts,
            is_probe: self.is_probe,
            exchanges,
            took: began.elapsed(),
            has_timed_out: (response.as_ref())
                .is_err_and(|error| error.kind == Cause::Timeout && error.sent),
            result: match &response {
                Ok(response) => Ok(response.status),
                Err(error) => Err(&error.message),
            },
            response_headers: response.as_ref().ok().map(|response| &response.headers),
            is_login: endpoint.rules.is_secret,
        });
        response
    }

    /// Chooses where the body of a response goes. Of a body that nothing uses, only an excerpt is
    /// kept.
    fn sink(&self, status: u16, headers: &HeaderMap) -> BodySink<'static> {
        let endpoint = self.endpoint;
        if self.is_probe || RedirectChain::is_redirect(status, headers, endpoint) {
            return BodySink::Excerpt;
        }
        let memory = BodySink::Memory {
            limit: endpoint.max_response,
        };
        match (endpoint.rules.statuses.meaning(status), &endpoint.staging) {
            (Some(Meaning::Answer), Some(staging)) => BodySink::File {
                dir: staging.directory(),
            },
            (Some(Meaning::Answer), None) if endpoint.bodies.is_kept => memory,
            (Some(Meaning::Miss), _) if endpoint.bodies.keeps_misses => memory,
            _ => BodySink::Excerpt,
        }
    }

    /// Judges a response. Returns `None` if the job must go on to another hop, or is a probe.
    fn read(
        &self,
        response: HopResponse,
        under_way: &mut UnderWay,
        limits: &RateLimitHeaders,
        observer: &dyn HopObserver,
    ) -> Result<Option<Answer>, AttemptError> {
        let endpoint = self.endpoint;
        let chain = &mut under_way.chain;
        let fatal = |failure| AttemptError::new(failure, Health::Answered, RetryDecision::None);
        let (body, file) = match response.body {
            Body::Bytes(body) => (body, None),
            Body::File(file) => stage(file, endpoint).map_err(fatal)?,
        };
        let mut page = Response {
            status: response.status,
            url: chain.request.shown.clone(),
            headers: response.headers,
            body,
        };
        if endpoint.is_incremental && page.date().is_none() {
            // The point from which `--since` asks in the next run must not pass the time of the
            // list's first response. If the response has no `Date`, the local time stands in for
            // it.
            let now = HeaderValue::try_from(httpdate::fmt_http_date(SystemTime::now()));
            page.headers.insert(DATE, now.expect("a date is ASCII"));
        }
        let is_redirect = RedirectChain::is_redirect(page.status, &page.headers, endpoint);
        let meaning = endpoint.rules.statuses.meaning(page.status);
        if !is_redirect {
            observer.answered(&page, meaning == Some(Meaning::Answer));
        }
        if let (304, StaleAnswer::Known(answer)) = (page.status, &self.earlier) {
            return Ok(Some(revalidation::confirmed(answer, &page.headers)));
        }
        if is_redirect {
            if !self.is_probe || chain.stays_at_host(&page.headers) {
                chain.follow_redirect(&page, endpoint).map_err(fatal)?;
            }
            return Ok(None);
        }
        let has_error = self.judge(&page, under_way, limits, observer)?;
        if self.is_probe {
            return Ok(None);
        }
        let (Some(paging), Some(pages)) = (&endpoint.paging, &mut under_way.pages) else {
            return Ok(Some(Answer {
                file,
                has_error,
                ..Answer::of([page])
            }));
        };
        let chain = &mut under_way.chain;
        pages.has_error |= has_error;
        let answer = pages.add(page, chain, paging, endpoint).map_err(fatal)?;
        if answer.is_none() {
            self.go_to_page(&pages.current.position, chain)
                .map_err(fatal)?;
        }
        Ok(answer)
    }

    fn go_to_page(&self, page: &PagePosition, chain: &mut RedirectChain) -> Result<(), Failure> {
        if let Some(link) = &page.link {
            chain.has_crossed_origin |= page.has_crossed_origin;
            return chain.follow_page(link, self.endpoint);
        }
        *chain = RedirectChain::new(self.request(Some(page))?);
        Ok(())
    }
}

/// Takes over a downloaded file. Its content is also read into memory if something uses the body
/// and it is within `--max-response`. If nothing uses the body, only its start is read, to be judged.
#[expect(
    clippy::disallowed_methods,
    reason = "a coroutine calls it inside `run_blocking`"
)]
fn stage(
    file: TempPath,
    endpoint: &Endpoint,
) -> Result<(Bytes, Option<Arc<DownloadFile>>), Failure> {
    let file = DownloadFile::new(file).map_err(Failure::of_unreadable_download)?;
    let most = endpoint.max_response;
    let body = if endpoint.bodies.is_kept && file.length <= most {
        std::fs::read(file.path()).map_err(Failure::of_unreadable_download)?
    } else if endpoint.bodies.is_read {
        let cause = format!("the body must be read, and is over {most} bytes (--max-response)");
        return Err(Failure::new(Kind::TooLarge, cause));
    } else if endpoint.bodies.is_kept {
        Vec::new()
    } else {
        let mut start = Vec::new();
        std::fs::File::open(file.path())
            .and_then(|opened| opened.take(EXCERPT).read_to_end(&mut start))
            .map_err(Failure::of_unreadable_download)?;
        start
    };
    Ok((body.into(), Some(file.into())))
}
