//! The quotas that the cache file keeps: each request is noted there before it is sent.
//!
//! At start the scheduler is told how much of each quota is left, and it then makes requests wait
//! as needed. The check here can fail only if another process has used the same quota since.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::context::RunContext;
use crate::cache::FileKey;
use crate::digest;
use crate::host::{Denial, Rate};
use crate::plan::Program;
use crate::resolve::Question;

/// For each step, the rate limits that apply to it: its own, and those of other steps with the same
/// fixed origin.
pub fn binding_rates(program: &Program) -> Vec<Vec<Rate>> {
    let mut by_origin = HashMap::<_, Vec<Rate>>::new();
    for endpoint in program.endpoints() {
        by_origin
            .entry(&endpoint.origin)
            .or_default()
            .extend(&endpoint.policy.rates);
    }
    let mut rates = vec![Vec::new(); program.steps.len()];
    for endpoint in program.endpoints() {
        rates[endpoint.step] = match endpoint.origin {
            Some(_) => by_origin[&endpoint.origin].clone(),
            None => endpoint.policy.rates.clone(),
        };
    }
    rates
}

fn key(question: &Question, origin: &str) -> FileKey {
    digest::short(&digest::of(
        [origin, &question.reuse.scope].map(str::as_bytes),
    ))
}

/// The times at which other runs sent requests to the step's host. This is empty unless the cache
/// file keeps the count of one of `rates`.
pub fn recall(context: &RunContext, question: &Question, rates: &[Rate]) -> Vec<Instant> {
    match (&context.cache, &question.endpoint.origin) {
        (Some(cache), Some(origin)) if rates.iter().any(|rate| rate.lasting().is_some()) => {
            let key = key(question, origin);
            cache.call(move |file| file.or_warn(|store| store.spent(&key)))
        }
        _ => Vec::new(),
    }
}

/// Notes one request in the cache file, or denies it if one of `rates` is used up. Each of `rates`
/// must be one whose count the cache file keeps.
pub fn spend(
    context: &RunContext,
    question: &Question,
    rates: &[Rate],
    origin: &str,
) -> Result<(), Denial> {
    let cache = context
        .cache
        .as_ref()
        .expect("only a cache file keeps rates");
    let key = key(question, origin);
    let windows = Vec::from_iter(rates.iter().filter_map(|rate| rate.lasting()));
    let (rate, wait) = match cache.call(move |file| file.store.spend(&key, &windows)) {
        Ok(None) => return Ok(()),
        Ok(Some((index, wait))) => (rates[index], wait),
        Err(error) => {
            return Err(Denial::Unrecorded(format!(
                "cannot note a request under --rate: {error:#}"
            )));
        }
    };
    if wait > Duration::from_secs(3) && wait <= question.endpoint.policy.max_wait {
        context.reporter.warn_once("quota", || {
            format!("{origin}: waiting to keep to --rate {rate}, which other runs share")
        });
    }
    Err(Denial::Spent(rate, wait))
}
