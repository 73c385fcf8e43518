//! A probe: a read-only request that is known to have succeeded, sent again to see whether its host is
//! well.

use super::end::{Fetched, JobEnd};
use super::job::{Job, StaleAnswer, UnderWay};
use super::redirect::RedirectChain;
use super::revalidation;
use crate::expr::Secrecy;
use crate::request::{Request, origin_of};

impl<R: Clone> Job<R> {
    /// A probe for this job's request. The caller knows from the cache file that the request
    /// succeeded in an earlier run.
    pub fn as_probe(&self) -> Option<Box<Self>> {
        Some(self.probe(self.request(None).ok()?, false))
    }

    /// A probe for the host that `chain` is at: the job's first request, with one value of a batch, or
    /// the hop itself if that went to another host.
    pub(super) fn probe_of_hop(&self, chain: &RedirectChain) -> Box<Self> {
        if let Ok(first) = self.render(&self.requests[..1], None, Secrecy::Revealed)
            && origin_of(&first.url) == origin_of(&chain.request.url)
        {
            return self.probe(first, false);
        }
        let mut request = chain.request.clone();
        if matches!(self.earlier, StaleAnswer::Known(_)) {
            revalidation::remove_validators(&mut request);
        }
        self.probe(request, self.may_expire || !self.is_probe)
    }

    /// A probe for one value of a batch that has had a result with no error. A value that was left
    /// out may draw an error when it is asked alone, and the host would then seem to have changed.
    pub(super) fn probe_of_batch(
        &self,
        end: &JobEnd<R>,
        chain: &RedirectChain,
    ) -> Option<Box<Self>> {
        let (request, _) = end.results.iter().find(|(_, fetched)| {
            matches!(fetched, Fetched::Answer(own) if !own.pages.is_empty() && !own.has_error)
        })?;
        Some(self.part([request.clone()]).probe_of_hop(chain))
    }

    /// Makes a probe that sends `request`. The probe keeps the values of one record, since the request
    /// must be built again when a secret is renewed.
    fn probe(&self, request: Request, may_expire: bool) -> Box<Self> {
        Box::new(Self {
            under_way: Some(UnderWay::new(request)),
            is_probe: true,
            may_expire,
            ..Self::new(
                self.endpoint,
                self.state,
                self.order,
                [self.first().clone()],
            )
        })
    }
}
