//! A lookup that is known to have succeeded, sent again to see whether its host is well.

use std::sync::Arc;

use super::batch::JobRequest;
use super::job::{Job, NewRequest, StaleAnswer, UnderWay};
use super::redirect::RedirectChain;
use super::revalidation;
use crate::expr::Secrecy;
use crate::step::{Request, origin_of};

impl Job {
    /// A probe for a request that the cache file has an answer to.
    pub fn probe_from_cache(request: NewRequest, uuid_seed: u128) -> Option<(Arc<str>, Box<Self>)> {
        let job = Self::new(request, StaleAnswer::None);
        let request = job.request(None, uuid_seed, Secrecy::Revealed).ok()?;
        Some((job.origin().ok()?, job.probe(request, false)))
    }

    /// A probe for the host that `chain` is at: the job's first request, with one value of a batch, or
    /// the hop itself if that went to another host.
    pub(super) fn probe_of_hop(&self, chain: &RedirectChain, uuid_seed: u128) -> Option<Box<Self>> {
        let first = self.items.get(..1).and_then(|first| {
            self.request_for(first, None, uuid_seed, Secrecy::Revealed)
                .ok()
        });
        if let Some(first) =
            first.filter(|first| origin_of(&first.url) == origin_of(&chain.request.url))
        {
            return Some(self.probe(first, false));
        }
        let mut request = chain.request.clone();
        if matches!(self.earlier, StaleAnswer::Known(_)) {
            revalidation::remove_validators(&mut request);
        }
        Some(self.probe(request, self.may_expire || !self.is_probe))
    }

    fn probe(&self, request: Request, may_expire: bool) -> Box<Self> {
        // A renewal means building the request again, from the same values.
        let first = self
            .items
            .first()
            .filter(|_| request.secrets_read_at.is_some());
        let kept = first.map(|item| JobRequest {
            values: item.values.clone(),
            side_effect: None,
            page: None,
            ..*item
        });
        Box::new(Self {
            items: kept.into_iter().collect(),
            under_way: Some(UnderWay::new(request)),
            is_probe: true,
            may_expire,
            ..self.sibling()
        })
    }
}
