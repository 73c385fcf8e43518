//! A lookup that is known to have succeeded, sent again to see whether its host is well.

use std::sync::Arc;

use smallvec::SmallVec;

use super::job::{Job, NewRequest, StaleAnswer, UnderWay};
use super::redirect::RedirectChain;
use super::revalidation;
use crate::expr::Secrecy;
use crate::step::Request;

impl Job {
    /// A probe for a request that the cache file has an answer to.
    pub fn probe_from_cache(request: NewRequest, uuid_seed: u128) -> Option<(Arc<str>, Box<Self>)> {
        let job = Self::new(request, StaleAnswer::None);
        let request = job.request(None, uuid_seed, Secrecy::Revealed).ok()?;
        Some((job.origin().ok()?, job.probe(request)))
    }

    /// A probe that repeats the hop which `chain` is at. Of a batch it sends one value.
    pub(super) fn probe_of_hop(&self, chain: &RedirectChain, uuid_seed: u128) -> Option<Box<Self>> {
        let mut request = match &self.items[..] {
            [first, _, ..] if chain.is_at_start() => self
                .request_for(
                    std::slice::from_ref(first),
                    None,
                    uuid_seed,
                    Secrecy::Revealed,
                )
                .ok()?,
            _ => chain.request.clone(),
        };
        if matches!(self.earlier, StaleAnswer::Known(_)) {
            revalidation::remove_validators(&mut request);
        }
        Some(self.probe(request))
    }

    fn probe(&self, request: Request) -> Box<Self> {
        Box::new(Self {
            endpoint: self.endpoint,
            order: self.order,
            record: self.record.clone(),
            items: SmallVec::new(),
            batch: None,
            earlier: StaleAnswer::None,
            under_way: Some(UnderWay::new(request)),
            is_probe: true,
        })
    }
}
