//! Works out which of a step's requests are equal, and what must be kept of their answers.

use std::hash::{Hash, Hasher};

use anyhow::{Context, Result, ensure};

use super::classes::classify;
use super::constants;
use super::context::StepContext;
use super::options::HttpOptions;
use crate::digest;
use crate::secret::{Role, Vault};
use crate::step::{Endpoint, Paging, RequestTemplate, ResponseHandler, Reuse};

#[expect(clippy::disallowed_methods, reason = "it runs at start")]
pub fn build(
    template: &RequestTemplate,
    origin: Option<&str>,
    options: &HttpOptions,
    side_effects: bool,
    (handler, paging): (&ResponseHandler, Option<&Paging>),
    context: &StepContext,
    vault: &Vault,
) -> Result<Reuse> {
    let (cache, bulk, network, ttl) = (
        &context.cli.cache,
        &options.bulk,
        &options.network,
        options.reuse.cache_ttl,
    );
    let has_file =
        cache.cache.is_some() && !side_effects && !paging.is_some_and(|paging| paging.streams);
    ensure!(
        !has_file || ttl.is_some() || cache.offline || cache.changed_only,
        "--cache needs --cache-ttl, such as 7d, or --offline or --changed-only"
    );
    // Cookies are never stored, so a step that reads them must always ask.
    let cookie = &http::header::SET_COOKIE;
    let uses_cache_file = has_file
        && !handler.reads_header(cookie)
        && !paging.is_some_and(|paging| paging.next.iter().any(|next| next.reads_header(cookie)));

    let keeps_receipts =
        side_effects && (context.cli.output.resume || context.cli.output.failed.is_some());
    let certificate = network
        .cert
        .as_ref()
        .map(std::fs::read)
        .transpose()
        .context("--cert")?;
    let credentials = digest::short(&digest::of(
        template
            .secrets()
            .map(|secret| secret.expose().as_bytes())
            .chain(certificate.as_deref()),
    ));
    let constant_part = template.constant_part();
    let classes = classify(options);
    // What ends the pages decides what the answer is.
    let counted = handler
        .list_sources()
        .filter(|_| paging.is_some_and(|paging| paging.next.is_none()));
    let ending = Vec::from_iter(
        bulk.r#while
            .iter()
            .chain(counted.map(|list| &list.written))
            .map(String::as_str),
    );
    let paged = Vec::from_iter(
        template
            .placeholders()
            .filter(|used| used.source.counts_pages())
            .map(|used| used.name()),
    );
    let expressions = [
        &[constant_part.as_str()][..],
        &classes.key_texts,
        &ending,
        &paged,
    ]
    .concat();
    let constants = Vec::from_iter(constants::used_in(&expressions, vault).map(<[u8]>::to_vec));
    let request = || {
        [&constant_part, origin.unwrap_or_default()]
            .into_iter()
            .chain(classes.key_texts)
            .map(str::as_bytes)
            .chain([&classes.key_switches[..]])
            .chain(constants.iter().map(Vec::as_slice))
            .chain(ending.iter().map(|text| text.as_bytes()))
    };
    let scope = options
        .reuse
        .cache_scope
        .as_ref()
        .map_or(&credentials[..], String::as_bytes);

    let prefix = |scope, with_referenced: bool| {
        let referenced = template
            .secrets_of(Role::Referenced)
            .filter(|_| with_referenced);
        let secrets = template
            .secrets_of(Role::Literal)
            .chain(referenced)
            .map(str::as_bytes);
        digest::short(&digest::of(request().chain([scope]).chain(secrets)))
    };

    let mut memory_prefix = context.hasher;
    request()
        .chain([&credentials[..]])
        .for_each(|part| part.hash(&mut memory_prefix));
    // A digest is made where the answer arrives, for the step that asked, so no other can use it.
    let own_step = cache.changed_only.then_some(context.step);
    (&handler.statuses, &classes.shape_answer, own_step).hash(&mut memory_prefix);
    Ok(Reuse {
        ttl,
        has_live_input: context.has_live_input,
        always_revalidates: cache.poll.is_some() || cache.changed_only,
        keeps_bodies: handler.reads_body()
            || options.pace.cost.is_some()
            || keeps_receipts && handler.saves
            || uses_cache_file
            || paging.is_some()
            || bulk.batch_match.is_some(),
        keeps_answers: cache.poll.is_some(),
        uses_cache_file,
        scope: options.reuse.cache_scope.clone().unwrap_or_default(),
        memory_prefix,
        failure_class: context.hasher.hash(classes.shape_failure.as_bytes()).h1,
        digests: cache.changed_only,
        // With no scope, the digest of the credentials covers the referenced secrets too.
        file_prefix: prefix(scope, options.reuse.cache_scope.is_some()),
        receipt_prefix: prefix(&b"receipt"[..], true),
        keeps_receipts,
    })
}

/// Steps that may make the same request keep whole answers, for each other to read.
pub fn link_equal_steps(endpoints: &mut [&mut Endpoint]) {
    let kinds: Vec<_> = endpoints
        .iter()
        .map(|endpoint| {
            (
                endpoint.reuse.memory_prefix.finish(),
                endpoint.reuse.keeps_bodies,
            )
        })
        .collect();
    for (endpoint, (own, _)) in endpoints.iter_mut().zip(&kinds) {
        let equals = || kinds.iter().filter(|(kind, _)| kind == own);
        endpoint.reuse.keeps_answers |= equals().count() > 1;
        endpoint.reuse.keeps_bodies = equals().any(|(_, keeps_bodies)| *keeps_bodies);
    }
}
