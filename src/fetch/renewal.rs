//! Keeps a job's secrets current, and sends a hop (one HTTP request) once more when a renewal may
//! cure its refusal.

use std::time::Instant;

use super::job::{Job, StaleAnswer, UnderWay};
use super::revalidation;
use crate::client::{Body, HopResponse, TransportError, refuses_secret};
use crate::request::Request;

/// A hop that has been sent this often is not sent again for a renewal that another job made.
const MOST_ATTEMPTS: u32 = 10;

type HopResult = Result<HopResponse, TransportError>;

impl<R: Clone> Job<R> {
    /// Calls `send`, and calls it once more if the server refused a secret that could then be
    /// renewed. Returns the last result and, if the refusal stands, any error from the renewal.
    pub(super) fn send_renewing(
        &self,
        under_way: &mut UnderWay,
        mut send: impl FnMut(&mut UnderWay) -> HopResult,
    ) -> (HopResult, Option<String>) {
        if under_way.chain.request.secrets_read_at.is_none() {
            return (send(under_way), None);
        }
        let renewables = &self.endpoint.template.renewables;
        let policy = &self.endpoint.policy;
        let mut attempt = |under_way: &mut UnderWay, was_refused| {
            let sent_at = Instant::now();
            let result = send(under_way);
            let request = &under_way.chain.request;
            let is_refused = result
                .as_ref()
                .is_ok_and(|response| is_refusal(response, request));
            if result.is_ok() && !is_refused {
                renewables.accepted(sent_at, was_refused);
            }
            (result, is_refused.then_some(sent_at))
        };
        renewables.renew_if_due();
        self.rebuild(under_way);
        let (result, refused) = attempt(under_way, false);
        let Some(sent_at) = refused else {
            return (result, None);
        };
        // A sure refusal is blamed on the secret and not on one record, so the secret is renewed
        // even during the pause that follows a renewal which did not help. That applies to a probe,
        // which tests the host with a request that is known to succeed, and to a write, whose
        // refusal would otherwise stop the run.
        let is_sure = self.is_probe || policy.side_effects && !policy.keep_going;
        let error = renewables.renew(sent_at, is_sure);
        if !self.rebuild(under_way) {
            return (result, error);
        }
        let (result, refused) = attempt(under_way, true);
        let Some(sent_at) = refused else {
            return (result, None);
        };
        renewables.refused_again(sent_at);
        (result, error)
    }

    /// Whether the job is a lookup that got a 401 with a secret that has been renewed since, while
    /// the job was waiting for its host to prove well. Such a job is worth sending again.
    pub fn was_refused_before_renewal(&self) -> bool {
        let is_worth_sending = |under_way: &UnderWay| {
            under_way
                .failure
                .as_ref()
                .is_some_and(|failure| failure.status == Some(401))
                && under_way.attempts < MOST_ATTEMPTS
                && self.is_outdated(&under_way.chain.request)
        };
        self.endpoint.policy.sends_probes()
            && self.under_way.as_deref().is_some_and(is_worth_sending)
    }

    fn is_outdated(&self, request: &Request) -> bool {
        let renewables = &self.endpoint.template.renewables;
        request
            .secrets_read_at
            .is_some_and(|read_at| renewables.changed_since(read_at))
    }

    /// Rebuilds the current hop if a secret in it has been renewed, and says whether the hop was
    /// rebuilt.
    fn rebuild(&self, under_way: &mut UnderWay) -> bool {
        if !self.is_outdated(&under_way.chain.request) {
            return false;
        }
        let page = under_way
            .pages
            .as_ref()
            .map(|pages| &pages.current.position);
        let page = page.filter(|page| page.link.is_none());
        let Ok(mut first) = self.request(page) else {
            return false;
        };
        if let StaleAnswer::Known(answer) = &self.earlier {
            revalidation::add_validators(answer, &mut first, self.endpoint);
        }
        under_way.chain.replace_first(first, self.endpoint)
    }
}

fn is_refusal(response: &HopResponse, request: &Request) -> bool {
    let body = match &response.body {
        Body::Bytes(body) => &body[..],
        Body::File(_) => &[],
    };
    refuses_secret(
        response.status,
        &response.headers,
        body,
        request.credentials.as_ref(),
    )
}
