//! The quotas that the cache file keeps: each request is noted there before it is sent.
//!
//! The scheduler is told at start what they have left, and so does the waiting. What is checked here
//! is only what another process has spent since.

use std::time::{Duration, Instant};

use super::context::RunContext;
use crate::cache::FileKey;
use crate::digest;
use crate::host::{Rate, rate_too_low};
use crate::settings::Plan;
use crate::step::Endpoint;

/// A wait has been cut short, because the run is stopping.
pub struct Halted;

/// A step's rates bind the other steps that name its host.
pub fn rates_at(plan: &Plan, endpoint: &Endpoint) -> Vec<Rate> {
    let binds = |other: &&Endpoint| {
        other.step == endpoint.step || other.origin.is_some() && other.origin == endpoint.origin
    };
    plan.endpoints()
        .filter(binds)
        .flat_map(|other| other.policy.rates.clone())
        .collect()
}

fn key(endpoint: &Endpoint, origin: &str) -> FileKey {
    digest::short(&digest::of(
        [origin, &endpoint.reuse.scope].map(str::as_bytes),
    ))
}

/// When other runs sent their requests to the step's host.
pub fn recall(context: &RunContext, endpoint: &Endpoint) -> Vec<Instant> {
    let has_quota = rates_at(context.plan, endpoint)
        .iter()
        .any(|rate| rate.lasting().is_some());
    let (Some(cache), Some(origin)) = (
        &context.cache,
        endpoint.origin.as_deref().filter(|_| has_quota),
    ) else {
        return Vec::new();
    };
    let key = key(endpoint, origin);
    cache.call(move |file| file.or_warn(|store| store.spent(&key)))
}

/// Notes a request, once there is room for it. An error is why the run must stop, if it is not stopping yet.
pub fn spend(
    context: &RunContext,
    endpoint: &Endpoint,
    rates: &[Rate],
    origin: &str,
    sleep_until: impl Fn(Instant) -> Result<(), Halted>,
) -> Result<(), Option<String>> {
    let Some(cache) = &context.cache else {
        return Ok(());
    };
    let key = key(endpoint, origin);
    loop {
        let windows = Vec::from_iter(rates.iter().filter_map(|rate| rate.lasting()));
        let (rate, wait) = match cache.call(move |file| file.store.spend(&key, &windows)) {
            Ok(None) => return Ok(()),
            Ok(Some((index, wait))) => (rates[index], wait),
            Err(error) => {
                return Err(Some(format!(
                    "cannot note a request under --rate: {error:#}"
                )));
            }
        };
        if wait > endpoint.policy.max_wait {
            return Err(Some(rate_too_low(origin, rate, wait, &endpoint.policy)));
        }
        if wait > Duration::from_secs(3) {
            context.attempts.reporter.warn_once("quota", || {
                format!("{origin}: waiting to keep to --rate {rate}, which other runs share")
            });
        }
        sleep_until(Instant::now() + wait).map_err(|Halted| None)?;
    }
}
