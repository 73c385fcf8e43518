//! Sorts the options of an `http` step into classes, by what depends on each option. `classify`
//! names every field, so a new option does not compile until it has been given its classes.

use super::options::{
    AnswerOptions, BulkOptions, ChoiceOptions, HttpOptions, NetworkOptions, OutcomeOptions,
    PaceOptions, ReuseOptions,
};
use crate::request::{AuthOptions, RequestOptions};

/// The lists of options hold the names of fields, which are the names of flags with `_` for `-`.
pub struct OptionClasses<'a> {
    /// The options that decide what is written for a record. `--resume` refuses its checkpoint (the
    /// file that says how far the output has come) when any of them has changed. The order of this
    /// list is part of the checkpoint's format.
    pub shape_output: Vec<&'static str>,
    /// The options that send credentials or choose the host. On the command line such an option
    /// would go to every step, so it is refused if the steps name different hosts.
    pub bound_to_host: Vec<&'static str>,
    /// The values of the options that change the answer without showing in the request's text. They
    /// go into every request's key (the hash by which equal requests are found), and their order is
    /// part of the cache file's format.
    pub key_texts: [&'a str; 3],
    /// Like `key_texts`, for the options that count only as on (1) or off (0).
    pub key_switches: [u8; 3],
    /// The values of the options that decide which response counts as the answer. Two steps share
    /// answers in memory only if this text is equal.
    pub shape_answer: String,
    /// The values of the options that decide when a request fails. Two steps share failures only if
    /// this text is equal too.
    pub shape_failure: String,
}

/// Lists the names of the variables, and uses each variable, so that `unused_variables` reports
/// only the options that are in no class.
macro_rules! names {
    ($($field:ident)*) => {
        vec![$(($field, stringify!($field)).1.trim_start_matches("r#")),*]
    };
}

/// An option that is bound to `_` needs no class. Either it is part of the compiled request, which
/// request keys and checkpoints cover anyway, or it does not affect the answer, as `--rate` does
/// not.
#[deny(unused_variables)]
#[rustfmt::skip]
pub fn classify(options: &HttpOptions) -> OptionClasses<'_> {
    let HttpOptions {
        answer: AnswerOptions { set, merge, select, split, raw, response, save, overwrite: _, max_response },
        choice: ChoiceOptions { when, public_ips, skip_existing, once, once_for: _, each },
        request: RequestOptions {
            method: _, header, user_agent: _, query, body, body_key: _, form, data, json, base_url, lookup,
            multipart, upload_file, upload_dir: _,
        },
        outcome: OutcomeOptions {
            accept, miss, fail_on, miss_when, fail_when, retry_when, error_key, ignore_errors,
        },
        pace: PaceOptions {
            jobs: _, rate: _, cost: _, retry_for, retries, retry_on, max_wait, keep_going,
            connect_timeout, read_timeout, timeout,
        },
        bulk: BulkOptions {
            batch, batch_item, batch_results, batch_match, batch_wait: _, next, r#while, since,
            max_pages,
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
            batch_match next merge split r#while since once
        ),
        bound_to_host: names!(
            header user bearer oauth2_client oauth2_token_url cert query form body data json base_url
            oauth2_param aws_sigv4 multipart upload_file
        ),
        key_texts: [next, batch_results, batch_match].map(|text| text.as_deref().unwrap_or_default()),
        key_switches: [*max_redirects > 0, *insecure, batch.is_some()].map(u8::from),
        shape_answer: format!("{answer:?}"),
        shape_failure: format!("{:?}", (patience, auth, proxy, redirect_cookies)),
    }
}
