//! Compiles the question of an `http` step: what it asks of its server, and what it keeps of an
//! answer.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;

use super::context::StepContext;
use super::options::{BulkOptions, HttpOptions, RedirectCookies};
use super::values::Jobs;
use super::{paging, reuse};
use crate::client::{Client, ClientSettings};
use crate::expr::{Draft, Expr, Side, Source, Values, proxy_url};
use crate::fetch::{Batching, BodyUse, Correlation, Endpoint, NodeResults};
use crate::host::{HostGuard, Policy};
use crate::output::Staging;
use crate::request::{RequestTemplate, origin_of};
use crate::resolve::{Question, Reading};
use crate::response::{
    Format, Meaning, Output, ResponseRules, ResponseSource, RetryCause, Selection, StatusRules,
};
use crate::secret::Vault;

const DEFAULT_JOBS: usize = 16;
const MOST_AUTO_JOBS: usize = 1024;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

pub fn build(
    template: RequestTemplate,
    side_effects: bool,
    selection: Selection,
    staging: Option<Staging>,
    context: &StepContext,
    vault: &mut Vault,
) -> Result<Question> {
    let options = context.options;
    if let Some(used) = template
        .placeholders()
        .find(|used| matches!(used.source, Source::Filename | Source::Match))
    {
        bail!("{used} works only in --save");
    }
    let network = &options.network;
    let pace = &options.pace;
    let guard = HostGuard::new(&network.allow_host)?;
    let fixed_url = if template.record_chooses_host() {
        None
    } else {
        Some(template.url_for(&Values::default())?)
    };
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
    let source = |text: &str| ResponseSource::parse(text, Side::Job, vault);
    let split = options
        .answer
        .split
        .as_deref()
        .map(|text| source(Expr::as_list(text)).map(ResponseSource::into_list));
    let split = split
        .transpose()
        .context("--split")?
        .map(|list| &*Box::leak(Box::new(list)));
    let cost = pace
        .cost
        .as_deref()
        .map(source)
        .transpose()
        .context("--cost")?;
    let rules = rules(options, &selection, split, &template, side_effects, vault)?;
    let lists = split.map_or(selection.sources(), std::slice::from_ref);
    let paging = paging::build(options, &template, side_effects, lists, vault)?;
    let reads_body =
        selection.reads_body() || split.is_some() || rules.conditions().next().is_some();
    let batching = batching(&options.bulk, reads_body, vault)?;
    let endpoint = Endpoint {
        step: context.step,
        policy: Policy {
            jobs: match pace.jobs {
                Some(Jobs::Exactly(jobs)) => jobs,
                // Parallel requests that change something can arrive out of order, so they are sent
                // one at a time unless the user gives a number. `--jobs auto` is not enough.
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
            has_cost: cost.is_some(),
            sends_batches: batching.is_some(),
            is_open_ended: paging.is_some() || rules.retry_when.is_some(),
        },
        retry_on: pace.retry_on.clone(),
        max_redirects: network.max_redirects,
        chain_cookies: network.redirect_cookies == RedirectCookies::Standard,
        max_response: options.answer.max_response,
        bodies: BodyUse {
            is_read: reads_body,
            is_kept: reads_body
                || cost.is_some()
                || paging.is_some()
                || options.bulk.batch_match.is_some(),
            keeps_misses: false,
        },
        batching,
        template,
        origin,
        client,
        guard,
        paging,
        is_incremental: options.bulk.since.is_some(),
        rules,
        staging,
    };
    let mut question = Question {
        reuse: reuse::build(&endpoint, context, vault)?,
        reading: split.map_or(Reading::Selected, Reading::List),
        endpoint,
        selection,
        cost,
        has_uuid: false,
    };
    if split.is_none() && question.reads_record() {
        ensure!(
            !question.selection.saves,
            "$record cannot be used with --save"
        );
        question.reading = Reading::Whole;
    }
    reuse::keep_what_is_stored(&mut question);
    Ok(question)
}

fn client(
    template: &RequestTemplate,
    options: &HttpOptions,
    side_effects: bool,
    context: &StepContext,
    vault: &mut Vault,
) -> Result<Client> {
    let network = &options.network;
    let pace = &options.pace;
    let secrets = vault.secrets;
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
    // A download or an upload may rightly take hours, so it has no default limit on the whole attempt.
    let moves_files = options.answer.save.is_some() || template.uploads();
    let default_timeout = (!moves_files).then_some(DEFAULT_TIMEOUT);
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
        removed_headers: template.removed_headers().cloned().collect(),
        secrets,
    };
    let earlier_clients = context
        .earlier_steps
        .iter()
        .filter_map(|earlier| Some(&earlier.step.question.as_ref()?.endpoint.client));
    let client = Client::new(settings, earlier_clients)?;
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

fn rules(
    options: &HttpOptions,
    selection: &Selection,
    split: Option<&ResponseSource>,
    template: &RequestTemplate,
    side_effects: bool,
    vault: &Vault,
) -> Result<ResponseRules> {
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
    let sources = selection.sources();
    let is_auto = options.answer.response == Format::Auto;
    let reads_fields = match split {
        Some(list) => !list.reads_xml(),
        None => {
            let is_whole_body = |source: &ResponseSource| {
                source.expr().is_none_or(Expr::is_record) && !source.reads_xml()
            };
            sources.iter().any(ResponseSource::reads_field)
                || selection.merged.is_some() && sources.last().is_some_and(is_whole_body)
        }
    };
    let uses_body = !matches!(selection.output, Output::Sources(_))
        || sources.iter().any(ResponseSource::reads_body)
        || side_effects;
    let may_be_any_format = template.record_chooses_host()
        || selection.saves
        || sources.iter().any(ResponseSource::reads_xml);
    // Under `--split`, the conditions test the whole page, which all its items share, so they get
    // `Side::Job`, which has no `$record`.
    let side = if split.is_some() {
        Side::Job
    } else {
        Side::Answer
    };
    Ok(ResponseRules {
        refuses_multi_status: side_effects && outcome.fail_when.is_none() && !statuses.judges(207),
        statuses: match template.method {
            Method::GET | Method::HEAD => statuses.retrying_202(),
            _ => statuses,
        },
        format: options.answer.response,
        miss_when: condition("--miss-when", &outcome.miss_when, side)?,
        fail_when: condition("--fail-when", &outcome.fail_when, side)?,
        retry_when: condition("--retry-when", &outcome.retry_when, Side::Job)?,
        needs_json: is_auto && reads_fields,
        expects_one_format: is_auto && uses_body && !may_be_any_format && split.is_none(),
        secrets: vault.secrets,
        is_secret: false,
    })
}

fn batching(options: &BulkOptions, reads_body: bool, vault: &Vault) -> Result<Option<Batching>> {
    let Some(size) = options.batch else {
        return Ok(None);
    };
    let mut matching = options.batch_match.as_deref();
    let mut results = options.batch_results.as_deref();
    let mut nodes = None;
    if let Some(list) = results.and_then(|text| text.strip_prefix("xpath:")) {
        let (compiled, in_json) = NodeResults::new(list, matching.unwrap_or_default())?;
        nodes = Some(compiled);
        matching = Some(in_json);
        results = None;
    }
    let correlation = match matching {
        None if reads_body => bail!(
            "--batch-match must say how results are tied to records: position, keys, all, or a path"
        ),
        None => None,
        Some("position") => Some(Correlation::Position),
        Some("keys") => Some(Correlation::Keys),
        Some("all") => Some(Correlation::All),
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
    let results = results
        .map(|text| Expr::parse(Expr::as_list(text), Side::Job, vault))
        .transpose()
        .context("--batch-results")?;
    Ok(Some(Batching {
        size: size as usize,
        wait: options.batch_wait,
        results,
        nodes,
        correlation,
    }))
}
