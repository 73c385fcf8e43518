//! Compiles an `http` step into its question (what it asks, and what it keeps of an answer) and its
//! operations.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::classes::classify;
use super::cli::Cli;
use super::context::StepContext;
use super::flags::Flags;
use super::options::HttpOptions;
use super::question;
use super::response_use::{Effect, ResponseUse};
use super::{once, since};
use crate::expr::{Draft, Expr, Path, Placeholder, Position, Side, Source, Template, Values};
use crate::host::Origin;
use crate::operation::{
    Ask, Changed, CheckFileNames, CheckRoom, Digest, Each, FindMark, Identify,
    KeepFilesIfUnchanged, KeepIfNew, Merge, NameFiles, Operation, Prepare, PublicIps, Replace,
    RequireObject, Save, Select, Set, Split, Step, TakeAnswers, TakeTurn, Test,
};
use crate::output::Staging;
use crate::request::{RequestTemplate, json_template, origin_of};
use crate::resolve::{Question, Reading};
use crate::secret::{Role, Vault};
use crate::since::SinceRule;

type Operations = Vec<Box<dyn Operation>>;

/// Fills in `step`, and returns its operations.
pub fn compile(
    url: &str,
    step: &mut Step,
    context: &StepContext,
    vault: &mut Vault,
) -> Result<Operations> {
    let options = context.options;
    check_needed_options(options)?;
    let template = RequestTemplate::new(url, &options.request, &options.auth, vault)?;
    let side_effects = options.choice.once.is_some()
        || !options.request.lookup && !matches!(template.method.as_str(), "GET" | "HEAD");
    let ResponseUse { effect, selection } =
        ResponseUse::compile(&template, side_effects, context, vault)?;
    let save = options.answer.save.as_deref().map(|text| save(text, vault));
    let (file_name, staging) = save.transpose().context("--save")?.unzip();
    let file_name = file_name.map(leak);
    let batch_item = batch_item(options, &template, vault)?.map(leak);
    let mut question = question::build(template, side_effects, selection, staging, context, vault)?;
    let prepare = Prepare {
        batch_item,
        requires_key: false,
    };
    let is_uuid = |used: &Placeholder| matches!(used.source, Source::Uuid);
    let has_uuid = prepare.placeholders(&question).any(is_uuid);
    question.has_uuid = has_uuid;
    if let Some(key) = context.key {
        let key = if options.choice.each {
            Expr::as_list(key)
        } else {
            key
        };
        step.key = Some(Expr::parse(key, Side::Record, vault).context("--key")?);
    }
    step.replaces_record = matches!(effect, Effect::Replace { .. });

    let mut operations = Operations::new();
    for text in &options.choice.when {
        operations.push(when(text, context.cli, vault)?);
    }
    if options.choice.skip_existing {
        ensure!(
            !effect.targets().is_empty(),
            "--skip-existing needs --set-key or --set, or a --merge that names its members"
        );
        operations.push(Box::new(Test::LacksTarget(effect.targets())));
    }
    operations.extend(once::operations(
        url,
        &question.endpoint.template.method,
        context,
        vault,
    )?);
    if options.answer.merge.is_some() {
        operations.push(Box::new(RequireObject));
    }
    add_requests(&question, prepare, file_name, context, &mut operations)?;
    if let targets @ [_, others @ ..] = effect.targets() {
        let may_stay_half_set = !others.is_empty() && (step.ignore_errors || step.index > 0);
        // `CheckRoom` fails a record whose targets cannot be set, before its request is paid for.
        // The check is usually skipped when the answer is at hand, because setting the targets then
        // fails in the same way. It is kept where a failure halfway would leave some targets set in
        // a record that is written, where targets overlap, and in a run that sends nothing.
        let even_if_answered =
            may_stay_half_set || Path::any_overlap(targets) || context.cli.sends_nothing();
        operations.push(Box::new(CheckRoom {
            targets,
            even_if_answered,
        }));
    }
    let since = since::build(&question.endpoint, context, vault)?;
    add_asking(&question, since, context, &mut operations);
    add_uses(&question, &effect, file_name, context, &mut operations);
    step.question = Some(question);
    Ok(operations)
}

pub fn target(text: &Option<String>) -> Result<Option<Path>> {
    text.as_deref().map(Path::parse_target).transpose()
}

pub fn when(text: &str, cli: &Cli, vault: &Vault) -> Result<Box<dyn Operation>> {
    let side = if cli.format.reads_table {
        Side::RowCondition
    } else {
        Side::Record
    };
    let condition = Expr::condition(text, side, vault).context("--when")?;
    Ok(Box::new(Test::Holds(condition)))
}

/// Refuses an option that is given without the option that it needs. Clap cannot check this, since
/// one of the two may be on the command line and the other in a job file.
fn check_needed_options(options: &HttpOptions) -> Result<()> {
    let HttpOptions {
        answer,
        auth,
        bulk,
        network,
        ..
    } = options;
    if bulk.batch.is_none() {
        ensure!(bulk.batch_item.is_none(), "--batch-item needs --batch");
        ensure!(
            bulk.batch_results.is_none(),
            "--batch-results needs --batch"
        );
        ensure!(bulk.batch_match.is_none(), "--batch-match needs --batch");
    }
    if network.cert.is_none() {
        ensure!(network.cert_key.is_none(), "--cert-key needs --cert");
    }
    if auth.oauth2_token_url.is_some() {
        ensure!(
            auth.oauth2_client.is_some() || !auth.oauth2_param.is_empty(),
            "--oauth2-token-url needs --oauth2-client or --oauth2-param"
        );
    } else {
        ensure!(
            auth.oauth2_client.is_none(),
            "--oauth2-client needs --oauth2-token-url"
        );
        ensure!(
            auth.oauth2_scope.is_none(),
            "--oauth2-scope needs --oauth2-token-url"
        );
        ensure!(
            auth.oauth2_param.is_empty(),
            "--oauth2-param needs --oauth2-token-url"
        );
    }
    if answer.save.is_none() {
        ensure!(!answer.overwrite, "--overwrite needs --save");
    }
    Ok(())
}

/// Adds the operations that make the record's requests.
fn add_requests(
    question: &Question,
    mut prepare: Prepare,
    file_name: Option<&'static Template>,
    context: &StepContext,
    operations: &mut Operations,
) -> Result<()> {
    let choice = &context.options.choice;
    let input = &context.cli.input;
    let template = &question.endpoint.template;
    let requested = Vec::from_iter(prepare.placeholders(question));
    let in_file_name = file_name.into_iter().flat_map(Template::placeholders);
    let uses_data = requested
        .iter()
        .copied()
        .chain(in_file_name)
        .any(|used| matches!(used.source, Source::Data));
    // `--public-ips` tests the value at `--key`, so that option has a use even if the request takes
    // other fields.
    let only_screens =
        choice.public_ips && requested.iter().any(|used| used.source.is_record_value());
    if input.key.is_some() && input.config.is_empty() && !uses_data && !only_screens {
        bail!(
            "--key is given, but nothing uses ${{data}}; put the template in single quotes, or the shell expands it"
        );
    }
    if choice.each {
        ensure!(
            context.key.is_some() && uses_data,
            "--each needs --key, and ${{data}} for each element"
        );
        operations.push(Box::new(Each));
    }
    prepare.requires_key = !uses_data && context.key.is_some();
    operations.push(Box::new(prepare));
    if choice.public_ips {
        let mut field = None;
        if context.key.is_none() {
            let only = only_field(template.url_placeholders())
                .or_else(|| only_field(requested.iter().copied()));
            let only = only.context("--public-ips needs --key, or a URL with exactly one field")?;
            field = requested.iter().position(|used| std::ptr::eq(*used, only));
        }
        operations.push(Box::new(PublicIps { prepare, field }));
    }
    if let Some(template) = file_name {
        operations.push(Box::new(CheckFileNames(template)));
    }
    Ok(())
}

/// Adds the operations that wait for the answers, and take them in.
fn add_asking(
    question: &Question,
    since: Option<&'static SinceRule>,
    context: &StepContext,
    operations: &mut Operations,
) {
    if question.has_side_effects() {
        // Side effects are sent in input order. Where several may be in flight or in a batch
        // anyway, the order is not strict, so that a record which waits for an earlier one does not
        // hold up those behind it.
        let endpoint = &question.endpoint;
        let is_strict = endpoint.policy.jobs == 1 && endpoint.batching.is_none();
        operations.push(Box::new(TakeTurn { is_strict }));
        if context.cli.cache.changed_only {
            operations.push(Box::new(Changed));
        }
    }
    let splits = matches!(question.reading, Reading::List(_));
    if let Some(rule) = since {
        operations.push(Box::new(FindMark(rule)));
        operations.push(Box::new(Split));
        operations.push(Box::new(KeepIfNew(rule)));
    } else if splits {
        operations.push(Box::new(Split));
    } else {
        operations.push(Box::new(Ask));
    }
    if splits && context.cli.compares_records() {
        operations.push(Box::new(Identify::Item));
    }
    let reads_record = question.reads_record();
    let splits_nodes = matches!(question.reading, Reading::List(list) if list.reads_xml());
    if reads_record || splits_nodes || splits && !question.selection.is_whole_body() {
        operations.push(Box::new(Select { reads_record }));
    }
    operations.push(Box::new(TakeAnswers));
}

/// Adds the operations that save the answers to files and put them in the record.
fn add_uses(
    question: &Question,
    effect: &Effect,
    file_name: Option<&'static Template>,
    context: &StepContext,
    operations: &mut Operations,
) {
    let compares = context.cli.compares_records();
    let splits = matches!(question.reading, Reading::List(_));
    if compares && !splits && !question.has_side_effects() {
        operations.push(Box::new(Digest::Answers));
    }
    if !context.cli.sends_nothing()
        && let Some(template) = file_name
    {
        operations.push(Box::new(NameFiles(template)));
        if compares {
            operations.push(Box::new(KeepFilesIfUnchanged));
        }
        operations.push(Box::new(Save {
            overwrite: context.options.answer.overwrite,
        }));
    }
    match *effect {
        Effect::Set {
            targets,
            merges_others,
        } => {
            operations.push(Box::new(Set {
                targets,
                keeps_values: context.options.choice.skip_existing,
            }));
            if merges_others {
                operations.push(Box::new(Merge {
                    source: targets.len(),
                }));
            }
        }
        Effect::Replace { raw } => operations.push(Box::new(Replace { raw })),
        Effect::Keep => {}
    }
    if compares && splits {
        operations.push(Box::new(Digest::Record));
    }
}

/// The texts that decide what the step writes, which `--resume` hashes to notice a changed command.
/// After a change to the texts or to their order, no earlier run could be resumed.
pub fn description(step: &Step, flags: &Flags, context: &StepContext) -> Vec<String> {
    let endpoint = &step.question().endpoint;
    let mut texts = vec![
        endpoint.template.describe(),
        endpoint.origin.as_deref().unwrap_or_default().to_owned(),
    ];
    texts.extend([context.key, context.set_key].map(|path| path.cloned().unwrap_or_default()));
    texts.extend(flags.shaping(&classify(context.options)));
    texts.extend(
        endpoint
            .template
            .secrets_of(Role::Literal)
            .map(str::to_owned),
    );
    texts
}

/// The origin of the URL as it is written, ignoring `--base-url`. It is `None` if the records
/// choose the host.
pub fn written_origin(url: &str, context: &StepContext, vault: &mut Vault) -> Option<Origin> {
    let plain =
        RequestTemplate::new(url, &Default::default(), &context.options.auth, vault).ok()?;
    if plain.record_chooses_host() {
        return None;
    }
    plain
        .url_for(&Values::default())
        .ok()
        .map(|url| origin_of(&url))
}

/// Leaks the template, because every thread uses it until the process ends.
fn leak(template: Template) -> &'static Template {
    Box::leak(Box::new(template))
}

/// The placeholder for a value of the record, if `used` reads exactly one such value, however
/// often.
fn only_field<'a>(used: impl Iterator<Item = &'a Placeholder>) -> Option<&'a Placeholder> {
    let fields: Vec<_> = used.filter(|used| used.source.is_record_value()).collect();
    let distinct: HashSet<_> = fields.iter().map(|field| field.name()).collect();
    (distinct.len() == 1).then(|| fields[0])
}

/// Compiles `--save` into the template of the file's name, and the directory in which downloads
/// wait until they are saved.
fn save(text: &str, vault: &mut Vault) -> Result<(Template, Staging)> {
    ensure!(
        !text.is_empty() && !text.ends_with('/'),
        "the template must end in a file's name, such as ${{@filename}}"
    );
    let draft = Draft::parse(text, vault)?;
    // The skeleton has a NUL for each placeholder, so the text before the first NUL names a
    // directory that is the same for all records.
    let fixed = draft.skeleton().split('\0').next().unwrap_or_default();
    let directory = PathBuf::from(fixed.rfind('/').map_or(".", |slash| &fixed[..=slash]));
    Ok((
        only_record_values(draft.finish(Position::FileName, vault)?, true)?,
        Staging::beside(directory),
    ))
}

fn batch_item(
    options: &HttpOptions,
    template: &RequestTemplate,
    vault: &mut Vault,
) -> Result<Option<Template>> {
    let uses_batch = template
        .placeholders()
        .any(|used| matches!(used.source, Source::Batch));
    if options.bulk.batch.is_none() {
        ensure!(
            !uses_batch,
            "${{batch}} needs --batch; for a field of that name write ${{.batch}}"
        );
        return Ok(None);
    }
    ensure!(
        uses_batch,
        "--batch needs ${{batch}} in the URL or the body; put the template in single quotes"
    );
    let draft = Draft::parse(
        options.bulk.batch_item.as_deref().unwrap_or(Source::DATA),
        vault,
    );
    let template = draft.and_then(|draft| json_template(draft, vault));
    template
        .and_then(|template| only_record_values(template, false))
        .map(Some)
        .context("--batch-item")
}

/// Refuses a template that uses a secret, since its text ends up in the output or on the disk. Also
/// refuses the placeholders that have no value outside a request, such as `${@page}`.
pub fn only_record_values(template: Template, names_file: bool) -> Result<Template> {
    ensure!(
        template.secrets().next().is_none(),
        "a secret cannot be used here, since it would be printed or stored"
    );
    for used in template.placeholders() {
        ensure!(!used.reads_file(), "{used} works only in --body or --json");
        match used.source {
            Source::Filename | Source::Match if names_file => {}
            Source::Filename
            | Source::Match
            | Source::Cursor
            | Source::Since
            | Source::Page
            | Source::Offset
            | Source::Paged(_)
            | Source::Batch => {
                bail!("{used} cannot be used here")
            }
            _ => {}
        }
    }
    Ok(template)
}
