//! Compiles processors into steps. The command line is one processor, a config several.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use siphasher::sip128::SipHasher13;

use super::cli::Cli;
use super::config::{self, Processor};
use super::flags::Flags;
use super::http_step::HttpDraft;
use super::reuse::link_equal_steps;
use super::service::Surroundings;
use crate::capsule::Path;
use crate::lookup::Service;
use crate::secret::Vault;
use crate::step::{Action, Edit, Inserted, Step, When};
use crate::template::{Draft, Position, Source, Template};

pub struct Compiled {
    pub steps: Vec<Step>,
    /// The files of the `route` steps, which are the outputs from number 1 on.
    pub routes: Vec<PathBuf>,
    /// Whether a field is read or set.
    pub reads_json: bool,
    pub description: Vec<String>,
}

pub fn from_url(url: &str) -> Processor {
    Processor {
        place: String::new(),
        key: None,
        set_key: None,
        condition: None,
        when: None,
        ignore_errors: false,
        action: config::Action::Http {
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
    vault: &mut Vault,
) -> Result<Compiled> {
    let mut key = [0; 16];
    getrandom::fill(&mut key)?;
    let mut drafts = Vec::<HttpDraft>::new();
    for (step, processor) in processors.iter().enumerate() {
        if let config::Action::Http { url, flags: own } = &processor.action {
            let (lane, is_last) = (drafts.len(), step + 1 == processors.len());
            let around = Surroundings {
                cli,
                step,
                lane,
                is_last,
                earlier_clients: drafts.iter().map(|draft| &draft.service.client).collect(),
                hasher: SipHasher13::new_with_key(&key),
            };
            let flags = Flags(own.clone()).overridden_by(flags);
            drafts.push(at(
                &processor.place,
                HttpDraft::new(url, processor, &flags, &around, vault),
            )?);
        }
    }
    check_together(&drafts, flags, cli)?;
    link_equal_steps(
        &mut drafts
            .iter_mut()
            .map(|draft| &mut draft.service)
            .collect::<Vec<_>>(),
    );

    let mut compiled = Compiled {
        steps: Vec::new(),
        routes: Vec::new(),
        reads_json: false,
        description: Vec::new(),
    };
    let mut drafts = drafts.into_iter();
    for processor in processors {
        let place = processor.place.clone();
        at(&place, compiled.add(processor, &mut drafts, cli, vault))?;
    }
    Ok(compiled)
}

fn check_together(drafts: &[HttpDraft], flags: &Flags, cli: &Cli) -> Result<()> {
    let services = || drafts.iter().map(|draft| &draft.service);
    let mut hosts = HashSet::new();
    for draft in drafts.iter().filter(|_| drafts.len() > 1) {
        hosts.insert(draft.written_origin.as_deref());
    }
    if let Some(flag) = flags.host_bound().filter(|_| hosts.len() > 1) {
        bail!(
            "--{flag} would go to every step, and the steps name different hosts; put it in the config"
        );
    }
    if cli.output.lookups_only && services().any(|service| service.policy.side_effects) {
        bail!("--lookups-only: a request has side effects; if it only reads, say so with --lookup");
    }
    let looks_up = services().any(|service| !service.policy.side_effects);
    ensure!(
        looks_up || !cli.cache.changed_only,
        "--changed-only needs a lookup; for a POST that only reads, add --lookup"
    );
    let is_lookup = |service: &&Service| !service.policy.side_effects;
    let mut from_first_lookup = services().skip_while(|service| !is_lookup(service));
    let is_between = from_first_lookup.any(|service| !is_lookup(&service))
        && from_first_lookup.any(|service| is_lookup(&service));
    ensure!(
        !(cli.cache.changed_only && is_between),
        "--changed-only cannot tell whether to send a request with side effects that stands between two lookups; put it last, or mark it as a lookup"
    );
    ensure!(
        looks_up || cli.cache.cache.is_none(),
        "--cache keeps only lookups; for a POST that only reads, add --lookup"
    );
    Ok(())
}

/// What a step does with the record's own fields.
#[derive(Default)]
pub struct Access {
    pub reads: bool,
    pub sets: bool,
}

impl Compiled {
    fn add(
        &mut self,
        processor: Processor,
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
        let (action, access) = match action {
            config::Action::Http { .. } => {
                let mut draft = drafts.next().expect("each http processor has a draft");
                when = draft.options.choice.when.clone().or(when);
                error_key = draft.options.outcome.error_key.clone();
                ignore_errors |= draft.options.outcome.ignore_errors;
                self.description.append(&mut draft.description);
                draft.finish(vault)?
            }
            config::Action::Route(path) => {
                ensure!(
                    path.as_os_str() != "-" && !path.to_string_lossy().contains("${"),
                    "options.path must name one file; it is no template, and cannot be stdout"
                );
                (Action::Route(self.route(path)), Access::default())
            }
            action => edit(action, key.as_deref(), set_key.as_deref(), vault)?,
        };
        let reads = access.reads
            || when.is_some()
            || condition
                .as_ref()
                .is_some_and(|condition| condition.reads_fields());
        self.reads_json |= reads || access.sets;
        let is_copy = matches!(action, Action::Edit(Edit::Copy { .. }));
        self.steps.push(Step {
            condition,
            when: when
                .as_deref()
                .map(When::parse)
                .transpose()
                .context("--when")?,
            wraps_lines: access.sets && !reads && !is_copy,
            error_key: error_key
                .as_deref()
                .map(Path::parse_target)
                .transpose()
                .context("--error-key")?,
            ignore_errors,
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
    action: config::Action,
    key: Option<&str>,
    set_key: Option<&str>,
    vault: &mut Vault,
) -> Result<(Action, Access)> {
    let parse = if matches!(action, config::Action::Delete) {
        Path::parse_target
    } else {
        Path::parse
    };
    let key = key.map(parse).transpose().context("key")?;
    let set_key = set_key
        .map(Path::parse_target)
        .transpose()
        .context("set_key")?;
    let is_field = |path: &Option<Path>| path.as_ref().is_some_and(Path::is_field);
    let mut access = Access {
        reads: is_field(&key),
        sets: is_field(&set_key),
    };
    let edit = match action {
        config::Action::Delete => Edit::Delete(key.context("delete needs a key")?),
        config::Action::Insert(inserted) => {
            let value = match inserted {
                config::Inserted::Json(json) => Inserted::Json(json),
                config::Inserted::Template(text) => {
                    let template = Draft::parse(&text, vault)
                        .and_then(|draft| draft.finish(Position::Text, vault));
                    let template = template
                        .and_then(|template| only_record_values(template, false))
                        .context("options.value")?;
                    access.reads |= template.placeholders().any(|used| used.source.is_field());
                    Inserted::Template(template)
                }
            };
            Edit::Insert {
                key,
                set_key: set_key.context("insert needs a set_key")?,
                value,
            }
        }
        _ => {
            ensure!(
                key.is_some() || set_key.is_some(),
                "copy needs a key or a set_key"
            );
            Edit::Copy { key, set_key }
        }
    };
    Ok((Action::Edit(edit), access))
}

/// For a template whose text ends up in the output or on the disk.
pub fn only_record_values(template: Template, names_file: bool) -> Result<Template> {
    ensure!(
        template.secrets().next().is_none(),
        "a secret cannot be used here, since it would be printed or stored"
    );
    for used in template.placeholders() {
        match used.source {
            Source::Filename | Source::Match if names_file => {}
            Source::Filename | Source::Match | Source::Cursor | Source::Batch => {
                bail!("{used} cannot be used here")
            }
            _ => {}
        }
    }
    Ok(template)
}
