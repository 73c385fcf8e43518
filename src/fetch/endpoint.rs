//! All that an `http` step knows of its server: what to send, how, and how to judge the response.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::batching::{Batching, Omissions};
use super::paging::Paging;
use super::request::BatchValues;
use crate::client::Client;
use crate::expr::Values;
use crate::failure::Failure;
use crate::host::{HostGuard, Origin, Policy};
use crate::output::Staging;
use crate::request::{RequestTemplate, origin_of};
use crate::response::{ResponseRules, RetryCause};

pub struct Endpoint {
    /// The index of the endpoint's step among all the steps.
    pub step: usize,
    pub template: RequestTemplate,
    /// The origin of every request. `None` when the host depends on the record.
    pub origin: Option<Origin>,
    pub client: Client,
    pub guard: HostGuard,
    pub policy: Policy,
    pub retry_on: Vec<RetryCause>,
    pub max_redirects: u32,
    pub chain_cookies: bool,
    pub max_response: u64,
    pub paging: Option<Paging>,
    /// Under `--since`, the step asks only for what is new in its list. The last of a request's
    /// values is then that of `${@since}`.
    pub is_incremental: bool,
    pub batching: Option<Batching>,
    pub rules: ResponseRules,
    pub bodies: BodyUse,
    /// Under `--save`, where bodies are streamed to.
    pub staging: Option<Staging>,
}

/// Which bodies must be held in memory. Of a body that is not needed, only the start is read.
#[derive(Clone, Copy)]
pub struct BodyUse {
    /// The step reads the body of an answer.
    pub is_read: bool,
    /// The body of an answer is needed: by this step, by another step that makes equal requests, or
    /// for the cache file.
    pub is_kept: bool,
    /// The cache file keeps the body of a miss (a response that means "not found"), for a later
    /// command that accepts that status.
    pub keeps_misses: bool,
}

/// What one run has learnt of an endpoint's service.
#[derive(Default)]
pub struct EndpointState {
    pub(super) has_answered_json: AtomicBool,
    pub(super) omissions: Mutex<Omissions>,
}

impl Endpoint {
    pub fn origin_for(&self, values: &Values) -> Result<Origin, Failure> {
        if let Some(origin) = &self.origin {
            return Ok(Arc::clone(origin));
        }
        let url = match self.batching {
            Some(_) => self.template.url_for(&BatchValues::of(values).rest())?,
            None => self.template.url_for(values)?,
        };
        Ok(origin_of(&url))
    }

    /// Whether each page is an answer of its own, which is neither shared nor cached.
    pub fn streams(&self) -> bool {
        self.is_incremental || self.paging.as_ref().is_some_and(|paging| paging.streams)
    }
}
