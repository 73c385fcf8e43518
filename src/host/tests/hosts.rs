//! The limiters that real hosts use.

use std::collections::VecDeque;
use std::time::Duration;

use super::simulation::{Hop, Reply, reply};

/// nginx's `limit_req ... nodelay`: `rate` a second, and `burst` more at once.
pub fn leaky_bucket(rate: f64, burst: u32) -> impl FnMut(&Hop) -> Reply {
    let mut last: Option<(Duration, f64)> = None;
    move |hop| {
        let drained =
            |(at, level): (Duration, f64)| level + 1.0 - rate * (hop.arrived - at).as_secs_f64();
        let level = last.map_or(0.0, drained).max(0.0);
        if level > f64::from(burst) {
            return reply(429);
        }
        last = Some((hop.arrived, level));
        reply(200)
    }
}

/// `limit` in each `length` by the host's clock, which began a window `phase` before the run.
/// `tell` adds headers from what remains and the seconds to the reset.
pub fn fixed_window(
    limit: u32,
    length: Duration,
    phase: Duration,
    tell: impl Fn(Reply, u32, f64) -> Reply,
) -> impl FnMut(&Hop) -> Reply {
    let (mut current, mut used) = (0, 0);
    move |hop| {
        let windows = (hop.arrived + phase).div_duration_f64(length);
        if windows as u64 != current {
            (current, used) = (windows as u64, 0);
        }
        used += 1;
        let status = if used > limit { 429 } else { 200 };
        let reset = (1.0 - windows.fract()) * length.as_secs_f64();
        tell(reply(status), limit.saturating_sub(used), reset)
    }
}

pub fn with_quota_headers(reply: Reply, remaining: u32, reset: f64) -> Reply {
    reply
        .header("x-ratelimit-remaining", remaining)
        .header("x-ratelimit-reset", reset.ceil())
}

/// At most `limit` in any `length`, with quota headers whose reset is when the oldest expires.
pub fn sliding_window(limit: usize, length: Duration) -> impl FnMut(&Hop) -> Reply {
    let mut passed = VecDeque::new();
    move |hop| {
        passed.retain(|&at| at + length > hop.arrived);
        let status = if passed.len() < limit { 200 } else { 429 };
        passed.extend((status == 200).then_some(hop.arrived));
        let reset = passed[0] + length - hop.arrived;
        with_quota_headers(
            reply(status),
            (limit - passed.len()) as u32,
            reset.as_secs_f64(),
        )
    }
}

/// A bucket of `size` that refills at `rate` a second, whose reset is when it is full again.
pub fn token_bucket(rate: f64, size: f64) -> impl FnMut(&Hop) -> Reply {
    let (mut tokens, mut last) = (size, Duration::ZERO);
    move |hop| {
        tokens = size.min(tokens + rate * (hop.arrived - last).as_secs_f64());
        last = hop.arrived;
        let status = if tokens >= 1.0 { 200 } else { 429 };
        tokens -= f64::from(status == 200);
        reply(status)
            .header("x-ratelimit-remaining-requests", tokens.floor())
            .header(
                "x-ratelimit-reset-requests",
                format!("{:.3}s", (size - tokens) / rate),
            )
    }
}

/// OpenAI's limit of so many tokens a minute, of which each request takes `cost`. Its limit on
/// requests is far away.
pub fn token_limit(a_minute: f64, cost: f64, has_headers: bool) -> impl FnMut(&Hop) -> Reply {
    let a_second = a_minute / 60.0;
    let (mut tokens, mut last) = (a_minute, Duration::ZERO);
    move |hop| {
        tokens = a_minute.min(tokens + a_second * (hop.arrived - last).as_secs_f64());
        last = hop.arrived;
        let mut response = reply(200);
        if tokens >= cost {
            tokens -= cost;
        } else if has_headers {
            response =
                reply(429).header("retry-after-ms", (1e3 * (cost - tokens) / a_second).ceil());
        } else {
            response = reply(429);
        }
        if !has_headers {
            return response;
        }
        let full_in = (a_minute - tokens) / a_second;
        response
            .header("x-ratelimit-limit-requests", 10_000)
            .header("x-ratelimit-remaining-requests", 9999)
            .header("x-ratelimit-reset-requests", "6ms")
            .header("x-ratelimit-limit-tokens", a_minute)
            .header("x-ratelimit-remaining-tokens", tokens.floor())
            .header("x-ratelimit-reset-tokens", format!("{full_in:.3}s"))
    }
}

/// nginx's `limit_conn`: `most` requests at once, each taking `work`.
pub fn connection_limit(most: usize, work: Duration) -> impl FnMut(&Hop) -> Reply {
    let mut ends = Vec::new();
    move |hop| {
        ends.retain(|&end| end > hop.arrived);
        if ends.len() == most {
            return reply(429);
        }
        ends.push(hop.arrived + work);
        reply(200).after(work)
    }
}

/// A server that queues requests for its workers, and serves them even once their client has left.
pub fn worker_pool(workers: usize, work: Duration, timeout: Duration) -> impl FnMut(&Hop) -> Reply {
    let mut free_at = VecDeque::from(vec![Duration::ZERO; workers]);
    move |hop| {
        let done = free_at.pop_front().unwrap().max(hop.arrived) + work;
        free_at.push_back(done);
        match done - hop.arrived {
            takes if takes > timeout => reply(0).after(timeout),
            takes => reply(200).after(takes),
        }
    }
}

/// The same limiter, refusing with another status.
pub fn refusing_with(
    status: u16,
    mut host: impl FnMut(&Hop) -> Reply,
) -> impl FnMut(&Hop) -> Reply {
    move |hop| match host(hop) {
        refusal if refusal.status == 429 => reply(status),
        answer => answer,
    }
}
