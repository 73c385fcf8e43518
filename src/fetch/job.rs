//! One job while it waits: what it asks, for whom, and how it ends if it is never answered.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use smallvec::SmallVec;

use super::batch::{Batch, JobRequest};
use super::delivery::{self, Completion, FAILURE_TTL, PASSING_FAILURE_TTL};
use super::pages::Pages;
use super::redirect::RedirectChain;
use crate::capsule::Location;
use crate::expr::{LateValues, Rendering, Secrecy, Values};
use crate::failure::{Failure, Kind};
use crate::host::Work;
use crate::output::PagePosition;
use crate::step::{Answer, Batching, Endpoint, Request};
use crate::threads::lock;

/// A request that memory could not answer, on its way to the cache file or into a job.
pub struct NewRequest {
    pub endpoint: &'static Endpoint,
    /// The position in the window of the first record that asked.
    pub order: u64,
    pub record: Location,
    pub item: JobRequest,
}

pub type JobQueue = VecDeque<Box<Job>>;

pub struct Job {
    pub endpoint: &'static Endpoint,
    /// Its place in the queue: no later than any record that it is for.
    pub order: u64,
    /// The first record that asked.
    pub record: Location,
    pub items: SmallVec<[JobRequest; 1]>,
    /// Where the items are until the first hop.
    pub(super) batch: Option<Arc<Mutex<Batch>>>,
    pub earlier: StaleAnswer,
    pub(super) under_way: Option<Box<UnderWay>>,
    /// It is one hop, and for no record.
    pub(super) is_probe: bool,
    /// A probe of a URL that a redirect gave, whose refusal may only mean that it is too old.
    pub(super) may_expire: bool,
    /// An earlier batch had no result for its values.
    pub(super) was_left_out: bool,
}

/// An expired answer that the server may confirm.
pub enum StaleAnswer {
    None,
    /// Read only when it is needed, since many jobs may wait.
    InCacheFile,
    Known(Arc<Answer>),
}

pub struct UnderWay {
    pub chain: RedirectChain,
    pub pages: Option<Box<Pages>>,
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

impl Work for Box<Job> {
    fn last_failure(&self) -> String {
        self.under_way
            .as_ref()
            .and_then(|under_way| under_way.failure.as_ref())
            .map(Failure::to_string)
            .unwrap_or_default()
    }
}

impl Job {
    pub fn new(request: NewRequest, earlier: StaleAnswer) -> Box<Self> {
        let NewRequest {
            endpoint,
            order,
            record,
            item,
        } = request;
        Box::new(Self {
            endpoint,
            order,
            record,
            items: [item].into(),
            batch: None,
            earlier,
            under_way: None,
            is_probe: false,
            may_expire: false,
            was_left_out: false,
        })
    }

    /// Moves its item into a new batch, which others may join.
    pub fn open_batch(&mut self, batching: &Batching) -> Arc<Mutex<Batch>> {
        let mut batch = Batch::default();
        self.items
            .drain(..)
            .for_each(|item| drop(batch.add(item, batching, true)));
        self.batch.insert(Arc::new(batch.into())).clone()
    }

    /// What to look up, if the cache file has an expired answer that the server could confirm.
    pub fn needs_stored_answer(&self) -> Option<Values> {
        matches!(self.earlier, StaleAnswer::InCacheFile).then(|| self.items[0].values.clone())
    }

    /// Whether any hop of it has been tried. A probe is made as one that has.
    pub fn has_begun(&self) -> bool {
        self.under_way.is_some()
    }

    pub fn origin(&self) -> Result<Arc<str>, Failure> {
        self.endpoint.origin_for(
            self.items
                .first()
                .map_or(&Values::default(), |item| &item.values),
        )
    }

    /// Takes the items out of the batch, which until now could take more.
    pub fn seal(&mut self) {
        if let Some(batch) = self.batch.take() {
            self.items = lock(&batch).seal().into();
        }
    }

    /// Without a `page`, it is for the first.
    pub fn request(
        &self,
        page: Option<&PagePosition>,
        uuid_seed: u128,
        secrecy: Secrecy,
    ) -> Result<Request, Failure> {
        self.request_for(&self.items, page, uuid_seed, secrecy)
    }

    pub(super) fn request_for(
        &self,
        items: &[JobRequest],
        page: Option<&PagePosition>,
        uuid_seed: u128,
        secrecy: Secrecy,
    ) -> Result<Request, Failure> {
        let (record, none) = (Some((&self.record, uuid_seed)), Values::default());
        let (values, batch) = match &self.endpoint.batching {
            Some(batching) => (&none, &batching.values(items)),
            None => (&items[0].values, &Vec::new()),
        };
        let later = items[0].side_effect.as_ref().filter(|id| !id.is_first);
        let late = LateValues {
            record,
            later_side_effect: later.map(|id| (self.endpoint.step, id.element)),
            cursor: page
                .and_then(|page| page.cursor.as_deref())
                .map(str::as_bytes),
            batch,
            page: page.map(|page| page.count).unwrap_or_default(),
            is_key: false,
        };
        let mut rendering = Rendering::new(values, late, secrecy);
        let request = self.endpoint.template.build(&mut rendering);
        if rendering.tokens.is_empty() {
            return request;
        }
        let secrets = self.endpoint.handler.secrets;
        rendering
            .tokens
            .iter()
            .for_each(|token| secrets.learn(String::from_utf8_lossy(token).trim_matches('"')));
        let request = request.map_err(|failure| Failure {
            cause: secrets.scrub(&failure.cause),
            ..failure
        })?;
        Ok(Request {
            shown: secrets.scrub(&request.shown),
            ..request
        })
    }

    /// The request as `--dry-run` prints it.
    pub fn preview(&mut self, uuid_seed: u128) -> Result<serde_json::Value, Failure> {
        self.seal();
        let request = self.request(None, uuid_seed, Secrecy::Masked)?;
        self.endpoint.guard.check(&request.url)?;
        Ok(self.endpoint.template.preview(&request))
    }

    /// Ends it with its last failure, or with the reason why it was never tried.
    pub fn give_up(mut self, unsent: Option<String>, uuid_seed: u128) -> Completion {
        let ttl = match &self.under_way {
            // It was never sent, and the host may be back a moment later.
            _ if unsent.is_some() => Duration::ZERO,
            Some(under_way) if under_way.is_passing => PASSING_FAILURE_TTL,
            _ => FAILURE_TTL,
        };
        let last = self
            .under_way
            .as_mut()
            .and_then(|under_way| under_way.failure.take());
        let failure = last.unwrap_or_else(|| {
            self.seal();
            let request = self.request(None, uuid_seed, Secrecy::Revealed);
            let cause = self
                .endpoint
                .handler
                .secrets
                .scrub(unsent.unwrap_or_default());
            Failure {
                request: request.ok().map(|request| request.describe()),
                ..Failure::new(Kind::Outage, cause)
            }
        });
        // After a 303 the server has acted, though what it pointed to could not be had.
        match self
            .under_way
            .is_some_and(|under_way| under_way.chain.only_reads())
            && self.endpoint.policy.side_effects
        {
            true => delivery::failed(self.endpoint, &self.items, failure, true),
            false => delivery::to_all(self.endpoint, &self.items, Err(failure), ttl),
        }
    }

    pub fn fail(mut self, failure: Failure) -> Completion {
        self.seal();
        delivery::to_all(self.endpoint, &self.items, Err(failure), FAILURE_TTL)
    }
}
