//! One job: the requests that it carries, how far it has come, and how its HTTP request is built.

use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::batch::Batch;
use super::batching::Batching;
use super::budget::BodyShare;
use super::endpoint::{Endpoint, EndpointState};
use super::pages::Pages;
use super::redirect::RedirectChain;
use super::request::{BatchValues, JobRequest, batch_values, uuids_of};
use crate::expr::{LateValues, Rendering, Secrecy};
use crate::failure::Failure;
use crate::host::{Origin, Work};
use crate::output::PagePosition;
use crate::request::Request;
use crate::response::Answer;
use crate::threads::lock;

pub struct Job<R> {
    pub endpoint: &'static Endpoint,
    pub(super) state: &'static EndpointState,
    /// The job's rank in the queue. The job with the lowest order is sent first.
    pub order: u64,
    pub requests: SmallVec<[JobRequest<R>; 1]>,
    /// Until its first hop (HTTP request), a batch keeps its requests here and not in `requests`,
    /// so that more requests can join it.
    pub(super) batch: Option<Box<OpenBatch<R>>>,
    pub earlier: StaleAnswer,
    pub(super) under_way: Option<Box<UnderWay>>,
    /// The job is a probe: it is sent only to see whether its host is well, and no record gets its
    /// answer.
    pub(super) is_probe: bool,
    /// The job is a probe of a URL that a redirect gave. If the probe is refused, that may only
    /// mean that the URL has expired.
    pub(super) may_expire: bool,
    /// An earlier batch had no result for this job's values, so they are being asked for again.
    pub(super) was_left_out: bool,
    /// The job has some of the values of an earlier batch, so it is sent before other jobs of the
    /// same order.
    pub(super) is_part: bool,
}

pub(super) struct OpenBatch<R> {
    shared: Arc<Mutex<Batch<R>>>,
    first: JobRequest<R>,
}

/// An expired answer that the server may confirm with a 304, and so need not send again.
pub enum StaleAnswer {
    None,
    /// The answer is in the cache file. It is read only when the job is sent, since many jobs may
    /// be waiting, and their answers would fill the memory.
    InCacheFile,
    Known(Arc<Answer>),
}

/// The state of a job whose first hop has been built.
pub struct UnderWay {
    pub chain: RedirectChain,
    pub pages: Option<Box<Pages>>,
    pub memory: BodyShare,
    /// The attempts made at the current hop.
    pub attempts: u32,
    pub failure: Option<Failure>,
    /// `failure` is of a kind that is retried, so the same request may soon succeed.
    pub is_passing: bool,
    /// The answer in which the step found that failure. It is delivered if the job is given up,
    /// since another step that shares the request may be able to use it.
    pub unfit_answer: Option<Box<Answer>>,
}

impl UnderWay {
    pub fn new(request: Request) -> Box<Self> {
        Box::new(Self {
            chain: RedirectChain::new(request),
            pages: None,
            memory: BodyShare::default(),
            attempts: 0,
            failure: None,
            is_passing: false,
            unfit_answer: None,
        })
    }

    pub fn with_request(&self, failure: Failure) -> Failure {
        Failure {
            request: Some(self.chain.request.describe()),
            attempts: self.attempts,
            ..failure
        }
    }
}

impl<R> Work for Box<Job<R>> {
    fn is_part(&self) -> bool {
        self.is_part
    }

    fn has_begun(&self) -> bool {
        self.under_way.is_some()
    }

    fn size(&self) -> u64 {
        let sum = |requests: &[JobRequest<R>]| {
            let size = |request: &JobRequest<R>| self.endpoint.template.size_of(&request.values);
            requests.iter().map(size).fold(0, u64::saturating_add)
        };
        match &self.batch {
            Some(batch) => sum(lock(&batch.shared).requests()),
            None => sum(&self.requests),
        }
    }
}

impl<R: Clone> Job<R> {
    pub fn new(
        endpoint: &'static Endpoint,
        state: &'static EndpointState,
        order: u64,
        requests: impl IntoIterator<Item = JobRequest<R>>,
    ) -> Self {
        Self {
            endpoint,
            state,
            order,
            requests: requests.into_iter().collect(),
            batch: None,
            earlier: StaleAnswer::None,
            under_way: None,
            is_probe: false,
            may_expire: false,
            was_left_out: false,
            is_part: false,
        }
    }

    /// Moves the job's only request into a new batch, which other requests may join.
    pub fn open_batch(&mut self, batching: &Batching) -> Arc<Mutex<Batch<R>>> {
        let first = self.requests.remove(0);
        let mut batch = Batch::new(batching.size);
        batch.add(first.clone(), batching, true);
        let shared = Arc::new(Mutex::new(batch));
        self.batch = Some(Box::new(OpenBatch {
            shared: shared.clone(),
            first,
        }));
        shared
    }

    /// Moves the requests of the job's batch into `requests`, and closes the batch to further
    /// requests.
    pub fn seal(&mut self) {
        if let Some(batch) = self.batch.take() {
            self.requests = lock(&batch.shared).seal().into();
        }
    }

    pub fn first(&self) -> &JobRequest<R> {
        match &self.batch {
            Some(batch) => &batch.first,
            None => &self.requests[0],
        }
    }

    pub fn origin(&self) -> Result<Origin, Failure> {
        self.endpoint.origin_for(&self.first().values)
    }

    /// Builds the HTTP request for `page`, or for the first page if that is `None`.
    pub(super) fn request(&self, page: Option<&PagePosition>) -> Result<Request, Failure> {
        self.render(&self.requests, page, Secrecy::Revealed)
    }

    pub(super) fn render(
        &self,
        requests: &[JobRequest<R>],
        page: Option<&PagePosition>,
        secrecy: Secrecy,
    ) -> Result<Request, Failure> {
        let first = &requests[0];
        let (values, batch) = match &self.endpoint.batching {
            Some(batching) => (
                &BatchValues::of(&first.values).rest(),
                batching.values(&batch_values(requests)),
            ),
            None => (&first.values, Vec::new()),
        };
        let mut since = None;
        if self.endpoint.is_incremental {
            let mut reader = values.reader();
            since = std::iter::from_fn(|| reader.take()).last();
        }
        let late = LateValues {
            since,
            uuids: uuids_of(requests),
            cursor: page
                .and_then(|page| page.cursor.as_deref())
                .map(str::as_bytes),
            batch: &batch,
            page: page.map(|page| page.count).unwrap_or_default(),
            is_key: false,
        };
        let mut rendering = Rendering::new(values, late, secrecy);
        let request = self.endpoint.template.build(&mut rendering);
        if rendering.tokens.is_empty() {
            return request;
        }
        // The request holds a token that a login step fetched. The token is registered as a secret,
        // so that it is masked wherever it appears from now on.
        let secrets = self.endpoint.rules.secrets;
        for token in &rendering.tokens {
            secrets.learn(String::from_utf8_lossy(token).trim_matches('"'));
        }
        match request {
            Ok(request) => Ok(Request {
                shown: secrets.scrub(&request.shown),
                ..request
            }),
            Err(failure) => Err(Failure {
                cause: secrets.scrub(&failure.cause),
                ..failure
            }),
        }
    }

    /// The request as `--dry-run` prints it.
    pub fn preview(&mut self) -> Result<serde_json::Value, Failure> {
        self.seal();
        let page = self.requests[0].page.as_ref().map(|page| &page.position);
        let mut request = self.render(&self.requests, page, Secrecy::Masked)?;
        self.endpoint.guard.check(&request.url)?;
        if let Some(link) = page.and_then(|page| page.link.as_ref()) {
            request.shown = self.endpoint.rules.secrets.scrub(link);
        }
        Ok(self.endpoint.template.preview(&request))
    }
}
