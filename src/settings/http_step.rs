//! Compiles the side of an `http` step that faces the record.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::classes::classify;
use super::config::Processor;
use super::context::{Access, StepContext};
use super::endpoint;
use super::flags::Flags;
use super::options::HttpOptions;
use super::paging::joins_pages;
use super::response_use::use_of_response;
use crate::expr::{Draft, Expr, Path, Placeholder, Position, Side, Source, Template, Values};
use crate::output::Staging;
use crate::secret::{Role, Vault};
use crate::step::{
    Action, Effect, Endpoint, Http, Merge, RequestTemplate, Save, Subject, json_template, origin_of,
};

/// A step whose endpoint may still be linked with its equals.
pub struct HttpDraft {
    pub endpoint: Endpoint,
    pub options: HttpOptions,
    pub description: Vec<String>,
    /// The origin before `--base-url`.
    pub written_origin: Option<Arc<str>>,
    pub key: Option<Expr>,
    key_is_typed: bool,
    save: Option<Save>,
    effect: Effect,
}

impl HttpDraft {
    pub fn new(
        url: &str,
        processor: &Processor,
        flags: &Flags,
        context: &StepContext,
        vault: &mut Vault,
    ) -> Result<Self> {
        let (options, typed) = (flags.parse()?, &context.cli.input);
        let (key, set_key) = (
            typed.key.as_ref().or(processor.key.as_ref()),
            typed.set_key.as_ref().or(processor.set_key.as_ref()),
        );
        let template = RequestTemplate::new(url, &options.request, &options.auth, vault)?;
        let side_effects =
            !options.request.lookup && !matches!(template.method.as_str(), "GET" | "HEAD");
        let (effect, output) = use_of_response(
            set_key,
            &options,
            side_effects,
            joins_pages(&options, &template),
            context,
            vault,
        )?;
        let save = options
            .answer
            .save
            .as_deref()
            .map(|text| save(text, vault))
            .transpose()
            .context("--save")?;
        ensure!(
            save.is_some() || !options.answer.overwrite,
            "--overwrite needs --save"
        );
        let (file_name, staging) = save.unzip();

        let written_origin =
            match RequestTemplate::new(url, &Default::default(), &options.auth, vault) {
                Ok(plain) if !plain.record_chooses_host() => plain
                    .url_for(&Values::default())
                    .ok()
                    .map(|url| origin_of(&url)),
                _ => None,
            };
        let endpoint = endpoint::build(
            template,
            &options,
            side_effects,
            output,
            staging,
            context,
            vault,
        )?;
        let paths = [key, set_key].map(|path| path.cloned().unwrap_or_default());
        let request = [
            endpoint.template.describe(),
            endpoint.origin.as_deref().unwrap_or_default().to_owned(),
        ];
        Ok(Self {
            description: request
                .into_iter()
                .chain(paths)
                .chain(flags.shaping(&classify(&options)))
                .chain(
                    endpoint
                        .template
                        .secrets_of(Role::Literal)
                        .map(str::to_owned),
                )
                .collect(),
            endpoint,
            written_origin,
            key: key
                .map(|key| {
                    Expr::parse(
                        if options.choice.each {
                            Expr::as_list(key)
                        } else {
                            key
                        },
                        Side::Record,
                        vault,
                    )
                })
                .transpose()
                .context("--key")?,
            key_is_typed: typed.key.is_some() && typed.config.is_none(),
            save: file_name.map(|template| Save {
                template,
                overwrite: options.answer.overwrite,
            }),
            effect,
            options,
        })
    }

    pub fn places_set(&self) -> Vec<Path> {
        let is_anywhere =
            matches!(self.effect, Effect::Replace { .. }) || self.endpoint.handler.merges_others();
        let mut places = match &self.effect {
            Effect::Set(targets) => targets.clone(),
            _ => Vec::new(),
        };
        places.extend(is_anywhere.then(|| Path::at(Default::default())));
        places
    }

    pub fn finish(self, vault: &mut Vault) -> Result<(Action, Access)> {
        let Self {
            options,
            key,
            save,
            effect,
            ..
        } = self;
        let endpoint = &*Box::leak(Box::new(self.endpoint));
        let batch_item = batch_item(&options, &endpoint.template, vault)?
            .map(|template| &*Box::leak(Box::new(template)));
        let requested: Vec<_> = endpoint
            .template
            .placeholders()
            .chain(batch_item.into_iter().flat_map(Template::placeholders))
            .collect();
        let used = || {
            requested
                .iter()
                .copied()
                .chain(save.iter().flat_map(|save| save.template.placeholders()))
        };
        let uses_data = used().any(|used| matches!(used.source, Source::Data));
        let only_screens =
            options.choice.public_ips && requested.iter().any(|used| used.source.is_record_value());
        if self.key_is_typed && !uses_data && !only_screens {
            bail!(
                "--key is given, but nothing uses ${{data}}; put the template in single quotes, or the shell expands it"
            );
        }
        ensure!(
            !options.choice.each || key.is_some() && uses_data,
            "--each needs --key, and ${{data}} for each element"
        );
        ensure!(
            !options.choice.skip_existing
                || matches!(&effect, Effect::Set(targets) if !targets.is_empty()),
            "--skip-existing needs --set-key or --set, or a --merge that names its members"
        );
        let public = match (options.choice.public_ips, &key) {
            (false, _) => None,
            (true, Some(_)) => Some(Subject::Key),
            (true, None) => Some(Subject::Field(
                only_field(endpoint.template.url_placeholders())
                    .or_else(|| only_field(requested.iter().copied()))
                    .context("--public-ips needs --key, or a URL with exactly one field")?,
            )),
        };
        let reads = key
            .iter()
            .chain(endpoint.template.body_key())
            .any(Expr::is_field)
            || used().any(|used| used.source.is_field());
        let (each, skip_existing) = (options.choice.each, options.choice.skip_existing);
        let http = Http {
            endpoint,
            requires_key: !uses_data,
            merge: options.answer.merge.is_some().then(Merge::default),
            reads_record: endpoint.handler.reads_record(),
            has_seen_address: false.into(),
            key,
            each,
            public,
            skip_existing,
            batch_item,
            save,
            targets_overlap: matches!(&effect, Effect::Set(targets) if Path::any_overlap(targets)),
            effect,
        };
        let access = Access {
            reads,
            sets: http.targets().iter().any(Path::is_field) || http.merge.is_some(),
        };
        Ok((Action::Http(http.into()), access))
    }
}

fn only_field<'a>(used: impl Iterator<Item = &'a Placeholder>) -> Option<&'a Placeholder> {
    let fields: Vec<_> = used.filter(|used| used.source.is_record_value()).collect();
    let distinct: HashSet<_> = fields.iter().map(|field| field.name()).collect();
    (distinct.len() == 1).then(|| fields[0])
}

fn save(text: &str, vault: &mut Vault) -> Result<(Template, Staging)> {
    ensure!(
        !text.is_empty() && !text.ends_with('/'),
        "the template must end in a file's name, such as ${{@filename}}"
    );
    let draft = Draft::parse(text, vault)?;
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
    if let Some(used) = template.placeholders().find(|used| !used.source.is_late()) {
        bail!("{used} cannot stand in a request for many records; put it in --batch-item");
    }
    ensure!(
        template.body_key().is_none() && !template.record_chooses_host(),
        "a batch cannot take its body or host from one record"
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

/// For a template whose text ends up in the output or on the disk.
pub fn only_record_values(template: Template, names_file: bool) -> Result<Template> {
    ensure!(
        template.secrets().next().is_none(),
        "a secret cannot be used here, since it would be printed or stored"
    );
    for used in template.placeholders() {
        match used.source {
            Source::Filename | Source::Match if names_file => {}
            Source::Filename
            | Source::Match
            | Source::Cursor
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
