//! One hop's leave to spend: it is asked before each request, and told what each answer cost.

use std::sync::Mutex;
use std::time::Instant;

use url::Url;

use super::context::RunContext;
use super::quotas::{self, Halted};
use crate::fetch::Meter;
use crate::host::{Cost, Rate};
use crate::step::{Content, Endpoint, Response, origin_of};
use crate::threads::lock;

pub struct Permit<'a> {
    pub context: &'static RunContext,
    pub endpoint: &'static Endpoint,
    /// Those that the cache file keeps.
    pub rates: &'a [Rate],
    /// Takes one more request from the allowance. The first was taken when the hop was admitted.
    pub take_another: &'a (dyn Fn() -> bool + Sync),
    pub sleep_until: &'a (dyn Fn(Instant) -> Result<(), Halted> + Sync),
    pub spent: Mutex<HopUsage>,
}

#[derive(Default)]
pub struct HopUsage {
    has_sent: bool,
    pub cost: Cost,
    /// A request was held back, so the hop has no result. With the reason, if the allowance does not know it.
    pub denial: Option<Option<String>>,
}

impl Meter for Permit<'_> {
    fn may_send(&self, url: &Url) -> bool {
        let has_sent = std::mem::replace(&mut lock(&self.spent).has_sent, true);
        let allowed = match has_sent && !(self.take_another)() {
            true => Err(None),
            false if self.rates.is_empty() => Ok(()),
            false => quotas::spend(
                self.context,
                self.endpoint,
                self.rates,
                &origin_of(url),
                self.sleep_until,
            ),
        };
        allowed
            .map_err(|reason| lock(&self.spent).denial = Some(reason))
            .is_ok()
    }

    fn answered(&self, page: &Response, is_answer: bool) {
        let Some(source) = &self.endpoint.cost else {
            return;
        };
        let found = source
            .read(&Content::new(page, self.endpoint.handler.format))
            .ok()
            .flatten();
        let told = found.and_then(|json| {
            crate::capsule::json::text_of(&json)?
                .trim()
                .parse::<f64>()
                .ok()
        });
        let mut cost = lock(&self.spent).cost;
        match told.filter(|told| told.is_finite() && *told >= 0.0) {
            Some(told) => (cost.sum, cost.told) = (cost.sum + told, cost.told + 1),
            None if !is_answer => {}
            None => {
                cost.untold += 1;
                let warning = || {
                    format!(
                        "--cost {} is no number in some answers, which are counted at the mean of the others",
                        source.written
                    )
                };
                self.context.attempts.reporter.warn_once("cost", warning);
            }
        }
        lock(&self.spent).cost = cost;
    }
}
