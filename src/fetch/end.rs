//! What the end of a job brings to the requests that it carried.

use smallvec::SmallVec;

use super::budget::BodyShare;
use super::freshness::CacheControl;
use super::job::{Job, UnderWay};
use super::request::JobRequest;
use crate::failure::{Failure, Kind};
use crate::request::describe_request;
use crate::response::Answer;

pub struct JobEnd<R> {
    pub results: SmallVec<[(JobRequest<R>, Fetched); 1]>,
    pub cache_control: CacheControl,
    /// New jobs, for requests that a batch has left without a result.
    pub again: Vec<Job<R>>,
    /// The job itself goes on, with the requests of its batch that are to be asked again.
    pub is_partial: bool,
    /// Some of those requests were throttled.
    pub(super) is_throttled: bool,
    pub(super) last_hop: Option<LastHop>,
    /// The bytes of the answers count against the memory bound until this field is dropped.
    pub(super) _memory: BodyShare,
}

pub enum Fetched {
    Answer(Answer),
    Failure(Failure, Standing),
}

/// How a request came to fail. This decides how long the failure is remembered, and whether a side
/// effect counts as done.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// The failure came from the server's response. `acted` says that the server nevertheless did
    /// what was asked.
    Rejected { acted: bool },
    /// The request cannot be made, or has failed in a way that is not retried.
    Final,
    /// The failure is of a kind that is retried, so the same request may soon succeed.
    Passing,
    /// The request was never sent, because its host was down or took no requests for a long time.
    Unsent,
}

pub(super) struct LastHop {
    pub method: http::Method,
    /// The URL, with its secrets masked.
    pub url: String,
    pub attempts: u32,
}

impl<R> Default for JobEnd<R> {
    fn default() -> Self {
        Self {
            results: SmallVec::new(),
            cache_control: CacheControl::default(),
            again: Vec::new(),
            is_partial: false,
            is_throttled: false,
            last_hop: None,
            _memory: BodyShare::default(),
        }
    }
}

impl<R> JobEnd<R> {
    pub(super) fn failed(
        requests: impl IntoIterator<Item = JobRequest<R>>,
        failure: &Failure,
        standing: Standing,
    ) -> Self {
        let fail = |mut request: JobRequest<R>| {
            let failure = request
                .failure
                .take()
                .map_or_else(|| failure.clone(), |own| *own);
            (request, Fetched::Failure(failure, standing))
        };
        Self {
            results: requests.into_iter().map(fail).collect(),
            ..Self::default()
        }
    }

    pub(super) fn of_answer(request: JobRequest<R>, answer: Answer) -> Self {
        Self {
            cache_control: CacheControl::of(&answer.pages[0].headers),
            results: [(request, Fetched::Answer(answer))].into(),
            ..Self::default()
        }
    }

    /// The first failure, if every request has failed.
    pub(super) fn failure_of_all(&self) -> Option<&Failure> {
        let mut first = None;
        for (_, fetched) in &self.results {
            let Fetched::Failure(failure, _) = fetched else {
                return None;
            };
            first.get_or_insert(failure);
        }
        first
    }

    /// Takes over the last hop (HTTP request) of the job, and the memory that its answers hold.
    pub(super) fn take_over(&mut self, under_way: UnderWay) {
        self._memory = under_way.memory;
        self.last_hop = Some(LastHop {
            method: under_way.chain.request.method,
            url: under_way.chain.request.shown,
            attempts: under_way.attempts,
        });
    }

    /// Adds the last hop and its number of attempts to a failure that was found later, when values
    /// were selected from the answer.
    pub fn explain(&self, mut failure: Failure) -> Failure {
        if let Some(hop) = &self.last_hop {
            failure.request = Some(describe_request(&hop.method, &hop.url));
            failure.attempts = hop.attempts;
        }
        failure
    }
}

impl<R: Clone> Job<R> {
    /// Ends the job with its last failure. `unsent` is the reason why the scheduler did not send
    /// the job, and becomes the failure if the job has had none.
    pub fn give_up(mut self, unsent: Option<String>) -> JobEnd<R> {
        self.seal();
        let standing = match &self.under_way {
            // A write that has become a GET was redirected by a 303. So the server has acted, though
            // the URL that it pointed to could not be fetched.
            Some(under_way)
                if self.endpoint.policy.side_effects && under_way.chain.only_reads() =>
            {
                Standing::Rejected { acted: true }
            }
            _ if unsent.is_some() => Standing::Unsent,
            Some(under_way) if under_way.is_passing => Standing::Passing,
            _ => Standing::Final,
        };
        if let Some(mut under_way) = self.under_way.take()
            && let Some(failure) = under_way.failure.take()
        {
            if unsent.is_none()
                && let Some(end) = self.take_apart_after_retries(&failure)
            {
                return end;
            }
            return self.end(failure, standing, under_way);
        }
        let secrets = self.endpoint.rules.secrets;
        let failure = Failure {
            request: self.request(None).ok().map(|request| request.describe()),
            ..Failure::new(Kind::Outage, secrets.scrub(unsent.unwrap_or_default()))
        };
        JobEnd::failed(self.requests, &failure, standing)
    }

    /// Ends the job with the failure of its last hop.
    pub(super) fn end(
        mut self,
        failure: Failure,
        standing: Standing,
        mut under_way: Box<UnderWay>,
    ) -> JobEnd<R> {
        let Some(answer) = under_way.unfit_answer.take() else {
            return JobEnd::failed(self.requests, &failure, standing);
        };
        // Only this step found fault with the answer. So the answer is delivered, for other steps
        // that share the request, and this step fails again when it reads it.
        let mut end = JobEnd::of_answer(self.requests.remove(0), *answer);
        end.take_over(*under_way);
        end
    }

    /// Ends the job with `failure`, without sending anything.
    pub fn fail(mut self, failure: Failure) -> JobEnd<R> {
        self.seal();
        JobEnd::failed(self.requests, &failure, Standing::Final)
    }
}
