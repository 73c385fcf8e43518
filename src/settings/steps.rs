//! Compiles processors into steps. The command line is one processor, a config several.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use siphasher::sip128::SipHasher13;

use super::classes::classify;
use super::cli::Cli;
use super::config::{Processor, ProcessorAction, WrittenValue};
use super::context::{Access, StepContext};
use super::flags::Flags;
use super::http_step::{HttpDraft, only_record_values};
use super::reuse::link_equal_steps;
use super::{dataflow, dependence};
use crate::expr::{Draft, Expr, Jq, Path, Position, Side};
use crate::secret::Vault;
use crate::step::{Action, CopyStep, Endpoint, InsertStep, Inserted, Step, When};

pub struct Compiled {
    pub steps: Vec<Step>,
    /// The files of the `route` steps, which are the outputs from number 1 on.
    pub routes: Vec<PathBuf>,
    /// Whether a field is read or set.
    pub reads_json: bool,
    pub description: Vec<String>,
    pub credential_places: Vec<Path>,
}

pub fn from_url(url: &str) -> Processor {
    Processor {
        place: String::new(),
        key: None,
        set_key: None,
        condition: None,
        when: None,
        ignore_errors: false,
        action: ProcessorAction::Http {
            url: url.to_owned(),
            flags: Vec::new(),
        },
        source: String::new(),
    }
}

fn at<T>(place: &str, result: Result<T>) -> Result<T> {
    if place.is_empty() {
        result
    } else {
        result.context(place.to_owned())
    }
}

pub fn compile(
    processors: Vec<Processor>,
    flags: &Flags,
    cli: &Cli,
    has_live_input: bool,
    vault: &mut Vault,
) -> Result<Compiled> {
    let mut key = [0; 16];
    getrandom::fill(&mut key)?;
    let mut drafts = Vec::<HttpDraft>::new();
    for (step, processor) in processors.iter().enumerate() {
        if let ProcessorAction::Http { url, flags: own } = &processor.action {
            let is_last = step + 1 == processors.len();
            let context = StepContext {
                cli,
                step,
                is_last,
                has_no_records: cli.input.null_input
                    && drafts
                        .iter()
                        .all(|draft| draft.options.answer.split.is_none()),
                has_live_input,
                earlier_clients: drafts.iter().map(|draft| &draft.endpoint.client).collect(),
                hasher: SipHasher13::new_with_key(&key),
            };
            let flags = Flags(own.clone()).overridden_by(flags);
            drafts.push(at(
                &processor.place,
                HttpDraft::new(url, processor, &flags, &context, vault),
            )?);
        }
    }
    check_together(&drafts, flags, cli)?;
    let flow = dataflow::trace(&processors, &mut drafts, vault);
    link_equal_steps(
        &mut drafts
            .iter_mut()
            .map(|draft| &mut draft.endpoint)
            .collect::<Vec<_>>(),
    );

    let mut compiled = Compiled {
        steps: Vec::new(),
        routes: Vec::new(),
        reads_json: false,
        description: Vec::new(),
        credential_places: flow.credentials,
    };
    let mut drafts = drafts.into_iter();
    for (processor, reads_answers) in processors.into_iter().zip(flow.reads_answers) {
        let place = processor.place.clone();
        at(
            &place,
            compiled.add(processor, reads_answers, &mut drafts, cli, vault),
        )?;
    }
    dependence::trace(&mut compiled.steps, cli.cache.changed_only);
    Ok(compiled)
}

fn check_together(drafts: &[HttpDraft], flags: &Flags, cli: &Cli) -> Result<()> {
    let endpoints = || drafts.iter().map(|draft| &draft.endpoint);
    let mut hosts = HashSet::new();
    for draft in drafts.iter().filter(|_| drafts.len() > 1) {
        hosts.insert(draft.written_origin.as_deref());
    }
    if let Some(flag) = flags
        .host_bound(&classify(&cli.http))
        .filter(|_| hosts.len() > 1)
    {
        bail!(
            "--{flag} would go to every step, and the steps name different hosts; put it in the config"
        );
    }
    ensure!(
        cli.bill.budget.is_none() || endpoints().any(|endpoint| endpoint.cost.is_some()),
        "--budget needs --cost, which says where an answer tells what it cost"
    );
    if cli.output.lookups_only && endpoints().any(|endpoint| endpoint.policy.side_effects) {
        bail!("--lookups-only: a request has side effects; if it only reads, say so with --lookup");
    }
    let looks_up = endpoints().any(|endpoint| !endpoint.policy.side_effects);
    ensure!(
        looks_up || !cli.cache.changed_only,
        "--changed-only needs a lookup; for a POST that only reads, add --lookup"
    );
    let is_lookup = |endpoint: &&Endpoint| !endpoint.policy.side_effects;
    let mut from_first_lookup = endpoints().skip_while(|endpoint| !is_lookup(endpoint));
    let is_between = from_first_lookup.any(|endpoint| !is_lookup(&endpoint))
        && from_first_lookup.any(|endpoint| is_lookup(&endpoint));
    ensure!(
        !(cli.cache.changed_only && is_between),
        "--changed-only cannot tell whether to send a request with side effects that stands between two lookups; put it last, or mark it as a lookup"
    );
    ensure!(
        looks_up
            || cli.cache.cache.is_none()
            || endpoints()
                .flat_map(|endpoint| &endpoint.policy.rates)
                .any(|rate| rate.lasting().is_some()),
        "--cache keeps only lookups; for a POST that only reads, add --lookup"
    );
    Ok(())
}

impl Compiled {
    fn add(
        &mut self,
        processor: Processor,
        reads_answers: bool,
        drafts: &mut impl Iterator<Item = HttpDraft>,
        cli: &Cli,
        vault: &mut Vault,
    ) -> Result<()> {
        let Processor {
            key,
            set_key,
            condition,
            mut when,
            mut ignore_errors,
            action,
            source,
            ..
        } = processor;
        let mut error_key = cli.http.outcome.error_key.clone();
        ignore_errors |= cli.http.outcome.ignore_errors;
        self.description.push(source);
        let mut is_raw = cli.http.answer.raw;
        let (action, access) = match action {
            ProcessorAction::Http { .. } => {
                let mut draft = drafts.next().expect("each http processor has a draft");
                when = draft.options.choice.when.clone().or(when);
                error_key = draft.options.outcome.error_key.clone();
                ignore_errors |= draft.options.outcome.ignore_errors;
                is_raw = draft.options.answer.raw;
                self.description.append(&mut draft.description);
                draft.finish(vault)?
            }
            ProcessorAction::Route(path) => {
                ensure!(
                    path.as_os_str() != "-" && !path.to_string_lossy().contains("${"),
                    "options.path must name one file; it is no template, and cannot be stdout"
                );
                (Action::Route(self.route(path)), Access::default())
            }
            ProcessorAction::Jq(query) => {
                let query = Jq::parse(&query, Side::Record, vault).context("options.query")?;
                (
                    Action::Jq(query.into()),
                    Access {
                        reads: true,
                        sets: false,
                    },
                )
            }
            ProcessorAction::Drop => (Action::Drop, Access::default()),
            ProcessorAction::Pipeline(length) => (Action::Pipeline(length), Access::default()),
            action => edit(action, key.as_deref(), set_key.as_deref(), vault)?,
        };
        let when = when
            .as_deref()
            .map(|text| When::parse(text, vault))
            .transpose()
            .context("--when")?;
        let condition = condition.map(Expr::Inspectors);
        let reads = access.reads
            || when.as_ref().is_some_and(|when| when.test.is_field())
            || condition.as_ref().is_some_and(Expr::is_field);
        self.reads_json |= reads || access.sets;
        let is_copy = matches!(action, Action::Copy(_));
        self.steps.push(Step {
            condition,
            when,
            wraps_lines: access.sets && !reads && !is_copy,
            error_key: error_key
                .as_deref()
                .map(Path::parse_target)
                .transpose()
                .context("--error-key")?,
            ignore_errors,
            reads_answers,
            dependence: Default::default(),
            stage: self.steps.iter().filter(|step| step.splits()).count(),
            is_raw,
            action,
        });
        Ok(())
    }

    fn route(&mut self, path: PathBuf) -> usize {
        let absolute = |path: &PathBuf| std::path::absolute(path).ok();
        let known = self
            .routes
            .iter()
            .position(|known| absolute(known) == absolute(&path));
        1 + known.unwrap_or_else(|| {
            self.routes.push(path);
            self.routes.len() - 1
        })
    }
}

fn edit(
    action: ProcessorAction,
    key: Option<&str>,
    set_key: Option<&str>,
    vault: &mut Vault,
) -> Result<(Action, Access)> {
    let key = key
        .map(|text| Expr::parse(text, Side::Record, vault))
        .transpose()
        .context("key")?;
    let set_key = set_key
        .map(Path::parse_target)
        .transpose()
        .context("set_key")?;
    let mut access = Access {
        reads: key.as_ref().is_some_and(Expr::is_field),
        sets: set_key.as_ref().is_some_and(Path::is_field),
    };
    let edit = match action {
        ProcessorAction::Delete => match key.context("delete needs a key")? {
            Expr::Path(path) if !path.is_plural() => Action::Delete(path),
            key => bail!(
                "key: `{key}` can match several values, but must name one place; a `jq` step can use del(...)"
            ),
        },
        ProcessorAction::Insert(inserted) => {
            let value = match inserted {
                WrittenValue::Json(json) => Inserted::Json(json),
                WrittenValue::Template(text) => {
                    let template = Draft::parse(&text, vault)
                        .and_then(|draft| draft.finish(Position::Text, vault));
                    let template = template
                        .and_then(|template| only_record_values(template, false))
                        .context("options.value")?;
                    access.reads |= template.placeholders().any(|used| used.source.is_field());
                    Inserted::Template(template)
                }
            };
            Action::Insert(InsertStep {
                key,
                set_key: set_key.context("insert needs a set_key")?,
                value,
            })
        }
        _ => {
            ensure!(
                key.is_some() || set_key.is_some(),
                "copy needs a key or a set_key"
            );
            Action::Copy(CopyStep { key, set_key })
        }
    };
    Ok((edit, access))
}
