//! One job while it waits: what it asks, for whom, and how it ends if it is never answered.

use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::batch::Batch;
use super::batching::Batching;
use super::budget::BodyShare;
use super::endpoint::{Endpoint, EndpointState};
use super::pages::Pages;
use super::redirect::RedirectChain;
use super::request::{BatchValues, JobRequest, batch_values};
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
    /// Its place in the queue, in which the lowest goes first.
    pub order: u64,
    pub requests: SmallVec<[JobRequest<R>; 1]>,
    /// Where the requests are until the first hop, so that others may join them.
    pub(super) batch: Option<Box<OpenBatch<R>>>,
    pub earlier: StaleAnswer,
    pub(super) under_way: Option<Box<UnderWay>>,
    /// It is one hop, whose answer is for nobody.
    pub(super) is_probe: bool,
    /// A probe of a URL that a redirect gave, whose refusal may only mean that it is too old.
    pub(super) may_expire: bool,
    /// An earlier batch had no result for its values.
    pub(super) was_left_out: bool,
}

pub(super) struct OpenBatch<R> {
    shared: Arc<Mutex<Batch<R>>>,
    first: JobRequest<R>,
}

/// An expired answer that the server may confirm.
pub enum StaleAnswer {
    None,
    /// It is read only when it is needed, since many jobs may wait.
    InCacheFile,
    Known(Arc<Answer>),
}

pub struct UnderWay {
    pub chain: RedirectChain,
    pub pages: Option<Box<Pages>>,
    pub memory: BodyShare,
    /// At the present hop.
    pub attempts: u32,
    pub failure: Option<Failure>,
    /// That failure is of a kind that is retried, so it may soon be over.
    pub is_passing: bool,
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
    fn last_failure(&self) -> String {
        let failure = self
            .under_way
            .as_ref()
            .and_then(|under_way| under_way.failure.as_ref());
        failure.map(Failure::to_string).unwrap_or_default()
    }

    fn has_begun(&self) -> bool {
        self.under_way.is_some()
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
        }
    }

    /// Moves its one request into a new batch, which others may join.
    pub fn open_batch(&mut self, batching: &Batching) -> Arc<Mutex<Batch<R>>> {
        let first = self.requests.remove(0);
        let mut batch = Batch::new(lock(&self.state.batches).size(batching));
        batch.add(first.clone(), batching, true);
        let shared = Arc::new(Mutex::new(batch));
        self.batch = Some(Box::new(OpenBatch {
            shared: shared.clone(),
            first,
        }));
        shared
    }

    /// Takes the requests out of the batch, which until now could take more.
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

    /// Without a `page`, it is for the first.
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
        let late = LateValues {
            uuids: first.uuids.as_deref().copied(),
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
        // The request holds the answer of a login, which from now on is a secret like any other.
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
        let request = self.render(&self.requests, None, Secrecy::Masked)?;
        self.endpoint.guard.check(&request.url)?;
        Ok(self.endpoint.template.preview(&request))
    }
}
