//! Compiles what an `http` step takes from its answer, and where that goes in the record.

use anyhow::{Context, Result, ensure};

use super::context::StepContext;
use super::paging;
use crate::expr::{Expr, Path, Side};
use crate::request::RequestTemplate;
use crate::response::{Format, Output, ResponseSource, Selection};
use crate::secret::Vault;

pub struct ResponseUse {
    pub effect: Effect,
    pub selection: Selection,
}

/// What the selected values do to the record.
pub enum Effect {
    Set {
        /// One target for `--set-key`, for each `--set`, and for each member that `--merge` names.
        targets: &'static [Path],
        /// Whether `--merge` may also set members that its expression does not name.
        merges_others: bool,
    },
    Replace {
        raw: bool,
    },
    Keep,
}

impl Effect {
    pub fn targets(&self) -> &'static [Path] {
        match self {
            Self::Set { targets, .. } => targets,
            Self::Replace { .. } | Self::Keep => &[],
        }
    }
}

impl ResponseUse {
    pub fn compile(
        template: &RequestTemplate,
        side_effects: bool,
        context: &StepContext,
        vault: &Vault,
    ) -> Result<Self> {
        let answer = &context.options.answer;
        let joins_pages = paging::joins_pages(context.options, template);
        let (effect, output) = effect_and_output(side_effects, joins_pages, context, vault)?;
        let mut selection = Selection {
            output,
            merged: None,
            joins_pages,
            saves: answer.save.is_some(),
            digests_downloads: context.cli.cache.changed_only,
            masks_at_once: false,
        };
        if answer.merge.is_some() {
            selection.merged = selection
                .sources()
                .last()
                .map(|merged| merged.member_names().literal);
        }
        Ok(Self { effect, selection })
    }
}

fn effect_and_output(
    side_effects: bool,
    joins_pages: bool,
    context: &StepContext,
    vault: &Vault,
) -> Result<(Effect, Output)> {
    let options = context.options;
    let set_key = context.set_key;
    let answer = &options.answer;
    let source = |text: &str| {
        let text = if joins_pages {
            Expr::as_list(text)
        } else {
            text
        };
        let source = ResponseSource::parse(text, Side::Answer, vault)?;
        ensure!(
            !source.is_saved_path() || answer.save.is_some(),
            "@path needs --save"
        );
        Ok(source)
    };
    let whole = if answer.save.is_some() {
        "@path"
    } else {
        "@body"
    };
    let selected = || source(answer.select.as_deref().unwrap_or(whole)).context("--select");
    let mut targets = Vec::new();
    let mut sources = Vec::new();
    if let Some(set_key) = set_key {
        targets.push(Path::parse_target(set_key).context("--set-key")?);
        sources.push(selected()?);
    }
    for text in &answer.set {
        let pair = split_assignment(text).context("expected TARGET=SOURCE");
        let pair = pair.and_then(|(target, from)| {
            let from = ResponseSource::constant(from).map_or_else(|| source(from), Ok)?;
            Ok((Path::parse_target(target)?, from))
        });
        let (target, from) = pair.with_context(|| format!("--set {text}"))?;
        targets.push(target);
        sources.push(from);
    }
    ensure!(
        !targets
            .iter()
            .any(|target| target.is_whole() && !target.in_metadata()),
        "setting the whole record would lose it; --merge . adds the answer's members to it, and with nothing to set the answer replaces it"
    );
    let mut merges_others = false;
    if let Some(text) = &answer.merge {
        let merged = source(text).context("--merge")?;
        targets.extend(merged.member_names().literal.into_iter().map(Path::member));
        merges_others = merged.member_names().has_others;
        sources.push(merged);
    }
    if !sources.is_empty() {
        ensure!(
            set_key.is_some() || answer.select.is_none(),
            "--select narrows what --set-key sets; give --set its whole path"
        );
        return Ok((
            Effect::Set {
                targets: targets.leak(),
                merges_others,
            },
            Output::Sources(sources.leak()),
        ));
    }
    if answer.select.is_none()
        && answer.split.is_none()
        && (answer.save.is_some() || side_effects && !context.has_no_records)
    {
        return Ok((Effect::Keep, Output::Sources(&[])));
    }
    if answer.select.is_some() || options.choice.each || joins_pages {
        return Ok((
            Effect::Replace { raw: answer.raw },
            Output::Sources(vec![selected()?].leak()),
        ));
    }
    let is_download = context.has_no_records
        && context.is_last
        && answer.split.is_none()
        && !answer.raw
        && answer.response == Format::Auto
        && options.bulk.batch.is_none();
    Ok((
        Effect::Replace { raw: false },
        if is_download {
            Output::Download
        } else {
            Output::Body { raw: answer.raw }
        },
    ))
}

/// Splits `TARGET=SOURCE` at the first `=` that is not escaped, quoted or in brackets.
fn split_assignment(text: &str) -> Option<(&str, &str)> {
    let mut closer = None;
    let mut escaped = false;
    text.split_once(|character| {
        match (closer, character) {
            _ if escaped => escaped = false,
            (_, '\\') => escaped = true,
            (Some(wanted), _) if wanted == character => closer = None,
            (Some(_), _) => {}
            (None, '"') => closer = Some('"'),
            (None, '[') => closer = Some(']'),
            (None, _) => return character == '=',
        }
        false
    })
}
