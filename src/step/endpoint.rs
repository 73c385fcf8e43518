//! One HTTP step as the sender sees it: what to send, how to read the response, and what counts as equal.

use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use siphasher::sip128::{Hasher128, SipHasher13};

use super::batching::Batching;
use super::paging::Paging;
use super::request::{RequestTemplate, origin_of};
use super::response::{PageRequest, ResponseHandler, ResponseSource, RetryCause};
use crate::client::Client;
use crate::digest;
use crate::expr::{Secrecy, Values};
use crate::failure::Failure;
use crate::host::{HostGuard, Policy};
use crate::output::Staging;

/// Equal for equal requests, within one process.
pub type MemoryKey = (u64, u64);

pub struct Endpoint {
    /// Its place among all the steps.
    pub step: usize,
    pub template: RequestTemplate,
    /// `None` when records choose the host.
    pub origin: Option<Arc<str>>,
    pub client: Client,
    pub guard: HostGuard,
    pub policy: Policy,
    pub retry_on: Vec<RetryCause>,
    pub max_redirects: u32,
    pub chain_cookies: bool,
    pub max_response: u64,
    pub paging: Option<Paging>,
    pub batching: Option<Batching>,
    pub handler: ResponseHandler,
    pub reuse: Reuse,
    /// `--cost`
    pub cost: Option<ResponseSource>,
    /// Under `--save`.
    pub staging: Option<Staging>,
}

pub struct Reuse {
    /// From `--cache-ttl`, which overrules the server.
    pub ttl: Option<Duration>,
    /// Records come from a pipe, perhaps for days, so an answer can grow too old for them.
    pub has_live_input: bool,
    /// `--poll` and `--changed-only`: only records that wait for one request share its answer.
    pub always_revalidates: bool,
    /// Whether anything needs the body: this step, another with equal requests, or the cache file.
    pub keeps_bodies: bool,
    /// Whether memory holds whole answers, for another step or for revalidation.
    pub keeps_answers: bool,
    pub uses_cache_file: bool,
    /// `--cache-scope`, or nothing.
    pub scope: String,
    /// Randomly keyed, and already fed all that is the same in every request.
    pub memory_prefix: SipHasher13,
    pub file_prefix: [u8; 16],
    pub receipt_prefix: [u8; 16],
    /// Whether what its side effects got may have to be replayed.
    pub keeps_receipts: bool,
    /// Equal for steps whose equal requests fail alike: their timeouts and retries are the same.
    pub failure_class: u64,
    /// Under `--changed-only`, each answer gets a digest.
    pub digests: bool,
}

/// A request that a record needs, not yet rendered.
#[derive(Clone)]
pub struct RequestKey {
    pub key: MemoryKey,
    /// For a batch, the item and the text that its result echoes.
    pub values: Values,
    pub side_effect: Option<Box<SideEffectId>>,
    /// Where pages stream, which one it is for.
    pub page: Option<Box<PageRequest>>,
    /// Under `--estimate`, it stands for a request that cannot be worked out.
    pub is_guess: bool,
}

/// Which of its record's side effects a request is.
#[derive(Clone)]
pub struct SideEffectId {
    pub request: [u8; 16],
    pub element: u32,
    pub is_first: bool,
    /// A hash of the record as it was read.
    pub input: u64,
    /// A hash of the step's template, and of the element under `--each`. For one record, that makes
    /// it the same side effect even if a lookup before it has since changed the request.
    pub place: [u8; 8],
    /// For a record that `--split` made, the number of its item in each split.
    pub item: Vec<u64>,
}

/// Names a request from when it is first asked for until it has its outcome.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RequestId(pub u64);

impl Endpoint {
    pub fn request_key(
        &self,
        values: Values,
        scratch: &mut Vec<u8>,
    ) -> Result<RequestKey, Failure> {
        self.identity(&values, Secrecy::Masked, scratch)?;
        let mut hasher = self.reuse.memory_prefix;
        hasher.write(scratch);
        Ok(RequestKey {
            key: hasher.finish128().as_u64(),
            values,
            side_effect: None,
            page: None,
            is_guess: false,
        })
    }

    pub fn file_key(&self, values: &Values, scratch: &mut Vec<u8>) -> [u8; 16] {
        self.lasting_key(&self.reuse.file_prefix, values, Secrecy::Masked, scratch)
    }

    /// Names a side effect in a receipt, whatever its credentials.
    pub fn receipt_key(&self, values: &Values, scratch: &mut Vec<u8>) -> [u8; 16] {
        self.lasting_key(
            &self.reuse.receipt_prefix,
            values,
            Secrecy::Anonymous,
            scratch,
        )
    }

    fn lasting_key(
        &self,
        prefix: &[u8],
        values: &Values,
        secrecy: Secrecy,
        scratch: &mut Vec<u8>,
    ) -> [u8; 16] {
        self.identity(values, secrecy, scratch)
            .expect("the same values made a request key");
        digest::short(&digest::of([prefix, scratch]))
    }

    fn identity(
        &self,
        values: &Values,
        secrecy: Secrecy,
        out: &mut Vec<u8>,
    ) -> Result<(), Failure> {
        out.clear();
        if self.batching.is_none() {
            return self.template.identity(values, &[], secrecy, out);
        }
        let item = Bytes::copy_from_slice(values.reader().take().unwrap_or_default());
        self.template
            .identity(&Values::default(), &[item], secrecy, out)
    }

    pub fn origin_for(&self, values: &Values) -> Result<Arc<str>, Failure> {
        match &self.origin {
            Some(origin) => Ok(origin.clone()),
            None => self.template.url_for(values).map(|url| origin_of(&url)),
        }
    }

    /// Its answer is a later step's credential, so it is never written to disk or quoted.
    pub fn become_login(&mut self) {
        (self.reuse.uses_cache_file, self.reuse.keeps_receipts) = (false, false);
        self.handler.is_secret = true;
    }

    /// Whether equal requests are sent once.
    pub fn shares_requests(&self) -> bool {
        !self.policy.side_effects
            && !self.streams()
            && (self.reuse.always_revalidates || self.reuse.ttl != Some(Duration::ZERO))
    }

    pub fn streams(&self) -> bool {
        self.paging.as_ref().is_some_and(|paging| paging.streams)
    }

    /// Whether one answer may well take several requests.
    pub fn is_open_ended(&self) -> bool {
        self.paging.is_some() || self.handler.retry_when.is_some()
    }
}
