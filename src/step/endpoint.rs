//! One HTTP step as the sender sees it: what to send, how to judge it, and what counts as equal.

use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::header::{AGE, CACHE_CONTROL};
use siphasher::sip128::{Hasher128, SipHasher13};

use super::request::{RequestTemplate, origin_of};
use super::response::{ResponseHandler, RetryCause};
use crate::cache::FileKey;
use crate::client::Client;
use crate::digest;
use crate::expr::Values;
use crate::failure::Failure;
use crate::fetch::{Batching, Paging};
use crate::host::{HostGuard, Policy};

pub const DEFAULT_TTL: Duration = Duration::from_secs(3600);

/// Equal for equal requests, within one process.
pub type MemoryKey = (u64, u64);

pub struct Endpoint {
    /// Its place among the plan's HTTP steps.
    pub lane: usize,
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
}

pub struct Reuse {
    /// From `--cache-ttl`, which overrules the server.
    pub ttl: Option<Duration>,
    /// `--poll` and `--changed-only`: only records that wait for one request share its answer.
    pub always_revalidates: bool,
    /// Whether anything needs the body: this step, another with equal requests, or the cache file.
    pub keeps_bodies: bool,
    /// Whether memory holds whole answers, for another step or for revalidation.
    pub keeps_answers: bool,
    pub uses_cache_file: bool,
    /// Randomly keyed, and already fed all that is the same in every request.
    pub memory_prefix: SipHasher13,
    pub file_prefix: [u8; 16],
}

/// A request that a record needs, not yet rendered.
#[derive(Clone)]
pub struct RequestKey {
    pub key: MemoryKey,
    /// For a batch, the item and the text that its result echoes.
    pub values: Values,
}

/// How long an answer may be used again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ttl {
    For(Duration),
    /// The server forbids it.
    NotAtAll,
}

impl Endpoint {
    pub fn ask(&self, values: Values, scratch: &mut Vec<u8>) -> Result<RequestKey, Failure> {
        self.identity(&values, scratch)?;
        let mut hasher = self.reuse.memory_prefix;
        hasher.write(scratch);
        Ok(RequestKey {
            key: hasher.finish128().as_u64(),
            values,
        })
    }

    pub fn file_key(&self, values: &Values, scratch: &mut Vec<u8>) -> FileKey {
        self.identity(values, scratch)
            .expect("the same values made an ask");
        digest::short(&digest::of([&self.reuse.file_prefix[..], scratch]))
    }

    fn identity(&self, values: &Values, out: &mut Vec<u8>) -> Result<(), Failure> {
        out.clear();
        if self.batching.is_none() {
            return self.template.identity(values, &[], out);
        }
        let item = Bytes::copy_from_slice(values.reader().take().unwrap_or_default());
        self.template.identity(&Values::default(), &[item], out)
    }

    pub fn origin_for(&self, values: &Values) -> Result<Arc<str>, Failure> {
        match &self.origin {
            Some(origin) => Ok(origin.clone()),
            None => self.template.url_for(values).map(|url| origin_of(&url)),
        }
    }

    /// Whether equal requests are sent once.
    pub fn merges(&self) -> bool {
        !self.policy.side_effects
            && (self.reuse.always_revalidates || self.reuse.ttl != Some(Duration::ZERO))
    }

    pub fn life(&self, headers: &HeaderMap) -> Ttl {
        match self.reuse.ttl {
            _ if self.reuse.always_revalidates => Ttl::For(Duration::ZERO),
            Some(ttl) => Ttl::For(ttl),
            None => allowed_life(headers),
        }
    }
}

fn directives(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values = headers
        .get_all(CACHE_CONTROL)
        .iter()
        .filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

pub fn forbids_storing(headers: &HeaderMap) -> bool {
    directives(headers).any(|directive| directive.eq_ignore_ascii_case("no-store"))
}

fn allowed_life(headers: &HeaderMap) -> Ttl {
    let mut life = DEFAULT_TTL;
    for directive in directives(headers).map(str::to_ascii_lowercase) {
        if directive == "no-store" || directive == "no-cache" {
            return Ttl::NotAtAll;
        }
        if let Some(seconds) = directive
            .strip_prefix("max-age=")
            .and_then(|text| text.trim_matches('"').parse::<u64>().ok())
        {
            let age = headers
                .get(AGE)
                .and_then(|age| age.to_str().ok()?.parse().ok())
                .unwrap_or(0);
            life = life.min(Duration::from_secs(seconds.saturating_sub(age)));
        }
    }
    if life.is_zero() {
        Ttl::NotAtAll
    } else {
        Ttl::For(life)
    }
}
