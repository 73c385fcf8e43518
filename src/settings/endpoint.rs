//! Compiles the side of an `http` step that faces the server.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;

use super::cli::Cli;
use super::context::StepContext;
use super::options::{BulkOptions, HttpOptions, RedirectCookies};
use super::values::Jobs;
use super::{paging, reuse};
use crate::client::{Client, ClientSettings};
use crate::expr::{Draft, Expr, Side, Source, Values, proxy_url};
use crate::host::{HostGuard, Policy};
use crate::output::Staging;
use crate::secret::Vault;
use crate::step::{
    Batching, Correlation, Endpoint, ExpectedShape, Format, Meaning, Output, RequestTemplate,
    ResponseHandler, ResponseSource, RetryCause, StatusRules, origin_of,
};

const DEFAULT_JOBS: usize = 16;
const MOST_AUTO_JOBS: usize = 1024;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

pub fn build(
    template: RequestTemplate,
    options: &HttpOptions,
    side_effects: bool,
    output: Output,
    staging: Option<Staging>,
    context: &StepContext,
    vault: &mut Vault,
) -> Result<Endpoint> {
    if let Some(used) = template
        .placeholders()
        .find(|used| matches!(used.source, Source::Filename | Source::Match))
    {
        bail!("{used} works only in --save");
    }
    let (network, pace) = (&options.network, &options.pace);
    let guard = HostGuard::new(&network.allow_host)?;
    let fixed_url = (!template.record_chooses_host())
        .then(|| template.url_for(&Values::default()))
        .transpose()?;
    let has_password = template.logins.has_login()
        || fixed_url
            .as_ref()
            .is_some_and(|url| !url.username().is_empty());
    if let Some(url) = &fixed_url {
        guard.check(url).context("URL")?;
        ensure!(
            has_password || options.auth.auth.is_none(),
            "--auth needs --user, --netrc or a login in the URL"
        );
    }
    let origin = fixed_url.as_ref().map(origin_of);
    let client = client(&template, options, side_effects, context, vault)?;
    let handler = handler(options, output, &template, side_effects, vault)?;
    let paging = paging::build(options, &template, side_effects, vault)?;
    ensure!(
        !handler.reads_record() || staging.is_none() && !context.cli.cache.changed_only,
        "$record cannot be used with --save or --changed-only"
    );
    ensure!(
        handler.split.is_none() || !context.cli.cache.changed_only,
        "--split cannot be used with --changed-only"
    );
    let reuse = reuse::build(
        &template,
        origin.as_deref(),
        options,
        side_effects,
        (&handler, paging.as_ref()),
        context,
        vault,
    )?;
    Ok(Endpoint {
        step: context.step,
        policy: Policy {
            jobs: match pace.jobs {
                Some(Jobs::Exactly(jobs)) => jobs,
                // Only a number that the user gives may put side effects out of order.
                _ if side_effects => 1,
                Some(Jobs::Auto) => MOST_AUTO_JOBS,
                None => DEFAULT_JOBS,
            },
            auto_jobs: pace.jobs == Some(Jobs::Auto),
            side_effects,
            rates: pace.rate.clone(),
            retry_for: pace.retry_for,
            retries: pace.retries,
            max_wait: pace.max_wait,
            keep_going: pace.keep_going,
            record_chosen_hosts: origin.is_none(),
            has_stored_quota: context.cli.cache.cache.is_some(),
            max_failures: context.cli.output.max_failures,
            has_password,
        },
        retry_on: pace.retry_on.clone(),
        max_redirects: network.max_redirects,
        chain_cookies: network.redirect_cookies == RedirectCookies::Standard,
        max_response: options.answer.max_response,
        batching: batching(&options.bulk, &handler, context.cli, vault)?,
        cost: pace
            .cost
            .as_deref()
            .map(|text| ResponseSource::parse(text, Side::Job, vault))
            .transpose()
            .context("--cost")?,
        template,
        origin,
        client,
        guard,
        paging,
        handler,
        reuse,
        staging,
    })
}

fn client(
    template: &RequestTemplate,
    options: &HttpOptions,
    side_effects: bool,
    context: &StepContext,
    vault: &mut Vault,
) -> Result<Client> {
    let (network, pace, secrets) = (&options.network, &options.pace, vault.secrets);
    let public_only = template.record_chooses_host() && network.allow_host.is_empty();
    let proxy = network
        .proxy
        .as_deref()
        .map(|text| proxy_url(Draft::parse(text, vault)?, vault))
        .transpose()
        .context("--proxy")?;
    vault.files.extend(
        [&network.cacert, &network.cert, &network.cert_key]
            .into_iter()
            .flatten()
            .cloned(),
    );
    let default_timeout = options.answer.save.is_none().then_some(DEFAULT_TIMEOUT);
    let settings = ClientSettings {
        connect_timeout: pace.connect_timeout,
        read_timeout: pace.read_timeout,
        timeout: pace
            .timeout
            .or(default_timeout)
            .filter(|timeout| !timeout.is_zero()),
        cacert: network.cacert.clone(),
        cert: network.cert.clone(),
        cert_key: network.cert_key.clone(),
        insecure: network.insecure,
        proxy: proxy.map(|proxy| proxy.expose().to_owned()),
        public_only,
        oauth2: template.logins.oauth2(),
        requested_pause: |status, headers| {
            crate::host::RateLimitHeaders::read(status, headers, std::time::SystemTime::now)
                .come_back()
        },
        side_effects,
        secrets,
    };
    let client = Client::new(settings, &context.earlier_clients)?;
    if public_only {
        let has_secrets = template.secrets().next().is_some() || network.cert.is_some();
        ensure!(
            !has_secrets,
            "records choose the host, so a secret could go anywhere; name the hosts with --allow-host"
        );
        ensure!(
            !client.uses_proxy(),
            "records choose the host, and a proxy hides its address; name the hosts with --allow-host"
        );
    }
    Ok(client)
}

fn handler(
    options: &HttpOptions,
    output: Output,
    template: &RequestTemplate,
    side_effects: bool,
    vault: &Vault,
) -> Result<ResponseHandler> {
    let outcome = &options.outcome;
    let condition = |flag: &'static str, text: &Option<String>, side| {
        text.as_deref()
            .map(|text| Expr::condition(text, side, vault))
            .transpose()
            .context(flag)
    };
    let mut rules = Vec::new();
    for (statuses, meaning) in [
        (&outcome.accept, Meaning::Answer),
        (&outcome.miss, Meaning::Miss),
        (&outcome.fail_on, Meaning::Fail),
    ] {
        rules.extend(statuses.iter().map(|statuses| (*statuses, meaning)));
    }
    rules.extend(
        options
            .pace
            .retry_on
            .iter()
            .filter_map(|cause| match cause {
                RetryCause::Status(statuses) => Some((*statuses, Meaning::Retry)),
                RetryCause::Timeout | RetryCause::Connection => None,
            }),
    );
    let statuses = StatusRules::new(rules)?;
    let sources = match &output {
        Output::Sources(sources) => Some(&sources[..]),
        Output::Body { .. } | Output::Download => None,
    };
    let any = |test: fn(&ResponseSource) -> bool| sources.unwrap_or_default().iter().any(test);
    let is_auto = options.answer.response == Format::Auto;
    let uses_body = sources.is_none() || any(ResponseSource::reads_body) || side_effects;
    let merged = sources
        .and_then(<[_]>::last)
        .filter(|_| options.answer.merge.is_some());
    let split = options
        .answer
        .split
        .as_deref()
        .map(|text| ResponseSource::parse(Expr::as_list(text), Side::Job, vault))
        .transpose()
        .context("--split")?;
    // Conditions see the page, which all the items share.
    let side = if split.is_some() {
        Side::Job
    } else {
        Side::Answer
    };
    let shape = ExpectedShape::new(
        is_auto
            && split.as_ref().is_none_or(|list| !list.reads_xml())
            && (split.is_some()
                || any(ResponseSource::reads_field)
                || merged.is_some_and(|source| {
                    source.expr().is_none_or(Expr::is_record) && !source.reads_xml()
                })),
        is_auto
            && uses_body
            && !template.record_chooses_host()
            && options.answer.save.is_none()
            && !any(ResponseSource::reads_xml)
            && split.is_none(),
        side_effects && outcome.fail_when.is_none() && !statuses.judges(207),
    );
    Ok(ResponseHandler {
        statuses: match template.method {
            Method::GET | Method::HEAD => statuses.retrying_202(),
            _ => statuses,
        },
        shape,
        is_secret: false,
        examples: 0.into(),
        failed_answers: 0.into(),
        has_worked: false.into(),
        merged: merged.map(|source| source.member_names().literal),
        format: options.answer.response,
        miss_when: condition("--miss-when", &outcome.miss_when, side)?,
        fail_when: condition("--fail-when", &outcome.fail_when, side)?,
        retry_when: condition("--retry-when", &outcome.retry_when, Side::Job)?,
        output,
        split,
        joins_pages: paging::joins_pages(options, template),
        saves: options.answer.save.is_some(),
        secrets: vault.secrets,
    })
}

fn batching(
    options: &BulkOptions,
    handler: &ResponseHandler,
    cli: &Cli,
    vault: &Vault,
) -> Result<Option<Batching>> {
    let Some(size) = options.batch else {
        return Ok(None);
    };
    ensure!(
        !cli.cache.changed_only,
        "--batch cannot be used with --changed-only"
    );
    let correlation = match options.batch_match.as_deref() {
        None if handler.reads_body() => bail!(
            "--batch-match must say how results are tied to records: position, keys, or a path"
        ),
        None => None,
        Some("position") => Some(Correlation::Position),
        Some("keys") => Some(Correlation::Keys),
        Some(text) => {
            let index = text.strip_prefix("position:");
            let echo =
                Expr::parse(index.unwrap_or(text), Side::Job, vault).context("--batch-match")?;
            ensure!(
                !echo.is_plural(),
                "--batch-match: path `{text}` can match several values, but must name one place"
            );
            Some(if index.is_some() {
                Correlation::Index(echo)
            } else {
                Correlation::Echo(echo)
            })
        }
    };
    let results = options
        .batch_results
        .as_deref()
        .map(|text| Expr::parse(Expr::as_list(text), Side::Job, vault))
        .transpose()
        .context("--batch-results")?;
    Ok(Some(Batching::new(
        size as usize,
        options.batch_wait,
        results,
        correlation,
    )))
}
