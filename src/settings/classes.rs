//! Sorts every option of an HTTP step by what depends on it. A new option does not compile until
//! it has a place here.

use super::options::{
    AnswerOptions, BulkOptions, ChoiceOptions, HttpOptions, NetworkOptions, OutcomeOptions,
    PaceOptions, ReuseOptions,
};
use crate::request::{AuthOptions, RequestOptions};

/// Lists of names hold the fields' names, which are the flags' with `_` for `-`.
pub struct OptionClasses<'a> {
    /// These decide what is written for a record, so a checkpoint is refused when one changes.
    /// Their order is part of its format.
    pub shape_output: Vec<&'static str>,
    /// These send credentials or choose the host, so one value cannot serve several hosts.
    pub bound_to_host: Vec<&'static str>,
    /// Part of every key. Their order is part of the cache file's format.
    pub key_texts: [&'a str; 3],
    pub key_switches: [u8; 3],
    /// Steps share answers in memory only if they agree in these.
    pub shape_answer: String,
    /// Steps share failures only if they agree in these too.
    pub shape_failure: String,
}

macro_rules! names {
    ($($field:ident)*) => {
        vec![$(($field, stringify!($field)).1.trim_start_matches("r#")),*]
    };
}

/// An option bound to `_` either reaches keys and checkpoints through the compiled request, or
/// changes only when a request is sent.
#[deny(unused_variables)]
#[rustfmt::skip]
pub fn classify(options: &HttpOptions) -> OptionClasses<'_> {
    let HttpOptions {
        answer: AnswerOptions { set, merge, select, split, raw, response, save, overwrite: _, max_response },
        choice: ChoiceOptions { when, public_ips, skip_existing, each },
        request: RequestOptions {
            method: _, header, user_agent: _, query, body, body_key: _, form, data, json, base_url, lookup,
        },
        outcome: OutcomeOptions {
            accept, miss, fail_on, miss_when, fail_when, retry_when, error_key, ignore_errors,
        },
        pace: PaceOptions {
            jobs: _, rate: _, cost: _, retry_for, retries, retry_on, max_wait, keep_going,
            connect_timeout, read_timeout, timeout,
        },
        bulk: BulkOptions {
            batch, batch_item, batch_results, batch_match, batch_wait: _, next, r#while, max_pages,
        },
        auth: AuthOptions {
            user, auth, netrc: _, bearer, oauth2_token_url, oauth2_client, oauth2_scope: _,
            oauth2_param, aws_sigv4,
        },
        network: NetworkOptions {
            cacert, cert, cert_key: _, insecure, proxy, allow_host, max_redirects, redirect_cookies,
        },
        reuse: ReuseOptions { cache_ttl, cache_scope: _ },
    } = options;
    let answer = (retry_when, cache_ttl, save, allow_host, cacert, max_redirects, max_pages, max_response, split.is_some());
    let patience = (retry_for, retries, retry_on, max_wait, keep_going, connect_timeout, read_timeout, timeout);
    OptionClasses {
        shape_output: names!(
            set select raw response save when public_ips skip_existing each lookup accept miss
            fail_on miss_when fail_when retry_when error_key ignore_errors batch_item batch_results
            batch_match next merge split r#while
        ),
        bound_to_host: names!(
            header user bearer oauth2_client oauth2_token_url cert query form body data json base_url
            oauth2_param aws_sigv4
        ),
        key_texts: [next, batch_results, batch_match].map(|text| text.as_deref().unwrap_or_default()),
        key_switches: [*max_redirects > 0, *insecure, batch.is_some()].map(u8::from),
        shape_answer: format!("{answer:?}"),
        shape_failure: format!("{:?}", (patience, auth, proxy, redirect_cookies)),
    }
}
