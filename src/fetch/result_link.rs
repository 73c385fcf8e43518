//! The GET that is left of a redirected side effect, in a form that a later run can start from.

use http::Method;
use serde::{Deserialize, Serialize};

use super::job::{Job, UnderWay};
use crate::failure::{Failure, Kind};

/// The GET that a 302 or 303 has turned a side effect (a request that may not be repeated) into. It
/// is stored, so that a later run can fetch the result without sending the side effect again. Its
/// JSON is therefore a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct ResultLink {
    pub url: String,
    has_crossed_origin: bool,
    may_not_have_acted: bool,
}

impl<R: Clone> Job<R> {
    /// The job's next hop, if the job is a side effect that only has its result left to fetch.
    pub fn result_link(&self) -> Option<ResultLink> {
        let chain = &self.under_way.as_ref()?.chain;
        chain.awaits_result(self.endpoint).then(|| ResultLink {
            url: chain.request.url.to_string(),
            has_crossed_origin: chain.has_crossed_origin,
            may_not_have_acted: chain.may_not_have_acted,
        })
    }

    /// Makes a side effect that has not begun start at the GET which an earlier run was redirected to.
    pub fn start_at(&mut self, link: &ResultLink) -> Result<(), Failure> {
        let refuse = |cause: String| Failure::new(Kind::Redirect, cause);
        let mut under_way = UnderWay::new(self.request(None)?);
        let chain = &mut under_way.chain;
        chain.has_crossed_origin = link.has_crossed_origin;
        chain.may_not_have_acted = link.may_not_have_acted;
        let url = chain.resolve(&link.url);
        let url = url.ok_or_else(|| refuse("the link in its receipt is no HTTP URL".into()))?;
        chain
            .go_to(url, Method::GET, false, self.endpoint)
            .map_err(refuse)?;
        self.under_way = Some(under_way);
        self.may_expire = true;
        Ok(())
    }
}
