//! Works out which of a step's requests are equal, and what must be kept of their answers. Equal
//! requests have the same key, which is a hash of the request.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use anyhow::{Context, Result, ensure};
use http::header::SET_COOKIE;

use super::classes::classify;
use super::cli::CacheOptions;
use super::constants;
use super::context::StepContext;
use crate::digest;
use crate::fetch::Endpoint;
use crate::plan::{CompiledStep, Program};
use crate::resolve::{Question, Reuse};
use crate::response::Meaning;
use crate::secret::{Role, Vault};

#[expect(clippy::disallowed_methods, reason = "it runs at start")]
pub fn build(endpoint: &Endpoint, context: &StepContext, vault: &Vault) -> Result<Reuse> {
    let options = context.options;
    let template = &endpoint.template;
    let side_effects = endpoint.policy.side_effects;
    let cache = &context.cli.cache;
    let network = &options.network;
    let ttl = options.reuse.cache_ttl;
    let uses_cache_file = cache.cache.is_some()
        && can_be_cached(endpoint)
        && (ttl.is_some() || cache.offline || cache.changed_only);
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
    let ending = page_ending(endpoint, context);
    let ending = Vec::from_iter(ending.iter().map(String::as_str));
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
    // These parts are the same in all the step's requests, and every key starts with a hash of
    // them. Their order is part of the formats of the cache file and the journal of `--resume`.
    let request = || {
        [
            &constant_part,
            endpoint.origin.as_deref().unwrap_or_default(),
        ]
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
        let mut secrets = Vec::from_iter(template.secrets_of(Role::Literal));
        if with_referenced {
            secrets.extend(template.secrets_of(Role::Referenced));
        }
        let secrets = secrets.into_iter().map(str::as_bytes);
        digest::short(&digest::of(request().chain([scope]).chain(secrets)))
    };

    let mut memory_prefix = context.hasher;
    for part in request().chain([&credentials[..]]) {
        part.hash(&mut memory_prefix);
    }
    // Under `--changed-only`, a download's digest is computed as the body arrives, and only for the
    // step that asked. The step's index goes into the key, so that no other step gets that answer.
    let own_step = (cache.changed_only && endpoint.staging.is_some()).then_some(context.step);
    (&endpoint.rules.statuses, &classes.shape_answer, own_step).hash(&mut memory_prefix);
    Ok(Reuse {
        ttl,
        has_live_input: context.has_live_input,
        always_revalidates: cache.poll.is_some() || cache.changed_only,
        keeps_answers: cache.poll.is_some(),
        uses_cache_file,
        is_changed_by_writes: false,
        scope: options.reuse.cache_scope.clone().unwrap_or_default(),
        memory_prefix,
        failure_class: context.hasher.hash(classes.shape_failure.as_bytes()).h1,
        // `--cache-scope` stands in for the credentials only, so the other secrets from
        // `${SECRETS_...}` placeholders must be added to the key. Without the option, the digest of
        // the credentials already covers them.
        file_prefix: prefix(scope, options.reuse.cache_scope.is_some()),
        receipt_prefix: prefix(&b"receipt"[..], true),
        keeps_receipts: side_effects
            && (context.cli.output.resume
                || context.cli.output.failed.is_some()
                || options.choice.once.is_some()),
    })
}

fn can_be_cached(endpoint: &Endpoint) -> bool {
    !endpoint.policy.side_effects && !endpoint.streams()
}

/// Refuses a cache file that a step would leave unused for lack of `--cache-ttl`, unless the file
/// has another use.
pub fn check_cache_use(cache: &CacheOptions, program: &Program) -> Result<()> {
    let has_other_use = cache.offline
        || cache.changed_only
        || program.has_claims
        || program.endpoints().any(|step| step.is_incremental);
    if cache.cache.is_none() || has_other_use {
        return Ok(());
    }
    let mut questions = program.questions();
    ensure!(
        questions.all(|one| one.reuse.ttl.is_some() || !can_be_cached(&one.endpoint)),
        "--cache needs --cache-ttl, such as 7d, for each lookup; or else --offline, --changed-only, --since or --once"
    );
    Ok(())
}

/// The texts that decide where the pages end, and so what the answer is. These texts are part of
/// the request keys that the cache file and `--resume` store.
fn page_ending(endpoint: &Endpoint, context: &StepContext) -> Vec<String> {
    let mut texts = Vec::from_iter(context.options.bulk.r#while.clone());
    let Some(counted) = endpoint
        .paging
        .as_ref()
        .filter(|paging| paging.next.is_none())
    else {
        return texts;
    };
    let lists = counted.lists.iter().filter(|list| list.reads_body());
    texts.extend(lists.map(|list| list.written.clone()));
    // A miss (an answer that says "not found") also ends pages that are counted, so the options
    // that define a miss belong in the key. Pages that stream need none, since they are never
    // cached. 404 and 410 are left out, since they end the pages whatever the options say.
    if !counted.streams {
        texts.extend(
            context
                .options
                .outcome
                .miss_when
                .iter()
                .map(|text| format!("--miss-when={text}")),
        );
        let is_miss = |status: &u16| {
            !matches!(status, 404 | 410)
                && endpoint.rules.statuses.meaning(*status) == Some(Meaning::Miss)
        };
        texts.extend(
            (100..600)
                .filter(is_miss)
                .map(|status| format!("--miss={status}")),
        );
    }
    texts
}

/// Makes the endpoint keep the bodies that go into the cache file or into receipts. A receipt
/// stores what a side effect got, so that a later run need not send it again.
pub fn keep_what_is_stored(question: &mut Question) {
    // Cookies are never stored, so a step that reads them must always ask.
    let next = question
        .endpoint
        .paging
        .as_ref()
        .and_then(|paging| paging.next.as_ref());
    if question.reads_header(&SET_COOKIE) || next.is_some_and(|next| next.reads_header(&SET_COOKIE))
    {
        question.reuse.uses_cache_file = false;
    }
    let reuse = &question.reuse;
    let bodies = &mut question.endpoint.bodies;
    if reuse.uses_cache_file || reuse.keeps_receipts && question.selection.saves {
        bodies.is_kept = true;
    }
    bodies.keeps_misses = reuse.uses_cache_file;
}

/// Finds the steps that may make equal requests, and makes them keep whole answers in memory. Such
/// steps may select different parts, so what one step has selected would be of no use to another.
pub fn link_equal_steps(steps: &mut [CompiledStep]) {
    let mut by_kind = HashMap::<_, Vec<&mut Question>>::new();
    for question in steps
        .iter_mut()
        .filter_map(|compiled| compiled.step.question.as_mut())
    {
        by_kind
            .entry(question.reuse.memory_prefix.finish())
            .or_default()
            .push(question);
    }
    for equals in by_kind.into_values().filter(|equals| equals.len() > 1) {
        let keeps_bodies = equals
            .iter()
            .any(|question| question.endpoint.bodies.is_kept);
        for question in equals {
            question.reuse.keeps_answers = true;
            question.endpoint.bodies.is_kept = keeps_bodies;
        }
    }
}
