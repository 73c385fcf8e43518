//! What the end of a job brings to the requests that it carried.

use smallvec::SmallVec;

use super::budget::BodyShare;
use super::freshness::CacheControl;
use super::job::Job;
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
    pub(super) last_hop: Option<LastHop>,
    /// The memory of the answers counts as the job's until this is dropped.
    pub(super) _memory: BodyShare,
}

pub enum Fetched {
    Answer(Answer),
    Failure(Failure, Standing),
}

/// How much a failure says of the request.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// The server answered with it. `acted` says that the server did what was asked all the same.
    Rejected { acted: bool },
    /// The request cannot be made, or has failed in a way that is not retried.
    Final,
    /// It is of a kind that is retried, so it may soon be over.
    Passing,
    /// The request was never sent, because its host was down.
    Unsent,
}

pub(super) struct LastHop {
    pub method: http::Method,
    /// With its secrets masked.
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

    /// Names the last hop in the failure of an answer that has turned out to be no good.
    pub fn explain(&self, mut failure: Failure) -> Failure {
        if let Some(hop) = &self.last_hop {
            failure.request = Some(describe_request(&hop.method, &hop.url));
            failure.attempts = hop.attempts;
        }
        failure
    }
}

impl<R: Clone> Job<R> {
    /// Ends it with its last failure, or with the reason why it was never tried.
    pub fn give_up(mut self, unsent: Option<String>) -> JobEnd<R> {
        self.seal();
        let standing = match &self.under_way {
            // After a 303 the server has acted, though what it pointed to could not be had.
            Some(under_way)
                if self.endpoint.policy.side_effects && under_way.chain.only_reads() =>
            {
                Standing::Rejected { acted: true }
            }
            _ if unsent.is_some() => Standing::Unsent,
            Some(under_way) if under_way.is_passing => Standing::Passing,
            _ => Standing::Final,
        };
        let last = self
            .under_way
            .take()
            .and_then(|under_way| under_way.failure);
        let failure = last.unwrap_or_else(|| {
            let cause = self
                .endpoint
                .rules
                .secrets
                .scrub(unsent.unwrap_or_default());
            Failure {
                request: self.request(None).ok().map(|request| request.describe()),
                ..Failure::new(Kind::Outage, cause)
            }
        });
        JobEnd::failed(self.requests, &failure, standing)
    }

    /// Ends it without sending it.
    pub fn fail(mut self, failure: Failure) -> JobEnd<R> {
        self.seal();
        JobEnd::failed(self.requests, &failure, Standing::Final)
    }
}
