//! Works out which of a step's requests are equal, and what must be kept of their answers.

use std::hash::{Hash, Hasher};

use anyhow::{Context, Result, ensure};

use super::options::HttpOptions;
use super::service::Surroundings;
use crate::digest;
use crate::lookup::{Paging, Reuse, Service};
use crate::request::Blueprint;
use crate::response::Judge;

pub fn build(
    blueprint: &Blueprint,
    origin: Option<&str>,
    options: &HttpOptions,
    side_effects: bool,
    (judge, paging): (&Judge, Option<&Paging>),
    around: &Surroundings,
) -> Result<Reuse> {
    let (cache, bulk, network, ttl) = (
        &around.cli.cache,
        &options.bulk,
        &options.network,
        options.reuse.cache_ttl,
    );
    let has_file = cache.cache.is_some() && !side_effects;
    ensure!(
        !has_file || ttl.is_some() || cache.offline || cache.changed_only,
        "--cache needs --cache-ttl, such as 7d, or --offline or --changed-only"
    );
    // Cookies are never stored, so a step that reads them must always ask.
    let mut sources = judge
        .sources()
        .iter()
        .chain(paging.map(|paging| &paging.next));
    let uses_cache_file =
        has_file && !sources.any(|source| source.reads_header(&http::header::SET_COOKIE));

    let certificate = network
        .cert
        .as_ref()
        .map(std::fs::read)
        .transpose()
        .context("--cert")?;
    let credentials = digest::short(&digest::of(
        blueprint
            .secrets()
            .map(|secret| secret.expose().as_bytes())
            .chain(certificate.as_deref()),
    ));
    let constant_part = blueprint.constant_part();
    let texts = [&bulk.next, &bulk.batch_results, &bulk.batch_match]
        .map(|text| text.as_deref().unwrap_or_default());
    let switches = [
        network.max_redirects > 0,
        network.insecure,
        bulk.batch.is_some(),
    ]
    .map(u8::from);
    let request = || {
        [&constant_part, origin.unwrap_or_default()]
            .into_iter()
            .chain(texts)
            .map(str::as_bytes)
            .chain([&switches[..]])
    };
    let scope = options
        .reuse
        .cache_scope
        .as_ref()
        .map_or(&credentials[..], String::as_bytes);

    // In memory failures are shared too, so all that can make a request fail counts.
    let mut memory_prefix = around.hasher;
    request()
        .chain([&credentials[..]])
        .for_each(|part| part.hash(&mut memory_prefix));
    (
        &judge.statuses,
        &options.outcome.retry_when,
        ttl,
        &options.answer.save,
    )
        .hash(&mut memory_prefix);
    (
        &network.allow_host,
        &network.cacert,
        network.max_redirects,
        bulk.max_pages,
        options.answer.max_response,
    )
        .hash(&mut memory_prefix);
    Ok(Reuse {
        ttl,
        always_revalidates: cache.poll.is_some() || cache.changed_only,
        keeps_bodies: judge.reads_body()
            || uses_cache_file
            || paging.is_some()
            || bulk.batch_match.is_some(),
        keeps_answers: cache.poll.is_some(),
        uses_cache_file,
        memory_prefix,
        file_prefix: digest::short(&digest::of(
            request()
                .chain([scope])
                .chain(blueprint.telling_secrets().map(str::as_bytes)),
        )),
    })
}

/// Steps that may make the same request keep whole answers, for each other to judge.
pub fn link_equal_steps(services: &mut [&mut Service]) {
    let kinds: Vec<_> = services
        .iter()
        .map(|service| {
            (
                service.reuse.memory_prefix.finish(),
                service.reuse.keeps_bodies,
            )
        })
        .collect();
    for (service, (own, _)) in services.iter_mut().zip(&kinds) {
        let equals = || kinds.iter().filter(|(kind, _)| kind == own);
        service.reuse.keeps_answers |= equals().count() > 1;
        service.reuse.keeps_bodies = equals().any(|(_, keeps_bodies)| *keeps_bodies);
    }
}
