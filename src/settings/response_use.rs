//! Compiles what an `http` step takes from its answer, and where that goes in the record.

use anyhow::{Context, Result, ensure};

use super::context::StepContext;
use super::options::HttpOptions;
use crate::expr::{Expr, Path, Side};
use crate::secret::Vault;
use crate::step::{Effect, Output, ResponseSource, response};

pub fn use_of_response(
    set_key: Option<&String>,
    options: &HttpOptions,
    side_effects: bool,
    joins_pages: bool,
    context: &StepContext,
    vault: &Vault,
) -> Result<(Effect, Output)> {
    let answer = &options.answer;
    let source = |text: &str| {
        let text = if joins_pages {
            Expr::as_list(text)
        } else {
            text
        };
        let mut source = ResponseSource::parse(text, Side::Answer, vault)?;
        if context.is_last {
            source.hide_credentials();
        }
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
    let (mut targets, mut sources) = (Vec::new(), Vec::new());
    if let Some(set_key) = set_key {
        targets.push(Path::parse_target(set_key).context("--set-key")?);
        sources.push(selected()?);
    }
    for text in &answer.set {
        let pair = split_assignment(text).context("expected TARGET=SOURCE");
        let pair = pair.and_then(|(target, from)| Ok((Path::parse_target(target)?, source(from)?)));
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
    if let Some(text) = &answer.merge {
        let merged = source(text).context("--merge")?;
        targets.extend(merged.member_names().literal.into_iter().map(Path::member));
        sources.push(merged);
    }
    if !sources.is_empty() {
        ensure!(
            set_key.is_some() || answer.select.is_none(),
            "--select narrows what --set-key sets; give --set its whole path"
        );
        return Ok((Effect::Set(targets), Output::Sources(sources)));
    }
    if answer.select.is_none()
        && answer.split.is_none()
        && (answer.save.is_some() || side_effects && !context.has_no_records)
    {
        return Ok((Effect::Keep, Output::Sources(Vec::new())));
    }
    if answer.select.is_some() || options.choice.each || joins_pages {
        return Ok((
            Effect::Replace { raw: answer.raw },
            Output::Sources(vec![selected()?]),
        ));
    }
    let is_download = context.has_no_records
        && context.is_last
        && answer.split.is_none()
        && !answer.raw
        && answer.response == response::Format::Auto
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

/// At the first `=` that is not escaped, quoted or in brackets.
fn split_assignment(text: &str) -> Option<(&str, &str)> {
    let (mut closer, mut escaped) = (None, false);
    text.split_once(|character| {
        match (closer, character) {
            _ if escaped => escaped = false,
            (_, '\\') => escaped = true,
            (Some(wanted), _) => closer = Some(wanted).filter(|wanted| *wanted != character),
            (None, '"') => closer = Some('"'),
            (None, '[') => closer = Some(']'),
            (None, _) => return character == '=',
        }
        false
    })
}
